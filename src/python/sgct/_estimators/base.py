"""The steps of `fit` that all estimators share, from the user's arguments to a `FittedState`."""

import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_random_state

from sgct._base.backend import ExecutionOptions, Floats
from sgct._base.size_limits import MAX_COLUMNS, MAX_ZERO_BOUNDARY_COLUMNS, check_limit
from sgct._base.threads import limit_blas_threads
from sgct._data.feature_names import (
    get_expected_column_types,
    get_names_or_labels,
    get_target_names,
)
from sgct._data.metrics import compute_r2_score
from sgct._data.source import Source
from sgct._data.source_factory import get_header, open_source
from sgct._data.statistics import DatasetProfile, profile_dataset
from sgct._data.table import Table, get_scalar_types
from sgct._estimators.fitted import FittedEstimator
from sgct._estimators.parameters import check_parameters
from sgct._model.composites import Stack
from sgct._model.feature_schema import FeatureSchema, Library
from sgct._model.state import FittedState, Method
from sgct._preprocessing.feature_space import PreprocessingConfig, Scaling
from sgct._preprocessing.marginals import compute_marginals
from sgct._preprocessing.training_data import encode_sample
from sgct._training.budget import Budget
from sgct._training.config import TuningConfig
from sgct._training.context import FitContext, open_progress_bar
from sgct._training.fit_request import FitRequest, FitResult
from sgct._training.splitters import SplitData

_MAX_SAMPLE_ROWS = 100_000
_MAX_SAMPLE_VALUES = 20_000_000
# Fewer rows suffice if the sample only determines the warps (the feature transforms that follow
# each column's distribution), or only the marginal distributions that the model stores.
_WARP_SAMPLE_ROWS = 20_000
_MARGINAL_SAMPLE_ROWS = 2_048


class MethodSpec(NamedTuple):
    """What an estimator's parameters select."""

    method: Method
    needs_validation: bool  # whether the fit tunes anything
    unused_parameters: dict[str, str]  # the reason why each has no effect


class SparseGridEstimator(FittedEstimator):
    """A subclass implements `_resolve_method`, and calls `_fit_state` from its `fit`."""

    _tuning_config: ClassVar[TuningConfig] = TuningConfig()

    extrapolation: str
    categorical_features: Any
    validation: str
    verbose: bool
    max_time: float | None
    random_state: Any
    max_points: int | None
    max_steps: int | None
    early_stopping: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _resolve_method(self) -> MethodSpec:
        """Return the method. Raise if the parameters contradict each other."""
        raise NotImplementedError

    def _get_preprocessing_config(self) -> PreprocessingConfig:
        return PreprocessingConfig(extrapolation=self.extrapolation, validation=self.validation)

    def _create_budget(self, deadline: float) -> Budget:
        max_steps = math.inf if self.max_steps is None else self.max_steps
        return Budget(self.max_points or math.inf, max_steps, self.early_stopping, deadline)

    def _check_column_count(self, column_count: int) -> None:
        """Raise if the parameters and the number of columns alone exceed a size limit."""
        check_limit(
            "X", column_count, "columns", MAX_COLUMNS, "Select fewer columns of X.", verb="has"
        )

    def _validate_params(self) -> None:
        check_parameters(self.get_params(deep=False))

    def _fit_state(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        fit_function: Callable[[FitRequest], FitResult],
    ) -> FittedState:
        """Check and profile the data, and pass them to `fit_function`. `self` is not modified."""
        start_time = time.monotonic()
        self._validate_params()
        spec, preprocessing = self._resolve_method(), self._get_preprocessing_config()
        self._check_unused_arguments(spec, groups)
        shape: tuple[int, ...] = getattr(get_header(X), "shape", ())
        if len(shape) == 2 and shape[1]:  # before any row is read
            self._check_column_count(shape[1])
        feature_names, column_labels = get_names_or_labels(X)
        column_types = get_expected_column_types(X, self.categorical_features)
        source = open_source(X, y, sample_weight, groups, column_types)
        self._check_column_count(source.column_count)

        options, seed = self._execution_options, self._draw_seed()
        with limit_blas_threads(), open_progress_bar(self.verbose) as progress_bar:
            sample_size = _get_sample_size(source, spec, preprocessing)
            profile = profile_dataset(source, sample_size, seed, options)
            if preprocessing.scaling is None:
                _check_unit_cube(profile)
            schema = FeatureSchema(
                source.column_types,
                feature_names,
                column_labels,
                {column: list(counts) for column, counts in profile.category_counts.items()},
                _get_library(X),
                get_scalar_types(get_header(X)),
            )
            sample = encode_sample(profile, schema)
            marginals = compute_marginals(sample, profile, source.row_count)
            budget = self._create_budget(start_time + (self.max_time or math.inf))
            context = FitContext(
                options.thread_count, budget, seed, self._tuning_config, progress_bar, start_time
            )
            predictor, reports, classes, target_scores = fit_function(
                FitRequest(
                    source, profile, schema, sample, preprocessing, spec.needs_validation, context
                )
            )
        target_names = get_target_names(y)
        return FittedState(
            spec.method, schema, marginals, predictor, reports, target_names, classes, target_scores
        )

    def _check_unused_arguments(self, spec: MethodSpec, groups: Any) -> None:
        """Warn of each argument that is set but has no effect, and raise for a conflict."""
        reasons = spec.unused_parameters
        if not spec.needs_validation:
            reasons = reasons | {"validation": "nothing is tuned"}
        for name, reason in reasons.items():
            if getattr(self, name) != _get_default_value(self, name):
                warnings.warn(f"{name} has no effect, as {reason}.", stacklevel=4)
        if groups is not None and self.validation != "auto":
            raise ValueError(
                f'groups decides which rows are held out, so validation must be "auto", '
                f"not {self.validation!r}."
            )
        if groups is not None and not spec.needs_validation:
            warnings.warn("groups has no effect, as nothing is tuned.", stacklevel=4)

    def _draw_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))


