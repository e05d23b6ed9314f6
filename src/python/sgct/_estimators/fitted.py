"""The methods and attributes of a fitted estimator that do not depend on how it was fitted.

A *component* is the scalar model of one target, one class or one principal component of the
targets. Outputs are *coupled* if each depends on all components: with classes or a target PCA.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sgct._base.backend import ExecutionOptions, Floats
from sgct._base.threads import resolve_thread_count
from sgct._data.dask_prediction import evaluate_lazily
from sgct._data.feature_names import check_columns
from sgct._data.source import TableChunks, compute_finite_ranges, is_dask
from sgct._estimators.parameters import check_parameters
from sgct._inspection.effects import compute_effect
from sgct._inspection.sobol import (
    SobolIndices,
    compute_feature_importances,
    compute_sobol_indices,
    warn_if_correlated,
)
from sgct._io.integrity import check_state, report_corruption
from sgct._io.model_file import ModelFile, write_model_file
from sgct._model.report import HistoryEntry, StopReason, merge_stop_reasons
from sgct._model.state import FittedState, Method
from sgct._model.validation import Validation

type Evaluate = Callable[[FittedState, NDArray[Any], ExecutionOptions], Floats]
"""Computes an array with one entry per row of an encoded X. It must be picklable, for Dask."""


class FittedEstimator(BaseEstimator):  # type: ignore[misc]
    """Everything that `fit` learns is in `state_`, and the other attributes are derived from it."""

    n_jobs: int | None
    n_features_in_: int
    state_: FittedState

    def gradient(self, X: Any) -> Floats:
        """Return the exact gradient of `predict`: (rows, columns) or (rows, columns, targets).

        It is in the target's units per unit of each column; per second for dates and durations.
        At a kink it is a one-sided derivative: from the right, except in lattices and where the
        model becomes constant. It is zero for a category and for a missing value.
        """
        return self._evaluate(X, FittedState.predict_gradient)

    def sobol_indices(self, ranges: Any = None) -> SobolIndices | list[SobolIndices]:
        """Return the `SobolIndices` of the predictions; a list of them if y was 2-D.

        They are exact where a closed form exists, and otherwise sampled to within 0.005. Columns
        are treated as independent, with a warning if important ones were strongly correlated.

        Parameters
        ----------
        ranges : sequence or mapping, optional
            `(low, high)`, a frozen SciPy distribution or None for each column, or a mapping from
            names or indices to those. A column is uniform on a range, in its units (seconds for
            times). With None it has its training distribution, including missing values.
        """
        indices = compute_sobol_indices(self._state, ranges, self._execution_options)
        warn_if_correlated(self._state, indices)
        return indices if self._state.has_output_axis else indices[0]

    def effect(self, columns: Any, values: Any) -> Floats:
        """Return the main effect of a column, or the pure interaction of a pair, in y's units.

        The main effect is E[f | column] - E[f], under the assumptions of `sobol_indices()`.
        The interaction is E[f | pair] minus E[f] and the two main effects.

        Parameters
        ----------
        columns : name or index, or a pair of them
        values : 1-D array, or a pair of them
            Categories, or numbers (seconds for times); NaN is a missing value.

        Returns
        -------
        array of shape (values,) or (first values, second values), and (..., targets) if y was 2-D
        """
        effects = compute_effect(self._state, columns, values, self._execution_options)
        return effects if self._state.has_output_axis else effects[..., 0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `sgct.load` reads, also in later releases.

        It holds plain arrays and JSON, and no pickle. If saving fails or is killed, an existing
        file at `path` stays intact.
        """
        state, name = self._state, type(self).__name__
        if not type(self).__module__.startswith("sgct."):
            raise TypeError(f"A model file cannot hold the subclass {name}. Use pickle.")
        check_parameters(self.get_params())
        write_model_file(path, ModelFile(name, self.get_params(), state))

    @property
    def feature_importances_(self) -> Floats:
        """The total Sobol indices scaled to a sum of one, averaged over the targets that vary."""
        return compute_feature_importances(self._state, self._execution_options)

    @property
    def method_(self) -> Method:
        """The method: "self_tuning", "hierarchical", "combination" or "adaptive_combination"."""
        return self._state.method

    @property
    def n_points_(self) -> int | list[int]:
        """The number of stored coefficients. Like the attributes below, a list if y was 2-D.

        Classes, and targets that share principal components, have one total.
        """
        counts = [component.count_parameters() for component in self._state.components]
        return self._get_per_target(counts, sum)

    @property
    def regularization_(self) -> float | list[float]:
        """The penalty weight lambda; NaN if each basis function has a learned prior instead."""
        values = [report.regularization for report in self._state.reports]
        return self._get_per_target([np.nan if value is None else value for value in values])

    @property
    def history_(self) -> list[HistoryEntry] | list[list[HistoryEntry]]:
        """A dictionary per step: `points`, `training_error`, `estimated_error` and `seconds`."""
        histories = [report.history_entries for report in self._state.reports]
        return self._get_per_target(histories)

    @property
    def stop_reason_(self) -> StopReason | list[StopReason]:
        """Why the fit ended: "converged", "budget", "max_points", "max_steps" or "max_time".

        "budget" is the default size limit, which depends on the row count. A model file of format 1
        gives "unknown".
        """
        reasons: list[StopReason] = [report.stop_reason for report in self._state.reports]
        return self._get_per_target(reasons, merge_stop_reasons)

    @property
    def validation_(self) -> Validation | list[Validation]:
        """The `Validation` on rows that the fit held out. A fit that tunes nothing has none."""
        validations = [entry for entry in self._state.get_validations() if entry is not None]
        if not validations:
            raise AttributeError("This model has no validation_: its fit held no rows out.")
        return validations if self._state.multi_target else validations[0]

    @classmethod
    def from_state(cls, parameters: dict[str, Any], state: FittedState) -> Self:
        """Create a fitted estimator, for `sgct.load`."""
        check_parameters(parameters)
        estimator = cls(**parameters)
        estimator._set_fitted_state(state)
        return estimator

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "state_"):
            with report_corruption("The pickle"):
                check_state(self.state_)

    @property
    def _state(self) -> FittedState:
        """`state_`, or scikit-learn's `NotFittedError`."""
        if "state_" not in vars(self):
            check_is_fitted(self)
        return self.state_

    @property
    def _execution_options(self) -> ExecutionOptions:
        return ExecutionOptions(resolve_thread_count(self.n_jobs))

    def _set_fitted_state(self, state: FittedState) -> None:
        self.state_, self.n_features_in_ = state, state.column_count
        self.__dict__.pop("feature_names_in_", None)
        if state.schema.names is not None:
            self.feature_names_in_ = np.array(state.schema.names, dtype=object)

    def _check_columns(self, X: Any) -> None:
        schema = self._state.schema
        check_columns(X, schema.names, schema.labels, schema.column_count, type(self).__name__)

    def _evaluate(self, X: Any, evaluate: Evaluate) -> Floats:
        """Apply `evaluate` to the user's X. For a Dask collection, the result is one too."""
        self._check_columns(X)
        if is_dask(X):
            result: Floats = evaluate_lazily(partial(_evaluate_chunks, evaluate, self.state_), X)
            return result
        return _evaluate_chunks(evaluate, self.state_, X, self._execution_options)

    def _get_per_target[T](
        self, values: list[T], merge: Callable[[list[T]], T] = lambda values: values[0]
    ) -> T | list[T]:
        """Convert one value per component to a fitted attribute.

        The result is a list with one entry per target if y was 2-D, and otherwise a single value.
        Coupled outputs all get `merge(values)`, which by default is the first component's value.
        """
        state = self._state
        if state.has_coupled_outputs:
            values = [merge(values)] * state.output_count
        return values if state.multi_target else values[0]


def _evaluate_chunks(
    evaluate: Evaluate, state: FittedState, X: Any, options: ExecutionOptions
) -> Floats:
    """Check and encode X chunk by chunk, and concatenate the results of `evaluate`."""
    chunks, result = TableChunks(X, state.schema.column_types), None
    for row_slice, table in chunks:
        compute_finite_ranges(table, options)  # raises for infinite values
        values = evaluate(state, state.schema.encode_table(table, check_recoding=True), options)
        if len(chunks.slices) == 1:
            return values
        if result is None:
            result = np.empty_like(values, shape=(chunks.row_count, *values.shape[1:]))
        result[row_slice] = values
    assert result is not None
    return result
