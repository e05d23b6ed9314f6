"""The interface between plots and a fitted estimator.

This is the only plotting module that depends on a model's structure.

- *Encoded rows* are X as floats: categories are the codes from the fit, and times are seconds.
- A *component grid* is one of the full grids whose weighted sum is a combination model.
- A *target PCA* predicts many correlated targets through their principal components.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from sgct._base.backend import ExecutionOptions, Floats
from sgct._base.threads import resolve_thread_count
from sgct._data.columns import read_column
from sgct._data.feature_names import check_columns, get_column_index
from sgct._data.source import materialize
from sgct._data.table import read_numbers, read_table
from sgct._estimators.fitted import FittedEstimator
from sgct._inspection.effects import compute_encoded_effect, encode_values
from sgct._inspection.sobol import SobolIndices, compute_sobol_indices
from sgct._model.combination import Combination
from sgct._model.expansion import Expansion, sum_expansions
from sgct._model.intervals import predict_interval
from sgct._model.node import find_node, iterate_nodes
from sgct._model.outputs import TargetPCA
from sgct._model.validation import Validation
from sgct.plot._column import FeatureAxis
from sgct.plot._style import subsample_rows

type ColumnKey = str | int
type ColumnKeys = ColumnKey | Sequence[ColumnKey] | None


class PlotData(NamedTuple):
    """Encoded rows, and their target values if `y` was given."""

    X: Floats
    observed: Floats | None  # for a classifier, 1 for rows of the plotted class and otherwise 0


class ComponentGrid(NamedTuple):
    """One grid of a combination scheme."""

    levels: NDArray[np.int16]  # the refinement level in each dimension
    coefficient: float
    knots: dict[int, tuple[float, ...]]  # in [0, 1], by column; only where the grid has an axis


class TrainingHistory(NamedTuple):
    """The size and the errors of the model at each step of the fit, and its final size."""

    point_counts: Floats
    training_errors: Floats
    estimated_errors: Floats
    final_point_count: int
    is_squared_error: bool  # otherwise the errors are means of another loss


class ModelAdapter:
    """Exposes output `target` of a fitted estimator as a function of encoded rows.

    With a target PCA, the history and the grids are those of the leading principal component.
    """

    def __init__(self, estimator: FittedEstimator, target: int) -> None:
        self._estimator_name = type(estimator).__name__
        if not isinstance(estimator, FittedEstimator):
            raise TypeError(f"model must be an sgct estimator, not {self._estimator_name}.")
        check_is_fitted(estimator)
        state = estimator.state_
        if target not in range(state.output_count):
            raise ValueError(f"target must be from 0 to {state.output_count - 1}, not {target}.")
        self._target = target
        self._options = ExecutionOptions(resolve_thread_count(estimator.n_jobs))
        # A regressor is reduced to the selected target. A classifier keeps all its outputs, because
        # each probability depends on all classes.
        self._state = state.select_target(target) if state.output_count > 1 else state
        self._output_index = target if state.classes else 0
        self._response = self._state.get_response_model(self._output_index)

        self.column_names = state.schema.display_names
        self.is_classifier = state.classes is not None
        self.is_multiclass = self.is_classifier and state.output_count > 1
        self.has_target_pca = isinstance(state.predictor, TargetPCA)
        self.has_log_link = self._response.inverse_link.name == "log"
        if state.classes is None:
            self._class_label = None
            self.target_name = state.target_names[target] if state.target_names else "y"
        else:
            # The index counts from the end: a binary classifier's only output is the second class.
            self._class_label = state.classes.to_array()[target - state.output_count]
            self.target_name = f"probability of {self._class_label}"

    @property
    def validation(self) -> Validation | None:
        """The estimator's `validation_` for this target, or None if it has none."""
        return self._state.get_validations()[0]

    @property
    def history(self) -> TrainingHistory:
        report = self._state.reports[self._output_index]
        point_counts, training_errors, estimated_errors, _ = report.history.T
        validation, final_count = report.validation, self._response.count_parameters()
        # The loss is the squared error if it equals RMSE², and is assumed so without validation.
        is_squared_error = not validation or bool(np.isclose(validation.loss, validation.rmse**2))
        return TrainingHistory(
            point_counts, training_errors, estimated_errors, final_count, is_squared_error
        )

    @property
    def grid_expansion(self) -> Expansion:
        """The expansion that has one basis function per grid point.

        It excludes the lattices, an additional model part whose vertices lie at the training rows.
        """
        expansion = find_node(self._response, Expansion)
        assert expansion is not None
        return expansion

    def get_component_grids(self) -> list[ComponentGrid]:
        """Return the grids of a combination estimator. Raise TypeError for other estimators."""
        combination = self._get_combination()
        return [
            ComponentGrid(levels, coefficient, {axis.transform_index: axis.knots for axis in term})
            for term, levels, coefficient in zip(
                combination.components.terms, combination.levels, combination.weights, strict=True
            )
        ]

    def predict_component(self, grid_index: int, X: Floats) -> Floats:
        """Predict the encoded rows `X` with the unweighted component grid `grid_index`.

        The grids are fitted to the residuals of a trend, so the trend is added. Unlike in
        `predict`, the range of the result is not limited.
        """
        combination = self._get_combination()
        grids = combination.components
        start, end = grids.term_offsets[grid_index : grid_index + 2]
        solution = Expansion.from_dense(
            grids.transforms, [grids.terms[grid_index]], grids.coefficients[start:end]
        )
        raw_predictions = sum_expansions([solution, combination.trend]).predict(X, self._options)
        return self._response.inverse_link.apply(raw_predictions)

    def predict(self, X: Floats) -> Floats:
        return self._state.predict_outputs(X, self._options)[:, self._output_index]

    def predict_interval(self, X: Floats, coverage: float | None) -> Floats | None:
        """Return (2, rows) bounds, or None if `coverage` is None or the model has no intervals."""
        if coverage is None or self._response.noise is None:
            return None
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must be a number between 0 and 1, not {coverage!r}.")
        return predict_interval(self._state.predictor, X, coverage, self._options).reshape(-1, 2).T

    def compute_sobol_indices(self, ranges: Any = None) -> SobolIndices:
        return compute_sobol_indices(self._state, ranges, self._options)[self._output_index]

    def compute_effect(self, features: Sequence[FeatureAxis], values: list[Floats]) -> Floats:
        """Compute the effect of one or two `features` on the grid of their encoded `values`."""
        columns = [feature.index for feature in features]
        effects = compute_encoded_effect(self._state, columns, values, self._options)
        return effects[..., self._output_index]

    def add_pca_title(self, ax: Axes) -> None:
        """State in the title that a plot shows the leading component, if there is a target PCA."""
        if self.has_target_pca:
            ax.set_title("The leading principal component", fontsize="medium")

    def select_features(self, keys: ColumnKey | Sequence[ColumnKey]) -> list[FeatureAxis]:
        """Return the axes for one or more column names or indices."""
        flat_keys = np.ravel(np.array(keys, dtype=object))
        if not len(flat_keys):
            raise ValueError("columns must not be empty.")
        return [self._create_feature_axis(key, "columns") for key in flat_keys]

    def select_one_or_two_features(self, keys: ColumnKeys) -> list[FeatureAxis]:
        """Return the axes for one column or two different ones; by default the first two."""
        features = self.select_features(range(len(self.column_names))[:2] if keys is None else keys)
        if len(features) > 2 or len({feature.index for feature in features}) < len(features):
            raise ValueError(f"columns must be one column or two different ones, not {keys!r}.")
        return features

    def encode_data(self, X: Any, y: Any = None, *, subsample: bool = True) -> PlotData | None:
        """Validate and encode the rows to plot. Return None if `X` is None."""
        if X is None:
            if y is not None:
                raise ValueError("y requires X, but X is None.")
            return None
        schema = self._state.schema
        check_columns(
            X, schema.names, schema.labels, self._state.column_count, self._estimator_name
        )
        table = read_table(materialize(X), schema.column_types)
        row_count = len(table.values)
        row_indices = subsample_rows(row_count) if subsample else np.arange(row_count)
        encoded_X = schema.encode_table(table.take(row_indices), check_recoding=True).astype(
            np.float64
        )
        if y is None:
            return PlotData(encoded_X, None)
        y = materialize(y)
        observed = np.ravel(y) == self._class_label if self.is_classifier else read_numbers(y, "y")
        if len(observed) != row_count:
            raise ValueError(f"X has {row_count} rows, but y has {len(observed)}.")
        if observed.ndim > 1:
            observed = observed[:, self._target]
        return PlotData(encoded_X, observed[row_indices].astype(np.float64))

    def create_slice_rows(
        self, features: Sequence[FeatureAxis], point_count: int, at: Mapping[ColumnKey, Any] | None
    ) -> Floats:
        """Return encoded rows for the Cartesian product of the grids of `features`.

        The first feature varies fastest. Other columns have their value in `at` or their default.
        """
        all_features = self.select_features(range(len(self.column_names)))
        fixed_row = np.array([feature.default_value for feature in all_features])
        # The values in `at` are in the user's representation, so they must be encoded.
        for key, value in (at or {}).items():
            fixed = self._create_feature_axis(key, "at")
            if any(fixed.index == feature.index for feature in features):
                raise ValueError(f"at must not fix {fixed.name!r}, which is a plotted column.")
            if fixed.is_categorical:
                fixed_row[fixed.index] = encode_values(self._state, fixed.index, [value])[0]
            else:
                values = np.array([value], dtype=object)
                column = read_column(values, fixed.column_type, f"at[{key!r}]")
                fixed_row[fixed.index] = column.values[0]
        grids = np.meshgrid(*[feature.create_grid(point_count) for feature in features])
        X = np.tile(fixed_row, (grids[0].size, 1))
        for feature, grid in zip(features, grids, strict=True):
            X[:, feature.index] = grid.ravel()
        return X

    def _create_feature_axis(self, key: ColumnKey, argument_name: str) -> FeatureAxis:
        index = get_column_index(key, self.column_names, self._state.column_count, argument_name)
        return FeatureAxis(self._state, index, self._periods_by_column.get(index, set()))

    @cached_property
    def _periods_by_column(self) -> dict[int, set[float]]:
        """The periods of the periodic transforms that the model uses."""
        periods: dict[int, set[float]] = {}
        nodes = iterate_nodes(self._state.predictor)
        for expansion in (node for node in nodes if isinstance(node, Expansion)):
            for axis in set().union(*expansion.terms):
                transform = expansion.transforms[axis.transform_index]
                if transform.period:
                    periods.setdefault(transform.column, set()).add(transform.period)
        return periods

    def _get_combination(self) -> Combination:
        if (combination := find_node(self._response, Combination)) is None:
            raise TypeError(f"A {self._estimator_name} has no component grids.")
        return combination
