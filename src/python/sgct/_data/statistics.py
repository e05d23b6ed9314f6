"""Make the first pass of a fit: validate all rows, compute exact statistics and draw a sample.

A *pass* reads all rows once, in chunks of consecutive rows. The *sample* is a random subset of the
rows that is kept in memory. The *extremes* of a column are its minimum and maximum.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats, Integers
from sgct._base.size_limits import MAX_CATEGORIES, MAX_FEATURE_VALUE
from sgct._data.columns import Column, read_column, reject_numeric_strings
from sgct._data.source import Chunk, Source, compute_finite_ranges, compute_target_ranges
from sgct._data.table import Table, concatenate

# Maps each category to `total_weight + 1j * row_count`, since complex numbers add much faster than
# tuples. For example, 3 rows of weight 0.5 give 1.5 + 3j.
# The key "" is the missing value. Unless sorted, keys are in order of first occurrence.
type CategoryCounts = dict[str, complex]

# A column contains identifiers if at least this fraction of its rows have a unique category.
_MIN_IDENTIFIER_FRACTION = 0.8
# A column is possibly binary if this many leading rows all equal its minimum or maximum.
_BINARY_TEST_ROW_COUNT = 16


@dataclass(frozen=True)
class ChunkStatistics:
    """Mergeable statistics of the rows of positive weight in consecutive chunks."""

    low: Floats  # (columns,): the minimum of each column of X
    high: Floats  # (columns,): the maximum
    # (2, columns): the total weight of the rows equal to `low` and to `high`, or 0 if not computed
    extreme_weights: Floats
    target_low: Floats  # (targets,)
    target_high: Floats  # (targets,)
    target_sum: Floats  # (targets,): the weighted sum
    total_weight: float
    # By index of a category column; None for a column of more than MAX_CATEGORIES categories.
    category_counts: dict[int, CategoryCounts | None]
    sample_chunks: tuple[Chunk, ...]  # the sampled rows of each chunk


@dataclass(frozen=True)
class DatasetProfile:
    """The statistics of all rows of a source, and a sample of them in their original order."""

    statistics: ChunkStatistics
    table: Table  # X of the sample
    targets: Floats  # (sample rows, targets)
    weights: Floats | None  # (sample rows,)
    groups: Integers | None  # (sample rows,): group indices, in order of first occurrence
    category_counts: dict[int, CategoryCounts]  # by column index, sorted by descending weight


def profile_dataset(
    source: Source, sample_size: int, seed: int, options: ExecutionOptions
) -> DatasetProfile:
    """Validate and summarize `source` in one pass, and sample up to `sample_size` of its rows.

    Which rows are sampled depends only on `seed` and the row count, and not on the chunk sizes,
    values or units.
    """
    if source.row_count == 0:
        raise ValueError(
            "Found 0 sample(s) to fit: X has no rows, or all of sample_weight is zero. "
            "At least one weight must be non-zero."
        )
    sample_indices = _draw_sample_indices(source.row_count, sample_size, seed)
    statistics = source.reduce(
        partial(_compute_chunk_statistics, sample_indices), _merge_statistics, options
    )
    sample = _concatenate_chunks(statistics.sample_chunks)
    table = sample.table
    for index in source.unchecked_text_indices:
        column = Column(table.values[:, index], "category", table.categories[index])
        reject_numeric_strings(column, table.labels[index])
    groups = None if sample.groups is None else _encode_groups(sample.groups)
    # A column with too many categories to count in all rows is counted in the sample.
    category_counts = {
        index: _sort_by_weight(_drop_identifiers(counts or _count_categories(sample, index)))
        for index, counts in statistics.category_counts.items()
    }
    return DatasetProfile(
        statistics, table, sample.targets, sample.weights, groups, category_counts
    )


def _draw_sample_indices(row_count: int, sample_size: int, seed: int) -> Integers:
    """Return up to `sample_size` sorted row indices, drawn uniformly without replacement."""
    if row_count <= sample_size:
        return np.arange(row_count)
    rng = np.random.default_rng(seed)
    return np.sort(rng.choice(row_count, sample_size, replace=False, shuffle=False))


def _concatenate_chunks(chunks: tuple[Chunk, ...]) -> Chunk:
    """Stack `chunks` into one chunk with float64 targets and weights."""
    weights = [chunk.weights for chunk in chunks if chunk.weights is not None]
    groups = [chunk.groups for chunk in chunks if chunk.groups is not None]
    return Chunk(
        table=concatenate([chunk.table for chunk in chunks]),
        targets=np.concatenate([chunk.targets for chunk in chunks], dtype=np.float64),
        weights=np.concatenate(weights, dtype=np.float64) if weights else None,
        start=0,
        groups=np.concatenate(groups) if groups else None,
    )


def _encode_groups(labels: NDArray[Any]) -> Integers:
    """Number the groups in order of first occurrence, so that renaming them has no effect."""
    codes = read_column(labels, "category", "groups").values
    if np.isnan(codes).any():
        raise ValueError(
            "groups has a missing value. Assign each row to a group, which may be a single row."
        )
    _, first_indices, inverse_indices = np.unique(codes, return_index=True, return_inverse=True)
    # Applying argsort twice gives the rank of each group's first row.
    ranks = first_indices.argsort().argsort()
    return np.asarray(ranks[inverse_indices])


def _drop_identifiers(counts: CategoryCounts) -> CategoryCounts:
    """Remove the single-row categories if they make up most rows of the column.

    Such identifiers have almost no predictive value, and must not be stored in a model file.
    """
    repeated_counts = {category: total for category, total in counts.items() if total.imag > 1}
    singleton_count = len(counts) - len(repeated_counts)
    row_count = sum(counts.values()).imag
    return repeated_counts if singleton_count >= _MIN_IDENTIFIER_FRACTION * row_count else counts


def _sort_by_weight(counts: CategoryCounts) -> CategoryCounts:
    """Sort `counts` by descending weight, keeping the order of ties."""
    max_weight = max((total.real for total in counts.values()), default=1.0)
    # Summation errors depend on the chunk sizes. Rounding to 9 decimals keeps equal weights tied.
    return dict(sorted(counts.items(), key=lambda item: -round(item[1].real / max_weight, 9)))


def _count_categories(chunk: Chunk, column_index: int) -> CategoryCounts:
    """Return the weight and the row count of each category that occurs in a column of `chunk`."""
    keys = [*chunk.table.categories[column_index], ""]
    values = chunk.table.values[:, column_index]
    codes = np.where(np.isnan(values), len(keys) - 1, values).astype(np.intp)
    row_counts = np.bincount(codes, minlength=len(keys))
    weights = row_counts if chunk.weights is None else np.bincount(codes, chunk.weights, len(keys))
    first_indices = np.full(len(keys), len(codes))
    np.minimum.at(first_indices, codes, np.arange(len(codes)))
    used_codes = first_indices.argsort()[: np.count_nonzero(row_counts)]  # by first occurrence
    totals = (weights + 1j * row_counts)[used_codes].tolist()
    return dict(zip(map(keys.__getitem__, used_codes.tolist()), totals, strict=True))


def _limit_categories(counts: CategoryCounts) -> CategoryCounts | None:
    """Return `counts`, or None if it has more than MAX_CATEGORIES categories."""
    return counts if len(counts) <= MAX_CATEGORIES else None


def _merge_category_counts(
    first: CategoryCounts | None, second: CategoryCounts | None
) -> CategoryCounts | None:
    """Add two sets of counts. Return None if either of them or the sum has too many categories."""
    if first is None or second is None:
        return None
    sums = {category: first.get(category, 0) + total for category, total in second.items()}
    return _limit_categories(first | sums)


def _compute_ranges(
    chunk: Chunk, options: ExecutionOptions
) -> tuple[Floats, Floats, Floats, Floats]:
    """Validate `chunk`, and return the minima and maxima of X followed by those of y."""
    low, high = compute_finite_ranges(chunk.table, options)
    target_low, target_high = compute_target_ranges(chunk.targets, options)
    return low, high, target_low, target_high


def _compute_chunk_statistics(
    sample_indices: Integers, full_chunk: Chunk, options: ExecutionOptions
) -> ChunkStatistics:
    """Validate all rows of `full_chunk`, and summarize and sample those of positive weight.

    `sample_indices` are sorted indices among the rows of positive weight in the whole source.
    """
    ranges = _compute_ranges(full_chunk, options)
    chunk = full_chunk.drop_zero_weights()
    if chunk is not full_chunk:  # rows of zero weight must not affect the ranges
        ranges = _compute_ranges(chunk, options)
    low, high, target_low, target_high = ranges

    row_count = len(chunk.targets)
    start, stop = sample_indices.searchsorted([chunk.start, chunk.start + row_count])
    sample = chunk.take(sample_indices[start:stop] - chunk.start)
    if sample.table.categories:
        sample = sample._replace(table=concatenate([sample.table]))  # drops unused categories

    weighted_targets, total_weight = chunk.targets, float(row_count)
    if chunk.weights is not None:
        weighted_targets = chunk.targets * chunk.weights.astype(float)[:, None]
        total_weight = float(chunk.weights.sum(dtype=np.float64))
    # If the sample contains all rows, it has the exact weights of the extremes already.
    if len(sample.targets) < row_count:
        extreme_weights = _compute_extreme_weights(chunk, low, high)
    else:
        extreme_weights = np.zeros((2, len(low)))
    return ChunkStatistics(
        low=low.clip(-MAX_FEATURE_VALUE, MAX_FEATURE_VALUE),
        high=high.clip(-MAX_FEATURE_VALUE, MAX_FEATURE_VALUE),
        extreme_weights=extreme_weights,
        target_low=target_low,
        target_high=target_high,
        target_sum=weighted_targets.sum(axis=0, dtype=np.float64),
        total_weight=total_weight,
        category_counts={
            index: _limit_categories(_count_categories(chunk, index))
            for index in chunk.table.categories
        },
        sample_chunks=(sample,),
    )


def _compute_extreme_weights(chunk: Chunk, low: Floats, high: Floats) -> Floats:
    """Return the total weight of the rows equal to `low` and to `high`, shape (2, columns).

    A column is scanned only if it may be binary: its first `_BINARY_TEST_ROW_COUNT` values all
    equal `low` or `high`. The result is 0 for all other columns.
    """
    X = chunk.table.values
    leading_rows = X[:_BINARY_TEST_ROW_COUNT]
    is_possibly_binary = ((leading_rows == low) | (leading_rows == high)).all(axis=0)
    weights = np.zeros((2, len(low)))
    for index in np.flatnonzero(is_possibly_binary):
        masks = [X[:, index] == extreme for extreme in (low[index], high[index])]
        weights[:, index] = [
            np.count_nonzero(mask) if chunk.weights is None else chunk.weights[mask].sum()
            for mask in masks
        ]
    return weights


def _merge_statistics(first: ChunkStatistics, second: ChunkStatistics) -> ChunkStatistics:
    """Return the statistics of the rows of `first` followed by those of `second`."""
    extremes = np.array([np.minimum(first.low, second.low), np.maximum(first.high, second.high)])
    # A part adds the weight of its minimum or maximum to each merged extreme with the same value.
    # If a column is constant in a part, both weights refer to the same rows, so only one is added.
    extreme_weights = sum(
        (extremes == part.low) * part.extreme_weights[0]
        + (extremes == part.high) * (part.low < part.high) * part.extreme_weights[1]
        for part in (first, second)
    )
    return ChunkStatistics(
        low=extremes[0],
        high=extremes[1],
        extreme_weights=np.asarray(extreme_weights),
        target_low=np.minimum(first.target_low, second.target_low),
        target_high=np.maximum(first.target_high, second.target_high),
        target_sum=first.target_sum + second.target_sum,
        total_weight=first.total_weight + second.total_weight,
        category_counts={
            index: _merge_category_counts(counts, second.category_counts[index])
            for index, counts in first.category_counts.items()
        },
        sample_chunks=first.sample_chunks + second.sample_chunks,
    )
