"""Convert an array, nested lists or a data frame to a `Table`: one matrix of floats.

A category's *key* is its normalized string, and its *code* is an index into the column's keys. For
example, the column ["b", None, "a"] can have the keys ["b", "a"] and the values [0, NaN, 1].
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array

from sgct._data.columns import read_column
from sgct._data.frames import get_frame_names, is_pandas_frame, to_frame, unwrap_pandas_series
from sgct._data.scalars import ColumnType
from sgct._data.short_frames import read_short_frame

__all__ = [
    "ColumnType",
    "ExpectedColumnTypes",
    "ScalarType",
    "Table",
    "concatenate",
    "get_column_names",
    "get_scalar_types",
    "read_numbers",
    "read_table",
]

# The type of each column. None, for one column or for all, infers the type from the values.
type ExpectedColumnTypes = tuple[ColumnType | None, ...] | None
type ScalarType = Literal["boolean", "integer", "text"]

_SCALAR_TYPE_BY_NUMPY_KIND: dict[str, ScalarType] = {
    "b": "boolean",
    "i": "integer",
    "u": "integer",
    "O": "text",
}
_SCALAR_TYPE_BY_NARWHALS_DTYPE: dict[type, ScalarType] = {
    nw.Boolean: "boolean",
    nw.String: "text",
    nw.Categorical: "text",
    nw.Enum: "text",
}
_ONE_NUMERIC_COLUMN: tuple[ColumnType, ...] = ("number",)
_CORE_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))  # what the C++ core reads in place
_BULK_CONVERTIBLE_DTYPES = (nw.Float64, nw.Float32, nw.Int64, nw.Int32)
_MAX_SHORT_FRAME_ROWS = 32  # up to this row count, `read_short_frame` is faster


@dataclass(frozen=True)
class Table:
    """The user's X, converted to floats.

    Attributes
    ----------
    values : array of shape (rows, columns); aligned native float64 or float32 with any strides
        NaN is a missing value. Durations are in seconds, and datetimes in seconds since 1970.
        A category column contains indices into ``categories[column_index]``. The array may be a
        view of the user's data, so it must not be modified.
    column_types : the type of each column
    categories : the unique keys of each category column, in any order; some may be unused
    labels : the name of each column in error messages, such as "column 'age'" or "column 3"
    """

    values: NDArray[Any]
    column_types: tuple[ColumnType, ...]
    categories: dict[int, list[str]]
    labels: Sequence[str]

    def take(self, rows: slice | NDArray[Any]) -> Table:
        """Return the selected rows. The values are a view if `rows` is a slice."""
        return Table(self.values[rows], self.column_types, self.categories, self.labels)


def read_table(X: Any, column_types: ExpectedColumnTypes = None) -> Table:
    """Convert an array, nested lists or a data frame. Float arrays are neither copied nor scanned.

    A column whose type differs from its entry in `column_types` raises ValueError, with two
    exceptions: a column of only missing values matches every type, and "category" accepts
    everything, including numbers, times and numeric strings.
    """
    frame = to_frame(X)
    if frame is None:
        array = _to_array(X, "X")
        _check_matrix(array)
        return _read_array(array, column_types, _ColumnLabels(range(array.shape[1])))
    names = get_frame_names(frame)
    if not names:
        _check_matrix(np.empty(X.shape))
    return _read_frame(frame, column_types, _ColumnLabels(names))


def get_column_names(X: Any) -> list[Any] | None:
    """Return the column names of X, or None if it is not a data frame. They may be non-strings."""
    frame = to_frame(X)
    return None if frame is None else get_frame_names(frame)


def get_scalar_types(X: Any) -> dict[int, ScalarType]:
    """Return, by column index, the boolean, integer and text dtypes that a `Table` does not keep.

    The result is empty unless X is a data frame.
    """
    frame = to_frame(X)
    if frame is None:
        return {}
    if is_pandas_frame(frame):
        # For a categorical column, use the dtype of its categories.
        dtypes = (
            getattr(getattr(dtype, "categories", None), "dtype", dtype) for dtype in frame.dtypes
        )
        scalar_types = [_SCALAR_TYPE_BY_NUMPY_KIND.get(dtype.kind) for dtype in dtypes]
    else:
        scalar_types = [
            "integer" if dtype.is_integer() else _SCALAR_TYPE_BY_NARWHALS_DTYPE.get(type(dtype))
            for dtype in frame.schema.values()
        ]
    return {
        index: scalar_type
        for index, scalar_type in enumerate(scalar_types)
        if scalar_type is not None
    }


def read_numbers(values: Any, name: str) -> NDArray[Any]:
    """Convert the numeric 1-D or 2-D argument `name` to floats, with NaN for missing values."""
    if nw.dependencies.is_into_series(values):
        series = nw.from_native(values, series_only=True)
        return _to_core_dtype(read_column(series, "number", name).values)
    if (frame := to_frame(values)) is not None:
        column_count = frame.shape[1]
        return _read_frame(frame, ("number",) * column_count, [name] * column_count).values
    array = _to_array(values, name)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be a 1-D or 2-D array of numbers, not {array.ndim}-D.")
    matrix = array[:, None] if array.ndim == 1 else array
    column_count = matrix.shape[1]
    table = _read_array(matrix, ("number",) * column_count, [name] * column_count)
    return table.values.reshape(array.shape)


def concatenate(tables: Sequence[Table]) -> Table:
    """Stack the rows of tables with equal column types, keeping only the categories that occur."""
    first_table = tables[0]
    dtype = np.float64 if first_table.categories else None
    values = np.concatenate([table.values for table in tables], dtype=dtype)
    row_offsets = np.cumsum([len(table.values) for table in tables[:-1]], dtype=int)
    blocks = np.split(values, row_offsets)  # one view per table, recoded in place
    categories = {}
    for column_index in first_table.categories:
        # Each table has separate codes. Translate them to indices into one merged list of keys.
        code_by_key: dict[str, int] = {}
        for table, block in zip(tables, blocks, strict=True):
            is_present = ~np.isnan(block[:, column_index])
            old_codes = block[is_present, column_index].astype(np.intp)
            used_codes, inverse_indices = np.unique(old_codes, return_inverse=True)
            keys = table.categories[column_index]
            new_codes = [
                code_by_key.setdefault(keys[code], len(code_by_key)) for code in used_codes.tolist()
            ]
            block[is_present, column_index] = np.array(new_codes)[inverse_indices]
        categories[column_index] = list(code_by_key)
    return replace(first_table, values=values, categories=categories)


@dataclass(frozen=True)
class _ColumnLabels(Sequence[str]):
    """The labels of columns in error messages. Each is formatted only when it is accessed."""

    names: Sequence[object]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _ColumnLabels(self.names[index])
        name = self.names[index]
        return f"column '{name}'" if isinstance(name, str) else f"column {name}"


def _to_array(data: Any, name: str) -> NDArray[Any]:
    """Convert the argument `name` to a base-class NumPy array.

    Masked entries become missing values, and numbers mixed with strings remain numbers.
    """
    if type(data) is np.ndarray:
        return data
    if isinstance(data, np.ma.MaskedArray):
        missing_value: Any = None
        if data.dtype.kind in "biufc":
            missing_value = np.nan
        elif data.dtype.kind in "mM":
            missing_value = np.array("NaT", data.dtype)
        return np.where(np.ma.getmaskarray(data), missing_value, np.asarray(data))
    if issparse(data):
        check_array(data, input_name=name)  # raises scikit-learn's error for sparse input
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have the same length.") from error
    # A string dtype means that NumPy may have converted numbers to strings, so convert again.
    return np.asarray(data, dtype=object) if array.dtype.kind in "US" else array


def _check_matrix(array: NDArray[Any]) -> None:
    """Raise scikit-learn's error unless `array` is 2-D, has columns and is not complex.

    `check_array` is too slow to call on every valid array.
    """
    if array.ndim != 2 or array.shape[1] == 0 or array.dtype.kind == "c":
        check_array(
            array, dtype=None, ensure_all_finite=False, ensure_min_samples=0, input_name="X"
        )


def _to_core_dtype(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` itself if the C++ core can read it, otherwise a float64 copy."""
    is_readable = array.dtype in _CORE_DTYPES and array.flags.aligned
    return array if is_readable else array.astype(np.float64)


