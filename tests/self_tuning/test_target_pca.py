"""Test the fit of many related targets through their principal components."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

from sgct import SparseGridRegressor

TIMES = np.linspace(0, 3, 400)


def simulate_oscillator(X):
    """Return a damped cosine at `TIMES`, of shape (rows, 400).

    The three columns of X determine the amplitude, the decay rate and the frequency.
    """
    return (1 + X[:, :1]) * np.exp(-X[:, 1:2] * TIMES) * np.cos((3 + X[:, 2:3]) * TIMES)


@pytest.fixture(scope="module")
def model(data):
    X = data[0][:60]
    return SparseGridRegressor().fit(X, simulate_oscillator(X))


def test_few_components_predict_all_targets(model, queries):
    expected = simulate_oscillator(queries)
    assert len(model.state_.components) < 20
    assert np.std(model.predict(queries) - expected) < 0.01 * expected.std()
    assert len(model.validation_) == len(model.n_points_) == 400


def test_intervals_cover_targets_and_are_centered(model, queries):
    y_test = simulate_oscillator(queries)
    lower, upper = np.moveaxis(model.predict_interval(queries), 1, 0)
    assert np.mean((lower < y_test) & (y_test < upper)) > 0.8
    mean, std = model.predict(queries, return_std=True)
    assert_allclose(mean, (lower + upper) / 2, atol=1e-9)
    assert np.median(std) < 0.02


def test_gradient_matches_central_difference(model, queries):
    step = np.array([0, 1e-6, 0])
    expected = (model.predict(queries + step) - model.predict(queries - step)) / 2e-6
    assert_allclose(model.gradient(queries)[:, 1], expected, atol=1e-4)


def test_sobol_indices_match_single_target_model(model, data):
    X, _ = data
    actual = model.sobol_indices([(0, 1)] * 3)
    assert actual[0].total[0] > 0.99
    single_target_model = SparseGridRegressor().fit(X, simulate_oscillator(X)[:, 200])
    expected = single_target_model.sobol_indices([(0, 1)] * 3)
    assert_allclose(actual[200].total, expected.total, atol=0.02)


def test_fits_small_target_among_large_targets(data, queries):
    def compute_targets(X):
        return np.c_[1e6 * simulate_oscillator(X), 1e-3 * np.sin(3 * X[:, 1]) * X[:, 0]]

    X = data[0][:60]
    model = SparseGridRegressor().fit(X, compute_targets(X))
    assert r2_score(compute_targets(queries)[:, -1], model.predict(queries)[:, -1]) > 0.999


def test_fits_unrelated_targets_independently(rng):
    X = rng.random((60, 9))
    actual = SparseGridRegressor().fit(X, X**2).predict(X)[:, 4]
    expected = SparseGridRegressor().fit(X, X[:, 4] ** 2).predict(X)
    assert_allclose(actual, expected)


def test_fits_every_target_when_scales_differ(data, queries):
    def compute_targets(X):
        scaled_series = simulate_oscillator(X)[:, :100] * np.logspace(-3, 3, 100)
        return np.c_[scaled_series, np.sin(6 * X[:, 1] * X[:, 2])]

    X = data[0][:80]
    model = SparseGridRegressor().fit(X, compute_targets(X))
    r2_scores = r2_score(compute_targets(queries), model.predict(queries), multioutput="raw_values")
    assert r2_scores.min() > 0.999


def test_rows_with_negligible_weight_do_not_widen_intervals(model, data, queries, rng):
    X = data[0][:68]
    y = simulate_oscillator(X)
    y[60:] += rng.normal(size=(8, len(TIMES)))
    weighted_model = SparseGridRegressor().fit(X, y, np.repeat([1, 1e-9], [60, 8]))
    weighted_width = np.diff(weighted_model.predict_interval(queries), axis=1).mean()
    reference_width = np.diff(model.predict_interval(queries), axis=1).mean()
    assert weighted_width < 3 * reference_width


def test_fits_constant_targets(data):
    X, _ = data
    assert_allclose(SparseGridRegressor().fit(X[:30], np.ones((30, 8))).predict(X), 1)
