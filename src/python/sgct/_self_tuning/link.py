"""Decides whether a positive target is modeled under the log link, and with which loss.

Under the log link, the model predicts log y. With few rows, the links are compared by the evidence
(marginal likelihood) of a Gaussian process. Otherwise they are compared by the validation error of
a pilot model, a quick preliminary fit. The thresholds are empirical.
"""

import math
from dataclasses import replace

import numpy as np

from sgct._base.backend import Floats
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.glm_losses import LogLinkMeanLoss
from sgct._preprocessing.loss import LogSquaredError
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.gaussian_process import supports_gaussian_process
from sgct._self_tuning.kernel_search import SEARCH_ROWS, KernelSearchResult, compare_kernels
from sgct._training.adaptive_basis import FoldData, fit_pilot_model
from sgct._training.context import FitContext
from sgct._training.target_bounds import compute_skewness

_PILOT_ROWS = 4_000  # for training, and for validation
_MIN_RANGE_RATIO = 1.5  # of the maximum to the minimum; below it the logarithm is nearly linear
_MIN_SKEWNESS = 0.3
_MIN_LOG_LIKELIHOOD_GAIN = 2.0  # summed over the rows
_DECISIVE_GAIN_PER_ROW = 0.45  # of the log likelihood
_TWEEDIE_POWER = 1.1  # 1 to 1.3 perform alike; larger powers underweight the large values
# Least squares on log y is best if the relative noise is tiny or huge, or if y spans many decades.
# Within these bounds on the standard deviations of logarithms, `LogLinkMeanLoss` is better.
_MIN_LOG_NOISE, _MAX_LOG_NOISE, _MAX_LOG_TARGET_STD = 0.06, 0.8, 2.0


def select_link(
    data: TrainingData, feature_space: FeatureSpace, is_automatic: bool, context: FitContext
) -> tuple[TrainingData, KernelSearchResult | None]:
    """Return `data` under the selected loss, and the kernel search if that made the decision.

    If `is_automatic`, the squared error may get the log link. With link="log", only the loss is
    selected. Any other loss is kept.
    """
    uses_gaussian_process = supports_gaussian_process(data, feature_space, context)
    # The user has requested the log link, so only the loss remains to be selected.
    if data.loss.link == "log" and data.loss.is_quadratic and not uses_gaussian_process:
        return _select_log_loss(data, _validate_pilot(data, feature_space, context)[1]), None
    minimum, maximum = data.target_range
    may_use_log = context.config.considers_log_link and 0 < _MIN_RANGE_RATIO * minimum < maximum
    if not (is_automatic and may_use_log) or context.poll_deadline():
        return data, None
    if not uses_gaussian_process:
        return _select_link_by_validation(data, feature_space, context), None
    kernel_search = _select_link_by_evidence(data, feature_space, context)
    return kernel_search.data, kernel_search


def _select_link_by_evidence(
    data: TrainingData, feature_space: FeatureSpace, context: FitContext
) -> KernelSearchResult:
    """Run the Gaussian process's kernel search on y and on log y, and return the better one."""
    identity = compare_kernels(data, feature_space, context)
    log = compare_kernels(data.standardize_targets(LogSquaredError()), feature_space, context)
    gain = identity.negative_log_evidence - log.negative_log_evidence
    # With a heavy tail, a few rows dominate the squared error, so a decisive gain outweighs it.
    is_decisive = gain > _DECISIVE_GAIN_PER_ROW * min(data.sample_size, SEARCH_ROWS)
    max_error = identity.loo_error * (1.5 if is_decisive else 1)
    return log if gain > _MIN_LOG_LIKELIHOOD_GAIN and log.loo_error < max_error else identity


def _select_link_by_validation(
    data: TrainingData, feature_space: FeatureSpace, context: FitContext
) -> TrainingData:
    """Use the log link if its pilot model has the lower squared validation error of y."""
    if not compute_skewness(data.observed) > _MIN_SKEWNESS:
        return data
    log_data = data.standardize_targets(LogSquaredError())
    log_errors, log_noise = _validate_pilot(log_data, feature_space, context)
    errors, noise = _validate_pilot(data, feature_space, context)
    # The gain in log likelihood per row of the log link. `offset`, the mean log y, is the Jacobian.
    is_decisive = math.log(noise / log_noise) - log_data.loss.offset > _DECISIVE_GAIN_PER_ROW
    # The log link must win by one standard error, or if decisive, lose by less than one.
    tolerance = np.linalg.norm(log_errors - errors) * (1 if is_decisive else -1)
    is_too_noisy_to_compare = is_decisive and log_noise > _MAX_LOG_NOISE
    if log_errors.sum() >= errors.sum() + tolerance and not is_too_noisy_to_compare:
        return data
    return _select_log_loss(log_data, log_noise)


def _select_log_loss(log_data: TrainingData, log_noise: float) -> TrainingData:
    """Keep the `LogSquaredError` of `log_data`, unless a quasi-likelihood suits the noise."""
    if _MIN_LOG_NOISE < log_noise < _MAX_LOG_NOISE and log_data.loss.scale < _MAX_LOG_TARGET_STD:
        return log_data.standardize_targets(LogLinkMeanLoss(power=_TWEEDIE_POWER))
    return log_data


def _validate_pilot(
    data: TrainingData, feature_space: FeatureSpace, context: FitContext
) -> tuple[Floats, float]:
    """Fit a pilot model on the first fold.

    Return the weighted squared errors of y at the validation rows, relative to the maximum of y,
    and the root mean square of all residuals on the scale of the link.
    """
    training, validation = (indices[:_PILOT_ROWS] for indices in data.folds.split_indices(0))
    subset, loss = data.take(np.concatenate([training, validation])), data.loss
    fold = replace(FoldData.from_sample(subset), training_count=len(training))
    rows = fold.rows
    raw_predictions = fit_pilot_model(fold, feature_space, context).predict()
    raw_predictions = raw_predictions.clip(rows.targets.min(), rows.targets.max())
    bias = loss.estimate_bias(rows, raw_predictions, rows, raw_predictions)
    errors = loss.inverse_link.apply(raw_predictions + bias) - subset.observed
    squared_errors = rows.row_weights * (errors / data.target_range[1]) ** 2
    residual_variance = rows.compute_mean_square(rows.targets - raw_predictions) + 1e-30
    return squared_errors[len(training) :], loss.scale * math.sqrt(residual_variance)
