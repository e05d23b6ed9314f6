"""Test the default `SparseGridRegressor` on targets where greedy sparse grid refinement fails.

Errors are RMSEs against the noise-free function, on rows that are not in the training set.
"""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error

from sgct import SparseGridRegressor, datasets


def fit_default_model(X, y):
    return SparseGridRegressor().fit(X, y)


def compute_test_rmse(model, function):
    """Return the RMSE of `model` on 1,000 noise-free samples of the `datasets.Function`."""
    X, expected = function.sample(1000, random_state=1)
    return root_mean_squared_error(expected, model.predict(X))


def create_function(column_count, formula):
    """Wrap `formula` in a `datasets.Function` on the unit cube of `column_count` dimensions."""
    bounds = {f"x{column}": (0, 1) for column in range(column_count)}
    return datasets.Function("target", bounds, formula)


@pytest.mark.parametrize(
    ("function", "max_rmse"),
    [
        (datasets.borehole(), 0.005),
        (datasets.piston(), 0.0012),
        (datasets.ishigami(), 1e-5),
        (datasets.oscillatory(4, frequency=[1, 1.5, 2, 2.5]), 1e-3),
    ],
    ids=["borehole", "piston", "ishigami", "cosine"],
)
def test_fits_analytic_function(function, max_rmse):
    model = fit_default_model(*function.sample(800))
    assert compute_test_rmse(model, function) < max_rmse


def test_fits_non_differentiable_target():
    """The error bound requires that model selection rejects the polynomial basis."""
    function = datasets.absolute_gaussian(3)
    model = fit_default_model(*function.sample(800))
    assert compute_test_rmse(model, function) < 0.006


def test_extrapolates_slightly_outside_training_range(rng):
    function = create_function(2, lambda X: np.exp(X[:, 0]) + np.sin(2 * X[:, 1]))
    model = fit_default_model(*function.sample(300))
    X_test = np.c_[np.full(100, 1.02), rng.random(100)]
    # Clamping X_test to the training range would give an RMSE of 0.06.
    assert root_mean_squared_error(function(X_test), model.predict(X_test)) < 0.003


@pytest.mark.parametrize("design", ["normal", "factorial"])
def test_feature_transform_preserves_linear_target(design, rng):
    factorial_design = np.array(list(itertools.product([0, 0.1, 1], repeat=4)))
    X = factorial_design if design == "factorial" else rng.normal(size=(500, 4))
    slopes = np.array([1, -2, 3, 0.5])
    model = fit_default_model(X, X @ slopes)
    X_test = rng.uniform(X.min(axis=0), X.max(axis=0), (500, 4))
    assert root_mean_squared_error(X_test @ slopes, model.predict(X_test)) < 1e-6
    assert_allclose(model.gradient(X_test), np.tile(slopes, (500, 1)), rtol=1e-4)


def test_fits_centered_product_without_low_order_terms():
    function = create_function(5, lambda X: (2 * X[:, :3] - 1).prod(axis=1))
    model = fit_default_model(*function.sample(1000, noise=0.05))
    assert compute_test_rmse(model, function) < 0.01


def test_fits_parity_without_low_order_terms(rng):
    X = rng.choice([-1.0, 1.0], (1500, 6))
    expected = X[:, :3].prod(axis=1)
    model = fit_default_model(X[500:], expected[500:] + rng.normal(0, 0.1, 1000))
    assert root_mean_squared_error(expected[:500], model.predict(X[:500])) < 0.025


def test_fits_high_frequency_sine_without_low_order_terms():
    function = create_function(2, lambda X: np.sin(32 * np.pi * X[:, 0]))
    model = fit_default_model(*function.sample(2000, noise=0.1))
    assert compute_test_rmse(model, function) < 0.04


def test_id_column_does_not_leak_target():
    X, y = datasets.friedman1().sample(2500, noise=1)
    frame = pd.DataFrame(X).add_prefix("x").assign(id=[f"row {index}" for index in range(len(y))])
    model = fit_default_model(frame[500:], y[500:])
    expected = datasets.friedman1()(X[:500])
    assert root_mean_squared_error(expected, model.predict(frame[:500])) < 0.28


def test_is_robust_to_feature_outlier():
    function = datasets.friedman1()
    X, y = function.sample(2000, noise=1)
    X[0, 0] = 1e6
    assert compute_test_rmse(fit_default_model(X, y), function) < 0.28


@pytest.mark.parametrize(("row_count", "max_rmse"), [(50, 0.1), (500, 0.05)])
def test_does_not_overfit_high_dimensional_noise(row_count, max_rmse, rng):
    y = rng.normal(size=row_count)
    model = fit_default_model(rng.random((row_count, 50)), y - y.mean())
    predictions = model.predict(rng.random((1000, 50)))
    assert root_mean_squared_error(np.zeros(1000), predictions) < max_rmse


