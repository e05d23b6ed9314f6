"""Dense reference implementations of the combination technique, which share no code with sgct.

A grid is a tuple of knot tuples, one per dimension. A scheme is a list of (grid, coefficient).
"""

import itertools
import math
from functools import reduce

import numpy as np
from scipy.interpolate import make_interp_spline

BOUNDARIES = ["zero", "linear"]
# With these parameters, an estimator neither scales X nor centers y.
NO_PREPROCESSING = dict(scaling=None, fit_intercept=False)


def generate_data(row_count, dimension_count, seed=0, noise=0.05):
    """Return uniform X in the unit cube and y, an anisotropic Gaussian peak plus a linear term.

    `noise` is the standard deviation of the normal noise in y.
    """
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, dimension_count))
    peak = np.exp(-((X - 0.7) ** 2) @ np.geomspace(40, 4, dimension_count))
    return X, 3 * peak + X[:, -1] + rng.normal(0, noise, row_count)


def generate_queries(dimension_count):
    """Return 200 uniform points in the unit cube, followed by two opposite corners."""
    interior = np.random.default_rng(99).random((200, dimension_count))
    return np.vstack([interior, np.zeros(dimension_count), np.ones(dimension_count)])


def generate_weights(row_count):
    return np.random.default_rng(98).uniform(0.2, 5, row_count)


def normalize_weights(weights, row_count):
    """Return row weights that sum to 1, and are uniform if `weights` is None."""
    return np.full(row_count, 1 / row_count) if weights is None else weights / weights.sum()


def evaluate_hats(knots, boundary, x, derivative_order=0):
    """Return the 1-D nodal basis or its derivative at `x`, of shape (len(x), len(knots))."""
    nodal_values = np.eye(len(knots))
    if boundary == "zero":
        knots, nodal_values = (0, *knots, 1), np.pad(nodal_values, [(1, 1), (0, 0)])
    elif len(knots) == 1:
        knots, nodal_values = (0, 1), np.ones((2, 1))
    return make_interp_spline(knots, nodal_values, k=1)(x, derivative_order)


def compute_rowwise_kronecker(matrices):
    """Return the matrix whose row i is the Kronecker product of row i of all `matrices`."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), matrices)


def build_design_matrix(grid, boundary, X, derivative_dimension=None):
    """Return the basis of `grid` at X, or its partial derivative, of shape (rows, points)."""
    return compute_rowwise_kronecker(
        [
            evaluate_hats(knots, boundary, X[:, j], int(j == derivative_dimension))
            for j, knots in enumerate(grid)
        ]
    )


def build_gauss_rule(knots):
    """Return quadrature nodes and weights on [0, 1] that are exact for cubics between `knots`."""
    edges = np.union1d(knots, [0, 1])
    half_widths = np.diff(edges)[:, None] / 2
    nodes = edges[:-1, None] + half_widths * (1 + np.array([-1, 1]) / math.sqrt(3))
    return nodes.ravel(), half_widths.repeat(2)


def build_gradient_matrix(grid, boundary):
    """Return C, the L2 inner products of the basis functions' gradients, by 1-D quadrature."""

    def integrate_products(knots, derivative_order):
        nodes, weights = build_gauss_rule(knots)
        values = evaluate_hats(knots, boundary, nodes, derivative_order)
        return values.T * weights @ values

    return sum(
        reduce(np.kron, [integrate_products(knots, int(j == k)) for j, knots in enumerate(grid)])
        for k in range(len(grid))
    )


def count_points(grid):
    return math.prod(map(len, grid))


def build_penalty_matrix(grid, boundary, penalty):
    if penalty == "gradient":
        return build_gradient_matrix(grid, boundary)
    return np.eye(count_points(grid))


def solve_ridge(B, y, penalty_matrix, weights=None):
    """Solve (B'WB + penalty_matrix) c = B'Wy, where W holds the normalized `weights`.

    If `penalty_matrix` is zero, return the minimum-norm least-squares solution.
    """
    weights = normalize_weights(weights, len(y))
    if not penalty_matrix.any():
        sqrt_weights = np.sqrt(weights)
        return np.linalg.lstsq(B * sqrt_weights[:, None], y * sqrt_weights, rcond=1e-10)[0]
    return np.linalg.solve(B.T * weights @ B + penalty_matrix, B.T * weights @ y)


