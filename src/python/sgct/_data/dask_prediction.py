"""Evaluate a fitted model lazily on a Dask array or data frame."""

# Dask leaves many of its functions without annotations or an explicit export, and pandas all.
# mypy: allow-untyped-calls, disable-error-code="attr-defined, import-untyped"

import math
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray
lazy import dask.array as da
lazy import pandas as pd
lazy from dask.delayed import delayed

from sgct._base.backend import ExecutionOptions
from sgct._data.dask_scheduler import to_graph_node
from sgct._data.source_factory import get_header

# Maps an in-memory X to an array of shape (rows, ...).
type _Evaluate = Callable[[Any, ExecutionOptions], NDArray[Any]]


def evaluate_lazily(evaluate: _Evaluate, X: Any) -> Any:
    """Return a Dask collection that applies `evaluate` to each partition of X when computed.

    For a frame X, the result is a series or a frame with the index of X. Dask computes it together
    with X, so that their rows stay paired. For an array X, or if `evaluate` returns more than two
    dimensions, the result is an array.
    """
    header = get_header(X)
    # Evaluating zero rows gives the dtype and the trailing shape of the result.
    empty_result = evaluate(header, ExecutionOptions())
    evaluate_node = to_graph_node(evaluate)
    if isinstance(X, da.Array):
        output_axes = tuple(range(empty_result.ndim))
        input_axes = (0, -1)  # the column axis -1 is not an output axis, so it is concatenated
        return da.blockwise(
            _evaluate_partition,
            output_axes,
            X,
            input_axes,
            evaluate=evaluate_node,
            new_axes=dict(zip(output_axes[1:], empty_result.shape[1:], strict=True)),
            concatenate=True,
            meta=empty_result,
        )
    if empty_result.ndim <= 2:
        meta = _to_pandas(empty_result, header.index)
        return X.map_partitions(
            _evaluate_frame_partition, evaluate_node, meta=meta, enforce_metadata=False
        )
    # A frame cannot hold more than two dimensions. NaN marks the row count of a block as unknown.
    block_shape = (math.nan, *empty_result.shape[1:])
    tasks = [delayed(_evaluate_partition)(partition, evaluate_node) for partition in X.to_delayed()]
    return da.concatenate([da.from_delayed(task, block_shape, meta=empty_result) for task in tasks])


def _evaluate_partition(X: Any, evaluate: _Evaluate) -> NDArray[Any]:
    return evaluate(X, ExecutionOptions())


def _evaluate_frame_partition(X: Any, evaluate: _Evaluate) -> Any:
    return _to_pandas(_evaluate_partition(X, evaluate), X.index)


def _to_pandas(values: NDArray[Any], index: Any) -> Any:
    """Wrap 1-D `values` in a series, or 2-D `values` in a frame with the columns 0, 1, ..."""
    container = pd.Series if values.ndim == 1 else pd.DataFrame
    return container(values, index=index, dtype=object if values.dtype.kind in "OU" else None)
