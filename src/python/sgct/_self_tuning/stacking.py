"""Weights for averaging models, and significance tests of their gain, from validation errors.

The weight of a model is its coefficient in the average. Predictions are raw (on the standardized
link scale) and out of fold, with one entry per validation row. Rows are dependent if they form
groups or a time series. The thresholds are empirical.
"""

import numpy as np
from scipy.optimize import nnls

from sgct._base.backend import Floats
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.candidate import (
    CandidateModel,
    WeightedCandidate,
    average_out_of_fold,
    count_ensemble_points,
)
from sgct._training.config import TuningConfig
from sgct._training.ridge_search import NEGLIGIBLE_ERROR

# If the ensemble's weight is at least this, averaging with a linear model mainly adds bias.
_MAX_SHARED_WEIGHT = 0.58
_FEW_ROWS_SIGNIFICANCE_RANGE = 0.5, 2.0  # few rows give tests no power, and little to overfit


def compute_effective_count(residuals: Floats) -> float:
    """Return how many normal residuals would estimate their mean square as precisely as these."""
    squares = (residuals / (np.abs(residuals).max(initial=0) or 1)) ** 2
    # The factor 3 is the kurtosis of a normal distribution, for which this gives the row count.
    return min(3 * squares.sum() ** 2 / (squares @ squares or 1), len(residuals))


def compute_stacking_weights(
    residuals: Floats, sizes: list[int], max_points: float, config: TuningConfig
) -> Floats:
    """Return non-negative weights of sum 1 for models with these (models, rows) residuals.

    The weights w minimize w'(C + s diag C)w, where C holds the residuals' mean products. The
    shrinkage s falls as the rows grow: averaging nearly always helps, so few rows give nearly equal
    weights. The model of least weight is dropped until none is below the minimum and the `sizes`
    add up to at most `max_points`.
    """
    model_count, row_count = residuals.shape
    products = residuals @ residuals.T / max(row_count, 1) + NEGLIGIBLE_ERROR * np.eye(model_count)
    effective_count = compute_effective_count(residuals[products.diagonal().argmin()])
    prior_rows = config.equal_weights_prior_rows
    products += prior_rows / (effective_count + prior_rows) * np.diag(products.diagonal())
    kept = np.arange(model_count)
    while True:
        # With L L' = `products`, |L'w - inv(L) 1|^2 = w'L L'w - 2 sum(w) + const. Its non-negative
        # minimizer is proportional to the minimizer under sum(w) = 1.
        cholesky = np.linalg.cholesky(products[np.ix_(kept, kept)] / products.diagonal().min())
        weights = nnls(cholesky.T, np.linalg.solve(cholesky, np.ones(len(kept))))[0]
        weights /= weights.sum()
        is_within_limit = sum(sizes[index] for index in kept) <= max_points
        if len(kept) == 1 or (weights.min() >= config.min_ensemble_weight and is_within_limit):
            return np.bincount(kept, weights, model_count).astype(np.float64)
        kept = np.delete(kept, weights.argmin())


def shrink_ensemble(
    data: TrainingData,
    ensemble: list[WeightedCandidate],
    linear: CandidateModel | None,
    offsets: Floats,
    max_points: float,
    config: TuningConfig,
) -> tuple[list[WeightedCandidate], bool]:
    """Average `ensemble` with the `linear` model, then shrink both towards the `offsets`.

    `offsets` are out-of-fold raw predictions. Return the models, whose weights sum to less than 1
    if their gain is not significant, and whether the validation was conclusive.
    """
    out_of_fold, ensemble_weight = average_out_of_fold(ensemble), 1.0
    if linear is not None and count_ensemble_points(ensemble) + linear.size <= max_points:
        ensemble_weight = _weight_against_linear_model(data, out_of_fold, linear, config)
        out_of_fold = ensemble_weight * out_of_fold + (1 - ensemble_weight) * linear.out_of_fold
    shrinkage_weight = _compute_shrinkage_weight(data, offsets, out_of_fold, config)
    shrunk = [
        WeightedCandidate(weight * (ensemble_weight * shrinkage_weight), candidate)
        for weight, candidate in ensemble
    ]
    if linear is not None:
        shrunk.append(WeightedCandidate((1 - ensemble_weight) * shrinkage_weight, linear))
    is_conclusive = shrinkage_weight == 1 or data.folds.has_dependent_rows
    return [member for member in shrunk if member.weight], is_conclusive


def _weight_against_linear_model(
    data: TrainingData, out_of_fold: Floats, linear: CandidateModel, config: TuningConfig
) -> float:
    """Return the weight of `out_of_fold` in its average with the `linear` model."""
    if data.folds.has_dependent_rows:
        return float(
            np.clip(_estimate_mixing_weight(data, linear.out_of_fold, out_of_fold)[0], 0, 1)
        )
    rows = data.sample.take(data.folds.validation_indices)
    residuals = np.array(
        [data.loss.compute_deviance_residuals(rows, out_of_fold), linear.residuals]
    )
    weight = float(
        compute_stacking_weights(residuals, sizes=[0, 0], max_points=np.inf, config=config)[0]
    )
    return 1.0 if weight >= _MAX_SHARED_WEIGHT else weight


def _compute_shrinkage_weight(
    data: TrainingData, simple: Floats, complex_: Floats, config: TuningConfig
) -> float:
    """Return the weight in [0, 1] of `complex_`, from the significance of its gain on `simple`."""
    weight, t_statistic = _estimate_mixing_weight(data, simple, complex_)
    if data.folds.has_dependent_rows:  # few groups allow no test, so the estimate is only shrunk
        shrunk = weight * t_statistic**2 / (t_statistic**2 + 0.5)
        return float(np.clip(shrunk, 0, 1)) if t_statistic > 0 else 0.0
    has_few_rows = not data.loss.is_quadratic and data.sample_size < config.min_adaptive_basis_rows
    low, high = _FEW_ROWS_SIGNIFICANCE_RANGE if has_few_rows else config.significance_range
    return float(np.clip((t_statistic - low) / (high - low), 0, 1))


def _estimate_mixing_weight(
    data: TrainingData, simple: Floats, complex_: Floats
) -> tuple[float, float]:
    """Return the w of least validation loss of simple + w (complex_ - simple), and its t value."""
    if len(simple) < 2:
        return 0.0, 0.0
    rows, differences = data.sample.take(data.folds.validation_indices), complex_ - simple
    working_rows = data.loss.fit_dispersion(rows, simple).compute_working_response(rows, simple)
    row_weights = working_rows.row_weights
    norm = float(row_weights @ differences**2)
    if norm < 1e-200:
        return 0.0, 0.0
    products = row_weights * differences * working_rows.targets
    weight = float(products.sum()) / norm
    # `weight` is the slope of the working residuals on `differences`; its standard error is a
    # sandwich estimate.
    influences = products - weight * row_weights * differences**2
    t_statistic = weight / max(data.folds.compute_standard_error(influences) / norm, 1e-12)
    if data.loss.is_quadratic:
        return weight, t_statistic

    # For any other loss, `weight` is only one Newton step, so a grid search replaces it.
    loss = data.loss.fit_dispersion(rows, complex_)

    def compute_loss(weight: float) -> float:
        return rows.compute_mean(loss.compute_deviances(rows, simple + weight * differences))

    return float(min(np.linspace(0, 1, 11), key=compute_loss)), t_statistic
