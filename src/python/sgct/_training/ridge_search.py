"""Selects the strength of a ridge penalty by estimates of the test error.

A ridge is the value that is added to the Gram matrix's diagonal. GCV is generalized
cross-validation. The null error is the mean squared error with all weights zero.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sgct._base.backend import ExecutionOptions, Floats, core

NEGLIGIBLE_ERROR = 1e-13  # a smaller squared error of a standardized target is rounding
INITIAL_REGULARIZATION = 1e-4
_MIN_EXPONENT, _MAX_EXPONENT = -12, 2  # of the regularization, to base 10
_MIN_SIGNIFICANCE_ROWS = 30
_CHANCE_LOG_GAIN = 6  # the row_count * log(null error / error) attributed to chance; empirical


class RidgeResult(NamedTuple):
    weights: Floats
    training_error: float
    estimated_error: float
    gains: Floats  # per regressor, the increase of the training error if it were removed


def compute_gcv_error(training_error: float, degrees_of_freedom: float, row_count: int) -> float:
    """Return the generalized cross-validation estimate of the mean squared test error."""
    if degrees_of_freedom >= row_count:
        return math.inf
    return max(training_error, NEGLIGIBLE_ERROR) / (1 - degrees_of_freedom / row_count) ** 2


def is_improvement(error: float, best_error: float) -> bool:
    """Return whether `error` is at least 0.1% below `best_error`."""
    return error < best_error * (1 - 1e-3)


def search_regularization(estimate_error: Callable[[float], float], start: float) -> float:
    """Step from `start` by factors of 10 while the error improves, and return the last value."""
    error_at = cache(lambda exponent: estimate_error(10.0**exponent))
    exponent = round(math.log10(start))
    error_at(exponent)  # first, so that a caller who keeps the best fit sees the fits in order
    for step in (-1, 1):
        while _MIN_EXPONENT <= exponent + step <= _MAX_EXPONENT and is_improvement(
            error_at(exponent + step), error_at(exponent)
        ):
            exponent += step
        if exponent > _MIN_EXPONENT and error_at(exponent - 1) < error_at(exponent):
            break  # a smaller exponent is slightly better, so larger ones are not tried
    return 10.0**exponent


def fit_tuned_ridge(
    products: Floats,
    row_count: int,
    ridges: Floats,
    gcv_inflation: float,
    max_weight: float,
    options: ExecutionOptions,
) -> RidgeResult:
    """Fit ridge regression at the best of the ascending `ridges`.

    `products` holds the mean pairwise products of the regressors and, last, the target. Degrees of
    freedom are multiplied by `gcv_inflation`, as cross-validation tends to undersmooth. Ridges that
    allow weights above `max_weight` are excluded. The weights are zero unless the fit is
    significantly better than the null error.
    """
    gram, rhs, null_error = products[:-1, :-1], products[:-1, -1], float(products[-1, -1])
    ridges, errors, degrees = _compute_ridge_path(products, ridges)
    estimates = [
        compute_gcv_error(error, gcv_inflation * degree_count, row_count)
        for error, degree_count in zip(errors.tolist(), degrees.tolist(), strict=True)
    ]
    # A ridge implies the prior variance error / (row_count * ridge) for each weight, which must
    # not exceed max_weight^2. The largest ridge is always allowed.
    too_small = np.flatnonzero(ridges[:-1] * row_count * max_weight**2 < errors[:-1])
    first_allowed = too_small[-1] + 1 if len(too_small) else 0
    best = int(first_allowed + np.argmin(estimates[first_allowed:]))

    packed_gram = gram[np.tri(len(rhs), dtype=bool)]
    factor = core.RidgeFactor(packed_gram, np.full(len(rhs), ridges[best]), options)
    weights = factor.solve(rhs, options)
    shrinkages = (1 - factor.compute_degrees_of_freedom(options)).clip(1e-16)
    # Removing regressor i adds weight_i^2 / inverse(gram + ridge)_ii to the penalized error, and
    # that diagonal entry is shrinkage_i / ridge.
    gains = weights**2 * factor.ridges / shrinkages
    if not _is_significant(estimates[best], null_error, row_count):
        return RidgeResult(np.zeros(len(rhs)), null_error, max(null_error, NEGLIGIBLE_ERROR), gains)
    return RidgeResult(weights, max(float(errors[best]), 0), estimates[best], gains)


def _is_significant(error: float, null_error: float, row_count: int) -> bool:
    """Return whether `error` is below `null_error` by more than a search achieves on pure noise.

    With very few rows no test has any power, and data are rarely pure noise, so any gain counts.
    """
    chance_ratio = (
        math.exp(-_CHANCE_LOG_GAIN / row_count) if row_count > _MIN_SIGNIFICANCE_ROWS else 1
    )
    return error < null_error * chance_ratio


def _compute_ridge_path(products: Floats, ridges: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the ridges, raised above rounding, and each one's training error and effective rank.

    With the target ordered first, tridiagonalization turns the right-hand side into a multiple of
    the first unit vector. That avoids eigenvectors, which would double the time.
    """
    size = len(products)
    _, diagonal, subdiagonal, _, _ = lapack.dsytrd(products[::-1, ::-1].T, lower=1, lwork=32 * size)
    null_error, rhs_norm = diagonal[0], subdiagonal[0]
    # Decouple the target's row, which leaves the tridiagonal form of the Gram matrix.
    diagonal[0] = subdiagonal[0] = 0
    eigenvalues = lapack.dsterf(diagonal, subdiagonal)[0]
    ridges = ridges + 1e-14 * eigenvalues[-1] - 2 * min(eigenvalues[0], 0)
    eigenvalues = eigenvalues.clip(0)

    # The systems of all ridges are solved as one block-diagonal tridiagonal system.
    rhs = np.zeros((len(ridges), size))
    rhs[:, 1] = rhs_norm
    diagonals = (diagonal + ridges[:, None]).ravel()
    subdiagonals = np.tile(np.append(subdiagonal, 0), len(ridges))[:-1]
    solutions = lapack.dptsv(diagonals, subdiagonals, rhs.ravel())[2].reshape(rhs.shape)
    errors = null_error - rhs_norm * solutions[:, 1] - ridges * (solutions * solutions).sum(axis=1)
    return ridges, errors, (eigenvalues / (eigenvalues + ridges[:, None])).sum(axis=1)
