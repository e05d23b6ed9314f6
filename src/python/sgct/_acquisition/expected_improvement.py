"""The goals "minimize" and "maximize": batches by the logarithm of the expected improvement.

A *point* lies in the unit cube, and `SearchSpace.to_rows` converts it to a row of X. A *pending*
point was selected for the batch but has no result yet. A *raw prediction* is the model's output on
the standardized link scale. A *covariance factor* F gives the posterior covariance F @ F.T.
"""

import numpy as np
from scipy.special import ndtr

from sgct._acquisition.covariance import condition_factor, predict_covariance_factor
from sgct._acquisition.optimizer import maximize_acquisition
from sgct._acquisition.search_space import SearchSpace
from sgct._base.backend import ExecutionOptions, Floats
from sgct._model.state import FittedState

_PENDING_NOISE = 1e-4  # the noise variance of a pending evaluation, relative to its variance
_MIN_STD, _MAX_ABS_Z = 1e-15, 1e6  # keep the z-score and its square finite
# Below this z-score the improvement loses precision, and its logarithm continues as -z^2 / 2.
_MIN_EXACT_Z = -6


class LogExpectedImprovement:
    """An acquisition function on the unit cube, for the maximum of `sign` * raw prediction."""

    def __init__(
        self, state: FittedState, space: SearchSpace, sign: int, options: ExecutionOptions
    ) -> None:
        self._state, self._space, self._sign, self._options = state, space, sign, options
        self._response = state.get_response_model(0)
        assert self._response.raw_target_range is not None
        self.best_value = max(sign * value for value in self._response.raw_target_range)
        self._pending = np.empty((0, space.dimension_count))  # as encoded rows
        # Multiplies the covariance factor, to condition it on the pending points.
        self._conditioning = np.eye(
            predict_covariance_factor(state, self._pending, options).shape[1]
        )

    def predict_mean(self, points: Floats) -> Floats:
        """Return `sign` times the posterior mean at `points`.

        The range limiter is skipped, because it shrinks values beyond the best training target.
        """
        latent = self._response.unlimited_latent
        return self._sign * latent.predict(self._space.to_rows(points), self._options)

    def evaluate(self, points: Floats) -> Floats:
        """Return the log expected improvement, or -inf at points that repeat an evaluation."""
        X = self._space.to_rows(points)
        variances = self._response.posterior.predict_uncorrelated_variance(X, self._options)
        stds = np.sqrt(variances + (self._predict_factor(points) ** 2).sum(axis=1)).clip(_MIN_STD)
        z = ((self.predict_mean(points) - self.best_value) / stds).clip(-_MAX_ABS_Z, _MAX_ABS_Z)
        # The expected improvement is std * (z * cdf(z) + pdf(z)) for the standard normal.
        clipped = z.clip(min=_MIN_EXACT_Z)
        density = np.exp(-(clipped**2) / 2) / np.sqrt(2 * np.pi)
        values: Floats = (
            np.log(stds * (clipped * ndtr(clipped) + density)) - (z**2 - clipped**2) / 2
        )
        is_pending = (X[:, None] == self._pending).all(axis=2).any(axis=1)
        values[is_pending | self._space.is_replicated_corner(points)] = -np.inf
        return values

    def add_pending_point(self, point: Floats) -> None:
        """Assume that `point` is evaluated, and that its result equals the prediction."""
        factor_row = self._predict_factor(point[None])[0]
        # The term 1e-300 prevents a division by zero where the posterior variance is zero.
        noise_variance = _PENDING_NOISE * factor_row @ factor_row + 1e-300
        self._conditioning = condition_factor(self._conditioning, factor_row, noise_variance)
        self.best_value = max(self.best_value, self.predict_mean(point[None])[0])
        self._pending = np.vstack([self._pending, self._space.to_rows(point[None])])

    def _predict_factor(self, points: Floats) -> Floats:
        """Return the covariance factor at `points`, conditioned on the pending points."""
        X = self._space.to_rows(points)
        factor = predict_covariance_factor(self._state, X, self._options)
        return np.asarray(factor @ self._conditioning)


def select_improving_points(
    acquisition: LogExpectedImprovement,
    space: SearchSpace,
    candidates: Floats,
    count: int,
    rng: np.random.Generator,
) -> list[Floats]:
    """Select `count` points one after another, searching from the best of `candidates`."""
    if space.is_restricted:
        # The best training row may be outside the space, where no point could improve on it.
        # Lower `best_value` to the largest posterior mean inside the space.
        peak = maximize_acquisition(acquisition.predict_mean, candidates, rng)
        acquisition.best_value = min(
            acquisition.best_value, acquisition.predict_mean(peak[None])[0]
        )
    selected = []
    for _ in range(count):
        selected.append(maximize_acquisition(acquisition.evaluate, candidates, rng))
        acquisition.add_pending_point(selected[-1])
    return selected
