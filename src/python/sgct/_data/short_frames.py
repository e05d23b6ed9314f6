"""Convert a data frame of few rows, for low-latency prediction.

For such a frame, extracting all rows as Python objects is faster than extracting each column.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgct._data.columns import NUMBER_TYPES, read_column
from sgct._data.frames import is_pandas_frame, unwrap_pandas_series
from sgct._data.scalars import ColumnType, to_category_key

# The numeric values and the categories of a column.
type _ConvertedColumn = tuple[Sequence[Any] | NDArray[Any], list[str]]

_MAX_EXACT_INTEGER = 2.0**53  # in float64


def read_short_frame(
    frame: Any, column_types: Sequence[ColumnType], labels: Sequence[str]
) -> tuple[NDArray[Any], dict[int, list[str]]]:
    """Return the values of `frame`, shape (rows, columns), and the categories by column index.

    `frame` must have at least one row. The result equals that of `read_column` on each column,
    which is also the fallback for columns that cannot be converted from Python objects.
    """
    convertible_indices = [
        index for index, column_type in enumerate(column_types) if column_type in _CONVERTERS
    ]
    objects = _extract_objects(frame, convertible_indices)
    columns, categories = [], {}
    for index, column_type in enumerate(column_types):
        converted = _CONVERTERS[column_type](objects[index]) if index in objects else None
        if converted is None:
            column = read_column(_get_column(frame, index), column_type, labels[index])
            converted = column.values, column.categories
        values, column_categories = converted
        columns.append(values)
        if column_type == "category":
            categories[index] = column_categories
    return np.array(columns, dtype=np.float64).T, categories


def _get_column(frame: Any, index: int) -> Any:
    return unwrap_pandas_series(frame.iloc[:, index]) if is_pandas_frame(frame) else frame[:, index]


def _extract_objects(frame: Any, column_indices: list[int]) -> dict[int, Sequence[Any]]:
    """Return the Python objects of each column in `column_indices`, or {} if extraction fails."""
    if not column_indices:
        return {}
    if not is_pandas_frame(frame):
        selection = frame if len(column_indices) == frame.shape[1] else frame[:, column_indices]
        return dict(zip(column_indices, zip(*selection.rows(), strict=True), strict=True))
    try:
        rows = [frame.iloc[0].tolist()] if len(frame) == 1 else frame.to_numpy(object).tolist()
    except NotImplementedError, OverflowError, TypeError, ValueError:  # some Arrow types
        return {}
    columns = list(zip(*rows, strict=True))
    return {index: columns[index] for index in column_indices}


def _convert_numbers(objects: Sequence[Any]) -> _ConvertedColumn | None:
    """Return `objects` unchanged if NumPy can convert them to floats, otherwise None."""
    return (objects, []) if NUMBER_TYPES.issuperset(map(type, objects)) else None


def _convert_categories(objects: Sequence[Any]) -> _ConvertedColumn | None:
    """Return the category codes and the categories of `objects`.

    Return None if extracting the rows may have changed the key of a value, as it can for a float32
    or a large integer.
    """
    code_by_key: dict[str, int] = {}
    codes = []
    for value in objects:
        if type(value) is not str and not _is_exact_integer_or_missing(value):
            return None
        key = to_category_key(value)
        codes.append(code_by_key.setdefault(key, len(code_by_key)) if key else np.nan)
    return codes, list(code_by_key)


def _is_exact_integer_or_missing(value: Any) -> bool:
    if type(value) in (float, np.float64):
        return bool(value != value or (value.is_integer() and abs(value) < _MAX_EXACT_INTEGER))
    return value is None or isinstance(value, int | np.signedinteger)


_CONVERTERS = {"number": _convert_numbers, "category": _convert_categories}
