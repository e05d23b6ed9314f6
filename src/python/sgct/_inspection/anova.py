"""The closed-form ANOVA decomposition of an expansion whose columns are independent.

The expansion is stored as `Products`, a weighted sum of products. A *factor* is a function of one
column, and a *product* multiplies at most one factor per column. Each factor has an integer ID. IDs
ascend with the column index, and ID 0 is the constant 1. `factor_ids` has one row per product, and
each position in a row is a *slot*. Unused slots are padded with ID 0, so a slot does not correspond
to a fixed column. For example, 2 f1(x0) f4(x2) + 5 f3(x1) is

    factor_ids = [[1, 4], [0, 3]]    coefficients = [2, 5]

The *ANOVA component* of a subset of the columns is the part of the function that depends on exactly
those columns. A *Sobol index* is a fraction of the function's variance: that of the component of
one column (first order), of a pair (second order), or of all components that include a column
(total). `compute_indices` and `IndexArrays` refer to Sobol indices. All other names that end in
`_indices` are array indices.

Every factor is split into its projection on the *reference function* of its column and a residual
that is orthogonal to it. Products whose residuals lie in different subsets of the columns are then
orthogonal, and the mean square of each subset follows from 1-D Gram matrices.

The reference function is the constant, which makes those subsets the ANOVA components. The
exception is a column that all products use, as with a zero boundary. Its reference function is its
most frequent factor, because the constant would split each product into 2^columns parts.

In *orthogonalized products*, a nonzero ID denotes the residual of that factor, and every column
without an ID holds its reference function. Their rows are sorted, so the padding comes first.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from sgct._base.backend import Floats, Integers
from sgct._inspection.factors import Factors, Quadrature, factorize_expansion
from sgct._inspection.products import (
    Products,
    compute_quadratic_form,
    find_unique_rows,
    split_into_chunks,
)
from sgct._model.expansion import Expansion

type IndexArrays = tuple[Floats, Floats, Floats]
"""First-order (columns,), total (columns,) and second-order (columns, columns) Sobol indices."""

_RELATIVE_ROUNDING_ERROR = 1e-14  # empirical; about 45 times the float64 machine epsilon


class _FactorSplit(NamedTuple):
    """The split of every factor into `projection * reference function + residual`."""

    projections: Floats  # by factor ID
    residual_means: Floats  # by factor ID
    gram_matrices: dict[int, Floats]  # by column: the mean of the product of each two residuals
    # These two are keyed by the columns whose reference function is not the constant.
    reference_ids: dict[int, int]
    reference_means: dict[int, float]


class Anova:
    """The ANOVA decomposition of the function `scale * expansion`.

    `compute_quadrature(column, factors)` defines the distribution of each column: it returns the
    points and weights over which the column's factors are averaged.
    """

    def __init__(
        self,
        expansion: Expansion,
        column_count: int,
        compute_quadrature: Callable[[int, Factors], Quadrature],
        scale: float = 1.0,
    ) -> None:
        self._column_count = column_count
        self._scale = scale
        self._products, self._factors = factorize_expansion(expansion)
        self._quadratures: dict[int, Quadrature] = {}
        means, columns = [np.ones(1)], [-1]
        for column, factors in self._factors.items():
            self._quadratures[column] = compute_quadrature(column, factors)
            means.append(_compute_means(factors, *self._quadratures[column]))
            columns += [column] * len(means[-1])
        # Both are indexed by factor ID. The constant, ID 0, has mean 1 and column index -1.
        self._factor_means = np.concatenate(means)
        self._factor_columns = np.array(columns)

    def compute_effect(self, columns: Sequence[int], values: Sequence[Floats]) -> Floats:
        """Evaluate the component of one or two `columns` on the grid of their encoded `values`."""
        shape = [len(x) for x in values]
        if 0 in shape or not set(columns) <= self._factors.keys():
            return np.zeros(shape)
        factor_ids, coefficients = self._average_out_other_columns(columns)
        factor_values = []
        for column, x, ids in zip(columns, values, factor_ids.T, strict=True):
            factors = self._factors[column]
            centered = factors.evaluate(x) - self._factor_means[factors.id_slice]
            factor_values.append(centered[:, ids - factors.first_id])
        if len(columns) == 1:
            effect = factor_values[0] @ coefficients
        else:
            effect = (factor_values[0] * coefficients) @ factor_values[1].T
        return np.asarray(self._scale * effect)

    def compute_indices(self) -> IndexArrays:
        """Return the Sobol indices, or zeros if the function is constant."""
        first_order = np.zeros(self._column_count)
        second_order = np.zeros((self._column_count, self._column_count))
        variance, total_variances = self._compute_variances()
        if not variance:
            return first_order, np.zeros(self._column_count), second_order
        for column in self._factors:
            first_order[column] = self._compute_component_variance([column]) / variance
        subsets, _ = find_unique_rows(self._factor_columns[self._products.factor_ids])
        pairs = {
            pair
            for subset in subsets.tolist()
            for pair in combinations(subset, 2)
            if min(pair) >= 0
        }
        for j, k in pairs:
            pair_variance = self._compute_component_variance([j, k])
            second_order[j, k] = second_order[k, j] = pair_variance / variance
        return first_order, (total_variances / variance).clip(0, 1), second_order

    @cached_property
    def _covariances(self) -> dict[int, Floats]:
        """The covariance matrix of the factors of each column."""
        return {
            column: _compute_covariance(
                factors, self._factor_means[factors.id_slice], *self._quadratures[column]
            )
            for column, factors in self._factors.items()
        }

    @cached_property
    def _product_indices_by_column(self) -> dict[int, Integers]:
        """For each column, the ascending row indices of the products that have a factor in it."""
        slot_columns = self._factor_columns[self._products.factor_ids]  # (products, slots)
        slot_count = slot_columns.shape[1]
        # `order`, of shape (products * slots,), lists the flat indices of the slots by column, and
        # order[offsets[j] : offsets[j + 1]] are those of column j. A flat index is
        # product index * slot_count + slot.
        order = slot_columns.argsort(axis=None, kind="stable")
        offsets = slot_columns.ravel()[order].searchsorted(np.arange(self._column_count + 1))
        return {j: order[offsets[j] : offsets[j + 1]] // slot_count for j in self._factors}

    def _average_out_other_columns(self, kept_columns: Sequence[int]) -> Products:
        """Average the products that use all of one or two `kept_columns` over all other columns.

        Slot i of the result holds the factor of `kept_columns[i]`. With its factors centered, the
        result is the ANOVA component of `kept_columns`.
        """
        product_indices = self._product_indices_by_column[kept_columns[0]]
        if len(kept_columns) == 2:
            product_indices = np.intersect1d(
                product_indices,
                self._product_indices_by_column[kept_columns[1]],
                assume_unique=True,
            )
        factor_ids = self._products.factor_ids[product_indices]
        means, slot_columns = self._factor_means[factor_ids], self._factor_columns[factor_ids]
        masks = [slot_columns == column for column in kept_columns]
        means[masks[0] | masks[-1]] = 1  # the kept factors are not averaged
        coefficients = self._products.coefficients[product_indices] * means.prod(axis=1)
        remaining_ids = np.column_stack([factor_ids[mask] for mask in masks])
        return Products(remaining_ids, coefficients).merge_duplicates()

    def _compute_component_variance(self, columns: Sequence[int]) -> float:
        """Return the variance of the ANOVA component of one or two `columns`."""
        # Using covariances as the Gram matrices centers the factors.
        products = self._average_out_other_columns(columns)
        return self._compute_mean_square(products, columns, self._covariances)

    def _compute_variances(self) -> tuple[float, Floats]:
        """Return the function's variance, and the total-effect variance of each column."""
        split = self._split_factors()
        orthogonalized_products = _orthogonalize(
            self._products, split.projections, list(split.reference_ids.values())
        )
        subsets, mean_squares = self._compute_subset_mean_squares(
            orthogonalized_products, split.gram_matrices
        )
        return (
            self._compute_function_variance(orthogonalized_products, split, subsets, mean_squares),
            self._compute_total_variances(orthogonalized_products, split, subsets, mean_squares),
        )

    def _split_factors(self) -> _FactorSplit:
        """Project every factor on the reference function of its column."""
        # With the constant as reference, a factor's projection coefficient is its mean, its
        # residual has mean 0, and the Gram matrix of the residuals is the covariance matrix.
        projections = self._factor_means.copy()
        residual_means = np.zeros(len(self._factor_means))
        residual_means[0] = 1
        gram_matrices = dict(self._covariances)

        # The other reference functions are normalized to a mean square of 1.
        reference_ids = self._select_reference_factors()
        reference_means = {}
        for column, reference_id in reference_ids.items():
            ids = self._factors[column].id_slice
            reference_index = reference_id - ids.start
            means = self._factor_means[ids]
            factor_gram = gram_matrices[column] + np.outer(means, means)
            # If the reference factor is zero at all quadrature points, an infinite norm makes the
            # projections 0 instead of NaN.
            norm = np.sqrt(factor_gram[reference_index, reference_index]) or np.inf
            projections[ids] = factor_gram[reference_index] / norm
            gram_matrices[column] = factor_gram - np.outer(projections[ids], projections[ids])
            reference_means[column] = self._factor_means[reference_id] / norm
            residual_means[ids] = means - projections[ids] * reference_means[column]
        return _FactorSplit(
            projections, residual_means, gram_matrices, reference_ids, reference_means
        )

    def _compute_function_variance(
        self,
        orthogonalized_products: Products,
        split: _FactorSplit,
        subsets: Integers,
        mean_squares: Floats,
    ) -> float:
        """Return the variance of the function, or 0 if it is within rounding error.

        `subsets` and `mean_squares` are the result of `_compute_subset_mean_squares`.
        """
        product_means = self._factor_means[self._products.factor_ids].prod(axis=1)
        mean = self._products.coefficients @ product_means

        # Products can cancel each other, so the rounding error scales with the sum of their
        # individual mean squares, `magnitude`, and not with the variance.
        factor_ids, coefficients = orthogonalized_products
        residual_mean_squares = np.concatenate(  # by factor ID
            [[1], *(split.gram_matrices[column].diagonal() for column in self._factors)]
        )
        product_mean_squares = coefficients**2 * residual_mean_squares[factor_ids].prod(axis=1)
        if split.reference_ids:
            variance = mean_squares.sum() - mean**2
            magnitude = product_mean_squares.sum()
        else:
            # The component of the empty subset is the mean, so omitting it avoids cancellation.
            # Padding comes first in a row, so a row is empty exactly if its last slot is padding.
            is_nonempty_subset = subsets[:, -1] >= 0
            has_residual = factor_ids[:, -1] > 0
            variance = mean_squares[is_nonempty_subset].sum()
            magnitude = product_mean_squares[has_residual].sum()
        tolerance = _RELATIVE_ROUNDING_ERROR * magnitude + (_RELATIVE_ROUNDING_ERROR * mean) ** 2
        return float(variance) if variance > tolerance else 0.0

    def _compute_total_variances(
        self,
        orthogonalized_products: Products,
        split: _FactorSplit,
        subsets: Integers,
        mean_squares: Floats,
    ) -> Floats:
        """Return the total-effect variance of each column, with shape (columns,).

        It is the sum of the `mean_squares` of the `subsets` that contain the column. For a column
        whose reference function is not the constant, it is instead the decrease in the function's
        mean square when that column is averaged out.
        """
        # The extra entry receives the padding index -1.
        total_variances = np.zeros(self._column_count + 1)
        np.add.at(total_variances, subsets, mean_squares[:, None])
        for column in split.reference_ids:
            averaged = self._average_out_column(orthogonalized_products, split, column)
            _, averaged_mean_squares = self._compute_subset_mean_squares(
                averaged, split.gram_matrices
            )
            total_variances[column] = mean_squares.sum() - averaged_mean_squares.sum()
        return total_variances[:-1]

    def _select_reference_factors(self) -> dict[int, int]:
        """Return the ID of the most frequent factor of each column that all products use."""
        frequencies = np.bincount(self._products.factor_ids.ravel())
        return {
            column: factors.first_id + int(frequencies[factors.id_slice].argmax())
            for column, factors in self._factors.items()
            if len(self._product_indices_by_column[column]) == len(self._products.factor_ids)
        }

    def _average_out_column(
        self, orthogonalized_products: Products, split: _FactorSplit, column: int
    ) -> Products:
        """Replace the function of `column` in each of `orthogonalized_products` by its mean.

        A product without a residual in `column` has the reference function there.
        """
        factor_ids, coefficients = orthogonalized_products
        is_in_column = self._factor_columns[factor_ids] == column
        means = np.where(is_in_column, split.residual_means[factor_ids], 0).sum(axis=1)
        means = np.where(is_in_column.any(axis=1), means, split.reference_means[column])
        # The mean moves into the coefficient, and the residual's slot becomes padding (ID 0).
        # `compact_rows` sorts that padding to the front, so that equal products have equal rows.
        averaged = Products(np.where(is_in_column, 0, factor_ids), coefficients * means)
        return averaged.compact_rows().merge_duplicates()

    def _compute_subset_mean_squares(
        self, products: Products, gram_matrices: dict[int, Floats]
    ) -> tuple[Integers, Floats]:
        """Group `products`, whose rows must be sorted, by the subset of columns that they use.

        Return the subsets, as rows of column indices that are left-padded with -1, and the mean
        square of the sum of each group. Their shapes are (subsets, slots) and (subsets,).
        """
        subsets, subset_indices = find_unique_rows(self._factor_columns[products.factor_ids])
        order = subset_indices.argsort()
        offsets = subset_indices[order].searchsorted(np.arange(len(subsets) + 1)).tolist()
        factor_ids, coefficients = products.factor_ids[order], products.coefficients[order]
        mean_squares = []
        for subset, (start, end) in zip(subsets.tolist(), pairwise(offsets), strict=True):
            padding_count = subset.count(-1)
            group = Products(factor_ids[start:end, padding_count:], coefficients[start:end])
            columns = subset[padding_count:]
            mean_squares.append(self._compute_mean_square(group, columns, gram_matrices))
        return subsets, np.array(mean_squares)

    def _compute_mean_square(
        self, products: Products, columns: Sequence[int], gram_matrices: dict[int, Floats]
    ) -> float:
        """Return the mean square of `products`, whose slot i holds a factor of `columns[i]`."""
        first_ids = np.array([self._factors[column].first_id for column in columns], np.int64)
        mean_square = compute_quadratic_form(
            products.factor_ids - first_ids,
            products.coefficients,
            [gram_matrices[column] for column in columns],
        )
        return max(mean_square, 0.0)