def test_does_not_overfit_duplicate_noisy_rows():
    function = datasets.friedman1(5)
    X, y = function.sample(200, noise=1)
    actual_rmse = compute_test_rmse(fit_default_model(np.tile(X, (3, 1)), np.tile(y, 3)), function)
    reference_rmse = compute_test_rmse(fit_default_model(X, y), function)
    assert actual_rmse < min(0.7, 1.1 * reference_rmse)


def test_does_not_deduplicate_discrete_observations(rng):
    x = rng.integers(0, 4, 4000)
    probabilities = np.array([0.1, 0.8, 0.3, 0.6])
    model = fit_default_model(x[:, None], rng.random(4000) < probabilities[x])
    assert_allclose(model.predict([[0], [1], [2], [3]]), probabilities, atol=0.05)


def test_steep_ridge_function_is_bounded_and_uncertain_far_from_data(rng):
    function = create_function(2, lambda X: np.tanh((X[:, 0] - X[:, 1]) / 0.05))
    X = rng.random((1000, 1)) + rng.normal(0, 0.03, (1000, 2))
    model = fit_default_model(X, function(X))
    assert np.abs(model.predict(rng.random((2000, 2)))).max() < 2
    X_diagonal = rng.random((1000, 1)) + rng.normal(0, 0.02, (1000, 2))
    assert root_mean_squared_error(function(X_diagonal), model.predict(X_diagonal)) < 0.003
    lower, upper = model.predict_interval([[0.9, 0.1]])[0]
    assert upper - lower > 1, "the interval must be wide, as no training row is near (0.9, 0.1)"


def test_range_limiter_preserves_noise_free_linear_target(rng):
    X = rng.random((500, 1)) + rng.normal(0, 0.03, (500, 2))
    model = fit_default_model(X, X[:, 0] - X[:, 1])
    assert_allclose(model.predict([[0.9, 0.1], [0.1, 0.9]]), [0.8, -0.8], atol=1e-3)


def test_range_limiter_preserves_accurate_predictions_outside_target_range(rng):
    X = rng.uniform(-5, 5, (1000, 30))
    quadratic_model = fit_default_model(X, (X**2).sum(axis=1))
    assert quadratic_model.predict(np.zeros((1, 30)))[0] == pytest.approx(0, abs=0.01)

    X = rng.uniform(1, 2, (500, 8))
    corner = np.full((1, 8), 1.9)
    product_model = fit_default_model(X, X.prod(axis=1))
    assert product_model.predict(corner)[0] == pytest.approx(1.9**8, rel=0.01)
    assert_allclose(product_model.gradient(corner), 1.9**7, rtol=0.02)


@pytest.mark.parametrize(("column_count", "row_count"), [(20, 300), (50, 2000)])
def test_fits_oblique_ridge_function(column_count, row_count, rng):
    direction = rng.normal(size=column_count) / np.sqrt(column_count)
    function = create_function(column_count, lambda X: np.sin(4 * (X - 0.5) @ direction))
    X, y = function.sample(row_count)
    assert compute_test_rmse(fit_default_model(X, y), function) < 0.03 * y.std()


def test_fits_dense_linear_target_in_1100_columns(rng):
    X = rng.normal(size=(1800, 1100))
    expected = X @ rng.choice([-0.1, 0.1], 1100)
    X_train, y_train = X[400:], expected[400:] + rng.normal(0, 0.3, 1400)
    actual_rmse, ridge_rmse = (
        root_mean_squared_error(expected[:400], model.predict(X[:400]))
        for model in (fit_default_model(X_train, y_train), Ridge(9).fit(X_train, y_train))
    )
    assert actual_rmse < 1.5 * ridge_rmse


def test_refines_to_high_levels_for_doppler_function():
    def evaluate_doppler(X):
        x = X[:, 0]
        return np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))

    function = create_function(1, evaluate_doppler)
    model = fit_default_model(*function.sample(20_000, noise=0.01))
    assert compute_test_rmse(model, function) < 0.004


@pytest.mark.parametrize(
    ("column_count", "row_count", "max_rmse"), [(200, 300, 0.9), (650, 1000, 0.6)]
)
def test_fits_target_with_many_irrelevant_columns(column_count, row_count, max_rmse):
    function = datasets.friedman1(column_count)
    model = fit_default_model(*function.sample(row_count, noise=1))
    assert compute_test_rmse(model, function) < max_rmse
