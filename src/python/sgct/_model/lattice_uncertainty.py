"""The contribution of lattices to the posterior.

A *lattice* is a regular grid with one piecewise linear basis function per vertex. Only vertices
near training rows are stored. The lattices model the residuals of a base model.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats
from sgct._base.transforms import append_columns
from sgct._model.checks import check_finite, check_scalar_nodes, require
from sgct._model.composites import ResidualCorrection
from sgct._model.lattice import LatticeEnsemble
from sgct._model.node import Node, OutputShape


@dataclass(frozen=True, eq=False)
class LatticeUncertainty(Node):
    """The standard deviation signal_std * max(1 - coverage / typical_coverage, 0).

    The *coverage* of a row is the sum of the stored vertices' basis functions. Far from training
    rows it is zero, as is the lattices' prediction, so the error has the full `signal_std`. At a
    coverage of `typical_coverage` or more the result is zero, because the lattices' error there is
    part of the validation error, which the noise model already includes.
    """

    base: Node  # `lattices` reads X followed by the value of this node
    lattices: LatticeEnsemble
    signal_std: float
    typical_coverage: float

    @cached_property
    def _coverage(self) -> LatticeEnsemble:
        """`lattices` with all coefficients set to 1, whose prediction is the coverage."""
        return replace(self.lattices, coefficients=np.ones_like(self.lattices.coefficients))

    def predict_coverage(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return self._coverage.predict(append_columns(X, self.base.predict(X, options)), options)

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return self._convert_coverage(self.predict_coverage(X, options))

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        base_values, base_gradient = self.base.predict_with_jacobian(X, options)
        features = append_columns(X, base_values)
        coverage, partials = self._coverage.predict_with_jacobian(features, options)
        stds = self._convert_coverage(coverage)
        # `slopes` is d std / d coverage. The last column of `partials` acts through `base`.
        slopes = -self.signal_std / self.typical_coverage * (stds > 0)
        return stds, slopes[:, None] * (base_gradient * partials[:, -1:] + partials[:, :-1])

    def find_used_columns(self, column_count: int) -> set[int]:
        return ResidualCorrection(self.base, self.lattices).find_used_columns(column_count)

    def validate(self, column_count: int) -> OutputShape:
        check_scalar_nodes(column_count, ResidualCorrection(self.base, self.lattices))
        check_finite(signal_std=self.signal_std, typical_coverage=self.typical_coverage)
        require(self.typical_coverage > 0, "typical_coverage must be positive")
        return ()

    def _convert_coverage(self, coverage: Floats) -> Floats:
        return np.asarray(self.signal_std * (1 - coverage / self.typical_coverage).clip(0))
