"""Infer or check the type of one column, and convert its values to numbers.

Numeric and temporal dtypes are converted as whole arrays. Any other column is factorized first, so
that Python code processes each distinct value only once. In every function, `label` is the name of
the column in error messages.

To *factorize* is to split a column into unique values and integer codes: ["b", "a", "b"] becomes
["b", "a"] and [0, 1, 0]. A category's *key* is its normalized string, from `to_category_key`.
"""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from sgct._data.scalars import ColumnType, read_scalar, to_category_key, to_seconds

__all__ = [
    "NUMBER_TYPES",
    "Column",
    "ColumnType",
    "FactorizedColumn",
    "read_column",
    "reject_numeric_strings",
    "reject_recoded_categories",
]

# Scalar types that NumPy converts to float64 directly. None becomes NaN.
NUMBER_TYPES = {float, int, bool, type(None), np.float64, np.float32, np.int64}

_TYPE_DESCRIPTIONS: dict[ColumnType, str] = {
    "number": "numbers",
    "category": "text or categories",
    "datetime": "dates without a time zone",
    "datetime_tz": "dates with a time zone",
    "duration": "durations",
}

# A number with the separators of any locale, or a date, between symbols such as "-", "$" and "%".
_NUMBER_PATTERN = re.compile(r"[^\w#]*\d+([.,'\u2019\s]\d+|[-/]\d+[-/]\d+)*([eE][-+]?\d+)?[^\w+]*")
# Text that starts with a number other than a range ("18-25"), or contains a price or a decimal.
_QUANTITY_PATTERN = re.compile(r"^(?!\W*\d{1,3} ?- ?\d{1,3}\D*$)[^\w#]*\d|\$ ?\d|\b\d+[.,:] ?\d")
_NON_LETTER_PATTERN = re.compile(r"[\W\d]+")
_MAX_INSPECTED_ROWS = 1000
_MIN_NUMERIC_CATEGORIES = 10  # fewer distinct numeric strings may be category names
# Up to this row count, a dict factorizes a column in less time than polars takes to plan a query.
_MAX_DICT_FACTORIZED_ROWS = 2000


class Column(NamedTuple):
    """A converted column.

    `values` has the shape (rows,) and contains numbers, seconds, or indices into `categories`,
    depending on `column_type`. NaN is a missing value.
    """

    values: NDArray[Any]
    column_type: ColumnType
    categories: list[str]


class FactorizedColumn(NamedTuple):
    """The column `unique_values[codes]`, in which the code -1 is a missing value."""

    codes: NDArray[Any]
    unique_values: list[Any]
    is_categorical: bool = False  # by its dtype, which overrides inference from the values


def read_column(
    column: NDArray[Any] | FactorizedColumn | nw.Series[Any],
    expected_type: ColumnType | None,
    label: str,
) -> Column:
    """Convert `column` to `expected_type`, or to its inferred type if that is None.

    Raise ValueError if the column has another type, unless all of its values are missing.
    """
    if isinstance(column, np.ndarray):
        result = _read_array(column, expected_type, label)
    elif isinstance(column, FactorizedColumn):
        result = _read_factorized(column, expected_type, label)
    else:
        result = _read_series(column, expected_type, label)
    if expected_type is None or result.column_type == expected_type:
        return result
    non_missing = result.values[~np.isnan(result.values)]
    if len(non_missing) == 0:  # a column of only missing values matches every type
        return Column(result.values, expected_type, [])
    example = f" such as {result.categories[int(non_missing[0])]!r}" if result.categories else ""
    raise ValueError(
        f"Expected {_TYPE_DESCRIPTIONS[expected_type]} in {label}, but it contains "
        f"{_TYPE_DESCRIPTIONS[result.column_type]}{example}. Convert it first."
    )


def _read_series(series: nw.Series[Any], expected_type: ColumnType | None, label: str) -> Column:
    """Convert a narwhals series: directly if its dtype allows it, otherwise by factorizing."""
    dtype = series.dtype
    is_categorical = isinstance(dtype, nw.Categorical | nw.Enum)
    is_string = dtype == nw.String
    try:
        if expected_type != "category" and (column := _read_numeric_or_temporal(series, label)):
            return column
        codes, unique_values = _factorize_series(series, is_categorical or is_string, label)
    except NotImplementedError, OverflowError, ValueError:
        # pandas and PyArrow implement few operations for some Arrow types, such as string_view.
        codes, unique_values = _factorize_objects(series.to_list(), label)
    # A string column is categorical even if it has no value to infer that from.
    is_null_string = is_string and all(value is None for value in unique_values)
    factorized = FactorizedColumn(codes, unique_values, is_categorical or is_null_string)
    return _read_factorized(factorized, expected_type, label)


