"""Fit the weights of the component grids to data: the optimized combination technique (Opticom).

Throughout, `products` is [F y]' W [F y], of shape (grids + 1, grids + 1). F holds the values of the
grids at the validation rows, y the targets, and W the row weights, normalized to sum to 1. So
`products[-1, -1]` is the mean square of the target.

The *classical* coefficients are the data-independent integer weights of the combination technique.
"""

from collections.abc import Sequence

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats, core
from sgct._combination.scheme import Grid
from sgct._model.combination import Combination
from sgct._training.ridge_search import RidgeResult, compute_gcv_error, fit_tuned_ridge

_MAX_TARGET_LEAKAGE = 0.005  # as a fraction of a row's target in its combined value
_LEAKAGE_PENALTY = 1e3  # relative to the mean square of the target


def optimize_weights(
    method: str,
    combination: Combination,
    products: Floats,
    row_count: int,
    regularization: float | str,
    options: ExecutionOptions,
) -> Floats:
    """Return one weight per grid of `combination`, fitted by a `method` from `OPTICOM_METHODS`.

    `products` was computed on `row_count` rows. Only "garcke" uses `regularization`, which is a
    number or "auto".
    """
    gram, rhs, target_mean_square = products[:-1, :-1], products[:-1, -1], products[-1, -1]
    match method:
        case "auto":
            return _fit_ridge_weights(products, row_count, options).weights
        case "least_squares":
            return _normalize_fitted_weights(_solve_least_squares(gram, rhs), products, combination)
        case "garcke":
            return _fit_garcke_weights(combination, products, row_count, regularization, options)

    # "error" and "error_guarded": the classical coefficient over the grid's mean squared error.
    classical = combination.classical_weights
    grid_errors = gram.diagonal() - 2 * rhs + target_mean_square
    # An exact fit has an error of zero, or below by rounding, and must not be the divisor.
    grid_errors = grid_errors.clip(1e-15 * target_mean_square + 1e-30)
    weights = _normalize_weights(classical / grid_errors, products, classical)
    if method == "error_guarded" and (
        compute_combined_error(products, weights) >= compute_combined_error(products, classical)
    ):
        return classical
    return weights


def fit_loo_weights(
    products: Floats, row_count: int, grids: Sequence[Grid], options: ExecutionOptions
) -> RidgeResult:
    """Fit ridge weights to the `products` of leave-one-out values, limiting target leakage.

    The mean and the linear trend were fitted to all rows. So a grid's leave-one-out value at a row
    contains -target / `row_count` once for the constant, and once for each dimension of the grid.
    Many negative weights would add these parts up to the target. If the weighted sum of either
    kind of part is below `-_MAX_TARGET_LEAKAGE`, a quadratic penalty constrains it to zero.
    """
    # Shape (2, grids + 1): the leakage through the mean and through the trend; 0 for the target.
    # A `Grid` repeats a dimension once per level, so len(set(grid)) counts its dimensions.
    leakage = np.array([(1, len(set(grid))) for grid in grids] + [(0, 0)]).T / row_count
    is_constrained = np.zeros(2, bool)
    penalized_products = products
    while True:
        result = _fit_ridge_weights(penalized_products, row_count, options)
        is_violated = ~is_constrained & (leakage[:, :-1] @ result.weights < -_MAX_TARGET_LEAKAGE)
        if not is_violated.any():
            return result
        is_constrained |= is_violated
        penalty = _LEAKAGE_PENALTY * products[-1, -1] * leakage[is_constrained].T
        penalized_products = products + penalty @ leakage[is_constrained]


def compute_combined_error(products: Floats, weights: Floats) -> float:
    """Return the weighted mean squared error of the prediction F @ `weights`."""
    residual_coefficients = np.append(weights, -1)
    return max(float(residual_coefficients @ products @ residual_coefficients), 0.0)


def _fit_ridge_weights(products: Floats, row_count: int, options: ExecutionOptions) -> RidgeResult:
    """Fit ridge weights to the `products` of out-of-sample values. This is the method "auto".

    Generalized cross-validation selects the ridge, counting each degree of freedom twice. Weights
    of order 1 need a ridge of order error / `row_count`, so the ridge has a lower bound. With a
    far smaller one, large weights of opposite signs could reconstruct a row's target from its
    leave-one-out values.
    """
    # The candidates are three per decade, relative to the mean square of the target.
    ridges = np.logspace(-11, 0, 34) * max(products[-1, -1], 1e-30)
    return fit_tuned_ridge(
        products, row_count, ridges, gcv_inflation=2, max_weight=0.5, options=options
    )


def _fit_garcke_weights(
    combination: Combination,
    products: Floats,
    row_count: int,
    regularization: float | str,
    options: ExecutionOptions,
) -> Floats:
    """Solve (F'WF + `regularization` * H) c = F'Wy, and return the normalized weights c.

    H holds the L2 inner products of the grids' gradients. If `regularization` is "auto",
    generalized cross-validation selects it.
    """
    gram, rhs = products[:-1, :-1], products[:-1, -1]
    components = combination.components
    grids = core.ComponentGrids(components.transforms, components.terms)
    gradient_products = grids.compute_gradient_products(components.coefficients, options)

    def solve_weights(regularization: float) -> Floats:
        weights = _solve_least_squares(gram + regularization * gradient_products, rhs)
        return _normalize_fitted_weights(weights, products, combination)

    def estimate_test_error(regularization: float) -> float:
        influence = _solve_least_squares(gram + regularization * gradient_products, gram)
        degrees_of_freedom = float(np.trace(influence))
        training_error = compute_combined_error(products, solve_weights(regularization))
        return compute_gcv_error(training_error, degrees_of_freedom, row_count)

    if isinstance(regularization, str):
        return solve_weights(min(np.logspace(-10, 0, 11), key=estimate_test_error))
    return solve_weights(regularization)


def _solve_least_squares(matrix: Floats, rhs: Floats) -> Floats:
    return np.asarray(np.linalg.lstsq(matrix, rhs, rcond=1e-14)[0], dtype=np.float64)


def _normalize_fitted_weights(
    weights: Floats, products: Floats, combination: Combination
) -> Floats:
    """Normalize `weights` as in Michallik's thesis, if each grid approximates the whole target.

    The weights need not sum to 1, and are returned unchanged, if the grids fit the residuals of a
    trend. The same holds if some classical coefficient is zero: such a scheme includes many small
    grids that are useful only to the method "auto".
    """
    if combination.trend.terms or not combination.classical_weights.all():
        return weights
    return _normalize_weights(weights, products, combination.classical_weights)


def _normalize_weights(weights: Floats, products: Floats, classical: Floats) -> Floats:
    """Divide `weights` by their sum, or return the `classical` coefficients if that is unstable.

    It is unstable if the sum is zero up to rounding, or so small that the error would exceed ten
    times both that of the classical coefficients and that of predicting zero.
    """
    weight_sum = weights.sum()
    if abs(weight_sum) > 1e-12 * np.abs(weights).sum():
        normalized = np.asarray(weights / weight_sum)
        max_error = 10 * max(compute_combined_error(products, classical), products[-1, -1])
        if compute_combined_error(products, normalized) <= max_error:
            return normalized
    return classical
