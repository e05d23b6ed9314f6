"""The smooth part of the model: adaptive bases, a Gaussian process, or an average of both.

This base model is fitted to the sample, the in-memory subset of the rows. It is the sum of:

- The baseline, which is fitted first and subtracted. It consists of a trend, which is a linear
  function of a time column, and of random effects, which are regularized offsets per category for
  columns with many categories. Either may be zero. The trend stays in the final model. The random
  effects only keep category differences out of the other parts; a later stage fits them again.
- The linear part, a linear model of the columns. It is zero unless the target is nearly linear.
- The components, which are weighted expansions (linear combinations of basis functions). Each is an
  adaptive basis, whose functions are selected step by step, or a Gaussian process with one kernel.

A point, as in `max_points`, is one coefficient. Predictions are raw: on the standardized link
scale. Fold predictions have the shape (folds, rows), and `loo` stands for leave-one-out.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sgct._base.backend import Floats
from sgct._model.expansion import ZERO, Expansion, ExpansionBatch, create_constant, sum_expansions
from sgct._model.posterior import Posterior
from sgct._model.projection import Projection
from sgct._preprocessing.dimension import MAX_DENSE_CATEGORIES
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.folds import FOLD_COUNT, Folds
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.adaptive_ensemble import SelectionResult, select_adaptive_ensemble
from sgct._self_tuning.candidate import count_ensemble_points
from sgct._self_tuning.ensemble import (
    EnsembleComponent,
    average_components,
    count_component_points,
    shift_posterior_mean,
)
from sgct._self_tuning.gaussian_process import (
    GaussianProcessResult,
    fit_gaussian_process,
    supports_gaussian_process,
)
from sgct._self_tuning.kernel_search import KernelSearchResult, compare_kernels
from sgct._self_tuning.lattice_selection import MIN_LATTICE_POINTS
from sgct._self_tuning.refit import prune_ensemble, refit_on_sample
from sgct._self_tuning.stacking import compute_stacking_weights
from sgct._training.baseline import Baseline, fit_baseline
from sgct._training.budget import Budget
from sgct._training.context import FitContext
from sgct._training.results import OutOfFoldPredictions

_MAX_CROSS_VALIDATION_ROWS = 300  # empirical; with so few rows, one validation fold is too small
_GAUSSIAN_PROCESS_SAMPLE_FACTOR = 2  # empirical; multiplies `posterior_sample_count`
_MAX_MINORITY_WEIGHT = 0.5  # above this weight, the adaptive bases dominate the average
_NEGLIGIBLE_WEIGHT = 1e-9


class BaseModelConfig(NamedTuple):
    """The limits on the size of the posterior and of the Gaussian process."""

    # 32 samples estimate a standard deviation with a relative error of about 1/8.
    posterior_sample_count: int = 32
    max_gaussian_process_points: float = math.inf


class BaseModelResult(NamedTuple):
    """The sum of `baseline`, `linear_part` and the weighted `components`."""

    baseline: Baseline
    linear_part: Expansion
    components: list[EnsembleComponent]
    projection: Projection | None  # computes derived features that the components may read
    fold_predictions: Floats  # (folds, rows): the raw predictions of the whole sum
    history: list[tuple[float, ...]]  # the steps of the adaptive basis selection, if it ran
    linear_posterior: Posterior  # see `_sample_linear_posterior`
    loo_predictions: OutOfFoldPredictions | None = None  # at all rows; needs a Gaussian process

    @property
    def expansion(self) -> Expansion:
        """The sum without the baseline's random effects, which a later stage fits again."""
        without_trend = sum_expansions([self.linear_part, average_components(self.components)])
        return sum_expansions([self.baseline.trend, without_trend])


