"""Compare the lattice kernels with reference implementations that follow docs/file-format.md."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sgct._base.backend import ExecutionOptions, RowBatch, core
from sgct._model.lattice import Lattice, LatticeVertices

KEY_MODULUS = 2**32


def compute_key_stride(axis):
    """Return the odd 32-bit hash by which a vertex key grows per unit step on `axis`."""
    state = (axis + 1) * 0x9E3779B9 % KEY_MODULUS
    state = (state ^ state >> 16) * 0x85EBCA6B % KEY_MODULUS
    state = (state ^ state >> 13) * 0xC2B2AE35 % KEY_MODULUS
    return (state ^ state >> 16) | 1


def compute_vertex_weights(lattice, row):
    """Return {key: barycentric weight} for the vertices of the simplex that contains `row`."""
    position = row[list(lattice.coordinate_indices)] * lattice.scales + lattice.shifts
    base_key = sum(
        int(cell_index) * compute_key_stride(axis)
        for axis, cell_index in enumerate(np.floor(position))
    )
    base_key += sum(
        int(row[column]) * compute_key_stride(31 + index)
        for index, column in enumerate(lattice.category_indices)
    )
    fractions = position % 1
    axis_order = np.argsort(-fractions)
    strides = map(compute_key_stride, axis_order.tolist())
    keys = np.cumsum([base_key % KEY_MODULUS, *strides]) % KEY_MODULUS
    weights = -np.diff([1, *fractions[axis_order], 0])
    return dict(zip(keys.tolist(), weights, strict=True))


@pytest.fixture(params=[1, 3, 12])
def rows_and_lattices(request, rng):
    """Return X, whose last column is categorical, and two lattices: without and with it."""
    axis_count = request.param
    X = np.c_[rng.random((333, axis_count)), rng.integers(3, size=333) + 0.5]
    lattices = [
        Lattice(
            tuple(range(axis_count)),
            tuple(rng.normal(0, 9 / axis_count, axis_count)),
            tuple(rng.random(axis_count)),
            categorical_columns,
        )
        for categorical_columns in ((), (axis_count,))
    ]
    return X, lattices


def test_predictions_and_weighted_sums_match_design_matrix(rows_and_lattices, rng):
    X, lattices = rows_and_lattices
    options = ExecutionOptions()
    keys_by_lattice = core.find_lattice_vertices(lattices, RowBatch(X), 10**6, options)
    vertices = LatticeVertices(
        lattices, list(map(len, keys_by_lattice)), np.concatenate(keys_by_lattice)
    )
    blocks = []
    for lattice, key_array in zip(lattices, keys_by_lattice, strict=True):
        stored_keys = key_array.tolist()
        simplices = [compute_vertex_weights(lattice, row) for row in X]
        row_counts = Counter(key for simplex in simplices for key in simplex if simplex[key] > 0.02)
        repeated_keys = {key for key, row_count in row_counts.items() if row_count > 1}
        assert set(stored_keys) <= set(row_counts)
        assert len(repeated_keys & set(stored_keys)) >= 0.95 * len(repeated_keys)
        blocks.append([[simplex.get(key, 0) for key in stored_keys] for simplex in simplices])
    design = np.hstack(blocks)
    coefficients = rng.normal(size=design.shape[1])
    y = rng.normal(size=len(X))
    weights = rng.random(len(X))
    assert_allclose(vertices.predict(X, coefficients, options), design @ coefficients, atol=1e-12)
    assert_allclose(
        vertices.compute_weighted_sums(RowBatch(X, y, weights), options),
        design.T @ (weights * y),
        atol=1e-12,
    )


def test_nearest_rows_match_brute_force_search(rng):
    X = np.c_[rng.random((500, 4)), rng.integers(3, size=500)]
    scales = rng.uniform(0.5, 2, 5)
    is_categorical = [False] * 4 + [True]
    differences = X[:40, None] - X
    differences[..., 4] = differences[..., 4] != 0
    expected = np.linalg.norm(differences * scales, axis=2).argsort(axis=1)[:, 1:9]
    actual = core.find_nearest_rows(RowBatch(X), scales, is_categorical, 40, 8, ExecutionOptions())
    assert_array_equal(actual, expected)
