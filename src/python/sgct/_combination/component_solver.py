"""Solve the ridge regression of each component grid independently, and cache the results.

A *component grid* is one of the full grids that the combination technique sums. Its *term* is its
tensor-product basis. The *sample* is the bounded subset of the rows that is kept in memory.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats, RowBatch, core
from sgct._base.basis import Term, compute_term_offsets
from sgct._base.size_limits import MAX_GRID_BYTES, check_limit
from sgct._base.transforms import FeatureTransform
from sgct._preprocessing.training_data import TrainingData

type ComponentSolution = tuple[Floats, Floats]
"""The (coefficients, leverage tables) of one or more grids, each concatenated over the grids.

The core computes the leverage of a training row on a grid from that grid's table.
"""

NO_LEVERAGES = np.empty(0)


class ComponentSolver:
    """Fits component grids to `data`. A grid is identified by its term.

    The moments (normal equations) of a grid are assembled once, and solved once per value of the
    regularization. `penalty` is "gradient" or "identity".
    """

    def __init__(
        self, data: TrainingData, transforms: Sequence[FeatureTransform], penalty: str
    ) -> None:
        self.data = data
        self.transforms = transforms
        self._penalty = penalty
        self._moments: dict[Term, Floats] = {}
        self._solutions: dict[tuple[Term, float], ComponentSolution] = {}
        self._fold_solvers: dict[int, ComponentSolver] = {}

    def get_fold_solver(self, fold_index: int) -> ComponentSolver:
        """Return the cached solver for the sample without the validation rows of `fold_index`."""
        if fold_index not in self._fold_solvers:
            training_indices, _ = self.data.folds.split_indices(fold_index)
            self._fold_solvers[fold_index] = self.create_solver(self.data.take(training_indices))
        return self._fold_solvers[fold_index]

    def create_solver(self, data: TrainingData) -> ComponentSolver:
        """Return a solver for `data` with the same transforms and penalty, and empty caches."""
        return ComponentSolver(data, self.transforms, self._penalty)

    def solve(
        self,
        terms: Sequence[Term],
        regularization: float,
        options: ExecutionOptions,
        *,
        with_leverages: bool = False,
    ) -> ComponentSolution:
        """Return the solution of the grids in `terms`, solving only those that are not cached.

        The leverage tables are `NO_LEVERAGES` unless `with_leverages` is set.
        """
        # A cached solution without its leverage table is solved again if that table is needed.
        unsolved_terms = [
            term
            for term in dict.fromkeys(terms)
            if (cached := self._solutions.get((term, regularization))) is None
            or (with_leverages and not len(cached[1]))
        ]
        if unsolved_terms:
            grids = core.ComponentGrids(self.transforms, unsolved_terms)
            remedy = "Lower level or max_points."
            check_limit("The scheme", grids.byte_count, "bytes", MAX_GRID_BYTES, remedy)
            moments = self._assemble_moments(unsolved_terms, grids, options)
            ridge = regularization * self.data.total_weight
            new_coefficients, new_leverages = grids.solve(
                moments, self._penalty == "gradient", ridge, with_leverages, options
            )
            new_solutions = zip(
                _split_at_offsets(new_coefficients, compute_term_offsets(unsolved_terms).tolist()),
                _split_at_offsets(new_leverages, grids.offsets),
                strict=True,
            )
            keys = [(term, regularization) for term in unsolved_terms]
            self._solutions.update(zip(keys, new_solutions, strict=True))

        solutions = [self._solutions[term, regularization] for term in terms]
        coefficients, leverages = zip(*solutions, strict=True)
        return (
            np.concatenate(coefficients),
            np.concatenate(leverages) if with_leverages else NO_LEVERAGES,
        )

    def evict_solutions(self, regularization: float) -> None:
        """Remove the solutions for `regularization` from this cache and those of the folds."""
        self._solutions = {
            key: solution for key, solution in self._solutions.items() if key[1] != regularization
        }
        for fold_solver in self._fold_solvers.values():
            fold_solver.evict_solutions(regularization)

    def _assemble_moments(
        self, terms: list[Term], grids: core.ComponentGrids, options: ExecutionOptions
    ) -> Floats:
        """Return the concatenated moments of `terms`, computing the uncached ones in one pass.

        `grids` is the core's object for `terms`, and is reused if no term is cached.
        """
        new_terms = [term for term in terms if term not in self._moments]
        if new_terms:
            reducer = partial(_compute_moments, self.transforms, new_terms)
            moments = self.data.sum_chunks(reducer, options)
            if len(new_terms) < len(terms):
                grids = core.ComponentGrids(self.transforms, new_terms)
            moments_per_grid = _split_at_offsets(moments, grids.offsets)
            self._moments.update(zip(new_terms, moments_per_grid, strict=True))
        return np.concatenate([self._moments[term] for term in terms])


def compute_value_products(
    transforms: Sequence[FeatureTransform],
    terms: Sequence[Term],
    solution: ComponentSolution,
    rows: RowBatch,
    options: ExecutionOptions,
) -> Floats:
    """Return [F y]' W [F y], of shape (grids + 1, grids + 1). This is a chunk reducer.

    F holds the values of the grids at `rows`, y the targets, and W the row weights. If `solution`
    has leverage tables, F holds the leave-one-out values.
    """
    return core.ComponentGrids(transforms, terms).compute_value_products(rows, *solution, options)


def _compute_moments(
    transforms: Sequence[FeatureTransform],
    terms: Sequence[Term],
    rows: RowBatch,
    options: ExecutionOptions,
) -> Floats:
    """Return the concatenated normal equations of the grids on `rows`. This is a chunk reducer."""
    return core.ComponentGrids(transforms, terms).compute_moments(rows, options)


def _split_at_offsets(values: Floats, offsets: list[int]) -> list[Floats]:
    return [values[start:end] for start, end in pairwise(offsets)]
