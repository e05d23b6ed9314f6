"""`max_points`, `max_steps` and `max_time` only truncate a fit, and the model reports them."""

import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import lfilter

from sgct import AdaptiveCombinationRegressor, SparseGridClassifier, SparseGridRegressor, datasets
from sgct._model.composites import GatedMixture
from sgct._model.expansion import Expansion
from sgct._model.lattice import LatticeEnsemble
from sgct._model.node import iterate_nodes
from sgct._model.outputs import TargetPCA


def generate_small_design():
    return datasets.borehole().sample(40)


def generate_categories():
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, 150, 1_500), rng.random((1_500, 2))
    y = np.sin(6 * x[:, 0]) * x[:, 1] + 3 * rng.normal(size=150)[codes]
    X = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "category": pd.Categorical(codes)})
    return X, y + rng.normal(0, 0.05, len(y))


def generate_series():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(700.0), rng.random((700, 2))])
    noise = lfilter([0.05], [1, -0.98], rng.normal(size=len(X)))
    return X, np.sin(6 * X[:, 1]) * np.cos(5 * X[:, 2]) + noise


def generate_curves():
    X, positions = np.random.default_rng(0).random((60, 3)), np.linspace(0, 1, 24)
    return X, np.sin(3 * X[:, :1] + 4 * positions * X[:, 1:2]) + X[:, 2:] * positions


def generate_classes():
    rng = np.random.default_rng(0)
    X = rng.random((400, 3))
    return X, np.digitize(np.sin(5 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.1, 400), [-0.2, 0.4])


def generate_noise():
    rng = np.random.default_rng(0)
    return rng.random((400, 4)), rng.normal(size=400)


hierarchical_regressor = partial(SparseGridRegressor, 2)
CASES = {
    "small_design": (SparseGridRegressor, generate_small_design),
    "categories": (SparseGridRegressor, generate_categories),
    "series": (SparseGridRegressor, generate_series),
    "curves": (SparseGridRegressor, generate_curves),
    "noise": (SparseGridRegressor, generate_noise),
    "classes": (SparseGridClassifier, generate_classes),
    "hierarchical_categories": (hierarchical_regressor, generate_categories),
    "hierarchical_series": (hierarchical_regressor, generate_series),
    "combination_categories": (AdaptiveCombinationRegressor, generate_categories),
    "combination_series": (AdaptiveCombinationRegressor, generate_series),
}


@pytest.fixture(scope="module", params=list(CASES))
def case(request):
    """A function that fits with given limits, the training X, and the model without limits."""
    create_model, generate_data = CASES[request.param]
    X, y = generate_data()

    def fit_model(**limits):
        return create_model(n_jobs=1, **limits).fit(X, y)

    return fit_model, X, fit_model()


def assert_same_function(actual, expected, X):
    assert_array_equal(actual.gradient(X), expected.gradient(X))
    assert_array_equal(actual.predict(X), expected.predict(X))
    assert (actual.n_points_, actual.stop_reason_) == (expected.n_points_, expected.stop_reason_)


def count_stored_coefficients(model):
    nodes = iterate_nodes(model.state_.predictor)
    return sum(len(n.coefficients) for n in nodes if isinstance(n, Expansion | LatticeEnsemble))


def test_unreached_limits_change_nothing(case):
    fit_model, X, expected = case
    assert_same_function(fit_model(max_points=10**6, max_steps=1_000, max_time=1e6), expected, X)


def test_self_tuning_model_meets_its_own_size_unchanged(case):
    fit_model, X, expected = case
    if expected.method_ == "self_tuning":
        limit = max(np.max(expected.n_points_), 1)
    else:  # these methods also need the points of the steps after the best
        limit = 4 * max(expected.n_points_, *(step["points"] for step in expected.history_))
    assert_same_function(fit_model(max_points=limit), expected, X)


