"""Finds the linear combinations of the columns along which the target varies most.

They start as the leading eigenvectors of the mean outer product of a model's gradients (Bohn,
Griebel and Oettershagen, 2019), and are then optimized for a polynomial ridge function.

A ridge function is a function of a few linear combinations of the columns. Their coefficient
vectors are the directions, and their values are the derived features. The thresholds are empirical.
"""

import numpy as np

from sgct._base.backend import Floats, RowBatch, core
from sgct._model.expansion import Expansion
from sgct._model.projection import Projection
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._self_tuning.ridge_function import MAX_DIRECTIONS, RidgeFunction
from sgct._training.context import FitContext

MAX_PROJECTION_ROWS = 2_000
_MAX_COLUMNS = 100
# Ratios of a ridge function's error to `validation_error`: below these, in order, its directions
# are optimized, they are accepted, and no further direction is added.
_MAX_PROMISING_RATIO, _MAX_ACCEPTED_RATIO, _NEGLIGIBLE_RATIO = 2, 0.6, 1e-5


def find_projection(
    feature_space: FeatureSpace,
    model: Expansion,
    residual_rows: RowBatch,
    validation_error: float,
    context: FitContext,
) -> Projection | None:
    """Return derived features, or None if the columns themselves describe the target as well.

    `residual_rows` hold the working residuals of `model`, whose mean squared validation error is
    `validation_error`.
    """
    transforms = [
        transform
        for transform, dimension in zip(
            feature_space.get_transforms("linear"), feature_space.dimensions, strict=True
        )
        if dimension.role == "number" and dimension.low < dimension.high
    ]
    if len(transforms) < 2:
        return None

    # The gradients with respect to the standardized columns, with the largest norms clipped.
    fitted, gradients = model.predict_with_jacobian(residual_rows.X, context.options)
    scaled, slopes = core.FeatureTransforms(transforms).apply(residual_rows, True, context.options)
    stds = scaled.std(axis=1).clip(1e-9)
    columns = [transform.column for transform in transforms]
    gradients = gradients[:, columns] * stds / np.where(slopes, slopes, np.inf).T
    norms = np.linalg.norm(gradients, axis=1)
    gradients *= np.minimum(1, np.quantile(norms, 0.9) / norms.clip(1e-300))[:, None]
    used_indices = np.sort(np.argsort(-(gradients**2).sum(axis=0), kind="stable")[:_MAX_COLUMNS])
    X = ((scaled - scaled.mean(axis=1, keepdims=True)) / stds[:, None])[used_indices].T
    direction_count = min(
        context.config.max_projected_features, MAX_DIRECTIONS, len(used_indices) - 1
    )
    eigenvectors = np.linalg.eigh(gradients[:, used_indices].T @ gradients[:, used_indices])[1]
    directions = eigenvectors[:, : -direction_count - 1 : -1]  # by descending eigenvalue

    weights = residual_rows.row_weights
    rows = RowBatch(X, fitted + residual_rows.targets, weights / weights.mean())
    ridge_function = _fit_ridge_function(rows, directions, validation_error, context)
    if ridge_function.error < _MAX_ACCEPTED_RATIO * validation_error:
        directions = ridge_function.directions
    else:
        # No ridge function fits well. The eigenvectors are still useful if the gradients vary in
        # clearly fewer directions than columns.
        covariance = np.cov(gradients[:, used_indices].T)
        rank = _compute_effective_rank(np.asarray(np.linalg.eigvalsh(covariance), dtype=np.float64))
        if rank >= context.config.max_rank_ratio * _compute_effective_rank(covariance.diagonal()):
            return None
    # An eigenvector's sign is arbitrary, and the bases are not symmetric, so the sign is fixed.
    largest_entries = directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])]
    directions = (directions * np.sign(largest_entries)).T / stds[used_indices]
    return Projection(
        [transforms[index] for index in used_indices], np.ascontiguousarray(directions)
    )


def _fit_ridge_function(
    rows: RowBatch, eigenvectors: Floats, validation_error: float, context: FitContext
) -> RidgeFunction:
    """Start from the first eigenvector, and add directions while each lowers the error by 10%."""
    best = RidgeFunction(rows, eigenvectors[:, :1])
    if best.error >= _MAX_PROMISING_RATIO * validation_error:
        return best
    best = best.optimize_directions()
    max_count = eigenvectors.shape[1]
    while (
        best.directions.shape[1] < max_count and best.error > _NEGLIGIBLE_RATIO * validation_error
    ):
        context.check_deadline()
        extended = best.add_direction(eigenvectors).optimize_directions()
        if extended.error > 0.9 * best.error:
            break
        best = extended
    return best


def _compute_effective_rank(variances: Floats) -> float:
    """Return the exponential of the entropy of the normalized `variances`."""
    fractions = variances.clip(1e-300) / variances.clip(1e-300).sum()
    return float(np.exp(-fractions @ np.log(fractions)))
