"""Error metrics for predictions and prediction intervals."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

NOMINAL_COVERAGE = 0.9


def compute_mse(predicted: ArrayLike, observed: ArrayLike) -> float:
    return float(np.mean((np.asarray(predicted) - np.asarray(observed)) ** 2))


def compute_rmse(predicted: ArrayLike, observed: ArrayLike) -> float:
    return math.sqrt(compute_mse(predicted, observed))


def compute_relative_rmse(predicted: np.ndarray, observed: np.ndarray) -> float:
    """Return the RMSE divided by the standard deviation of `observed`.

    For arrays of shape (rows, outputs), both are pooled over the outputs.
    """
    return math.sqrt(compute_mse(predicted, observed) / observed.var(axis=0).mean())


def compute_coverage(model: Any, X: Any, y: np.ndarray) -> float:
    """Return the fraction of `y` inside the prediction intervals of `model` at NOMINAL_COVERAGE."""
    interval = model.predict_interval(X, NOMINAL_COVERAGE)
    return float(np.mean((interval[:, 0] <= y) & (y <= interval[:, 1])))


def compute_interval_score(model: Any, X: Any, y: np.ndarray) -> float:
    """Return the mean Winkler score: the interval's width plus a penalty for `y` outside it."""
    low, high = model.predict_interval(X, NOMINAL_COVERAGE).T
    distance_outside = np.abs(y - np.clip(y, low, high))
    return float(np.mean(high - low + 2 / (1 - NOMINAL_COVERAGE) * distance_outside))
