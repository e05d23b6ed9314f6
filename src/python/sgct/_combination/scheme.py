"""Build combination schemes: sets of component grids with their classical coefficients.

The *classical coefficients* are the integer weights with which the grids sum to a sparse grid.
An *index set* is a set of grids. It is *downward closed* if it contains all coarser grids of each.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from sgct._base.basis import Axis, Basis, Term, count_term_functions

type Grid = tuple[int, ...]
"""A sparse encoding of a component grid's level vector, as sorted dimension indices.

A dimension occurs once per *increment*, that is per level above the minimum level. With three
dimensions and the minimum level 1, (0, 0, 2) encodes the level vector (3, 1, 2). Unlike that
vector, its length does not depend on the number of dimensions.
"""

type Knots = tuple[float, ...]
"""The interior knots of a 1-D nodal basis on [0, 1], in ascending order."""


@dataclass(frozen=True)
class Scheme:
    """The component grids of a combination. Each list has one entry per grid."""

    grids: list[Grid]
    terms: list[Term]  # the tensor-product nodal bases
    classical_coefficients: list[int]

    @cached_property
    def point_count(self) -> int:
        return sum(map(count_term_functions, self.terms))

    def compute_levels(self, dimension_count: int, min_level: int) -> NDArray[np.int16]:
        """Return the level vectors of the grids, of shape (grids, dimension_count)."""
        levels = np.full((len(self.grids), dimension_count), min_level, np.int16)
        for level_vector, grid in zip(levels, self.grids, strict=True):
            for dimension in grid:
                level_vector[dimension] += 1
        return levels


def increment_level(grid: Grid, dimension: int) -> Grid:
    """Return the forward neighbor of `grid`: the grid that is one level finer in `dimension`."""
    return tuple(sorted((*grid, dimension)))


def iter_backward_neighbors(grid: Grid) -> Iterator[Grid]:
    """Yield each grid that is one level coarser than `grid` in exactly one dimension."""
    for index, dimension in enumerate(grid):
        if index == 0 or grid[index - 1] != dimension:
            yield grid[:index] + grid[index + 1 :]


def _expand_surplus(grid: Grid) -> list[tuple[Grid, int]]:
    """Return the (grid, sign) pairs whose signed sum is the hierarchical surplus of `grid`.

    The surplus is what `grid` adds to all coarser grids. By inclusion-exclusion, each dimension of
    `grid` either keeps its level, or is one level coarser and flips the sign.
    """
    signed_grids: list[tuple[Grid, int]] = [((), 1)]
    for dimension in dict.fromkeys(grid):
        increments = (dimension,) * grid.count(dimension)
        same_level = [(prefix + increments, sign) for prefix, sign in signed_grids]
        coarser_level = [(prefix + increments[1:], -sign) for prefix, sign in signed_grids]
        signed_grids = same_level + coarser_level
    return signed_grids


def compute_classical_coefficients(index_set: Iterable[Grid]) -> dict[Grid, int]:
    """Return the combination coefficient of each grid in the downward closed `index_set`.

    The finest grids come first, and zero coefficients are included.
    """
    coefficients: dict[Grid, int] = defaultdict(int)
    for grid in index_set:
        for summand, sign in _expand_surplus(grid):
            coefficients[summand] += sign
    finest_first = sorted(coefficients, key=lambda grid: (len(grid), grid), reverse=True)
    return {grid: coefficients[grid] for grid in finest_first}


def build_scheme(index_set: Iterable[Grid], create_term: Callable[[Grid], Term]) -> Scheme:
    """Return the scheme of the grids in `index_set` that have a nonzero classical coefficient."""
    coefficients = {
        grid: coefficient
        for grid, coefficient in compute_classical_coefficients(index_set).items()
        if coefficient
    }
    grids = list(coefficients)
    return Scheme(grids, list(map(create_term, grids)), list(coefficients.values()))


def create_nodal_term(knots_by_dimension: Iterable[tuple[int, Knots]], boundary: str) -> Term:
    """Return the tensor product of the nodal bases that the (dimension, knots) pairs define.

    With `boundary="linear"`, the basis of a single knot is the constant, so its axis is omitted.
    """
    has_zero_boundary = boundary == "zero"
    return tuple(
        [
            _create_nodal_axis(dimension, knots, has_zero_boundary)
            for dimension, knots in knots_by_dimension
            if has_zero_boundary or len(knots) > 1
        ]
    )


@lru_cache(maxsize=1024)
def _create_nodal_axis(dimension: int, knots: Knots, has_zero_boundary: bool) -> Axis:
    return Axis(dimension, Basis.NODAL_ZERO if has_zero_boundary else Basis.NODAL_LINEAR, 0, knots)


@cache
def _compute_uniform_knots(level: int) -> Knots:
    return tuple(index / 2**level for index in range(1, 2**level))


def build_regular_scheme(
    dimension_count: int,
    level: int,
    min_level: int,
    boundary: str,
    max_increments: Sequence[int] | None = None,
) -> Scheme:
    """Return the scheme on uniform knots whose grids have up to `level - min_level` increments.

    If given, `max_increments[j]` limits how far the level of dimension j may exceed `min_level`.
    """
    refinable_dimensions = [
        j for j in range(dimension_count) if max_increments is None or max_increments[j] > 0
    ]
    index_set = [
        grid
        for increment_count in range(level - min_level + 1)
        for grid in combinations_with_replacement(refinable_dimensions, increment_count)
        if max_increments is None
        or all(increment <= max_increments[j] for j, increment in Counter(grid).items())
    ]
    # Only level 1 with a linear boundary is constant, and needs no axis.
    uses_all_dimensions = boundary == "zero" or min_level > 1

    def create_term(grid: Grid) -> Term:
        dimensions = range(dimension_count) if uses_all_dimensions else dict.fromkeys(grid)
        knots = [(j, _compute_uniform_knots(min_level + grid.count(j))) for j in dimensions]
        return create_nodal_term(knots, boundary)

    return build_scheme(index_set, create_term)


def compute_regular_scheme_size(
    dimension_count: int, level: int, min_level: int
) -> tuple[float, float]:
    """Return (grid count, point count) of a regular scheme, without enumerating its grids.

    Both are infinite if a single grid would have more than about 2^60 points.
    """
    if level > 60 or dimension_count * (min_level - 1) > 60:
        return math.inf, math.inf
    # Layer k consists of the grids with k increments in total.
    layer_count = level - min_level + 1
    knot_counts = np.exp2(np.arange(min_level, level + 1)) - 1
    # Point counts multiply over dimensions while increments add, which is a convolution.
    layer_point_counts = np.ones(1)
    for _ in range(dimension_count):
        layer_point_counts = np.convolve(layer_point_counts, knot_counts)[:layer_count]
    # Only the finest `dimension_count` layers have nonzero coefficients.
    layers = range(max(layer_count - dimension_count, 0), layer_count)
    grid_count = sum(math.comb(layer + dimension_count - 1, layer) for layer in layers)
    return grid_count, float(layer_point_counts[layers[0] :].sum())
