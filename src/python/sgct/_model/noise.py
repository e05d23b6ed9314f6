"""The distribution of a new observation about the raw prediction.

A *raw prediction* is a model's output on the standardized link scale, before the inverse link
converts it to the target's units. The *posterior std* is the standard deviation of its estimation
error. The *noise scale* is the magnitude of the observation noise, which is predicted per row.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from sgct._base.backend import ExecutionOptions, Floats
from sgct._base.transforms import append_columns
from sgct._model.checks import check_array, check_finite, check_scalar_nodes, require
from sgct._model.node import Node

_EXTRAPOLATION_SLOPE = 2  # the noise scale's relative growth per unit of distance; empirical


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """A prediction error is hypot(noise scale, posterior std) times a standardized residual.

    Validation rows calibrate the standardized residuals. They cannot calibrate the posterior in
    regions without rows, so an error is never taken to be smaller than the posterior implies.
    Everything is on the scale of raw predictions.
    """

    log_scale: Node  # the log of the noise scale; reads X followed by the raw prediction
    min_log_scale: float
    max_log_scale: float
    extrapolation_distance: Node  # how far a row is from the training values of its columns
    residual_quantiles: Floats  # equally probable standardized residuals, in ascending order
    residual_rms: float  # the root mean square of the standardized residuals
    shift: float = 0.0  # of the residuals' origin from the prediction; undoes a bias correction

    def predict_std(
        self,
        X: NDArray[Any],
        raw_predictions: Floats,
        posterior_std: Floats,
        options: ExecutionOptions,
    ) -> Floats:
        """Return the standard deviation of a new observation at each row."""
        noise_scale = self._predict_noise_scale(X, raw_predictions, options)
        return np.maximum(self.residual_rms * np.hypot(noise_scale, posterior_std), posterior_std)

    def predict_interval(
        self,
        X: NDArray[Any],
        raw_predictions: Floats,
        posterior_std: Floats,
        coverage: float,
        options: ExecutionOptions,
    ) -> Floats:
        """Return equal-tailed prediction intervals, of shape (rows, 2)."""
        noise_scale = self._predict_noise_scale(X, raw_predictions, options)
        lower, median, upper = (
            self._compute_residual_quantile((1 + side * coverage) / 2) for side in (-1, 0, 1)
        )
        # Each side is at least as wide as the Gaussian interval of `posterior_std` alone.
        half_widths = np.maximum(
            np.hypot(noise_scale, posterior_std)[:, None] * [median - lower, upper - median],
            -ndtri((1 - coverage) / 2) * posterior_std[:, None],
        )
        centers = raw_predictions + self.shift + median * noise_scale
        return np.asarray(centers[:, None] + half_widths * [-1, 1])

    def validate(self, column_count: int) -> None:
        check_scalar_nodes(column_count + 1, self.log_scale)
        check_scalar_nodes(column_count, self.extrapolation_distance)
        check_finite(
            min_log_scale=self.min_log_scale,
            max_log_scale=self.max_log_scale,
            residual_rms=self.residual_rms,
            shift=self.shift,
        )
        require(
            self.min_log_scale <= self.max_log_scale, "min_log_scale must not exceed max_log_scale"
        )
        require(self.residual_rms >= 0, "residual_rms must be non-negative")
        check_array("residual_quantiles", self.residual_quantiles, (None,))
        require(
            len(self.residual_quantiles) and (np.diff(self.residual_quantiles) >= 0).all(),
            "residual_quantiles must be non-empty and sorted in ascending order",
        )

    def _predict_noise_scale(
        self, X: NDArray[Any], raw_predictions: Floats, options: ExecutionOptions
    ) -> Floats:
        """Return the noise scale of each row, increased with its extrapolation distance."""
        log_scale = self.log_scale.predict(append_columns(X, raw_predictions), options)
        scale = np.exp(log_scale.clip(self.min_log_scale, self.max_log_scale))
        distance = self.extrapolation_distance.predict(X, options).clip(0)
        # The quadratic term models the error from unknown curvature, which a noise-free target has
        # too. Its divisor cancels the factor `residual_rms` that `predict_std` applies.
        return scale * (1 + _EXTRAPOLATION_SLOPE * distance) + distance**2 / (
            self.residual_rms or math.inf
        )

    def _compute_residual_quantile(self, probability: float) -> float:
        """Return the split-conformal quantile of the standardized residuals.

        Beyond the stored quantiles it is the larger of an exponential tail and Student's t.
        """
        quantiles, rms = self.residual_quantiles, self.residual_rms
        count = len(quantiles)
        rank = probability * (count + 1)
        if 1 <= rank <= count:
            return float(np.interp(rank, np.arange(1, count + 1), quantiles))
        sign, tail_probability = (-1, probability) if rank < 1 else (1, 1 - probability)
        # `sign` mirrors the lower tail onto the upper one. The exponential tail has the scale `rms`
        # and passes through the outermost quantile at the tail probability 1 / (count + 1).
        outermost_quantile = sign * quantiles[0 if sign < 0 else -1]
        exponential_quantile = outermost_quantile - rms * math.log(tail_probability * (count + 1))
        degrees_of_freedom = max(count // 2, 1)
        student_quantile = -rms * stdtrit(degrees_of_freedom, tail_probability)
        return sign * float(max(exponential_quantile, student_quantile))
