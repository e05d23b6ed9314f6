"""Compute the Gram matrix of the component grids' leave-one-out values.

A *component grid* is one of the full grids that the combination technique sums, and is identified
by its *term* (its basis). The *sample* is the bounded subset of the rows that is kept in memory.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats, RowBatch, core
from sgct._base.basis import Term
from sgct._combination.component_solver import ComponentSolver


class LeaveOneOutCache:
    """Evaluates each grid at each row of the sample, as if it had been fitted without that row.

    For independent rows, the values follow from the leverages. For rows in groups or blocks, the
    grids are solved again without each fold, and the values are the out-of-fold predictions.
    """

    def __init__(self, component_solver: ComponentSolver) -> None:
        self._component_solver = component_solver
        sample, folds = component_solver.data.sample, component_solver.data.folds
        self._has_independent_rows = folds.group_ids is None
        # Independent rows form one batch. Otherwise, batch k holds the validation rows of fold k.
        self._batches = (
            [sample]
            if self._has_independent_rows
            else [
                sample.take(folds.split_indices(fold_index)[1]) for fold_index in range(folds.count)
            ]
        )
        self._row_weights = np.concatenate([batch.row_weights for batch in self._batches])
        self.row_count = len(self._row_weights)
        self._cached_regularization: float | None = None

    def compute_products(
        self, terms: Sequence[Term], regularization: float, options: ExecutionOptions
    ) -> Floats:
        """Return [F y]' W [F y], of shape (grids + 1, grids + 1).

        F holds the leave-one-out values of the grids in `terms`, y the targets, and W the row
        weights, normalized to sum to 1.
        """
        if regularization == self._cached_regularization:
            return self._compute_products_incrementally(terms, regularization, options)
        grids = core.ComponentGrids(self._component_solver.transforms, terms)
        first_products, *other_products = (
            grids.compute_value_products(batch, coefficients, leverages, options)
            for batch, coefficients, leverages in self._solve_batches(
                terms, regularization, options
            )
        )
        products = sum(other_products, first_products)
        products /= self._row_weights.sum()
        return products

    def enable_value_cache(self, regularization: float) -> None:
        """Cache the values for `regularization` from now on, and discard those for any other.

        `compute_products` then evaluates only new grids, but stores one value per grid and row.
        """
        if regularization == self._cached_regularization:
            return
        self._cached_regularization = regularization
        self._sqrt_weights = np.sqrt(self._row_weights / self._row_weights.sum())
        targets = np.concatenate([batch.targets for batch in self._batches])
        # Each block has the shape (vectors, rows) and is scaled by `_sqrt_weights`. `_products`
        # is the Gram matrix of all vectors: the target at index 0, a grid at `_term_indices`.
        self._value_blocks = [(targets * self._sqrt_weights)[None]]
        self._products = self._value_blocks[0] @ self._value_blocks[0].T
        self._term_indices: dict[Term, int] = {}

    def _compute_products_incrementally(
        self, terms: Sequence[Term], regularization: float, options: ExecutionOptions
    ) -> Floats:
        """Add the uncached grids to the Gram matrix, and return its submatrix for `terms`."""
        new_terms = [term for term in dict.fromkeys(terms) if term not in self._term_indices]
        if new_terms:
            grids = core.ComponentGrids(self._component_solver.transforms, new_terms)
            batch_values = [
                grids.predict(batch, coefficients, leverages, options)
                for batch, coefficients, leverages in self._solve_batches(
                    new_terms, regularization, options
                )
            ]
            values = batch_values[0] if len(batch_values) == 1 else np.hstack(batch_values)
            values *= self._sqrt_weights
            cross_products = np.vstack(
                [core.compute_dot_products(block, values, options) for block in self._value_blocks]
            )
            new_products = core.compute_dot_products(values, values, options)
            self._term_indices.update(
                {term: index for index, term in enumerate(new_terms, len(self._products))}
            )
            self._products = np.block(
                [[self._products, cross_products], [cross_products.T, new_products]]
            )
            self._value_blocks.append(values)
        # The target is at index 0 of `_products`, but comes last in the result.
        indices = [*map(self._term_indices.__getitem__, terms), 0]
        return np.asarray(self._products[np.ix_(indices, indices)])

    def _solve_batches(
        self, terms: Sequence[Term], regularization: float, options: ExecutionOptions
    ) -> Iterator[tuple[RowBatch, Floats, Floats]]:
        """Yield each batch, with the coefficients and leverage tables that give its values."""
        for fold_index, batch in enumerate(self._batches):
            solver = self._component_solver
            if not self._has_independent_rows:
                solver = solver.get_fold_solver(fold_index)
            coefficients, leverages = solver.solve(
                terms, regularization, options, with_leverages=self._has_independent_rows
            )
            yield batch, coefficients, leverages
