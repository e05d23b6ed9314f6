"""The dimensions of the unit cube, and the transforms onto them from the columns of X.

Basis functions are defined on the unit cube. Each dimension reads one column of the encoded X, in
which dates are seconds, categories are integer codes and missing values are NaN. Its
`FeatureTransform` clips a value to [`low`, `high`] and interpolates linearly between knots: `x`
holds the knots in the column's units, and `u` their transformed values. NaN maps to `missing`.

A warp is a monotonic transform between min-max scaling and the rank transform, which gives more of
[0, 1] to the regions with many rows. The sample is the in-memory subset of the training rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from sgct._base.backend import Floats
from sgct._base.basis import Axis, Basis
from sgct._base.transforms import FeatureTransform, create_category_transform
from sgct._preprocessing.dimension import Dimension, Role, TransformType
from sgct._preprocessing.training_data import TrainingData

type Scaling = Literal["auto"] | Sequence[float] | None

# For each value of the `extrapolation` parameter, this is how far a transform continues outside
# the training range before it is clipped, as a multiple of the width of that range.
EXTRAPOLATION_RANGES = {"auto": 0.5, "constant": 0.0, "linear": 1e9}

# With boundary="zero", all basis functions vanish at 0 and 1, so no row may be mapped there.
_ZERO_BOUNDARY_RANGE = (0.05, 0.95)
_SECONDS_PER_DAY = 86_400.0
# These are the roles and the periods of the daily, weekly and yearly cycle of a date.
_CYCLES: list[tuple[Role, float]] = [
    ("cycle", _SECONDS_PER_DAY),
    ("weekday", 7 * _SECONDS_PER_DAY),
    ("cycle", 365.2425 * _SECONDS_PER_DAY),
]
# The dates must span this many periods (empirical) for a cycle to be distinguishable from a trend.
_MIN_PERIODS = 1.5
# The phases must span more than the period divided by this. For the daily cycle that is two hours.
_PHASE_RANGE_DIVISOR = 12


class PreprocessingConfig(NamedTuple):
    """The estimator's parameters of the same names, and how repeated rows are treated."""

    scaling: Scaling = "auto"
    extrapolation: str = "auto"
    boundary: str = "linear"
    fit_intercept: bool = True
    validation: str = "auto"
    # This is false if `regularization` is a number. Duplicate rows then stay in the sample, and k
    # equal rows must give exactly the same fit as one row of weight k.
    merges_duplicates: bool = True


