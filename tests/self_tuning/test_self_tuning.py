"""Test the limits, the history and the parameters of the default `SparseGridRegressor`."""

import itertools
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

import slow
from sgct import SparseGridRegressor
from slow import get_history_column

# Each target exercises a different code path of the fit.
TARGETS = {
    "nonlinear": lambda X, noise: np.sin(5 * X[:, 0]) + 2 * X[:, 1] * X[:, 2] + 0.05 * noise,
    "nearly_linear": lambda X, noise: X @ [1, 2, 3] + 0.1 * np.sin(9 * X[:, 0]) + 0.001 * noise,
    "noisy_linear": lambda X, noise: X @ [0.7, 0.6, 0.5] + noise,
    "noise": lambda X, noise: noise,
}


def generate_data(target_name, row_count=150, seed=0):
    """Return a uniform X of shape (rows, 3), and y from `TARGETS[target_name]`."""
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 3))
    return X, TARGETS[target_name](X, rng.normal(size=row_count))


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize("target_name", TARGETS)
@pytest.mark.parametrize("max_points", [1, 2, 3, 4, 5, 6, 8, 13, 30, 100])
def test_max_points_is_never_exceeded(max_points, target_name):
    X, y = generate_data(target_name)
    model = SparseGridRegressor(max_points=max_points).fit(X, y)
    assert max(model.n_points_, *get_history_column(model, "points")) <= max_points
    # max_points >= 13 suffices for a linear model, so require half of the linear model's R^2.
    linear_r2 = LinearRegression().fit(X, y).score(X, y) if max_points >= 13 else 0
    assert model.score(X, y) > (0.5 * linear_r2 if linear_r2 > 0.3 else -0.01)


@pytest.mark.parametrize("max_points", [1, 10, 50])
def test_max_points_below_column_count_is_not_exceeded(max_points, rng):
    X = rng.random((200, 60))
    X[::7, :5] = np.nan
    model = SparseGridRegressor(max_points=max_points, early_stopping=False)
    model.fit(X, X[:, 40] + X[:, 41] ** 2)
    assert max(model.n_points_, *get_history_column(model, "points")) <= max_points


def test_larger_max_points_reduces_error():
    train_data = generate_data("nonlinear", 400)
    test_data = generate_data("nonlinear", 1_000, seed=1)
    errors = [
        compute_rmse(SparseGridRegressor(max_points=max_points).fit(*train_data), *test_data)
        for max_points in (1, 8, 80)
    ]
    assert errors[0] > errors[1] > 2 * errors[2]


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize("max_steps", [0, 1, 2, 5])
def test_max_steps_limits_history_length(max_steps, early_stopping):
    model = SparseGridRegressor(max_steps=max_steps, early_stopping=early_stopping)
    model.fit(*slow.generate_data(300, 3))
    assert min(max_steps, 2) < len(model.history_) <= max_steps + 1


def test_zero_max_steps_gives_additive_model(data):
    initial_model, refined_model = (
        SparseGridRegressor(max_steps=max_steps).fit(*data) for max_steps in (0, 2)
    )
    assert_allclose(initial_model.sobol_indices().first_order.sum(), 1, atol=0.005)
    assert refined_model.sobol_indices().first_order.sum() < 0.97


def test_early_stopping_takes_fewer_steps_with_similar_error():
    train_data = slow.generate_data(4_000, 2, noise=0.3)
    test_data = slow.generate_data(1_000, 2, seed=1, noise=0)
    stopped_model, full_model = (
        SparseGridRegressor(early_stopping=early_stopping, max_points=800).fit(*train_data)
        for early_stopping in (True, False)
    )
    assert len(stopped_model.history_) < len(full_model.history_)
    assert compute_rmse(stopped_model, *test_data) < 1.1 * compute_rmse(full_model, *test_data)


@pytest.mark.parametrize("target_name", ["nonlinear", "nearly_linear", "noisy_linear"])
def test_timeout_at_any_stage_gives_valid_model(target_name, monkeypatch):
    """`time.monotonic` is mocked to advance by one second per call."""
    timestamps = itertools.count(time.monotonic() + 1e6)
    monkeypatch.setattr(time, "monotonic", lambda: next(timestamps))
    X, y = generate_data(target_name)
    start_time = next(timestamps)
    reference_model = SparseGridRegressor(max_points=60).fit(X, y)
    fit_seconds = round(next(timestamps) - start_time)

    history_lengths = []
    for max_time in [*np.linspace(0.5, fit_seconds, 12), 1e9]:
        model = SparseGridRegressor(max_points=60, max_time=max_time).fit(X, y)
        assert model.score(X, y) > reference_model.score(X, y) - 0.15
        assert model.n_points_ <= 60
        assert np.isfinite(model.predict_interval(X)).all()
        history_lengths.append(len(model.history_))
    assert history_lengths[0] == 1 < history_lengths[-1]
    assert_array_equal(model.predict(X), reference_model.predict(X))


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, "converged"),
        ({"max_points": 12}, "max_points"),
        ({"max_steps": 1}, "max_steps"),
        ({"max_time": 1e-9}, "max_time"),
    ],
)
def test_stop_reason_names_active_limit(parameters, expected):
    model = SparseGridRegressor(**parameters).fit(*generate_data("nonlinear", 2_000))
    assert model.stop_reason_ == expected


