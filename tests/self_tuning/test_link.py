"""Test the selection of the link function, and the bounds of predictions for positive targets."""

import numpy as np
import pytest
from sklearn.metrics import root_mean_squared_error

from sgct import SparseGridRegressor


def generate_lognormal_data(row_count, seed):
    """Return X of shape (rows, 4), a log-normal y, and the conditional mean of y given X."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    log_median = X @ [0.8, 0.5, -0.3, 0]
    y = np.exp(log_median + 1.5 * rng.normal(size=row_count))
    return X, y, np.exp(log_median + 1.5**2 / 2)


def test_predictions_of_skewed_positive_target_are_positive(estimator):
    X_train, y_train, _ = generate_lognormal_data(2_000, 0)
    X_test, _, _ = generate_lognormal_data(4_000, 1)
    assert estimator().fit(X_train, y_train).predict(X_test).min() > 0


def test_intervals_are_positive_and_equal_tailed():
    X_train, y_train, _ = generate_lognormal_data(2_000, 0)
    X_test, y_test, _ = generate_lognormal_data(4_000, 1)
    model = SparseGridRegressor().fit(X_train, y_train)
    lower, upper = model.predict_interval(X_test).T
    assert lower.min() > 0
    tail_fractions = [np.mean(y_test < lower), np.mean(y_test > upper)]
    assert tail_fractions == pytest.approx([0.05, 0.05], abs=0.025)
    assert model.predict(X_test).mean() == pytest.approx(y_test.mean(), rel=0.25)


@pytest.mark.parametrize("seed", range(8))
def test_outperforms_mean_on_heavy_tailed_target(seed):
    X, y, _ = generate_lognormal_data(500, seed)
    X_test, _, expected = generate_lognormal_data(4_000, 99)
    actual_rmse = root_mean_squared_error(expected, SparseGridRegressor().fit(X, y).predict(X_test))
    assert actual_rmse < root_mean_squared_error(expected, np.full(len(expected), y.mean()))


@pytest.mark.parametrize("row_count", [80, 600])
def test_fits_target_spanning_nine_orders_of_magnitude(row_count, rng):
    X = rng.uniform(1, 2, (row_count + 300, 3))
    y = np.exp(40 / X[:, 0]) * X[:, 1] ** -1.5 * (1 + X[:, 2])
    model = SparseGridRegressor().fit(X[:row_count], y[:row_count])
    ratios = model.predict(X[row_count:]) / y[row_count:]
    assert np.median(np.abs(ratios - 1)) < 1e-3


def test_noise_free_positive_target_extrapolates_below_zero(rng):
    X = rng.uniform(0.1, 1, (200, 2))
    model = SparseGridRegressor().fit(X, X[:, 0] ** 2 + X[:, 1])
    assert model.predict([[0.1, -0.2]])[0] == pytest.approx(-0.19, abs=1e-3)


@pytest.mark.parametrize("link", ["identity", "log"])
def test_link_parameter_overrides_automatic_selection(link):
    X, y, _ = generate_lognormal_data(200, 0)
    model = SparseGridRegressor(link=link).fit(X, y)
    assert model.state_.predictor.inverse_link.name == link


def test_log_link_predictions_respect_upper_bound_of_clipped_target(rng):
    X = rng.random((1_000, 2))
    y = np.exp(5 * X[:, 0] + rng.normal(0, 0.7, 1_000)).clip(max=30)
    assert SparseGridRegressor(link="log").fit(X, y).predict(X).max() <= 30 + 1e-9


def test_log_link_interval_far_from_data_is_within_order_of_magnitude(rng):
    X = rng.random((1_000, 2))
    y = np.exp(3 * X[:, 0] + rng.normal(0, 0.2, 1_000))
    model = SparseGridRegressor(link="log").fit(X, y)
    assert 2 * y.max() < model.predict_interval([[0.5, 20]])[0, 1] <= 15 * y.max()
