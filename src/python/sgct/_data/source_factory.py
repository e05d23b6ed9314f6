"""Dispatch between in-memory data and Dask collections. Dask is imported only if needed."""

from typing import Any

import numpy as np

from sgct._data.dask_shuffles import check_common_shuffles
from sgct._data.source import MemorySource, Source, is_dask
from sgct._data.table import ExpectedColumnTypes
lazy from sgct._data.dask_source import DaskSource


def open_source(
    X: Any, y: Any, weights: Any, groups: Any, column_types: ExpectedColumnTypes
) -> Source:
    """Return a `DaskSource` if X is a Dask collection, and a `MemorySource` otherwise."""
    if is_dask(X):
        return DaskSource(X, y, weights, groups, column_types)
    check_common_shuffles({"X": X, "y": y, "sample_weight": weights, "groups": groups})
    return MemorySource(X, y, weights, groups, column_types)


def get_header(data: Any) -> Any:
    """Return a zero-row array or frame with the columns and dtypes of a Dask collection.

    Any other `data` is returned unchanged.
    """
    if not is_dask(data):
        return data
    if not _is_dask_array(data):
        return data._meta
    if np.isnan(data.shape[1:]).any():
        raise ValueError(
            f"A Dask array of shape {data.shape} has an unknown number of columns. "
            "Call compute_chunk_sizes() on it."
        )
    return np.empty((0, *data.shape[1:]), data.dtype)


def select_column(result: Any, index: int) -> Any:
    """Return column `index` of a 2-D NumPy array or of a result of `evaluate_lazily`."""
    is_dask_frame = is_dask(result) and not _is_dask_array(result)
    # The columns of a Dask frame from `evaluate_lazily` are named 0, 1, ...
    return result[index] if is_dask_frame else result[:, index]


def _is_dask_array(collection: Any) -> bool:
    # Inspect the class, because a frame instance has an attribute for each of its columns.
    return hasattr(type(collection), "chunks")
