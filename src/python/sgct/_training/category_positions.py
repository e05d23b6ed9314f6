"""Assigns each category a position on the unit interval.

The hierarchical and combination methods need these positions, as they have only numeric inputs.
Category codes start at 1 for the most frequent category; the code 0 (`UNSEEN`) is any category
absent from training.
A point is one fitted coefficient, which counts toward `max_points`.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from sgct._base.basis import Axis, Basis
from sgct._base.transforms import create_category_transform
from sgct._model.expansion import Expansion
from sgct._model.feature_schema import UNSEEN
from sgct._model.node import Node
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData
from sgct._training.context import FitContext

# Sorting by the mean target fits one parameter per category that no validation accounts for.
MAX_POSITIONED_CATEGORIES = 16
_SIGNIFICANCE_LEVEL = 0.01
_PROBE_ROWS = 32  # the rows over which a category's effect is averaged


def assign_category_positions(data: TrainingData, feature_space: FeatureSpace) -> FeatureSpace:
    """Space the most frequent categories evenly by their mean target, and put all others at 0.5.

    If the means do not differ significantly, the order by frequency is kept, as sorting would
    create a trend from noise.
    """
    if not any(feature_space.category_counts):
        return feature_space
    rows, positions = data.sample, {}
    mean = rows.compute_mean(rows.targets)
    variance = rows.compute_mean_square(rows.targets - mean)
    for column, frequencies in data.category_frequencies.items():
        count = min(len(frequencies) - 1, MAX_POSITIONED_CATEGORIES)
        codes = np.where(rows.X[:, column] > count, UNSEEN, rows.X[:, column]).astype(np.intp)
        weights = np.bincount(codes, rows.row_weights, count + 1)
        means = np.bincount(codes, rows.row_weights * rows.targets, count + 1) / weights.clip(
            1e-300
        )
        chi_squared = (weights @ (means - mean) ** 2) / (variance + 1e-300)
        is_significant = chdtrc(max(count - 1, 1), chi_squared) < _SIGNIFICANCE_LEVEL
        # Rounding makes near ties exact, and the stable sort leaves ties in frequency order.
        order = 1 + (means[1:].round(9) * is_significant).argsort(kind="stable")
        positions[column] = np.full(count + 2, 0.5)  # larger codes are clipped to the last entry
        if count > 1:
            positions[column][order] = np.linspace(0, 1, count)
    return replace(feature_space, category_positions=positions)


def fit_unseen_category_shifts(
    model: Node, data: TrainingData, max_points: float, context: FitContext
) -> Expansion:
    """Return an addend that changes an unseen category's effect from that at 0.5 to the mean.

    That takes one point per column; only the first `max_points` columns get one.
    """
    columns = sorted(model.find_used_columns(data.column_count) & data.category_frequencies.keys())
    if len(columns) > max_points:
        context.record_stop("max_points")
        columns = columns[: int(max_points)]
    shifts = []
    for column in columns:
        positioned, others = np.split(
            data.category_frequencies[column], [MAX_POSITIONED_CATEGORIES + 1]
        )
        # All categories without a position share 0.5, so one code represents them.
        frequencies = np.append(positioned, others.sum())
        X = np.tile(data.sample.X[:_PROBE_ROWS], (len(frequencies), 1))
        X[:, column] = np.arange(len(frequencies)).repeat(len(X) // len(frequencies))
        effects = model.predict(X, context.options).reshape(len(frequencies), -1).mean(axis=1)
        shifts.append(frequencies @ (effects - effects[UNSEEN]))
    transforms = [create_category_transform(column, 1) for column in columns]
    terms = [(Axis(index, Basis.CATEGORY, 1),) for index in range(len(columns))]
    return Expansion.from_dense(transforms, terms, np.array(shifts))