class Combination:
    """Fits each grid of `scheme` to (X, y) independently. `solutions` holds the nodal values."""

    def __init__(self, scheme, X, y, *, boundary, penalty, regularization, weights=None):
        self.grids = [grid for grid, _ in scheme]
        self.classical_coefficients = np.array([coefficient for _, coefficient in scheme], float)
        self.boundary = boundary
        self.solutions = [
            solve_ridge(
                build_design_matrix(grid, boundary, X),
                y,
                regularization * build_penalty_matrix(grid, boundary, penalty),
                weights,
            )
            for grid in self.grids
        ]

    def predict_components(self, X, derivative_dimension=None):
        """Return F, the grids' values at X, or its partial derivative, of shape (rows, grids)."""
        return np.column_stack(
            [
                build_design_matrix(grid, self.boundary, X, derivative_dimension) @ solution
                for grid, solution in zip(self.grids, self.solutions, strict=True)
            ]
        )

    def predict(self, X):
        return self.predict_components(X) @ self.classical_coefficients

    def compute_gradient_products(self):
        """Return H, the L2 inner products of the fitted grids' gradients, by full quadrature."""
        rules = [build_gauss_rule(np.concatenate(knots)) for knots in zip(*self.grids, strict=True)]
        X = np.array(list(itertools.product(*[nodes for nodes, _ in rules])))
        weights = reduce(np.kron, [weights for _, weights in rules])
        derivatives = [self.predict_components(X, dimension) for dimension in range(len(rules))]
        return sum(derivative.T * weights @ derivative for derivative in derivatives)


def compute_regular_coefficients(dimension_count, level, min_level=1):
    """Return {level vector: classical coefficient} of a regular scheme, by the closed formula."""
    max_level_sum = level + (dimension_count - 1) * min_level
    return {
        levels: (-1) ** q * math.comb(dimension_count - 1, q)
        for levels in itertools.product(range(min_level, level + 1), repeat=dimension_count)
        if 0 <= (q := max_level_sum - sum(levels)) < dimension_count
    }


def build_regular_grid(levels):
    return tuple(tuple(np.arange(1, 2**level) / 2**level) for level in levels)


def build_regular_scheme(dimension_count, level, min_level=1):
    coefficients = compute_regular_coefficients(dimension_count, level, min_level)
    return [(build_regular_grid(levels), value) for levels, value in coefficients.items()]


