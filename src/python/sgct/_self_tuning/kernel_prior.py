"""The prior of the Gaussian process, with hyperparameters that maximize the marginal likelihood.

Each product of one-dimensional functions has an independent normal coefficient. Its variance is an
overall scale times the variances of its factors. The factor of level l = 0, 1, ... in dimension j
has the log variance

    weight + weight_j + (decay + decay_j) * l + curvature * log(l!) + offset_jl.

See `product_kernel.h` for the kernel that results.

An axis is the set of functions of one level in one dimension. The level is the polynomial degree or
the refinement level, and l is `Axis.level` - 1. The evidence is the marginal likelihood. The vector
of hyperparameters has the layout [log scale, log noise variance, weight, decay, curvature, all
weight_j, all decay_j, all offset_jl].
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch, core
from sgct._base.basis import Axis, Basis
from sgct._base.transforms import FeatureTransform, apply_transforms
from sgct._training.context import FitContext


class Hyperprior(NamedTuple):
    """Independent normal distributions of the hyperparameters."""

    means: tuple[float, ...]  # of the log scale, log noise variance, weight, decay and curvature
    stds: tuple[float, ...]  # of the same five hyperparameters
    dimension_stds: tuple[float, float, float]  # of weight_j, decay_j and offset_jl; means are 0
    negative_log_prior: float = 0.0  # the penalty for selecting this hyperprior


# Empirical hyperpriors for noisy, noise-free and oscillating targets. `NOISY` is the narrowest, as
# noisy rows cannot separate rough functions from noise, or identify many hyperparameters.
NOISY = Hyperprior((0, -3, 0, -2, 0), (2, 5, 2, 0.6, 0.15), (1.2, 0.5, 0.2))
EXACT = Hyperprior((0, -10, 0, -1.3, 0), (2, 6, 2, 1, 0.5), (2, 1, 0.5))
OSCILLATORY = Hyperprior(
    (0, -8, -1, 0.5, -0.4), (2, 6, 2, 1, 0.5), (2, 1, 0.5), negative_log_prior=3.0
)

INTERCEPT_VARIANCE = 1.0
_SHARED_COUNT = len(NOISY.means)  # the hyperparameters that all dimensions share
_MAX_LOG_VARIANCE = 8.0
_IDENTITY = FeatureTransform(0, np.array([0.0, 1.0]), np.array([0.0, 1.0]), 0.0, 1.0, 0.5)


class KernelBasis(NamedTuple):
    """The one-dimensional functions of all dimensions."""

    transforms: list[FeatureTransform]  # one per dimension
    axes: list[Axis]  # sorted by dimension, then by level
    is_additive: bool = False  # if true, there are no products of functions

    def evaluate_functions(self, X: Floats, options: ExecutionOptions) -> Floats:
        """Return the values of all functions, of shape (functions, rows)."""
        transformed = apply_transforms(self.transforms, X, options)
        offsets = np.cumsum([0, *(axis.size for axis in self.axes)])
        values = np.zeros((offsets[-1], len(X)))
        # One call into the core serves all axes that differ only in their dimension.
        groups: dict[Axis, list[int]] = {}
        for index, axis in enumerate(self.axes):
            groups.setdefault(axis._replace(transform_index=0), []).append(index)
        for axis, indices in groups.items():
            u = transformed[[self.axes[index].transform_index for index in indices]].reshape(-1, 1)
            transform = _IDENTITY._replace(high=axis.size if axis.basis == Basis.CATEGORY else 1)
            # The core returns only the functions that are nonzero at each value of `u`.
            active, active_values = core.evaluate_axis([transform], (axis,), RowBatch(u))
            functions = offsets[indices, None] + active.reshape(len(indices), -1)
            values[functions, np.arange(len(X))] = active_values.reshape(len(indices), -1)
        return values


class PriorVariances(NamedTuple):
    scale: float
    noise: float
    functions: Floats  # per one-dimensional function


class KernelPrior:
    """The hyperparameters for one basis. They are stored as z-scores under the hyperprior."""

    def __init__(self, basis: KernelBasis, hyperprior: Hyperprior = NOISY) -> None:
        self.basis, axes = basis, basis.axes
        # The axis, dimension, level and normalization of each function.
        self._axis_indices = np.repeat(np.arange(len(axes)), [axis.size for axis in axes])
        dimensions = np.array([axis.transform_index for axis in axes], dtype=np.int64)
        self._dimensions: Integers = dimensions[self._axis_indices]
        levels = [0.0 if axis.basis == Basis.CATEGORY else axis.level - 1.0 for axis in axes]
        self._levels = np.array(levels)[self._axis_indices]
        self._log_factorials = gammaln(self._levels + 1)
        self._normalizers = np.array(list(map(_get_inverse_mean_square, axes)))[self._axis_indices]

        self._means, self._stds = self._expand_hyperprior(hyperprior)
        self._negative_log_prior = hyperprior.negative_log_prior
        self._z_scores = np.zeros(len(self._means))
        self.negative_log_posterior = math.inf  # as of the last `optimize`

    @cached_property
    def factor_offsets(self) -> list[int]:
        """The index of the first function of each factor of the kernel, then their count."""
        if self.basis.is_additive:
            return [0, len(self._dimensions)]
        return [*np.unique(self._dimensions, return_index=True)[1].tolist(), len(self._dimensions)]

    @property
    def variances(self) -> PriorVariances:
        return self._compute_variances(self._z_scores)

    @property
    def effective_parameter_count(self) -> float:
        """The sum of the squared z-scores of the per-dimension hyperparameters."""
        return float(np.sum(self._z_scores[_SHARED_COUNT:] ** 2))

    def set_hyperprior(self, hyperprior: Hyperprior) -> None:
        """Replace the hyperprior, and keep the values of the hyperparameters."""
        values = self._means + self._stds * self._z_scores
        self._means, self._stds = self._expand_hyperprior(hyperprior)
        self._z_scores = (values - self._means) / self._stds

    def optimize(self, rows: RowBatch, max_iterations: int, context: FitContext) -> core.Evidence:
        """Run L-BFGS from the current hyperparameters, and return the evidence at the best ones.

        The optimization stops at the deadline, after at least one iteration.
        """
        options = context.options
        kernel = core.ProductKernel(
            self.basis.evaluate_functions(rows.X, options), self.factor_offsets
        )
        weights = rows.row_weights.clip(1e-12)
        best_evidence: core.Evidence | None = None
        self.negative_log_posterior = math.inf

        def compute_objective(z_scores: Floats) -> tuple[float, Floats]:
            nonlocal best_evidence
            scale, noise, variances = self._compute_variances(z_scores)
            evidence = kernel.compute_evidence(
                variances, scale, INTERCEPT_VARIANCE, noise / weights, rows.targets, options
            )
            # The negative log evidence is infinite for an indefinite covariance, and L-BFGS needs a
            # finite value.
            objective = min(evidence.negative_log_evidence, 1e10) + float(z_scores @ z_scores) / 2
            objective += self._negative_log_prior
            if objective < self.negative_log_posterior:
                self.negative_log_posterior, self._z_scores = objective, z_scores.copy()
                best_evidence = evidence
            return objective, self._compute_gradient(evidence) * self._stds + z_scores

        minimize(
            compute_objective,
            self._z_scores,
            jac=True,
            method="L-BFGS-B",
            callback=_stop_when(context.poll_deadline),
            options={
                "maxiter": max_iterations,
                "maxfun": max_iterations + 5,
                "ftol": 1e-4,
                "gtol": 1e-2,
            },
        )
        assert best_evidence is not None
        return best_evidence

    def _expand_hyperprior(self, hyperprior: Hyperprior) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation of every hyperparameter."""
        dimension_count = len(self.basis.transforms)
        counts = [dimension_count, dimension_count, len(self.basis.axes)]
        dimension_stds = np.repeat(hyperprior.dimension_stds, counts).astype(np.float64)
        if self.basis.is_additive:  # as in ridge regression, the columns are expected to be alike
            dimension_stds = dimension_stds.clip(0, 0.5)
        means = np.append(hyperprior.means, np.zeros(len(dimension_stds)))
        means[2] -= math.log(dimension_count)  # keeps the total variance of the products bounded
        return means, np.append(hyperprior.stds, dimension_stds)

    def _compute_variances(self, z_scores: Floats) -> PriorVariances:
        values, dimension_count = self._means + self._stds * z_scores, len(self.basis.transforms)
        # The names follow the formula in the module docstring. Clipping prevents overflow.
        log_scale, log_noise, weight, decay, curvature = values[:_SHARED_COUNT]
        weights = values[_SHARED_COUNT:][self._dimensions]
        decays = values[_SHARED_COUNT + dimension_count :][self._dimensions]
        offsets = values[_SHARED_COUNT + 2 * dimension_count :][self._axis_indices]
        log_variances = weight + weights + offsets + curvature * self._log_factorials
        log_variances += (decay + decays) * self._levels
        return PriorVariances(
            math.exp(np.clip(log_scale, -50, 30)),
            math.exp(np.clip(log_noise, -60, 5)),
            np.exp(log_variances.clip(-200, _MAX_LOG_VARIANCE)) * self._normalizers,
        )

    def _compute_gradient(self, evidence: core.Evidence) -> Floats:
        """Return the gradient of the negative log evidence with respect to the hyperparameters."""
        weight_terms, dimension_count = evidence.variance_gradient, len(self.basis.transforms)
        decay_terms = weight_terms * self._levels
        shared = (
            evidence.scale_gradient,
            evidence.noise_gradient,
            weight_terms.sum(),
            decay_terms.sum(),
            weight_terms @ self._log_factorials,
        )
        return np.concatenate(
            [
                shared,
                np.bincount(self._dimensions, weight_terms, dimension_count),
                np.bincount(self._dimensions, decay_terms, dimension_count),
                np.bincount(self._axis_indices, weight_terms),
            ]
        )


def _stop_when(should_stop: Callable[[], bool]) -> Callable[[Floats], None]:
    """Return a callback that ends `scipy.optimize.minimize` once `should_stop()` is true."""

    def check_stop(_: Floats) -> None:
        if should_stop():
            raise StopIteration

    return check_stop


def _get_inverse_mean_square(axis: Axis) -> float:
    """Return the factor that gives equal variances of all levels an equal effect on the target."""
    if axis.basis == Basis.CATEGORY:
        return 2.0
    # A Legendre polynomial of degree n has the mean square 1 / (2n + 1). The other values are
    # approximate.
    return 2.0 * axis.level + 1 if axis.basis == Basis.LEGENDRE or axis.level <= 2 else 2.25
