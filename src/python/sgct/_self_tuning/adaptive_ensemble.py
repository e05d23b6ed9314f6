"""Sets up the model selection among adaptive bases, and shrinks an insignificant result.

An adaptive basis selects its functions step by step; its size is their count. A candidate is one
such basis, fitted in every fold. `offsets` are the raw predictions (on the standardized link scale)
of the earlier stages. Derived features are linear combinations of the columns.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sgct._base.backend import Floats
from sgct._base.basis import Basis
from sgct._base.size_limits import MAX_FUNCTIONS
from sgct._base.transforms import append_columns
from sgct._model.expansion import ZERO, Expansion, sum_expansions
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.active_subspace import MAX_PROJECTION_ROWS, find_projection
from sgct._self_tuning.candidate import CandidateModel, WeightedCandidate, average_out_of_fold
from sgct._self_tuning.model_selection import ModelSelection
from sgct._self_tuning.stacking import shrink_ensemble
from sgct._training.adaptive_basis import AdaptiveBasisModel, FoldData, fit_linear_model
from sgct._training.budget import Budget
from sgct._training.context import FitContext

_MIN_PROJECTION_SIZE = 50  # of the training rows, and of the allowed functions
# The log relevance of the columns and of the derived features, in the candidate that has both.
_COLUMN_RELEVANCE, _PROJECTED_RELEVANCE = -1.0, 1.0


class SelectionResult(NamedTuple):
    ensemble: list[WeightedCandidate]  # the weights sum to less than 1 unless `is_conclusive`
    is_conclusive: bool  # whether the gain over `offsets` is significant
    linear_model: AdaptiveBasisModel | None  # for a nearly linear target; part of `offsets`
    offsets: Floats  # (folds, rows): the raw predictions without the ensemble
    history: list[tuple[float, ...]]  # the entries that this selection added to the context's

    @property
    def linear_part(self) -> Expansion:
        return ZERO if self.linear_model is None else self.linear_model.to_expansion()

    def predict_folds(self) -> Floats:
        """Return the raw predictions at the sample, of shape (folds, rows)."""
        terms = (w * (candidate.predict_folds() - self.offsets) for w, candidate in self.ensemble)
        return self.offsets + sum(terms)


def select_adaptive_ensemble(
    data: TrainingData,
    feature_space: FeatureSpace,
    offsets: Floats,
    reference_loss: float,
    budget: Budget,
    context: FitContext,
) -> SelectionResult:
    """Select models to add to `offsets`, which has the shape (folds, rows).

    `reference_loss` is the validation loss of a competing model, or infinity.
    """
    config, history_start = context.config, len(context.history)
    folds = _create_folds(data, offsets)
    linear, is_nearly_linear = _fit_linear_candidate(data, feature_space, folds, budget, context)
    linear_part = ZERO
    if is_nearly_linear:  # bases on nonlinear transforms could only approximate a linear function
        linear_part = linear.models[0].to_expansion()
        offsets = offsets + linear_part.predict(data.sample.X, context.options)
        folds, budget = _create_folds(data, offsets), budget.reserve_points(linear.size)

    max_size = int(min(budget.get_point_limit(_get_default_size(data)).value, MAX_FUNCTIONS))
    candidates: list[CandidateModel] = []
    for basis in config.candidate_bases:
        if not candidates or not context.poll_deadline():
            models = [AdaptiveBasisModel(f, feature_space, basis, max_size, context) for f in folds]
            candidates.append(CandidateModel(data, models))
    derive = partial(_create_projected_candidate, data, feature_space, folds, max_size, context)
    ensemble = ModelSelection(data, candidates, budget, context).run(reference_loss, derive)

    ensemble, is_conclusive = shrink_ensemble(
        data,
        ensemble,
        linear if config.stacks_linear_model and not is_nearly_linear else None,
        data.folds.select_out_of_fold(offsets),
        budget.max_points,
        config,
    )
    # The selection recorded its sizes without the linear part.
    linear_size = linear_part.count_parameters()
    history = [(size + linear_size, *rest) for size, *rest in context.history[history_start:]]
    linear_model = linear.models[0] if is_nearly_linear else None
    return SelectionResult(ensemble, is_conclusive, linear_model, offsets, history)


def _get_default_size(data: TrainingData) -> int:
    """Return an empirical limit on the basis size. A noise-free fit gains from size > rows."""
    row_count = data.sample_size
    return min(max(int(24 * math.sqrt(row_count)), 1_500), 6_000, 2 * row_count + 100)


def _create_folds(data: TrainingData, offsets: Floats) -> list[FoldData]:
    return [FoldData.from_fold(data, fold, values) for fold, values in enumerate(offsets)]


def _fit_linear_candidate(
    data: TrainingData,
    feature_space: FeatureSpace,
    folds: list[FoldData],
    budget: Budget,
    context: FitContext,
) -> tuple[CandidateModel, bool]:
    """Return a linear model for every fold, and whether it is small and nearly exact."""
    transform_type, first = fit_linear_model(folds[0], feature_space, budget.max_points, context)
    basis = transform_type, Basis.LEGENDRE
    others = [
        AdaptiveBasisModel(fold, feature_space, basis, first.size, context, is_linear=True)
        for fold in folds[1:]
    ]
    is_nearly_linear = (
        data.loss.is_quadratic
        and transform_type == "linear"
        and first.estimate_test_error() < context.config.max_linear_residual_variance
        and first.size < min(folds[0].training_count / 5, budget.max_points)
    )
    return CandidateModel(data, [first, *others]), is_nearly_linear


def _create_projected_candidate(
    data: TrainingData,
    feature_space: FeatureSpace,
    folds: list[FoldData],
    max_size: int,
    context: FitContext,
    ensemble: list[WeightedCandidate],
) -> CandidateModel | None:
    """Return a warmed-up candidate on derived features, if the ensemble's gradients suggest any."""
    config, options, fold = context.config, context.options, folds[0]
    is_too_small = min(fold.training_count, max_size) < _MIN_PROJECTION_SIZE
    if not config.max_projected_features or len(folds) > 1 or is_too_small:
        return None
    average_expansion = sum_expansions([c.models[0].to_expansion().scale(w) for w, c in ensemble])
    loss = ensemble[0].candidate.models[0].loss
    rows = fold.rows.take(slice(min(fold.training_count, MAX_PROJECTION_ROWS)))
    fitted = fold.offsets[: len(rows.X)] + average_expansion.predict(rows.X, options)
    validation_rows = loss.compute_working_response(
        fold.rows.take(slice(fold.training_count, None)), average_out_of_fold(ensemble)
    )
    projection = find_projection(
        feature_space,
        average_expansion,
        loss.compute_working_response(rows, fitted),
        validation_rows.compute_mean_square(validation_rows.targets),
        context,
    )
    if projection is None:
        return None

    features = projection.project(data.sample.X, options)
    relevance = np.repeat(
        [_COLUMN_RELEVANCE, _PROJECTED_RELEVANCE], [len(feature_space), features.shape[1]]
    )
    feature_space = feature_space.append_dimensions(features, data.column_count)
    features = features if fold.sample_indices is None else features[fold.sample_indices]
    fold = replace(fold, rows=fold.rows._replace(X=append_columns(fold.rows.X, features)))
    model = AdaptiveBasisModel(
        fold, feature_space, ("warp", Basis.PARABOLA), max_size, context, relevance=relevance
    )
    candidate = CandidateModel(data, [model], projection)
    for _ in range(config.warmup_steps):
        candidate.grow(context)
    return candidate
