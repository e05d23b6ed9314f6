"""The rows of one target: a bounded sample in memory, and passes that sum over all rows.

A *chunk* is a batch of consecutive rows of the user's data. A *pass* applies a `ChunkReducer` to
every chunk. A *trend* is an already fitted function that is subtracted from the targets.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.constants import golden_ratio

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch
from sgct._base.size_limits import MAX_FEATURE_VALUE
from sgct._data.source import Chunk, Source
from sgct._data.statistics import DatasetProfile
from sgct._model.expansion import ZERO, Expansion
from sgct._model.feature_schema import FeatureSchema
from sgct._preprocessing.folds import Folds
from sgct._preprocessing.loss import Loss, SquaredError

type ChunkReducer[Result] = Callable[[RowBatch, ExecutionOptions], Result]
"""Computes a result for some rows; a pass adds the results of all chunks with `+`. It may run in
another process, so it must be picklable."""

type TargetSelector = Callable[[NDArray[Any]], NDArray[Any]]
"""Computes one number per row from y of shape (rows, targets). It must be picklable too."""


def select_target_column(column: int, y: NDArray[Any]) -> NDArray[Any]:
    return y[:, column]


@dataclass(frozen=True)
class ChunkEncoder:
    """Converts a chunk of the user's data to numeric rows, independently of the other chunks."""

    schema: FeatureSchema
    select_target: TargetSelector
    loss: Loss  # transforms the targets
    weight_scale: float = 1.0  # divides the weights
    select_class_weight: TargetSelector | None = None  # multiplies the weights
    trend: Expansion = ZERO  # is subtracted from the transformed targets

    def encode_chunk(self, chunk: Chunk, options: ExecutionOptions) -> RowBatch:
        """Return the rows of `chunk` that have a positive weight."""
        chunk = chunk.drop_zero_weights()
        X = self.schema.encode_table(chunk.table)
        y = np.asarray(self.select_target(chunk.targets), dtype=np.float64)
        targets = self.loss.transform_targets(y)
        if self.trend.terms:
            targets -= self.trend.predict(X, options)
        weights = combine_weights(chunk.weights, chunk.targets, self.select_class_weight)
        rows = RowBatch(X, targets, weights)
        if weights is None and self.weight_scale == 1:
            return rows
        return rows._replace(weights=rows.row_weights / self.weight_scale)

    def sum_chunks[Result](
        self,
        source: Source,
        reducer: ChunkReducer[Result],
        options: ExecutionOptions,
        row_fraction: float = 1,
    ) -> Result:
        """Run one pass over `source`, or over an evenly distributed `row_fraction` of its rows."""
        visit = partial(self._reduce_chunk, reducer, row_fraction)
        total: Result = source.reduce(visit, operator.add, options)
        return total

    def _reduce_chunk[Result](
        self,
        reducer: ChunkReducer[Result],
        row_fraction: float,
        chunk: Chunk,
        options: ExecutionOptions,
    ) -> Result:
        if row_fraction < 1:
            chunk = chunk.drop_zero_weights()
            # This low-discrepancy sequence does not alias with any period in the row order.
            sequence = (chunk.start + np.arange(len(chunk.targets))) * golden_ratio % 1
            chunk = chunk.take(np.flatnonzero(sequence < row_fraction))
        return reducer(self.encode_chunk(chunk, options), options)


