"""Decides on the sample whether lattices improve the base model, and on which coordinates.

Lattices fit local structure in many columns at once, which a sum of low-order terms cannot.

A lattice is a randomly shifted grid with one piecewise linear basis function per vertex. Its
inputs, the coordinates, are transformed features and the base model's prediction; the metric has
one scale per coordinate. The sample is the in-memory subset of the rows. Predictions are on the
standardized link scale, and `max_points` limits the vertex count. The thresholds are empirical.
"""

from typing import NamedTuple

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats, RowBatch, core
from sgct._base.transforms import (
    FeatureTransform,
    append_columns,
    apply_transforms,
    create_category_transform,
)
from sgct._model.expansion import Expansion
from sgct._model.projection import Projection, append_projected_features
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.loss import Loss
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.lattice_solver import (
    LatticeSolution,
    LatticeSpace,
    select_informative_rows,
    solve_lattices,
    sort_by_locality,
)
from sgct._self_tuning.metric_learning import QUERY_COUNT, learn_metric
from sgct._training.context import FitContext
from sgct._training.line_search import estimate_stage_weight

_MIN_ROWS = 500
MIN_LATTICE_POINTS = 500
_MAX_EXACT_VARIANCE = 1e-5  # of the residuals; a more exact model keeps its smooth gradients
_MAX_COORDINATES = 40
_MAX_LARGE_DATA_COORDINATES = 10  # numeric ones, if there are rows beyond the sample
_BASE_PREDICTION_SLOPE = 0.3  # the assumed gradient for the base prediction's initial scale
_PERMUTATION_ROWS = 256


class LatticeSpec(NamedTuple):
    """Lattices that the validation has accepted."""

    space: LatticeSpace
    weight: float  # multiplies the lattices' predictions
    gain: float  # the fraction of the validation loss that the lattices remove
    fold_predictions: Floats  # (folds, rows), times `weight`
    first_fold_solution: LatticeSolution


def select_lattices(
    data: TrainingData,
    feature_space: FeatureSpace,
    base: Expansion,
    projection: Projection | None,
    base_predictions: Floats,
    max_points: float,
    context: FitContext,
) -> LatticeSpec | None:
    """Cross-validate lattices on the residuals of `base_predictions`, of shape (folds, rows).

    `base` reads the derived features of `projection`. Return None unless the lattices gain.
    """
    sample, folds, options = data.sample, data.folds, context.options
    lattice_count = context.config.lattice_count
    if data.sample_size < _MIN_ROWS or max_points < MIN_LATTICE_POINTS or not lattice_count:
        return None
    features = append_projected_features(projection, sample.X, options)
    loss = data.loss.fit_dispersion(sample, base_predictions[0])
    space = _learn_space(data, feature_space, base, features, base_predictions[0], loss, context)
    if space is None:
        return None

    predictions = np.zeros(base_predictions.shape)
    for fold, offsets in reversed(list(enumerate(base_predictions))):  # ends with the first fold
        context.check_deadline()
        coordinates = apply_transforms(
            space.transforms, append_columns(features, offsets), options
        ).T
        indices = folds.split_indices(fold)[0]
        rows = sample._replace(X=coordinates).take(indices)
        rows, training_offsets = sort_by_locality(space, rows, offsets[indices])
        solution = solve_lattices(space, lattice_count, rows, training_offsets, loss, context)
        predictions[fold] = solution.vertices.predict(coordinates, solution.coefficients, options)
    # Block folds validate on new groups of rows, but predictions may also be made for known groups.
    serves_known_groups = folds.method == "blocks" and folds.time_column is None
    weight = estimate_stage_weight(
        data,
        base_predictions,
        predictions,
        serves_known_groups=serves_known_groups,
        max_weight=1.25,
    )
    if not weight:
        return None

    rows, predictions = sample.take(folds.validation_indices), weight * predictions
    loss_before, loss_after = (
        rows.compute_mean(loss.compute_deviances(rows, folds.select_out_of_fold(values)))
        for values in (base_predictions, base_predictions + predictions)
    )
    return LatticeSpec(space, weight, 1 - loss_after / (loss_before or 1), predictions, solution)