def test_history_reports_errors_in_squared_target_units():
    X, y = slow.generate_data(2_000, 2, noise=0.1)
    model = SparseGridRegressor().fit(X, 50 * y)
    first, *_, last = model.history_
    assert set(first) == {"points", "training_error", "estimated_error", "seconds"}
    assert (np.diff([0, *get_history_column(model, "seconds")]) >= 0).all()
    assert first["points"] < last["points"]
    assert first["estimated_error"] > 2 * last["estimated_error"]
    assert_allclose([last["training_error"], last["estimated_error"]], 5**2, rtol=0.3)
    assert np.isnan(model.regularization_)


def test_results_are_independent_of_n_jobs():
    X, y = slow.generate_data(3_000, 4, noise=0.01)
    serial_model, *parallel_models = (
        SparseGridRegressor(n_jobs=n_jobs, max_points=400).fit(X, y) for n_jobs in (1, 2, 3, -1)
    )
    for model in parallel_models:
        assert_array_equal(model.predict(X), serial_model.predict(X))
        assert_array_equal(model.predict_interval(X), serial_model.predict_interval(X))
        assert_array_equal(
            get_history_column(model, "estimated_error"),
            get_history_column(serial_model, "estimated_error"),
        )


def test_random_state_determines_predictions(data, queries):
    reference, same_seed, different_seed = (
        SparseGridRegressor(random_state=seed).fit(*data).predict(queries) for seed in (1, 1, 2)
    )
    assert_array_equal(reference, same_seed)
    assert not np.array_equal(reference, different_seed)


def test_rows_outside_subsample_reduce_error(truth, queries, rng):
    """The subsample has 100,000 rows. With 600,000 the ideal error ratio is 1 / sqrt(6) = 0.41."""
    X = rng.random((600_000, 3))
    y = truth(X) + rng.normal(size=len(X))
    models = (
        SparseGridRegressor(max_points=40).fit(X[:row_count], y[:row_count])
        for row_count in (100_000, len(X))
    )
    subsample_rmse, full_rmse = (compute_rmse(model, queries, truth(queries)) for model in models)
    assert full_rmse < 0.7 * subsample_rmse


@pytest.mark.parametrize("row_count", range(1, 21))
def test_few_rows_give_bounded_predictions_and_intervals(row_count, queries):
    X, y = generate_data("nonlinear", row_count, seed=row_count)
    model = SparseGridRegressor().fit(X, y)
    assert compute_rmse(model, X, y) <= y.std() + 1e-9
    assert abs(model.predict(queries) - y.mean()).max() <= 3 * np.ptp(y) + 1e-9
    lower, upper = model.predict_interval(queries).T
    assert np.isfinite([lower, upper]).all()
    assert (lower <= upper).all()


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("constant", [0, -3.7])
def test_fits_constant_target(constant, fit_intercept, data, queries):
    X, _ = data
    model = SparseGridRegressor(fit_intercept=fit_intercept).fit(X, np.full(len(X), constant))
    assert_allclose(model.predict(queries), constant, rtol=1e-6)
    assert_allclose(model.predict_interval(queries), constant, rtol=1e-4)


@pytest.mark.parametrize("extrapolation", ["auto", "constant", "linear"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("scaling", ["auto", (0, 1), (0.05, 0.95), None], ids=str)
def test_fits_with_each_preprocessing_option(
    scaling, fit_intercept, extrapolation, data, queries, truth
):
    X, y = data
    model = SparseGridRegressor(
        scaling=scaling, fit_intercept=fit_intercept, extrapolation=extrapolation
    ).fit(X, y + 2)
    assert compute_rmse(model, queries, truth(queries) + 2) < 0.06


@pytest.mark.parametrize("scaling", ["auto", (0, 1), (0.05, 0.95), None], ids=str)
@pytest.mark.parametrize(
    ("extrapolation", "extrapolation_range"), [("constant", 0), ("auto", 0.5), ("linear", 9)]
)
def test_linear_target_is_constant_beyond_extrapolation_range(
    extrapolation, extrapolation_range, scaling
):
    x_train, x_test = np.linspace(0, 1, 100), np.array([-3, -0.5, -0.2, 1.2, 1.5, 4])
    model = SparseGridRegressor(scaling=scaling, extrapolation=extrapolation)
    model.fit(x_train[:, None], 1 + 2 * x_train)
    expected = 1 + 2 * x_test.clip(-extrapolation_range, 1 + extrapolation_range)
    assert_allclose(model.predict(x_test[:, None]), expected, atol=1e-4)


def test_scaling_none_rejects_values_outside_unit_cube(data):
    X, y = data
    with pytest.raises(ValueError, match="scaling"):
        SparseGridRegressor(scaling=None).fit(X + 0.5, y)
