"""Intercept correction: starts a forecast at the latest level of a series, if backtests gain.

The training period is divided into blocks of about equal row counts. The level is a block's mean
error. A backtest predicts a later block's error from the blocks up to an origin block.
A raw prediction is a model's output on the standardized link scale.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear
from scipy.special import logit

from sgct._base.backend import ExecutionOptions, Floats
from sgct._base.transforms import FeatureTransform
from sgct._model.expansion import ZERO, Expansion, sum_transforms
from sgct._model.response import ResponseModel
from sgct._preprocessing.training_data import TrainingData

_BLOCK_COUNT = 30
_HORIZON_BLOCKS = 6  # of the backtests: a fifth of the training period
_SLOPE_BLOCKS = 3  # over which the latest slope is measured
_MIN_GAIN = 0.4  # of the backtests' squared error; chance rarely removes as much
_WINSORIZED_FRACTION = 0.03  # of a block's targets, at each end


class _BlockErrors(NamedTuple):
    times: Floats  # the mean of each block
    errors: Floats  # per block, target minus prediction on the raw scale; centered on zero


def fit_intercept_correction(
    model: ResponseModel,
    data: TrainingData,
    time_column: int,
    extrapolation_range: float,
    options: ExecutionOptions,
) -> Expansion:
    """Return the function of time to add to the raw predictions of `model`; it may be `ZERO`.

    It is a fraction of the model's latest error, plus a fraction of that error's latest slope,
    which continues for `extrapolation_range` times the training period.
    """
    times, errors = _compute_block_errors(model, data, time_column, options)
    if len(times) < 2 * _HORIZON_BLOCKS or np.diff(times).min() <= 0:
        return ZERO
    lag = _SLOPE_BLOCKS
    slopes = (errors[lag:] - errors[:-lag]) / (times[lag:] - times[:-lag])

    # One row (level, slope * lead time, actual error) per forecast origin and later block. A model
    # of the blocks up to the origin would have removed their mean error.
    past_means = errors.cumsum() / np.arange(1, len(errors) + 1)
    backtests = np.array(
        [
            (
                errors[origin] - past_means[origin],
                slope * (times[later] - times[origin]),
                errors[later] - past_means[origin],
            )
            for origin, slope in enumerate(slopes, lag)
            for later in range(origin + 1, min(origin + 1 + _HORIZON_BLOCKS, len(times)))
        ]
    )
    # After this scaling, no correction has a squared error of 1. `solution.cost` is half of the
    # squared error that remains with the correction.
    backtests /= np.linalg.norm(backtests[:, 2]) + 1e-300
    solution = lsq_linear(backtests[:, :2], backtests[:, 2], bounds=(0, 1))
    if not backtests[:, 2].any() or 2 * solution.cost > 1 - _MIN_GAIN:
        return ZERO

    level_weight, slope_weight = solution.x
    period = times[-1] - times[0]
    # The correction is piecewise linear in time, through the knots (x, u).
    x = np.array([times[0], times[-1], times[-1] + period])
    u = level_weight * errors[[0, -1, -1]] + [0, 0, slope_weight * slopes[-1] * period]
    end = data.high[time_column] + extrapolation_range * period
    return sum_transforms([FeatureTransform(time_column, x, u, low=x[0], high=end, missing=0)])


def _compute_block_errors(
    model: ResponseModel, data: TrainingData, time_column: int, options: ExecutionOptions
) -> _BlockErrors:
    """Compare the mean target with the mean prediction in blocks of consecutive times."""
    X, weights = data.sample.X, data.sample.row_weights
    present = np.flatnonzero(~np.isnan(X[:, time_column]))
    # Equal times get the same rank, and so the same block.
    ranks = np.sort(X[present, time_column]).searchsorted(X[present, time_column])
    blocks = np.unique(ranks * _BLOCK_COUNT // len(ranks), return_inverse=True)[1]
    winsorized = data.observed.copy()  # a few outliers are not a change of level
    for block in range(blocks.max() + 1):
        indices = present[blocks == block]
        clipped_count = math.ceil(_WINSORIZED_FRACTION * len(indices)) if len(indices) > 2 else 0
        limits = np.sort(winsorized[indices])[[clipped_count, -1 - clipped_count]]
        winsorized[indices] = winsorized[indices].clip(*limits)

    times, observed, predicted = (
        np.bincount(blocks, (weights * values)[present]) / np.bincount(blocks, weights[present])
        for values in (X[:, time_column], winsorized, model.predict(X, options))
    )
    means, link = np.array([observed, predicted]), model.inverse_link
    if link.name != "identity":
        means = 0.98 * means + 0.02 * observed.mean() + 1e-300  # a block may contain only zeros
        means = np.log(means) if link.name == "log" else logit(means.clip(max=1 - 1e-9))
    errors = (means[0] - means[1]) / link.scale
    return _BlockErrors(np.asarray(times, dtype=np.float64), errors - errors.mean())
