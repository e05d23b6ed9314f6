"""Shuffles the sample and assigns its folds, so that validation rows resemble new rows.

The sample is the in-memory subset of the training rows. A group is a set of rows that the user
marks as dependent, and a block is a range of consecutive rows; neither is divided between folds.
The pilot is a small, fast model of the target.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from sgct._base.backend import Floats, Integers
from sgct._preprocessing.feature_space import (
    FeatureSpace,
    PreprocessingConfig,
    create_feature_space,
)
from sgct._preprocessing.folds import NO_FOLD, Folds
from sgct._preprocessing.training_data import TrainingData
from sgct._training.adaptive_basis import FoldData, fit_pilot_model
from sgct._training.context import FitContext
from sgct._training.deduplication import merge_duplicates
from sgct._training.row_dependence import BLOCK_COUNT, find_dependent_order

_MIN_BLOCK_ROWS = 100  # fewer rows can neither show dependence nor spare a block
_MIN_SINGLE_FOLD_GROUPS = 2_000  # with this many groups, one validation fold suffices
_SORT_KEY_COLUMNS = 16


class SplitData(NamedTuple):
    """One target's data, ready to be fitted."""

    data: TrainingData  # shuffled, with duplicates merged, and with folds
    feature_space: FeatureSpace
    row_indices: Integers  # for each row of the profile's sample, its index in `data.sample`
    forecast_folds: Folds | None = None  # for rows in time order: consecutive blocks of time


def split_data(
    data: TrainingData, groups: Integers | None, config: PreprocessingConfig, context: FitContext
) -> SplitData:
    """Split `data`, which is in the user's row order and has the squared error as its loss."""
    rng = np.random.default_rng(context.seed)
    # `original_indices` maps a shuffled row to the user's row; `row_indices` is the reverse map.
    original_indices = _sort_by_content(data)[rng.permutation(data.sample_size)]
    data = data.reorder_sample(original_indices)
    feature_space, row_indices = create_feature_space(data, config), original_indices.argsort()

    @cache
    def compute_residuals() -> Floats:
        """Return the weighted residuals of a pilot model for the current `data`."""
        pilot = fit_pilot_model(FoldData.from_sample(data), feature_space, context)
        return np.sqrt(data.sample.row_weights) * (data.sample.targets - pilot.predict())

    if config.merges_duplicates and context.config.merges_duplicates:
        merged, clusters = merge_duplicates(data, feature_space, compute_residuals, context.options)
        if merged is not data:
            data, feature_space = merged, create_feature_space(merged, config)
            row_indices = clusters[row_indices]
            original_indices = np.unique(row_indices, return_index=True)[1]
            compute_residuals.cache_clear()

    folds, forecast_folds = Folds.create_random(data.sample_size), None
    forces_blocks = config.validation == "blocks"
    if groups is not None:
        folds = _split_groups(data, feature_space, groups[original_indices], rng, context) or folds
    elif config.validation != "random" and data.sample_size >= (
        2 if forces_blocks else _MIN_BLOCK_ROWS
    ):
        order = original_indices.argsort()
        blocks = _split_blocks(
            data, feature_space, order, compute_residuals, forces_blocks, context
        )
        # Blocks of time validate a separate forecast model. The main model interpolates, so it
        # keeps random folds unless there is no time column or the user requires blocks.
        if blocks is not None and blocks.time_column is not None:
            forecast_folds = blocks
        if blocks is not None and (blocks.time_column is None or forces_blocks):
            folds = replace(blocks, time_column=None)
    return SplitData(replace(data, folds=folds), feature_space, row_indices, forecast_folds)


