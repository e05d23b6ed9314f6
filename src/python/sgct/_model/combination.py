"""The node of the combination technique.

The technique approximates a sparse grid by a weighted sum of small full grids, the *component
grids*. Each is one *nodal term* of an expansion: a tensor product with one basis function per grid
point. *Opticom*, the optimized combination technique, fits the weights to the data.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats
from sgct._base.basis import count_term_functions
from sgct._model.checks import check_array, check_scalar_nodes, require
from sgct._model.expansion import Expansion, sum_expansions
from sgct._model.node import Node, OutputShape


@dataclass(frozen=True, eq=False)
class Combination(Node):
    """`trend` plus a weighted sum of component grids.

    The grids are stored unweighted, so that `optimize_coefficients` can replace the weights.
    """

    components: Expansion  # one nodal term per grid, with a coefficient for every function
    trend: Expansion  # the grids are fitted to its residuals
    levels: NDArray[
        np.int16
    ]  # (grids, dimensions): the refinement level of each grid per dimension
    classical_weights: Floats  # the coefficients of the combination technique without Opticom
    weights: Floats  # per grid, the coefficient that predictions use

    @property
    def children(self) -> tuple[Node, ...]:
        return self.components, self.trend

    @cached_property
    def weighted_grids(self) -> Expansion:
        """`components` with the coefficients of each grid multiplied by its weight."""
        sizes = list(map(count_term_functions, self.components.terms))
        return self.components.scale(np.repeat(self.weights, sizes))

    @cached_property
    def expansion(self) -> Expansion:
        """The whole function as one expansion."""
        return sum_expansions([self.weighted_grids, self.trend])

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return self.expansion.predict(X, options)

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        return self.expansion.predict_with_jacobian(X, options)

    def validate(self, column_count: int) -> OutputShape:
        check_scalar_nodes(column_count, self.components, self.trend)
        terms, positions = self.components.terms, self.components.positions
        is_nodal = all(axis.knots for term in terms for axis in term)
        is_dense = len(positions) == sum(map(count_term_functions, terms)) and np.array_equal(
            positions, np.arange(len(positions))
        )
        require(terms and is_nodal and is_dense, "components must consist of complete nodal grids")
        check_array("levels", self.levels, (len(terms), None), np.int16)
        require((self.levels >= 0).all(), "levels must be non-negative")
        check_array("classical_weights", self.classical_weights, (len(terms),))
        check_array("weights", self.weights, (len(terms),))
        return ()
