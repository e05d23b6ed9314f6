"""Test `SparseGridRegressor.suggest`, which selects the next points to evaluate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import pdist

import sgct
from sgct import SparseGridRegressor

UNIT_SQUARE = [(0, 1), (0, 1)]


def evaluate_bimodal(X):
    """Evaluate a function with two minima. The global one is about -1, near (0.75, 0.3)."""
    squared_distance_to_global, squared_distance_to_local = (
        ((X - center) ** 2).sum(axis=1) for center in ([0.75, 0.3], [0.2, 0.8])
    )
    return -np.exp(-8 * squared_distance_to_global) - 0.6 * np.exp(-20 * squared_distance_to_local)


@pytest.fixture(scope="module")
def mixed_data():
    """Return X with a float, a categorical and an integer column, and a noise-free y."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "load": rng.uniform(100, 200, 30),
            "alloy": rng.choice(["a", "b", "c"], 30),
            "bolts": rng.integers(2, 7, 30),
        }
    )
    return X, (X["load"] / 50 - 3) ** 2 + (X["alloy"] != "b") + X["bolts"] / 10


@pytest.fixture(scope="module")
def model(mixed_data):
    return SparseGridRegressor().fit(*mixed_data)


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_sequential_suggestions_find_global_optimum(goal, sign, rng):
    X = rng.random((12, 2))
    for _ in range(15):
        model = SparseGridRegressor().fit(X, sign * evaluate_bimodal(X))
        X = np.r_[X, model.suggest(1, UNIT_SQUARE, goal)]
    assert evaluate_bimodal(X).min() < -0.995


def test_exploration_covers_unsampled_region(rng):
    X = rng.random((25, 2)) * [0.5, 1]
    batch = SparseGridRegressor().fit(X, evaluate_bimodal(X)).suggest(8, UNIT_SQUARE)
    assert np.mean(batch[:, 0] > 0.5) >= 0.75
    assert pdist(batch).min() > 0.08


@pytest.mark.parametrize("goal", ["explore", "minimize"])
def test_suggestions_have_columns_and_ranges_of_training_data(model, mixed_data, goal):
    X, _ = mixed_data
    batch = model.suggest(6, goal=goal)
    assert list(batch.columns) == list(X.columns)
    assert batch["load"].between(X["load"].min(), X["load"].max()).all()
    assert set(batch["alloy"]) <= {"a", "b", "c"}
    assert set(batch["bolts"]) <= {2, 3, 4, 5, 6}
    assert len(batch.drop_duplicates()) == len(model.predict(batch)) == 6


def test_suggestions_respect_bounds(model):
    batch = model.suggest(5, {"load": (180, 250), "alloy": ["a", "c"], "bolts": (3, 3)}, "minimize")
    assert batch["load"].between(180, 250).all()
    assert set(batch["alloy"]) <= {"a", "c"}
    assert set(batch["bolts"]) == {3}


def test_save_and_load_preserve_suggestions(model, tmp_path):
    model.save(tmp_path / "model.sgct")
    assert_array_equal(sgct.load(tmp_path / "model.sgct").suggest(3), model.suggest(3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "n must"),
        ((10**6,), "suggestions"),
        ((1, None, "best"), "goal must"),
        ((1, [(0, 1)]), "bounds must have"),
        ((1, {"load": (2, 1)}), "low <= high for 'load'"),
        ((1, {"alloy": ["z"]}), "categories of 'alloy'"),
    ],
    ids=["zero_n", "large_n", "unknown_goal", "short_bounds", "reversed_bounds", "unseen_category"],
)
def test_rejects_invalid_arguments(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.suggest(*arguments)


def test_raises_for_model_without_posterior(data):
    with pytest.raises(ValueError, match="posterior"):
        SparseGridRegressor(level=2, refinement=None).fit(*data).suggest()


@pytest.mark.parametrize("library_name", ["pandas", "polars"])
def test_suggestions_preserve_column_types(library_name, rng):
    library = pytest.importorskip(library_name)
    columns = {
        "x": rng.random(30),
        "grade": rng.choice(["1", "2", "3"], 30).tolist(),
        "gauge": rng.choice([0.5, 1.5], 30),
        "is_enabled": rng.random(30) < 0.5,
        "bolts": rng.integers(2, 7, 30),
    }
    X = library.DataFrame(columns)
    model = SparseGridRegressor(categorical_features=["grade", "gauge"]).fit(X, columns["x"])
    batch = model.suggest(2)
    assert [type(batch[name].to_list()[0]) for name in columns] == [float, str, float, bool, int]


def test_minimizes_within_bounds_that_exclude_best_observation(rng):
    X = rng.random((20, 2))
    model = SparseGridRegressor().fit(X, np.hypot(X[:, 0] - 0.4, 0.2) + X[:, 1])
    assert model.suggest(1, {1: (0.9, 0.9)}, "minimize")[0, 0] == pytest.approx(0.4, abs=0.03)


def test_excludes_replicated_corner(rng):
    X = np.r_[rng.random((10, 2)), np.zeros((2, 2))]
    y = X.sum(axis=1) + np.r_[rng.normal(0, 0.1, 10), 0, 0]
    assert 0.01 < SparseGridRegressor().fit(X, y).suggest(1, UNIT_SQUARE, "minimize").max() < 0.5
