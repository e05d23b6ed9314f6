"""Define `Source`, the chunked interface to training rows, and its in-memory implementation.

A *chunk* is a block of consecutive rows, and a *pass* applies one function to every chunk. Rows of
zero weight are present in the chunks, but `Source.row_count` and `Chunk.start` do not count them.
"""

import functools
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch, core
from sgct._base.size_limits import MAX_TARGET_VALUE
from sgct._data.table import ColumnType, ExpectedColumnTypes, Table, read_numbers, read_table

_VALUES_PER_CHUNK = 1 << 22  # rows times columns
_MIN_CHUNK_ROWS = 1 << 14  # takes precedence over _VALUES_PER_CHUNK


class Chunk(NamedTuple):
    """Rows of a `Source`, with their targets, weights and groups."""

    table: Table
    targets: NDArray[Any]  # (rows, targets)
    weights: NDArray[Any] | None  # (rows,)
    start: int  # the number of rows of positive weight that precede this chunk in its source
    groups: NDArray[Any] | None = None  # (rows,): the user's group labels, of any type

    def drop_zero_weights(self) -> Chunk:
        """Return the rows of positive weight. That is this same object if no weight is zero."""
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def take(self, row_indices: Integers) -> Chunk:
        """Return the rows at `row_indices`, with `start` unchanged."""
        return Chunk(
            self.table.take(row_indices),
            self.targets[row_indices],
            None if self.weights is None else self.weights[row_indices],
            self.start,
            None if self.groups is None else self.groups[row_indices],
        )


class Source(Protocol):
    """The training rows of a fit, which are accessed only through passes over their chunks."""

    row_count: int  # counts only rows of positive weight
    column_count: int
    column_types: tuple[ColumnType, ...]
    multi_target: bool  # whether y is 2-D
    # Text columns that a single chunk is too small to check for numeric strings.
    # `profile_dataset` checks them on a random sample of all rows.
    unchecked_text_indices: tuple[int, ...]

    def reduce[T](
        self,
        reduce_chunk: Callable[[Chunk, ExecutionOptions], T],
        merge: Callable[[T, T], T],
        options: ExecutionOptions,
    ) -> T:
        """Make one pass: apply `reduce_chunk` to each chunk, and combine the results with `merge`.

        `merge` receives the results of adjacent row ranges in row order. It must be associative
        and must not modify its arguments.
        """


class MemorySource:
    """A `Source` for arrays, memory maps and data frames.

    A numeric array is never copied as a whole. If the rows are one partition of a larger source,
    `start` is the number of rows of positive weight that precede them.
    """

    unchecked_text_indices: tuple[int, ...] = ()

    def __init__(
        self,
        X: Any,
        y: Any,
        weights: Any,
        groups: Any = None,
        column_types: ExpectedColumnTypes = None,
        start: int = 0,
    ) -> None:
        self._tables = TableChunks(X, column_types)
        self._targets, self._weights = read_targets(y, weights, self._tables.row_count)
        self._groups = read_groups(groups, self._tables.row_count)
        self.column_count = self._tables.column_count
        self.column_types = self._tables.column_types
        self.multi_target = self._targets.ndim == 2
        # Count the rows of positive weight in each chunk.
        row_counts = [
            rows.stop - rows.start if weights is None else count_positive(self._weights[rows])
            for rows in self._tables.slices
        ]
        self._chunk_starts = list(accumulate(row_counts[:-1], initial=start))
        self.row_count = sum(row_counts)

    def reduce[T](
        self,
        reduce_chunk: Callable[[Chunk, ExecutionOptions], T],
        merge: Callable[[T, T], T],
        options: ExecutionOptions,
    ) -> T:
        """Implement `Source.reduce` sequentially, converting one chunk at a time."""
        results = (reduce_chunk(chunk, options) for chunk in self._iterate_chunks())
        return functools.reduce(merge, results)

    def _iterate_chunks(self) -> Iterator[Chunk]:
        targets = self._targets if self.multi_target else self._targets[:, None]
        for (rows, table), start in zip(self._tables, self._chunk_starts, strict=True):
            weights = None
            if self._weights is not None:
                weights = read_numbers(self._weights[rows], "sample_weight")
            groups = None if self._groups is None else self._groups[rows]
            yield Chunk(table, read_numbers(targets[rows], "y"), weights, start, groups)