def _learn_space(
    data: TrainingData,
    feature_space: FeatureSpace,
    base: Expansion,
    features: Floats,
    fitted: Floats,
    loss: Loss,
    context: FitContext,
) -> LatticeSpace | None:
    """Learn a metric in which neighbors have similar residuals; None if there is no such metric."""
    X, options = append_columns(features, fitted), context.options
    feature_space = feature_space.disable_column(data.folds.time_column)
    feature_space = feature_space.append_dimensions(X[:, data.column_count :], data.column_count)
    transforms, is_category, initial_scales = _select_coordinates(feature_space, base, X, options)
    coordinates = apply_transforms(transforms, X, options).T
    working_rows = loss.compute_working_response(data.sample._replace(X=coordinates), fitted)
    rows = select_informative_rows(working_rows, loss)
    is_exact = loss.is_quadratic and rows.compute_mean_square(rows.targets) < _MAX_EXACT_VARIANCE
    if is_exact or len(rows.X) < _MIN_ROWS / 5:
        return None
    # Each learned scale gains a little even on pure noise.
    min_gain = context.config.min_neighbor_gain + 1.5 * len(transforms) / len(rows.X)
    metric = learn_metric(rows, np.array(is_category), initial_scales, min_gain, options)
    if metric is None:
        return None

    subset = coordinates[:QUERY_COUNT]
    mean_distances = np.abs(subset - subset[::-1]).mean(axis=0)  # between arbitrary pairs of rows
    median_gaps = np.array([np.median(np.diff(np.unique([0, 1, *u]))) for u in subset.T.tolist()])
    space = LatticeSpace(transforms, is_category, mean_distances, median_gaps, metric)
    return space if data.source is None else _keep_strongest_coordinates(space)


def _select_coordinates(
    feature_space: FeatureSpace, base: Expansion, X: Floats, options: ExecutionOptions
) -> tuple[list[FeatureTransform], list[bool], Floats]:
    """Return the transforms of the most influential dimensions, their kinds and initial scales.

    The last column of X, and the last dimension, is the prediction of `base`; it is always kept.
    A scale starts at the square root of how much `base` changes along that dimension.
    """
    is_category = np.array(feature_space.category_counts) > 0
    transforms = []
    for index, dimension in enumerate(feature_space.dimensions):
        transform = feature_space.get_transforms("warp")[index]
        if dimension.role == "category":
            transform = create_category_transform(dimension.column, int(dimension.high) + 1)
        # Local structure says nothing about what lies outside the training range.
        transforms.append(transform if is_category[index] else transform.disable_extrapolation())

    X = X[:QUERY_COUNT]
    coordinates, slopes = core.FeatureTransforms(transforms).apply(RowBatch(X), True, options)
    values, gradient = base.predict_with_jacobian(X[:, :-1], options)
    gradient = np.column_stack([gradient, np.full(len(X), _BASE_PREDICTION_SLOPE)])
    gradient = gradient[:, [transform.column for transform in transforms]].T
    # By the chain rule, these are the derivatives of `base` with respect to the coordinates.
    steepness = np.abs(gradient / np.where(slopes, slopes, np.inf))
    winsorized = np.minimum(steepness, np.quantile(steepness, 0.99, axis=1)[:, None])
    stds = coordinates.std(axis=1)
    changes = np.sqrt(np.mean(winsorized**2, axis=1)) * stds

    # A discrete dimension has no gradient, so its column is permuted instead.
    used_columns = base.find_used_columns(X.shape[1] - 1)
    for index, dimension in enumerate(feature_space.dimensions):
        is_discrete = dimension.role in ("category", "weekday", "missing_indicator")
        if is_discrete and dimension.column in used_columns:
            permuted = X[:_PERMUTATION_ROWS, :-1].copy()
            permuted[:, dimension.column] = np.roll(permuted[:, dimension.column], 1)
            changes[index] = np.std(base.predict(permuted, options) - values[:_PERMUTATION_ROWS])

    is_constant = stds < 1e-9
    # The floor of 1% lets a coordinate that `base` ignores still get a useful scale.
    scales = np.sqrt(changes + 0.01 * changes.max() + 1e-12)
    scales /= np.where(is_category | is_constant, 1, stds)
    # These sentinels exclude the constant coordinates, and always keep the base prediction.
    changes[is_constant], changes[-1] = -1, np.inf
    strongest = np.sort(np.argsort(-changes, kind="stable")[:_MAX_COORDINATES])
    kept = strongest[changes[strongest] >= 0]
    return [transforms[index] for index in kept], is_category[kept].tolist(), scales[kept]


def _keep_strongest_coordinates(space: LatticeSpace) -> LatticeSpace:
    """Drop the weakest numeric coordinates, as each costs time and memory for every row."""
    extents = space.metric.scales * np.where(space.is_category, np.inf, space.mean_distances)
    kept = np.sort(np.argsort(-extents)[: _MAX_LARGE_DATA_COORDINATES + sum(space.is_category)])
    return LatticeSpace(
        [space.transforms[index] for index in kept],
        [space.is_category[index] for index in kept],
        space.mean_distances[kept],
        space.median_gaps[kept],
        space.metric._replace(scales=space.metric.scales[kept]),
    )
