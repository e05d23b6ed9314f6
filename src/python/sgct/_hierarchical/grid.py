"""Fit and refine a sparse grid of hierarchical hat functions by ridge regression.

A *point* identifies one basis function by its (dimension, level, index) triples; see `Point`.
A *subspace* holds all points with the same levels, and a *term* is the basis of one subspace.
A function's *position* is its index among the functions of all terms, concatenated.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch, core
from sgct._base.basis import Axis, Basis, Term, compute_term_offsets
from sgct._base.size_limits import MAX_FUNCTIONS, check_limit
from sgct._base.transforms import FeatureTransform
from sgct._hierarchical.points import Point, iter_children, iter_parents
from sgct._model.expansion import Expansion
from sgct._preprocessing.training_data import TrainingData
from sgct._training.context import FitContext, IterationMetrics
from sgct._training.equations import NormalEquations, assemble_normal_equations
from sgct._training.ridge_search import compute_gcv_error, search_regularization

type _Subspace = tuple[tuple[int, int], ...]
"""The sorted pairs (dimension, level) of the dimensions above level 1."""

# Generalized cross-validation counts each degree of freedom this many times, because a basis
# function that was selected by the residuals fits more noise than a fixed one.
_GCV_INFLATION = 2.0


class HierarchicalGrid:
    """A growing set of grid points, and the normal equations of their basis functions.

    Every pass covers all rows of `data`, not only the sample, so the solution is exact for any
    number of rows.
    """

    def __init__(
        self,
        data: TrainingData,
        transforms: Sequence[FeatureTransform],
        boundary: str,
        context: FitContext,
    ) -> None:
        self._data = data
        self._transforms = transforms
        self._boundary = boundary
        self._context = context
        self.points: dict[Point, None] = {}  # an ordered set, in the order of the equations
        self._equations = NormalEquations(np.empty(0), np.empty(0))
        self._target_square_sum = float(data.sum_chunks(_sum_squared_targets, context.options)[0])

    def add_points(self, points: Iterable[Point]) -> None:
        """Append `points` to the grid, and assemble only their rows of the normal equations."""
        first_new = len(self.points)
        self.points.update(dict.fromkeys(points))
        remedy = "Lower level or max_points."
        check_limit("The grid", len(self.points), "points", MAX_FUNCTIONS, remedy)
        terms, positions = self._compute_layout(self.points)
        reducer = partial(
            assemble_normal_equations, self._transforms, terms, positions, first_new=first_new
        )
        self._equations = self._equations.append_functions(
            self._data.sum_chunks(reducer, self._context.options)
        )

    def solve(
        self, regularization: float, needs_error_estimate: bool
    ) -> tuple[IterationMetrics, Expansion]:
        """Solve the normal equations with the penalty `regularization` * I.

        Return the metrics and the fitted function. The estimated error is from generalized
        cross-validation if `needs_error_estimate` is set, and otherwise NaN.
        """
        data, options, point_count = self._data, self._context.options, len(self.points)
        rhs = self._equations.rhs
        ridges = np.full(point_count, regularization * data.total_weight)
        factor = self._equations.factorize(ridges, options)
        coefficients = factor.solve(rhs, options)
        # The normal equations give the residual sum of squares without another pass.
        explained_square_sum = float(coefficients @ (rhs + factor.ridges * coefficients))
        training_error = max(self._target_square_sum - explained_square_sum, 0) / data.total_weight
        test_error = math.nan
        if needs_error_estimate:
            inflation = _GCV_INFLATION * data.folds.variance_inflation
            degrees_of_freedom = inflation * factor.compute_degrees_of_freedom(options).sum()
            test_error = compute_gcv_error(training_error, degrees_of_freedom, data.row_count)
        expansion = Expansion(self._transforms, *self._compute_layout(self.points), coefficients)
        return IterationMetrics(point_count, training_error, test_error), expansion

    def solve_without_rows(
        self, rows: RowBatch, expansion: Expansion, regularization: float
    ) -> tuple[Expansion, core.RidgeFactor]:
        """Refit `expansion` with the contribution of `rows` subtracted from the normal equations.

        `expansion` is a result of `solve`, possibly from before more points were added. Also return
        the factorization of the remaining equations.
        """
        options = self._context.untimed_options
        excluded_equations = assemble_normal_equations(
            expansion.transforms, expansion.terms, expansion.positions, rows, options
        )
        equations = self._equations.subtract_rows(excluded_equations)
        ridges = np.full(len(expansion.positions), regularization * self._data.total_weight)
        factor = equations.factorize(ridges, options)
        return replace(expansion, coefficients=factor.solve(equations.rhs, options)), factor

    def search_regularization(self, initial_regularization: float) -> float:
        """Return the local minimizer of the estimated error, searched in factors of 10."""

        def estimate_test_error(regularization: float) -> float:
            metrics, _ = self.solve(regularization, needs_error_estimate=True)
            return metrics.estimated_error

        return search_regularization(estimate_test_error, initial_regularization)

    def select_local_points(self, expansion: Expansion, refine_count: int) -> list[Point]:
        """Return the points that `refinement="local"` adds, ancestors before their descendants.

        Among the points that lack a child, take the `refine_count` with the largest error
        |coefficient * sum(phi * residual^2)| under `expansion`, where phi is the point's basis
        function. The result holds their missing children, and the missing ancestors of those.
        """
        squared_residual_sums = self._sum_residuals(expansion, self.points, power=2)[:, 0]
        errors = np.abs(expansion.coefficients * squared_residual_sums)
        points = list(self.points)
        new_points: dict[Point, None] = {}

        def add_with_ancestors(point: Point) -> None:
            if point not in self.points and point not in new_points:
                for parent in iter_parents(point):
                    add_with_ancestors(parent)
                new_points[point] = None

        remaining_count = refine_count
        for index in np.argsort(-errors, kind="stable"):
            children = iter_children(points[index], len(self._transforms))
            missing_children = [child for child in children if child not in self.points]
            for child in missing_children:
                add_with_ancestors(child)
            if missing_children:
                remaining_count -= 1
            if remaining_count == 0:
                break
        return list(new_points)

    def select_local_dimension_points(self, expansion: Expansion, refine_count: int) -> list[Point]:
        """Return the up to `refine_count` points that `refinement="local_dimension"` adds.

        A candidate is a missing child whose parents all exist, and whose support has a row weight
        of at least the number of dimensions. Candidates are ranked by |sum(phi * residual)| under
        `expansion`, where phi is their basis function. That sum estimates their coefficient.
        """
        dimension_count = len(self._transforms)
        children = dict.fromkeys(
            child for point in self.points for child in iter_children(point, dimension_count)
        )
        candidates = [
            child
            for child in children
            if child not in self.points
            and all(parent in self.points for parent in iter_parents(child))
        ]
        if not candidates:
            return []
        residual_sums, support_weights = self._sum_residuals(expansion, candidates, power=1).T
        ranking = np.argsort(-np.abs(residual_sums), kind="stable")
        has_enough_rows = support_weights[ranking] > dimension_count - 1e-6  # >= up to rounding
        return [candidates[index] for index in ranking[has_enough_rows][:refine_count]]

    def _sum_residuals(self, expansion: Expansion, points: Iterable[Point], power: int) -> Floats:
        """Apply `_sum_chunk_residuals` to all rows, for the basis functions of `points`."""
        reducer = partial(_sum_chunk_residuals, expansion, *self._compute_layout(points), power)
        return self._data.sum_chunks(reducer, self._context.options)

    def _compute_layout(self, points: Iterable[Point]) -> tuple[list[Term], Integers]:
        """Return the `terms` and `positions` that describe `points` in an `Expansion`.

        There is one term per subspace, in the order of first occurrence.
        """
        subspace_indices: dict[_Subspace, int] = {}
        term_indices, indices_in_term = [], []
        for point in points:
            # Each axis has 2^(level - 1) hats, so its index takes level - 1 bits.
            row_major_index = 0
            for _, level, index in point:
                row_major_index = (row_major_index << (level - 1)) + index
            subspace = tuple([hat[:2] for hat in point])
            term_indices.append(subspace_indices.setdefault(subspace, len(subspace_indices)))
            indices_in_term.append(row_major_index)
        terms = [
            _create_term(subspace, len(self._transforms), self._boundary)
            for subspace in subspace_indices
        ]
        return terms, compute_term_offsets(terms)[term_indices] + indices_in_term


def _create_term(subspace: _Subspace, dimension_count: int, boundary: str) -> Term:
    """Return the term of `subspace`. A linear boundary omits the constant axes of level 1."""
    if boundary == "linear":
        return tuple([Axis(j, Basis.HAT_LINEAR, level) for j, level in subspace])
    levels = dict(subspace)
    return tuple([Axis(j, Basis.HAT_ZERO, levels.get(j, 1)) for j in range(dimension_count)])


def _sum_squared_targets(rows: RowBatch, _: ExecutionOptions) -> Floats:
    """Return the weighted sum of the squared targets, of shape (1,). This is a chunk reducer."""
    return np.array([rows.row_weights @ rows.targets**2])


def _sum_chunk_residuals(
    expansion: Expansion,
    terms: Sequence[Term],
    positions: Integers,
    power: int,
    rows: RowBatch,
    options: ExecutionOptions,
) -> Floats:
    """Return two sums over `rows` per basis function phi. This is a chunk reducer.

    The shape is (positions, 2). Column 0 is the weighted sum of phi * residual^`power`, with the
    residuals of `expansion`. Column 1 is the total weight of the rows in the support of phi.
    """
    residuals = rows.targets - expansion.predict(rows.X, options)
    # True is `use_support`, which selects the support weight for column 1.
    sums = core.compute_function_sums(
        expansion.transforms, terms, True, rows._replace(targets=residuals**power), options
    )
    return sums[positions]