class BaseRegressor(RegressorMixin, SparseGridEstimator):  # type: ignore[misc]
    """A subclass implements `_fit_target`, which is called once per target."""

    regularization: float | str
    boundary: str
    scaling: Scaling
    fit_intercept: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, the estimator is not modified.

        Parameters
        ----------
        X : array, memory map, data frame or Dask collection of shape (rows, columns)
            May hold numbers, missing values, categories, text, dates and durations.
        y : array-like of shape (rows,) or (rows, targets)
        sample_weight : array-like of shape (rows,), optional
            Relative precisions. Rows of zero weight are ignored.
        groups : array-like of shape (rows,), optional
            Rows of one group are held out together, so the model is tuned for new groups.
        """
        self._set_fitted_state(self._fit_state(X, y, sample_weight, groups, self._fit_targets))
        return self

    def predict(self, X: Any) -> Floats:
        """Return predictions of shape (rows,), or (rows, targets) if y was 2-D; lazy if X is."""
        return self._evaluate(X, FittedState.predict)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predictions, computed in one pass over the rows."""
        self._check_columns(X)
        source = open_source(X, y, sample_weight, None, self.state_.schema.column_types)
        predict = partial(_predict_table, self.state_)
        return compute_r2_score(source, predict, self._execution_options)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _uses_range_limiter(self) -> bool:
        """Whether the hierarchical method or a combination technique gets a range limiter.

        A fixed `scaling` and `regularization` reproduce the papers, which have no limiter. With a
        zero boundary or no intercept, the model must be free to reach 0 outside the range of y.
        """
        is_automatic = self.scaling == "auto" or self.regularization == "auto"
        return is_automatic and self.boundary == "linear" and self.fit_intercept

    def _fit_target(self, split: SplitData, context: FitContext) -> FitResult:
        raise NotImplementedError

    def _fit_targets(self, request: FitRequest) -> FitResult:
        """Fit each target separately. Each gets `max_points`, and an equal part of the time."""
        target_count, results = request.profile.targets.shape[1], []
        for index in range(target_count):
            context = request.context.create_child(time_fraction=1 / (target_count - index))
            results.append(self._fit_target(request.split_target_column(index), context))
        if not request.source.multi_target:
            return results[0]
        predictor = Stack(tuple(result.predictor for result in results))
        return FitResult(predictor, [result.reports[0] for result in results])

    def _get_preprocessing_config(self) -> PreprocessingConfig:
        return PreprocessingConfig(
            self.scaling,
            self.extrapolation,
            self.boundary,
            self.fit_intercept,
            self.validation,
            # A numeric regularization defines an exact objective, in which every row counts.
            merges_duplicates=self.regularization == "auto",
        )

    def _check_column_count(self, column_count: int) -> None:
        super()._check_column_count(column_count)
        if self.boundary == "zero":
            subject, remedy = 'X with boundary="zero"', 'Use boundary="linear".'
            check_limit(
                subject, column_count, "columns", MAX_ZERO_BOUNDARY_COLUMNS, remedy, verb="has"
            )


def _predict_table(state: FittedState, table: Table, options: ExecutionOptions) -> Floats:
    """Return the predictions, of shape (rows, targets)."""
    return state.predict_outputs(state.schema.encode_table(table, check_recoding=True), options)


def _get_sample_size(source: Source, spec: MethodSpec, preprocessing: PreprocessingConfig) -> int:
    """Return the maximum number of rows to keep in memory."""
    max_rows = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // source.column_count)
    # Category positions and random effects are estimated on the sample, even without validation.
    if spec.needs_validation or "category" in source.column_types:
        return max_rows
    has_warps = preprocessing.scaling == "auto"
    return min(max_rows, _WARP_SAMPLE_ROWS if has_warps else _MARGINAL_SAMPLE_ROWS)


def _get_default_value(estimator: object, name: str) -> Any:
    """Return the default of a parameter in the sgct class that `estimator` is or derives from."""
    cls = next(cls for cls in type(estimator).__mro__ if cls.__module__.startswith("sgct."))
    return cls.__init__.__kwdefaults__[name]  # type: ignore[misc]


def _get_library(X: Any) -> Library:
    """Return the name of the library that defines the type of X."""
    name = type(get_header(X)).__module__.partition(".")[0]
    return name if name in ("pandas", "polars", "pyarrow") else "numpy"  # type: ignore[return-value]


def _check_unit_cube(profile: DatasetProfile) -> None:
    """Raise if a numeric column has values outside [0, 1]."""
    is_outside = (profile.statistics.low < 0) | (profile.statistics.high > 1)
    is_outside[list(profile.table.categories)] = False
    if is_outside.any():
        column = int(is_outside.argmax())
        label = profile.table.labels[column]
        raise ValueError(
            f"scaling=None needs X in [0, 1], but {label} leaves that range: its values are "
            f"from {profile.statistics.low[column]:g} to {profile.statistics.high[column]:g}. "
            'Use scaling="auto", or (0, 1) for min-max scaling.'
        )
