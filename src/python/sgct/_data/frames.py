"""Access data frames of any library.

A frame in this package is either a pandas frame or a narwhals frame. pandas frames are not wrapped,
because narwhals rejects the duplicate column names that pandas allows.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import NDArray

from sgct._data.columns import FactorizedColumn


def to_frame(data: Any) -> Any:
    """Return `data` as a pandas or narwhals frame, or None if it is not a data frame."""
    if isinstance(data, np.ndarray | list):
        return None
    if is_pandas_dataframe(data):
        return data
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{type(data).__name__} is lazy: collect it into a data frame first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def is_pandas_frame(frame: Any) -> bool:
    """Return whether `frame`, a result of `to_frame`, is a pandas frame."""
    return not isinstance(frame, nw.DataFrame)


def get_frame_names(frame: Any) -> list[Any]:
    """Return the column names of `frame`. In pandas they can be any hashable objects."""
    names: list[Any] = frame.columns.tolist() if is_pandas_frame(frame) else frame.columns
    return names


def unwrap_pandas_series(series: Any) -> NDArray[Any] | FactorizedColumn | nw.Series[Any]:
    """Convert a pandas series to an argument for `read_column`.

    Common dtypes bypass narwhals, which would triple the time to read a short text column.
    """
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        array: NDArray[Any] = series.to_numpy()
        return array
    if dtype.name == "category" and len(dtype.categories) <= len(series):
        categories = list(np.asarray(dtype.categories))
        return FactorizedColumn(series.array.codes, categories, is_categorical=True)
    if dtype.name in ("str", "string"):
        codes, strings = series.array.factorize()
        return FactorizedColumn(codes, strings.tolist(), is_categorical=len(strings) == 0)
    wrapped_series: nw.Series[Any] = nw.from_native(series, series_only=True)
    return wrapped_series
