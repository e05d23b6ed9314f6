"""For rows in time order, fits a second model for later times, and gates between the two.

The interpolation model serves the training period. The forecast model is validated on consecutive
blocks of time, and serves other times. The gate is the forecast model's weight at a row.
A point is one fitted coefficient, which counts toward `max_points`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sgct._base.transforms import FeatureTransform
from sgct._model.combination import Combination
from sgct._model.composites import GatedMixture
from sgct._model.expansion import Expansion, sum_expansions, sum_transforms
from sgct._model.node import Node, find_node, replace_node
from sgct._model.report import TargetModel
from sgct._model.response import ResponseModel
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.folds import Folds
from sgct._preprocessing.training_data import TrainingData
from sgct._training.context import FitContext
from sgct._training.fit_request import FitResult
from sgct._training.intercept_correction import fit_intercept_correction
from sgct._training.point_limit import fit_within_point_limit
from sgct._training.splitters import SplitData

type FitMethod = Callable[[TrainingData, FeatureSpace, FitContext], TargetModel]
"""Fits one model to one target. Its predictor is a `ResponseModel`."""

_CORRECTION_POINTS = 1  # the size of an intercept correction


def fit_grid_target(
    split: SplitData, fit_method: FitMethod, context: FitContext, min_points: float
) -> FitResult:
    """Fit one target by the hierarchical method or a combination technique."""

    def fit_models(context: FitContext) -> FitResult:
        model = fit_target(split, fit_method, context, min_points)
        return FitResult(model.predictor, [model.report])

    if split.forecast_folds is None:  # a single model does not divide `max_points` in advance
        return fit_models(context)
    return fit_within_point_limit(fit_models, context)


def fit_target(
    split: SplitData, fit_method: FitMethod, context: FitContext, min_points: float = 1
) -> TargetModel:
    """Fit one model, and if `split` has forecast folds, a second one within the same budget.

    The second is omitted if half of the points are fewer than the method's `min_points`.
    """
    data, feature_space, _, folds = split
    if folds is None:
        return fit_method(data, feature_space, context)
    forecast_budget = context.budget.divide_points(2).reserve_points(_CORRECTION_POINTS)
    if forecast_budget.max_points < min_points:
        context.record_stop("max_points")
        return fit_method(data, feature_space, context)

    forecast_context = context.create_child(forecast_budget, time_fraction=0.5)
    forecast = fit_method(replace(data, folds=folds), feature_space, forecast_context)
    assert folds.time_column is not None and isinstance(forecast.predictor, ResponseModel)
    extent = feature_space.extrapolation_range
    correction = fit_intercept_correction(
        forecast.predictor, data, folds.time_column, extent, context.options
    )
    extrapolation = _add_expansion(forecast.predictor, correction)

    budget = context.budget.reserve_points(extrapolation.count_parameters())
    interpolation, report = fit_method(data, feature_space, context.create_child(budget))
    report = report.add_stop_reason(forecast.report.stop_reason)
    report = replace(report, forecast_validation=forecast.report.validation)
    return TargetModel(
        GatedMixture(_create_gate(data, folds), interpolation, extrapolation), report
    )


def _add_expansion(model: Node, addend: Expansion) -> Node:
    """Add `addend` to the main expansion of `model`, and so before its range limiter."""
    if (combination := find_node(model, Combination)) is not None:
        trend = sum_expansions([combination.trend, addend])
        return replace_node(model, combination, replace(combination, trend=trend))
    expansion = find_node(model, Expansion)
    assert expansion is not None
    return replace_node(model, expansion, sum_expansions([expansion, addend]))


def _create_gate(data: TrainingData, folds: Folds) -> Expansion:
    """Return a gate that is 0 in the training period, and 1 from one correlation time beyond it."""
    column = folds.time_column
    assert column is not None
    low, high = data.low[column], data.high[column]
    # The correlation time is `design_effect` rows, and at most 5% of the period. `nextafter` keeps
    # the knots distinct if `ramp` is lost to rounding.
    ramp = (high - low) * min(max(folds.design_effect / data.sample_size, 1e-6), 0.05)
    x = np.array([np.nextafter(low - ramp, -np.inf), low, high, np.nextafter(high + ramp, np.inf)])
    return sum_transforms(
        [FeatureTransform(column, x, np.array([1.0, 0, 0, 1]), low=x[0], high=x[-1], missing=0)]
    )
