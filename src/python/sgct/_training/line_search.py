"""Step sizes: of a Newton step, and of a residual stage that is added to a model.

A residual stage is a model that is fitted to the residuals of a base model.
A raw prediction is a model's output on the standardized link scale.
The tolerances are empirical.
"""

from functools import cache

import numpy as np

from sgct._base.backend import Floats, RowBatch
from sgct._preprocessing.loss import Loss
from sgct._preprocessing.training_data import TrainingData

_MIN_STAGE_GAIN = 0.002  # of the validation loss, for a stage to be worth its time and size


def search_step_size(loss: Loss, rows: RowBatch, raw_predictions: Floats, step: Floats) -> float:
    """Return 1, halved for as long as that lowers the loss of raw_predictions + size * step."""

    @cache
    def compute_loss(size: float) -> float:
        return rows.compute_mean(loss.compute_deviances(rows, raw_predictions + size * step))

    size = 1.0
    # Halving must gain over 0.3%. The negated comparison also halves if the loss is NaN.
    while size > 1e-3 and not compute_loss(size) <= 1.003 * compute_loss(size / 2):
        size /= 2
    return size


def estimate_stage_weight(
    data: TrainingData,
    base: Floats,
    stage: Floats,
    *,
    serves_known_groups: bool,
    max_weight: float = 1.0,
) -> float:
    """Return the weight w of least validation loss for base + w * stage; 0 if not significant.

    `base` and `stage` are raw predictions of shape (folds, rows). Folds of dependent rows measure
    the loss on new groups, and so cannot show the gain of a stage that `serves_known_groups`. With
    such folds, it gets the largest weight that costs new groups at most 1%.
    """
    folds = data.folds
    rows = data.sample.take(folds.validation_indices)
    if not len(rows.X):
        return 0.0
    base, stage = folds.select_out_of_fold(base), folds.select_out_of_fold(stage)
    # The candidate weights are the multiples of 1/8 up to and including `max_weight`.
    weights = np.arange(0, max_weight + 0.01, 0.125)
    loss = data.loss.fit_dispersion(rows, base)
    row_losses = np.array(
        [rows.row_weights * loss.compute_deviances(rows, base + w * stage) for w in weights]
    )
    totals = row_losses.sum(axis=1)
    best = int(totals.argmin())
    if serves_known_groups and folds.has_dependent_rows:
        return float(weights[totals <= 1.01 * totals[best]][-1].clip(max=max(1, weights[best])))

    standard_errors = np.array(
        [folds.compute_standard_error(losses - row_losses[best]) for losses in row_losses]
    )
    # Index 0 is the weight 0. The gain over it must exceed half a standard error.
    if totals[0] - totals[best] <= max(0.5 * standard_errors[0], _MIN_STAGE_GAIN * totals[0]):
        return 0.0
    # The stage is already regularized for a weight of 1, so near ties are resolved towards that.
    plausible = weights[totals - totals[best] <= 0.5 * standard_errors]
    return float(plausible[np.abs(plausible - 1).argmin()])
