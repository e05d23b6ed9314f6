"""Refine a scheme by the grids' leave-one-out gains and by the residuals (`indicator="auto"`).

A *scheme* is a set of component grids. Each grid is fitted separately, and the model is a weighted
sum of the fits. A grid's *classical coefficient* is its integer weight in the combination
technique, which follows from the set of grids by inclusion-exclusion. *Opticom*, the optimized
combination technique, fits the weights to the data instead.

A `Grid` is a sorted tuple of dimension indices, in which a dimension occurs once per *increment*,
that is once per level above 1. With three dimensions:

    ()         has the levels (1, 1, 1). It is the *root grid*.
    (1, 1)     has the levels (1, 3, 1). It is a *1-D grid*, because it refines one dimension.
    (0, 0, 2)  has the levels (3, 1, 2).

So `set(grid)` holds the dimensions above level 1, and `Counter(grid)` maps them to their
increments. A *forward neighbor* of a grid is one level finer in one dimension, and a *backward
neighbor* is one level coarser. The *index set* is a set of grids that contains the backward
neighbors of each of its members.
"""

from collections import Counter

import numpy as np

from sgct._base.backend import Floats
from sgct._base.basis import Term, count_term_functions
from sgct._base.transforms import apply_transforms
from sgct._combination.opticom import fit_loo_weights
from sgct._combination.scheme import (
    Grid,
    Knots,
    Scheme,
    compute_classical_coefficients,
    create_nodal_term,
    increment_level,
    iter_backward_neighbors,
)
from sgct._combination.scheme_solver import SchemeResult, SchemeSolver
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._training.ridge_search import NEGLIGIBLE_ERROR
from sgct._training.screening import SCREENING_FUNCTION_COUNT, compute_main_effects, select_largest

# All of these constants are empirical.
# Only the dimensions with the largest main effects get grids. Their number is a base count plus one
# per `_ROWS_PER_SCREENED_DIMENSION` rows, up to a maximum.
_BASE_SCREENED_DIMENSIONS = 10
_ROWS_PER_SCREENED_DIMENSION = 4
_MAX_SCREENED_DIMENSIONS = 200
_GROWTH_FRACTION = 0.25  # the target number of new grids per step, relative to the index set
_MIN_NEW_GRIDS = 6  # the lower bound of that target
_MAX_POINTS_PER_GRID = 2_000
_MAX_POINTS_PER_ROW = 2  # limits the size of a grid on small data sets
_MAX_DIMENSIONS_PER_GRID = 6
_MIN_FULL_GRID_DIMENSIONS = 3
_FULL_GRID_LEVELS = (3, 4, 5)
_MARGIN_EXPONENT = 4  # see `_NestedKnots._select_new_kinks`
_MIN_KINK_DISTANCE = 1e-9


class _NestedKnots:
    """The knots of one dimension at each level. A level never changes once it is created.

    `knots_by_increment[k]` holds the knots of level k + 1. The *kinks* are the knots at which a
    function can change its slope: all but the outer two with a linear boundary, otherwise all.
    """

    def __init__(self, transformed_values: Floats, boundary: str) -> None:
        self._sort_order = transformed_values.argsort()
        self._sorted_values = transformed_values[self._sort_order]
        self._has_linear_boundary = boundary == "linear"
        # With a linear boundary, the first two levels are the constant and the linear function.
        self._kinks = np.empty(0) if self._has_linear_boundary else np.array([0.5])
        self.knots_by_increment: list[Knots] = [(0.5,)]
        if self._has_linear_boundary and self._sorted_values[0] < self._sorted_values[-1]:
            self.knots_by_increment.append((0.25, 0.75))

    def ensure_level(self, increment: int, row_errors: Floats, margin: float) -> bool:
        """Create level `increment` + 1 if it is the next one, and return whether it now exists.

        The new level has the kinks of the previous one and those from `_select_new_kinks`. It is
        not created if no interval can be split, or if an interval would become too short.
        """
        if increment < len(self.knots_by_increment):
            return True
        new_kinks = self._select_new_kinks(row_errors, margin)
        if new_kinks is None:
            return False
        kinks = np.union1d(self._kinks, new_kinks)
        if np.diff([0, *kinks, 1]).min() < _MIN_KINK_DISTANCE:
            return False

        self._kinks = kinks
        knots = [kinks[0] / 2, *kinks, (1 + kinks[-1]) / 2] if self._has_linear_boundary else kinks
        self.knots_by_increment.append(tuple(map(float, knots)))
        return True

    def _select_new_kinks(self, row_errors: Floats, margin: float) -> Floats | None:
        """Return one new kink in each interval with a large error, or None if there is none.

        The intervals lie between the current kinks. An interval's error is the sum of `row_errors`,
        the weighted squared residuals, over its rows. It is large if it is positive and at least
        `margin**_MARGIN_EXPONENT` times the largest error.
        """
        values = self._sorted_values
        edges = np.array([max(values[0], 0), *self._kinks, min(values[-1], 1)])
        edges[[0, -1]] = edges.min(), edges.max()

        # values[starts[i] : ends[i]] lie strictly inside interval i, which needs two to be split.
        starts, ends = values.searchsorted(edges[:-1], "right"), values.searchsorted(edges[1:])
        cumulative_errors = np.concatenate([[0], row_errors[self._sort_order].cumsum()])
        errors_below_edges = cumulative_errors[values.searchsorted(edges)]
        errors_below_edges[-1] = cumulative_errors[-1]
        interval_errors = np.where(ends - starts >= 2, np.diff(errors_below_edges), 0)
        max_error = interval_errors.max()
        if not max_error > 0:
            return None
        # `indicator="surplus"` applies `margin` itself to hierarchical surpluses: the differences
        # between the value at a knot and the interpolant of its neighbors. Squared residuals vary
        # far more between intervals than surpluses do, so the exponent lowers the threshold.
        min_error = margin**_MARGIN_EXPONENT * max_error
        selected = np.flatnonzero((interval_errors >= min_error) & (interval_errors > 0))

        # Split at the value nearest to the midpoint, so that no kink lies in a region without rows.
        midpoints = (edges[selected] + edges[selected + 1]) / 2
        upper_indices = values.searchsorted(midpoints).clip(
            starts[selected] + 1, ends[selected] - 1
        )
        is_lower_nearer = midpoints - values[upper_indices - 1] < values[upper_indices] - midpoints
        return np.asarray(values[upper_indices - is_lower_nearer])


