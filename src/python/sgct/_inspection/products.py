"""Sums of products of 1-D functions, stored as sparse tensors, and their quadratic forms."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sgct._base.backend import Floats, Integers

_MAX_CHUNK_ENTRIES = 1 << 20  # 8 MiB per temporary float64 matrix
# Up to this many products, a quadratic form is computed from their dense Gram matrix.
_MAX_DENSE_PRODUCTS = 200


class Products(NamedTuple):
    """A weighted sum of products of 1-D functions, which are called factors.

    Each row of `factor_ids` lists the factors of one product. ID 0 is the constant 1 and pads rows.
    A *slot* is a column of `factor_ids`. For example, the rows [[2, 5], [3, 0]] with the
    coefficients [a, b] represent a * f2 * f5 + b * f3.
    """

    factor_ids: Integers  # (products, slots)
    coefficients: Floats  # (products,)

    def merge_duplicates(self) -> Products:
        """Return the unique rows in lexicographic order, with their coefficients summed."""
        unique_rows, inverse = find_unique_rows(self.factor_ids)
        coefficients = np.asarray(np.bincount(inverse, self.coefficients), dtype=np.float64)
        return Products(unique_rows, coefficients)

    def compact_rows(self) -> Products:
        """Sort the IDs in each row, and drop the slots that are padding in every row."""
        slot_count = np.count_nonzero(self.factor_ids, axis=1).max(initial=1)
        return Products(np.sort(self.factor_ids, axis=1)[:, -slot_count:], self.coefficients)


def find_unique_rows(matrix: Integers) -> tuple[Integers, Integers]:
    """Return the result of `np.unique(matrix, axis=0, return_inverse=True)`, many times faster."""
    order = np.lexsort(matrix.T[::-1])
    sorted_rows = matrix[order]
    is_first_occurrence = np.ones(len(matrix), dtype=bool)
    is_first_occurrence[1:] = (sorted_rows[1:] != sorted_rows[:-1]).any(axis=1)
    inverse = np.empty(len(matrix), np.int64)
    inverse[order] = is_first_occurrence.cumsum() - 1
    return sorted_rows[is_first_occurrence], inverse


def compute_quadratic_form(indices: Integers, coefficients: Floats, grams: list[Floats]) -> float:
    """Compute c' (G_1 x G_2 x ...) c, where G_i is `grams[i]` and x is the Kronecker product.

    The sparse tensor c has `coefficients` at `indices`, of shape (entries, len(grams)).
    """
    if len(indices) <= _MAX_DENSE_PRODUCTS or len(grams) == 1:
        gram = _compute_kronecker_submatrix(indices, indices, grams)
        return float(coefficients @ gram @ coefficients)

    # Unfold c into a matrix C, with half of the axes as rows and the others as columns.
    # The quadratic form is then the sum of the entries of (G_rows C) * (C G_columns).
    # `row_keys` and `column_keys` are the distinct multi-indices of the two halves.
    row_axis_count = (len(grams) + 1) // 2
    row_keys, row_indices = find_unique_rows(indices[:, :row_axis_count])
    column_keys, column_indices = find_unique_rows(indices[:, row_axis_count:])
    matrix = sparse.csr_array((coefficients, (row_indices, column_indices)))
    column_gram = _compute_kronecker_submatrix(column_keys, column_keys, grams[row_axis_count:])
    total = 0.0
    for chunk in split_into_chunks(len(row_keys), max(matrix.shape)):
        row_gram = _compute_kronecker_submatrix(row_keys, row_keys[chunk], grams[:row_axis_count])
        total += float(np.vdot(matrix.T @ row_gram, (matrix[chunk] @ column_gram).T))
    return total


def split_into_chunks(row_count: int, column_count: int) -> list[slice]:
    """Return row slices that bound the memory of a (row_count, column_count) computation."""
    chunk_size = max(_MAX_CHUNK_ENTRIES // column_count, 1)
    return [slice(start, start + chunk_size) for start in range(0, row_count, chunk_size)]


def _compute_kronecker_submatrix(
    row_keys: Integers, column_keys: Integers, grams: list[Floats]
) -> Floats:
    """Return the submatrix `row_keys` by `column_keys` of the Kronecker product of `grams`.

    Each row of the keys is a multi-index, with one index per Gram matrix.
    """
    submatrix = np.ones((len(row_keys), len(column_keys)))
    for axis, gram in enumerate(grams):
        submatrix *= gram.take(column_keys[:, axis], axis=1).take(row_keys[:, axis], axis=0)
    return submatrix