def _expand_column_types(
    expected_types: ExpectedColumnTypes, column_count: int
) -> tuple[ColumnType | None, ...]:
    """Return `expected_types` with one entry per column. Raise ValueError for another length."""
    if expected_types is None:
        return (None,) * column_count
    if len(expected_types) != column_count:
        raise ValueError(f"X has {column_count} columns, but {len(expected_types)} are expected.")
    return expected_types


def _can_all_be_numeric(column_types: Iterable[ColumnType | None]) -> bool:
    return set(column_types) <= {"number", None}


def _read_array(
    array: NDArray[Any], expected_types: ExpectedColumnTypes, labels: Sequence[str]
) -> Table:
    """Convert a 2-D array: as a whole if it is numeric, otherwise column by column."""
    column_types = _expand_column_types(expected_types, array.shape[1])
    if array.dtype.kind in "biuf" and _can_all_be_numeric(column_types):
        return Table(_to_core_dtype(array), _ONE_NUMERIC_COLUMN * len(column_types), {}, labels)
    return _read_columns(array.T, len(array), column_types, labels)


def _read_frame(frame: Any, expected_types: ExpectedColumnTypes, labels: Sequence[str]) -> Table:
    """Convert a pandas or narwhals frame.

    A frame of only basic numeric dtypes is converted in one call, which is much faster for frames
    of many columns or one row.
    """
    column_types = _expand_column_types(expected_types, len(labels))
    is_pandas = is_pandas_frame(frame)
    if _can_all_be_numeric(column_types):
        if is_pandas:
            dtypes = set(frame.dtypes)
            if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
                return _read_array(frame.to_numpy(dtype=np.float64), column_types, labels)
        elif all(dtype in _BULK_CONVERTIBLE_DTYPES for dtype in frame.schema.values()):
            return _read_array(frame.to_numpy(), column_types, labels)
    # `read_short_frame` cannot infer types, so all of `column_types` must be known.
    if 0 < len(frame) <= _MAX_SHORT_FRAME_ROWS and None not in column_types:
        known_types = cast("tuple[ColumnType, ...]", column_types)
        values, categories = read_short_frame(frame, known_types, labels)
        return Table(values, known_types, categories, labels)
    if is_pandas:
        columns = (unwrap_pandas_series(series) for _, series in frame.items())
    else:
        columns = frame.iter_columns()
    return _read_columns(columns, len(frame), column_types, labels)


def _read_columns(
    columns: Iterable[Any],
    row_count: int,
    expected_types: Sequence[ColumnType | None],
    labels: Sequence[str],
) -> Table:
    """Convert each of `columns` with `read_column`, into one column-major float64 matrix."""
    values = np.empty((row_count, len(labels)), order="F")
    column_types: list[ColumnType] = []
    categories = {}
    for index, raw_column in enumerate(columns):
        column = read_column(raw_column, expected_types[index], labels[index])
        values[:, index] = column.values
        column_types.append(column.column_type)
        if column.column_type == "category":
            categories[index] = column.categories
    return Table(values, tuple(column_types), categories, labels)