class ResidualRefinement:
    """A dimension-adaptive index set, whose knots adapt to the residuals.

    A grid is *active* until its forward neighbors have been considered, and *refined* afterwards.
    Grids are added but never changed, so the cached solutions of earlier steps stay valid.
    """

    def __init__(self, solver: SchemeSolver, feature_space: FeatureSpace, boundary: str) -> None:
        self._feature_space = feature_space
        self._boundary = boundary
        self._sample = solver.component_solver.data.sample
        self._options = solver.context.untimed_options
        transforms = solver.component_solver.transforms
        self._nested_knots = [
            _NestedKnots(u, boundary)
            for u in apply_transforms(transforms, self._sample.X, self._options)
        ]
        self._index_set: dict[Grid, Term] = {(): self._create_term(())}
        self._refined_grids: set[Grid] = set()
        # Full grids are kept outside the index set, and have a classical coefficient of zero. So
        # they are added only with `opticom="auto"`, which fits a weight to every grid.
        self._full_grids: dict[Grid, Term] = {}
        self._uses_full_grids = solver.config.opticom == "auto"

    def build_scheme(self) -> Scheme:
        """Return the scheme of all grids, including those with a classical coefficient of zero."""
        coefficients = compute_classical_coefficients(self._index_set)
        terms = self._index_set | self._full_grids
        return Scheme(
            list(terms), list(terms.values()), [coefficients.get(grid, 0) for grid in terms]
        )

    def refine(self, result: SchemeResult, margin: float, tol: float) -> bool:
        """Add the forward neighbors of the active grids with the largest gains in `result`.

        Return False if the root mean square residual is at most `tol`, or no neighbor was added.
        `margin` selects the intervals that a new level splits.
        """
        if result.metrics.training_error <= max(tol**2, NEGLIGIBLE_ERROR):
            return False
        residual_rows = self._sample._replace(targets=result.residuals)
        effects = compute_main_effects(self._feature_space, "warp", residual_rows, self._options)
        gains = self._compute_gains(result, effects)
        row_errors = self._sample.row_weights * result.residuals**2

        previous_grid_count = len(self._index_set)
        self._extend_index_set(gains, effects, row_errors, margin)
        if self._uses_full_grids:
            self._add_full_grids(gains, row_errors, margin)
        return len(self._index_set) > previous_grid_count

    def _compute_gains(self, result: SchemeResult, effects: Floats) -> dict[Grid, float]:
        """Return each grid's priority: the increase in leave-one-out error if it were removed.

        A coarse 1-D grid may have no gain although a finer one would. So a 1-D grid also gets its
        dimension's entry of `effects`, in excess of the value that pure noise would give. That
        entry is the *main effect*: the part of the mean squared residual that
        `SCREENING_FUNCTION_COUNT` functions of that dimension alone explain.
        """
        assert result.loo_products is not None
        row_count, grids, gains = len(result.residuals), result.scheme.grids, result.gains
        if gains is None:
            gains = fit_loo_weights(result.loo_products, row_count, grids, self._options).gains
        # A least-squares fit of one function to noise of variance v explains v / row_count of its
        # mean square in expectation. `training_error`, the mean squared residual, estimates v.
        noise_effect = SCREENING_FUNCTION_COUNT * result.metrics.training_error / row_count
        excess_effects = (effects - noise_effect).clip(0)
        priorities = {}
        for grid, gain in zip(grids, gains, strict=True):
            is_one_dimensional = len(set(grid)) == 1  # then grid[0] is its only dimension
            priorities[grid] = gain + (excess_effects[grid[0]] if is_one_dimensional else 0)
        return priorities

    def _extend_index_set(
        self, gains: dict[Grid, float], effects: Floats, row_errors: Floats, margin: float
    ) -> None:
        """Refine the active grids by descending `gains`, until the index set has grown enough.

        Refining a grid adds its admissible forward neighbors. A grid is *admissible* if all its
        backward neighbors are refined.
        """
        grid_count = len(self._index_set)
        target_grid_count = grid_count + max(_MIN_NEW_GRIDS, int(_GROWTH_FRACTION * grid_count))
        active_grids = self._index_set.keys() - self._refined_grids
        for grid in sorted(active_grids, key=lambda grid: (-gains[grid], grid)):
            if len(self._index_set) >= target_grid_count:
                break
            self._refined_grids.add(grid)
            for dimension in self._select_dimensions(grid, effects, len(row_errors)):
                neighbor = increment_level(grid, dimension)
                if self._refined_grids.issuperset(iter_backward_neighbors(neighbor)):
                    self._try_add_grid(self._index_set, neighbor, row_errors, margin)

    def _select_dimensions(self, grid: Grid, effects: Floats, row_count: int) -> list[int]:
        """Return the dimensions in which to look for admissible forward neighbors of `grid`.

        For the root grid, these have the largest main `effects`. Any other grid can have an
        admissible neighbor in dimension j only if the grid `(j,)` is refined.
        """
        if grid:
            return sorted(refined[0] for refined in self._refined_grids if len(refined) == 1)
        screened_count = _BASE_SCREENED_DIMENSIONS + row_count // _ROWS_PER_SCREENED_DIMENSION
        return select_largest(effects, min(screened_count, _MAX_SCREENED_DIMENSIONS))

    def _add_full_grids(self, gains: dict[Grid, float], row_errors: Floats, margin: float) -> None:
        """Add full grids on the dimensions whose grids have the largest total `gains`.

        A *full grid* has the same level in all of these dimensions. If a few dimensions all
        interact, it fits what no sum of coarser fits can. One grid is tried for each of the
        empirical `_FULL_GRID_LEVELS`, and Opticom then weights those that are small enough to add.
        """
        dimension_gains = np.zeros(len(self._nested_knots))
        for grid in sorted(self._index_set.keys() & gains.keys()):
            dimension_gains[list(grid)] += gains[grid]
        dimension_count = min(int(np.count_nonzero(dimension_gains)), _MAX_DIMENSIONS_PER_GRID)
        dimensions = select_largest(dimension_gains, dimension_count)
        if len(dimensions) >= _MIN_FULL_GRID_DIMENSIONS:
            for level in _FULL_GRID_LEVELS:
                # Each dimension is repeated level - 1 times: [0, 2, 5] at level 3 gives the grid
                # (0, 0, 2, 2, 5, 5).
                full_grid = tuple(sorted(dimensions * (level - 1)))
                self._try_add_grid(self._full_grids, full_grid, row_errors, margin)

    def _try_add_grid(
        self, terms: dict[Grid, Term], grid: Grid, row_errors: Floats, margin: float
    ) -> None:
        """Insert `grid` into `terms`, unless it is too large or its levels cannot be created."""
        increments = Counter(grid)
        if len(increments) <= _MAX_DIMENSIONS_PER_GRID and all(
            self._nested_knots[dimension].ensure_level(increment, row_errors, margin)
            for dimension, max_increment in increments.items()
            for increment in range(max_increment + 1)
        ):
            term = self._create_term(grid)
            max_points = min(_MAX_POINTS_PER_GRID, _MAX_POINTS_PER_ROW * len(self._sample.X))
            if count_term_functions(term) <= max_points:
                terms[grid] = term

    def _create_term(self, grid: Grid) -> Term:
        """Return the tensor-product basis of `grid`, whose levels must already have knots.

        With a linear boundary, level 1 is the constant, so only the dimensions in `grid` need an
        axis. With a zero boundary, level 1 is a hat function, so every dimension needs one.
        """
        increments = Counter(grid)
        dimensions = range(len(self._nested_knots)) if self._boundary == "zero" else increments
        knots = [(j, self._nested_knots[j].knots_by_increment[increments[j]]) for j in dimensions]
        return create_nodal_term(knots, self._boundary)
