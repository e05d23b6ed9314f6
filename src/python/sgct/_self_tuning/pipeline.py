"""The stages of the self-tuning method, for one target.

link -> baseline -> base model -> random effects -> lattices -> finalization

The link decides between modeling y and log y. The baseline is a time trend plus preliminary
category offsets, and the base model is the smooth part. Random effects are regularized offsets per
category. Lattices are local grids, fitted to the remaining residuals.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sgct._model.report import TargetModel
from sgct._model.response import ResponseModel
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.loss import Loss, SquaredError
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.assembly import assemble_result
from sgct._self_tuning.base_model import BaseModelConfig, fit_base_model
from sgct._self_tuning.link import select_link
from sgct._self_tuning.residual_models import fit_residual_models
from sgct._training.context import FitContext, IterationMetrics
from sgct._training.finalize import finalize_model
from sgct._training.fit_request import FitResult
from sgct._training.forecast import fit_target
from sgct._training.results import OutOfFoldPredictions
from sgct._training.splitters import SplitData

_TRAINING_ERROR_ROWS = 5_000


class SelfTuningConfig(NamedTuple):
    loss: Loss
    selects_link: bool  # whether the squared error of y may be replaced by a log-link loss
    fit_intercept: bool
    base_model: BaseModelConfig = BaseModelConfig()


def fit_self_tuning_target(
    config: SelfTuningConfig, split: SplitData, context: FitContext
) -> FitResult:
    """Fit one target, with a second model if its rows are in time order."""
    model = fit_target(split, lambda *arguments: fit_self_tuning(config, *arguments)[0], context)
    return FitResult(model.predictor, [model.report])


def fit_self_tuning(
    config: SelfTuningConfig, data: TrainingData, feature_space: FeatureSpace, context: FitContext
) -> tuple[TargetModel, OutOfFoldPredictions]:
    """Fit one model. `data` comes with the squared error, and gets `config.loss` here."""
    if config.loss != SquaredError():
        data = data.standardize_targets(config.loss, config.fit_intercept)
    data, kernel_search = select_link(data, feature_space, config.selects_link, context)
    data, base = fit_base_model(data, feature_space, kernel_search, config.base_model, context)
    model = fit_residual_models(data, feature_space, base, context)
    result = assemble_result(data, base, model, context)
    target_model, out_of_fold = finalize_model(result, data, feature_space, context)

    # The history ends with the final model. It replaces the last step, unless lattices followed.
    steps = base.history if model.lattices else base.history[:-1]
    context.record_step(_measure_final_model(target_model, data, context))
    report = replace(target_model.report, history=np.array([*steps, context.history[-1]]))
    return target_model._replace(report=report), out_of_fold


def _measure_final_model(
    model: TargetModel, data: TrainingData, context: FitContext
) -> IterationMetrics:
    predictor, validation, subset = (
        model.predictor,
        model.report.validation,
        slice(_TRAINING_ERROR_ROWS),
    )
    assert isinstance(predictor, ResponseModel)
    fitted = predictor.latent.predict(data.sample.X[subset], context.options)
    return IterationMetrics(
        predictor.count_parameters(),
        data.compute_reported_loss(subset, fitted),
        math.nan if validation is None else validation.loss,
    )
