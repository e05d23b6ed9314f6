"""Functions of how far a row lies from the training values of its columns.

Each function is a sum of `FeatureTransform`s: piecewise linear functions of one column through the
knots (x, u), whose input is clipped to [low, high] and which map NaN to `missing`. A projection
appends derived features, linear combinations of the inputs, to X. The constants are empirical.
"""

import math
from collections.abc import Container

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats
from sgct._base.transforms import FeatureTransform
from sgct._model.composites import ResidualCorrection
from sgct._model.expansion import Expansion, sum_expansions, sum_transforms
from sgct._model.node import Node, find_node, replace_node
from sgct._model.projection import ProjectedModel, append_projected_features, apply_projection
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData

_SLOPE_ROWS = 256
_RANGE_ROWS = 10_000  # that give the ranges of derived features, and show missing values
_PERMUTATION_ROWS = 64
_MAX_DISTANCE = 100.0  # in ranges of a column; intervals widen no further
# Between a column's only two or three training values, curvature is unobserved. This is its assumed
# size, as a fraction of the standard deviation that the column causes.
_HIDDEN_CURVATURE = 0.2


def create_trend_margin(
    model: Node, data: TrainingData, feature_space: FeatureSpace, options: ExecutionOptions
) -> Expansion:
    """Return how much `model` would change outside the training ranges at its outer slopes."""
    X = data.sample.X[:_SLOPE_ROWS]
    slopes = _drop_correction(model).predict_with_jacobian(X, options)[1]
    sorted_slopes = np.take_along_axis(slopes, X.argsort(axis=0), axis=0)
    # `tail_slopes` is, per column, the median slope at its lowest and at its highest values.
    tail_count = max(len(X) // 16, min(len(X), 3))
    tail_slopes = np.median([sorted_slopes[:tail_count], sorted_slopes[-tail_count:]], axis=1)
    ranges = data.high - data.low
    relative_stds = np.nan_to_num((X - data.low) / ranges.clip(1e-300)).std(axis=0)
    # A long tail must not multiply the slope, so a range counts as at most six standard deviations.
    changes = np.abs(tail_slopes).max(axis=0) * ranges * np.minimum(1, 6 * relative_stds)
    return _create_range_distance(
        data.low,
        data.high,
        factors=changes,
        max_distance=feature_space.extrapolation_range,
        category_columns=data.category_frequencies,
    )


def create_extrapolation_distance(
    model: Node,
    data: TrainingData,
    feature_space: FeatureSpace,
    options: ExecutionOptions,
) -> Node:
    """Return the `NoiseModel`'s measure of extrapolation, which is zero at the training rows."""
    projected = find_node(model, ProjectedModel)
    projection = None if projected is None else projected.projection
    features = append_projected_features(projection, data.sample.X[:_RANGE_ROWS], options)
    derived = features[:, data.column_count :]
    low, high = np.append(data.low, derived.min(axis=0)), np.append(data.high, derived.max(axis=0))
    distances = [
        _create_range_distance(
            low,
            high,
            factors=np.ones(len(low)),
            max_distance=_MAX_DISTANCE,
            category_columns=data.category_frequencies,
        ),
        _create_novel_value_distance(model, data, feature_space, options),
    ]
    return apply_projection(projection, sum_expansions(distances))


def _drop_correction(model: Node) -> Node:
    """Return `model` without its local correction, which says nothing about distant rows."""
    node = find_node(model, ResidualCorrection)
    return model if node is None else replace_node(model, node, node.base)


def _create_range_distance(
    lows: Floats,
    highs: Floats,
    factors: Floats,
    max_distance: float,
    category_columns: Container[int],
) -> Expansion:
    """Return the sum over numeric columns of factor * distance outside [low, high].

    Distances are in multiples of high - low, and at most `max_distance`.
    """
    transforms = []
    for column in np.flatnonzero(factors > 0).tolist():
        low, high = float(lows[column]), float(highs[column])
        x = np.array([low - (high - low), low, high, high + (high - low)])
        if (np.diff(x) > 0).all() and column not in category_columns:
            u, extent = factors[column] * np.array([1, 0, 0, 1]), max_distance * (high - low)
            transforms.append(
                FeatureTransform(column, x, u, low - extent, high + extent, missing=0)
            )
    return sum_transforms(transforms)


def _create_novel_value_distance(
    model: Node,
    data: TrainingData,
    feature_space: FeatureSpace,
    options: ExecutionOptions,
) -> Expansion:
    """Return a distance for values that are within a column's range but unlike all training values.

    These are an unseen category, a missing value in a column that had none, and a value between a
    column's only two or three. The distance is the square root of the standard deviation that the
    column causes, because the noise model squares it.
    """
    frequencies = data.category_frequencies
    is_complete = ~np.isnan(data.sample.X[:_RANGE_ROWS]).any(axis=0)
    columns = [j for j in sorted(model.find_used_columns(data.column_count)) if is_complete[j]]
    if data.folds.has_dependent_rows:
        # For columns with many categories, the validation errors already include unseen ones.
        numeric = [j for j in columns if j not in frequencies]
        columns = numeric + [j for j in columns if j in frequencies and len(frequencies[j]) <= 20]

    transforms = []
    variances = _estimate_column_variances(_drop_correction(model), data.sample.X, columns, options)
    for column, variance in zip(columns, variances.tolist(), strict=True):
        distance, is_category = variance**0.25, column in frequencies
        u = np.array([distance if is_category else 0.0, 0.0])  # the unseen category has the code 0
        transforms.append(
            FeatureTransform(column, np.array([0.0, 1.0]), u, low=0, high=1, missing=distance)
        )
        if not is_category and 2 <= feature_space.distinct_counts[column] <= 3:
            # A plateau over the middle three fifths of each gap between training values.
            values = feature_space.dimensions[column].distribution[0]
            steps = np.arange(5 * len(values) - 4)
            x = np.interp(steps, 5 * np.arange(len(values)), values)
            if (np.diff(x) > 0).all():
                u = np.where(steps % 5, math.sqrt(_HIDDEN_CURVATURE) * distance, 0)
                transforms.append(FeatureTransform(column, x, u, low=x[0], high=x[-1], missing=0))
    return sum_transforms(transforms)


def _estimate_column_variances(
    model: Node, X: Floats, columns: list[int], options: ExecutionOptions
) -> Floats:
    """Return the variance of `model` due to each of `columns`, by permuting it in a few rows."""
    affordable_rows = 2_000_000 // X.shape[1] // (len(columns) + 1)
    rows = X[: max(min(_PERMUTATION_ROWS, affordable_rows), 2)]
    permuted = np.tile(rows, (len(columns) + 1, 1, 1))  # the last copy stays unchanged
    for index, column in enumerate(columns):
        permuted[index, :, column] = np.roll(rows[:, column], 1)
    values = model.predict(permuted.reshape(-1, X.shape[1]), options).reshape(len(permuted), -1)
    # The mean squared difference of two independent draws is twice their variance.
    return np.asarray(np.mean((values[:-1] - values[-1]) ** 2, axis=1) / 2)