def _sort_by_content(data: TrainingData) -> Integers:
    """Return an order of the rows that depends neither on their order nor on the columns' units.

    Shuffling from this order gives every permutation of a table the same folds.
    """

    def center_range(values: Floats) -> Floats:
        """Map each column's range to [-0.5, 0.5], and missing values to 0."""
        low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
        return np.asarray(np.nan_to_num((values - low) / (high - low + 1e-300) - 0.5))

    X = data.sample.X[:, :_SORT_KEY_COLUMNS].copy()
    for column, frequencies in data.category_frequencies.items():
        if column < _SORT_KEY_COLUMNS:  # codes of equally frequent categories depend on the order
            X[:, column] = frequencies[X[:, column].astype(np.intp)]
    X, y = center_range(X), center_range(data.observed)
    # The last key is the primary one. Signs only break ties, so negating a column changes little.
    # The irrational column weights make ties between different rows unlikely.
    keys = (
        X @ np.sqrt(np.arange(X.shape[1]) + np.pi),
        y,
        np.sqrt(np.abs(X) + 1).sum(axis=1),
        np.abs(y),
    )
    return np.lexsort(np.round(keys, 9))


def _split_groups(
    data: TrainingData,
    feature_space: FeatureSpace,
    groups: Integers,
    rng: np.random.Generator,
    context: FitContext,
) -> Folds | None:
    """Return folds of random whole groups, or None if every group has one row."""
    distinct, groups = np.unique(groups, return_inverse=True)
    if len(distinct) == len(groups):
        return None
    if len(distinct) == 1:
        raise ValueError("groups has only one group, so none can be held out. Leave groups out.")
    folds = Folds.from_groups("groups", rng.permutation(len(distinct))[groups])
    folds = _add_design_effect(data, feature_space, folds, context)
    if len(distinct) >= _MIN_SINGLE_FOLD_GROUPS:
        return replace(folds, row_folds=np.where(folds.row_folds == 0, 0, NO_FOLD), count=1)
    return folds


def _split_blocks(
    data: TrainingData,
    feature_space: FeatureSpace,
    original_order: Integers,
    compute_residuals: Callable[[], Floats],
    is_forced: bool,
    context: FitContext,
) -> Folds | None:
    """Return folds of consecutive rows, or None if the rows are independent."""
    row_count = data.sample_size
    # Independent rows have autocorrelations with the standard error 1 / sqrt(row_count).
    threshold = max(context.config.min_autocorrelation, 3.5 / math.sqrt(row_count))
    dependent_order = find_dependent_order(
        data, feature_space, original_order, compute_residuals, threshold, is_forced
    )
    if dependent_order is None:
        return None
    order, time_column = dependent_order
    block_ids = np.empty(row_count, np.int64)
    block_ids[order] = np.arange(row_count) * min(BLOCK_COUNT, row_count) // row_count
    folds = Folds.from_groups("blocks", block_ids, time_column)
    return _add_design_effect(data, feature_space, folds, context)


def _add_design_effect(
    data: TrainingData, feature_space: FeatureSpace, folds: Folds, context: FitContext
) -> Folds:
    """Set the design effect: the variance of the errors' sum over that for independent errors.

    The errors come from two-fold cross-validation of a pilot model, on the odd and even folds.
    """
    assert folds.group_ids is not None
    halved = replace(data, folds=replace(folds, row_folds=folds.row_folds % 2))
    feature_space, targets = feature_space.disable_column(folds.time_column), data.sample.targets
    errors = np.zeros(data.sample_size)
    for half in range(min(folds.count, 2)):
        fold = FoldData.from_fold(halved, half, np.zeros(data.sample_size))
        predicted = fit_pilot_model(fold, feature_space, context).predict(fold.training_count)
        indices = halved.folds.split_indices(half)[1]
        errors[indices] = targets[indices] - predicted.clip(targets.min(), targets.max())
    errors *= np.sqrt(data.sample.row_weights)
    group_sums = np.bincount(folds.group_ids, errors - errors.mean())
    design_effect = float(group_sums @ group_sums / (errors @ errors + 1e-300))
    return replace(folds, design_effect=max(design_effect, 1.0))
