"""Test the validation split and `validation_` for grouped, time-ordered and sorted rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error

from sgct import CombinationRegressor, SparseGridRegressor


def generate_grouped_data(group_count, seed):
    """Return X, y and the group IDs, with 40 consecutive rows per group.

    The first three columns identify the group. Each group has a random offset in y, which no
    column predicts for a new group.
    """
    rng = np.random.default_rng(seed)
    group_ids = np.arange(group_count).repeat(40)
    X = np.c_[rng.random((group_count, 3))[group_ids], rng.random(len(group_ids))]
    offsets = rng.normal(size=group_count)
    y = 2 * X[:, 3] + offsets[group_ids] + rng.normal(0, 0.1, len(group_ids))
    return X, y, group_ids


def generate_ar1_series(rng, length):
    """Return an AR(1) series with autocorrelation 0.98 and unit stationary variance."""
    return lfilter([np.sqrt(1 - 0.98**2)], [1, -0.98], rng.normal(size=length))


def compute_coverage(model, X, y):
    """Return the fraction of y that lies inside the default prediction intervals."""
    lower, upper = model.predict_interval(X).T
    return np.mean((lower < y) & (y < upper))


@pytest.mark.parametrize("has_groups", [True, False], ids=["explicit_groups", "row_order"])
def test_generalizes_to_new_groups(estimator, has_groups):
    X_test, y_test, _ = generate_grouped_data(300, 99)
    test_rmse_sum = linear_rmse_sum = validation_rmse_sum = 0
    coverages = []
    for seed in range(3):
        X, y, group_ids = generate_grouped_data(40, seed)
        model = estimator().fit(X, y, groups=group_ids if has_groups else None)
        linear_model = LinearRegression().fit(X, y)
        assert model.validation_.method == ("groups" if has_groups else "blocks")
        test_rmse_sum += root_mean_squared_error(y_test, model.predict(X_test))
        linear_rmse_sum += root_mean_squared_error(y_test, linear_model.predict(X_test))
        validation_rmse_sum += model.validation_.rmse
        if estimator is SparseGridRegressor:
            coverages.append(compute_coverage(model, X_test, y_test))
    assert test_rmse_sum < 1.1 * linear_rmse_sum
    assert validation_rmse_sum == pytest.approx(test_rmse_sum, rel=0.35)
    assert not coverages or np.mean(coverages) > 0.8


def test_predictions_are_independent_of_group_labels(estimator):
    X, y, group_ids = generate_grouped_data(12, 0)
    group_names = [f"p{-group_id}" for group_id in group_ids]
    expected = estimator().fit(X, y, groups=group_ids).predict(X)
    actual = estimator().fit(X, y, groups=group_names).predict(X)
    assert_allclose(actual, expected)


@pytest.mark.parametrize("has_time_column", [True, False])
def test_generalizes_to_future_rows_of_time_series(estimator, has_time_column, rng):
    X = np.column_stack([generate_ar1_series(rng, 6_000) for _ in range(4)])
    y = X[:, 0] + generate_ar1_series(rng, 6_000) + rng.normal(0, 0.1, 6_000)
    y_train, y_test = y[:4_000], y[4_000:]
    linear_model = LinearRegression().fit(X[:4_000], y_train)
    linear_rmse = root_mean_squared_error(y_test, linear_model.predict(X[4_000:]))
    if has_time_column:
        X = np.c_[X, np.arange(6_000)]
    model = estimator().fit(X[:4_000], y_train)
    assert model.validation_.method == "blocks"
    assert root_mean_squared_error(y_test, model.predict(X[4_000:])) < 1.15 * linear_rmse
    if estimator is SparseGridRegressor:
        assert compute_coverage(model, X[4_000:], y_test) > 0.8


@pytest.mark.parametrize("sort_key", ["target", "column"])
def test_sorted_independent_rows_use_random_split(estimator, sort_key, truth, queries, rng):
    X = rng.random((2_000, 3))
    y = truth(X) + rng.normal(0, 0.3, len(X))
    order = np.argsort(y if sort_key == "target" else X[:, 1])
    unsorted_model = estimator().fit(X, y)
    sorted_model = estimator().fit(X[order], y[order])
    assert sorted_model.validation_.method == "random"
    sorted_rmse, unsorted_rmse = (
        np.hypot(0.3, root_mean_squared_error(truth(queries), model.predict(queries)))
        for model in (sorted_model, unsorted_model)
    )
    assert sorted_rmse < 1.03 * unsorted_rmse


@pytest.mark.parametrize("method", ["random", "blocks"])
def test_validation_parameter_overrides_automatic_selection(estimator, method):
    X, y, _ = generate_grouped_data(20, 0)
    assert estimator(validation=method).fit(X, y).validation_.method == method


def test_validation_estimates_generalization_error(estimator, truth, rng):
    X = rng.random((4_000, 3))
    y = truth(X) + rng.normal(0, 0.3, len(X))
    validation = estimator().fit(X, y).validation_
    assert validation.rmse == pytest.approx(0.3, rel=0.1)
    assert validation.r2 == pytest.approx(1 - 0.3**2 / y.var(), abs=0.04)
    recomputed_rmse = root_mean_squared_error(validation.observed, validation.predicted)
    assert recomputed_rmse == pytest.approx(validation.rmse, rel=1e-4)


def test_untuned_fit_has_no_validation_attribute(fixed_estimator, data):
    assert not hasattr(fixed_estimator().fit(*data), "validation_")


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "groups"), ([7] * 200, "only one group"), ([None, 1] * 100, "missing")],
    ids=["wrong_length", "single_group", "missing_value"],
)
def test_rejects_invalid_groups(estimator, data, groups, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(*data, groups=groups)


def test_rejects_groups_with_block_validation(data):
    with pytest.raises(ValueError, match="validation must be"):
        CombinationRegressor(validation="blocks").fit(*data, groups=np.arange(200) // 5)


def test_fits_daily_and_weekly_seasonality(estimator, rng):
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(17_520, size=6_000), "h")
    expected = np.asarray(3 * np.sin(2 * np.pi * times.hour / 24) + 2 * (times.day_of_week >= 5))
    X = pd.DataFrame({"time": times})
    model = estimator().fit(X[1_000:], expected[1_000:] + rng.normal(0, 0.5, 5_000))
    assert root_mean_squared_error(expected[:1_000], model.predict(X[:1_000])) < 0.35


@pytest.mark.parametrize("trend", [0, 0.01])
def test_forecasts_annual_seasonality_and_trend(estimator, trend, rng):
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=1_280)})
    day_indices = np.arange(1_280)
    expected = 20 + 3 * np.sin(2 * np.pi * day_indices / 365.25) + trend * day_indices
    model = estimator().fit(X[:1_100], expected[:1_100] + rng.normal(0, 0.5, 1_100))
    assert root_mean_squared_error(expected[1_100:], model.predict(X[1_100:])) < 0.7


@pytest.mark.parametrize("is_rounded", [False, True])
def test_predictions_are_invariant_to_order_of_independent_rows(estimator, is_rounded, rng):
    X = rng.random((600, 3))
    y = np.sin(4 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.2, 600)
    if is_rounded:
        y = y.round()
    expected = estimator().fit(X, y).predict(X)
    for order in (y.argsort(), X[:, 2].argsort()):
        assert_allclose(estimator().fit(X[order], y[order]).predict(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    "formula",
    [lambda x: np.sin(60 * x * x), lambda x: np.floor(7 * x) % 2],
    ids=["chirp", "square_wave"],
)
def test_function_of_sorted_column_uses_random_split(formula):
    x = np.linspace(0, 1, 400)
    model = SparseGridRegressor().fit(x[:, None], formula(x))
    assert model.validation_.method == "random"
    assert model.validation_.r2 > 0.8


def test_block_validation_keeps_sorted_column_as_feature():
    X = np.linspace(0, 1, 400)[:, None]
    y = np.sin(6 * X[:, 0])
    model = SparseGridRegressor(validation="blocks").fit(X, y)
    assert model.validation_.method == "blocks"
    assert model.score(X, y) > 0.9
    assert model.sobol_indices().unexplained < 0.5


def test_row_major_grid_design_is_not_treated_as_time_series():
    X = np.stack(np.meshgrid(*[np.linspace(0, 1, 20)] * 2, indexing="ij"), axis=-1).reshape(-1, 2)
    model = SparseGridRegressor().fit(X, np.sin(8 * X[:, 0]) * np.cos(9 * X[:, 1]))
    assert model.validation_.r2 > 0.99


def test_forecast_uses_mean_after_change_point(estimator, rng):
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=630)})
    y = 5.0 * (np.arange(630) > 400) + rng.normal(0, 0.3, 630)
    assert_allclose(estimator().fit(X[:600], y[:600]).predict(X[600:]), 5, atol=0.7)


def test_optimize_coefficients_removes_validation_attribute(data):
    model = CombinationRegressor().fit(*data)
    model.optimize_coefficients(*data, "least_squares")
    assert not hasattr(model, "validation_")


def test_intercept_correction_ignores_outlier_and_respects_extrapolation(rng):
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=700)})
    y = (np.arange(600) - 400).clip(0) / 20 + rng.normal(0, 0.3, 600)
    y[595] += 1_000
    model = SparseGridRegressor(loss="huber", extrapolation="constant").fit(X[:600], y)
    assert_allclose(model.predict(X[640:]), 10, atol=2)