def _compute_means(factors: Factors, points: Floats, weights: Floats) -> Floats:
    """Return each factor's mean. Shifting by its first value makes it exact for a constant."""
    shift = factors.evaluate(points[:1])[0]
    shifted_means = sum(
        weights[chunk] @ (factors.evaluate(points[chunk]) - shift)
        for chunk in split_into_chunks(len(points), len(shift))
    )
    return np.asarray(shift + shifted_means)


def _compute_covariance(factors: Factors, means: Floats, points: Floats, weights: Floats) -> Floats:
    """Return the covariance matrix of `factors` under the quadrature `points` and `weights`."""
    covariance = np.zeros((len(means), len(means)))
    for chunk in split_into_chunks(len(points), len(means)):
        centered = (factors.evaluate(points[chunk]) - means) * np.sqrt(weights[chunk, None])
        covariance += centered.T @ centered
    return covariance


def _orthogonalize(products: Products, projections: Floats, reference_ids: list[int]) -> Products:
    """Substitute `projections[id] * reference + residual` for each factor, and expand the products.

    In the result, a factor ID denotes the factor's residual, and a reference function has ID 0.
    Each row is sorted, so its padding comes first and its residuals are in column order.
    `reference_ids` are the factors that define the reference functions other than the constant.
    """
    # Such a factor has no residual: it is its norm, which is its projection, times the reference.
    is_reference = np.isin(products.factor_ids, reference_ids)
    reference_norms = np.where(is_reference, projections[products.factor_ids], 1).prod(axis=1)
    expanded = Products(
        np.where(is_reference, 0, products.factor_ids), products.coefficients * reference_norms
    ).compact_rows()
    # Invariant: every row is sorted, the IDs before `slot` denote residuals, and the others still
    # denote whole factors. A product with a factor in `slot` becomes two: its existing row stands
    # for the residual part, and a copy with ID 0 in `slot` is appended for the projection part.
    for slot in range(expanded.factor_ids.shape[1]):
        product_indices = np.flatnonzero(expanded.factor_ids[:, slot])
        factor_ids = expanded.factor_ids[product_indices]
        coefficients = expanded.coefficients[product_indices] * projections[factor_ids[:, slot]]
        factor_ids[:, slot] = 0
        # Sorting moves the new 0 to the front, which shifts only the IDs before `slot`. Equal
        # products then have equal rows, and merging them in every iteration limits the row count.
        factor_ids.sort(axis=1)
        expanded = Products(
            np.vstack([expanded.factor_ids, factor_ids]),
            np.append(expanded.coefficients, coefficients),
        ).merge_duplicates()
    return expanded
