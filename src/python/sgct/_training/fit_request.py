"""The profiled data of one call to `fit`, from which each target's training data is derived.

The profile holds statistics of all rows, and the sample: the in-memory subset of the rows.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sgct._base.backend import Floats
from sgct._data.source import Source
from sgct._data.statistics import DatasetProfile
from sgct._model.classes import Classes
from sgct._model.feature_schema import FeatureSchema
from sgct._model.node import Node
from sgct._model.report import FitReport
from sgct._preprocessing.feature_space import PreprocessingConfig, create_feature_space
from sgct._preprocessing.loss import SquaredError
from sgct._preprocessing.training_data import (
    TargetSelector,
    TrainingData,
    combine_weights,
    create_training_data,
    select_target_column,
)
from sgct._training.context import FitContext
from sgct._training.splitters import SplitData, split_data


class FitResult(NamedTuple):
    """The fields of `FittedState` that training produces."""

    predictor: Node
    reports: list[FitReport]
    classes: Classes | None = None
    target_scores: Floats | None = None


@dataclass(frozen=True)
class FitRequest:
    """All targets of the user's data. The `split_` methods give one, under the squared error."""

    source: Source
    profile: DatasetProfile
    schema: FeatureSchema
    X: Floats  # the profile's sample, encoded
    preprocessing: PreprocessingConfig
    needs_validation: bool  # if false, the sample is neither shuffled nor split
    context: FitContext

    def split_target_column(self, index: int) -> SplitData:
        """Prepare column `index` of y, with its exact range and mean over all rows."""
        statistics = self.profile.statistics
        low, high = float(statistics.target_low[index]), float(statistics.target_high[index])
        mean = float(np.clip(statistics.target_sum[index] / statistics.total_weight, low, high))
        data = self._create_data(partial(select_target_column, index))
        if self.preprocessing.fit_intercept:
            data = data.replace_loss(replace(data.loss, offset=mean))
        return self._split_data(replace(data, target_range=(low, high)))

    def split_derived_target(
        self, select_target: TargetSelector, select_class_weight: TargetSelector | None = None
    ) -> SplitData:
        """Prepare a function of y, such as a class indicator or a principal component."""
        return self._split_data(self._create_data(select_target, select_class_weight))

    def replace_target(self, split: SplitData, select_target: TargetSelector) -> SplitData:
        """Prepare another function of y, with the merged duplicates and the folds of `split`."""
        data, row_indices, profile = split.data, split.row_indices, self.profile
        y = np.asarray(select_target(profile.targets), dtype=np.float64)
        weights = combine_weights(
            profile.weights, profile.targets, data.encoder.select_class_weight
        )
        # `row_indices` maps duplicates to one merged row, whose target is their weighted mean.
        weighted_sums = np.bincount(row_indices, y if weights is None else y * weights)
        replicate_values = None
        if data.replicate_values is not None:
            replicate_values = y[np.unique(row_indices, return_index=True)[1]]
        data = replace(
            data,
            encoder=replace(data.encoder, select_target=select_target),
            observed=weighted_sums / np.bincount(row_indices, weights).clip(1e-300),
            replicate_values=replicate_values,
            target_range=(float(y.min()), float(y.max())),
        )
        fit_intercept = self.preprocessing.fit_intercept
        return split._replace(data=data.standardize_targets(SquaredError(), fit_intercept))

    def _create_data(
        self, select_target: TargetSelector, select_class_weight: TargetSelector | None = None
    ) -> TrainingData:
        data = create_training_data(
            self.source, self.profile, self.schema, self.X, select_target, select_class_weight
        )
        return data.standardize_targets(SquaredError(), self.preprocessing.fit_intercept)

    def _split_data(self, data: TrainingData) -> SplitData:
        if self.needs_validation:
            return split_data(data, self.profile.groups, self.preprocessing, self.context)
        return SplitData(
            data, create_feature_space(data, self.preprocessing), np.arange(len(self.X))
        )
