"""Align the rows of y, sample_weight and groups with the partitions of a Dask collection X.

The arguments may be partitioned differently from X, or be in memory. All dictionaries here are
keyed by argument name. A *bundle* is a dictionary with one partition of each of several frames,
which a single task computes. A *shuffle* is a Dask operation that redistributes rows among the
partitions. Its row order is not reproducible, so all arguments must read the same execution of it.
"""

# Dask leaves many of its functions without annotations or an explicit export.
# mypy: allow-untyped-calls, disable-error-code="attr-defined"

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
lazy import dask.array as da
lazy from dask.delayed import Delayed, delayed

from sgct._data.dask_scheduler import compute_tasks, override_dask_config
from sgct._data.dask_shuffles import find_shuffles
from sgct._data.source import count_positive
from sgct._data.table import read_numbers

# The tasks of each argument in row order. Each computes one partition or one bundle.
type Partitions = dict[str, list[Delayed]]
# For each argument, the index of the first row of each partition, followed by the total row count.
type RowOffsets = dict[str, list[int]]

_POSITIVE_COUNT_KEY = "positive_weight_count"


def create_partition_tasks(collections: dict[str, Any], shuffles: set[str]) -> Partitions:
    """Return the partition tasks of the Dask `collections`, whose common shuffles are `shuffles`.

    Work that the collections have in common, such as a file read or a shuffle, must be done once.
    Dask's optimizer renames tasks, which would duplicate it. Frames are therefore optimized
    together as one collection of bundles, and arrays are not optimized.
    """
    frame_names = [name for name, value in collections.items() if not isinstance(value, da.Array)]
    bundled_names = []
    if "X" in frame_names:
        partition_count = collections["X"].npartitions
        bundled_names = [
            name for name in frame_names if collections[name].npartitions == partition_count
        ]
    partitions: Partitions = {}
    # Tuning would fuse partitions, by a factor that depends on how many columns are read.
    with override_dask_config({"optimization.tune.active": False}):
        if bundled_names:
            bundles = _create_bundle_tasks(collections, bundled_names, shuffles)
            partitions = dict.fromkeys(bundled_names, bundles)
        for name in collections.keys() - bundled_names:
            collection = collections[name]
            if name in frame_names:
                partitions[name] = collection.to_delayed(optimize_graph=not shuffles)
            else:
                # Merge the chunks along all axes but the first, so that a block has whole rows.
                row_blocks = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
                partitions[name] = list(row_blocks.to_delayed(optimize_graph=False).flat)
    return partitions


def _create_bundle_tasks(
    collections: dict[str, Any], names: list[str], shuffles: set[str]
) -> list[Delayed]:
    """Return one task per partition of X that bundles the frames `names`, of which X is first."""
    bundles = collections["X"].map_partitions(
        partial(_bundle_partitions, names),
        *(collections[name] for name in names[1:]),
        meta=(None, object),
        enforce_metadata=False,
    )
    # Optimizing would rename a shuffle that an argument outside the bundle also depends on.
    can_optimize = not shuffles or len(names) == len(collections)
    tasks: list[Delayed] = bundles.to_delayed(optimize_graph=can_optimize)
    # To read fewer columns, the optimizer may create a separate shuffle for an argument.
    if len(find_shuffles(tasks[0])) > len(shuffles):
        tasks = bundles.to_delayed(optimize_graph=False)
    return tasks


def count_partition_rows(
    partitions: Partitions, collections: dict[str, Any]
) -> tuple[RowOffsets, list[int]]:
    """Return the row offsets of each collection, computing the partitions of unknown length.

    The second result is the number of positive weights in each non-empty partition of X. It is an
    empty list unless sample_weight is bundled with X and has the same partition lengths, because
    only then does counting the rows of X also read the matching weights.
    """
    lengths = {
        name: collection.chunks[0]
        for name, collection in collections.items()
        if isinstance(collection, da.Array) and not math.isnan(collection.shape[0])
    }
    unknown_names = [name for name in partitions if name not in lengths]
    # Bundled arguments have the same tasks. Indexing by task key counts each bundle only once.
    tasks = {
        partition.key: delayed(_count_rows)(partition, unknown_names)
        for name in unknown_names
        for partition in partitions[name]
    }
    counts_by_key = dict(zip(tasks, compute_tasks(list(tasks.values())), strict=True))
    for name in unknown_names:
        lengths[name] = [counts_by_key[partition.key][name] for partition in partitions[name]]

    positive_counts = []
    has_bundled_weights = partitions.get("sample_weight") is partitions["X"]
    if has_bundled_weights and lengths["sample_weight"] == lengths["X"]:
        bundle_counts = (counts_by_key[bundle.key] for bundle in partitions["X"])
        positive_counts = [counts[_POSITIVE_COUNT_KEY] for counts in bundle_counts if counts["X"]]
    row_offsets = {name: list(accumulate(lengths[name], initial=0)) for name in partitions}
    return row_offsets, positive_counts


