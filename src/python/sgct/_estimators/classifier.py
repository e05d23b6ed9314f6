"""The classifier: the self-tuning method under the log loss."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from sgct._base.backend import ExecutionOptions, Floats
from sgct._base.size_limits import check_limit
from sgct._data.feature_names import get_target_names
from sgct._data.labels import compute_class_weights, count_labels, encode_labels
from sgct._data.metrics import sum_rows
from sgct._data.source import Chunk
from sgct._data.source_factory import open_source
from sgct._estimators.base import MethodSpec, SparseGridEstimator
from sgct._model.state import FittedState
from sgct._self_tuning.one_vs_rest import fit_one_vs_rest
from sgct._training.fit_request import FitRequest, FitResult
from sgct._training.point_limit import fit_within_point_limit

_MIN_PROBABILITY = 1e-300  # keeps the logarithm finite


class SparseGridClassifier(ClassifierMixin, SparseGridEstimator):  # type: ignore[misc]
    """Classification on an adaptive sparse grid that tunes itself.

    `gradient`, `effect` and `sobol_indices` describe `predict_proba`. With two classes they refer
    to the probability of the second class. With more, they have one result per class. The
    parameters not listed here are those of `SparseGridRegressor`.

    Parameters
    ----------
    class_weight : dict, "balanced" or None
        Multiplies the weight of each class's rows. "balanced" gives all classes the same total.
        Probabilities then describe the classes as weighted.
    """

    def __init__(
        self,
        *,
        class_weight: dict[Any, float] | str | None = None,
        max_points: int | None = None,
        max_steps: int | None = None,
        early_stopping: bool = True,
        validation: str = "auto",
        categorical_features: Any = "from_dtype",
        extrapolation: str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
        max_time: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.class_weight = class_weight
        self.max_points = max_points
        self.max_steps = max_steps
        self.early_stopping = early_stopping
        self.validation = validation
        self.categorical_features = categorical_features
        self.extrapolation = extrapolation
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.max_time = max_time
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model as `SparseGridRegressor.fit` does, with one label of any type per row."""
        self._validate_params()
        y, labels, row_counts = count_labels(y, sample_weight)
        class_weights = compute_class_weights(self.class_weight, labels, row_counts)
        # Two classes need one model, and more need one per class. Each has at least one point.
        model_count = 1 if len(labels) == 2 else len(labels)
        subject, max_points = f"y with {len(labels)} classes", self.max_points or math.inf
        check_limit(subject, model_count, "points", max_points, "Raise max_points.")

        def fit_classes(request: FitRequest) -> FitResult:
            fit = partial(fit_one_vs_rest, request, labels, class_weights)
            return fit_within_point_limit(fit, request.context)

        state = self._fit_state(X, encode_labels(y, labels), sample_weight, groups, fit_classes)
        self._set_fitted_state(replace(state, target_names=get_target_names(y)))
        return self

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted."""
        return _get_labels(self._state)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable label of each row."""
        return self._evaluate(X, _predict_labels)

    def predict_proba(self, X: Any) -> Floats:
        """Return calibrated probabilities of shape (rows, classes), in the order of `classes_`."""
        return self._evaluate(X, FittedState.predict)

    def decision_function(self, X: Any) -> Floats:
        """Return the log odds of the second class, or log probabilities for 3 or more classes."""
        return self._evaluate(X, _predict_decision_values)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, computed in one pass over the rows."""
        self._check_columns(X)
        state, y = self.state_, encode_labels(y, self.classes_)
        source = open_source(
            X, y, sample_weight, groups=None, column_types=state.schema.column_types
        )
        correct_weight, total_weight = sum_rows(
            source, partial(_sum_correct_weights, state), self._execution_options
        )
        return float(correct_weight / total_weight)

    def _resolve_method(self) -> MethodSpec:
        return MethodSpec("self_tuning", needs_validation=True, unused_parameters={})


def _get_labels(state: FittedState) -> NDArray[Any]:
    assert state.classes is not None
    return state.classes.to_array()


def _predict_labels(state: FittedState, X: Floats, options: ExecutionOptions) -> NDArray[Any]:
    return np.asarray(_get_labels(state)[state.predict(X, options).argmax(axis=1)])


def _predict_decision_values(state: FittedState, X: Floats, options: ExecutionOptions) -> Floats:
    logs = np.log(state.predict(X, options).clip(_MIN_PROBABILITY))
    return np.asarray(logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs)


def _sum_correct_weights(state: FittedState, chunk: Chunk, options: ExecutionOptions) -> Floats:
    """Return the weight of the correctly classified rows of `chunk`, and that of all its rows."""
    X = state.schema.encode_table(chunk.table, check_recoding=True)
    is_correct = state.predict(X, options).argmax(axis=1) == chunk.targets[:, 0]
    weights = np.ones(len(X)) if chunk.weights is None else chunk.weights
    return np.array([weights @ is_correct, weights.sum()])
