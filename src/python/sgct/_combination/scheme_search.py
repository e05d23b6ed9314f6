"""The searches for a scheme: over regular levels, and by spatially adaptive refinement.

A *scheme* is a set of component grids, and its *points* are the basis functions of all its grids.
The *regular* scheme of `level` has uniform grids with up to `level - min_level` *increments*, that
is levels above `min_level`, summed over the dimensions.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from sgct._base.size_limits import (
    MAX_GRID_COLUMNS,
    MAX_GRID_POINTS,
    MAX_GRIDS,
    MAX_OPTICOM_GRIDS,
    check_limit,
)
from sgct._combination.refine_residual import ResidualRefinement
from sgct._combination.refine_surplus import SurplusRefinement
from sgct._combination.scheme import Scheme, build_regular_scheme, compute_regular_scheme_size
from sgct._combination.scheme_solver import SchemeResult, SchemeSolver
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._training.budget import Budget
from sgct._training.ridge_search import INITIAL_REGULARIZATION
from sgct._training.screening import compute_main_effects, select_largest

# The default limits on a scheme. It also has at most `_EXTRA_GRIDS` more grids than rows.
_EXTRA_GRIDS = 30
_MAX_REGULAR_GRIDS, _MAX_REGULAR_POINTS, _REGULAR_POINTS_PER_ROW = 1_400, 150_000, 40
_MAX_ADAPTIVE_GRIDS, _MAX_ADAPTIVE_POINTS, _ADAPTIVE_POINTS_PER_ROW = 1_200, 200_000, 100
# The regular search stops if the limits allow the next level in fewer dimensions than this.
_MIN_REFINED_DIMENSIONS = 12
# The regularization is tuned again once the point count has grown by this factor.
_RETUNING_GROWTH = 3


class SchemeSearch(Protocol):
    """A sequence of growing schemes, of which `run_refinement` keeps one."""

    @property
    def max_stalled_steps(self) -> int:
        """The number of steps without improvement after which the search may stop."""

    def count_initial_points(self, dimension_count: int) -> int:
        """Return the points that `max_points` must leave for the first scheme."""

    def iterate_results(
        self, solver: SchemeSolver, feature_space: FeatureSpace, budget: Budget
    ) -> Iterator[SchemeResult]:
        """Yield each scheme's solution. Record the stop reason if a size limit ends the search."""


@dataclass(frozen=True)
class RegularSearch:
    """The regular scheme of `level`, or the schemes of increasing levels if `level` is None."""

    level: int | None
    min_level: int
    boundary: str

    max_stalled_steps = 3

    def check_size(self, dimension_count: int) -> None:
        """Raise if the first scheme exceeds a size limit."""
        level, min_level = self.level or self.min_level, self.min_level
        if level < min_level:
            raise ValueError(f"min_level={min_level} must not exceed level={level}.")
        subject = f"level={level} with min_level={min_level} in {dimension_count} dimensions"
        remedy = "Lower level or min_level."
        axis_count = dimension_count if min_level > 1 else min(dimension_count, level - 1)
        unit = "columns above level 1 in one grid"
        check_limit(subject, axis_count, unit, MAX_GRID_COLUMNS, remedy)
        grid_count, point_count = compute_regular_scheme_size(dimension_count, level, min_level)
        check_limit(subject, point_count, "grid points", MAX_GRID_POINTS, remedy)
        check_limit(subject, grid_count, "component grids", MAX_GRIDS, remedy)

    def count_initial_points(self, dimension_count: int) -> int:
        return 0  # `CombinationRegressor` has no `max_points`

    def iterate_results(
        self, solver: SchemeSolver, feature_space: FeatureSpace, budget: Budget
    ) -> Iterator[SchemeResult]:
        if len(feature_space) > solver.component_solver.data.column_count:
            # Derived features add dimensions, and the estimator has checked only the column count.
            self.check_size(len(feature_space))
        regularization = INITIAL_REGULARIZATION
        for scheme in self._iterate_schemes(solver, feature_space):
            result = solver.fit(scheme, regularization)
            regularization = result.regularization
            yield result

    def _iterate_schemes(
        self, solver: SchemeSolver, feature_space: FeatureSpace
    ) -> Iterator[Scheme]:
        """Yield the scheme of `level`, or one scheme per level within the default size limits."""
        dimension_count, min_level = len(feature_space), self.min_level
        if self.level is not None:
            yield build_regular_scheme(dimension_count, self.level, min_level, self.boundary)
            return
        sample = solver.component_solver.data.sample
        # A level beyond one knot per distinct value adds nothing.
        max_increments = [
            math.ceil(math.log2(n + 1)) - min_level for n in feature_space.distinct_counts
        ]
        effects = compute_main_effects(feature_space, "warp", sample, solver.context.options)
        for level in range(min_level, min_level + sum(n for n in max_increments if n > 0) + 1):
            # If refining all dimensions exceeds the limits, refine only the dimensions with the
            # largest main effects. Their count decreases in steps of about 5%.
            refined_count = dimension_count
            while refined_count and not self._is_affordable(refined_count, level, len(sample.X)):
                refined_count -= 1 + refined_count // 20
            if refined_count < min(dimension_count, _MIN_REFINED_DIMENSIONS) and level > min_level:
                solver.context.record_stop("budget")
                return
            refined = set(select_largest(effects, refined_count))
            limits = [n if index in refined else 0 for index, n in enumerate(max_increments)]
            yield build_regular_scheme(dimension_count, level, min_level, self.boundary, limits)

    def _is_affordable(self, dimension_count: int, level: int, row_count: int) -> bool:
        grid_count, point_count = compute_regular_scheme_size(
            dimension_count, level, self.min_level
        )
        max_points = min(_MAX_REGULAR_POINTS, _REGULAR_POINTS_PER_ROW * row_count)
        max_grids = min(_MAX_REGULAR_GRIDS, _EXTRA_GRIDS + row_count)
        return grid_count <= max_grids and point_count <= max_points


