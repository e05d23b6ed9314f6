"""A polynomial of a few linear combinations of the columns, fitted by least squares."""

from functools import cache
from itertools import product

import numpy as np

from sgct._base.backend import Floats, Integers, RowBatch

_DEGREES = {1: 7, 2: 5, 3: 4, 4: 3}  # by the number of directions
MAX_DIRECTIONS = len(_DEGREES)
_MAX_ITERATIONS = 8
_TANH_WIDTH = 1.5  # empirical; in units of two standard deviations of a linear combination


class RidgeFunction:
    """The weighted least-squares polynomial in tanh(rows.X @ directions / scale).

    The tanh lets a polynomial of low degree follow a target that saturates.
    """

    def __init__(self, rows: RowBatch, directions: Floats) -> None:
        """`directions` has orthonormal columns, one per linear combination."""
        self.directions, self._rows = directions, rows
        self._root_weights = np.sqrt(rows.row_weights)
        projected = rows.X @ directions
        self._scales = 2 * projected.std(axis=0).clip(1e-9)
        self._variables = np.tanh(projected / self._scales / _TANH_WIDTH)
        self._exponents = _list_exponents(directions.shape[1])
        powers = np.polynomial.polynomial.polyvander(self._variables.T, self._exponents.max())
        self._powers = powers.swapaxes(1, 2)  # (directions, degree + 1, rows)

        # The design, targets and residuals are multiplied by the square roots of the weights.
        self._design = self._evaluate_monomials(self._exponents) * self._root_weights
        targets = rows.targets * self._root_weights
        self._coefficients = _solve_least_squares(self._design, targets)
        self._residuals = targets - self._coefficients @ self._design
        parameter_count = len(self._exponents) + directions.size
        residual_fraction = max(1 - parameter_count / len(targets), 0.05)
        # The generalized cross-validation estimate of the mean squared error.
        self.error = float(np.mean(self._residuals**2)) / residual_fraction**2

    def optimize_directions(self) -> RidgeFunction:
        """Take Gauss-Newton steps in the directions and the coefficients, while they gain 2%.

        `scipy.optimize.least_squares` factorizes the tall Jacobian itself instead of its Gram
        matrix, which makes a whole fit on 60 to 100 columns take 40 to 50% longer.
        """
        best, X = self, self._rows.X
        for _ in range(_MAX_ITERATIONS):
            jacobian = (best._compute_slopes()[:, None] * X.T).reshape(-1, len(X))
            step = _solve_least_squares(
                np.vstack([jacobian, best._design]), best._residuals, damping=1e-4
            )
            change = step[: len(jacobian)].reshape(-1, X.shape[1]).T
            # Backtracking: the shorter step is evaluated only if the full step does not lower the
            # error.
            trials = (self._refit(best.directions + size * change) for size in (1, 0.3))
            improved = next((trial for trial in trials if trial.error < best.error), None)
            if improved is None or improved.error > 0.98 * best.error:
                return improved or best
            best = improved
        return best

    def add_direction(self, suggestions: Floats) -> RidgeFunction:
        """Add the best direction among the columns of `suggestions` and a few from the residuals.

        The latter are leading singular vectors of the residuals' first and second moments with X.
        """
        X, variables = self._rows.X, self._variables
        weighted = X.T * (self._residuals * self._root_weights)
        first_moments = weighted @ np.column_stack([np.ones(len(X)), variables, variables**2])
        linear = np.linalg.svd(first_moments, full_matrices=False)[0][:, :1]
        quadratic = np.linalg.svd(weighted @ X)[0][:, :2]
        candidates = np.column_stack([suggestions, linear, quadratic])
        # Orthogonalize against the current directions, and drop candidates that are almost in their
        # span.
        candidates -= self.directions @ (self.directions.T @ candidates)
        candidates = candidates[:, np.linalg.norm(candidates, axis=0) > 0.1]
        trials = [self._refit(np.column_stack([self.directions, new])) for new in candidates.T]
        return min(trials, key=lambda trial: trial.error, default=self)

    def _refit(self, directions: Floats) -> RidgeFunction:
        return RidgeFunction(self._rows, np.linalg.qr(directions)[0])

    def _evaluate_monomials(self, exponents: Integers) -> Floats:
        """Return shape (monomials, rows), for `exponents` of shape (monomials, directions)."""
        values = self._powers[0][exponents[:, 0]]
        for powers, column in zip(self._powers[1:], exponents.T[1:], strict=True):
            values *= powers[column]
        return np.asarray(values)

    def _compute_slopes(self) -> Floats:
        """Return the weighted derivatives by each linear combination: (directions, rows)."""
        unit_vectors = np.eye(self.directions.shape[1], dtype=np.int64)
        polynomial_slopes = [
            (self._coefficients * exponents)
            @ self._evaluate_monomials((self._exponents - unit_vector).clip(0))
            for exponents, unit_vector in zip(self._exponents.T, unit_vectors, strict=True)
        ]
        tanh_slopes = (1 - self._variables**2) / self._scales / _TANH_WIDTH
        return np.asarray(polynomial_slopes * tanh_slopes.T * self._root_weights)


@cache
def _list_exponents(variable_count: int) -> Integers:
    """Return the exponents of all monomials up to the total degree, one monomial per row."""
    degree = _DEGREES[variable_count]
    all_exponents = product(range(degree + 1), repeat=variable_count)
    return np.array([exponents for exponents in all_exponents if sum(exponents) <= degree])


def _solve_least_squares(design: Floats, targets: Floats, damping: float = 1e-10) -> Floats:
    """Solve the damped normal equations. `design` has the shape (unknowns, rows)."""
    gram = design @ design.T
    diagonal = gram.diagonal()
    gram[np.diag_indices(len(gram))] += damping * diagonal + 1e-12 * diagonal.mean() + 1e-300
    return np.asarray(np.linalg.solve(gram, design @ targets))