@dataclass(frozen=True)
class FeatureSpace:
    """One dimension per column, then one per column with missing values, then the date cycles.

    A missing value is imputed by the median, and its indicator dimension gives it a separate
    effect. A category column has one basis function per code, unless `category_positions` is set,
    which makes it numeric by giving each code a position in [0, 1].
    """

    dimensions: list[Dimension]
    uses_warps: bool  # if false, every transform type gives min-max scaling
    extrapolation: str
    unit_range: Sequence[float]  # the part of [0, 1] to which a column's range is mapped
    indicator_values: Sequence[float]  # the transformed values for present and for missing
    category_positions: Mapping[int, Floats] | None = None  # by column: each code's value in [0, 1]
    _transforms: dict[TransformType, list[FeatureTransform]] = field(
        default_factory=dict, init=False, repr=False
    )

    def __len__(self) -> int:
        return len(self.dimensions)

    @property
    def extrapolation_range(self) -> float:
        return EXTRAPOLATION_RANGES[self.extrapolation]

    @cached_property
    def distinct_counts(self) -> list[int]:
        """The number of distinct values of each dimension in the sample."""
        counts = [len(dimension.distribution[0]) for dimension in self.dimensions]
        for column, positions in (self.category_positions or {}).items():
            counts[column] = len(np.unique(positions))
        return counts

    @cached_property
    def category_counts(self) -> list[int]:
        """The size of each dimension's `CATEGORY` axis, or 0 if it is treated as numeric."""
        if self.category_positions is not None:
            return [0] * len(self)
        return [dimension.category_count for dimension in self.dimensions]

    def append_dimensions(self, values: Floats, first_column: int) -> FeatureSpace:
        """Add a numeric dimension per column of `values`, at `first_column` onwards in X."""
        new_dimensions = [
            Dimension(
                role="number",
                column=column,
                values=column_values,
                weights=None,
                low=float(column_values.min()),
                high=float(column_values.max()),
                effective_row_count=len(column_values),
            )
            for column, column_values in enumerate(values.T, first_column)
        ]
        return replace(self, dimensions=[*self.dimensions, *new_dimensions])

    def disable_column(self, column: int | None) -> FeatureSpace:
        """Make the dimension of `column` constant, unless that is None. Its cycles remain."""
        if column is None:
            return self
        dimensions, old = list(self.dimensions), self.dimensions[column]
        dimensions[column] = replace(old, values=np.full_like(old.values, old.low), high=old.low)
        return replace(self, dimensions=dimensions)

    def create_axis(self, index: int, basis: Basis, level: int) -> Axis:
        """Return this level of `basis` on dimension `index`, or that dimension's category axis."""
        size = self.category_counts[index]
        return Axis(index, Basis.CATEGORY, size) if size else Axis(index, basis, level)

    def get_transforms(self, transform_type: TransformType = "warp") -> list[FeatureTransform]:
        """Return one transform per dimension. The result is cached."""
        if transform_type not in self._transforms:
            self._transforms[transform_type] = [
                self._create_transform(index, transform_type if self.uses_warps else "linear")
                for index in range(len(self))
            ]
        return self._transforms[transform_type]

    def _create_transform(self, index: int, transform_type: TransformType) -> FeatureTransform:
        """Return the transform of dimension `index`, according to its role."""
        dimension, category_count = self.dimensions[index], self.category_counts[index]
        column, period = dimension.column, dimension.period
        if dimension.role == "missing_indicator":
            # The transform is constant, so only NaN maps to a different value.
            present, missing = self.indicator_values
            x, u = np.array([0.0, 1.0]), np.full(2, present)
            return FeatureTransform(column, x=x, u=u, low=0.0, high=1.0, missing=missing)
        if dimension.role == "weekday" and category_count:
            # The integer part of u is the index of the day. A missing date matches no day.
            x, u = np.array([0.0, period]), np.array([0.0, category_count])
            return FeatureTransform(column, x=x, u=u, low=0, high=period, missing=-1, period=period)
        if dimension.role != "category":
            return self._create_numeric_transform(dimension, transform_type)
        if self.category_positions is None:
            return create_category_transform(column, category_count)
        start, end = self.unit_range
        u = start + (end - start) * self.category_positions[column]
        codes = np.arange(len(u), dtype=np.float64)
        return FeatureTransform(column, x=codes, u=u, low=0, high=len(u) - 1, missing=float(u[0]))

    def _create_numeric_transform(
        self, dimension: Dimension, transform_type: TransformType
    ) -> FeatureTransform:
        """Return the transform of a number, date or cycle onto `unit_range`.

        The first and the last segment continue beyond the knots, as far as `extrapolation` allows.
        A missing value maps to the transformed median.
        """
        x, unit_u = dimension.compute_knots(transform_type)
        # A phase cannot leave its period. The last local slope along a date does not predict the
        # future, so by default only the separately fitted time trend extrapolates.
        is_clipped = dimension.period or (dimension.role == "date" and self.extrapolation == "auto")
        extent = 0.0 if is_clipped else self.extrapolation_range
        # An inverse slope dx/du is the distance in x over which an end segment changes `unit_u` by
        # 1. Clipping a steep segment sooner keeps `unit_u` within `extent` of its range as well.
        first_inverse_slope, last_inverse_slope = (
            (x[k + 1] - x[k]) / max(unit_u[k + 1] - unit_u[k], 1e-12) for k in (0, -2)
        )
        low = float(x[0] - extent * min(x[-1] - x[0], first_inverse_slope))
        high = float(x[-1] + extent * min(x[-1] - x[0], last_inverse_slope))

        start, end = self.unit_range
        u = start + (end - start) * unit_u
        return FeatureTransform(
            dimension.column,
            x=x,
            u=u,
            low=low,
            high=high,
            missing=_interpolate_knots(x, u, dimension.compute_median()),
            period=dimension.period,
        )


