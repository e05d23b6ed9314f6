"""Memory maps are streamed in chunks, and give the same model as in-memory arrays."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sgct
from sgct._data.source import TableChunks


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """Make the sample smaller than the data, so that a fit must make passes over all rows."""
    monkeypatch.setattr("sgct._estimators.base._MAX_SAMPLE_ROWS", 1000)


def minimize_chunk_size(monkeypatch):
    monkeypatch.setattr("sgct._data.source._VALUES_PER_CHUNK", 1)


def to_memory_map(path, array):
    np.save(path.with_suffix(".npy"), array)
    return np.load(path.with_suffix(".npy"), mmap_mode="r")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_chunked_fit_matches_in_memory_fit(
    fixed_estimator, dtype, truth, rng, tmp_path, monkeypatch
):
    X = rng.random((36_000, 3), dtype)
    arguments = X, truth(X), rng.integers(0, 4, len(X))
    expected = fixed_estimator().fit(*(array.astype(float) for array in arguments)).predict(X)

    minimize_chunk_size(monkeypatch)
    X_mapped, y_mapped, weights_mapped = (
        to_memory_map(tmp_path / name, array) for name, array in zip("Xyw", arguments, strict=True)
    )
    assert len(TableChunks(X_mapped, None).slices) == 3
    actual = fixed_estimator().fit(X_mapped, y_mapped, weights_mapped).predict(X_mapped)
    assert_allclose(actual, expected, rtol=0, atol=1e-8)


def test_rejects_infinity_in_last_chunk(rng, tmp_path, monkeypatch):
    minimize_chunk_size(monkeypatch)
    X = rng.random((36_000, 3), np.float32)
    X[-1, 2] = np.inf
    with pytest.raises(ValueError, match="X contains infinity in column 2"):
        sgct.SparseGridRegressor().fit(to_memory_map(tmp_path / "X", X), X[:, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_memory_maps_are_not_copied(dtype, tmp_path, monkeypatch):
    minimize_chunk_size(monkeypatch)
    row_count = 1_500_000
    values = np.random.default_rng(0).integers(0, 100, (row_count, 4)).astype(dtype)
    X = to_memory_map(tmp_path / "X", values)
    y = to_memory_map(tmp_path / "y", values[:, 0] + values[:, 1])
    weights = to_memory_map(tmp_path / "weights", values[:, 2])

    model = sgct.CombinationRegressor(level=2, regularization=1e-3, opticom=None, n_jobs=1)
    tracemalloc.start()
    try:
        model.fit(X, y, weights)
        fit_peak_bytes = tracemalloc.get_traced_memory()[1]
        predictions = model.predict(X)
        predict_peak_bytes = tracemalloc.get_traced_memory()[1] - predictions.nbytes
    finally:
        tracemalloc.stop()
    column_bytes = 4 * row_count  # of the smallest dtype
    assert max(fit_peak_bytes, predict_peak_bytes) < column_bytes
    assert_allclose(predictions, y, atol=2)
