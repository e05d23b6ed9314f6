"""Test the lattices, which fit the residuals of the base model on high-frequency targets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import root_mean_squared_error

from sgct import SparseGridRegressor, datasets
from sgct._estimators import base
from sgct._model.lattice import LatticeEnsemble
from sgct._model.node import find_node
from sgct._self_tuning import lattice_refit
from sgct._training.config import TuningConfig


class RegressorWithoutLattices(SparseGridRegressor):
    """Fit only the base model."""

    _tuning_config = TuningConfig(lattice_count=0)


def generate_data(row_count, seed=0, noise_std=0.05):
    """Return X of shape (rows, 5) and y, a sum of 150 narrow Gaussians in the first 4 columns."""
    centers = np.random.default_rng(9).random((150, 4))
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 5))
    squared_distances = (
        (X[:, :4] ** 2).sum(axis=1)[:, None] - 2 * X[:, :4] @ centers.T + (centers**2).sum(axis=1)
    )
    signal = np.exp(-squared_distances / 0.03) @ np.resize([1, -1], 150)
    return X, signal + rng.normal(0, noise_std, row_count)


X_TEST, Y_TEST = generate_data(2_000, seed=1, noise_std=0)


@pytest.fixture(scope="module")
def model():
    return SparseGridRegressor(n_jobs=1).fit(*generate_data(6_000))


def compute_test_rmse(model):
    return root_mean_squared_error(Y_TEST, model.predict(X_TEST))


def test_lattices_reduce_error_and_count_in_n_points(model):
    base_model = RegressorWithoutLattices().fit(*generate_data(6_000))
    assert compute_test_rmse(model) < 0.85 * compute_test_rmse(base_model)
    assert model.n_points_ == model.history_[-1]["points"] > 2 * base_model.n_points_


def test_intervals_and_validation_include_lattices(model):
    X, y = generate_data(4_000, seed=2)
    lower, upper = model.predict_interval(X).T
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.04)
    test_rmse = root_mean_squared_error(y, model.predict(X))
    assert model.validation_.rmse == pytest.approx(test_rmse, rel=0.2)


def test_predictions_are_independent_of_n_jobs(model):
    parallel_model = SparseGridRegressor(n_jobs=3).fit(*generate_data(6_000))
    assert_array_equal(parallel_model.predict(X_TEST), model.predict(X_TEST))


def test_max_points_includes_lattice_vertices():
    model = SparseGridRegressor(max_points=4_000).fit(*generate_data(6_000))
    assert find_node(model.state_.predictor, LatticeEnsemble)
    assert model.n_points_ <= 4_000


def test_smooth_target_uses_no_lattices():
    model = SparseGridRegressor().fit(*datasets.friedman1().sample(6_000, noise=1))
    assert find_node(model.state_.predictor, LatticeEnsemble) is None


def test_lattices_fit_category_specific_residuals(rng):
    X = rng.random((9_000, 2))
    codes = rng.integers(3, size=9_000)
    y = np.sign(np.sin(12 * X[:, 0] + 9 * codes * X[:, 1]) * np.sin(9 * X[:, 1] + codes))
    X = pd.DataFrame(X).add_prefix("x").assign(category=pd.Categorical(codes))
    models = (
        estimator().fit(X[1_000:], y[1_000:])
        for estimator in (SparseGridRegressor, RegressorWithoutLattices)
    )
    lattice_rmse, base_rmse = (
        root_mean_squared_error(y[:1_000], model.predict(X[:1_000])) for model in models
    )
    assert lattice_rmse < 0.9 * base_rmse


@pytest.mark.parametrize("max_buffered_values", [1 << 25, 150_000], ids=["in_memory", "streaming"])
def test_lattices_use_rows_outside_subsample(model, max_buffered_values, monkeypatch, tmp_path):
    monkeypatch.setattr(base, "_MAX_SAMPLE_ROWS", 6_000)
    monkeypatch.setattr(lattice_refit, "_MAX_GATHERED_VALUES", max_buffered_values)
    X, y = generate_data(36_000)
    full_model = SparseGridRegressor().fit(X, y)
    assert compute_test_rmse(full_model) < 0.75 * compute_test_rmse(model)

    X_dask = pytest.importorskip("dask.array").from_array(X, (7_000, 5))
    dask_model = SparseGridRegressor().fit(X_dask, y)
    # A different summation order changes the rounding, and so which marginal vertices are pruned.
    assert root_mean_squared_error(dask_model.predict(X_TEST), full_model.predict(X_TEST)) < 5e-4


def test_noise_free_smooth_target_has_exact_sobol_indices():
    model = SparseGridRegressor().fit(*datasets.ishigami().sample(3_000))
    assert model.sobol_indices().exact
