"""Piecewise linear transforms from the columns of X to the domain of the basis functions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats, RowBatch, core


class FeatureTransform(NamedTuple):
    """A piecewise linear function of one column, usually onto the unit interval.

    A value is reduced modulo `period` if that is positive, replaced by its logarithm if
    `logarithmic`, clipped to [`low`, `high`], and interpolated between the knots (`x`, `u`). The
    first and the last piece are extrapolated.
    """

    column: int
    x: Floats
    u: Floats
    low: float
    high: float
    missing: float  # the result for NaN
    period: float = 0.0
    logarithmic: bool = False

    def disable_extrapolation(self) -> FeatureTransform:
        """Return a copy that is constant outside the range of its knots."""
        return self._replace(low=self.x[0], high=self.x[-1])


def create_category_transform(column: int, category_count: int) -> FeatureTransform:
    """Return the transform under which function i of a `CATEGORY` axis indicates the code i."""
    # Function i is 1 on [i, i + 1), so u = code + 0.5 is its midpoint. NaN is treated as code 0.
    x, u = np.array([0.0, 1.0]), np.array([0.5, 1.5])
    return FeatureTransform(column, x, u, low=0.0, high=float(category_count), missing=0.5)


def apply_transforms(
    transforms: Sequence[FeatureTransform], X: NDArray[Any], options: ExecutionOptions
) -> Floats:
    """Return the transformed values, of shape (transforms, rows)."""
    with_slopes = False
    return core.FeatureTransforms(transforms).apply(RowBatch(X), with_slopes, options)[0]


def append_columns(X: NDArray[Any], columns: Floats) -> Floats:
    """Return X followed by `columns`, which has the shape (rows,) or (rows, new columns)."""
    return np.concatenate(
        [X, columns if columns.ndim == 2 else columns[:, None]], axis=1, dtype=float
    )