def fit_base_model(
    data: TrainingData,
    feature_space: FeatureSpace,
    kernel_search: KernelSearchResult | None,
    config: BaseModelConfig,
    context: FitContext,
) -> tuple[TrainingData, BaseModelResult]:
    """Return `data` with the folds that were used, and the base model of its sample.

    `kernel_search` is the comparison of Gaussian process kernels that selected the link function,
    or None if there was none.
    """
    has_gaussian_process = supports_gaussian_process(data, feature_space, context)
    cross_validated = replace(data, folds=Folds.create_random(data.sample_size, FOLD_COUNT))
    is_small = data.sample_size <= _MAX_CROSS_VALIDATION_ROWS and not data.folds.has_dependent_rows
    if is_small and not has_gaussian_process:
        data = cross_validated
    baseline, budget = _fit_baseline(data, feature_space, context)

    gaussian_process, posterior_sample_count = None, config.posterior_sample_count
    if has_gaussian_process:
        # A Gaussian process implies few rows, where more posterior samples are cheap. The adaptive
        # bases get the same count, because the samples of all components are combined by index.
        posterior_sample_count *= _GAUSSIAN_PROCESS_SAMPLE_FACTOR
        # A search stores the targets that the process is then fitted to. Those of `kernel_search`
        # still include the baseline, so it can be reused only if the baseline is zero (no terms).
        if kernel_search is None or baseline.expansion.terms:
            residual_data = data.subtract_trend(baseline.expansion, context.options)
            kernel_search = compare_kernels(residual_data, feature_space, context)
        max_points = min(budget.max_points, config.max_gaussian_process_points)
        gaussian_process = fit_gaussian_process(
            kernel_search, max_points, posterior_sample_count, context
        )
        baseline_predictions = baseline.expansion.predict(data.sample.X, context.options)
        gaussian_process = gaussian_process._replace(
            loo_predictions=gaussian_process.loo_predictions + baseline_predictions
        )
        if data.sample_size < context.config.min_adaptive_basis_rows or context.poll_deadline():
            return data, _create_gaussian_process_result(baseline, gaussian_process)

    selection = _select_ensemble(data, feature_space, baseline, gaussian_process, budget, context)
    may_cross_validate = gaussian_process is None and data.folds.count == 1
    if not selection.is_conclusive and may_cross_validate and not context.poll_deadline():
        # The gain over the baseline is not significant. One fold has too little statistical power
        # to detect a weak signal, and the models of such a signal are small enough to fit per fold.
        data = cross_validated
        baseline, budget = _fit_baseline(data, feature_space, context)
        selection = _select_ensemble(
            data, feature_space, baseline, gaussian_process=None, budget=budget, context=context
        )
    selection = selection._replace(ensemble=prune_ensemble(data, selection.ensemble))
    return data, _combine_models(
        data,
        baseline=baseline,
        selection=selection,
        gaussian_process=gaussian_process,
        posterior_sample_count=posterior_sample_count,
        budget=budget,
        context=context,
    )


def _fit_baseline(
    data: TrainingData, feature_space: FeatureSpace, context: FitContext
) -> tuple[Baseline, Budget]:
    """Fit the baseline, and return it with the budget that remains for the other parts.

    Lattices are the local grids that a later stage fits to the residuals of the base model. Their
    fraction of `max_points` is reserved first, unless it is below `MIN_LATTICE_POINTS`.
    """
    budget = context.budget
    if budget.lattice_fraction:  # avoids 0 * inf if `max_points` is unlimited
        lattice_point_count = budget.lattice_fraction * budget.max_points
        if lattice_point_count >= MIN_LATTICE_POINTS:
            budget = budget.reserve_points(int(lattice_point_count))
    baseline = fit_baseline(
        data,
        feature_space,
        max_grid_categories=MAX_DENSE_CATEGORIES,
        max_points=budget.max_points - 1,  # the other parts need at least one point
        context=context,
    )
    return baseline, budget.reserve_points(baseline.expansion.count_parameters())


def _select_ensemble(
    data: TrainingData,
    feature_space: FeatureSpace,
    baseline: Baseline,
    gaussian_process: GaussianProcessResult | None,
    budget: Budget,
    context: FitContext,
) -> SelectionResult:
    """Select the linear part and the adaptive bases for the residuals of `baseline`.

    The selection compares its candidates with the validation loss of `gaussian_process`, if any.
    """
    reference_loss = math.inf
    if gaussian_process is not None:
        loo_errors = data.sample.targets - gaussian_process.loo_predictions
        row_losses = data.sample.row_weights * loo_errors**2
        reference_loss = float(row_losses[data.folds.validation_indices].sum())
    return select_adaptive_ensemble(
        data,
        feature_space.disable_column(data.folds.time_column),
        offsets=baseline.predict_folds(data, context.options),
        reference_loss=reference_loss,
        budget=budget,
        context=context,
    )


