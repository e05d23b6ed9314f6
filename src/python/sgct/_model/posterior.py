"""The uncertainty of a model's raw prediction, without the noise of an observation.

A *raw prediction* is a model's output on the standardized link scale, before the inverse link
converts it to the target's units. A *node* is a function of the rows of X: a scalar node gives one
value per row, and a vector node gives several.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats
from sgct._model.checks import check_finite, check_scalar_nodes, require
from sgct._model.node import Node

# These bound the temporary arrays, which have an axis for the samples.
_BATCH_ROWS = 32_768
_JACOBIAN_BATCH_ENTRIES = 1 << 17  # rows times columns of X

_EXCESS_INFLATION = 3  # the factor that `inflate_std` applies; empirical


@dataclass(frozen=True, eq=False)
class Posterior:
    """A zero-mean Gaussian distribution of the error of the raw prediction.

    The error is a sum of independent contributions, one from each component of the model. A smooth
    component gives a vector node of error samples, which also describe correlations between rows.
    A component with too many coefficients for that, such as random effects, gives a scalar node
    whose absolute value is a standard deviation; its errors count as uncorrelated.
    """

    error_samples: tuple[Node, ...] = ()
    uncorrelated_stds: tuple[Node, ...] = ()
    # `scale` and `typical_std` are calibrated on validation rows.
    scale: float = 1.0  # multiplies the whole error
    # The 90th percentile over rows of the standard deviation of `error_samples`, before `scale`.
    typical_std: float | None = None

    def __add__(self, other: Posterior) -> Posterior:
        """Return the posterior of the sum of two components. Both must be uncalibrated."""
        samples = self.error_samples + other.error_samples
        return Posterior(samples, self.uncorrelated_stds + other.uncorrelated_stds)

    @property
    def is_zero(self) -> bool:
        return not (self.error_samples or self.uncorrelated_stds)

    def predict_variance(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        """Return the variance at each row of X."""
        correlated = self.predict_correlated_variance(X, options)
        return correlated + self.predict_uncorrelated_variance(X, options)

    def predict_robust_std(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        """Return the standard deviation for prediction intervals; see `inflate_std`."""
        std = np.sqrt(self.predict_correlated_variance(X, options))
        if self.typical_std is not None:
            std = inflate_std(std, self.scale * self.typical_std)
        return np.sqrt(std**2 + self.predict_uncorrelated_variance(X, options))

    def predict_correlated_variance(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        """Return the variance that `error_samples` contribute at each row of X."""
        variances = np.zeros(len(X))
        for batch in _iterate_batches(len(X), _BATCH_ROWS):
            for node in self.error_samples:
                variances[batch] += np.mean(node.predict(X[batch], options) ** 2, axis=1)
        return self.scale**2 * variances

    def predict_uncorrelated_variance(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        variances = (node.predict(X, options) ** 2 for node in self.uncorrelated_stds)
        return self.scale**2 * sum(variances, np.zeros(len(X)))

    def predict_covariance_factor(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        """Return F of shape (rows, rank), such that F @ F.T is the correlated part's covariance."""
        samples = [node.predict(X, options) for node in self.error_samples]
        factors = [values * self.scale / values.shape[1] ** 0.5 for values in samples]
        return np.hstack([np.empty((len(X), 0)), *factors])

    def predict_variance_gradient(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        """Return the derivatives of the variance, of shape (rows, columns)."""
        # The variance is a sum of mean squares, and d(v^2) = 2 v dv. The factor 2 is applied last.
        gradient = np.zeros(X.shape)
        for batch in _iterate_batches(len(X), _JACOBIAN_BATCH_ENTRIES // X.shape[1]):
            for node in self.error_samples:
                samples, jacobian = node.predict_with_jacobian(X[batch], options)
                gradient[batch] += np.matvec(jacobian, samples) / samples.shape[1]
        for node in self.uncorrelated_stds:
            stds, std_gradient = node.predict_with_jacobian(X, options)
            gradient += stds[:, None] * std_gradient
        return 2 * self.scale**2 * gradient

    def find_used_columns(self, column_count: int) -> set[int]:
        nodes = self.error_samples + self.uncorrelated_stds
        return set().union(*(node.find_used_columns(column_count) for node in nodes))

    def validate(self, column_count: int) -> None:
        check_finite(scale=self.scale, typical_std=self.typical_std)
        require(self.scale >= 0, f"scale must be non-negative, not {self.scale}")
        check_scalar_nodes(column_count, *self.uncorrelated_stds)
        for node in self.error_samples:
            require(node.validate(column_count) != (), "error_samples must be vector nodes")


def inflate_std(std: Floats, typical_std: float) -> Floats:
    """Return `std` with its excess over `typical_std` multiplied by `_EXCESS_INFLATION`.

    Far from the training rows the posterior equals the prior, whose hyperparameters were estimated
    in other regions and may not hold there.
    """
    return np.asarray(std + (_EXCESS_INFLATION - 1) * (std - typical_std).clip(0))


def _iterate_batches(row_count: int, batch_size: int) -> Iterator[slice]:
    return (slice(start, start + batch_size) for start in range(0, row_count, batch_size))