def _read_numeric_or_temporal(series: nw.Series[Any], label: str) -> Column | None:
    """Convert a series of numeric or temporal dtype as a whole. Return None for other dtypes."""
    dtype, native_series = series.dtype, series.to_native()
    is_pandas = series.implementation.is_pandas()
    if is_pandas and native_series.dtype.kind in "biuf":
        return Column(native_series.to_numpy(dtype=np.float64, na_value=np.nan), "number", [])
    if not is_pandas and (dtype.is_numeric() or dtype == nw.Boolean):
        return Column(_to_numeric_array(series), "number", [])
    if isinstance(dtype, nw.Datetime | nw.Duration) or (dtype == nw.Date and not is_pandas):
        column = _read_array(series.to_numpy(), None, label)
        has_time_zone = getattr(dtype, "time_zone", None) is not None
        return column._replace(column_type="datetime_tz") if has_time_zone else column
    return None


def _to_numeric_array(series: nw.Series[Any]) -> NDArray[Any]:
    """Convert a numeric or boolean series to a NumPy array.

    NumPy has no 128-bit numbers or nullable booleans, so those are cast to float64 first. Other
    dtypes are not, because PyArrow rejects a cast that would round large integers.
    """
    needs_cast = isinstance(series.dtype, nw.Decimal | nw.Boolean | nw.Int128 | nw.UInt128)
    return (series.cast(nw.Float64) if needs_cast else series).to_numpy()


def _read_array(array: NDArray[Any], expected_type: ColumnType | None, label: str) -> Column:
    """Convert a 1-D NumPy array of any dtype."""
    # The dtype kinds are boolean (b), integer (i, u), float (f), duration (m) and datetime (M).
    if array.dtype.kind not in "biufmM":
        objects = array.tolist()
        if expected_type != "category" and set(map(type, objects)) <= NUMBER_TYPES:
            return Column(array.astype(np.float64), "number", [])
        factorized = FactorizedColumn(*_factorize_objects(objects, label))
        return _read_factorized(factorized, expected_type, label)
    if expected_type == "category":
        unique_values, codes = np.unique(array, return_inverse=True)
        return _read_factorized(FactorizedColumn(codes, list(unique_values)), expected_type, label)
    if array.dtype.kind in "mM":
        return Column(to_seconds(array), "datetime" if array.dtype.kind == "M" else "duration", [])
    return Column(array, "number", [])


def _factorize_series(
    series: nw.Series[Any], is_text: bool, label: str
) -> tuple[NDArray[Any], list[Any]]:
    """Return the codes and unique values of `series`, by the fastest method for its library."""
    if series.implementation.is_pandas():
        codes, unique_values = series.to_native().factorize()
        return codes, list(np.asarray(unique_values))
    if is_text and len(series) > _MAX_DICT_FACTORIZED_ROWS:
        return _factorize_strings(series.cast(nw.String))
    # NumPy scalars keep their precision, so that float32(0.1) is still the category "0.1".
    objects = list(series.to_numpy()) if series.dtype.is_float() else series.to_list()
    return _factorize_objects(objects, label)


def _factorize_strings(strings: nw.Series[Any]) -> tuple[NDArray[Any], list[Any]]:
    """Return the codes and unique values of a string series, computed by its own library."""
    unique_values = strings.drop_nulls().unique(maintain_order=True).to_list()
    if not unique_values:
        return np.full(len(strings), -1), []
    codes = strings.replace_strict(unique_values, range(len(unique_values)), return_dtype=nw.Int64)
    return codes.fill_null(-1).to_numpy(), unique_values


def _factorize_objects(objects: list[Any], label: str) -> tuple[NDArray[Any], list[Any]]:
    """Return the codes and unique values of `objects`, which must be hashable."""
    try:
        code_by_value = {value: code for code, value in enumerate(dict.fromkeys(objects))}
    except TypeError as error:
        raise TypeError(
            f"Cannot read {label} ({error}): each value of the argument must be a string, "
            "a number, a date or a duration."
        ) from error
    codes = np.fromiter(map(code_by_value.__getitem__, objects), np.intp, len(objects))
    return codes, list(code_by_value)


def _read_factorized(
    factorized: FactorizedColumn, expected_type: ColumnType | None, label: str
) -> Column:
    """Convert each unique value once. One non-numeric, non-temporal value makes it categorical."""
    codes, unique_values, is_categorical = factorized
    if is_categorical:
        expected_type = "category"
    value_types = set(map(type, unique_values))
    if any(issubclass(value_type, complex | np.complexfloating) for value_type in value_types):
        raise ValueError(f"Complex data not supported in {label}. Pass real numbers.")
    if expected_type != "category":
        # One non-blank string makes the column categorical, so `_read_scalars` can be skipped.
        has_text = str in value_types and any(
            type(value) is str and value.strip() for value in unique_values
        )
        if not has_text and (column := _read_scalars(codes, unique_values, label)):
            return column
    column = _to_category_column(codes, unique_values)
    if expected_type is None:
        reject_numeric_strings(column, label)
    return column


