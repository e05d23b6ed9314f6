"""The methods and attributes that the regular and the adaptive combination estimator share.

A *scheme* is a set of full grids (component grids), each fitted separately. The model is their
weighted sum. *Opticom* fits those weights to data instead of using the classical coefficients.
"""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import Floats
from sgct._combination.pipeline import CombinationConfig, fit_combination
from sgct._combination.reweighting import reweight_grids
from sgct._combination.scheme_search import SchemeSearch
from sgct._combination.scheme_solver import OpticomConfig
from sgct._data.source_factory import open_source
from sgct._estimators.base import BaseRegressor, MethodSpec
from sgct._estimators.parameters import OPTICOM_METHODS
from sgct._model.combination import Combination
from sgct._model.node import find_node
from sgct._model.state import Method
from sgct._training.context import FitContext
from sgct._training.fit_request import FitResult
from sgct._training.forecast import fit_grid_target
from sgct._training.splitters import SplitData


class BaseCombination(BaseRegressor):
    """A subclass implements `_create_search` and `_compares_schemes`."""

    _method: ClassVar[Method]

    penalty: str
    opticom: str | None
    opticom_regularization: float | str | None
    min_level = 1

    @property
    def levels_(self) -> NDArray[np.int64] | list[NDArray[np.int64]]:
        """The level vector of each component grid: (grids, dimensions).

        The dimensions are the columns, then an indicator for each column with missing values, then
        the cycles of each date.
        """
        return self._get_per_target([c.levels.astype(np.int64) for c in self._get_combinations()])

    @property
    def combination_coefficients_(self) -> Floats | list[Floats]:
        """The weight of each component grid."""
        return self._get_per_target([c.weights.copy() for c in self._get_combinations()])

    def optimize_coefficients(
        self, X: Any, y: Any, method: str = "auto", sample_weight: Any = None
    ) -> Self:
        """Fit new weights of the grids to validation data. The grids themselves stay unchanged.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`. For `"auto"` they should be rows that `fit` has not seen.
        method : {"auto", "garcke", "least_squares", "error", "error_guarded"}
            As the parameter `opticom`.
        """
        if method not in OPTICOM_METHODS:
            raise ValueError(f"method must be one of {OPTICOM_METHODS}, not {method!r}.")
        self._check_columns(X)
        state, options = self.state_, self._execution_options
        source = open_source(
            X, y, sample_weight, groups=None, column_types=state.schema.column_types
        )
        self._set_fitted_state(
            reweight_grids(state, source, method, self.opticom_regularization, options)
        )
        return self

    @property
    def _compares_schemes(self) -> bool:
        """Whether the search needs error estimates to choose among schemes."""
        raise NotImplementedError

    def _create_search(self) -> SchemeSearch:
        raise NotImplementedError

    def _resolve_method(self) -> MethodSpec:
        """Return the method, whether it needs validation rows, and the ineffective parameters."""
        tuned_parameters = self.regularization, self.opticom, self.opticom_regularization
        unused = {}
        if self.opticom != "garcke":
            reason = 'opticom is not "garcke" (optimize_coefficients may still use it)'
            unused["opticom_regularization"] = reason
        return MethodSpec(
            self._method,
            needs_validation=self._compares_schemes or "auto" in tuned_parameters,
            unused_parameters=unused,
        )

    def _fit_target(self, split: SplitData, context: FitContext) -> FitResult:
        regularization = None if self.regularization == "auto" else float(self.regularization)
        config = CombinationConfig(
            self._create_search(),
            OpticomConfig(
                regularization, self.opticom, self.opticom_regularization, self.min_level
            ),
            self.penalty,
            compares_models=regularization is None or self._compares_schemes,
            limits_range=self._uses_range_limiter,
        )
        min_points = config.search.count_initial_points(len(split.feature_space))
        return fit_grid_target(split, partial(fit_combination, config), context, min_points)

    def _get_combinations(self) -> list[Combination]:
        """Return the main `Combination` node of each target."""
        nodes = (find_node(component, Combination) for component in self._state.components)
        return [node for node in nodes if node is not None]
