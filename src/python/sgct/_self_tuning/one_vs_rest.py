"""Classification by one logistic model per class, with temperature scaling of the probabilities.

Each model is a component; two classes need only one, for the second class. Temperature scaling is a
calibration with a single parameter, which sharpens or flattens all predicted probabilities.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from sgct._base.backend import Floats, Integers
from sgct._model.classes import Classes
from sgct._model.composites import Stack
from sgct._model.outputs import OneVsRest, expand_binary, normalize_probabilities
from sgct._model.report import TargetModel
from sgct._model.response import ResponseModel
from sgct._model.validation import SplitMethod, Validation, score_predictions
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.glm_losses import LogisticLoss
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.base_model import BaseModelConfig
from sgct._self_tuning.pipeline import SelfTuningConfig, fit_self_tuning
from sgct._training.context import FitContext
from sgct._training.fit_request import FitRequest, FitResult
from sgct._training.forecast import fit_target

_CONFIG = SelfTuningConfig(
    loss=LogisticLoss(),
    selects_link=False,
    fit_intercept=True,
    base_model=BaseModelConfig(posterior_sample_count=0),
)
_LOG_TEMPERATURE_PRIOR_STD = 0.25


class _ClassPredictions(NamedTuple):
    """The out-of-fold probabilities of one class against the rest."""

    method: SplitMethod
    indices: Integers
    probabilities: Floats


class _ValidationRows(NamedTuple):
    """The rows that the models of all classes have predicted out of fold."""

    probabilities: Floats  # (rows, components)
    indicators: Floats  # (rows, classes): of the true class, or the frequencies among duplicates
    weights: Floats

    def compute_total_log_loss(self, inverse_temperature: float) -> float:
        probabilities = normalize_probabilities(self.probabilities, inverse_temperature)
        log_likelihoods = (self.indicators * np.log(probabilities.clip(1e-300))).sum(axis=1)
        return float(-self.weights @ log_likelihoods)


def fit_one_vs_rest(
    request: FitRequest, labels: NDArray[Any], class_weights: Floats | None, context: FitContext
) -> FitResult:
    """Fit the classes on shared folds and a shared budget. y holds indices into `labels`."""
    select_weight = None if class_weights is None else partial(_look_up_class, class_weights)
    majority = int(np.bincount(request.profile.targets[:, 0].astype(np.intp)).argmax())
    shared_split = request.split_derived_target(partial(_is_class, majority), select_weight)
    class_indices = [1] if len(labels) == 2 else range(len(labels))

    # One entry per class. Rows in time order have a forecast model, which is fitted first.
    predictions: list[list[_ClassPredictions]] = []

    def fit_class(data: TrainingData, space: FeatureSpace, context: FitContext) -> TargetModel:
        model, (method, indices, raw_predictions, *_) = fit_self_tuning(
            _CONFIG, data, space, context
        )
        assert isinstance(model.predictor, ResponseModel)
        probabilities = model.predictor.inverse_link.apply(raw_predictions)
        predictions[-1].append(_ClassPredictions(method, indices, probabilities))
        return model

    models: list[TargetModel] = []
    indicator_columns, budget = [], context.budget
    for class_index in class_indices:
        remaining_count = len(class_indices) - len(models)
        child = context.create_child(
            budget.divide_points(remaining_count), time_fraction=1 / remaining_count
        )
        split = request.replace_target(shared_split, partial(_is_class, class_index))
        predictions.append([])
        models.append(fit_target(split, fit_class, child))
        indicator_columns.append(split.data.observed)
        budget = budget.reserve_points(models[-1].predictor.count_parameters())

    indicators = expand_binary(np.column_stack(indicator_columns))
    weights = shared_split.data.sample.row_weights
    # The temperature is fitted to each class's last model, and `validation_` scores its first. They
    # differ only if there is a forecast model.
    rows = _join_classes([entries[-1] for entries in predictions], indicators, weights)
    inverse_temperature = _fit_inverse_temperature(rows)
    rows = _join_classes([entries[0] for entries in predictions], indicators, weights)
    validation = _score_probabilities(predictions[0][0].method, rows, inverse_temperature)
    return FitResult(
        OneVsRest(Stack(tuple(model.predictor for model in models)), inverse_temperature),
        [model.report for model in models],
        Classes.from_array(labels, validation),
    )


def _join_classes(
    predictions: list[_ClassPredictions], indicators: Floats, weights: Floats
) -> _ValidationRows:
    """Select the validation rows that all classes have in common."""
    indices = reduce(np.intersect1d, [entry.indices for entry in predictions])
    columns = [entry.probabilities[entry.indices.searchsorted(indices)] for entry in predictions]
    return _ValidationRows(np.column_stack(columns), indicators[indices], weights[indices])


def _fit_inverse_temperature(rows: _ValidationRows) -> float:
    """Return the maximum a posteriori estimate. Priors make the models underconfident."""

    def compute_objective(log_value: float) -> float:
        penalty = (log_value / _LOG_TEMPERATURE_PRIOR_STD) ** 2 / 2
        return rows.compute_total_log_loss(np.exp(log_value)) + penalty

    return float(np.exp(minimize_scalar(compute_objective, bounds=(-1, 1), method="bounded").x))


def _score_probabilities(
    method: SplitMethod, rows: _ValidationRows, inverse_temperature: float
) -> Validation | None:
    """Return `validation_` for the probabilities of all classes; of two, only of the second."""
    if not rows.weights.any():
        return None
    columns = slice(-rows.probabilities.shape[1], None)
    predicted = normalize_probabilities(rows.probabilities, inverse_temperature)[:, columns]
    return score_predictions(
        method,
        predicted.T.ravel(),
        rows.indicators[:, columns].T.ravel(),
        np.tile(rows.weights, predicted.shape[1]),
        rows.compute_total_log_loss(inverse_temperature) / float(rows.weights.sum()),
    )


def _is_class(class_index: int, y: NDArray[Any]) -> Floats:
    return np.asarray(y[:, 0] == class_index, dtype=np.float64)


def _look_up_class(values: Floats, y: NDArray[Any]) -> Floats:
    return np.asarray(values[y[:, 0].astype(np.intp)])
