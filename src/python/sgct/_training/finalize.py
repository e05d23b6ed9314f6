"""The last stage of every method: range limiter, uncertainty, bias correction and validation.

A raw prediction is a model's output on the standardized link scale.
The latent model computes raw predictions, and the range limiter shrinks those outside the target's
range. An out-of-fold prediction comes from a model that was not fitted to that row.
"""

import math
from dataclasses import replace

import numpy as np

from sgct._base.backend import ExecutionOptions
from sgct._model.expansion import ZERO
from sgct._model.link import InverseLink
from sgct._model.node import Node
from sgct._model.range_limiter import RangeLimiter
from sgct._model.report import FitReport, TargetModel
from sgct._model.response import ResponseModel
from sgct._model.validation import Validation, score_predictions
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData
from sgct._training.calibration import calibrate_uncertainty
from sgct._training.context import FitContext
from sgct._training.extrapolation import create_trend_margin
from sgct._training.results import OutOfFoldPredictions, TrainingResult
from sgct._training.target_bounds import (
    TargetBounds,
    apply_link,
    compute_raw_range,
    infer_target_bounds,
)

_NOISY_ERROR = 0.25  # the validation error from which a target counts as fully noisy
_LOGIT_MARGIN = 4  # logits are limited to log(row count) plus this; empirical


def finalize_model(
    result: TrainingResult,
    data: TrainingData,
    feature_space: FeatureSpace,
    context: FitContext,
    *,
    limits_range: bool = True,
    reports_validation: bool = True,
) -> tuple[TargetModel, OutOfFoldPredictions]:
    """Return the finished model, and its out-of-fold predictions after the range limiter.

    Each step sees the results of the earlier ones, so that the intervals and `validation_`
    describe the model as it predicts.
    """
    latent, posterior, out_of_fold, noise_evidence, regularization = result
    loss, options, bounds = data.loss, context.options, TargetBounds()
    if limits_range:
        error = compute_validation_error(out_of_fold, data)
        bounds = infer_target_bounds(data, error)
        latent = _fit_range_limiter(result, bounds, error, data, feature_space, context)
        X, raw_predictions = data.sample.X[out_of_fold.indices], out_of_fold.raw_predictions.copy()
        out_of_fold = out_of_fold._replace(
            raw_predictions=latent.limit_values(X, raw_predictions, options)
        )

    bias, noise = _estimate_bias(latent, out_of_fold, data, options), None
    if noise_evidence is not None and loss.has_intervals:
        limited = result._replace(out_of_fold=out_of_fold)
        posterior, noise = calibrate_uncertainty(
            limited, noise_evidence, data, feature_space, context
        )
        # `inverse_link` adds `bias` to the predictions. The intervals and the hard bounds must not
        # move with it, so both are shifted back.
        noise = replace(noise, shift=-bias)
    if isinstance(latent, RangeLimiter):
        latent = latent.replace_posterior(posterior).shift_hard_bounds(-bias)

    inverse_link = loss.inverse_link._replace(offset=loss.offset + loss.scale * bias)
    predictor = ResponseModel(
        latent, inverse_link, posterior, noise, compute_raw_range(data), bounds.for_intervals
    )
    validation = _score_model(out_of_fold, inverse_link, data) if reports_validation else None
    history = np.array(context.history, dtype=np.float64)
    report = FitReport(regularization, history, context.stop_reason, validation)
    return TargetModel(predictor, report), out_of_fold


def compute_validation_error(out_of_fold: OutOfFoldPredictions, data: TrainingData) -> float:
    """Return the root mean square of the deviance residuals; 1 without any validation row."""
    if not len(out_of_fold.indices):
        return 1.0
    rows = data.sample.take(out_of_fold.indices)
    residuals = data.loss.compute_deviance_residuals(rows, out_of_fold.raw_predictions)
    return math.sqrt(np.mean(residuals**2))


def _fit_range_limiter(
    result: TrainingResult,
    bounds: TargetBounds,
    error: float,
    data: TrainingData,
    feature_space: FeatureSpace,
    context: FitContext,
) -> RangeLimiter:
    """Return the limiter of `result.latent`, whose validation error is `error`."""
    loss, (low, high) = data.loss, compute_raw_range(data)
    if loss.link == "logit":  # no probability is much smaller than the rows could have shown
        max_logit = math.log(data.row_count) + _LOGIT_MARGIN
        low, high = -max_logit - loss.offset, max_logit - loss.offset
        return RangeLimiter(
            result.latent,
            result.posterior,
            low,
            high,
            margin=ZERO,
            shrinkage_factor=0,
            floor=low,
            ceiling=high,
        )
    floor, ceiling = (
        None if bound is None else apply_link(data, bound) for bound in (bounds.lower, bounds.upper)
    )
    margin = create_trend_margin(result.latent, data, feature_space, context.options)
    std_count = float(np.interp(error, [0, _NOISY_ERROR], context.config.limiter_std_counts))
    return RangeLimiter(
        result.latent,
        result.posterior,
        low,
        high,
        margin,
        shrinkage_factor=std_count**2,
        floor=floor,
        ceiling=ceiling,
    )


def _estimate_bias(
    latent: Node, out_of_fold: OutOfFoldPredictions, data: TrainingData, options: ExecutionOptions
) -> float:
    """Return the constant that the loss adds to the raw predictions of `latent`."""
    loss = data.loss
    if loss.max_bias_rows == 0 or not len(out_of_fold.indices):
        return 0.0
    if out_of_fold.noise_std is not None:
        # A Gaussian process on log y has estimated the noise. The log of the mean of log-normal
        # noise is half its variance, which is zero for an exact target.
        return loss.scale * out_of_fold.noise_std**2 / 2
    rows = data.sample.take(slice(loss.max_bias_rows))
    fitted, validation_rows = latent.predict(rows.X, options), data.sample.take(out_of_fold.indices)
    return loss.estimate_bias(rows, fitted, validation_rows, out_of_fold.raw_predictions)


def _score_model(
    out_of_fold: OutOfFoldPredictions, inverse_link: InverseLink, data: TrainingData
) -> Validation | None:
    """Return `validation_`, or None if there are no validation rows."""
    method, indices, raw_predictions, *_ = out_of_fold
    if not len(indices):
        return None
    rows = data.sample.take(indices)
    return score_predictions(
        method,
        inverse_link.apply(raw_predictions),
        data.single_observations[indices],
        rows.weights,
        data.loss.compute_reported_loss(rows, raw_predictions),
    )
