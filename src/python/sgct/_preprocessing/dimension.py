"""One dimension of the unit cube, and the knots of the transforms from a column onto it.

A *transform* is the piecewise linear function through the knots (x, u), from a column's values x
to u in [0, 1]. The *sample* is the bounded subset of the training rows that is kept in memory.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from sgct._base.backend import Floats
from sgct._base.basis import Basis

type TransformType = Literal["linear", "padded", "warp", "skewed"]
"""linear: min-max scaling. padded: the same with a margin at both ends. warp: between min-max
scaling and the rank transform. skewed: the rank transform, bent so that its dyadic points differ
from those of the other types."""

type Role = Literal["number", "date", "cycle", "weekday", "category", "missing_indicator"]

# At most this many categories of a column get a basis function. The others get random effects.
MAX_DENSE_CATEGORIES = 100
_KNOT_PROBABILITIES = np.array([0.005, 0.02, *np.arange(1, 16) / 16, 0.98, 0.995])
_MAX_DISTINCT_KNOTS = 33  # up to this many distinct values, each one is a knot
# The stretch of a knot interval is its fraction of the range over its fraction of the ranks. It is
# clipped at this multiple of the median, so that the gap to an outlier does not fill [0, 1].
_MAX_STRETCH = 100
_MAX_LOCAL_LEVEL = 14  # for the bases with local support, that is all but `LEGENDRE`
_MAX_POLYNOMIAL_DEGREE = 20


@dataclass(frozen=True)
class Dimension:
    """A feature derived from one column.

    `values` and `weights` come from the sample, but the range [`low`, `high`] covers all rows.
    """

    role: Role
    column: int
    values: Floats  # in the sample; modulo `period`, if that is positive
    weights: Floats | None
    low: float
    high: float
    effective_row_count: int  # the number of independent rows among `values`
    period: float = 0.0

    @property
    def category_count(self) -> int:
        """The size of its `CATEGORY` axis, including the unseen category; 0 if it is numeric."""
        if self.role == "category":
            return min(int(self.high), MAX_DENSE_CATEGORIES) + 1
        return 7 if self.role == "weekday" else 0

    @cached_property
    def distribution(self) -> tuple[Floats, Floats]:
        """The distinct non-missing values, and the weighted empirical CDF at each."""
        is_present = ~np.isnan(self.values)
        weights = None if self.weights is None else self.weights[is_present]
        if weights is None:
            values, counts = np.unique(self.values[is_present], return_counts=True)
            mass = counts.astype(np.float64)
        else:
            values, inverse = np.unique(self.values[is_present], return_inverse=True)
            mass = np.asarray(np.bincount(inverse, weights), dtype=np.float64)
        if not mass.any():
            return np.array([self.low]), np.ones(1)
        return values, mass.cumsum() / mass.sum()

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        values, cdf = self.distribution
        # The tolerance absorbs rounding in `cdf`, whose last value may be slightly below 1.
        return values[cdf.searchsorted(probabilities - 1e-9)]

    def compute_median(self) -> float:
        return float(self.compute_quantiles(np.array([0.5]))[0])

    def compute_max_level(self, basis: Basis) -> int:
        """Return the highest level of `basis` whose coefficients the distinct values determine."""
        values = self.distribution[0]
        if len(values) <= 2 or self.role in ("category", "weekday"):
            # A constant needs no function. Level 1 suffices for two values or for categories.
            return min(len(values) - 1, 1)
        if basis != Basis.LEGENDRE:
            # The log2 resolves evenly spaced values; 2 more levels allow for uneven spacing.
            return min(math.ceil(math.log2(len(values) - 1)) + 2, _MAX_LOCAL_LEVEL)
        # A polynomial of higher degree could oscillate freely in the widest gap between values.
        # The factor 2.5 is empirical.
        range_over_gap = (values[-1] - values[0]) / np.diff(values).max()
        return int(min(len(values) - 1, 2.5 * range_over_gap, _MAX_POLYNOMIAL_DEGREE))

    def compute_knots(self, transform_type: TransformType) -> tuple[Floats, Floats]:
        """Return increasing knots x, and their transformed values u within [0, 1]."""
        ends = np.array([self.low, self.high])
        if self.low == self.high:  # a constant column maps to 0.5; any larger second knot works
            return np.array([self.low, self.low + abs(self.low) + 1]), np.full(2, 0.5)
        if transform_type == "linear":
            return ends, np.array([0.0, 1.0])
        if transform_type == "padded":
            # New rows often lie outside the training range: by about 1 / n of it, for n uniform
            # rows. The factor 8 and the maximum of 2% are empirical.
            padding = min(8 / self.effective_row_count, 0.02)
            return ends, np.array([padding, 1 - padding])

        values, cdf = self.distribution
        has_few_values = len(values) <= _MAX_DISTINCT_KNOTS
        x = np.union1d(
            values if has_few_values else self.compute_quantiles(_KNOT_PROBABILITIES), ends
        )
        cdf = np.concatenate([[0], cdf])
        # P(value < x) + P(value <= x) is twice the midrank. The factor cancels in `ranks` and `u`.
        midranks = cdf[values.searchsorted(x)] + cdf[values.searchsorted(x, "right")]
        increments = np.diff(midranks).clip(1e-12)
        if transform_type == "warp":
            scaled = (x - self.low) / (self.high - self.low)
            ranks = (midranks - midranks[0]) / max(midranks[-1] - midranks[0], 1e-12)
            # The Kolmogorov-Smirnov test: a column that may be uniform needs no warp. The critical
            # value 2 / sqrt(n) has a significance level of about 0.001. If it is 0.2 or more
            # (n <= 100), the test has too little power and is not applied.
            if np.abs(ranks - scaled).max() < 2 / np.sqrt(self.effective_row_count) < 0.2:
                return self.compute_knots("linear")
            # Replace each rank increment by its geometric mean with the increment of `scaled`.
            stretch = (np.diff(scaled) / increments).clip(1e-300)
            median_stretch = np.sort(stretch)[(len(x) - 2) // 2]
            increments *= np.sqrt(stretch.clip(max=_MAX_STRETCH * median_stretch))
        u = np.concatenate([[0], increments.cumsum() / increments.cumsum()[-1]])
        # u / (2 - u) is increasing, keeps 0 and 1, and moves the median from 1/2 to 1/3.
        return x, u / (2 - u) if transform_type == "skewed" else u
