"""Estimate each column's marginal distribution, in bins that narrow towards the tails.

A *bin* is an interval of ranks, represented by the quantile at its midpoint. The *sample* is the
bounded subset of the rows that is kept in memory, whereas `profile.statistics` covers all rows.
"""

from functools import lru_cache

import numpy as np

from sgct._base.backend import Floats, Integers
from sgct._data.statistics import DatasetProfile
from sgct._model.marginals import Marginals

_CENTRAL_BIN_COUNT = 1_024
# A tail bin holds this fraction of the number of rows beyond it. That bounds the relative error in
# the frequency of a rare extreme value, such as the 1 of a sparse indicator column.
_TAIL_BIN_WIDTH = 0.1
_MAX_REDUNDANCY_COLUMNS = 500


def compute_marginals(X: Floats, profile: DatasetProfile, row_count: int) -> Marginals:
    """Return the marginals of a data set of `row_count` rows, from its encoded sample `X`.

    Up to `_CENTRAL_BIN_COUNT` unweighted rows get one bin each, so their distribution is exact.
    """
    weights, statistics = profile.weights, profile.statistics
    edges = _compute_bin_edges(row_count if weights is None else max(row_count, _CENTRAL_BIN_COUNT))
    midpoints = (edges[1:] + edges[:-1]) / 2
    midpoints[[0, -1]] = 0, 1 - 1e-12  # the outer bins hold the minimum and the maximum
    if weights is None:
        values = np.sort(X, axis=0)[(midpoints * len(X)).astype(np.int64)]
    else:
        values = np.column_stack([_compute_quantiles(x, weights, midpoints) for x in X.T])

    # The frequencies of a two-valued column are known from all rows, and not only from the sample.
    # A column is two-valued if its minimum and maximum together have all of the weight.
    is_binary = statistics.extreme_weights.sum(axis=0) > (1 - 1e-9) * statistics.total_weight
    for column in np.flatnonzero(is_binary):
        if column not in profile.category_counts:
            extremes = np.array([statistics.low[column], statistics.high[column]])
            extreme_weights = statistics.extreme_weights[:, column]
            values[:, column] = _compute_quantiles(extremes, extreme_weights, midpoints)
    return Marginals(values, np.diff(edges), _compute_redundancy(X, list(profile.category_counts)))


def _compute_redundancy(X: Floats, category_columns: list[int]) -> Floats:
    """Return the adjusted R^2 of each numeric column on the others.

    With fewer than four rows per column, the regression is on the best single other column.
    The result is zero for categorical columns and beyond the first `_MAX_REDUNDANCY_COLUMNS`.
    """
    # The stride is rounded up, so at most `_CENTRAL_BIN_COUNT` rows are used.
    subset = X[:: -(-len(X) // _CENTRAL_BIN_COUNT), :_MAX_REDUNDANCY_COLUMNS]
    row_count, column_count = subset.shape
    # Impute missing values by the minimum, scale to [0, 1] against overflow, then standardize.
    normalized = np.nan_to_num(subset - np.fmin.reduce(subset, axis=0))
    normalized[:, [column for column in category_columns if column < column_count]] = 0
    normalized /= normalized.max(axis=0).clip(1e-300)
    normalized -= normalized.mean(axis=0)
    normalized /= np.linalg.norm(normalized, axis=0).clip(1e-300)
    correlations = normalized.T @ normalized
    np.fill_diagonal(correlations, 1 + 1e-9)  # keeps collinear or constant columns invertible
    if 4 * column_count <= row_count:
        r2 = 1 - 1 / np.linalg.inv(correlations).diagonal()
        degrees_of_freedom = column_count - 1
    else:
        r2 = (correlations**2 - np.eye(column_count)).max(axis=0)
        # By chance, the best of p unrelated columns explains as much as 2 log(p) fixed ones.
        degrees_of_freedom = min(2 * np.log(column_count), row_count / 2)
    adjusted = 1 - (1 - r2) * row_count / max(row_count - degrees_of_freedom - 1, 0.5)
    return np.pad(adjusted.clip(0, 1), (0, X.shape[1] - column_count))


@lru_cache(maxsize=16)
def _compute_bin_edges(row_count: int) -> Floats:
    """Return the cumulative probabilities that bound the bins, from 0 to 1."""
    if row_count <= _CENTRAL_BIN_COUNT:
        return np.linspace(0, 1, row_count + 1)
    # `tail` holds the ranks of the lower edges. Bins widen geometrically from a single row until
    # they are as wide as a central bin. The upper tail mirrors the lower one.
    tail = [0]
    while (width := max(int(_TAIL_BIN_WIDTH * tail[-1]), 1)) < row_count // _CENTRAL_BIN_COUNT:
        tail.append(tail[-1] + width)
    center = np.linspace(tail[-1], row_count - tail[-1], _CENTRAL_BIN_COUNT + 1).round()
    ranks = np.concatenate([tail[:-1], center, row_count - np.array(tail[-2::-1])])
    return np.asarray(ranks / row_count)


def _compute_quantiles(values: Floats, weights: Floats, probabilities: Floats) -> Floats:
    """Return weighted quantiles. Unlike in `np.quantile`, NaN counts as the largest value."""
    order = values.argsort()
    cumulative = weights[order].cumsum()
    ranks: Integers = cumulative[:-1].searchsorted(probabilities * cumulative[-1], "right")
    return values[order[ranks]]
