"""The interface of a loss, and the squared errors of y and of log y.

A *raw prediction* is (link(prediction) - offset) / scale. It starts at zero and is of order one.
In the methods below, `rows.targets` are results of `transform_targets` unless stated otherwise.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from sgct._base.backend import Floats, RowBatch
from sgct._model.link import InverseLink, LinkName

_MAX_EXPONENT = 60
_SMEARING_PRIOR_STD = 0.1  # of the log smearing factor, about its value for log-normal errors


@dataclass(frozen=True)
class Loss:
    """The interface of all losses. Its default methods implement the squared error."""

    offset: float = 0.0
    scale: float = 1.0

    link: ClassVar[LinkName] = "identity"
    is_quadratic: ClassVar[bool] = True  # whether one least-squares solve minimizes it
    estimates_dispersion: ClassVar[bool] = True  # whether the residuals determine the noise scale
    # The number of training rows that `estimate_bias` needs. None means all rows of the sample.
    max_bias_rows: ClassVar[int | None] = 0

    @property
    def has_intervals(self) -> bool:
        """Whether a noise model on the scale of the link describes new observations."""
        return True

    @property
    def inverse_link(self) -> InverseLink:
        return InverseLink(self.link, self.offset, self.scale)

    def fit_standardization(self, rows: RowBatch, fit_intercept: bool) -> Self:
        """Return a copy with the offset and scale for `rows`, whose targets are untransformed."""
        y = replace(self, offset=0.0, scale=1.0).transform_targets(rows.targets)
        # Rounding could put the mean of a constant target outside its range; the clip undoes that.
        offset = float(np.clip(rows.compute_mean(y), y.min(), y.max())) if fit_intercept else 0.0
        return replace(self, offset=offset, scale=compute_scale(rows, y - offset))

    def transform_targets(self, y: Floats) -> Floats:
        """Return a new array of the targets that the other methods take."""
        return (y - self.offset) / self.scale

    def apply_link(self, y: Floats) -> Floats:
        """Return the raw predictions that would predict `y`."""
        return self.transform_targets(y)

    def fit_dispersion(self, rows: RowBatch, raw_predictions: Floats) -> Self:
        """Return a copy whose residual scale, if it has one, is estimated from the residuals."""
        return self

    def set_convexity(self, is_convex: bool) -> Self:
        """Return the convex or the full variant of the loss.

        Fitting starts with the convex one, which cannot mistake a rare effect for outliers.
        """
        return self

    def compute_working_response(self, rows: RowBatch, raw_predictions: Floats) -> RowBatch:
        """Return the residuals and weights of the next step of reweighted least squares."""
        return rows._replace(targets=rows.targets - raw_predictions)

    def compute_working_variance(self, working_rows: RowBatch) -> float:
        """Return the variance of a working residual of weight 1, or 0 to have it estimated."""
        return 0.0

    def compute_deviances(self, rows: RowBatch, raw_predictions: Floats) -> Floats:
        """Return the unweighted loss of each row, which is zero for a perfect prediction."""
        return (rows.targets - raw_predictions) ** 2

    def compute_deviance_residuals(self, rows: RowBatch, raw_predictions: Floats) -> Floats:
        """Return the signed square roots of the weighted deviances, for model comparison."""
        roots = np.sqrt(rows.row_weights * self.compute_deviances(rows, raw_predictions).clip(0))
        signs = self.compute_working_response(rows, raw_predictions).targets
        return np.asarray(np.copysign(roots, signs))

    def estimate_bias(
        self,
        training_rows: RowBatch,
        fitted: Floats,
        validation_rows: RowBatch,
        out_of_fold: Floats,
    ) -> float:
        """Return the constant to add to a finished model's raw predictions.

        `fitted` and `out_of_fold` are the raw predictions at the two sets of rows.
        """
        return 0.0

    def compute_reported_loss(self, rows: RowBatch, raw_predictions: Floats) -> float | None:
        """Return the mean loss in the user's units; None if the squared error of y is reported."""
        return None


@dataclass(frozen=True)
class SquaredError(Loss):
    """The squared error of y."""


@dataclass(frozen=True)
class LogSquaredError(Loss):
    """The squared error of log y, for a positive target with relative errors."""

    link = "log"
    max_bias_rows = 5_000

    def transform_targets(self, y: Floats) -> Floats:
        return super().transform_targets(np.log(y))

    def estimate_bias(
        self,
        training_rows: RowBatch,
        fitted: Floats,
        validation_rows: RowBatch,
        out_of_fold: Floats,
    ) -> float:
        """Return Duan's smearing estimate, log(mean(exp(residual))), as a raw prediction.

        The shift converts a prediction of the geometric mean of y into one of the mean. A few large
        residuals dominate the estimate, so it uses the more numerous training rows. Their residuals
        are scaled up if the validation variance is significantly larger. The estimate is shrunk
        towards variance / 2, which is its value for log-normal errors.
        """
        residuals = self.scale * (training_rows.targets - fitted)
        training_variance = training_rows.compute_mean_square(residuals)
        validation_variance = validation_rows.compute_mean_square(
            self.scale * (validation_rows.targets - out_of_fold)
        )
        # A variance from n normal errors has the relative standard error sqrt(2 / n). Allow two.
        lower_confidence_bound = validation_variance / (1 + 2 * math.sqrt(2 / len(out_of_fold)))
        variance = max(training_variance, lower_confidence_bound)
        factors = compute_safe_exp(residuals * math.sqrt(variance / (training_variance + 1e-300)))
        smearing = training_rows.compute_mean(factors)
        estimate_variance = training_rows.compute_mean_square(factors / smearing - 1) / len(factors)
        weight = _SMEARING_PRIOR_STD**2 / (_SMEARING_PRIOR_STD**2 + estimate_variance)
        return (weight * math.log(smearing) + (1 - weight) * variance / 2) / self.scale


def compute_scale(rows: RowBatch, values: Floats) -> float:
    """Return the weighted root mean square of `values`, without overflow and never zero."""
    largest = float(np.abs(values).max()) or 1.0
    return largest * math.sqrt(rows.compute_mean_square(values / largest)) or largest


def compute_safe_exp(values: Floats) -> Floats:
    """Return the exponential, clipped so that its powers stay finite and positive."""
    return np.asarray(np.exp(values.clip(-_MAX_EXPONENT, _MAX_EXPONENT)))