class RowSelection:
    """The slice `rows` of each of `arguments`, where `rows` spans exactly one partition of X.

    An argument that has an entry in `partitions` is read from there, and its value in `arguments`
    is ignored. Any other argument is an in-memory array or None.
    """

    def __init__(
        self,
        arguments: dict[str, Any],
        partitions: Partitions,
        row_offsets: RowOffsets,
        rows: slice,
    ) -> None:
        in_memory_arguments, slices = {}, []
        self._dependencies: list[Delayed] = []  # the partition of each entry of `slices`
        for name, values in arguments.items():
            if name not in partitions:
                in_memory_arguments[name] = None if values is None else values[rows]
                continue
            offsets = row_offsets[name]
            # Select the part of `rows` in each partition of this argument that overlaps it.
            first_index = bisect_right(offsets, rows.start) - 1
            for index in range(first_index, bisect_left(offsets, rows.stop)):
                start, stop = offsets[index : index + 2]
                local_rows = slice(max(rows.start - start, 0), rows.stop - start)
                slices.append(_PartitionSlice(name, stop - start, local_rows))
                self._dependencies.append(partitions[name][index])
        self._assemble = partial(_assemble_arguments, in_memory_arguments, slices)

    def create_task(self, function: Callable[..., Any] | Delayed, **keywords: Any) -> Delayed:
        """Return a task that calls `function` with the selected rows and `keywords`, by keyword."""
        task: Delayed = delayed(_call_with_rows)(
            function, self._assemble, *self._dependencies, **keywords
        )
        return task


# The code below is executed by the workers.


class _PartitionSlice(NamedTuple):
    """A range of rows within one partition of an argument."""

    argument_name: str
    partition_length: int  # at the time of `count_partition_rows`
    rows: slice


def _bundle_partitions(names: list[str], *partitions: Any) -> dict[str, Any]:
    return dict(zip(names, partitions, strict=True))


def _count_rows(partition: Any, names: list[str]) -> dict[str, int]:
    """Return the row count of a partition or bundle by argument name.

    A plain partition is reported under all `names`, since several arguments may be the same
    collection. A bundle with weights also reports the number of positive ones.
    """
    if not isinstance(partition, dict):
        return dict.fromkeys(names, len(partition))
    counts = {name: len(values) for name, values in partition.items()}
    if "sample_weight" in partition:
        weights = read_numbers(partition["sample_weight"], "sample_weight")
        counts[_POSITIVE_COUNT_KEY] = count_positive(weights)
    return counts


def _assemble_arguments(
    in_memory_arguments: dict[str, Any], slices: list[_PartitionSlice], *partitions: Any
) -> dict[str, Any]:
    """Return all arguments for one partition of X, concatenating the `slices` of `partitions`."""
    arguments = dict(in_memory_arguments)
    arrays_by_name = defaultdict(list)
    for (name, expected_length, rows), partition in zip(slices, partitions, strict=True):
        values = partition[name] if isinstance(partition, dict) else partition
        if len(values) != expected_length:
            raise ValueError(
                f"A partition of {name} had {expected_length} rows, and now has {len(values)}. "
                "A fit reads the rows several times: persist them, or write them to files first."
            )
        if name == "X":
            arguments[name] = values
        elif expected_length:  # an empty partition contributes no rows
            array = np.asarray(values) if name == "groups" else read_numbers(values, name)
            arrays_by_name[name].append(array[rows])
    return arguments | {name: np.concatenate(arrays) for name, arrays in arrays_by_name.items()}


def _call_with_rows[T](
    function: Callable[..., T],
    assemble: Callable[..., dict[str, Any]],
    *partitions: Any,
    **keywords: Any,
) -> T:
    return function(**assemble(*partitions), **keywords)
