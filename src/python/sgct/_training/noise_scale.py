"""Fits how the size of the residuals depends on the columns and on the prediction.

The sample is the in-memory subset of the training rows. The design effect is the number of
correlated rows that are as informative as one independent row. The constants are empirical.
"""

import math
from dataclasses import replace

import numpy as np

from sgct._base.backend import Floats, RowBatch
from sgct._base.basis import Basis
from sgct._base.transforms import append_columns
from sgct._model.expansion import Expansion
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.loss import SquaredError
from sgct._preprocessing.training_data import TrainingData
from sgct._training.adaptive_basis import AdaptiveBasisModel, FoldData
from sgct._training.context import FitContext

_MAX_ROWS = 10_000


def fit_log_noise_scale(
    data: TrainingData,
    feature_space: FeatureSpace,
    fitted: Floats,
    residuals: Floats,
    context: FitContext,
) -> tuple[Expansion, float, float]:
    """Regress log |residuals| on the sample's X and, as a last column, the `fitted` values.

    Return the function, up to an additive constant, and the range to which it must be clipped.
    """
    subset, options = slice(_MAX_ROWS), context.options
    sample, folds = data.sample.take(subset), data.folds.take(subset)
    magnitudes = np.abs(residuals[subset])
    logs = np.log(magnitudes + 0.03 * np.median(magnitudes) + 1e-12)  # shortens the lower tail
    X = append_columns(sample.X, fitted[subset])
    rows = RowBatch(X, logs - sample.compute_mean(logs), sample.weights)
    feature_space = feature_space.disable_column(folds.time_column)
    feature_space = feature_space.append_dimensions(X[:, -1:], data.column_count)
    max_size = int(2 * math.sqrt(len(X))) + 4 * min(len(feature_space), 20)

    def fit_rows(rows: RowBatch) -> Expansion:
        count = len(rows.X)
        fold = FoldData(
            rows,
            training_count=count,
            offsets=np.zeros(count),
            loss=SquaredError(),
            variance_inflation=folds.design_effect,
        )
        model = AdaptiveBasisModel(fold, feature_space, ("warp", Basis.TENT), max_size, context)
        if not folds.has_dependent_rows and not context.poll_deadline():
            model.grow_repeatedly(max_steps=2, options=options)
        model.solve(options, updates_prior=False)
        return model.to_expansion()

    log_scale = fit_rows(rows)
    if folds.has_dependent_rows:
        # Shrink `log_scale` by the regression slope of the targets on out-of-fold predictions,
        # which is near 0 if the function does not generalize to other groups.
        fold_models = (fit_rows(rows.take(folds.split_indices(k)[0])) for k in range(folds.count))
        predicted = folds.select_out_of_fold(np.array([m.predict(X, options) for m in fold_models]))
        slope = (
            predicted @ rows.targets[folds.validation_indices] / (predicted @ predicted + 1e-300)
        )
        log_scale = log_scale.scale(float(np.clip(slope, 0, 1)))
    transforms = [
        transform if category_count else transform.disable_extrapolation()
        for transform, category_count in zip(
            log_scale.transforms, feature_space.category_counts, strict=True
        )
    ]
    log_scale = replace(log_scale, transforms=transforms)
    # Clipping at the 2% quantile keeps any row's noise from being estimated as almost zero.
    low, high = np.quantile(log_scale.predict(X, options), [0.02, 1]).tolist()
    return log_scale, low, high
