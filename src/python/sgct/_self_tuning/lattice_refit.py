"""Fits the selected lattices to all rows, and prunes their vertices.

A lattice is a randomly shifted grid with one piecewise linear basis function per vertex. Its
inputs, the coordinates, are transformed features and the base model's prediction. The sample is the
in-memory subset of the rows; `data.source` is None if it contains all rows. A pass is one sweep
over all rows. `max_points` limits the number of vertices.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats, RowBatch
from sgct._base.transforms import FeatureTransform, append_columns, apply_transforms
from sgct._model.expansion import Expansion
from sgct._model.lattice import LatticeEnsemble
from sgct._model.projection import Projection, append_projected_features
from sgct._preprocessing.loss import Loss
from sgct._preprocessing.training_data import ChunkReducer, TrainingData
from sgct._self_tuning.lattice_selection import LatticeSpec
from sgct._self_tuning.lattice_solver import (
    MAX_VERTICES,
    LatticeSolution,
    solve_lattices,
    sort_by_locality,
)
from sgct._training.context import FitContext
from sgct._training.sparse_ridge import SparseRidgeProblem

_MAX_GATHERED_VALUES = 1 << 25  # coordinates in memory: 128 MiB
_MAX_CHEAP_ROWS = 550_000  # fewer rows afford more lattices, and a refit with the validation rows
_VALIDATION_ROWS = 10_000
_REFIT_ITERATIONS = 3  # of conjugate gradients, after pruning and in passes
_REFINEMENT_EXPONENT = 0.2  # the volume of a lattice's cell falls with this power of the rows


def refit_lattices(
    data: TrainingData,
    spec: LatticeSpec,
    base: Expansion,
    projection: Projection | None,
    max_points: float,
    context: FitContext,
) -> LatticeEnsemble | None:
    """Fit lattices to the residuals of `base`; None if those no longer have local structure.

    As many rows as memory allows are gathered, and determine the vertices. Any further rows update
    the coefficients in passes.
    """
    space, options = spec.space, context.options
    prepare_chunk = partial(_compute_coordinates, space.transforms, base, projection)
    # Besides its float32 coordinates, a row has a float64 target, weight and offset: 6 more values.
    row_fraction = _MAX_GATHERED_VALUES / (len(space.transforms) + 6) / data.row_count
    rows, offsets = sort_by_locality(
        space, *_gather_rows(data, prepare_chunk, row_fraction, options)
    )
    loss = data.loss.fit_dispersion(rows, offsets)

    # With one fold and no rows beyond the sample, the vertices of the selection are reused.
    solution: LatticeSolution | None = spec.first_fold_solution
    omits_rows = True  # whether `solution` needs a refit that includes the validation rows
    if data.source is not None:
        solution = _solve_large_data(data, spec, rows, offsets, loss, context)
        omits_rows = data.row_count < _MAX_CHEAP_ROWS
    elif data.folds.count > 1:
        solution = solve_lattices(space, context.config.lattice_count, rows, offsets, loss, context)
        omits_rows = False
    if solution is None:
        return None

    vertices, problem, coefficients = solution
    default_count = min(context.config.lattice_vertices_per_row * data.row_count, MAX_VERTICES)
    max_count = int(min(default_count, max_points))
    is_kept = np.ones(len(coefficients), bool)
    if len(coefficients) > max_count:
        # Keep the vertices whose removal would increase the squared error most, approximately.
        importances = coefficients * coefficients * problem.diagonal
        is_kept[np.argpartition(-importances, max_count)[max_count:]] = False
        if max_points < default_count:
            context.record_stop("max_points")
    if omits_rows or not is_kept.all():
        vertices = vertices.select_vertices(is_kept)
        problem = SparseRidgeProblem(
            vertices, problem.ridges[is_kept], problem.diagonal[is_kept], loss
        )
        coefficients = problem.solve(
            rows, offsets, _REFIT_ITERATIONS, options, coefficients[is_kept]
        )
    if row_fraction < 1 and data.source is not None:
        with context.enforce_deadline():
            # The preconditioner was summed over the gathered rows, so it is scaled up to all rows.
            problem = replace(problem, diagonal=problem.diagonal / row_fraction)
            coefficients = problem.refine_on_all_rows(
                data, prepare_chunk, coefficients, _REFIT_ITERATIONS, options
            )
    weighted = (spec.weight * coefficients).astype(np.float32)
    return LatticeEnsemble(space.transforms, vertices, weighted)


def _solve_large_data(
    data: TrainingData,
    spec: LatticeSpec,
    rows: RowBatch,
    offsets: Floats,
    loss: Loss,
    context: FitContext,
) -> LatticeSolution | None:
    """Fit finer lattices to more rows than the sample has; None if they fail a new validation.

    The earlier stages have been refitted to all rows since the selection, and may leave no gain.
    """
    # With many rows, the variance from drawing few lattices matters, so their count is raised.
    count_factor = np.clip(_MAX_CHEAP_ROWS / data.row_count, 1, 2)
    lattice_count = round(context.config.lattice_count * count_factor)
    exponent = _REFINEMENT_EXPONENT / spec.space.metric.intrinsic_dimension
    refinement = (len(offsets) / data.sample_size) ** exponent
    # Evenly spaced rows, about 4% at most, get zero weight in the fit and serve for validation.
    validation_indices = np.arange(0, len(offsets), max(len(offsets) // _VALIDATION_ROWS, 25))
    weights = rows.row_weights.copy()
    weights[validation_indices] = 0
    solution = solve_lattices(
        spec.space,
        lattice_count,
        rows._replace(weights=weights),
        offsets,
        loss,
        context,
        refinement,
    )

    rows, offsets = rows.take(validation_indices), offsets[validation_indices]
    corrections = solution.vertices.predict(rows.X, solution.coefficients, context.options)
    loss_before, loss_after = (
        rows.compute_mean(loss.compute_deviances(rows, values))
        for values in (offsets, offsets + spec.weight * corrections)
    )
    return solution if loss_after < loss_before else None


def _compute_coordinates(
    transforms: list[FeatureTransform],
    base: Expansion,
    projection: Projection | None,
    rows: RowBatch,
    options: ExecutionOptions,
) -> tuple[RowBatch, Floats]:
    """Return `rows` with the lattices' coordinates as X, and the predictions of `base`."""
    features = append_projected_features(projection, rows.X, options)
    offsets = base.predict(features, options)
    coordinates = apply_transforms(transforms, append_columns(features, offsets), options).T
    return rows._replace(X=coordinates), offsets


def _gather_rows(
    data: TrainingData,
    prepare_chunk: ChunkReducer[tuple[RowBatch, Floats]],
    row_fraction: float,
    options: ExecutionOptions,
) -> tuple[RowBatch, Floats]:
    """Return the results of `prepare_chunk` for `row_fraction` of all rows, concatenated."""
    chunks = data.sum_chunks(partial(_list_chunk, prepare_chunk), options, row_fraction)
    X, targets, weights, offsets = map(np.concatenate, zip(*chunks, strict=True))
    return RowBatch(X, targets, weights), offsets


def _list_chunk(
    prepare_chunk: ChunkReducer[tuple[RowBatch, Floats]], chunk: RowBatch, options: ExecutionOptions
) -> list[tuple[Floats, ...]]:
    """Return a prepared chunk as a list of one entry, which a pass joins with the others."""
    rows, offsets = prepare_chunk(chunk, options)
    return [(rows.X.astype(np.float32), rows.targets, rows.row_weights, offsets)]
