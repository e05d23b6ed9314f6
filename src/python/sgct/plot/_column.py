"""The representation of one input column on a plot axis.

An *encoded value* is what the model reads: a number, a time in seconds, or a category code (1 for
the most frequent category). A *coordinate* is the corresponding position on the matplotlib axis.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from sgct._base.backend import Floats
from sgct._model.state import FittedState
from sgct.plot._style import PLAIN_TEXT

_MAX_CATEGORIES = 15
_QUANTILE_COUNT = 200
_MAX_UNROTATED_CHARACTERS = 30  # summed over the tick labels of an x axis
_ROTATED_TEXT: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
_SECONDS_PER_DAY = 86_400
_SECONDS_PER_WEEK = 7 * _SECONDS_PER_DAY
_SECONDS_PER_UNIT = {"days": _SECONDS_PER_DAY, "hours": 3_600, "minutes": 60}
_MIN_SAMPLES_PER_PERIOD = 7  # fewer would cause aliasing
_MAX_JITTER = 0.25  # in coordinates, in which adjacent categories are 1 apart


class FeatureAxis:
    """Converts the encoded values of column `index` to plot coordinates, and formats the axis.

    The most frequent categories get the coordinates 0, 1, ... in the order of their names. Dates
    and durations are encoded in seconds, as are `periods`, the model's periods in this column.
    """

    def __init__(self, state: FittedState, index: int, periods: set[float]) -> None:
        self.index = index
        self.name = state.schema.display_names[index]
        self.column_type = state.schema.column_types[index]
        # The training distribution, for a rug plot.
        self.quantiles = state.marginals.compute_quantiles(
            index, (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
        )
        values, probabilities = state.marginals.get_distribution(index)
        # The median, or the code of the most frequent category.
        self.default_value = _compute_median(values, probabilities)
        # The encoding of a missing value, or None if the training data had none.
        self.missing_value: float | None = np.nan if np.isnan(values).any() else None
        # The plotted categories, in the order of their coordinates.
        self.category_codes: dict[str, int] = {}
        self._training_range = state.marginals.get_range(index)
        self._periods = periods & {_SECONDS_PER_DAY, _SECONDS_PER_WEEK}
        # A coordinate is origin + value / unit.
        self._label, self._unit, self._origin = self.name, 1.0, 0.0

        match self.column_type:
            case "category":
                categories = state.schema.categories[index]  # by descending frequency
                codes = {category: code for code, category in enumerate(categories, 1)}
                # Code 1 is the most frequent category, and the key "" is the missing value.
                self.default_value, self.missing_value = 1.0, codes.pop("", None)
                plotted = sorted(list(codes)[:_MAX_CATEGORIES], key=_get_natural_sort_key)
                self.category_codes = {category: codes[category] for category in plotted}
            case "duration":
                unit_name, self._unit = _select_duration_unit(max(map(abs, self._training_range)))
                self._label = f"{self.name} ({unit_name})"
            case "datetime" | "datetime_tz":
                # matplotlib's date coordinates are days since a configurable epoch.
                self._unit = _SECONDS_PER_DAY
                self._origin = float(dates.date2num(np.datetime64(0, "s")))  # type: ignore[no-untyped-call]
                if self.column_type == "datetime_tz":
                    self._label = f"{self.name} (UTC)"

    @property
    def is_categorical(self) -> bool:
        return self.column_type == "category"

    def create_grid(self, point_count: int) -> Floats:
        """Return `point_count` values across the training range, or the plotted category codes."""
        if self.is_categorical:
            return np.array(list(self.category_codes.values()), dtype=np.float64)
        return self.align_phase(np.linspace(*self._training_range, point_count), point_count)

    def align_phase(self, values: Floats, point_count: int) -> Floats:
        """Round dates to one weekday or time of day if `point_count` points would alias a cycle.

        Each of `values` moves to the nearest time in the training range that is a whole number of
        periods from `_reference_time`. The aliased cycle is then constant along the plotted curve.
        """
        aliased_periods = self._find_aliased_periods(point_count)
        if not aliased_periods:
            return values
        reference, period = self._reference_time, max(aliased_periods)
        low_cycles, high_cycles = (np.array(self._training_range) - reference) / period
        cycle_counts = ((values - reference) / period).round()
        cycle_counts = cycle_counts.clip(np.ceil(low_cycles), np.floor(high_cycles))
        return np.asarray(reference + period * cycle_counts)

    def to_coordinates(self, values: Floats) -> Floats:
        """Convert encoded `values`. Missing values and categories that are not plotted give NaN."""
        if not self.is_categorical:
            return self._origin + values / self._unit
        coordinates = {code: index for index, code in enumerate(self.category_codes.values())}
        return np.array([coordinates.get(code, np.nan) for code in values.tolist()], np.float64)

    def to_scatter_coordinates(self, X: Floats) -> Floats:
        """Convert this column of the encoded rows `X`, with jitter if it is categorical."""
        coordinates = self.to_coordinates(X[:, self.index])
        if self.is_categorical:
            coordinates += np.random.default_rng(self.index).uniform(
                -_MAX_JITTER, _MAX_JITTER, len(X)
            )
        return coordinates

    def format_axis(self, axis: Axis, point_count: int | None = None) -> None:
        """Set the label and ticks of `axis`. `point_count` is that of the plotted grid, if any."""
        axis.set_label_text(self._format_label(point_count), **PLAIN_TEXT)
        match self.column_type:
            case "category":
                names = list(self.category_codes)
                style = {**PLAIN_TEXT, "fontsize": "small" if len(names) < 10 else "x-small"}
                if axis is axis.axes.xaxis and sum(map(len, names)) > _MAX_UNROTATED_CHARACTERS:
                    style |= _ROTATED_TEXT
                axis.set_ticks(range(len(names)), names, **style)
            case "datetime" | "datetime_tz":
                # The values are in UTC or naive. matplotlib's timezone setting must not shift them.
                locator = dates.AutoDateLocator(UTC, minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
                axis.set_major_locator(locator)
                axis.set_major_formatter(dates.ConciseDateFormatter(locator, UTC))  # type: ignore[no-untyped-call]
            case _:
                axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))

    def _format_label(self, point_count: int | None) -> str:
        """Return the axis label, with the weekday or time of day that `align_phase` fixes."""
        label = self._label
        if point_count and (aliased_periods := self._find_aliased_periods(point_count)):
            reference = datetime(1970, 1, 1) + timedelta(seconds=self._reference_time)
            if _SECONDS_PER_WEEK in aliased_periods:
                label += f", on {reference:%A}s"
            if _SECONDS_PER_DAY in aliased_periods:
                label += f", at {reference:%H:%M}"
        return label

    @property
    def _reference_time(self) -> float:
        """A training date near the median, which defines the fixed phase."""
        times = self.quantiles[~np.isnan(self.quantiles)]
        return float(times[len(times) // 2])

    def _find_aliased_periods(self, point_count: int) -> set[float]:
        """Return the daily and weekly periods that a grid of `point_count` cannot resolve."""
        low, high = self._training_range
        spacing = (high - low) / point_count
        return {period for period in self._periods if period < _MIN_SAMPLES_PER_PERIOD * spacing}


def _compute_median(values: Floats, probabilities: Floats) -> float:
    """Return the weighted median of the sorted `values` without NaN, or NaN if all are NaN."""
    is_present = ~np.isnan(values)
    if not is_present.any():
        return np.nan
    cumulative = probabilities[is_present].cumsum() / probabilities[is_present].sum()
    # If a cumulative probability is 0.5 up to rounding, this averages the two middle values.
    return float(values[cumulative.searchsorted([0.5 - 1e-9, 0.5 + 1e-9])].mean())


def _get_natural_sort_key(category: str) -> tuple[int, str]:
    """Order text alphabetically, followed by integers in numerical order."""
    return len(category) if category.isdecimal() else 0, category


def _select_duration_unit(max_seconds: float) -> tuple[str, int]:
    """Return the name and length of the largest unit that fits three times into `max_seconds`."""
    for name, seconds in _SECONDS_PER_UNIT.items():
        if max_seconds >= 3 * seconds:
            return name, seconds
    return "seconds", 1
