"""Fit the component grids of a scheme, weight them, and search for the regularization.

A *scheme* is a set of component grids, whose weighted sum is the model. The weights are either the
*classical* integer coefficients of the combination technique, or are fitted to data by *Opticom*.
The *sample* is the bounded subset of the rows that is kept in memory.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from sgct._base.backend import Floats
from sgct._base.size_limits import MAX_OPTICOM_GRIDS, check_limit
from sgct._combination.component_solver import NO_LEVERAGES, ComponentSolver, compute_value_products
from sgct._combination.leave_one_out import LeaveOneOutCache
from sgct._combination.opticom import compute_combined_error, fit_loo_weights, optimize_weights
from sgct._combination.scheme import Scheme
from sgct._model.combination import Combination
from sgct._model.expansion import Expansion
from sgct._preprocessing.training_data import TrainingData
from sgct._training.context import FitContext, IterationMetrics
from sgct._training.ridge_search import (
    INITIAL_REGULARIZATION,
    is_improvement,
    search_regularization,
)

_MAX_PRIOR_VARIANCE = 100  # relative to the variance of the standardized target
# If a new scheme changes the estimated error by a smaller fraction, the best regularization is
# assumed to be unchanged.
_MIN_ERROR_CHANGE = 0.01


class SchemeResult(NamedTuple):
    """A scheme with its component grids fitted and weighted.

    `residuals` and `metrics.training_error` are set only by `SchemeSolver.add_residuals`.
    """

    metrics: IterationMetrics
    scheme: Scheme
    regularization: float
    combination: Combination
    loo_products: Floats | None  # from `LeaveOneOutCache.compute_products`, if they were needed
    # Per grid, the increase in error if it were removed. None unless Opticom "auto" fitted weights.
    gains: Floats | None
    residuals: Floats = np.empty(0)  # per row of the sample


class OpticomConfig(NamedTuple):
    """The estimator's parameters that determine how a scheme is fitted and weighted."""

    regularization: float | None  # of the component grids; None selects it by a search
    opticom: str | None  # None uses the classical coefficients
    opticom_regularization: float | str | None  # for "garcke"; None uses the grids' regularization
    min_level: int