def _create_gaussian_process_result(
    baseline: Baseline, gaussian_process: GaussianProcessResult
) -> BaseModelResult:
    """Return the base model that consists of `baseline` and `gaussian_process` alone."""
    return BaseModelResult(
        baseline=baseline,
        linear_part=ZERO,
        components=gaussian_process.components,
        projection=None,
        fold_predictions=gaussian_process.loo_predictions[None],
        history=[],
        linear_posterior=Posterior(),
        loo_predictions=_create_loo_predictions(gaussian_process),
    )


def _create_loo_predictions(gaussian_process: GaussianProcessResult) -> OutOfFoldPredictions:
    return OutOfFoldPredictions(
        method="leave-one-out",
        indices=np.arange(len(gaussian_process.loo_predictions)),
        raw_predictions=gaussian_process.loo_predictions,
        posterior_std=gaussian_process.loo_std,
        noise_std=gaussian_process.noise_std,
    )


def _combine_models(
    data: TrainingData,
    baseline: Baseline,
    selection: SelectionResult,
    gaussian_process: GaussianProcessResult | None,
    posterior_sample_count: int,
    budget: Budget,
    context: FitContext,
) -> BaseModelResult:
    """Refit the bases of `selection` to the whole sample, and average with `gaussian_process`.

    The linear part and the adaptive bases get `adaptive_weight`, and the Gaussian process, if there
    is one, gets 1 - `adaptive_weight`.
    """
    fold_predictions, adaptive_weight = selection.predict_folds(), 1.0
    components, loo_predictions = list[EnsembleComponent](), None
    if gaussian_process is not None:
        adaptive_weight = _compute_adaptive_basis_weight(
            data, selection, fold_predictions, gaussian_process, budget=budget, context=context
        )
        if adaptive_weight < 1:
            components = _scale_weights(gaussian_process.components, 1 - adaptive_weight)
        fold_predictions = (
            adaptive_weight * fold_predictions
            + (1 - adaptive_weight) * gaussian_process.loo_predictions
        )
        # The errors of the Gaussian process represent those of the average only if it dominates.
        if adaptive_weight > _MAX_MINORITY_WEIGHT:
            loo_predictions = _rescale_loo_errors(data, gaussian_process, fold_predictions)
        else:
            loo_predictions = _create_loo_predictions(gaussian_process)
    linear_part = selection.linear_part.scale(adaptive_weight) if adaptive_weight else ZERO

    projection = None
    if adaptive_weight and selection.ensemble:
        projection = next((c.projection for _, c in selection.ensemble if c.projection), None)
        used_point_count = linear_part.count_parameters() + count_component_points(components)
        refitted = refit_on_sample(
            data,
            selection.ensemble,
            sample_count=posterior_sample_count,
            max_points=budget.reserve_points(used_point_count).max_points,
            # The refit may add basis functions, unless the selection has used all of `max_steps`.
            may_grow=len(selection.history) <= budget.max_steps,
            context=context,
        )
        if components:
            # The variance among the components' posterior means counts as uncertainty. The Gaussian
            # process was fitted to targets that include the linear part, and the adaptive bases to
            # targets without it. Adding it to their means removes that systematic difference.
            refitted = [shift_posterior_mean(c, selection.linear_part) for c in refitted]
        components += _scale_weights(refitted, adaptive_weight)
    return BaseModelResult(
        baseline=baseline,
        linear_part=linear_part,
        components=components,
        projection=projection,
        fold_predictions=fold_predictions,
        history=selection.history,
        linear_posterior=_sample_linear_posterior(
            data, selection, adaptive_weight, posterior_sample_count, context
        ),
        loo_predictions=loo_predictions,
    )


