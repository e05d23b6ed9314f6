"""Refine a scheme by hierarchical surpluses (`indicator="surplus"`).

This is the dimension-wise spatial refinement of Michallik's thesis; see docs/methods.md.

A *scheme* is a set of component grids. A `Grid` lists a dimension once per level above 1: in three
dimensions, (0, 0, 2) has the levels (3, 1, 2). A grid's *knots* in a dimension are the tree points
that it keeps. A knot's *surplus* is its value minus the linear interpolant of its neighbors.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import Floats
from sgct._base.basis import Term, compute_term_offsets
from sgct._base.size_limits import MAX_GRIDS, check_limit
from sgct._combination.scheme import (
    Grid,
    Knots,
    Scheme,
    build_scheme,
    create_nodal_term,
    increment_level,
    iter_backward_neighbors,
)
from sgct._combination.scheme_solver import SchemeResult

_MAX_LEVEL = 40  # a spacing of 2^-40 is still well above the resolution of float64


class _BisectionTree:
    """The points of one dimension in ascending order, and their levels in the bisection of [0, 1].

    `points` includes the endpoints 0 and 1, which have level 0. An interval lies between two
    adjacent points, and has the larger of their levels.
    """

    def __init__(self, points: Floats, levels: Floats) -> None:
        self.points = points
        self.levels = levels
        self.interval_levels = np.maximum(levels[:-1], levels[1:])
        self.max_level = int(levels.max())
        # This is the number of levels between the finest and the coarsest interval.
        self.max_coarsening = self.max_level - int(self.interval_levels.min())
        # The subtree of an interior point of level l consists of all points closer than 2^-l.
        interior_points, radii = points[1:-1], 0.5 ** levels[1:-1]
        starts = points.searchsorted(interior_points - radii, "right")
        ends = points.searchsorted(interior_points + radii)
        self.subtree_max_levels = np.array(
            [levels[start:end].max() for start, end in zip(starts, ends, strict=True)], int
        )

    def bisect_intervals(self, is_selected: NDArray[np.bool_]) -> _BisectionTree:
        """Return the tree that also has the midpoint of each interval marked in `is_selected`."""
        indices = np.flatnonzero(is_selected)
        if not len(indices):
            return self
        midpoints = (self.points[indices] + self.points[indices + 1]) / 2
        points = np.concatenate([self.points, midpoints])
        levels = np.concatenate([self.levels, self.interval_levels[indices] + 1])
        sort_order = points.argsort()
        return _BisectionTree(points[sort_order], levels[sort_order])


class SurplusRefinement:
    """A spatially adaptive scheme, defined by one bisection tree per dimension.

    It starts as the regular scheme of level 2.
    """

    def __init__(self, dimension_count: int, boundary: str) -> None:
        # The points 0, 1/4, 1/2, 3/4 and 1 have the levels 0, 2, 1, 2 and 0.
        initial_tree = _BisectionTree(np.linspace(0, 1, 5), np.array([0.0, 2, 1, 2, 0]))
        self._trees = [initial_tree] * dimension_count
        self._boundary = boundary

    def build_scheme(self) -> Scheme:
        """Return the scheme that the current trees define."""
        all_dimensions = range(len(self._trees))
        knots = [self._compute_knots(dimension) for dimension in all_dimensions]

        def create_term(grid: Grid) -> Term:
            # With a linear boundary, a dimension at level 1 is constant and needs no axis.
            dimensions = all_dimensions if self._boundary == "zero" else dict.fromkeys(grid)
            grid_knots = [(j, knots[j][grid.count(j)]) for j in dimensions]
            return create_nodal_term(grid_knots, self._boundary)

        return build_scheme(self._iter_index_set(), create_term)

    def refine(self, result: SchemeResult, margin: float, tol: float) -> bool:
        """Bisect each interval whose error in `result` is at least `margin` times the largest.

        Return False if the errors sum to at most `tol`, or if a level now exceeds `_MAX_LEVEL`.
        """
        coefficients = result.combination.components.coefficients
        errors_by_dimension = self._compute_interval_errors(result.scheme, coefficients)
        if sum(errors.sum() for errors in errors_by_dimension) <= tol:
            return False
        min_error = margin * max(errors.max() for errors in errors_by_dimension)
        self._trees = [
            tree.bisect_intervals(errors >= min_error)
            for tree, errors in zip(self._trees, errors_by_dimension, strict=True)
        ]
        return max(tree.max_level for tree in self._trees) <= _MAX_LEVEL

    def _iter_index_set(self) -> Iterator[Grid]:
        """Yield each grid whose backward neighbors are all old, by ascending level sum.

        A grid is *old* if it is not in the last layer, and each of its levels is below the maximum
        level of that dimension's tree. A *layer* holds the grids of one level sum. A *backward
        neighbor* is one level coarser in one dimension.
        """
        max_levels = [tree.max_level for tree in self._trees]
        layer: list[Grid] = [()]
        yield from layer
        for _ in range(max(max_levels) - 1):
            old_grids = {
                grid for grid in layer if all(grid.count(j) + 1 < max_levels[j] for j in grid)
            }
            layer = []
            for grid in sorted(old_grids):
                # Skipping the dimensions before the grid's last one generates each grid only once.
                dimensions = range(grid[-1] if grid else 0, len(max_levels))
                neighbors = (increment_level(grid, j) for j in dimensions)
                layer += [
                    neighbor
                    for neighbor in neighbors
                    if old_grids.issuperset(iter_backward_neighbors(neighbor))
                ]
                remedy = "Lower max_points."
                check_limit("The scheme", len(layer), "component grids", MAX_GRIDS, remedy)
            yield from layer

    def _compute_knots(self, dimension: int) -> list[Knots]:
        """Return the knots in `dimension` of a grid of each level from 1 to the tree's maximum.

        A grid keeps the points whose level is at most the grid's level minus their coarsening. The
        coarsening grows with the number of levels by which a point's subtree is shallower than the
        tree. Only a grid of the maximum level keeps the leaves; every grid keeps the root.
        """
        tree = self._trees[dimension]
        max_level, subtree_max_levels = tree.max_level, tree.subtree_max_levels
        coarsenings = np.array(
            [self._compute_coarsening(dimension, deficit) for deficit in range(max_level)]
        )
        grid_levels = np.arange(1, max_level + 1)[:, None]
        # Shape (grid levels, interior points).
        level_limits = grid_levels - coarsenings[max_level - subtree_max_levels]
        level_limits[:-1] = np.minimum(level_limits[:-1], subtree_max_levels - 1)
        is_knot = tree.levels[1:-1] <= np.maximum(level_limits, 1)
        return [tuple(tree.points[1:-1][mask].tolist()) for mask in is_knot]

    def _compute_coarsening(self, dimension: int, level_deficit: int) -> int:
        """Distribute `level_deficit` levels over the dimensions, and return `dimension`'s count.

        The distribution is round-robin. Round r = 0, 1, ... includes the dimensions whose
        `max_coarsening` is at least `level_deficit` - r.
        """
        assignments = [
            j
            for min_coarsening in range(level_deficit, 0, -1)
            for j, tree in enumerate(self._trees)
            if tree.max_coarsening >= min_coarsening
        ]
        assignments += list(range(len(self._trees))) * level_deficit
        return assignments[:level_deficit].count(dimension)

    def _compute_interval_errors(self, scheme: Scheme, coefficients: Floats) -> list[Floats]:
        """Return, per dimension, the error indicator of each interval of its tree.

        `coefficients` holds the concatenated nodal values of the grids. The *volume* of a leaf knot
        is its absolute surplus, integrated over the other dimensions. An interval's error is the
        absolute value of the sum of the volumes that cover it, weighted by the grids' classical
        coefficients and by `_build_surplus_operators`.
        """
        get_operators = cache(self._build_surplus_operators)
        get_integrals = cache(self._integrate_hats)
        # The sum is linear in the volumes, so those of equal (dimension, knots) are added first.
        volume_sums: dict[tuple[int, Knots], Floats] = {}
        coefficient_ranges = pairwise(compute_term_offsets(scheme.terms).tolist())
        for term, classical_coefficient, (start, end) in zip(
            scheme.terms, scheme.classical_coefficients, coefficient_ranges, strict=True
        ):
            # An axis with a single knot has no leaves, and contributes only its integral.
            axes = [axis for axis in term if axis.size > 1]
            factor = classical_coefficient * math.prod(
                get_integrals(axis.knots)[0] for axis in term if axis.size == 1
            )
            nodal_values = coefficients[start:end].reshape([axis.size for axis in axes])
            for index, axis in enumerate(axes):
                key = axis.transform_index, axis.knots
                surplus_matrix, _ = get_operators(*key)
                volumes = np.abs(nodal_values.swapaxes(index, -1) @ surplus_matrix.T)
                # The swap has moved the last axis to `index`.
                other_axes = [*axes[:index], axes[-1], *axes[index + 1 :]][: len(axes) - 1]
                for other_axis in other_axes:
                    volumes = get_integrals(other_axis.knots) @ volumes.reshape(other_axis.size, -1)
                volume_sums[key] = volume_sums.get(key, 0) + factor * volumes

        signed_errors = [np.zeros(len(tree.points) - 1) for tree in self._trees]
        for (dimension, knots), volumes in volume_sums.items():
            _, interval_weights = get_operators(dimension, knots)
            signed_errors[dimension] += volumes @ interval_weights
        return [np.abs(errors) for errors in signed_errors]

    def _integrate_hats(self, knots: Knots) -> Floats:
        """Return the absolute value of the integral over [0, 1] of each knot's hat function."""
        nodes = np.array([0, *knots, 1])
        integrals: Floats = (nodes[2:] - nodes[:-2]) / 2
        if self._boundary == "linear":
            # At each end, the two outermost hats continue linearly across the gap to the edge.
            for outer, inner in ((0, 1), (-1, -2)):
                gap = abs(nodes[outer] - knots[outer])
                slope_area = gap * gap / abs(knots[inner] - knots[outer]) / 2
                integrals[outer] += gap / 2 + slope_area
                integrals[inner] -= slope_area
        return np.abs(integrals)

    def _build_surplus_operators(self, dimension: int, knots: Knots) -> tuple[Floats, Floats]:
        """Return two matrices for the leaves among `knots`.

        A *leaf* is a knot whose level exceeds 1 and the levels of both adjacent knots.
        The first, of shape (leaves, knots), computes their surpluses from the nodal values. The
        second, of shape (leaves, intervals of the tree), distributes their volumes: each of the n
        intervals between a leaf's neighbors has the weight (distance of the neighbors) / n^2.
        """
        tree = self._trees[dimension]
        nodes = np.array([0, *knots, 1])
        point_indices = tree.points.searchsorted(nodes)
        levels = tree.levels[point_indices]
        leaves = [
            i for i in range(1, len(nodes) - 1) if levels[i] > max(1, levels[i - 1], levels[i + 1])
        ]
        surplus_matrix = np.zeros((len(leaves), len(nodes)))
        interval_weights = np.zeros((len(leaves), len(tree.points) - 1))
        for row, leaf in enumerate(leaves):
            # The surplus is the leaf's value minus the linear interpolant of these two nodes.
            first, second = leaf - 1, leaf + 1
            if self._boundary == "linear" and (first == 0 or second == len(nodes) - 1):
                # For an outermost knot, extrapolate from the next two, or from the only other one.
                first = second if first == 0 else first
                second = 2 * first - leaf if len(knots) > 2 else first
            second_weight = 0.0
            if first != second:
                second_weight = (nodes[leaf] - nodes[first]) / (nodes[second] - nodes[first])
            surplus_matrix[row, leaf] = 1
            surplus_matrix[row, first] -= 1 - second_weight
            surplus_matrix[row, second] -= second_weight

            start, end = point_indices[leaf - 1], point_indices[leaf + 1]
            support_length = nodes[leaf + 1] - nodes[leaf - 1]
            interval_weights[row, start:end] = support_length / (end - start) ** 2
        # Drop the columns of the endpoints 0 and 1, which have no nodal values.
        return surplus_matrix[:, 1:-1], interval_weights
