"""The node that predicts one target in its units, and holds that target's uncertainty.

A *raw prediction* is a model's output on the standardized link scale, before the inverse link
converts it to the target's units. The *posterior* describes the estimation error of the raw
prediction, and the *noise model* adds the error of a new observation.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats
from sgct._model.checks import check_finite, check_scalar_nodes, require
from sgct._model.link import InverseLink
from sgct._model.node import Node, OutputShape
from sgct._model.noise import NoiseModel
from sgct._model.posterior import Posterior
from sgct._model.range_limiter import RangeLimiter

# Under the log link, an interval is capped at this multiple of the larger of the prediction and
# the largest training target. Far from the training rows it would otherwise span many decades.
_MAX_INTERVAL_RATIO = 10
_MAX_LOG_VARIANCE = 30  # clips the variance of log(y), so that its exponential cannot overflow


@dataclass(frozen=True, eq=False)
class ResponseModel(Node):
    """Applies `inverse_link` to the raw predictions of `latent`."""

    latent: Node
    inverse_link: InverseLink
    posterior: Posterior  # of the raw predictions
    noise: NoiseModel | None  # None if the estimator or its loss has no prediction intervals
    raw_target_range: tuple[float, float] | None  # in training; None if an old file lacks it
    interval_bounds: tuple[float | None, float | None]  # in the target's units

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.latent,)

    @property
    def unlimited_latent(self) -> Node:
        """`latent` without its range limiter."""
        return self.latent.model if isinstance(self.latent, RangeLimiter) else self.latent

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return self.inverse_link.apply(self.latent.predict(X, options))

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        raw_predictions, gradient = self.latent.predict_with_jacobian(X, options)
        predictions = self.inverse_link.apply(raw_predictions)
        gradient *= np.reshape(self.inverse_link.compute_derivative(predictions), (-1, 1))
        return predictions, gradient

    def predict_with_std(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        """Return the prediction and the standard deviation of a new observation: (rows, 2)."""
        noise, raw_predictions = self._get_noise_model(), self.latent.predict(X, options)
        posterior_std = self.posterior.predict_robust_std(X, options)
        predictions = self.inverse_link.apply(raw_predictions)
        std = self.inverse_link.scale * noise.predict_std(
            X, raw_predictions, posterior_std, options
        )
        if self.inverse_link.name == "log":
            # `std` refers to log(y). Convert it by the formula for a log-normal distribution.
            std = predictions * np.sqrt(np.expm1(np.minimum(std**2, _MAX_LOG_VARIANCE)))
        return np.column_stack([predictions, np.minimum(std, self._compute_cap(raw_predictions))])

    def predict_interval(
        self, X: NDArray[Any], coverage: float, options: ExecutionOptions
    ) -> Floats:
        """Return the lower and upper ends of the prediction intervals: (rows, 2)."""
        noise, raw_predictions = self._get_noise_model(), self.latent.predict(X, options)
        posterior_std = self.posterior.predict_robust_std(X, options)
        raw_ends = noise.predict_interval(X, raw_predictions, posterior_std, coverage, options)
        cap = self._compute_cap(raw_predictions)
        ends = np.minimum(self.inverse_link.apply(raw_ends), cap[:, None])
        return np.asarray(ends.clip(*self.interval_bounds))

    def validate(self, column_count: int) -> OutputShape:
        check_scalar_nodes(column_count, self.latent)
        self.posterior.validate(column_count)
        if self.noise is not None:
            self.noise.validate(column_count)
        _, offset, scale = self.inverse_link
        check_finite(offset=offset, scale=scale)
        require(scale > 0, f"scale must be positive, not {scale}")
        for number in (*(self.raw_target_range or ()), *self.interval_bounds):
            check_finite(bound=number)
        return ()

    def _get_noise_model(self) -> NoiseModel:
        if self.noise is None:
            raise ValueError(
                "Intervals and standard deviations need the loss 'squared_error', 'huber' or "
                "'gamma'. For bounds under another loss, fit loss='quantile'."
            )
        return self.noise

    def _compute_cap(self, raw_predictions: Floats) -> Floats:
        """Return, per row, the upper limit on the interval ends and on the standard deviation."""
        if self.inverse_link.name != "log" or self.raw_target_range is None:
            return np.full(len(raw_predictions), np.inf)
        raw_maxima = raw_predictions.clip(min=self.raw_target_range[1])
        return _MAX_INTERVAL_RATIO * self.inverse_link.apply(raw_maxima)
