"""Converts encoded rows back to the container and the value types of the user's X.

Encoded rows are floats. A category is its 1-based index in `schema.categories[column]`, with 0 for
an unseen category. Dates and durations are in seconds.
"""

from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import Floats
from sgct._data.scalars import to_category_key
from sgct._data.table import ScalarType
from sgct._model.feature_schema import FeatureSchema


def decode_rows(schema: FeatureSchema, X: Floats) -> Any:
    """Return X as an array or a data frame of the library that `schema` names."""
    columns = [_decode_column(schema, index, values) for index, values in enumerate(X.T)]
    if schema.library == "numpy":
        is_numeric = all(values.dtype == np.float64 for values in columns)
        return np.column_stack([v if is_numeric else v.astype(object) for v in columns])

    # The user's names may be duplicates or integers, so the frame is built under temporary ones.
    data = {f"c{k}": v.tolist() if v.dtype == object else v for k, v in enumerate(columns)}
    frame = nw.from_dict(data, backend=schema.library)
    zoned = [f"c{k}" for k, kind in enumerate(schema.column_types) if kind == "datetime_tz"]
    if zoned:
        frame = frame.with_columns(*(nw.col(name).dt.replace_time_zone("UTC") for name in zoned))
    if schema.names is not None:
        return frame.rename(dict(zip(data, schema.names, strict=True))).to_native()
    # Only pandas permits column names that are not strings. Restore the integer names.
    labels = [int(k) if k.isdecimal() else k for k in schema.labels or schema.display_names]
    return frame.to_native().set_axis(labels, axis=1)


def _decode_column(schema: FeatureSchema, column: int, values: Floats) -> NDArray[Any]:
    column_type, scalar_type = schema.column_types[column], schema.scalar_types.get(column)
    if column_type == "category":
        categories = _decode_categories(schema.categories[column], scalar_type)
        return np.asarray(np.array([None, *categories], dtype=object)[values.astype(np.intp)])
    if scalar_type in ("boolean", "integer") and (values == values.round()).all():
        return values.astype(bool if scalar_type == "boolean" else np.int64)
    if column_type == "number":
        return values
    microseconds = (1e6 * values).round().astype(np.int64)
    return microseconds.astype("m8[us]" if column_type == "duration" else "M8[us]")


def _decode_categories(keys: list[str], scalar_type: ScalarType | None) -> list[Any]:
    """Return the categories as booleans, as numbers if all spell one, or else as strings.

    The missing value becomes None.
    """
    if scalar_type == "boolean":
        return [key == "1" if key else None for key in keys]
    for number_type in () if scalar_type == "text" else (int, float):
        with suppress(ValueError):
            numbers = [number_type(key) if key else None for key in keys]
            # Accept the numbers only if they convert back to `keys`, so that "007" stays text.
            if list(map(to_category_key, numbers)) == keys:
                return numbers
    return [key or None for key in keys]
