"""Implement `Source` for Dask arrays and data frames."""

# Dask leaves many of its functions without annotations or an explicit export.
# mypy: allow-untyped-calls, disable-error-code="attr-defined"

import functools
import math
from collections.abc import Callable
from itertools import accumulate, batched, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import dask.array as da
lazy from dask.dataframe.utils import meta_nonempty  # imports pandas, which arrays do not need
lazy from dask.delayed import delayed

from sgct._base.backend import ExecutionOptions
from sgct._base.deadline import check_deadline
from sgct._data.dask_partitions import RowSelection, count_partition_rows, create_partition_tasks
from sgct._data.dask_scheduler import compute_tasks, get_active_client, to_graph_node
from sgct._data.dask_shuffles import check_common_shuffles
from sgct._data.source import (
    Chunk,
    MemorySource,
    count_positive,
    is_dask,
    read_groups,
    read_targets,
)
from sgct._data.source_factory import get_header
from sgct._data.table import ColumnType, ExpectedColumnTypes, read_table

_FAN_IN = 4  # the number of results that one task of the reduction tree merges


class DaskSource:
    """A `Source` that reduces each partition of X in one task, and merges the results in a tree.

    The constructor counts the rows. A partition must have the same length in every pass, but the
    order of its rows may change.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        weights: Any,
        groups: Any = None,
        column_types: ExpectedColumnTypes = None,
    ) -> None:
        self.column_types, self.unchecked_text_indices = _infer_column_types(X, column_types)
        self.column_count = len(self.column_types)

        arguments = {"X": X, "y": y, "sample_weight": weights, "groups": groups}
        collections = {name: value for name, value in arguments.items() if is_dask(value)}
        partitions = create_partition_tasks(collections, check_common_shuffles(arguments))
        row_offsets, row_counts = count_partition_rows(partitions, collections)
        slices = [slice(start, stop) for start, stop in pairwise(row_offsets["X"]) if start < stop]

        # Validate shapes as for in-memory data, with a zero-stride placeholder for each collection.
        for name, collection in collections.items():
            shape = (row_offsets[name][-1], *get_header(collection).shape[1:])
            arguments[name] = np.broadcast_to(0.0, shape)
        total_row_count = row_offsets["X"][-1]
        arguments["y"], arguments["sample_weight"] = read_targets(
            arguments["y"], arguments["sample_weight"], total_row_count
        )
        arguments["groups"] = read_groups(arguments["groups"], total_row_count)
        self.multi_target = arguments["y"].ndim == 2

        # Count the rows of positive weight in each slice, unless `count_partition_rows` did.
        if weights is None:
            row_counts = [rows.stop - rows.start for rows in slices]
        elif "sample_weight" not in collections:
            row_counts = [count_positive(arguments["sample_weight"][rows]) for rows in slices]
        elif len(row_counts) != len(slices):
            weight_selections = [
                RowSelection({"sample_weight": None}, partitions, row_offsets, rows)
                for rows in slices
            ]
            row_counts = compute_tasks(
                [selection.create_task(_count_positive_weights) for selection in weight_selections]
            )
        *self._partition_starts, self.row_count = accumulate(row_counts, initial=0)
        self._selections = [
            RowSelection(arguments, partitions, row_offsets, rows) for rows in slices
        ]

    def reduce[T](
        self,
        reduce_chunk: Callable[[Chunk, ExecutionOptions], T],
        merge: Callable[[T, T], T],
        options: ExecutionOptions,
    ) -> T:
        """Implement `Source.reduce` as one Dask computation, with one thread per task."""
        # Monotonic times are not comparable between machines, so on a cluster only
        # `compute_tasks` enforces the deadline.
        task_deadline = options.deadline if get_active_client() is None else math.inf
        task_options = ExecutionOptions(thread_count=1, deadline=task_deadline)
        reducer = to_graph_node(
            functools.partial(
                _reduce_partition, reduce_chunk, merge, self.column_types, task_options
            )
        )
        tasks = [
            selection.create_task(reducer, start=start)
            for selection, start in zip(self._selections, self._partition_starts, strict=True)
        ]
        while len(tasks) > 1:
            tasks = [
                delayed(_merge_results)(merge, *batch)
                for batch in batched(tasks, _FAN_IN, strict=False)
            ]
        result: T = compute_tasks(tasks, options)[0]
        return result


def _infer_column_types(
    X: Any, expected_types: ExpectedColumnTypes
) -> tuple[tuple[ColumnType, ...], tuple[int, ...]]:
    """Return the column types of X, and the indices of the text columns inferred as categorical.

    The types are inferred from the dtypes, because a partition may have too few values. Object
    columns of a frame count as text, since `meta_nonempty` fills them with strings. A text column
    that `expected_types` declares categorical is not listed, as it may contain numeric strings.
    """
    has_all_types = expected_types is not None and None not in expected_types
    if isinstance(X, da.Array) or X.ndim != 2 or has_all_types:
        return read_table(get_header(X), expected_types).column_types, ()
    column_types = read_table(meta_nonempty(get_header(X)), expected_types).column_types
    text_indices = tuple(
        index
        for index, dtype in enumerate(X.dtypes)
        if column_types[index] == "category"
        and (expected_types is None or expected_types[index] is None)
        and not dtype.name.startswith(("category", "dictionary"))
    )
    return column_types, text_indices


# The code below is executed by the workers.


def _count_positive_weights(*, sample_weight: NDArray[Any]) -> int:
    return count_positive(sample_weight)


def _reduce_partition[T](
    reduce_chunk: Callable[[Chunk, ExecutionOptions], T],
    merge: Callable[[T, T], T],
    column_types: tuple[ColumnType, ...],
    options: ExecutionOptions,
    *,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    start: int,
) -> T:
    """Reduce one in-memory partition, which follows `start` rows of positive weight."""
    check_deadline(options.deadline)
    source = MemorySource(X, y, sample_weight, groups, column_types, start)
    return source.reduce(reduce_chunk, merge, options)


def _merge_results[T](merge: Callable[[T, T], T], *results: T) -> T:
    return functools.reduce(merge, results)