class TableChunks:
    """An iterable over X in chunks, as pairs of a row slice and the `Table` of those rows.

    There is always at least one chunk, which may be empty. A large numeric array is converted one
    chunk at a time, and any other X once as a whole.
    """

    def __init__(self, X: Any, column_types: ExpectedColumnTypes) -> None:
        self._data: Table | NDArray[Any]
        is_numeric_matrix = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"
        if is_numeric_matrix and X.size > _VALUES_PER_CHUNK:
            self._data = X
            self.row_count, self.column_count = X.shape
            self.column_types = read_table(X[:1], column_types).column_types
        else:
            self._data = read_table(X, column_types)
            self.row_count, self.column_count = self._data.values.shape
            self.column_types = self._data.column_types
        rows_per_chunk = max(_VALUES_PER_CHUNK // self.column_count, _MIN_CHUNK_ROWS)
        self.slices = [
            slice(start, min(start + rows_per_chunk, self.row_count))
            for start in range(0, max(self.row_count, 1), rows_per_chunk)
        ]

    def __iter__(self) -> Iterator[tuple[slice, Table]]:
        for rows in self.slices:
            if isinstance(self._data, Table):
                yield rows, self._data.take(rows)
            else:
                yield rows, read_table(self._data[rows], self.column_types)


def is_dask(data: Any) -> bool:
    """Return whether `data` is a Dask array, series or data frame, without importing Dask."""
    return hasattr(type(data), "__dask_graph__") and hasattr(data, "_meta")


def materialize(data: Any) -> Any:
    """Compute `data` if it is a Dask collection, and otherwise return it unchanged."""
    return data.compute() if is_dask(data) else data


def read_targets(y: Any, weights: Any, row_count: int) -> tuple[NDArray[Any], Any]:
    """Return y as a 1-D or 2-D array and `weights` as a 1-D array or None, of `row_count` rows.

    Numeric arrays keep their dtype, because converting a memory map would copy it.
    """
    if y is None:
        column_or_1d(y)  # raises the error that scikit-learn's estimator checks expect
    targets = _to_numeric_array(y, "y")
    if len(targets) != row_count or 0 in targets.shape[1:]:
        raise ValueError(f"X has {row_count} rows, but y has the shape {targets.shape}.")
    if weights is None:
        return targets, None
    if np.isscalar(weights):
        weights = np.broadcast_to(np.asarray(weights), row_count)
    weights = _to_numeric_array(weights, "sample_weight")
    if weights.shape != (row_count,):
        raise ValueError(
            f"X has {row_count} rows, but sample_weight has the shape {weights.shape}."
        )
    return targets, weights


def read_groups(groups: Any, row_count: int) -> NDArray[Any] | None:
    """Return the group labels as an array of shape (row_count,), or None if `groups` is None."""
    if groups is None:
        return None
    labels = np.asarray(materialize(groups))
    if labels.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(f"X has {row_count} rows, but groups has the shape {labels.shape}.")
    return labels.reshape(row_count)


def _to_numeric_array(values: Any, name: str) -> NDArray[Any]:
    """Convert the argument `name` like `read_numbers`, but keep a numeric array's dtype."""
    is_array = type(values) in (np.ndarray, np.memmap)
    if is_array and values.dtype.kind in "biuf" and values.ndim in (1, 2):
        return np.asarray(values)
    return read_numbers(materialize(values), name)


def count_positive(weights: NDArray[Any]) -> int:
    """Return the number of positive `weights`. Raise ValueError if any weight is invalid."""
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        raise ValueError(
            "sample_weight must be finite and not negative, but contains "
            f"{weights[~is_valid][0]:g}. Use 0 to exclude a row."
        )
    max_weight = float(weights.max(initial=0))
    if max_weight > MAX_TARGET_VALUE:
        raise ValueError(
            f"sample_weight contains {max_weight:g}; the maximum is {MAX_TARGET_VALUE:g}. "
            "Rescale it."
        )
    return int(np.count_nonzero(weights))


def compute_finite_ranges(table: Table, options: ExecutionOptions) -> tuple[Floats, Floats]:
    """Return the minimum and maximum of each column. Raise ValueError for an infinite value.

    The minimum exceeds the maximum in a column of only missing values.
    """
    low, high = core.compute_column_ranges(RowBatch(table.values), options)
    has_infinity = (low == -np.inf) | (high == np.inf)
    if has_infinity.any():
        raise ValueError(
            f"X contains infinity in {table.labels[int(has_infinity.argmax())]}. "
            "Replace it by a finite number, or by NaN for a missing value."
        )
    return low, high


def compute_target_ranges(
    targets: NDArray[Any], options: ExecutionOptions
) -> tuple[Floats, Floats]:
    """Return the minimum and maximum of each column of `targets`, shape (rows, targets).

    Raise ValueError for a value that is not finite or whose magnitude exceeds MAX_TARGET_VALUE.
    """
    if not np.isfinite(targets).all():
        raise ValueError("y contains NaN or infinity. Drop those rows.")
    low, high = core.compute_column_ranges(RowBatch(targets), options)
    max_magnitude = max(-low.min(), high.max())
    if max_magnitude > MAX_TARGET_VALUE:
        raise ValueError(
            f"y contains a value of magnitude {max_magnitude:g}; the limit is "
            f"{MAX_TARGET_VALUE:g}. Rescale it."
        )
    return low, high
