"""The stages of the hierarchical method, for one target.

A *point* is one basis function of the grid; `max_points` also counts the parameters of the random
effects of categories. A *raw prediction* is on the scale of the standardized target.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sgct._base.backend import Floats
from sgct._base.size_limits import MAX_FUNCTIONS, check_limit
from sgct._hierarchical.grid import HierarchicalGrid
from sgct._hierarchical.points import count_regular_points, iter_regular_points
from sgct._hierarchical.posterior import sample_posterior
from sgct._model.expansion import Expansion, sum_expansions
from sgct._model.posterior import Posterior
from sgct._model.report import TargetModel
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.folds import Folds
from sgct._preprocessing.training_data import TrainingData
from sgct._training.baseline import fit_baseline
from sgct._training.budget import Budget
from sgct._training.category_effects import fit_category_effects
from sgct._training.category_positions import MAX_POSITIONED_CATEGORIES, assign_category_positions
from sgct._training.context import FitContext, IterationMetrics
from sgct._training.early_stopping import run_refinement
from sgct._training.finalize import finalize_model
from sgct._training.results import NoiseEvidence, OutOfFoldPredictions, TrainingResult
from sgct._training.ridge_search import INITIAL_REGULARIZATION

_DEFAULT_MAX_POINTS = 2_000
_FALLBACK_REGULARIZATION = 1e-6  # used for the posterior if the regularization is zero


class HierarchicalConfig(NamedTuple):
    """The estimator's parameters of the same names. None stands for "auto" in the first two."""

    level: int | None
    regularization: float | None
    refinement: str | None
    refine_count: int
    boundary: str
    limits_range: bool

    def get_initial_level(self, dimension_count: int, max_points: float) -> int:
        """Return `level`; by default 2, or 1 if level 2 exceeds `max_points`."""
        return self.level or (2 if count_regular_points(dimension_count, 2) <= max_points else 1)

    def check_size(self, dimension_count: int, max_points: float) -> None:
        """Raise if the initial grid exceeds `max_points` or the limit on a dense system."""
        level = self.get_initial_level(dimension_count, max_points)
        subject = f"level={level} in {dimension_count} dimensions"
        point_count = count_regular_points(dimension_count, level)
        check_limit(subject, point_count, "points", MAX_FUNCTIONS, "Lower level.")
        check_limit(subject, point_count, "points", max_points, "Lower level or raise max_points.")


class _GridSolution(NamedTuple):
    expansion: Expansion
    regularization: float


def fit_hierarchical(
    config: HierarchicalConfig, data: TrainingData, feature_space: FeatureSpace, context: FitContext
) -> TargetModel:
    """Refine one grid, then add random effects and finalize the model."""
    config.check_size(len(feature_space), context.budget.max_points)
    has_validation_rows = len(data.folds.validation_indices) > 0
    if not has_validation_rows:  # prediction intervals need a fold even without tuning
        data = replace(data, folds=Folds.create_shuffled(data.sample_size, context.seed))
    folds = data.folds
    grid_space = assign_category_positions(data, feature_space.disable_column(folds.time_column))
    grid = HierarchicalGrid(data, grid_space.get_transforms(), config.boundary, context)
    budget = _reserve_category_points(config, data, feature_space, context)
    steps = _refine_grid(config, grid, data, len(grid_space), budget, context)
    expansion, regularization = run_refinement(steps, data.loss.scale, context)

    predictions, posterior = _cross_validate(grid, expansion, regularization, data, context)
    effects, predictions_with_effects = fit_category_effects(
        data, feature_space, expansion, predictions, context
    )
    assert predictions_with_effects is not None
    result = TrainingResult(
        sum_expansions([expansion, effects.expansion]),
        posterior + effects.posterior,
        OutOfFoldPredictions.from_folds(folds, predictions_with_effects),
        NoiseEvidence(fitted=predictions_with_effects[0]),
        regularization,
    )
    model, _ = finalize_model(
        result,
        data,
        feature_space,
        context,
        limits_range=config.limits_range,
        reports_validation=has_validation_rows,
    )
    return model


def _reserve_category_points(
    config: HierarchicalConfig, data: TrainingData, feature_space: FeatureSpace, context: FitContext
) -> Budget:
    """Return `context.budget` minus the parameters that the baseline's random effects use.

    The baseline is fitted only for that count, and may use the points beyond the initial grid.
    """
    budget, dimension_count = context.budget, len(feature_space)
    if budget.max_points == math.inf or not data.category_frequencies:
        return budget
    level = config.get_initial_level(dimension_count, budget.max_points)
    spare_points = budget.max_points - count_regular_points(dimension_count, level)
    baseline = fit_baseline(data, feature_space, MAX_POSITIONED_CATEGORIES, spare_points, context)
    return budget.reserve_points(baseline.random_effects.count_parameters())


def _cross_validate(
    grid: HierarchicalGrid,
    expansion: Expansion,
    regularization: float,
    data: TrainingData,
    context: FitContext,
) -> tuple[Floats, Posterior]:
    """Return the raw predictions of shape (folds, rows), and the posterior of `expansion`.

    The posterior reuses the first fold's factorization.
    """
    sample, options = data.sample, context.options
    predictions, posterior = np.empty((data.folds.count, data.sample_size)), Posterior()
    for fold in range(data.folds.count):
        training, validation = data.folds.split_indices(fold)
        model, factor = grid.solve_without_rows(sample.take(validation), expansion, regularization)
        predictions[fold] = model.predict(sample.X, options)
        if fold == 0:
            if regularization == 0:  # the equations may be singular
                rows = sample.take(validation)
                factor = grid.solve_without_rows(rows, expansion, _FALLBACK_REGULARIZATION)[1]
            residual_rows = sample._replace(targets=sample.targets - predictions[0]).take(training)
            factor_weight = data.total_weight - sample.row_weights[validation].sum()
            posterior = sample_posterior(
                expansion, factor, residual_rows, factor_weight, data.total_weight, context
            )
    return predictions, posterior


def _refine_grid(
    config: HierarchicalConfig,
    grid: HierarchicalGrid,
    data: TrainingData,
    dimension_count: int,
    budget: Budget,
    context: FitContext,
) -> Iterator[tuple[IterationMetrics, _GridSolution]]:
    """Yield the solution on the initial grid, and after each refinement within the point limit."""
    regularization = config.regularization
    is_searching = regularization is None
    regularization = INITIAL_REGULARIZATION if regularization is None else regularization
    needs_error_estimate = is_searching or (budget.early_stopping and config.refinement is not None)
    point_limit = budget.get_point_limit(
        MAX_FUNCTIONS if budget.has_stopping_limit else min(data.row_count, _DEFAULT_MAX_POINTS)
    )
    is_local = config.refinement == "local"
    select_points = grid.select_local_points if is_local else grid.select_local_dimension_points

    level = config.get_initial_level(dimension_count, budget.max_points)
    new_points = list(iter_regular_points(dimension_count, level))
    while new_points:
        grid.add_points(new_points)
        if is_searching:
            regularization = grid.search_regularization(regularization)
        metrics, expansion = grid.solve(regularization, needs_error_estimate)
        yield metrics, _GridSolution(expansion, regularization)
        if config.refinement is None:
            return
        capacity = int(point_limit.value) - len(grid.points)
        if capacity <= 0:
            context.record_stop(point_limit.stop_reason)
            return
        # Ancestors come first, so every prefix keeps the hierarchy complete.
        new_points = select_points(expansion, config.refine_count)[:capacity]