@pytest.mark.parametrize("max_points", [20, 200])
def test_max_points_bounds_all_stored_coefficients(case, max_points):
    fit_model, _, unlimited = case
    model = fit_model(max_points=max_points)
    assert np.max(model.n_points_) == count_stored_coefficients(model) <= max_points
    if np.max(unlimited.n_points_) > max_points:
        assert set(np.ravel(model.stop_reason_)) == {"max_points"}


@pytest.mark.parametrize(
    ("generate_data", "node_type"), [(generate_series, GatedMixture), (generate_curves, TargetPCA)]
)
def test_max_points_does_not_change_model_structure(generate_data, node_type):
    model = SparseGridRegressor(max_points=50).fit(*generate_data())
    assert isinstance(model.state_.predictor, node_type)


def test_small_design_with_few_points_keeps_main_effects(rng):
    X = rng.random((1_050, 3))
    y = 2 * X[:, 0] + X[:, 1] * X[:, 2] + np.sin(3 * X[:, 1]) + 0.1 * rng.normal(size=len(X))
    model = SparseGridRegressor(max_points=5).fit(X[:50], y[:50])
    assert model.stop_reason_ == "max_points"
    assert model.score(X[50:], y[50:]) > 0.8


def generate_unrelated_targets():
    rng = np.random.default_rng(0)
    X = rng.random((90, 5))
    return X, np.sin(3 * X @ rng.normal(size=(5, 6))) + 0.5 * rng.normal(size=(90, 6))


@pytest.mark.parametrize(
    ("model_class", "generate_data"),
    [(SparseGridRegressor, generate_unrelated_targets), (SparseGridClassifier, generate_classes)],
)
def test_max_time_is_shared_by_targets_and_classes(model_class, generate_data, monkeypatch):
    """A fake timer advances with each reading, and so with each step or iteration."""
    (X, y), readings = generate_data(), []
    monkeypatch.setattr(time, "monotonic", lambda: readings.append(0) or len(readings))
    model_class(n_jobs=1).fit(X, y)
    unlimited_count = len(readings)
    model = model_class(n_jobs=1, max_time=unlimited_count / 20).fit(X, y)
    assert len(readings) - unlimited_count < unlimited_count / 2
    assert set(np.ravel(model.stop_reason_)) == {"max_time"}


def test_limit_replaces_default_size_only_without_early_stopping(rng):
    X = rng.random((60, 2))
    y = np.sin(9 * X[:, 0] * X[:, 1])
    create_model = partial(SparseGridRegressor, regularization=1e-6, refinement="local")
    assert create_model(max_points=150).fit(X, y).n_points_ <= 60
    assert create_model(max_points=150, early_stopping=False).fit(X, y).n_points_ == 150


@pytest.mark.parametrize("create_model", [hierarchical_regressor, AdaptiveCombinationRegressor])
def test_both_models_of_series_meet_their_total_size_unchanged(create_model):
    X, y = generate_series()
    expected = create_model().fit(X, y)
    assert_same_function(create_model(max_points=expected.n_points_).fit(X, y), expected, X)


def test_only_principal_component_gets_all_points():
    X, y = datasets.borehole().sample(100)
    model = SparseGridRegressor(max_points=20).fit(X, np.outer(y, np.linspace(1, 2, 20)))
    assert isinstance(model.state_.predictor, TargetPCA)
    assert np.max(model.n_points_) == 20


def test_hierarchical_grid_leaves_points_for_strong_categories():
    X, y = generate_categories()
    assert hierarchical_regressor(max_points=170).fit(X, y).score(X, y) > 0.95


def test_omitted_effect_of_unseen_category_is_reported(rng):
    codes = rng.integers(0, 4, 300)
    X = pd.DataFrame({"a": rng.random(300), "category": pd.Categorical(codes)})
    y = X["a"] + codes**2 + rng.normal(0, 0.1, 300)
    create_model = partial(hierarchical_regressor, refinement=None)
    max_points = create_model().fit(X, y).n_points_ - 1
    assert create_model(max_points=max_points).fit(X, y).stop_reason_ == "max_points"
