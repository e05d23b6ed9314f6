"""Convert scalars to floats or category keys, independently of their library and time unit."""

import datetime as dt
import unicodedata
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np
from narwhals.dependencies import get_pandas
from numpy.typing import NDArray

type ColumnType = Literal["number", "category", "datetime", "datetime_tz", "duration"]

_EPOCH = dt.datetime(1970, 1, 1)
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9, "ps": 10**12}


def to_seconds(times: NDArray[Any]) -> NDArray[Any]:
    """Convert a datetime64 or timedelta64 array to seconds, with NaN for NaT.

    Whole seconds and the fraction are converted separately, so that all units round identically.
    """
    unit, _ = np.datetime_data(times.dtype)
    if unit not in _TICKS_PER_SECOND:
        unit = "s"
    ticks_per_second = _TICKS_PER_SECOND.get(unit, 1)
    ticks = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    whole_seconds, remaining_ticks = np.divmod(ticks, ticks_per_second)
    return np.where(np.isnat(times), np.nan, whole_seconds + remaining_ticks / ticks_per_second)


def read_scalar(value: Any) -> tuple[ColumnType | None, float]:
    """Return the column type of `value` and its numeric value.

    The type is None if `value` is missing. The numeric value is in seconds for durations, in
    seconds since 1970 for datetimes, and NaN for categories and missing values.
    """
    pandas = get_pandas()  # None unless pandas is already imported
    if value is None or (pandas is not None and value is pandas.NA) or value != value:
        return None, np.nan
    # The order matters: np.timedelta64 is a Real, and dt.datetime is a dt.date.
    match value:
        case str() | bytes():
            return "category" if value.strip() else None, np.nan
        case np.datetime64():
            return "datetime", float(to_seconds(np.asarray(value)))
        case np.timedelta64():
            return "duration", float(to_seconds(np.asarray(value)))
        case Real() | Decimal() | np.bool_():
            return "number", float(value)
        case dt.timedelta():
            return "duration", _convert_timedelta(value)
        case dt.datetime() if value.utcoffset() is None:
            return "datetime", _convert_timedelta(value - _EPOCH)
        case dt.datetime():
            return "datetime_tz", _convert_timedelta(value - _EPOCH.replace(tzinfo=dt.UTC))
        case dt.date():
            return "datetime", _convert_timedelta(value - _EPOCH.date())
        case dt.time():
            since_midnight = dt.datetime.combine(_EPOCH, value, tzinfo=None) - _EPOCH
            return "duration", _convert_timedelta(since_midnight)
    if pandas is not None and isinstance(value, pandas.Period):
        return read_scalar(value.start_time)
    return "category", np.nan


def to_category_key(value: Any) -> str:
    """Return the string that identifies `value` as a category, or "" if `value` is missing.

    Values that a file format or another library may convert into each other have the same key:
    1, 1.0, True and "1.0"; strings with and without surrounding whitespace, and in either
    canonical Unicode form; the same instant in any unit or time zone.
    """
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", value.strip())
        is_integral_float = text.endswith(".0") and text[:-2].lstrip("-").isdigit()
        return text[:-2] if is_integral_float else text
    if isinstance(value, bytes):
        return to_category_key(value.decode(errors="backslashreplace"))
    column_type, number = read_scalar(value)
    match column_type:
        case None:
            return ""
        case "number" if number.is_integer():
            return str(int(value))
        case "number":
            # A NumPy float prints in its own precision, so that float32(0.1) has the key "0.1".
            return str(value if isinstance(value, np.floating) else number)
        case "duration":
            return f"{number} s"
        case "category":
            return unicodedata.normalize("NFC", str(value))
        case _:
            instant = np.datetime64(round(number * 1e6), "us")
            return f"{instant}Z" if column_type == "datetime_tz" else str(instant)


def _convert_timedelta(duration: dt.timedelta) -> float:
    """Convert `duration` to seconds, with exactly the rounding of `to_seconds`."""
    # Only the subclass pandas.Timedelta has nanoseconds.
    nanoseconds: int = 1000 * duration.microseconds + getattr(duration, "nanoseconds", 0)
    return (86400 * duration.days + duration.seconds) + nanoseconds / 10**9
