"""Each component of a model contributes to its posterior, and intervals respect its bounds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sgct import SparseGridRegressor
from sgct._base.backend import ExecutionOptions

OPTIONS = ExecutionOptions()


def predict_posterior_std(model, X):
    """Return the posterior standard deviation in the target's units, for an encoded X."""
    response = model.state_.get_response_model(0)
    variances = response.posterior.predict_variance(np.asarray(X, dtype=float), OPTIONS)
    return response.inverse_link.scale * np.sqrt(variances)


def test_linear_part_has_posterior_of_linear_regression(rng):
    X = rng.random((500, 3))
    model = SparseGridRegressor().fit(X, X @ [1, 2, 3] + rng.normal(0, 0.02, len(X)))
    assert model.n_points_ == 4
    design = np.column_stack([np.ones(len(X)), X])
    leverages = np.sum(design * np.linalg.pinv(design).T, axis=1)
    actual, expected = predict_posterior_std(model, X), 0.02 * np.sqrt(leverages)
    # 32 samples estimate a standard deviation to about 12%.
    assert np.median(actual / expected) == pytest.approx(1, abs=0.25)
    assert np.corrcoef(actual, expected)[0, 1] > 0.7


@pytest.mark.parametrize(("goal", "expected"), [("minimize", 0), ("maximize", 6)])
def test_suggest_follows_goal_on_linear_target(rng, goal, expected):
    X = rng.random((500, 3))
    model = SparseGridRegressor().fit(X, X @ [1, 2, 3] + rng.normal(0, 0.02, len(X)))
    suggestion = model.suggest(1, [(0, 1)] * 3, goal)
    assert suggestion @ [1, 2, 3] == pytest.approx(expected, abs=0.05)


def test_constant_model_has_posterior_of_mean(rng):
    X, y = rng.random((900, 2)), rng.normal(0, 3, 900)
    model = SparseGridRegressor(link="identity").fit(X, y)
    assert model.n_points_ == 0
    assert_allclose(predict_posterior_std(model, X), 3 / np.sqrt(900), rtol=0.1)


def test_hierarchical_posterior_grows_where_rows_are_missing(rng):
    X = rng.random((2_000, 2))
    X = X[np.abs(X - 0.75).max(axis=1) > 0.2]
    model = SparseGridRegressor(5, regularization=1e-5, refinement=None, scaling=None)
    model.fit(X, X.sum(axis=1) + rng.normal(0, 0.1, len(X)))
    in_gap, among_rows = predict_posterior_std(model, [[0.75, 0.75], [0.25, 0.25]])
    assert in_gap > 3 * among_rows


@pytest.mark.parametrize("level", ["auto", 2])
def test_rare_category_has_wider_interval_than_frequent_one(rng, level):
    codes = np.concatenate([np.arange(100).repeat(40), np.arange(100, 200).repeat(2)])
    X = pd.DataFrame({"x": rng.random(len(codes)), "category": pd.Categorical(codes)})
    y = X["x"] + rng.normal(size=200)[codes] + rng.normal(0, 0.3, len(codes))
    model = SparseGridRegressor(level, validation="random").fit(X, y)
    widths = np.diff(model.predict_interval(X))[:, 0]
    # The error of a mean of two rows adds half of the noise variance.
    ratio = np.median(widths[codes >= 100]) / np.median(widths[codes < 100])
    assert ratio == pytest.approx(np.sqrt(1.5), abs=0.15)


def test_time_trend_adds_variance_outside_training_period(rng):
    days = np.arange(400)
    X = pd.DataFrame({"date": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    model = SparseGridRegressor().fit(X, days / 100 + rng.normal(0, 0.3, len(days)))
    seconds = pd.Timestamp("2020-01-01").timestamp() + 86_400 * np.array([[399], [500], [590]])
    assert (np.diff(predict_posterior_std(model, seconds)) > 0).all()


def test_lattice_std_rises_in_gap_and_has_exact_gradient(rng):
    X = rng.random((5_000, 2))
    X = X[np.abs(X - 0.5).max(axis=1) > 0.2]
    y = 1.0 * (np.sin(30 * X[:, 0] * X[:, 1]) * np.sin(25 * X[:, 1]) > 0)
    posterior = SparseGridRegressor().fit(X, y).state_.predictor.posterior
    assert np.mean(posterior.predict_uncorrelated_variance(X, OPTIONS) == 0) > 0.8
    X_gap = rng.uniform(0.4, 0.6, (200, 2))
    assert (posterior.predict_uncorrelated_variance(X_gap, OPTIONS) > 0).all()

    step = np.array([1e-7, 0])
    upper, lower = (posterior.predict_variance(X_gap + s, OPTIONS) for s in (step, -step))
    gradient = posterior.predict_variance_gradient(X_gap, OPTIONS)[:, 0]
    assert np.mean(np.isclose(gradient, (upper - lower) / 2e-7, rtol=1e-4, atol=1e-7)) > 0.97


@pytest.mark.parametrize("level", ["auto", 3])
def test_interval_is_clipped_at_saturated_maximum(rng, level):
    X = rng.random((1_000, 2))
    y = np.minimum(X.sum(axis=1) + rng.normal(0, 0.1, len(X)), 1.2)
    model = SparseGridRegressor(level).fit(X, y)
    assert model.predict(X).max() == pytest.approx(1.2)
    assert model.predict_interval(X).max() == 1.2


def test_interval_without_range_limiter_contains_prediction(rng):
    X = rng.random((400, 2))
    y = np.exp(4 * X[:, 0]) * X[:, 1] + rng.uniform(5, 7, len(X))
    model = SparseGridRegressor(3, regularization=1e-4, refinement=None, scaling=(0, 1)).fit(X, y)
    X_test = rng.uniform(-0.5, 1.5, (2_000, 2))
    predictions, (lower, upper) = model.predict(X_test), model.predict_interval(X_test).T
    assert ((lower < predictions) & (predictions < upper)).all()
