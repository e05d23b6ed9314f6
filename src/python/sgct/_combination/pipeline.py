"""The stages of the combination technique, for one target.

A *scheme* is a set of component grids, whose weighted sum is the model. *Opticom* fits the weights
to data. The *range limiter* bounds the predictions where the posterior is uncertain.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sgct._base.backend import Floats
from sgct._combination.component_solver import ComponentSolver
from sgct._combination.linear_trend import fit_linear_baseline
from sgct._combination.posterior import approximate_posterior
from sgct._combination.scheme_search import SchemeSearch
from sgct._combination.scheme_solver import OpticomConfig, SchemeResult, SchemeSolver
from sgct._model.expansion import ZERO, sum_expansions
from sgct._model.node import Node
from sgct._model.posterior import Posterior
from sgct._model.report import TargetModel
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData
from sgct._training.category_effects import fit_category_effects
from sgct._training.category_positions import assign_category_positions
from sgct._training.context import FitContext
from sgct._training.early_stopping import run_refinement
from sgct._training.finalize import compute_validation_error, finalize_model
from sgct._training.results import OutOfFoldPredictions, TrainingResult

SEARCH_ROWS = 16_384  # the maximum number of rows on which schemes are compared
_TRAINING_ERROR_ROWS = 20_000  # the maximum number of rows for the error estimate without folds


class CombinationConfig(NamedTuple):
    search: SchemeSearch
    opticom: OpticomConfig
    penalty: str
    compares_models: bool  # True if several schemes or regularizations are compared
    limits_range: bool  # enables the range limiter and, with Opticom "auto", a linear trend


def fit_combination(
    config: CombinationConfig, data: TrainingData, feature_space: FeatureSpace, context: FitContext
) -> TargetModel:
    """Subtract a trend, search for a scheme, refit it to all rows, and finalize the model."""
    trend, trend_posterior, residual_data, budget = ZERO, Posterior(), data, context.budget
    if config.limits_range and config.opticom.opticom == "auto":
        max_points = budget.max_points - config.search.count_initial_points(len(feature_space))
        baseline = fit_linear_baseline(data, feature_space, max_points, context)
        trend, trend_posterior = baseline.trend, baseline.trend_posterior
        budget = budget.reserve_points(baseline.expansion.count_parameters())
        residual_data = data.subtract_trend(baseline.expansion, context.options)

    # The grids ignore the time column, and map each category to a numeric coordinate.
    grid_space = feature_space.disable_column(data.folds.time_column)
    grid_space = assign_category_positions(residual_data, grid_space)
    search_data = residual_data.take_first(SEARCH_ROWS) if config.compares_models else residual_data
    component_solver = ComponentSolver(search_data, grid_space.get_transforms(), config.penalty)
    solver = SchemeSolver(component_solver, context, config.opticom, config.compares_models)
    steps = (
        (result.metrics, result)
        for result in config.search.iterate_results(solver, grid_space, budget)
    )
    selected = run_refinement(steps, data.loss.scale, context, config.search.max_stalled_steps)

    predictions = None
    if len(data.folds.validation_indices):
        predictions = _predict_folds(residual_data, selected, component_solver, context)
        predictions += trend.predict(data.sample.X, context.options)
    if search_data is not residual_data:  # the search used only a subset of the rows
        selected = _refit_on_all_rows(residual_data, selected, solver, context)
    combination = replace(selected.combination, trend=trend)
    effects, predictions = fit_category_effects(
        data, feature_space, combination, predictions, context
    )
    latent = replace(combination, trend=sum_expansions([trend, effects.expansion]))

    posterior = trend_posterior + effects.posterior
    out_of_fold = _get_error_predictions(latent, predictions, data, config.limits_range, context)
    if config.limits_range:
        error = compute_validation_error(out_of_fold, data)
        posterior += approximate_posterior(data, feature_space, error, context)
    model, _ = finalize_model(
        TrainingResult(
            latent,
            posterior,
            out_of_fold,
            noise_evidence=None,
            regularization=selected.regularization,
        ),
        data,
        feature_space,
        context,
        limits_range=config.limits_range,
        reports_validation=predictions is not None,
    )
    return model


def _get_error_predictions(
    latent: Node,
    fold_predictions: Floats | None,
    data: TrainingData,
    limits_range: bool,
    context: FitContext,
) -> OutOfFoldPredictions:
    """Return the predictions from which the model's error is estimated.

    They are out-of-fold if `fold_predictions`, of shape (folds, rows), is given. Otherwise only the
    range limiter needs an error, and `latent` (the unlimited model) predicts training rows for it.
    """
    if fold_predictions is not None:
        return OutOfFoldPredictions.from_folds(data.folds, fold_predictions)
    if not limits_range:
        return OutOfFoldPredictions("random", np.empty(0, np.int64), np.empty(0))
    X = data.sample.X[:_TRAINING_ERROR_ROWS]
    return OutOfFoldPredictions("random", np.arange(len(X)), latent.predict(X, context.options))


def _predict_folds(
    data: TrainingData, result: SchemeResult, solver: ComponentSolver, context: FitContext
) -> Floats:
    """Solve the grids without each fold. Return their weighted sums, of shape (folds, rows)."""
    grids, folds, predictions = result.combination.components, data.folds, []
    for fold in range(folds.count):
        if folds.count > 1:
            fold_solver = solver.get_fold_solver(fold)
        else:
            # A single fold may lie beyond the rows of `solver`, so split `data` itself.
            training_indices = folds.split_indices(0)[0]
            fold_solver = solver.create_solver(data.take(training_indices[:SEARCH_ROWS]))
        coefficients = fold_solver.solve(grids.terms, result.regularization, context.options)[0]
        refitted = replace(result.combination, components=grids.replace_coefficients(coefficients))
        predictions.append(refitted.weighted_grids.predict(data.sample.X, context.options))
    return np.array(predictions)


def _refit_on_all_rows(
    data: TrainingData, result: SchemeResult, solver: SchemeSolver, context: FitContext
) -> SchemeResult:
    """Solve the scheme of `result` on `data`; at the deadline, return `result` itself."""
    regularization = result.regularization
    if solver.config.regularization is None:
        # The best ridge, regularization * total weight, hardly depends on the number of rows.
        regularization *= solver.component_solver.data.total_weight / data.total_weight
    with context.enforce_deadline():
        context.check_deadline()
        result = solver.create_final_solver(data, result).solve(result.scheme, regularization)
    return result
