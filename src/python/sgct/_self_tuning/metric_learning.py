"""Learns a scale per coordinate, such that neighboring rows have similar residuals.

The scales minimize the leave-one-out error of a kernel smoother over each row's nearest neighbors.

A coordinate is a transformed feature. The distance is Euclidean in the scaled coordinates, and two
different categories differ by 1. Each round finds the neighbors of some query rows under the
current scales, and then optimizes the scales for those neighbors. The constants are empirical.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from sgct._base.backend import ExecutionOptions, Floats, RowBatch, core

QUERY_COUNT = 2_000  # the rows that are predicted in each round
_NEIGHBOR_COUNT = 24
_ROUND_COUNT = 4  # of neighbor searches
_MAX_ITERATIONS = 8  # of L-BFGS, per round
_INITIAL_SHRINKAGE = 0.3
_MAX_LOG_STEP = 2.0  # of a parameter in the first round


class Metric(NamedTuple):
    scales: Floats  # per coordinate; the median distance to the eighth neighbor is 1
    unexplained_fraction: float  # of the residuals' mean square, after the smoother
    intrinsic_dimension: float  # the exponent by which the neighbor count grows with the distance


def learn_metric(
    rows: RowBatch,
    is_category: NDArray[np.bool_],
    initial_scales: Floats,
    min_gain: float,
    options: ExecutionOptions,
) -> Metric | None:
    """Return the metric, or None if neighbors explain less than `min_gain` of the residuals.

    `rows` are in random order, with the coordinates as X and the residuals as targets.
    """
    weights = (rows.row_weights / rows.row_weights.mean()).astype(np.float32)
    residual_scale = rows.compute_mean_square(rows.targets) ** 0.5 or 1
    residuals = (rows.targets / residual_scale).astype(np.float32)
    X, query_count = rows.X.astype(np.float32), min(QUERY_COUNT, len(weights))
    # The logarithms of the scales and, last, of the smoother's shrinkage.
    parameters = prior_means = np.log(np.append(initial_scales, _INITIAL_SHRINKAGE))
    gains = []
    for round_index in range(_ROUND_COUNT):
        # Each round predicts other rows, as far as there are enough.
        shift = round_index * query_count % len(X)
        shifted, scales = np.roll(X, -shift, axis=0), np.exp(parameters[:-1])
        neighbors = core.find_nearest_rows(
            RowBatch(shifted), scales, is_category.tolist(), query_count, _NEIGHBOR_COUNT, options
        )
        squares = (shifted[neighbors] - shifted[:query_count, None]) ** 2
        squares[..., is_category] = squares[..., is_category] > 0
        if round_index == 0:  # put the fourth neighbor at the distance 2
            log_factor = -np.log(_compute_neighbor_distance(squares, initial_scales, rank=3) / 2)
            parameters = prior_means = prior_means + np.append(np.full(len(scales), log_factor), 0)
        queries, neighbors = (np.arange(query_count) + shift) % len(X), (neighbors + shift) % len(X)
        smoother = _KernelSmoother(
            squares, residuals[neighbors], weights[neighbors], residuals[queries], weights[queries]
        )
        # The neighbors are valid only near the current scales, which limits the step.
        max_step = _MAX_LOG_STEP * (1 - round_index / _ROUND_COUNT)
        parameters, unexplained = smoother.optimize(parameters, prior_means, max_step)
        gains.append(1 - unexplained)
        # Stop early unless the gain reaches a threshold that rises linearly to `min_gain`.
        if max(gains) < min_gain * (1 + round_index) / _ROUND_COUNT:
            return None

    scales, gain = np.exp(parameters[:-1]), float(np.mean(gains[-2:]))
    if gain < min_gain:
        return None
    eighth_distance = _compute_neighbor_distance(squares, scales, rank=7)
    last_distance = _compute_neighbor_distance(squares, scales, rank=_NEIGHBOR_COUNT - 1)
    # In d dimensions, the number of neighbors within a distance r is proportional to r^d.
    dimension = np.log(_NEIGHBOR_COUNT / 8) / np.log(max(last_distance / eighth_distance, 1.05))
    return Metric(scales / eighth_distance, 1 - gain, max(dimension, 1))


def _compute_neighbor_distance(squares: NDArray[np.float32], scales: Floats, rank: int) -> float:
    """Return the median distance of the neighbor of this zero-based `rank`.

    Among exact ties that would be zero, so it is at least the 10th percentile of positive ones.
    """
    distances = np.sqrt(np.sort(squares @ (scales**2).astype(np.float32), axis=1))
    positive = distances[distances > 0]
    lower_bound = np.quantile(positive, 0.1) if len(positive) else 0.1
    return float(max(np.median(distances[:, rank]), lower_bound))


class _KernelSmoother(NamedTuple):
    """Predicts sum(k * r) / (sum(k) + shrinkage) over neighbors, k = weight * exp(-distance)."""

    squares: NDArray[np.float32]  # (queries, neighbors, coordinates): squared differences
    neighbor_residuals: NDArray[np.float32]  # (queries, neighbors)
    neighbor_weights: NDArray[np.float32]
    query_residuals: NDArray[np.float32]  # (queries,)
    query_weights: NDArray[np.float32]

    def optimize(
        self, initial: Floats, prior_means: Floats, max_step: float
    ) -> tuple[Floats, float]:
        """Return the log parameters of highest posterior density, and their unexplained fraction.

        Their prior is normal with unit variance, and their likelihood that of normal errors. Each
        stays within `max_step` of its `initial` value.
        """

        def compute_objective(parameters: Floats) -> tuple[float, Floats]:
            unexplained, gradient = self._evaluate(np.exp(parameters).astype(np.float32))
            deviations = parameters - prior_means
            objective = len(self.query_residuals) * math.log(unexplained) + deviations @ deviations
            return objective / 2, gradient + deviations

        limits = {"maxiter": _MAX_ITERATIONS, "maxfun": _MAX_ITERATIONS + 2}
        solution = minimize(
            compute_objective,
            initial,
            jac=True,
            bounds=np.column_stack([initial - max_step, initial + max_step]),
            options=limits,
        )
        return solution.x, self._evaluate(np.exp(solution.x).astype(np.float32))[0]

    def _evaluate(self, parameters: NDArray[np.float32]) -> tuple[float, Floats]:
        """Return the unexplained fraction, and the gradient of the negative log likelihood.

        `parameters` are the scales and the shrinkage. The gradient is by their logarithms.
        """
        scales, shrinkage = parameters[:-1], parameters[-1]
        squares = self.squares.reshape(-1, len(scales))
        distances = np.sqrt(squares @ scales**2 + 1e-9).reshape(self.neighbor_weights.shape)
        kernel = self.neighbor_weights * np.exp(-distances.clip(max=50))
        denominators = kernel.sum(axis=1) + shrinkage
        predicted = (kernel * self.neighbor_residuals).sum(axis=1) / denominators
        errors = predicted - self.query_residuals

        query_terms = self.query_weights * errors / denominators
        differences = predicted[:, None] - self.neighbor_residuals
        pair_terms = query_terms[:, None] * differences * kernel / distances
        scale_gradient = pair_terms.ravel() @ squares * scales**2
        gradient = np.append(scale_gradient, -shrinkage * (query_terms @ predicted))
        squared_error = float(self.query_weights @ errors**2) + 1e-30
        null_error = float(self.query_weights @ self.query_residuals**2) + 1e-30
        return squared_error / null_error, gradient * len(errors) / squared_error
