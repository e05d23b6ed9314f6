"""The range of the target, and the hard bounds that its training values imply.

A raw prediction is a model's output on the standardized link scale.
A target is saturated at a bound if many rows equal it. The thresholds are empirical.
"""

from typing import NamedTuple

import numpy as np

from sgct._base.backend import Floats
from sgct._preprocessing.training_data import TrainingData

_MIN_SATURATED_FRACTION = 0.05  # of the rows at an extreme value, for it to be a bound
_MIN_SATURATED_ROWS = 5
_MAX_DISCRETE_VALUES = 10  # with no more distinct values, every one of them is frequent
_MAX_EXACT_ERROR = 0.01  # an RMSE of raw predictions; a more accurate model needs no bounds
_MIN_SKEWNESS = 1.0
_DOMAIN_MARGIN = 1e-6
_LOWER_BOUND_PRIOR_ROWS = 100  # with this many rows, the lower bound is half of the minimum


class TargetBounds(NamedTuple):
    """Hard bounds of the predictions, in the user's units. None means unbounded."""

    lower: float | None = None
    upper: float | None = None
    is_lower_estimated: bool = False  # whether no training row is at the lower bound

    @property
    def for_intervals(self) -> tuple[float | None, float | None]:
        """The bounds of single observations, which can fall below an estimated bound."""
        if self.lower is not None and self.is_lower_estimated:
            return self.lower / 2, self.upper
        return self.lower, self.upper


def infer_target_bounds(data: TrainingData, error: float) -> TargetBounds:
    """Return the bounds for a model whose validation `error` is on the scale of raw predictions.

    The minimum or maximum is a bound if many rows are equal to it. A non-negative, right-skewed
    target under the identity link gets a lower bound between 0 and its minimum.
    """
    if error <= _MAX_EXACT_ERROR:
        return TargetBounds()
    observed, (minimum, maximum) = data.observed, data.target_range
    is_continuous = len(np.unique(observed[:1_000])) > _MAX_DISCRETE_VALUES
    min_count = max(_MIN_SATURATED_FRACTION * len(observed), _MIN_SATURATED_ROWS)
    lower, upper = (
        extreme if is_continuous and np.sum(observed == extreme) >= min_count else None
        for extreme in (minimum, maximum)
    )
    may_be_bounded_by_zero = lower is None and data.loss.link == "identity" and minimum >= 0
    if may_be_bounded_by_zero and compute_skewness(observed) > _MIN_SKEWNESS:
        lower = minimum * data.row_count / (data.row_count + _LOWER_BOUND_PRIOR_ROWS)
        return TargetBounds(lower, upper, is_lower_estimated=True)
    return TargetBounds(lower, upper)


def compute_raw_range(data: TrainingData) -> tuple[float, float]:
    """Return the raw predictions that correspond to the target's minimum and maximum."""
    minimum, maximum = data.target_range
    return apply_link(data, minimum), apply_link(data, maximum)


def apply_link(data: TrainingData, y: float) -> float:
    """Return the raw prediction for `y`, which is first moved inside the link's open domain."""
    if data.loss.link == "log" and y <= 0:
        y = _DOMAIN_MARGIN * data.sample.compute_mean(data.observed)
    elif data.loss.link == "logit":
        y = min(max(y, _DOMAIN_MARGIN), 1 - _DOMAIN_MARGIN)
    return float(data.loss.apply_link(np.array([y]))[0])


def compute_skewness(values: Floats) -> float:
    """Return the sample skewness, without overflow, and 0 for constant values."""
    centered = values - values.mean()
    centered /= np.abs(centered).max() or 1.0
    return float(np.mean(centered**3) / max(np.mean(centered**2) ** 1.5, 1e-300))
