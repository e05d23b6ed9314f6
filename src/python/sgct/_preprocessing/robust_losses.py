"""The Huber loss and the pinball loss.

A *raw prediction* is (prediction - `offset`) / `scale`, and `rows.targets` are in the same units.
`residual_scale` is a robust standard deviation of their difference. The *working response* holds
the residuals and weights of one step of reweighted least squares. `Loss` documents the methods.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from sgct._base.backend import Floats, RowBatch
from sgct._preprocessing.loss import Loss, compute_scale

_MAD_TO_STD = 1.4826  # standard deviation / median absolute deviation of a normal distribution
_HUBER_THRESHOLD = 1.35  # in residual scales; 95% efficient for normal noise
_OUTLIER_THRESHOLD = 10.0  # in residual scales; larger residuals count equally in comparisons
_MIN_GROSS_ERROR = 6.0  # in standard deviations of the target
_PINBALL_SMOOTHING = 0.1  # in residual scales
_QUANTILE_PRIOR_ROWS = 20  # with this many validation rows, half of their bias is corrected


@dataclass(frozen=True)
class _RobustLoss(Loss):
    """A loss that is linear for residuals well above `residual_scale`."""

    residual_scale: float = 1.0
    quantile: float = 0.5  # `offset` is this quantile of the target

    is_quadratic = False

    def fit_standardization(self, rows: RowBatch, fit_intercept: bool) -> Self:
        offset = _compute_quantile(rows, rows.targets, self.quantile) if fit_intercept else 0.0
        distances = np.abs(rows.targets - offset)
        # Clip the largest 5% so that outliers do not set `scale`, unless that leaves only zeros.
        winsorized = np.minimum(distances, _compute_quantile(rows, distances, 0.95) or np.inf)
        return replace(self, offset=offset, scale=compute_scale(rows, winsorized))

    def fit_dispersion(self, rows: RowBatch, raw_predictions: Floats) -> Self:
        distances = np.abs(rows.targets - raw_predictions)
        median = _compute_quantile(rows, distances, 0.5)
        # If most residuals are zero, as with tied targets, the others still need a scale.
        lower_bound = 0.1 * _compute_quantile(rows, distances, 0.9)
        return replace(self, residual_scale=_MAD_TO_STD * max(median, lower_bound, 1e-7))


@dataclass(frozen=True)
class HuberLoss(_RobustLoss):
    """Huber's loss. Unless `is_convex`, the weights of gross errors also decay towards zero."""

    is_convex: bool = False

    def set_convexity(self, is_convex: bool) -> Self:
        return replace(self, is_convex=is_convex)

    def compute_working_response(self, rows: RowBatch, raw_predictions: Floats) -> RowBatch:
        residuals = rows.targets - raw_predictions
        threshold = _HUBER_THRESHOLD * self.residual_scale
        weights = threshold / np.abs(residuals).clip(threshold)
        if not self.is_convex:  # otherwise local basis functions could fit an isolated outlier
            gross_error = max(_MIN_GROSS_ERROR, 2 * _OUTLIER_THRESHOLD * self.residual_scale)
            # This halves the weight at `gross_error`. The clip keeps every weight positive.
            weights /= 1 + (np.abs(residuals) / gross_error).clip(max=1e3) ** 4
        return RowBatch(rows.X, residuals, rows.row_weights * weights)

    def compute_working_variance(self, working_rows: RowBatch) -> float:
        return self.residual_scale**2

    def compute_deviances(self, rows: RowBatch, raw_predictions: Floats) -> Floats:
        distances = np.abs(rows.targets - raw_predictions)
        clipped = distances.clip(max=_HUBER_THRESHOLD * self.residual_scale)
        return np.asarray(clipped * (2 * distances - clipped))

    def compute_deviance_residuals(self, rows: RowBatch, raw_predictions: Floats) -> Floats:
        """Refit `residual_scale` to `raw_predictions`, and clip at `_OUTLIER_THRESHOLD` scales."""
        loss = self.fit_dispersion(rows, raw_predictions) if len(raw_predictions) else self
        limit = _OUTLIER_THRESHOLD * loss.residual_scale
        clipped = rows._replace(targets=(rows.targets - raw_predictions).clip(-limit, limit))
        return Loss.compute_deviance_residuals(loss, clipped, np.zeros(len(raw_predictions)))

    def compute_reported_loss(self, rows: RowBatch, raw_predictions: Floats) -> float:
        loss = self.fit_dispersion(rows, raw_predictions)
        return self.scale**2 * rows.compute_mean(loss.compute_deviances(rows, raw_predictions))


@dataclass(frozen=True)
class PinballLoss(_RobustLoss):
    """The loss of quantile regression. Its gradient is smoothed near the kink."""

    max_bias_rows = 1  # `estimate_bias` ignores the training rows

    @property
    def has_intervals(self) -> bool:
        return False

    def compute_working_response(self, rows: RowBatch, raw_predictions: Floats) -> RowBatch:
        residuals = rows.targets - raw_predictions
        bandwidth = _PINBALL_SMOOTHING * self.residual_scale
        negative_gradients = ndtr(residuals / bandwidth) - (1 - self.quantile)
        # The curvature of the expected loss is the density of y at the quantile. With the empirical
        # `normalizer`, `densities` has about that mean for normal noise. It sets the step size.
        normalizer = (4 * self.quantile * (1 - self.quantile)) ** 0.5 / 2.2
        densities = normalizer / (np.abs(residuals) + self.residual_scale / 2)
        return RowBatch(rows.X, negative_gradients / densities, rows.row_weights * densities)

    def compute_working_variance(self, working_rows: RowBatch) -> float:
        # The gradient has the variance q (1 - q), and the mean weight estimates the curvature.
        return self.quantile * (1 - self.quantile) / float(working_rows.row_weights.mean())

    def compute_deviances(self, rows: RowBatch, raw_predictions: Floats) -> Floats:
        residuals = rows.targets - raw_predictions
        return np.asarray(residuals * (self.quantile - (residuals < 0)))

    def estimate_bias(
        self,
        training_rows: RowBatch,
        fitted: Floats,
        validation_rows: RowBatch,
        out_of_fold: Floats,
    ) -> float:
        """Return the shrunk quantile of the validation errors.

        A model is closer to its training rows than to new ones, so an outer quantile undercovers.
        """
        errors = validation_rows.targets - out_of_fold
        shift = _compute_quantile(validation_rows, errors, self.quantile)
        # The factor is 1 at the median, and discounts outer quantiles, which few rows determine.
        effective_count = len(errors) * 4 * self.quantile * (1 - self.quantile)
        return shift * effective_count / (effective_count + _QUANTILE_PRIOR_ROWS)

    def compute_reported_loss(self, rows: RowBatch, raw_predictions: Floats) -> float:
        return self.scale * rows.compute_mean(self.compute_deviances(rows, raw_predictions))


def _compute_quantile(rows: RowBatch, values: Floats, probability: float) -> float:
    """Return the smallest of `values` with `probability` of the rows' weight at or below it."""
    return float(np.quantile(values, probability, method="inverted_cdf", weights=rows.weights))
