"""Calibrates the posterior and the noise model on out-of-fold errors.

The error of a prediction has two parts: the noise of the observation (`NoiseModel`) and the error
of the model itself (`Posterior`). Calibration finds one factor on the standard deviation of each
part, and the distribution of the errors after division by their combined standard deviation.

All values are on the scale of raw predictions, which is the standardized link scale. The sample is
the in-memory subset of the training rows. `observed` holds the target of each of its rows, and
`fitted` a raw prediction for each. An out-of-fold prediction comes from a model that was not fitted
to that row; a row that has one is a validation row.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from sgct._base.backend import ExecutionOptions, Floats, RowBatch
from sgct._base.transforms import append_columns
from sgct._model.expansion import create_constant, sum_expansions
from sgct._model.noise import NoiseModel
from sgct._model.posterior import Posterior, inflate_std
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData
from sgct._training.context import FitContext
from sgct._training.extrapolation import create_extrapolation_distance
from sgct._training.noise_scale import fit_log_noise_scale
from sgct._training.results import NoiseEvidence, OutOfFoldPredictions, TrainingResult

_MEAN_ABSOLUTE_TO_STD = 1.25  # sqrt(pi / 2), rounded: the ratio for normal errors
_MIN_NOISE_FACTOR = 1e-12  # keeps the logarithm of the factor finite

# The remaining constants are empirical.
_MAX_CALIBRATION_ROWS = 8_000
_MIN_CALIBRATION_ROWS = 500  # fewer validation rows are pooled with the training rows
_TYPICAL_STD_QUANTILE = 0.9  # posterior standard deviations above this quantile are inflated
_MIN_ROWS_AT_WEIGHT_CAP = 30
_MAX_WEIGHT_REDUCTION = 1e3  # the maximum ratio of a row weight to the weight cap

# The optimism is log(mean absolute validation error / mean absolute training residual).
_OPTIMISM_PRIOR_MEAN, _OPTIMISM_PRIOR_STD = 0.15, 0.1
_MAX_OPTIMISM_Z_SCORE = 2

_MAX_POSTERIOR_STD_FRACTION = 0.7  # of the errors' standard deviation; about half their variance
_MIN_POSTERIOR_FACTOR = 0.5
_MIN_NOISE_VARIANCE_FRACTION = 0.1  # of the errors' variance

_QUANTILE_COUNT_RANGE = 99, 4_000
_WINSORIZING_LIMIT = 4  # in mean absolute residuals
_MIN_DEGREES_OF_FREEDOM = 3  # the smallest integer for which Student's t has a finite variance
_STUDENT_PRIOR_ROWS = 30  # the weight of Student's t against the empirical quantiles, in rows


def calibrate_uncertainty(
    result: TrainingResult,
    evidence: NoiseEvidence,
    data: TrainingData,
    feature_space: FeatureSpace,
    context: FitContext,
) -> tuple[Posterior, NoiseModel]:
    """Return `result.posterior`, calibrated, and the noise model of the remaining error.

    `evidence` holds the predictions whose errors are used; see `_select_predictions`.
    """
    options = context.options
    observed = data.loss.apply_link(data.single_observations)
    fitted, out_of_fold = _select_predictions(evidence, result.out_of_fold, data, observed)

    # Fit how the noise varies between rows. `log_scale` is determined up to an additive constant.
    log_scale, min_log_scale, max_log_scale = fit_log_noise_scale(
        data, feature_space, fitted=fitted, residuals=observed - fitted, context=context
    )

    # Evaluate the errors and both uncalibrated standard deviations at the calibration rows.
    subset = slice(_MAX_CALIBRATION_ROWS)
    indices, predicted = out_of_fold.indices[subset], out_of_fold.raw_predictions[subset]
    rows, errors = _cap_weights(data.sample.take(indices)), observed[indices] - predicted
    log_scales = log_scale.predict(append_columns(rows.X, predicted), options)
    noise_scales = np.exp(log_scales.clip(min_log_scale, max_log_scale))
    out_of_fold_std = out_of_fold.posterior_std
    posterior_std, typical_std = _predict_posterior_std(
        result.posterior,
        rows.X,
        correlated_std=None if out_of_fold_std is None else out_of_fold_std[subset],
        options=options,
    )

    # Scale both to the errors, and record the distribution of the standardized errors.
    noise_factor, posterior_factor = _split_error_variance(
        rows, errors, noise_scales, posterior_std, noise_std=out_of_fold.noise_std
    )
    standardized = errors / np.hypot(noise_factor * noise_scales, posterior_factor * posterior_std)
    independent_count = data.sample_size / data.folds.design_effect
    quantiles = _compute_residual_quantiles(standardized, rows.row_weights, independent_count)

    log_factor = math.log(noise_factor)
    noise = NoiseModel(
        log_scale=sum_expansions([log_scale, create_constant(log_factor)]),
        min_log_scale=min_log_scale + log_factor,
        max_log_scale=max_log_scale + log_factor,
        extrapolation_distance=create_extrapolation_distance(
            result.latent, data, feature_space, options
        ),
        residual_quantiles=quantiles,
        residual_rms=math.sqrt(np.mean(quantiles**2)),
    )
    return replace(result.posterior, scale=posterior_factor, typical_std=typical_std), noise


def _select_predictions(
    evidence: NoiseEvidence,
    model_out_of_fold: OutOfFoldPredictions,
    data: TrainingData,
    observed: Floats,
) -> tuple[Floats, OutOfFoldPredictions]:
    """Return the two sets of raw predictions whose errors are used for calibration.

    The first covers the whole sample; its residuals determine how the noise varies between rows.
    The errors of the second determine the overall magnitude. They start as `evidence.fitted` and
    `evidence.out_of_fold`, or `model_out_of_fold` if the latter is None.
    """
    fitted, out_of_fold = evidence.fitted, evidence.out_of_fold or model_out_of_fold
    if not len(out_of_fold.indices):
        # Without validation rows, the training residuals are the only errors available.
        return fitted, OutOfFoldPredictions(out_of_fold.method, np.arange(len(fitted)), fitted)
    if data.folds.has_dependent_rows:
        # A model fits the error that the rows of a group have in common, so training residuals
        # underestimate the error on a new group. Use out-of-fold predictions where they exist.
        fitted = fitted.copy()
        fitted[out_of_fold.indices] = out_of_fold.raw_predictions
        return fitted, out_of_fold
    # Few validation errors give a noisy estimate, so training residuals supplement them.
    # `allows_pooling` is false if `fitted` omits a part of the model, which enlarges its residuals.
    has_few_rows = len(out_of_fold.indices) < min(_MIN_CALIBRATION_ROWS, len(fitted))
    if has_few_rows and evidence.allows_pooling:
        return fitted, _pool_training_residuals(data.sample, observed, fitted, out_of_fold)
    return fitted, out_of_fold


def _pool_training_residuals(
    sample: RowBatch, observed: Floats, fitted: Floats, out_of_fold: OutOfFoldPredictions
) -> OutOfFoldPredictions:
    """Extend `out_of_fold` to all rows of `sample`, with synthetic predictions at training rows.

    The error of a synthetic prediction is the training residual times exp(optimism), so that it
    is comparable to a validation error. `out_of_fold` is returned unchanged if the measured
    optimism is undefined, or significantly above its prior mean.
    """
    all_indices, validation_indices = np.arange(len(fitted)), out_of_fold.indices
    training_indices = np.setdiff1d(all_indices, validation_indices)
    residuals = observed - fitted
    absolute_errors = np.abs(observed[validation_indices] - out_of_fold.raw_predictions)
    mean_error = sample.take(validation_indices).compute_mean(absolute_errors)
    mean_residual = sample.take(training_indices).compute_mean(np.abs(residuals[training_indices]))
    if not min(mean_error, mean_residual) > 0:
        return out_of_fold

    excess_optimism = math.log(mean_error / mean_residual) - _OPTIMISM_PRIOR_MEAN
    # The standard error of log(mean_error) is approximately the relative one of `mean_error`.
    standard_error = absolute_errors.std() / absolute_errors.mean() / len(absolute_errors) ** 0.5
    if excess_optimism > _MAX_OPTIMISM_Z_SCORE * standard_error:
        return out_of_fold
    # This is the posterior mean for a normal prior and a measurement with a normal error.
    prior_variance = _OPTIMISM_PRIOR_STD**2
    correction = excess_optimism * prior_variance / (prior_variance + standard_error**2)
    optimism = _OPTIMISM_PRIOR_MEAN + correction

    raw_predictions = observed - residuals * math.exp(optimism)
    raw_predictions[validation_indices] = out_of_fold.raw_predictions
    return OutOfFoldPredictions(out_of_fold.method, all_indices, raw_predictions)


def _cap_weights(rows: RowBatch) -> RowBatch:
    """Cap the weights of `rows`, so that a few rows cannot dominate the calibration.

    `_MIN_ROWS_AT_WEIGHT_CAP` rows reach the cap, unless that would divide a weight by more than
    `_MAX_WEIGHT_REDUCTION`.
    """
    if rows.weights is None:
        return rows
    largest_weights = np.sort(rows.weights)[-_MIN_ROWS_AT_WEIGHT_CAP:]
    weight_cap = max(largest_weights[0], largest_weights[-1] / _MAX_WEIGHT_REDUCTION)
    return rows._replace(weights=rows.weights.clip(max=weight_cap))


def _predict_posterior_std(
    posterior: Posterior, X: Floats, correlated_std: Floats | None, options: ExecutionOptions
) -> tuple[Floats, float]:
    """Return the standard deviation at each row of X, and the value for `Posterior.typical_std`.

    The variance has a correlated part, from the smooth components, and an uncorrelated part, from
    components such as random effects. `correlated_std` replaces the former unless it is None.
    """
    if correlated_std is None:
        correlated_std = np.sqrt(posterior.predict_correlated_variance(X, options))
    # An unusually large correlated part indicates a row far from the training rows, where the
    # posterior is less reliable. Prediction intervals inflate its excess over `typical_std`, so the
    # calibration must do the same.
    typical_std = float(np.quantile(correlated_std, _TYPICAL_STD_QUANTILE))
    inflated_std = inflate_std(correlated_std, typical_std)
    uncorrelated_variance = posterior.predict_uncorrelated_variance(X, options)
    return np.sqrt(inflated_std**2 + uncorrelated_variance), typical_std


def _split_error_variance(
    rows: RowBatch,
    errors: Floats,
    noise_scales: Floats,
    posterior_std: Floats,
    noise_std: float | None,
) -> tuple[float, float]:
    """Return (noise_factor, posterior_factor), which split the variance of `errors` in two.

    A row's error is modeled with the variance
    (noise_factor * noise_scales)^2 + (posterior_factor * posterior_std)^2. The errors determine
    only the sum, so one factor is set first: `noise_factor` if a Gaussian process has estimated
    `noise_std`, and otherwise `posterior_factor`.
    """
    # In units of each row's noise scale, the noise has the standard deviation `noise_factor`.
    relative_errors, relative_posterior_std = errors / noise_scales, posterior_std / noise_scales
    if noise_std is not None:
        rms_noise_scale = math.sqrt(rows.compute_mean_square(noise_scales))
        noise_factor = max(noise_std / rms_noise_scale, _MIN_NOISE_FACTOR)
        # The posterior is scaled up if the errors are larger than both parts predict.
        standardized = relative_errors / np.hypot(noise_factor, relative_posterior_std)
        return noise_factor, max(1.0, math.sqrt(rows.compute_mean_square(standardized)))

    # The mean absolute error is less sensitive to outliers than the root mean square.
    error_std = rows.compute_mean(np.abs(_MEAN_ABSOLUTE_TO_STD * relative_errors))
    mean_posterior_std = rows.compute_mean(relative_posterior_std)
    # The posterior is scaled down if it would account for too much of the error.
    posterior_factor = 1.0
    if mean_posterior_std:
        unclipped_factor = _MAX_POSTERIOR_STD_FRACTION * error_std / mean_posterior_std
        posterior_factor = float(np.clip(unclipped_factor, _MIN_POSTERIOR_FACTOR, 1))
    remaining_variance = error_std**2 - (posterior_factor * mean_posterior_std) ** 2
    noise_variance = max(remaining_variance, _MIN_NOISE_VARIANCE_FRACTION * error_std**2)
    return max(math.sqrt(noise_variance), _MIN_NOISE_FACTOR), posterior_factor


def _compute_residual_quantiles(
    residuals: Floats, weights: Floats, independent_count: float
) -> Floats:
    """Return quantiles of `residuals` at equally spaced probabilities, shrunk towards Student's t.

    `independent_count` is the number of independent rows that the sample is equivalent to. It
    limits the weight of the empirical quantiles.
    """
    effective_count = weights.sum() ** 2 / (weights @ weights)  # Kish's effective sample size
    quantile_count = int(np.clip(effective_count, *_QUANTILE_COUNT_RANGE))
    probabilities = np.arange(1, quantile_count + 1) / (quantile_count + 1)
    order = residuals.argsort()
    midranks = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
    plotting_positions = (midranks * effective_count + 0.5) / (effective_count + 1)
    empirical_quantiles = np.interp(probabilities, plotting_positions, residuals[order])

    empirical_weight = min(effective_count, independent_count)
    magnitudes = np.abs(residuals)
    max_magnitude = _WINSORIZING_LIMIT * np.average(magnitudes, weights=weights)
    scale = math.sqrt(np.average(np.minimum(magnitudes, max_magnitude) ** 2, weights=weights))
    degrees_of_freedom = max(empirical_weight, _MIN_DEGREES_OF_FREEDOM)
    student_t_quantiles = scale * stdtrit(degrees_of_freedom, probabilities)
    weighted_sum = (
        empirical_weight * empirical_quantiles + _STUDENT_PRIOR_ROWS * student_t_quantiles
    )
    return np.asarray(weighted_sum / (empirical_weight + _STUDENT_PRIOR_ROWS))
