"""Factorization of an expansion into a sum of products with at most one factor per column.

A term can have several axes on one column. Those axes form an *axis group*, whose basis functions
are the products of the axes' functions. A *factor* is a linear combination of the basis functions
of a column's axis groups.

An *axis* is a set of 1-D basis functions of one transformed column, and a *term* is the tensor
product of several axes. A product is stored as a row of IDs, whose entries are called *slots*: the
row [3, 7, 0] means function 3 times function 7, and ID 0 is the constant 1 that pads the row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch, core
from sgct._base.basis import Axis, Basis, Term, compute_term_offsets, count_term_functions
from sgct._base.transforms import FeatureTransform, apply_transforms
from sgct._inspection.products import Products, find_unique_rows
from sgct._model.expansion import Expansion

type Quadrature = tuple[Floats, Floats]
"""The points and weights of a quadrature rule. The weights sum to 1."""

# Products that differ only in an axis group of at least this many functions are merged (empirical).
_MIN_MERGED_GROUP_SIZE = 31
_LOG_BREAKPOINT_COUNT = 200  # subdivides the range of a logarithmic transform; empirical
_MAX_EXPONENT = 700  # np.exp overflows above about 709


@dataclass(frozen=True, eq=False)
class Factors:
    """The factors of one column. They have consecutive IDs, starting at `first_id`."""

    first_id: int
    transforms: Sequence[FeatureTransform]  # all read column 0, since `evaluate` gets one column
    group_offsets: dict[Term, int]  # per axis group, its first row in `basis_coefficients`
    basis_coefficients: Any  # sparse, of shape (basis functions, factors)

    @property
    def id_slice(self) -> slice:
        return slice(self.first_id, self.first_id + self.basis_coefficients.shape[1])

    def evaluate(self, x: Floats) -> Floats:
        """Return the factors at the column values `x`, with shape (points, factors)."""
        point_count = len(x)
        group_indices, group_values = [], []
        for group, offset in self.group_offsets.items():
            indices, values = self._evaluate_group(group, x)
            group_indices.append(offset + indices)
            group_values.append(values)
        indices, values = np.vstack(group_indices).T, np.vstack(group_values).T
        # Every row of the design matrix stores the same number of entries.
        row_offsets = np.arange(point_count + 1) * indices.shape[1]
        design_matrix = sparse.csr_array(
            (values.ravel(), indices.ravel(), row_offsets),
            shape=(point_count, self.basis_coefficients.shape[0]),
        )
        return np.asarray((design_matrix @ self.basis_coefficients).toarray())

    def compute_uniform_quadrature(self, low: float, high: float) -> Quadrature:
        """Return a rule for the exact mean over [low, high] of any product of two factors.

        It is a Gauss-Legendre rule on each interval in which all factors are polynomials.
        """
        if low == high:
            return np.array([low]), np.ones(1)
        # The matrix is in CSC format, so `indices` lists the basis functions that the factors use.
        used_functions = np.unique(self.basis_coefficients.indices)
        breakpoints = []
        for group, offset in self.group_offsets.items():
            end = offset + count_term_functions(group)
            positions = used_functions[(used_functions >= offset) & (used_functions < end)] - offset
            for axis, indices in zip(group, _unravel_positions(positions, group), strict=True):
                breakpoints.append(self._find_breakpoints(axis, indices, low, high))
        edges = np.unique(np.concatenate(breakpoints))
        max_degree = max(sum(map(_get_degree, group)) for group in self.group_offsets)
        # n nodes are exact up to degree 2n - 1, and a product has at most degree 2 * max_degree.
        nodes, weights = np.polynomial.legendre.leggauss(max_degree + 1)
        half_widths = np.diff(edges)[:, None] / 2
        points = edges[:-1, None] + half_widths * (nodes + 1)
        return points.ravel(), (half_widths / (high - low) * weights).ravel()

    def _evaluate_group(self, group: Term, x: Floats) -> tuple[Integers, Floats]:
        """Return the indices and values of the functions of `group` whose support contains `x`.

        Both arrays have shape (supported functions, points).
        """
        point_count = len(x)
        indices, values = np.zeros((1, point_count), np.int64), np.ones((1, point_count))
        for axis in group:
            first_indices, axis_values = core.evaluate_axis(
                [self.transforms[axis.transform_index]],
                (axis._replace(transform_index=0),),
                RowBatch(x[:, None]),
            )
            axis_indices = first_indices + np.arange(len(axis_values))[:, None]
            # Form the tensor product with the preceding axes, with row-major indices.
            indices = (indices[:, None] * axis.size + axis_indices).reshape(-1, point_count)
            values = (values[:, None] * axis_values).reshape(-1, point_count)
        return indices, values

    def _find_breakpoints(
        self, axis: Axis, function_indices: Integers, low: float, high: float
    ) -> Floats:
        """Return the column values in [low, high] that delimit the polynomial pieces of `axis`.

        For a hierarchical basis, only the functions at `function_indices` are considered.
        """
        transform = self.transforms[axis.transform_index]
        transform_knots = np.array([transform.low, transform.high, *transform.x])
        if transform.logarithmic:
            # The functions are not polynomials, but are close to polynomials on short intervals.
            subdivision = np.linspace(transform.low, transform.high, _LOG_BREAKPOINT_COUNT)
            log_knots = np.append(transform_knots, subdivision)
            transform_knots = np.exp(log_knots.clip(max=_MAX_EXPONENT))
        x = np.unique(np.clip([low, high, *transform_knots], low, high))
        u = apply_transforms([transform], x[:, None], ExecutionOptions())[0]
        # Hierarchical function i has knots at the ends and the center of [i, i + 1] / axis.size.
        basis_knots = axis.knots or ((function_indices[:, None] + [0, 0.5, 1]) / axis.size).ravel()
        # Interpolating from u to x inverts the transform, which maps the knots to column values.
        return np.concatenate([x, np.interp([0, 1, *basis_knots], u, x)])


def factorize_expansion(expansion: Expansion) -> tuple[Products, dict[int, Factors]]:
    """Return `expansion` as a sum of products, and the factors of each column that it uses.

    Factor IDs ascend with the column index. Products that differ only in a large axis group are
    merged into one, whose factor is their weighted sum. This keeps the number of factors small even
    if a grid has thousands of knots.
    """
    (function_ids, coefficients), group_offsets = _to_basis_products(expansion)
    # Group 0 is the constant, with the column index -1.
    group_indices = np.array([0, *group_offsets.values()]).searchsorted(function_ids, "right") - 1
    columns = np.array([-1, *(column for column, _ in group_offsets)])[group_indices]
    group_sizes = np.array([1, *(count_term_functions(group) for _, group in group_offsets)])
    basis_count = int(group_sizes.sum())

    # Products that are equal outside the slot of their largest axis group get one new function in
    # that slot: a * f1 * g + b * f2 * g becomes h * g, with h = a * f1 + b * f2. The IDs of the new
    # functions start at `basis_count`.
    slot_sizes = group_sizes[group_indices]
    merged_rows = np.flatnonzero(slot_sizes.max(axis=1) >= _MIN_MERGED_GROUP_SIZE)
    merged_slots = merged_rows, slot_sizes[merged_rows].argmax(axis=1)
    summand_ids, summand_coefficients = function_ids[merged_slots], coefficients[merged_rows]
    function_ids[merged_slots] = -1 - columns[merged_slots]  # compare only the column in that slot
    _, sum_indices = find_unique_rows(function_ids[merged_rows])
    function_ids[merged_slots] = basis_count + sum_indices
    # The k rows of one sum are now identical. Each gets 1 / k, which `merge_duplicates` adds to 1.
    coefficients[merged_rows] = 1 / np.bincount(sum_indices)[sum_indices]

    # The functions in use become the factors, sorted by (column, function ID). That pair is
    # encoded as one integer key. The key 0 is prepended so that the constant has the factor ID 0.
    id_count = basis_count + len(merged_rows)
    keys, inverse = np.unique(
        np.append(0, (columns + 1) * id_count + function_ids), return_inverse=True
    )
    factor_ids = inverse[1:].reshape(function_ids.shape)
    # Column i of this matrix expresses function i in the basis functions: a unit vector for a basis
    # function, and the summands' coefficients for a sum. Only the factors' columns are kept.
    basis_ids = np.arange(basis_count)
    entries = np.append(np.ones(basis_count), summand_coefficients)
    coordinates = np.append(basis_ids, summand_ids), np.append(basis_ids, basis_count + sum_indices)
    basis_coefficients = sparse.csc_array((entries, coordinates), shape=(basis_count, id_count))
    basis_coefficients = basis_coefficients[:, keys % id_count]

    # Split the factors by column of X. The keys of one column form a contiguous range.
    transforms = [transform._replace(column=0) for transform in expansion.transforms]
    offsets_by_column: dict[int, dict[Term, int]] = {}
    for (column, group), offset in group_offsets.items():
        offsets_by_column.setdefault(column, {})[group] = offset
    factors = {}
    for column in sorted(offsets_by_column):
        start, end = keys.searchsorted([(column + 1) * id_count, (column + 2) * id_count]).tolist()
        factors[column] = Factors(
            start, transforms, offsets_by_column[column], basis_coefficients[:, start:end]
        )
    return Products(factor_ids, coefficients).merge_duplicates(), factors


def _to_basis_products(expansion: Expansion) -> tuple[Products, dict[tuple[int, Term], int]]:
    """Return products of basis function IDs, and the first ID of each (column, axis group).

    The result has at least one product: the zero function becomes a constant with coefficient 0.
    """
    order = np.flatnonzero(expansion.coefficients)
    if not len(order):
        return Products(np.zeros((1, 1), np.int64), np.zeros(1)), {}
    order = order[expansion.positions[order].argsort()]
    positions, term_offsets = expansion.positions[order], compute_term_offsets(expansion.terms)
    # Each nonzero coefficient gives one product. `row_offsets` delimits the rows of each term.
    row_offsets = positions.searchsorted(term_offsets).tolist()
    slot_count = max([1, *map(len, expansion.terms)])
    function_ids = np.zeros((len(order), slot_count), np.int64)
    group_offsets: dict[tuple[int, Term], int] = {}
    next_id = 1
    for term_index, term in enumerate(expansion.terms):
        start, end = row_offsets[term_index : term_index + 2]
        if start == end or not term:  # the rows of the constant term () keep the ID 0
            continue
        axis_indices = _unravel_positions(positions[start:end] - term_offsets[term_index], term)
        # Per column: its axis group, and the row-major index of each function in that group.
        groups: dict[int, tuple[Term, Any]] = {}
        for axis, indices in zip(term, axis_indices, strict=True):
            column = expansion.transforms[axis.transform_index].column
            group, flat_indices = groups.get(column, ((), 0))
            groups[column] = (*group, axis), flat_indices * axis.size + indices
        for slot, (column, (group, flat_indices)) in enumerate(sorted(groups.items())):
            if (column, group) not in group_offsets:
                group_offsets[column, group] = next_id
                next_id += count_term_functions(group)
            function_ids[start:end, slot] = group_offsets[column, group] + flat_indices
    return Products(function_ids, expansion.coefficients[order]), group_offsets


def _unravel_positions(positions: Integers, term: Term) -> list[Integers]:
    """Return the index on each axis of `term`. `np.unravel_index` supports only 64 axes."""
    axis_indices = []
    for axis in reversed(term):
        positions, indices = np.divmod(positions, axis.size)
        axis_indices.append(indices)
    return axis_indices[::-1]


def _get_degree(axis: Axis) -> int:
    """Return the polynomial degree of the functions of `axis` between their knots."""
    match axis.basis:
        case Basis.LEGENDRE:
            return axis.level
        case Basis.PARABOLA:
            return 2
        case _:
            return 1