@dataclass
class SchemeSolver:
    """Fits schemes to the data of `component_solver`, whose caches they share."""

    component_solver: ComponentSolver
    context: FitContext
    config: OpticomConfig
    needs_error_estimate: bool  # True if several schemes or regularizations are compared
    fixed_weights: Floats | None = None  # per grid; if given, they replace Opticom
    # The estimated error at the end of the last search for the regularization.
    _last_search_error: float = field(default=math.nan, init=False)

    @cached_property
    def _loo_cache(self) -> LeaveOneOutCache:
        return LeaveOneOutCache(self.component_solver)

    def create_final_solver(self, data: TrainingData, result: SchemeResult) -> Self:
        """Return a solver that refits the selected `result.scheme` to the larger `data`.

        Weights that Opticom "auto" fitted to out-of-fold groups or blocks are not fitted again.
        """
        keeps_weights = self.config.opticom == "auto" and data.folds.has_dependent_rows
        return replace(
            self,
            component_solver=self.component_solver.create_solver(data),
            needs_error_estimate=False,
            fixed_weights=result.combination.weights if keeps_weights else None,
        )

    def fit(
        self, scheme: Scheme, initial_regularization: float = INITIAL_REGULARIZATION
    ) -> SchemeResult:
        """Solve `scheme`, and add its residuals.

        If `config.regularization` is None, search for it from `initial_regularization`.
        """
        regularization = self.config.regularization
        if regularization is None:
            return self.add_residuals(self._search_regularization(scheme, initial_regularization))
        return self.add_residuals(self.solve(scheme, regularization))

    def enable_value_cache(self, regularization: float) -> None:
        """Cache the leave-one-out values at `regularization`, for incrementally growing schemes."""
        if self.needs_error_estimate:
            self._loo_cache.enable_value_cache(regularization)

    def add_residuals(self, result: SchemeResult) -> SchemeResult:
        """Return a copy of `result` with its residuals and training error on the sample."""
        sample = self.component_solver.data.sample
        predictions = result.combination.weighted_grids.predict(sample.X, self.context.options)
        residuals = sample.targets - predictions
        metrics = result.metrics._replace(training_error=sample.compute_mean_square(residuals))
        return result._replace(metrics=metrics, residuals=residuals)

    def solve(self, scheme: Scheme, regularization: float) -> SchemeResult:
        """Fit the grids of `scheme` at `regularization`, and compute their weights.

        The weights are `fixed_weights` if given. Otherwise, Opticom "auto" fits them to the grids'
        leave-one-out values, the other Opticom methods fit them to the values at all training rows,
        and without Opticom they are the classical coefficients.

        The estimated error is that of the leave-one-out values, or NaN if they were not needed.
        """
        data, transforms = self.component_solver.data, self.component_solver.transforms
        options, opticom = self.context.options, self.config.opticom
        if opticom or self.needs_error_estimate:
            remedy = "Lower level, or set opticom=None and a numeric regularization."
            check_limit("Opticom", len(scheme.terms), "grids", MAX_OPTICOM_GRIDS, remedy)

        # This comes first because a solution with leverages also caches the coefficients.
        loo_products = None
        if (opticom == "auto" and self.fixed_weights is None) or self.needs_error_estimate:
            loo_products = self._loo_cache.compute_products(scheme.terms, regularization, options)

        coefficients, _ = self.component_solver.solve(scheme.terms, regularization, options)
        classical = np.array(scheme.classical_coefficients, dtype=float)
        combination = Combination(
            components=Expansion.from_dense(transforms, scheme.terms, coefficients),
            trend=data.encoder.trend,
            levels=scheme.compute_levels(len(transforms), self.config.min_level),
            classical_weights=classical,
            weights=classical,
        )

        weights, gains, estimated_error = classical, None, math.nan
        if self.fixed_weights is not None:
            weights = self.fixed_weights
        elif opticom == "auto":
            assert loo_products is not None
            effective_row_count = math.ceil(self._loo_cache.row_count / data.folds.design_effect)
            weights, _, estimated_error, gains = fit_loo_weights(
                loo_products, effective_row_count, scheme.grids, options
            )
        else:
            if opticom is not None:
                solution = coefficients, NO_LEVERAGES
                reducer = partial(compute_value_products, transforms, scheme.terms, solution)
                products = data.sum_chunks(reducer, options) / data.total_weight
                effective_row_count = math.ceil(len(data.sample.X) / data.folds.design_effect)
                opticom_regularization = self.config.opticom_regularization
                if opticom_regularization is None:
                    opticom_regularization = regularization
                weights = optimize_weights(
                    opticom,
                    combination,
                    products,
                    effective_row_count,
                    opticom_regularization,
                    options,
                )
            if loo_products is not None:
                estimated_error = compute_combined_error(loo_products, weights)

        combination = replace(combination, weights=weights)
        metrics = IterationMetrics(
            scheme.point_count, training_error=math.nan, estimated_error=estimated_error
        )
        return SchemeResult(metrics, scheme, regularization, combination, loo_products, gains)

    def _search_regularization(self, scheme: Scheme, initial_regularization: float) -> SchemeResult:
        """Return the result of lowest estimated error in a local search by factors of 10.

        Only the solutions of the best regularization so far stay in the cache.
        """
        row_count = self.component_solver.data.row_count
        best_result: SchemeResult | None = None
        best_error = math.inf

        @cache
        def evaluate_regularization(regularization: float) -> float:
            nonlocal best_result, best_error
            result = self.solve(scheme, regularization)
            error = result.metrics.estimated_error
            # regularization * row_count is the noise variance over the prior variance. If that
            # prior variance far exceeds the target's, a low error can only be due to chance.
            is_prior_plausible = regularization * row_count * _MAX_PRIOR_VARIANCE >= error
            if not is_prior_plausible:
                error = math.inf
            if best_result is None:
                best_result, best_error = result, error
            elif is_improvement(error, best_error):
                self.component_solver.evict_solutions(best_result.regularization)
                best_result, best_error = result, error
            else:
                self.component_solver.evict_solutions(regularization)
            return error

        initial_error = evaluate_regularization(initial_regularization)
        if not math.isclose(initial_error, self._last_search_error, rel_tol=_MIN_ERROR_CHANGE):
            search_regularization(evaluate_regularization, initial_regularization)
            self._last_search_error = best_error
        assert best_result is not None
        return best_result
