"""Draws random lattices for a learned metric, and fits their vertices by ridge regression.

A lattice is a randomly shifted grid with one piecewise linear basis function per vertex. Its axes
are a random subset of the coordinates, which are transformed features. A scale is the number of
cells per unit of a coordinate. `offsets` are the predictions of the earlier stages, on the
standardized link scale. The tuning constants are empirical.
"""

from typing import NamedTuple

import numpy as np

from sgct._base.backend import Floats, RowBatch, core
from sgct._base.transforms import FeatureTransform
from sgct._model.lattice import Lattice, LatticeVertices
from sgct._preprocessing.loss import Loss
from sgct._self_tuning.metric_learning import Metric
from sgct._training.context import FitContext
from sgct._training.sparse_ridge import SparseRidgeProblem

MAX_VERTICES = 1_000_000  # the limit after pruning; four times as many are fitted
_CG_ITERATIONS = 5  # stopping this early also regularizes
_MIN_DISCRETE_STEP = 0.3  # between adjacent values, in the metric, for a coordinate to be discrete
_SEPARATION_RATE = 1.5  # at which a lattice separates two rows, per unit of their distance
_OVERLAP = 0.1  # about the fraction of the other lattices with which a vertex is correlated
_LOG_SPACING_STD = 0.5  # among the axes of one lattice
_MIN_RELATIVE_INFLUENCE = 0.05  # a classifier's rows below this fraction of the mean are dropped
_MIN_AXIS_PRIORITY = 0.02  # below it, a coordinate spans too little of a cell to be an axis


class LatticeSpace(NamedTuple):
    """The coordinates on which lattices are placed, with one entry per coordinate in each field."""

    transforms: list[FeatureTransform]  # read the features and, last, the base model's prediction
    is_category: list[bool]
    mean_distances: Floats  # between two rows
    median_gaps: Floats  # between adjacent values
    metric: Metric


class LatticeSolution(NamedTuple):
    vertices: LatticeVertices
    problem: SparseRidgeProblem
    coefficients: Floats


def solve_lattices(
    space: LatticeSpace,
    lattice_count: int,
    rows: RowBatch,
    offsets: Floats,
    loss: Loss,
    context: FitContext,
    refinement: float = 1.0,
) -> LatticeSolution:
    """Fit lattices to the residuals of `offsets`. `rows.X` holds the coordinates.

    `refinement` divides the spacing of all lattices.
    """
    config, options = context.config, context.options
    resolutions = np.exp(config.lattice_log_spacing_range * np.linspace(-1, 1, lattice_count))
    rng = np.random.default_rng(context.seed)
    lattices = [_draw_lattice(space, r, refinement, rng, context) for r in resolutions]
    working_rows = loss.compute_working_response(rows, offsets)
    informative = select_informative_rows(working_rows, loss)
    max_vertices = 4 * MAX_VERTICES // lattice_count
    keys = core.find_lattice_vertices(lattices, informative, max_vertices, options)
    vertices = LatticeVertices(lattices, list(map(len, keys)), np.concatenate(keys))

    # The ratio of the noise variance to the prior variance of the sum of all lattices.
    unexplained = space.metric.unexplained_fraction
    noise_ratio = (
        config.lattice_ridge * unexplained / (1 - unexplained) * informative.row_weights.mean()
    )
    # Finer lattices get less prior variance. On k axes, a row's squared basis function values
    # sum to 2 / (k + 2) on average.
    variance_fractions = 1 / resolutions / np.sum(1 / resolutions)
    mean_squares = np.array([2 / (len(lattice.scales) + 2) for lattice in lattices])
    ridges = np.repeat(noise_ratio * mean_squares / variance_fractions, vertices.counts)
    # `diagonal` is the preconditioner: each vertex's total row weight, scaled for overlapping
    # lattices.
    ones = working_rows._replace(targets=np.ones(len(offsets)))
    diagonal = _OVERLAP * lattice_count * vertices.compute_weighted_sums(ones, options)
    problem = SparseRidgeProblem(vertices, ridges, diagonal, loss)
    return LatticeSolution(vertices, problem, problem.solve(rows, offsets, _CG_ITERATIONS, options))


def select_informative_rows(working_rows: RowBatch, loss: Loss) -> RowBatch:
    """Drop the rows that a classifier predicts correctly with near certainty."""
    if loss.link != "logit":
        return working_rows
    # A misclassified row can have a tiny weight too, but its large working residual keeps it.
    influences = working_rows.row_weights * np.maximum(np.abs(working_rows.targets) / 4, 1)
    return working_rows.take(
        np.flatnonzero(influences > _MIN_RELATIVE_INFLUENCE * influences.mean())
    )


def sort_by_locality(
    space: LatticeSpace, rows: RowBatch, offsets: Floats
) -> tuple[RowBatch, Floats]:
    """Sort `rows` and `offsets` along a Z-order curve, so that vertex lookups hit the CPU cache."""
    extents = space.metric.scales * space.mean_distances * ~np.array(space.is_category)
    keys, bit_counts = np.zeros(len(offsets), np.int64), np.zeros(len(extents), np.int64)
    # Each key bit halves the axis with the longest cells, until a cell has 4 to 8 rows on average.
    # The factor 0.999 keeps the coordinate 1 in the last cell.
    for _ in range(len(offsets).bit_length() - 3):
        axis = int(np.argmax(extents / 2.0**bit_counts))
        bit_counts[axis] += 1
        cells = (rows.X[:, axis] * (0.999 * 2 ** int(bit_counts[axis]))).astype(np.int64)
        keys = 2 * keys + (cells & 1)
    order = keys.argsort(kind="stable")
    X = np.array([column[order] for column in rows.X.T], dtype=np.float32).T
    return RowBatch(X, rows.targets[order], rows.row_weights[order]), offsets[order]


def _draw_lattice(
    space: LatticeSpace,
    resolution: float,
    refinement: float,
    rng: np.random.Generator,
    context: FitContext,
) -> Lattice:
    """Draw the axes, spacings and shifts of one lattice. `resolution` multiplies its scales."""
    is_category, count = np.array(space.is_category), len(space.is_category)
    factors = resolution * np.exp(_LOG_SPACING_STD * rng.standard_normal(count))
    scales = space.metric.scales * factors * refinement / context.config.lattice_spacing
    # Categories are separated as often as a lattice would separate two rows at their distance.
    separates_categories = is_category & (rng.exponential(size=count) < _SEPARATION_RATE * scales)
    # Likewise, adjacent values of a discrete coordinate, such as the day, are put two cells apart.
    steps = space.median_gaps * space.metric.scales
    separates_values = (steps > _MIN_DISCRETE_STEP) & (
        rng.exponential(size=count) < _SEPARATION_RATE * steps * factors
    )
    scales = np.where(
        separates_values, np.maximum(scales, 2 / space.median_gaps.clip(1e-9)), scales
    )

    # The coordinates that span the most cells are the likeliest axes. Categories are never axes.
    priorities = np.where(is_category, 0, scales * space.mean_distances / rng.random(count))
    axis_count = min(
        context.config.max_lattice_axes, int(np.count_nonzero(priorities > _MIN_AXIS_PRIORITY))
    )
    axes = np.sort(np.argsort(-priorities)[:axis_count])
    signed_scales = scales[axes] * rng.choice([-1, 1], len(axes))
    return Lattice(
        coordinate_indices=tuple(axes.tolist()),
        scales=tuple(signed_scales.tolist()),
        shifts=tuple(rng.random(len(axes)).tolist()),
        category_indices=tuple(np.flatnonzero(separates_categories).tolist()),
    )