@dataclass(frozen=True)
class TrainingData:
    """The sample, with its folds, and what is known about all rows."""

    encoder: ChunkEncoder
    sample: RowBatch  # its targets are transformed by the loss, and its weights have mean 1
    observed: Floats  # the sample's targets in the user's units
    folds: Folds
    source: Source | None  # None if the sample contains all rows
    row_count: int  # of all rows, after merging duplicates
    total_weight: float  # of all rows
    low: Floats  # per column, the minimum of all rows
    high: Floats
    target_range: tuple[float, float]  # of all rows, in the user's units
    category_frequencies: dict[int, Floats]  # by column: the fraction of the weight on each code
    # If duplicate rows were merged and their targets averaged: one original target per sample row.
    replicate_values: Floats | None = None

    @property
    def loss(self) -> Loss:
        return self.encoder.loss

    @property
    def sample_size(self) -> int:
        return len(self.observed)

    @property
    def column_count(self) -> int:
        return len(self.low)

    @property
    def single_observations(self) -> Floats:
        """Like `observed`, but never an average of several rows."""
        return self.observed if self.replicate_values is None else self.replicate_values

    def sum_chunks[Result](
        self, reducer: ChunkReducer[Result], options: ExecutionOptions, row_fraction: float = 1
    ) -> Result:
        """Run one pass over all rows. `row_fraction` applies only if they exceed the sample."""
        if self.source is None:
            return reducer(self.sample, options)
        return self.encoder.sum_chunks(self.source, reducer, options, row_fraction)

    def compute_reported_loss(self, indices: slice | Integers, raw_predictions: Floats) -> float:
        """Return the mean loss in the user's units, at these rows of the sample."""
        rows = self.sample.take(indices)
        mean_loss = self.loss.compute_reported_loss(rows, raw_predictions)
        if mean_loss is not None:
            return mean_loss
        errors = self.loss.inverse_link.apply(raw_predictions) - self.observed[indices]
        return rows.compute_mean_square(errors)

    def reorder_sample(self, indices: slice | Integers) -> TrainingData:
        """Index the sample's rows, and keep the source and the totals."""
        replicates = self.replicate_values
        return replace(
            self,
            sample=self.sample.take(indices),
            observed=self.observed[indices],
            replicate_values=None if replicates is None else replicates[indices],
            folds=self.folds.take(indices),
        )

    def take(self, indices: slice | Integers) -> TrainingData:
        """Return the data set that consists of only these rows of the sample."""
        data = self.reorder_sample(indices)
        total_weight = float(data.sample.row_weights.sum())
        return replace(data, source=None, row_count=data.sample_size, total_weight=total_weight)

    def take_first(self, row_count: int) -> TrainingData:
        """Like `take`, but return this very object if it has no more than `row_count` rows."""
        is_complete = self.source is None and row_count >= self.sample_size
        return self if is_complete else self.take(slice(row_count))

    def replace_loss(self, loss: Loss) -> TrainingData:
        sample = self.sample._replace(targets=loss.transform_targets(self.observed))
        return replace(self, encoder=replace(self.encoder, loss=loss), sample=sample)

    def standardize_targets(self, loss: Loss, fit_intercept: bool = True) -> TrainingData:
        """Replace the loss by `loss`, with its offset and scale fitted to the sample."""
        observed_rows = self.sample._replace(targets=self.observed)
        return self.replace_loss(loss.fit_standardization(observed_rows, fit_intercept))

    def subtract_trend(self, trend: Expansion, options: ExecutionOptions) -> TrainingData:
        """Replace the targets of all rows by the residuals of `trend`."""
        residuals = self.sample.targets - trend.predict(self.sample.X, options)
        return replace(
            self,
            encoder=replace(self.encoder, trend=trend),
            sample=self.sample._replace(targets=residuals),
        )


def create_training_data(
    source: Source,
    profile: DatasetProfile,
    schema: FeatureSchema,
    X: Floats,
    select_target: TargetSelector,
    select_class_weight: TargetSelector | None = None,
) -> TrainingData:
    """Return the data with untransformed targets and no validation rows.

    `X` is the result of `encode_sample`. The sample keeps the order of the user's rows.
    """
    statistics = profile.statistics
    observed = np.asarray(select_target(profile.targets), dtype=np.float64)
    weights = combine_weights(profile.weights, profile.targets, select_class_weight)
    weight_scale = 1.0 if weights is None else float(weights.mean())
    low, high, frequencies = statistics.low.copy(), statistics.high.copy(), {}
    for column, counts in profile.category_counts.items():
        low[column], high[column] = 0, len(counts)
        # Code 0 is the unseen category. The real part of a count is the weight of its category.
        frequencies[column] = np.array([0, *counts.values()]).real / statistics.total_weight
    # With class weights the total is unknown, and is estimated from the sample's mean of 1.
    total_weight = (
        statistics.total_weight / weight_scale if select_class_weight is None else source.row_count
    )
    return TrainingData(
        encoder=ChunkEncoder(
            schema, select_target, SquaredError(), weight_scale, select_class_weight
        ),
        sample=RowBatch(X, observed, None if weights is None else weights / weight_scale),
        observed=observed,
        folds=Folds.create_empty(len(observed)),
        source=source if source.row_count > len(observed) else None,
        row_count=source.row_count,
        total_weight=total_weight,
        low=low,
        high=high,
        target_range=(float(observed.min()), float(observed.max())),
        category_frequencies=frequencies,
    )


def encode_sample(profile: DatasetProfile, schema: FeatureSchema) -> Floats:
    """Return the sample's X as a new column-major array."""
    X = np.array(schema.encode_table(profile.table), dtype=np.float64, order="F")
    return X.clip(-MAX_FEATURE_VALUE, MAX_FEATURE_VALUE, out=X)


def combine_weights(
    sample_weight: NDArray[Any] | None, y: NDArray[Any], select_class_weight: TargetSelector | None
) -> Floats | None:
    """Return the product of the sample weights and the class weights; None if there is neither."""
    if select_class_weight is None:
        return None if sample_weight is None else sample_weight.astype(np.float64, copy=False)
    factors = 1.0 if sample_weight is None else sample_weight
    return np.asarray(select_class_weight(y) * factors, dtype=np.float64)