def _interpolate_knots(x: Floats, u: Floats, value: float) -> float:
    """Evaluate the piecewise linear function at `value`, extrapolating its end segments."""
    segment_index = min(max(int(x.searchsorted(value)), 1), len(x) - 1) - 1
    x_start, x_end = x[segment_index : segment_index + 2]
    u_start, u_end = u[segment_index : segment_index + 2]
    fraction = (value - x_start) / (x_end - x_start)
    return float(u_start + fraction * (u_end - u_start))


def create_feature_space(data: TrainingData, config: PreprocessingConfig) -> FeatureSpace:
    """Derive the dimensions from the sample and the column ranges of `data`.

    `config.scaling` is "auto" for warps, a pair for min-max scaling onto that interval, or None if
    the columns already lie in [0, 1].
    """
    X, targets, weights = data.sample
    scaling = config.scaling
    uses_warps, effective_row_count = isinstance(scaling, str), len(X)
    if uses_warps and not config.merges_duplicates:
        # The knots depend on the row count. Counting equal rows once gives k copies of a row the
        # same transforms as one row of weight k.
        effective_row_count = _count_distinct_rows(X, targets)

    column_dimensions, indicator_dimensions = [], []
    missing_counts = np.isnan(X).sum(axis=0)
    for column, column_type in enumerate(data.encoder.schema.column_types):
        low, high = float(data.low[column]), float(data.high[column])
        if scaling is None and column_type != "category":
            low, high = 0.0, 1.0
        elif low > high:  # all values are missing
            low = high = 0.0
        role: Role = "category" if column_type == "category" else "number"
        role = "date" if column_type.startswith("datetime") else role
        dimension = Dimension(
            role=role,
            column=column,
            values=X[:, column],
            weights=weights,
            low=low,
            high=high,
            effective_row_count=effective_row_count,
        )
        column_dimensions.append(dimension)
        if 0 < missing_counts[column] < len(X):
            is_missing = 1.0 * np.isnan(X[:, column])
            indicator_dimensions.append(
                replace(dimension, role="missing_indicator", values=is_missing, low=0, high=1)
            )
    dates = [
        dimension for dimension in column_dimensions if uses_warps and dimension.role == "date"
    ]
    cycle_dimensions = [cycle for date in dates for cycle in _create_cycles(date)]

    interior = _ZERO_BOUNDARY_RANGE if config.boundary == "zero" else (0.0, 1.0)
    return FeatureSpace(
        dimensions=[*column_dimensions, *indicator_dimensions, *cycle_dimensions],
        uses_warps=uses_warps,
        extrapolation=config.extrapolation,
        unit_range=interior if isinstance(scaling, str) else scaling or (0.0, 1.0),
        indicator_values=interior,
    )


def _count_distinct_rows(X: Floats, targets: Floats) -> int:
    """Estimate the number of distinct rows, including their targets, from one hash per row.

    The sine bounds each column's contribution, so that large values cannot round away small ones.
    Adding the column index separates rows with the same values in another order. NaN counts as 0.
    """
    row_hashes = targets + np.sin(np.nan_to_num(X) + np.arange(X.shape[1])).sum(axis=1)
    return len(np.unique(row_hashes))


def _create_cycles(date: Dimension) -> Iterator[Dimension]:
    """Yield the daily, weekly and yearly phase of `date`, where its values can resolve them."""
    for role, period in _CYCLES:
        if date.high - date.low < _MIN_PERIODS * period:
            continue
        phases = date.values % period
        low, high = float(np.nanmin(phases, initial=period)), float(np.nanmax(phases, initial=0))
        # Daily or weekly dates have one phase, or two close ones with daylight saving time.
        if high - low > period / _PHASE_RANGE_DIVISOR:
            yield replace(date, role=role, values=phases, low=low, high=high, period=period)