class SurplusRefinement:
    """The spatially adaptive scheme of Michallik's thesis.

    `point_levels[dimension]` is the dictionary {point: level}, including the endpoints 0 and 1.
    """

    def __init__(self, dimension_count):
        self.dimension_count = dimension_count
        self.point_levels = [{0: 0, 0.25: 2, 0.5: 1, 0.75: 2, 1: 0} for _ in range(dimension_count)]

    def get_max_level(self, dimension):
        return max(self.point_levels[dimension].values())

    def compute_interval_levels(self, dimension):
        """Return {(start, end): level} for the intervals between adjacent points."""
        levels = self.point_levels[dimension]
        return {
            (start, end): max(levels[start], levels[end])
            for start, end in itertools.pairwise(sorted(levels))
        }

    def compute_coefficients(self):
        """Return {level vector: classical coefficient} for the nonzero coefficients."""
        dimension_count = self.dimension_count
        max_levels = np.array([self.get_max_level(j) for j in range(dimension_count)])

        def is_old(levels):
            max_level_sum = max_levels.max() + dimension_count - 1
            return levels.sum() < max_level_sum and (levels < max_levels).all()

        def is_admissible(levels):
            backward_neighbors = levels - np.eye(dimension_count, dtype=int)
            return all(is_old(neighbor) for neighbor in backward_neighbors if neighbor.min() >= 1)

        all_levels = itertools.product(range(1, max_levels.max() + 1), repeat=dimension_count)
        index_set = set(filter(is_admissible, all_levels))
        offsets = np.array(list(itertools.product([0, 1], repeat=dimension_count)))
        coefficients = {
            levels: sum(
                (-1) ** offset.sum() for offset in offsets if tuple(levels + offset) in index_set
            )
            for levels in sorted(index_set)
        }
        return {levels: value for levels, value in coefficients.items() if value}

    def compute_knots(self, dimension, grid_level):
        """Return the interior points that a grid with `grid_level` in `dimension` keeps."""
        levels, max_level = self.point_levels[dimension], self.get_max_level(dimension)
        max_coarsenings = [
            self.get_max_level(j) - min(self.compute_interval_levels(j).values())
            for j in range(self.dimension_count)
        ]

        def is_knot(point):
            subtree = [other for other in levels if abs(other - point) < 2.0 ** -levels[point]]
            subtree_max_level = max(levels[other] for other in subtree)
            level_deficit = max_level - subtree_max_level
            assignments = [
                j
                for round_index in range(2 * level_deficit)
                for j in range(self.dimension_count)
                if max_coarsenings[j] >= level_deficit - round_index
            ]
            level_limit = grid_level - assignments[:level_deficit].count(dimension)
            if grid_level < max_level:
                level_limit = min(level_limit, subtree_max_level - 1)
            return levels[point] <= max(1, level_limit)

        return tuple(filter(is_knot, sorted(levels)[1:-1]))

    def build_scheme(self):
        return [
            (tuple(self.compute_knots(j, level) for j, level in enumerate(levels)), coefficient)
            for levels, coefficient in self.compute_coefficients().items()
        ]

    def compute_interval_errors(self, combination):
        """Return {(dimension, start, end): error indicator} for the fitted `combination`."""
        signed_errors = {
            (dimension, *interval): 0.0
            for dimension in range(self.dimension_count)
            for interval in self.compute_interval_levels(dimension)
        }
        for grid, coefficient, solution in zip(
            combination.grids,
            combination.classical_coefficients,
            combination.solutions,
            strict=True,
        ):
            volumes = self.iter_surplus_volumes(grid, solution, combination.boundary)
            for dimension, lower, upper, volume in volumes:
                intervals = [
                    (start, end)
                    for start, end in self.compute_interval_levels(dimension)
                    if lower <= start and end <= upper
                ]
                error = coefficient * volume / len(intervals) ** 2
                for start, end in intervals:
                    signed_errors[dimension, start, end] += error
        return {interval: abs(error) for interval, error in signed_errors.items()}

    def iter_surplus_volumes(self, grid, solution, boundary):
        """Yield (dimension, lower neighbor, upper neighbor, surplus volume) for each leaf knot."""
        hat_integrals = []
        for knots in grid:
            nodes, weights = build_gauss_rule(knots)
            hat_integrals.append(abs(weights @ evaluate_hats(knots, boundary, nodes)))
        nodal_values = solution.reshape(list(map(len, grid)))
        for dimension, knots in enumerate(grid):
            values = np.moveaxis(nodal_values, dimension, 0).reshape(len(knots), -1)
            other_integrals = hat_integrals[:dimension] + hat_integrals[dimension + 1 :]
            quadrature_weights = reduce(np.kron, other_integrals, np.ones(1))
            levels = self.point_levels[dimension]
            for index, knot in enumerate(knots):
                lower, _, upper = (0, *knots, 1)[index : index + 3]
                if levels[knot] > max(1, levels[lower], levels[upper]):
                    other_hats = evaluate_hats(knots[:index] + knots[index + 1 :], boundary, knot)
                    surplus = values[index] - other_hats @ np.delete(values, index, axis=0)
                    volume = (upper - lower) * (abs(surplus) @ quadrature_weights)
                    yield dimension, lower, upper, volume

    def refine(self, combination, margin):
        """Bisect each interval whose error is at least `margin` times the largest."""
        errors = self.compute_interval_errors(combination)
        for (dimension, start, end), error in errors.items():
            if error >= margin * max(errors.values()):
                level = self.compute_interval_levels(dimension)[start, end] + 1
                self.point_levels[dimension][(start + end) / 2] = level


def fit_surplus_steps(X, y, step_count, margin=0.7, **parameters):
    """Return the `Combination` of the initial scheme and of each of `step_count` refinements.

    Each also has the attributes `levels` (its level vectors) and `error_sum` (over its intervals).
    """
    refinement, combinations = SurplusRefinement(X.shape[1]), []
    for _ in range(step_count + 1):
        combination = Combination(refinement.build_scheme(), X, y, **parameters)
        combination.levels = list(refinement.compute_coefficients())
        combination.error_sum = sum(refinement.compute_interval_errors(combination).values())
        combinations.append(combination)
        refinement.refine(combination, margin)
    return combinations


def get_history_column(model, key):
    """Return the value of `key` in each entry of `model.history_`, as an array."""
    return np.array([entry[key] for entry in model.history_])


def get_coefficients_by_level(model):
    """Return {level vector: weight} for the component grids of a fitted estimator."""
    levels = map(tuple, model.levels_.tolist())
    return dict(zip(levels, model.combination_coefficients_, strict=True))


def assert_close(actual, expected, tolerance=1e-9):
    """Assert equality up to the absolute `tolerance`. Any NaN fails."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)
