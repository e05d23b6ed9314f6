"""Fits many correlated targets, such as a field or a curve, through their principal components.

Each principal component is fitted as a separate target. A group is a range of adjacent, correlated
targets that share one scale. A point is one coefficient of a model. The thresholds are empirical.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import Floats, Integers
from sgct._data.statistics import DatasetProfile
from sgct._model.composites import Stack
from sgct._model.outputs import TargetPCA
from sgct._model.report import TargetModel
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.loss import SquaredError
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.base_model import BaseModelConfig
from sgct._self_tuning.pipeline import SelfTuningConfig, fit_self_tuning
from sgct._training.context import FitContext
from sgct._training.fit_request import FitRequest, FitResult
from sgct._training.forecast import fit_target

_MIN_TARGETS = 8
_MAX_ROWS = 2_000  # for the decomposition
_MIN_LEADING_VARIANCE = 0.85  # in the first third of the components, and at most the first 24
_MAX_SEPARATE_TARGETS = 2  # that are unrelated to their neighbors, and stay out of the PCA
_MIN_GROUP_SIZE, _MIN_RELATIVE_STD = 16, 0.02  # for neighboring targets to share one scale
_NEGLIGIBLE_RESIDUAL = 0.05  # of the squared validation error; no further component is needed
_MIN_COMPONENT_R2 = 0.05
_MAX_FAILED_COMPONENTS = 3  # consecutive ones below that R^2
_TIME_FRACTION = 0.3  # of the remaining time, for each component
_MIN_POSTERIOR_VARIANCE = 0.01  # the fraction from which a component keeps posterior samples
_MAX_COMPONENT_POINTS = 2_000  # of a Gaussian process for a component with all of the variance


class TargetDecomposition(NamedTuple):
    """The principal components of standardized = (y - mean) / scales."""

    mean: Floats
    scales: Floats
    standardized: Floats  # (rows, targets), times the square roots of the weights
    relative_stds: Floats  # of each target, over its scale
    group_starts: Integers  # the first target of each group that shares a scale
    variance_fractions: Floats  # per component
    directions: NDArray[np.float32]  # (components, targets); float32 halves the file


def decompose_targets(profile: DatasetProfile) -> TargetDecomposition | None:
    """Return the PCA of the sample's targets, or None if they are few or weakly correlated."""
    row_count, target_count = profile.targets.shape
    if target_count < _MIN_TARGETS or row_count < 3:
        return None
    subset = slice(None, None, -(-row_count // _MAX_ROWS))  # the stride is rounded up
    y, weights = (
        profile.targets[subset],
        None if profile.weights is None else profile.weights[subset],
    )
    mean = y[0] + np.average(y - y[0], axis=0, weights=weights)  # exact for a constant target
    centered = y - mean
    if weights is not None:
        centered *= np.sqrt(weights / weights.mean())[:, None]
    largest = np.abs(centered).max(axis=0).clip(1e-300)
    stds = largest * (centered / largest).std(axis=0)  # without overflow

    groups = _group_neighboring_targets(centered / stds.clip(1e-300), stds)
    group_starts = np.flatnonzero(np.diff(groups, prepend=-1))
    scales = np.maximum.reduceat(stds, group_starts)[groups].clip(1e-300)
    standardized = centered / scales
    fractions, directions = _compute_components(standardized, np.bincount(groups)[groups] == 1)
    trailing_variance = fractions[min(target_count // 3, 24) :].sum()
    if not fractions.any() or trailing_variance > 1 - _MIN_LEADING_VARIANCE:
        return None
    return TargetDecomposition(
        mean, scales, standardized, stds / scales, group_starts, fractions, directions.astype("f4")
    )


def fit_target_pca(request: FitRequest, pca: TargetDecomposition, context: FitContext) -> FitResult:
    """Fit one component after another, until the rest is negligible or cannot be predicted."""

    def create_selector(index: int) -> partial[Floats]:
        return partial(_project_targets, pca.mean, pca.directions[index] / pca.scales)

    shared_split = request.split_derived_target(create_selector(0))
    models: dict[int, TargetModel] = {}
    residuals, squared_errors = pca.standardized.copy(), np.zeros(len(pca.mean))
    budget, failure_count = context.budget, 0
    stds = np.sqrt(pca.variance_fractions[pca.variance_fractions > 1e-13])
    for index in range(len(stds)):
        # A component gets the remaining points in proportion to its standard deviation, but at
        # least half of them and at least one, as the later components may not be fitted at all.
        divisor = min(stds[index:].sum() / stds[index], 2, budget.max_points)
        component_budget = budget.divide_points(float(divisor))
        model = fit_target(
            request.replace_target(shared_split, create_selector(index)),
            partial(_fit_component, float(pca.variance_fractions[index])),
            context.create_child(component_budget, time_fraction=_TIME_FRACTION),
        )
        validation, direction = model.report.validation, pca.directions[index]
        assert validation is not None
        # The first component is always kept. A later one with a low R^2 stays in the residuals.
        failure_count = failure_count + 1 if models and validation.r2 < _MIN_COMPONENT_R2 else 0
        if not failure_count:
            models[index], budget = model, budget.reserve_points(model.predictor.count_parameters())
            residuals -= np.outer(residuals @ direction, direction)
            squared_errors += (
                (model.report.forecast_validation or validation).rmse * direction
            ) ** 2
        group_residuals = np.add.reduceat(residuals.var(axis=0), pca.group_starts)
        group_errors = np.add.reduceat(squared_errors, pca.group_starts)
        is_negligible = (group_residuals <= _NEGLIGIBLE_RESIDUAL * group_errors + 1e-13).all()
        if is_negligible or failure_count == _MAX_FAILED_COMPONENTS:
            break
        if budget.max_points < 1:
            context.record_stop("max_points")
            break
        if context.poll_deadline():
            break

    # The directions were fitted to these rows, so the residuals of new rows are larger.
    residual_std = residuals.std(axis=0) * len(residuals) / max(len(residuals) - len(models), 1)
    squared_errors += residual_std**2
    r2 = 1 - squared_errors / (pca.relative_stds**2).clip(1e-300)
    components = Stack(tuple(model.predictor for model in models.values()))
    directions = pca.directions[list(models)]
    return FitResult(
        TargetPCA(components, pca.mean, pca.scales, directions, residual_std * pca.scales),
        [model.report.add_stop_reason(context.stop_reason) for model in models.values()],
        target_scores=np.array([pca.scales * squared_errors**0.5, r2]),
    )


def _fit_component(
    variance_fraction: float, data: TrainingData, feature_space: FeatureSpace, context: FitContext
) -> TargetModel:
    """Fit one principal component. A minor one gets fewer points, and no posterior samples."""
    base_model = BaseModelConfig(
        posterior_sample_count=8 if variance_fraction >= _MIN_POSTERIOR_VARIANCE else 0
    )
    if variance_fraction < 1:
        max_points = _MAX_COMPONENT_POINTS * variance_fraction**0.25
        base_model = base_model._replace(max_gaussian_process_points=max(max_points, 1))
    config = SelfTuningConfig(
        loss=SquaredError(), selects_link=False, fit_intercept=True, base_model=base_model
    )
    return fit_self_tuning(config, data, feature_space, context)[0]


def _compute_components(
    standardized: Floats, is_ungrouped: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Return the variance fraction and the direction of each component.

    If only a few targets are ungrouped, each becomes a component, right after the first. Mixed into
    the other components, they would make each of them harder to fit.
    """
    has_few = np.count_nonzero(is_ungrouped) <= _MAX_SEPARATE_TARGETS
    is_separate = is_ungrouped & has_few & standardized.any(axis=0)
    _, singular_values, directions = np.linalg.svd(standardized * ~is_separate, full_matrices=False)
    fractions = singular_values**2 / max(singular_values @ singular_values, 1e-300)
    unit_vectors = np.flatnonzero(is_separate)[:, None] == np.arange(len(is_separate))
    return (
        # A separate target gets the fraction 1, so that it is fitted with a full budget.
        np.insert(fractions, 1, np.ones(len(unit_vectors))),
        np.insert(directions, 1, unit_vectors, axis=0),
    )


def _group_neighboring_targets(z_scores: Floats, stds: Floats) -> Integers:
    """Return a group index per target. A group is a run of targets that are one physical quantity.

    A group shares one scale; otherwise its low-variance targets would count as much as the rest.
    """
    is_correlated = np.abs((z_scores[:, 1:] * z_scores[:, :-1]).mean(axis=0)) > 0.7
    has_similar_std = np.maximum(stds[1:], stds[:-1]) < 4 * np.minimum(stds[1:], stds[:-1])
    joins_previous = is_correlated & has_similar_std
    runs = np.split(stds, np.flatnonzero(~joins_previous) + 1)
    # In a short run, or one whose median std is far below its maximum, each target is a group.
    is_group = np.array(
        [len(r) >= _MIN_GROUP_SIZE and np.median(r) > _MIN_RELATIVE_STD * r.max() for r in runs]
    )
    joins_previous &= is_group.repeat(list(map(len, runs)))[1:]
    return np.concatenate([[0], np.cumsum(~joins_previous)])


def _project_targets(mean: Floats, direction: Floats, y: NDArray[Any]) -> Floats:
    return np.asarray((y - mean) @ direction)