@dataclass(frozen=True)
class AdaptiveSearch:
    """Spatially adaptive refinement, with the parameters of `AdaptiveCombinationRegressor`."""

    indicator: str
    margin: float
    tol: float
    boundary: str

    max_stalled_steps = 6

    def count_initial_points(self, dimension_count: int) -> int:
        # The surplus indicator starts from the regular scheme of level 2.
        return 3 * dimension_count + 1 if self.indicator == "surplus" else 1

    def iterate_results(
        self, solver: SchemeSolver, feature_space: FeatureSpace, budget: Budget
    ) -> Iterator[SchemeResult]:
        data = solver.component_solver.data
        max_points = min(_MAX_ADAPTIVE_POINTS, _ADAPTIVE_POINTS_PER_ROW * data.sample_size)
        max_grids = min(_MAX_ADAPTIVE_GRIDS, _EXTRA_GRIDS + data.sample_size)
        # Without early stopping, max_points or max_steps replaces the default limits.
        if budget.has_stopping_limit:
            max_points, max_grids = MAX_GRID_POINTS, MAX_OPTICOM_GRIDS
        refinement = (
            SurplusRefinement(len(feature_space), self.boundary)
            if self.indicator == "surplus"
            else ResidualRefinement(solver, feature_space, self.boundary)
        )
        scheme = refinement.build_scheme()
        subject = f"The first scheme of indicator={self.indicator!r}"
        check_limit(subject, scheme.point_count, "points", budget.max_points, "Raise max_points.")

        regularization, tuned_point_count = INITIAL_REGULARIZATION, 0
        while True:
            # `fit` may tune the regularization, which solves every grid again. Between such steps,
            # `solve` keeps the regularization and reuses the cached grids.
            if scheme.point_count >= _RETUNING_GROWTH * tuned_point_count:
                result, tuned_point_count = solver.fit(scheme, regularization), scheme.point_count
            else:
                result = solver.add_residuals(solver.solve(scheme, regularization))
            regularization = result.regularization
            solver.enable_value_cache(regularization)
            yield result
            if not refinement.refine(result, self.margin, self.tol / data.loss.scale):
                return
            scheme = refinement.build_scheme()
            exceeds_default = scheme.point_count > max_points or len(scheme.grids) > max_grids
            if exceeds_default or scheme.point_count > budget.max_points:
                solver.context.record_stop("budget" if exceeds_default else "max_points")
                return
