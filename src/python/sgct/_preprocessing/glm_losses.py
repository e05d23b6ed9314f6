"""The deviances of generalized linear models: Tweedie (with Poisson and gamma), and binomial.

A *raw prediction* is link(predicted mean) - `offset`. The losses are minimized by iteratively
reweighted least squares: a row's *working residual* is -gradient / curvature of its loss with
respect to the raw prediction, and its *working weight* is its weight times that curvature.
`Loss` documents the methods.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit, xlogy

from sgct._base.backend import Floats, RowBatch
from sgct._preprocessing.loss import Loss, compute_safe_exp

# Curvatures are bounded below so that no working residual exceeds these limits. For larger
# steps, the quadratic approximation of the loss is invalid.
_MAX_LOG_RESIDUAL = 4_000.0
_MAX_LOGIT_RESIDUAL = 100.0


@dataclass(frozen=True)
class TweedieLoss(Loss):
    """The deviance for a variance proportional to mean^power: 1 is Poisson and 2 is gamma.

    The transformed targets are y / exp(offset), and `scale` is always 1.
    """

    power: float = 1.0
    dispersion: float = 1.0  # Pearson's estimate

    link = "log"
    is_quadratic = False
    max_bias_rows = None

    @property
    def has_intervals(self) -> bool:
        return self.power >= 2  # otherwise y may be zero, which has no logarithm

    def fit_standardization(self, rows: RowBatch, fit_intercept: bool) -> Self:
        mean = rows.compute_mean(rows.targets) if fit_intercept else 1.0
        return replace(self, offset=math.log(mean or 1e-300))

    def transform_targets(self, y: Floats) -> Floats:
        return y / math.exp(self.offset)

    def apply_link(self, y: Floats) -> Floats:
        return np.asarray(np.log(self.transform_targets(y).clip(1e-300)))

    def fit_dispersion(self, rows: RowBatch, raw_predictions: Floats) -> Self:
        means = compute_safe_exp(raw_predictions)
        # The dispersion is the variance of the gradient divided by the expected curvature. The
        # weights enter the gradient, so they enter its variance twice.
        squared_gradients = (rows.targets - means) ** 2 * means ** (2 - 2 * self.power)
        gradient_variance = rows.compute_mean(squared_gradients * rows.row_weights)
        expected_curvature = rows.compute_mean(means ** (2 - self.power))
        return replace(self, dispersion=max(gradient_variance / expected_curvature, 1e-12))

    def compute_working_response(self, rows: RowBatch, raw_predictions: Floats) -> RowBatch:
        means = compute_safe_exp(raw_predictions)
        ratios = rows.targets / means
        # The larger of the expected and the observed curvature, relative to the expected one.
        curvatures = np.maximum(1, 2 - self.power + (self.power - 1) * ratios)
        curvatures = np.maximum(curvatures, (ratios - 1) / _MAX_LOG_RESIDUAL)
        weights = rows.row_weights * means ** (2 - self.power) * curvatures
        return RowBatch(rows.X, (ratios - 1) / curvatures, weights)

    def compute_working_variance(self, working_rows: RowBatch) -> float:
        return self.dispersion

    def compute_deviances(self, rows: RowBatch, raw_predictions: Floats) -> Floats:
        y, means, p = rows.targets, compute_safe_exp(raw_predictions), self.power
        if p == 1:
            return np.asarray(2 * (xlogy(y, y / means) - y + means))
        if p == 2:
            return 2 * (y / means - 1 - np.log(y / means))
        saturated = y ** (2 - p) / ((1 - p) * (2 - p))
        return 2 * (saturated - y * means ** (1 - p) / (1 - p) + means ** (2 - p) / (2 - p))

    def estimate_bias(
        self,
        training_rows: RowBatch,
        fitted: Floats,
        validation_rows: RowBatch,
        out_of_fold: Floats,
    ) -> float:
        """Return the shift that makes the mean prediction equal the mean training target.

        Regularization and the averaging of raw predictions both bias that mean.
        """
        target_mean = max(training_rows.compute_mean(training_rows.targets), 1e-300)
        return math.log(target_mean / training_rows.compute_mean(compute_safe_exp(fitted)))

    def compute_reported_loss(self, rows: RowBatch, raw_predictions: Floats) -> float | None:
        mean_deviance = rows.compute_mean(self.compute_deviances(rows, raw_predictions))
        # Scaling y by c scales the deviance by c^(2 - power). This restores the units of y.
        return math.exp(self.offset * (2 - self.power)) * mean_deviance


@dataclass(frozen=True)
class LogLinkMeanLoss(TweedieLoss):
    """A quasi-likelihood that replaces the squared error of a positive, noisy target.

    It estimates the mean for any noise variance. Large values, which dominate the squared error,
    get more weight than in a fit to log y.
    """

    @property
    def has_intervals(self) -> bool:
        return True

    def compute_reported_loss(self, rows: RowBatch, raw_predictions: Floats) -> None:
        return None


@dataclass(frozen=True)
class LogisticLoss(Loss):
    """The log loss of targets in [0, 1]. `scale` is always 1."""

    link = "logit"
    is_quadratic = False
    estimates_dispersion = False

    @property
    def has_intervals(self) -> bool:
        return False

    def fit_standardization(self, rows: RowBatch, fit_intercept: bool) -> Self:
        # Half a row of each class keeps the logit finite if only one class occurs.
        min_probability = 0.5 / len(rows.targets)
        prevalence = np.clip(rows.compute_mean(rows.targets), min_probability, 1 - min_probability)
        return replace(self, offset=float(logit(prevalence)) if fit_intercept else 0.0)

    def transform_targets(self, y: Floats) -> Floats:
        return y.copy()

    def apply_link(self, y: Floats) -> Floats:
        return np.asarray(logit(y) - self.offset)

    def compute_working_response(self, rows: RowBatch, raw_predictions: Floats) -> RowBatch:
        # The clip keeps the probabilities away from 0 and 1, so the curvatures are positive.
        probabilities = expit((self.offset + raw_predictions).clip(-30, 30))
        residuals = rows.targets - probabilities
        curvatures = np.maximum(
            probabilities * (1 - probabilities), np.abs(residuals) / _MAX_LOGIT_RESIDUAL
        )
        return RowBatch(rows.X, residuals / curvatures, rows.row_weights * curvatures)

    def compute_working_variance(self, working_rows: RowBatch) -> float:
        return 1.0

    def compute_deviances(self, rows: RowBatch, raw_predictions: Floats) -> Floats:
        y, logits = rows.targets, self.offset + raw_predictions
        # This is 2 * (log(1 + exp(logits)) - y * logits), in a form that cannot overflow.
        return np.asarray(2 * (np.log1p(np.exp(-np.abs(logits))) + logits * ((logits > 0) - y)))

    def compute_reported_loss(self, rows: RowBatch, raw_predictions: Floats) -> float:
        return rows.compute_mean(self.compute_deviances(rows, raw_predictions)) / 2
