"""Compute evaluation metrics in one pass, which keeps each row with its target and weight."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from sgct._base.backend import ExecutionOptions, Floats
from sgct._data.source import Chunk, Source, compute_finite_ranges, compute_target_ranges
from sgct._data.table import Table

# Returns predictions of shape (rows, targets). It must be picklable, for Dask workers.
type Predict = Callable[[Table, ExecutionOptions], Floats]


def sum_rows[T](
    source: Source, reduce_chunk: Callable[[Chunk, ExecutionOptions], T], options: ExecutionOptions
) -> T:
    """Apply `reduce_chunk` to each chunk of `source`, and combine the results with `+`.

    `reduce_chunk` receives only validated, non-empty chunks whose rows have positive weight.
    """
    if source.row_count == 0:
        raise ValueError("Found 0 sample(s): X has no rows, or all of sample_weight is zero.")
    checked_reducer: Callable[[Chunk, ExecutionOptions], Any] = partial(
        _validate_and_reduce, reduce_chunk
    )
    total: T = source.reduce(checked_reducer, _add_optional, options)
    return total


def compute_r2_score(source: Source, predict: Predict, options: ExecutionOptions) -> float:
    """Return the R² of `predict` on `source`, averaged over targets like sklearn's `r2_score`."""
    moments = sum_rows(source, partial(_compute_moments, predict), options)
    # Each has the shape (chunks, targets).
    chunk_weights, means, variances, squared_errors = np.stack(moments, axis=1)
    if source.row_count < 2:
        message = "R^2 score is not well-defined with less than two samples."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
        return math.nan
    fractions = chunk_weights / chunk_weights.sum(axis=0)
    means -= means[0]  # so that a constant target has a variance of exactly 0
    # The total variance is the variance within chunks plus the variance between them.
    squared_deviations = (means - (fractions * means).sum(axis=0)) ** 2
    variance = (fractions * (variances + squared_deviations)).sum(axis=0)
    squared_error = (fractions * squared_errors).sum(axis=0)
    # A constant target has R² = 1 if it is predicted exactly, and R² = 0 otherwise.
    unexplained_fraction = np.divide(
        squared_error, variance, out=np.sign(squared_error), where=variance > 0
    )
    return float(np.mean(1 - unexplained_fraction))


def _validate_and_reduce[T](
    reduce_chunk: Callable[[Chunk, ExecutionOptions], T], chunk: Chunk, options: ExecutionOptions
) -> T | None:
    """Validate all rows and reduce those of positive weight. Return None if there are none."""
    compute_finite_ranges(chunk.table, options)
    compute_target_ranges(chunk.targets, options)
    chunk = chunk.drop_zero_weights()
    return reduce_chunk(chunk, options) if len(chunk.targets) else None


def _add_optional(first: Any, second: Any) -> Any:
    """Return `first + second`, with None as the identity element."""
    if first is None:
        return second
    return first if second is None else first + second


def _compute_moments(predict: Predict, chunk: Chunk, options: ExecutionOptions) -> list[Floats]:
    """Return a list of one array of shape (4, targets), so that `+` collects one per chunk.

    Its rows are the total weight, the mean and the variance of y, and the mean squared error.
    Each chunk is centered on its mean, because sums of squares about zero would suffer from
    cancellation if y has a large offset.
    """
    targets = chunk.targets.astype(np.float64)
    predictions = predict(chunk.table, options)
    if predictions.shape != targets.shape:
        raise ValueError(
            f"y must have {predictions.shape[1]} target(s), as in fit, but has {targets.shape[1]}."
        )
    weights = np.ones(len(targets)) if chunk.weights is None else chunk.weights.astype(np.float64)
    total_weight = weights.sum()
    fractions = weights / total_weight
    shifted_targets = targets - targets[0]  # exactly 0 for a constant target
    shifted_mean = fractions @ shifted_targets
    mean = targets[0] + shifted_mean
    variance = fractions @ (shifted_targets - shifted_mean) ** 2
    squared_error = fractions @ (targets - predictions) ** 2
    return [np.stack([np.full_like(mean, total_weight), mean, variance, squared_error])]