def _read_scalars(codes: NDArray[Any], unique_values: list[Any], label: str) -> Column | None:
    """Convert `unique_values[codes]` to numbers or seconds. Return None if any is a category."""
    scalars = list(map(read_scalar, unique_values))
    column_types = {column_type for column_type, _ in scalars if column_type is not None}
    if "category" in column_types:
        return None
    if len(column_types) > 1:
        descriptions = " and ".join(sorted(map(_TYPE_DESCRIPTIONS.__getitem__, column_types)))
        raise ValueError(f"Found both {descriptions} in {label}. Convert it to one of these types.")
    numbers = np.array([*(number for _, number in scalars), np.nan])  # code -1 selects the NaN
    return Column(numbers[codes], column_types.pop() if column_types else "number", [])


def _to_category_column(codes: NDArray[Any], unique_values: list[Any]) -> Column:
    """Convert `unique_values[codes]` to a category column, merging values with equal keys."""
    keys = list(map(to_category_key, unique_values))
    categories = dict.fromkeys(keys)
    categories.pop("", None)  # "" is the key of a missing value
    # `category_codes` has one entry per unique value, and a final NaN for the code -1.
    if len(categories) == len(keys):  # no value is missing or has the key of another value
        category_codes = np.append(np.arange(len(keys)), np.nan)
    else:
        code_by_key = {key: code for code, key in enumerate(categories)}
        category_codes = np.array([code_by_key.get(key, np.nan) for key in [*keys, ""]])
    return Column(category_codes[codes], "category", list(categories))


def reject_numeric_strings(column: Column, label: str) -> None:
    """Raise ValueError if a category column consists mostly of numbers or times stored as text.

    Treated as categories, they would silently lose their order. Plain numbers always count as
    numeric. Numbers combined with letters ("12.5kg", "4 Mar 2021", "9:30") are *quantities*. They
    count as numeric only if there are at least `_MIN_NUMERIC_CATEGORIES` per distinct sequence of
    letters. That excludes a short list of category names ("36 months", "60 months"), and text
    whose letters vary as much as its digits (addresses, hashes).
    """
    codes = column.values[~np.isnan(column.values)]
    inspected_count = min(len(codes), _MAX_INSPECTED_ROWS)
    row_indices = np.linspace(0, len(codes) - 1, inspected_count).astype(np.intp)
    inspected_codes = codes[row_indices].astype(np.intp).tolist()
    row_counts = Counter(map(column.categories.__getitem__, inspected_codes))

    numeric_strings = list(filter(_NUMBER_PATTERN.fullmatch, row_counts))
    quantities = list(filter(_QUANTITY_PATTERN.search, row_counts))
    letter_sequences = {_NON_LETTER_PATTERN.sub("", quantity) for quantity in quantities}
    if len(quantities) >= _MIN_NUMERIC_CATEGORIES * len(letter_sequences):
        numeric_strings = list(dict.fromkeys(numeric_strings + quantities))

    is_row_majority = 2 * sum(row_counts[text] for text in numeric_strings) > inspected_count
    # Categories are counted too, so that a frequent placeholder such as "?" cannot mask numbers.
    numeric_count = len(numeric_strings)
    is_category_majority = 2 * numeric_count > len(row_counts)
    if is_row_majority or (is_category_majority and numeric_count >= _MIN_NUMERIC_CATEGORIES):
        unparsable = (category for category in column.categories if not _is_float(category))
        raise ValueError(
            f"The text in {label} is mostly numbers or times, with values such as "
            f"{next(unparsable, numeric_strings[0])!r}. Convert it to a numeric dtype (in one "
            "unit, with the correct decimal separator and NaN for missing values) or parse it as "
            "times. If its values are categories, list it in categorical_features or give it the "
            "'category' dtype."
        )


def reject_recoded_categories(
    fitted_categories: Collection[str], new_categories: Collection[str], label: str
) -> None:
    """Raise ValueError if one collection contains only numbers and the other only text.

    The column was then recoded after the fit. Every value would be an unseen category, so the
    column would silently have no effect.
    """
    new_forms = {_classify_category(category) for category in new_categories}
    for new_form, fitted_form in (("numbers", "text"), ("text", "numbers")):
        if (
            new_forms == {new_form}
            and fitted_categories
            and all(_classify_category(category) == fitted_form for category in fitted_categories)
        ):
            raise ValueError(
                f"The categories of {label} were {fitted_form} in fit, such as "
                f"{next(iter(fitted_categories))!r}, but it now contains only {new_form}, such as "
                f"{next(iter(new_categories))!r}. Pass the categories in the same encoding as in "
                "fit."
            )


def _classify_category(category: str) -> Literal["booleans", "numbers", "text"]:
    """Classify a category key. Booleans are separate, as files convert them to and from numbers."""
    if category.lower() in ("true", "false"):
        return "booleans"
    return "numbers" if _NUMBER_PATTERN.fullmatch(category) else "text"


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
