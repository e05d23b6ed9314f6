"""Test the Gaussian process used for small samples, and compare its kernel with dense NumPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal, qmc
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error

from sgct import SparseGridRegressor, datasets
from sgct._base.backend import ExecutionOptions, core
from sgct._self_tuning.gaussian_process import find_largest_products


def evaluate_branin(X):
    """Evaluate the Branin function, with its domain rescaled to the unit square."""
    x1, x2 = 15 * X[:, 0] - 5, 15 * X[:, 1]
    return (x2 - 0.1292 * x1**2 + 1.5915 * x1 - 6) ** 2 + 9.602 * np.cos(x1) + 10


@pytest.mark.parametrize("row_count", [1, 7, 37])
def test_evidence_gradient_and_loo_residuals_match_dense_reference(row_count, rng):
    basis_values = rng.normal(size=(9, row_count))
    dimension_offsets = [0, 4, 5, 9]
    y = rng.normal(size=row_count)
    noise_variances = rng.uniform(0.1, 0.3, row_count)
    log_parameters = rng.normal(-1, 0.5, 11)

    def compute_covariance(log_parameters):
        *variances, scale, noise_factor = np.exp(log_parameters)
        blocks = np.split(basis_values * np.sqrt(variances)[:, None], dimension_offsets[1:-1])
        product = np.prod([1 + block.T @ block for block in blocks], axis=0)
        return scale * product + 0.7 + np.diag(noise_factor * noise_variances)

    def compute_negative_log_evidence(log_parameters):
        """Return the negative log density of y without its constant term, as the core does."""
        log_density = multivariate_normal(cov=compute_covariance(log_parameters)).logpdf(y)
        return -log_density - row_count / 2 * np.log(2 * np.pi)

    *variances, scale, noise_factor = np.exp(log_parameters)
    kernel = core.ProductKernel(basis_values, dimension_offsets)
    actual = kernel.compute_evidence(
        np.array(variances), scale, 0.7, noise_factor * noise_variances, y, ExecutionOptions()
    )
    expected = compute_negative_log_evidence(log_parameters)
    assert actual.negative_log_evidence == pytest.approx(expected)

    actual_gradient = [*actual.variance_gradient, actual.scale_gradient, actual.noise_gradient]
    expected_gradient = approx_fprime(log_parameters, compute_negative_log_evidence, 1e-6)
    assert_allclose(actual_gradient, expected_gradient, atol=1e-4)

    covariance = compute_covariance(log_parameters)
    train_indices = np.arange(1, row_count)
    train_covariance = covariance[np.ix_(train_indices, train_indices)]
    dual_coefficients = np.linalg.solve(train_covariance, y[train_indices])
    loo_prediction = covariance[0, train_indices] @ dual_coefficients
    assert actual.loo_residuals[0] == pytest.approx(y[0] - loo_prediction)


def test_largest_products_match_exhaustive_enumeration(rng):
    variances = rng.lognormal(-2, 1.5, 12)
    factor_indices, products, total = find_largest_products([0, 4, 8, 12], variances, 30, 0.0)
    all_products = np.einsum("i,j,k", *np.c_[np.ones(3), variances.reshape(3, 4)]).ravel()
    assert_allclose(products, [1, *np.sort(all_products[1:])[::-1][:29]])
    assert_allclose(np.append(variances, 1)[factor_indices].prod(axis=1), products)
    assert total == pytest.approx(all_products.sum())


@pytest.mark.parametrize(
    ("formula", "row_count"), [(lambda x: (x - 4) ** 2, 11), (np.sin, 20)], ids=["parabola", "sine"]
)
def test_interpolates_small_noise_free_sample(formula, row_count):
    x_train, x_test = np.linspace(0, 9, row_count), np.linspace(0, 9, 300)
    model = SparseGridRegressor().fit(x_train[:, None], formula(x_train))
    assert model.score(x_test[:, None], formula(x_test)) > 0.9999


@pytest.mark.parametrize("seed", range(5))
def test_fits_branin_function_from_30_rows(seed, rng):
    X_train = qmc.LatinHypercube(2, seed=seed).random(30)
    X_test = rng.random((1000, 2))
    model = SparseGridRegressor().fit(X_train, evaluate_branin(X_train))
    assert model.score(X_test, evaluate_branin(X_test)) > 0.98
    assert model.validation_.method == "leave-one-out"
    train_std, test_std = (model.predict(X, return_std=True)[1].mean() for X in (X_train, X_test))
    assert train_std < 0.2 * test_std


def test_intervals_and_validation_rmse_are_calibrated_across_designs():
    function = datasets.piston()
    X_test, y_test = function.sample(300, random_state=99)
    coverages, rmse_ratios = [], []
    for seed in range(15):
        model = SparseGridRegressor().fit(*function.sample(35, random_state=seed))
        lower, upper = model.predict_interval(X_test).T
        coverages.append(np.mean((lower < y_test) & (y_test < upper)))
        test_rmse = root_mean_squared_error(y_test, model.predict(X_test))
        rmse_ratios.append(model.validation_.rmse / test_rmse)
    assert 0.8 < np.mean(coverages) < 0.99
    assert 0.5 < np.median(rmse_ratios) < 1.5


@pytest.mark.parametrize(("row_count", "column_count"), [(20, 2), (20, 50), (60, 10), (200, 5)])
def test_pure_noise_gives_nearly_constant_predictions(row_count, column_count, rng):
    prediction_stds = []
    for _ in range(7):
        X = rng.random((row_count, column_count))
        model = SparseGridRegressor().fit(X, rng.normal(size=row_count))
        prediction_stds.append(model.predict(rng.random((100, column_count))).std())
    assert np.median(prediction_stds) < 0.3


@pytest.mark.parametrize("row_count", [25, 80])
def test_error_is_close_to_ridge_on_noisy_linear_target_with_skewed_features(row_count, rng):
    rmse_ratios = []
    for _ in range(6):
        X = rng.lognormal(0, 0.6, (row_count + 500, 6))
        y = X @ rng.normal(size=6) + rng.normal(size=len(X))
        X_train, y_train = X[:row_count], y[:row_count]
        X_test, y_test = X[row_count:], y[row_count:]
        actual_rmse, ridge_rmse = (
            root_mean_squared_error(y_test, model.fit(X_train, y_train).predict(X_test))
            for model in (SparseGridRegressor(), RidgeCV())
        )
        rmse_ratios.append(actual_rmse / ridge_rmse)
    assert np.mean(rmse_ratios) < 1.2


def test_fits_categories_and_missing_values(rng):
    x = rng.random(360)
    categories = rng.choice(["a", "b", "c"], 360)
    is_missing = rng.random(360) < 0.15
    X = pd.DataFrame({"x": np.where(is_missing, np.nan, x), "category": categories})
    y = np.where(is_missing, 2, np.sin(4 * x) * (1 + (categories == "b")))
    assert SparseGridRegressor().fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.97


@pytest.mark.parametrize("row_count", [99, 300])
def test_error_is_continuous_across_model_selection_thresholds(row_count):
    """The method changes between `row_count` and `row_count + 1` training rows."""
    function = datasets.friedman1(6)
    X_test, y_test = function.sample(500, random_state=99)
    rmse_sums = np.zeros(2)
    for seed in range(4):
        X, y = function.sample(row_count + 1, noise=0.5, random_state=seed)
        models = (SparseGridRegressor().fit(X[start:], y[start:]) for start in (0, 1))
        rmse_sums += [root_mean_squared_error(y_test, model.predict(X_test)) for model in models]
    assert rmse_sums[0] == pytest.approx(rmse_sums[1], rel=0.3)


@pytest.mark.parametrize(("period_count", "row_count"), [(3, 30), (5, 50), (8, 99)])
def test_fits_oscillatory_target(period_count, row_count):
    X_train, X_test = np.linspace(0, 1, row_count)[:, None], np.linspace(0, 1, 500)[:, None]
    model = SparseGridRegressor().fit(X_train, np.sin(2 * np.pi * period_count * X_train[:, 0]))
    assert model.score(X_test, np.sin(2 * np.pi * period_count * X_test[:, 0])) > 0.98


def test_predicts_below_minimum_of_small_sample():
    X = np.random.default_rng(0).random((14, 2))
    y = evaluate_branin(X)
    model = SparseGridRegressor().fit(X, y)
    assert model.predict(qmc.Sobol(2, seed=0).random(256)).min() < y.min() - 0.5
