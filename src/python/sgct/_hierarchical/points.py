"""Enumerate the points of a hierarchical sparse grid, and their parents and children."""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement, product

type Point = tuple[tuple[int, int, int], ...]
"""A grid point, or its basis function: the sorted triples (dimension, level, index).

The index counts the 2^(level - 1) hats of that level from zero. Dimensions at level 1 are omitted.
For example, () is the center of the unit cube, and ((1, 3, 0),) differs from it only in dimension
1, where its coordinate is (2 * index + 1) / 2^level = 1/8.
"""

_MAX_SUBSPACE_SIZE = 1 << 16  # a subspace consists of all points with the same level vector


def count_regular_points(dimension_count: int, level: int) -> float:
    """Return the size of the regular sparse grid of `level`, or infinity above level 60."""
    if level > 60:
        return math.inf
    # A subspace with k increments (levels above 1, summed over the dimensions) has 2^k points.
    return sum(
        math.comb(increment_count + dimension_count - 1, increment_count) << increment_count
        for increment_count in range(level)
    )


def iter_regular_points(dimension_count: int, level: int) -> Iterator[Point]:
    """Yield the points of the regular sparse grid of `level`, parents before their children."""
    for increment_count in range(level):
        # A dimension occurs in `increments` once per level above 1.
        for increments in combinations_with_replacement(range(dimension_count), increment_count):
            levels = [(j, 1 + increments.count(j)) for j in dict.fromkeys(increments)]
            hats_by_dimension = [
                [(j, hat_level, index) for index in range(1 << (hat_level - 1))]
                for j, hat_level in levels
            ]
            yield from product(*hats_by_dimension)


def iter_children(point: Point, dimension_count: int) -> Iterator[Point]:
    """Yield the two children of `point` in each dimension, unless their subspace is too large."""
    if math.prod(1 << (level - 1) for _, level, _ in point) >= _MAX_SUBSPACE_SIZE:
        return
    hats = {dimension: (level, index) for dimension, level, index in point}
    for dimension in range(dimension_count):
        level, index = hats.get(dimension, (1, 0))
        other_hats = [hat for hat in point if hat[0] != dimension]
        for side in (0, 1):
            yield tuple(sorted([*other_hats, (dimension, level + 1, 2 * index + side)]))


def iter_parents(point: Point) -> Iterator[Point]:
    """Yield the parent of `point` in each dimension in which its level is above 1."""
    for position, (dimension, level, index) in enumerate(point):
        parent_hat = ((dimension, level - 1, index // 2),) if level > 2 else ()
        yield point[:position] + parent_hat + point[position + 1 :]
