"""Selects and fits random effects, for what is too large for a dense system.

These are an intercept, slope or curve for each category of a column, and the slopes of columns
that are constant except in a few rows of a large table.

A term is a set of basis functions with one ridge penalty: the product of one or two axes. An axis
is one level of a basis on one column; a `CATEGORY` axis has one indicator per category, and its
`level` is their number. A term's log gain is the log marginal likelihood that it adds. Working rows
hold the residuals and weights of the least-squares approximation of the loss.
The sample is the in-memory subset of the training rows.
A point is one fitted coefficient, which counts toward `max_points`.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats, RowBatch
from sgct._base.basis import Axis, Basis, Term, count_term_functions
from sgct._base.transforms import FeatureTransform, create_category_transform
from sgct._model.expansion import ZERO, Expansion
from sgct._model.node import Node
from sgct._model.posterior import Posterior
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.loss import Loss
from sgct._preprocessing.training_data import TrainingData
from sgct._training.context import FitContext
from sgct._training.line_search import estimate_stage_weight
from sgct._training.random_effects_design import Moments, RandomEffectsDesign
from sgct._training.screening import compute_main_effects, select_largest
from sgct._training.sparse_ridge import SparseRidgeProblem

_MIN_SAMPLE_ROWS = 30  # of a category or a rare value, for the sample to show its effect
_MAX_INTERACTING_CATEGORY_COLUMNS, _MAX_INTERACTING_DIMENSIONS = 8, 16
_MAX_TERM_SIZE = 1 << 19
_MIN_LOG_GAIN = 4.0  # above what the best of a few hundred terms gains by chance
_MAX_ROUNDS, _TERMS_PER_ROUND = 8, 6
_MIN_RELATIVE_GAIN = 0.2  # of the round's largest log gain; empirical
_FULL_DATA_ITERATIONS = 3  # of conjugate gradients; each is one pass over all rows


class RandomEffects(NamedTuple):
    expansion: Expansion = ZERO
    posterior: Posterior = Posterior()


class RandomEffectsResult(NamedTuple):
    """The terms that were selected on the sample."""

    design: RandomEffectsDesign
    ridges: Floats  # per term
    fold_predictions: Floats  # (folds, rows)
    first_fold_model: Expansion = ZERO


def select_random_effects(
    data: TrainingData,
    feature_space: FeatureSpace,
    base_predictions: Floats,
    columns: list[int],
    max_points: float,
    context: FitContext,
    *,
    includes_interactions: bool = True,
) -> RandomEffectsResult:
    """Select terms on the category `columns` that improve `base_predictions` (folds, rows)."""
    sample, folds, options = data.sample, data.folds, context.options
    sizes = {column: len(data.category_frequencies[column]) for column in columns}
    transforms = [*feature_space.get_transforms("warp")]
    axes = [Axis(k, Basis.CATEGORY, size) for k, size in enumerate(sizes.values(), len(transforms))]
    transforms += [create_category_transform(column, size) for column, size in sizes.items()]
    empty = RandomEffectsResult(
        RandomEffectsDesign(transforms, []), np.empty(0), np.zeros(base_predictions.shape)
    )
    if not columns:
        return empty

    # Terms and ridges are selected on the training rows of the first fold.
    indices = folds.split_indices(0)[0]
    rows, offsets = sample.take(indices), base_predictions[0, indices]
    loss = data.loss.fit_dispersion(rows, offsets)
    # An interaction would absorb its column's main effect, so main effects are selected first.
    candidate_stages: list[list[Term]] = [[(axis,) for axis in axes]]
    if includes_interactions:
        target_rows = loss.compute_working_response(rows, np.zeros(len(offsets)))
        candidate_stages.append(_list_interactions(feature_space, axes, target_rows, options))
    design, ridges = _select_terms(
        partial(RandomEffectsDesign, transforms),
        candidate_stages,
        rows,
        offsets,
        loss,
        folds.variance_inflation,
        max_points,
        context,
    )
    if not design.terms:
        return empty

    # Each fold refits the coefficients. The terms are kept only if they pass validation.
    models = []
    for fold, fold_offsets in enumerate(base_predictions):
        indices = folds.split_indices(fold)[0]
        rows = sample.take(indices)
        coefficients = design.solve(ridges, rows, fold_offsets[indices], loss, options)
        models.append(design.to_expansion(coefficients))
    predictions = np.array([model.predict(sample.X, options) for model in models])
    if not estimate_stage_weight(data, base_predictions, predictions, serves_known_groups=True):
        return empty
    return RandomEffectsResult(design, ridges, predictions, models[0])


def refit_random_effects(
    data: TrainingData,
    selected: RandomEffectsResult,
    base: Node,
    max_points: float,
    context: FitContext,
) -> RandomEffects:
    """Fit the `selected` terms to the residuals of `base` on all rows.

    If there are rows beyond the sample, terms for rare categories and values are tested on them.
    """
    design, ridges, options = selected.design, selected.ridges, context.options
    extended = design if data.source is None else _append_rare_terms(data, design)
    if not extended.terms:
        return RandomEffects()
    offsets = base.predict(data.sample.X, options)
    loss, coefficients = data.loss.fit_dispersion(data.sample, offsets), np.empty(0)
    if design.terms:
        coefficients = design.solve(ridges, data.sample, offsets, loss, options)
    if data.source is None:  # the sample holds all rows, so `coefficients` are final
        working_rows = loss.compute_working_response(data.sample, offsets)
        norms = design.compute_moments(working_rows, options).norms
        problem = design.create_problem(ridges, norms, loss)
        return _create_random_effects(design, problem, coefficients, data, offsets, options)

    # One pass over all rows scores every term. The selected terms come first in `extended`; they
    # skip the significance test, and their ridges can only decrease.
    moments = data.sum_chunks(partial(_compute_residual_moments, extended, base, loss), options)
    log_gains, new_ridges = extended.compute_evidence(moments)
    new_ridges[: len(ridges)] = np.minimum(new_ridges[: len(ridges)], ridges)
    is_significant = log_gains >= _MIN_LOG_GAIN * data.folds.variance_inflation
    is_significant[: len(ridges)] = True
    is_kept = is_significant & (np.cumsum(is_significant * extended.term_sizes) <= max_points)
    if (is_kept != is_significant).any():
        context.record_stop("max_points")
    if not is_kept.any():
        return RandomEffects()

    terms = [extended.terms[index] for index in np.flatnonzero(is_kept)]
    design = RandomEffectsDesign(extended.transforms, terms)
    is_function_kept = is_kept.repeat(extended.term_sizes)
    problem = design.create_problem(new_ridges[is_kept], moments.norms[is_function_kept], loss)
    if len(terms) == 1 and loss.is_quadratic:  # the system is diagonal
        coefficients = moments.products[is_function_kept] / (problem.diagonal + problem.ridges)
    else:
        initial = np.pad(coefficients, (0, len(is_function_kept) - len(coefficients)))[
            is_function_kept
        ]
        coefficients = problem.refine_on_all_rows(
            data, partial(_attach_offsets, base), initial, _FULL_DATA_ITERATIONS, options
        )
    return _create_random_effects(design, problem, coefficients, data, offsets, options)


def _create_random_effects(
    design: RandomEffectsDesign,
    problem: SparseRidgeProblem,
    coefficients: Floats,
    data: TrainingData,
    offsets: Floats,
    options: ExecutionOptions,
) -> RandomEffects:
    """Return the functions that have rows, and their posterior under a diagonal Gram matrix.

    A row activates one function per term, so a term with the posterior standard deviations as its
    coefficients evaluates to its own standard deviation.
    """
    has_rows = coefficients != 0
    expansion = design.to_expansion(coefficients).select_functions(has_rows)
    fitted = offsets + expansion.predict(data.sample.X, options)
    _, residuals, weights = problem.loss.compute_working_response(data.sample, fitted)
    precisions = problem.diagonal + problem.ridges
    # Training residuals are too small by the fraction of degrees of freedom that the fit used.
    residual_fraction = max(1 - np.sum(problem.diagonal / precisions) / data.row_count, 0.1)
    noise_variance = np.mean(residuals**2 * (1 if weights is None else weights)) / residual_fraction
    stds = expansion.replace_coefficients(np.sqrt(noise_variance / precisions[has_rows]))
    terms = (stds.select_functions(stds.term_indices == index) for index in range(len(stds.terms)))
    return RandomEffects(expansion, Posterior(uncorrelated_stds=tuple(terms)))


def _select_terms(
    create_design: Callable[[list[Term]], RandomEffectsDesign],
    candidate_stages: list[list[Term]],
    rows: RowBatch,
    offsets: Floats,
    loss: Loss,
    variance_inflation: float,
    max_points: float,
    context: FitContext,
) -> tuple[RandomEffectsDesign, Floats]:
    """Run forward selection by marginal likelihood. Return the terms and their ridges.

    Each list in `candidate_stages` is considered once the earlier ones have nothing more to add.
    """
    candidates, *later_stages = filter(None, candidate_stages)
    design, ridges, options = create_design([]), np.empty(0), context.options
    residual_rows = loss.compute_working_response(rows, offsets)
    for _ in range(_MAX_ROUNDS):
        offered = [*candidates, *map(_refine_term, design.terms)]
        unused = create_design([term for term in offered if term not in design.terms])
        log_gains = unused_ridges = np.empty(0)
        if unused.terms:
            moments = unused.compute_moments(residual_rows, options)
            log_gains, unused_ridges = unused.compute_evidence(moments)
        log_gains = log_gains / variance_inflation
        # Much weaker terms wait for the next round, as the strongest may explain their gain.
        min_gain = max(_MIN_LOG_GAIN, _MIN_RELATIVE_GAIN * log_gains.max(initial=0))
        best = [k for k in select_largest(log_gains, _TERMS_PER_ROUND) if log_gains[k] >= min_gain]
        sizes = design.term_offsets[-1] + unused.term_sizes[best].cumsum()
        if (sizes > max_points).any():
            context.record_stop("max_points")
            best = best[: np.count_nonzero(sizes <= max_points)]
        if not best:
            if not later_stages:
                break
            candidates = [*candidates, *later_stages.pop(0)]
            continue

        # A term can be offered twice: as a candidate and as the refinement of a selected one.
        new_ridges = {unused.terms[k]: unused_ridges[k] for k in best}
        design = create_design([*design.terms, *new_ridges])
        ridges = np.append(ridges, list(new_ridges.values()))
        coefficients = design.solve(ridges, rows, offsets, loss, options)
        raw_predictions = offsets + design.predict(rows.X, coefficients, options)
        residual_rows = loss.compute_working_response(rows, raw_predictions)
        moments = design.compute_moments(residual_rows, options)
        ridges = design.update_ridges(ridges, coefficients, moments)
    return design, ridges


def _list_interactions(
    feature_space: FeatureSpace, axes: list[Axis], rows: RowBatch, options: ExecutionOptions
) -> list[Term]:
    """Return the products of the largest category `axes` with strong dimensions and each other."""
    axes = sorted(axes, key=lambda axis: -axis.level)[:_MAX_INTERACTING_CATEGORY_COLUMNS]
    effects = compute_main_effects(feature_space, "warp", rows, options)
    partners = []
    for index in select_largest(effects, _MAX_INTERACTING_DIMENSIONS):
        dimension = feature_space.dimensions[index]
        if feature_space.category_counts[index] or dimension.role != "category":
            levels = range(1, min(dimension.compute_max_level(Basis.PARABOLA), 3) + 1)
            partners += [feature_space.create_axis(index, Basis.PARABOLA, k) for k in levels]
    terms: list[Term] = [(partner, axis) for axis in axes for partner in partners]
    terms += [tuple(sorted(pair)) for pair in combinations(axes, 2)]
    return [term for term in terms if count_term_functions(term) <= _MAX_TERM_SIZE]


def _refine_term(term: Term) -> Term:
    """Return the next level of a per-category curve, and any other term unchanged."""
    first = term[0]
    if first.basis != Basis.PARABOLA or 2 * count_term_functions(term) > _MAX_TERM_SIZE:
        return term
    return first._replace(level=first.level + 1), *term[1:]


def _append_rare_terms(data: TrainingData, design: RandomEffectsDesign) -> RandomEffectsDesign:
    """Append the main effects of the columns that have too few informative rows in the sample."""
    transforms, terms = list(design.transforms), list(design.terms)
    covered = {transforms[term[0].transform_index].column for term in terms if len(term) == 1}
    for column, frequencies in data.category_frequencies.items():
        has_rare_category = frequencies[-1] * data.sample_size < _MIN_SAMPLE_ROWS
        if column not in covered and len(frequencies) > 1 and has_rare_category:
            terms.append((Axis(len(transforms), Basis.CATEGORY, len(frequencies)),))
            transforms.append(create_category_transform(column, len(frequencies)))
    for column, mode in _find_nearly_constant_columns(data).items():
        x = np.array([data.low[column], data.high[column]])
        u = 0.5 + (x - mode) / np.ptp(x) / 2  # the basis function 2u - 1 is zero at the mode
        terms.append((Axis(len(transforms), Basis.LEGENDRE, 1),))
        transforms.append(FeatureTransform(column, x, u, x[0], x[1], 0.5))
    return RandomEffectsDesign(transforms, terms)


def _find_nearly_constant_columns(data: TrainingData) -> dict[int, float]:
    """Return the mode of each numeric column that varies, but hardly within the sample."""
    X = data.sample.X
    # In such a column, the median of this many rows is the mode.
    modes = np.sort(X[: 2 * _MIN_SAMPLE_ROWS + 1], axis=0)[min(_MIN_SAMPLE_ROWS, len(X) - 1)]
    other_counts = np.count_nonzero(np.abs(X - modes) > 0, axis=0)
    is_rare = (other_counts < _MIN_SAMPLE_ROWS) & (data.low < data.high) & ~np.isnan(modes)
    return {
        column: float(modes[column])
        for column in np.flatnonzero(is_rare).tolist()
        if column not in data.category_frequencies
    }


def _attach_offsets(
    base: Node, rows: RowBatch, options: ExecutionOptions
) -> tuple[RowBatch, Floats]:
    return rows, base.predict(rows.X, options)


def _compute_residual_moments(
    design: RandomEffectsDesign, base: Node, loss: Loss, rows: RowBatch, options: ExecutionOptions
) -> Moments:
    working_rows = loss.compute_working_response(rows, base.predict(rows.X, options))
    return design.compute_moments(working_rows, options)
