"""The effects that are subtracted before a grid is fitted: a time trend, and strong categories.

The grid is the main model of any method. The pilot is a small, fast model of all columns.
Random effects are ridge-penalized coefficients, one per category.
The sample is the in-memory subset of the training rows.
A raw prediction is a model's output on the standardized link scale.
A point is one fitted coefficient, which counts toward `max_points`.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats, RowBatch
from sgct._base.basis import create_linear_terms
from sgct._base.transforms import FeatureTransform
from sgct._model.expansion import ZERO, Expansion, ExpansionBatch, sum_expansions
from sgct._model.posterior import Posterior
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData
from sgct._training.adaptive_basis import AdaptiveBasisModel, FoldData, fit_pilot_model
from sgct._training.context import FitContext
from sgct._training.random_effects import select_random_effects

_TIME_BLOCKS = 10
_MAX_TREND_ERROR_RATIO = 0.25  # of the squared forecast errors with a trend and without one
_MIN_CATEGORY_GAIN = 0.2  # the fraction of the loss that random effects must remove; empirical


class Baseline(NamedTuple):
    trend: Expansion  # stays in the model
    trend_posterior: Posterior
    # The random effects are provisional, and are fitted again after the grid.
    random_effects: Expansion  # as fitted without the first fold
    random_effect_predictions: Floats  # (folds, rows)

    @property
    def expansion(self) -> Expansion:
        return sum_expansions([self.trend, self.random_effects])

    def predict_folds(self, data: TrainingData, options: ExecutionOptions) -> Floats:
        """Return the raw predictions at the sample, of shape (folds, rows)."""
        return self.random_effect_predictions + self.trend.predict(data.sample.X, options)


def fit_baseline(
    data: TrainingData,
    feature_space: FeatureSpace,
    max_grid_categories: int,
    max_points: float,
    context: FitContext,
) -> Baseline:
    """Fit a time trend, and the effects of columns with more than `max_grid_categories`."""
    sample, options = data.sample, context.options
    get_pilot = cache(lambda: fit_pilot_model(FoldData.from_sample(data), feature_space, context))
    time_column, trend, posterior = _select_time_column(data, feature_space), ZERO, Posterior()
    if time_column is not None and max_points >= 1:
        trend, posterior = _fit_time_trend(data, feature_space, get_pilot(), time_column, options)
    trend_only = Baseline(trend, posterior, ZERO, np.zeros((data.folds.count, data.sample_size)))

    columns = [
        column
        for column, frequencies in data.category_frequencies.items()
        # `frequencies` has an extra entry for the unseen category.
        if len(frequencies) > max_grid_categories + 1
    ]
    if not (columns and context.config.fits_random_effects):
        return trend_only
    # The random effects are fitted to what the pilot's other columns leave unexplained.
    other_effects = _drop_dimensions(get_pilot().to_expansion(), columns).predict(sample.X, options)
    effects = select_random_effects(
        data,
        feature_space,
        np.tile(other_effects, (data.folds.count, 1)),
        columns,
        max_points - trend.count_parameters(),
        context,
        includes_interactions=False,
    )
    loss_before, loss_after = (
        np.sum(data.loss.compute_deviance_residuals(sample, raw_predictions) ** 2)
        for raw_predictions in (other_effects, other_effects + effects.fold_predictions[0])
    )
    if loss_before - loss_after <= _MIN_CATEGORY_GAIN * loss_before:
        return trend_only
    return Baseline(trend, posterior, effects.first_fold_model, effects.fold_predictions)


def _select_time_column(data: TrainingData, feature_space: FeatureSpace) -> int | None:
    """Return the folds' time column, or else with extrapolation="auto" the first date."""
    if data.folds.time_column is not None or feature_space.extrapolation != "auto":
        return data.folds.time_column
    return next((d.column for d in feature_space.dimensions if d.role == "date"), None)


def _drop_dimensions(expansion: Expansion, dimensions: list[int]) -> Expansion:
    """Return `expansion` without the terms that involve any of `dimensions`."""
    is_kept = [
        all(axis.transform_index not in dimensions for axis in term) for term in expansion.terms
    ]
    return expansion.select_functions(np.array(is_kept)[expansion.term_indices])


def _fit_time_trend(
    data: TrainingData,
    feature_space: FeatureSpace,
    pilot: AdaptiveBasisModel,
    column: int,
    options: ExecutionOptions,
) -> tuple[Expansion, Posterior]:
    """Return a linear function of `column`, if such trends forecast later blocks of time well.

    Its posterior is the slope's error outside the training period. Inside it, the other components
    absorb that error.
    """
    time, sample = feature_space.dimensions[column], data.sample
    timed_indices = np.flatnonzero(~np.isnan(time.values))
    if len(timed_indices) < 6 or time.low == time.high:
        return ZERO, Posterior()

    # Per block of consecutive times, `t` is the mean time, scaled to [-1, 1], and `y` is the mean
    # partial residual: the working target minus the pilot's terms without `column`.
    fitted = pilot.predict()
    _, residuals, weights = pilot.loss.compute_working_response(sample, fitted)
    other_effects = _drop_dimensions(pilot.to_expansion(), [column]).predict(sample.X, options)
    scaled_times = 2 * (time.values - time.low) / (time.high - time.low) - 1
    rows = RowBatch(scaled_times, residuals + fitted - other_effects, weights)
    order = timed_indices[scaled_times[timed_indices].argsort(kind="stable")]
    blocks = map(rows.take, np.array_split(order, min(_TIME_BLOCKS, len(order))))
    t, y = np.array([(b.compute_mean(b.X), b.compute_mean(b.targets)) for b in blocks]).T

    def compute_slope(block_count: int) -> float:
        centered = t[:block_count] - t[:block_count].mean()
        return float(centered @ y[:block_count] / (centered @ centered + 1e-12))

    # Each block of the second half is forecast from the earlier ones, by their mean and their line.
    forecast_blocks = range(len(t) // 2, len(t))
    mean_errors = np.array([y[k] - y[:k].mean() for k in forecast_blocks])
    line_errors = mean_errors - [compute_slope(k) * (t[k] - t[:k].mean()) for k in forecast_blocks]
    if line_errors @ line_errors >= _MAX_TREND_ERROR_RATIO * (mean_errors @ mean_errors):
        return ZERO, Posterior()
    slope, period = compute_slope(len(t)), time.high - time.low
    # The linear basis function is 2u - 1, which equals the scaled time for these knots.
    x, u = np.array([time.low, time.high]), np.array([0.0, 1.0])
    extent = feature_space.extrapolation_range * period
    transform = FeatureTransform(
        column, x, u, low=time.low - extent, high=time.high + extent, missing=0.5
    )
    trend = Expansion.from_dense([transform], create_linear_terms(1), np.array([slope]))

    # `slope_error` is the standard error of the least-squares slope through the block means.
    residual_variance = np.sum((y - y.mean() - slope * (t - t.mean())) ** 2) / (len(t) - 2)
    slope_error = np.sqrt(residual_variance / (len(t) * t.var() + 1e-12))
    x = np.array([time.low - period, time.low, time.high, time.high + period])
    outside = transform._replace(x=x, u=np.array([-0.5, 0.5, 0.5, 1.5]))  # flat within the period
    errors = ExpansionBatch.from_expansion(
        replace(trend, transforms=[outside]), np.array([[slope_error]])
    )
    return trend, Posterior((errors,))
