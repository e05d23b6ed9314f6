"""Test fits on tables that have more rows than the subsample used for tuning."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

from sgct._estimators import base

ROW_COUNT = 60_000


@pytest.fixture(autouse=True)
def limit_subsample_size(monkeypatch):
    monkeypatch.setattr(base, "_MAX_SAMPLE_ROWS", ROW_COUNT // 20)


@pytest.mark.parametrize("seed", range(2))
def test_fits_categories_that_are_rare_in_subsample(estimator, seed, rng):
    codes = rng.integers(3_000, size=ROW_COUNT)
    x = rng.random(ROW_COUNT)
    effects = rng.normal(size=3_000)
    y = effects[codes] + x + rng.normal(size=ROW_COUNT)
    X = pd.DataFrame({"category": pd.Categorical(codes), "x": x})
    model = estimator(random_state=seed).fit(X, y)
    actual = model.predict(pd.DataFrame({"category": pd.Categorical(np.arange(3_000)), "x": 0.5}))
    expected = effects + 0.5
    category_means = np.bincount(codes, y) / np.bincount(codes)
    reference_rmse = root_mean_squared_error(expected, category_means)
    assert root_mean_squared_error(expected, actual) < 1.15 * reference_rmse


@pytest.mark.parametrize("seed", range(3))
def test_fits_effect_of_flag_set_in_20_rows(estimator, seed, rng):
    X = np.c_[rng.random(ROW_COUNT), rng.permutation(ROW_COUNT) < 20]
    model = estimator(random_state=seed).fit(X, X @ [1, 20] + rng.normal(size=ROW_COUNT))
    assert np.diff(model.predict([[0.5, 0], [0.5, 1]]))[0] == pytest.approx(20, abs=1.5)


def test_storage_timeout_error_is_not_treated_as_max_time(estimator, rng):
    X = rng.random((ROW_COUNT, 3))
    block_sizes = []

    def read_block(block):
        """Return `block` during the first pass over the rows, and raise after it."""
        block_sizes.append(len(block))
        if sum(block_sizes) > ROW_COUNT:
            raise TimeoutError("storage read timed out")
        return block

    X_dask = pytest.importorskip("dask.array").from_array(X, (ROW_COUNT // 4, 3))
    with pytest.raises(TimeoutError, match="storage"):
        estimator().fit(X_dask.map_blocks(read_block, meta=X[:0]), np.sin(5 * X[:, 0]))
