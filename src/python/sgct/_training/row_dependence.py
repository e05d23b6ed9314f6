"""Tests whether neighboring rows have correlated errors, and finds the column that orders them.

The sample is the in-memory subset of the training rows. An order is a permutation of its indices.
A run is a sequence of consecutive rows with equal values in a column: [5, 5, 7, 5] has three runs.
The pilot is a small, fast model of the target. A panel observes the same units at several times.
All thresholds are empirical.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import Floats, Integers
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData

BLOCK_COUNT = 20  # of consecutive rows; errors in different blocks count as independent
_SHUFFLE_TEST_ROWS = 4_000
_MIN_RESIDUAL_VARIANCE = 1e-3  # relative to the target's; below it, rows have no noise to share


class DependentOrder(NamedTuple):
    order: Integers  # a permutation of the sample in which neighbors are dependent
    time_column: int | None  # a column that increases or decreases along it


def find_dependent_order(
    data: TrainingData,
    feature_space: FeatureSpace,
    order: Integers,
    compute_residuals: Callable[[], Floats],
    min_autocorrelation: float,
    is_forced: bool,
) -> DependentOrder | None:
    """Test the order of each date column, then the user's row `order`; None if neither depends.

    `compute_residuals` gives those of a pilot model. With `is_forced`, no test is made.
    """
    X, row_count, distinct_counts = data.sample.X, len(order), feature_space.distinct_counts
    for column in [d.column for d in feature_space.dimensions if d.role == "date"]:
        date_order = order[X[order, column].argsort(kind="stable")]
        if distinct_counts[column] >= BLOCK_COUNT and (
            is_forced or _is_autocorrelated(compute_residuals()[date_order], min_autocorrelation)
        ):
            return DependentOrder(date_order, column)

    # With one varying column, neighbors share only the function itself.
    is_univariate = sum(count > 1 for count in distinct_counts) == 1
    if not is_forced and (is_univariate or _is_shuffled(data, order[:_SHUFFLE_TEST_ROWS])):
        return None

    steps = np.diff(X[order], axis=0)
    is_monotone = np.asarray(~((steps > 0).any(axis=0) & (steps < 0).any(axis=0)))
    run_counts = 1 + np.count_nonzero(steps, axis=0)  # of consecutive equal values, per column
    # The time column is the monotone, non-categorical column with the most runs, if it has enough.
    time_steps = np.where(is_monotone, run_counts, 0)
    time_steps[list(data.category_frequencies)] = 0
    has_time = time_steps.max() >= max(8, math.sqrt(row_count) / 4)
    time_column = int(time_steps.argmax()) if has_time else None
    if is_forced or _has_group_runs(feature_space, run_counts, is_monotone, row_count):
        return DependentOrder(order, time_column)
    # Sorting by the target correlates neighboring residuals, although the rows are independent.
    if time_column is None and _is_sorted(data.observed[order]):
        return None
    # The order of a factorial design means nothing, but a panel has all combinations too.
    is_panel = time_column is not None and _is_calendar_time(feature_space, time_column)
    if _is_full_factorial(feature_space, row_count) and not is_panel:
        return None

    # Sorting by a column gives one run per value, whose effect a larger model could learn.
    # Each run's mean residual is subtracted, if the runs average at least three rows.
    residuals = compute_residuals()[order]
    is_sort_key = (run_counts <= distinct_counts[: len(run_counts)]) & (run_counts > 1)
    for column in np.flatnonzero(is_sort_key).tolist():
        if column != time_column and run_counts[column] <= row_count / 3:
            run_ids = np.concatenate([[0], np.cumsum(steps[:, column] != 0)])
            residuals = (
                residuals - (np.bincount(run_ids, residuals) / np.bincount(run_ids))[run_ids]
            )
    is_dependent = _is_autocorrelated(residuals, min_autocorrelation)
    return DependentOrder(order, time_column) if is_dependent else None


def _is_shuffled(data: TrainingData, indices: Integers) -> bool:
    """Return whether no column, nor the target, is autocorrelated along these rows."""
    values = np.column_stack([data.sample.X[indices], data.observed[indices]])
    # For shuffled rows, an autocorrelation has the standard error 1 / sqrt(row count).
    return bool(_compute_autocorrelations(values).max() < 4 / math.sqrt(len(indices)))


def _has_group_runs(
    feature_space: FeatureSpace,
    run_counts: Integers,
    is_monotone: NDArray[np.bool_],
    row_count: int,
) -> bool:
    """Return whether a numeric column is constant over long runs, with a new value in each.

    A pilot model memorizes such groups, so its residuals cannot show them. Such runs also arise
    from sorting by a column that determines this one, unless that column is a group counter.
    """
    group_count, sorted_run_count = 0, 0
    for column, run_count in enumerate(run_counts.tolist()):
        dimension = feature_space.dimensions[column]
        distinct_count = feature_space.distinct_counts[column]
        if dimension.role != "number":
            continue
        if not is_monotone[column]:
            # Runs average at least five rows, and values rarely recur: these runs are groups.
            if run_count <= min(row_count / 5, 1.5 * distinct_count):
                group_count = max(group_count, run_count)
        elif distinct_count < max(BLOCK_COUNT, 0.9 * (dimension.high - dimension.low)):
            # The column is sorted, and has too few values for its range to be a group counter.
            sorted_run_count = max(sorted_run_count, run_count)
    return group_count >= max(BLOCK_COUNT / 2, 2 * sorted_run_count)


def _is_autocorrelated(residuals: Floats, threshold: float) -> bool:
    """Return whether the winsorized residuals have a lag-1 autocorrelation above `threshold`."""
    limit = np.quantile(np.abs(residuals), 0.98)
    autocorrelation = _compute_autocorrelations(residuals.clip(-limit, limit)[:, None])[0]
    return bool(np.mean(residuals**2) > _MIN_RESIDUAL_VARIANCE and autocorrelation > threshold)


def _compute_autocorrelations(values: Floats) -> Floats:
    """Return the lag-1 autocorrelation of each column. NaN counts as the first row's value."""
    centered = np.nan_to_num(values - np.nan_to_num(values[0]))
    centered /= np.abs(centered).max(axis=0).clip(1e-300)
    centered -= centered.mean(axis=0)
    covariances = (centered[1:] * centered[:-1]).sum(axis=0)
    return np.asarray(covariances / ((centered**2).sum(axis=0) + 1e-300))


def _is_sorted(targets: Floats) -> bool:
    """Return whether the targets are sorted, also within a few groups, or grouped by value."""
    steps = np.diff(targets)
    rise_count, fall_count = int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0))
    change_count = rise_count + fall_count
    is_grouped = change_count <= len(np.unique(targets)) < len(targets) / 10
    return is_grouped or min(rise_count, fall_count) < 0.02 * change_count


def _is_calendar_time(feature_space: FeatureSpace, column: int) -> bool:
    """Return whether `column` holds dates or consecutive integers."""
    dimension, count = feature_space.dimensions[column], feature_space.distinct_counts[column]
    return dimension.role == "date" or dimension.high - dimension.low + 1 == count


def _is_full_factorial(feature_space: FeatureSpace, row_count: int) -> bool:
    """Return whether the rows can cover most combinations of the dimensions' values."""
    log_combination_count = sum(map(math.log, feature_space.distinct_counts))
    return log_combination_count <= math.log(1.5 * row_count) and len(feature_space) > 1