def _scale_weights(components: list[EnsembleComponent], factor: float) -> list[EnsembleComponent]:
    return [component._replace(weight=component.weight * factor) for component in components]


def _sample_linear_posterior(
    data: TrainingData,
    selection: SelectionResult,
    adaptive_weight: float,
    posterior_sample_count: int,
    context: FitContext,
) -> Posterior:
    """Return the posterior of the linear part's error, or of the intercept's if there is none.

    The posterior of an adaptive basis already includes that error. However, the weights of
    `selection.ensemble` sum to less than 1 if the selection was inconclusive. The remaining weight
    belongs to a model without an adaptive basis, whose error variance is added with that weight.
    """
    ensemble_weight = sum(member.weight for member in selection.ensemble)
    remaining_weight = adaptive_weight * max(1 - ensemble_weight, 0)
    if remaining_weight < _NEGLIGIBLE_WEIGHT or not posterior_sample_count:
        return Posterior()
    # A constant target gives a linear model of zeros, whose errors would only reflect rounding.
    if selection.linear_model is None or not selection.linear_part.coefficients.any():
        # One error sample, equal to the standard error of the mean target, has the exact variance.
        variance = np.var(data.sample.targets) * data.folds.design_effect / data.row_count
        expansion, errors = create_constant(0), np.sqrt([[variance]])
    else:
        rng = np.random.default_rng([context.seed, 1])  # independent of the components' samples
        expansion, errors = selection.linear_model.sample_errors(
            posterior_sample_count, extra_count=0, rng=rng
        )
    error_samples = ExpansionBatch.from_expansion(expansion, math.sqrt(remaining_weight) * errors)
    return Posterior(error_samples=(error_samples,))


def _compute_adaptive_basis_weight(
    data: TrainingData,
    selection: SelectionResult,
    fold_predictions: Floats,
    gaussian_process: GaussianProcessResult,
    budget: Budget,
    context: FitContext,
) -> float:
    """Return the stacking weight of `selection` in its average with `gaussian_process`."""
    # An inconclusive selection without a linear part is shrunk towards a constant. The Gaussian
    # process already averages over a constant model, so the selection would add nothing.
    if not (selection.is_conclusive or selection.linear_part.terms):
        return 0.0
    point_counts = [
        selection.linear_part.count_parameters() + count_ensemble_points(selection.ensemble),
        count_component_points(gaussian_process.components),
    ]
    residuals = _compute_validation_residuals(data, fold_predictions, gaussian_process)
    weights = compute_stacking_weights(residuals, point_counts, budget.max_points, context.config)
    return float(weights[0])


def _rescale_loo_errors(
    data: TrainingData, gaussian_process: GaussianProcessResult, fold_predictions: Floats
) -> OutOfFoldPredictions:
    """Return synthetic predictions at all rows, for the calibration of prediction intervals.

    `fold_predictions` has too few validation errors to estimate their distribution. The synthetic
    errors are the leave-one-out errors of `gaussian_process`, multiplied by the ratio of the two
    models' error norms at the validation rows, or by 1 if that is smaller.
    """
    residuals, loo_residuals = _compute_validation_residuals(
        data, fold_predictions, gaussian_process
    )
    error_ratio = float(np.linalg.norm(residuals) / (np.linalg.norm(loo_residuals) + 1e-300))
    targets = data.sample.targets
    predictions = targets - min(error_ratio, 1) * (targets - gaussian_process.loo_predictions)
    return OutOfFoldPredictions(data.folds.method, np.arange(len(targets)), predictions)


def _compute_validation_residuals(
    data: TrainingData, fold_predictions: Floats, gaussian_process: GaussianProcessResult
) -> Floats:
    """Return the deviance residuals of `fold_predictions` and of `gaussian_process`.

    The result has the shape (2, validation rows).
    """
    indices = data.folds.validation_indices
    predictions = (
        data.folds.select_out_of_fold(fold_predictions),
        gaussian_process.loo_predictions[indices],
    )
    rows = data.sample.take(indices)
    return np.array([data.loss.compute_deviance_residuals(rows, values) for values in predictions])
