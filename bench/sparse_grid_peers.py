"""The peer script for sparseSpACE and SG++.

speed.py starts it through peer_process.py, in the interpreter given by --peer-python. It must run
on Python 3.11. The libraries are imported in the fit functions, so that a job loads only its own
library; the warm-up keeps the import out of the measured time.

The rows of X lie in the unit cube, and `settings` are the parameters of the equivalent sgct
estimator.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from peer_process import FittedPeer, Peer, execute_job

# sparseSpACE's codes for sgct's parameters `penalty` and `opticom`.
PENALTY_CODES = {"identity": "I", "gradient": "C"}
OPTICOM_CODES = {"garcke": 1, "least_squares": 2}


def create_regression(X: np.ndarray, y: np.ndarray, settings: dict[str, Any]) -> Any:
    """Return sparseSpACE's regression operation, without its scaling and splitting of the rows."""
    from sparseSpACE.GridOperation import Regression

    penalty = PENALTY_CODES[settings["penalty"]]
    regression = Regression(
        X.copy(), np.zeros_like(y), settings["regularization"], penalty, rangee=(0.05, 0.95)
    )
    for prefix in ("", "training_", "validation_"):
        setattr(regression, f"{prefix}data", X)
        setattr(regression, f"{prefix}target_values", y)
    return regression


def fit_combination(X: np.ndarray, y: np.ndarray, settings: dict[str, Any]) -> FittedPeer:
    """Fit sparseSpACE's regular combination technique, with Opticom if `settings` request it."""
    from sparseSpACE.StandardCombi import StandardCombi

    regression = create_regression(X, y, settings)
    scheme = StandardCombi(np.zeros(X.shape[1]), np.ones(X.shape[1]), regression)
    scheme.perform_operation(1, settings["level"])
    if settings["opticom"]:
        regression.optimize_coefficients(scheme, OPTICOM_CODES[settings["opticom"]])
    return FittedPeer(scheme, scheme.get_total_num_points())


def fit_adaptive_combination(X: np.ndarray, y: np.ndarray, settings: dict[str, Any]) -> FittedPeer:
    """Fit sparseSpACE's spatially adaptive combination technique with `max_steps` refinements."""
    from sparseSpACE.ErrorCalculator import ErrorCalculatorSingleDimVolumeGuided
    from sparseSpACE.Grid import GlobalTrapezoidalGrid
    from sparseSpACE.spatiallyAdaptiveSingleDimension2 import SpatiallyAdaptiveSingleDimensions2

    bounds = np.zeros(X.shape[1]), np.ones(X.shape[1])
    regression = create_regression(X, y, settings)
    regression.grid = GlobalTrapezoidalGrid(*bounds, boundary=False)
    scheme = SpatiallyAdaptiveSingleDimensions2(
        *bounds, operation=regression, margin=settings["margin"], rebalancing=False
    )
    # sparseSpACE has no step limit, but max_evaluations=0 stops it after each solve.
    single_solve = {"tol": 0, "max_evaluations": 0}
    indicator = ErrorCalculatorSingleDimVolumeGuided()
    scheme.performSpatiallyAdaptiv(1, 2, indicator, print_output=False, **single_solve)
    for _ in range(settings["max_steps"]):
        scheme.refine()
        scheme.continue_adaptive_refinement(**single_solve)
    return FittedPeer(scheme, scheme.get_total_num_points())


def fit_sparse_grid(X: np.ndarray, y: np.ndarray, settings: dict[str, Any]) -> FittedPeer:
    """Fit a regular SG++ grid by conjugate gradients on its streaming operation.

    That is the fastest way to fit this model with SG++.
    """
    import pysgpp

    grid = pysgpp.Grid.createModLinearGrid(X.shape[1])
    grid.getGenerator().regular(settings["level"])
    point_count = grid.getSize()
    streaming = pysgpp.OperationMultipleEvalConfiguration(
        pysgpp.OperationMultipleEvalType_STREAMING, pysgpp.OperationMultipleEvalSubType_DEFAULT
    )

    def apply_operation(method: Any, vector: np.ndarray, result_size: int) -> np.ndarray:
        result = pysgpp.DataVector(result_size)
        method(pysgpp.DataVector(vector), result)
        return np.array(result.array()[:result_size])  # SG++ pads the rows to whole blocks

    def create_design_matrix(rows: np.ndarray) -> LinearOperator:
        matrix = pysgpp.DataMatrix(rows)
        operation = pysgpp.createOperationMultipleEval(grid, matrix, streaming)
        operation.keep_alive = matrix  # SG++ stores only a C++ reference
        return LinearOperator(
            (len(rows), point_count),
            matvec=lambda weights: apply_operation(operation.mult, weights, len(rows)),
            rmatvec=lambda values: apply_operation(operation.multTranspose, values, point_count),
            dtype=float,
        )

    design = create_design_matrix(X)
    ridge = len(X) * settings["regularization"]
    normal_matrix = LinearOperator(
        (point_count, point_count), lambda v: design.rmatvec(design @ v) + ridge * v, dtype=float
    )
    weights, _ = cg(normal_matrix, design.rmatvec(y), rtol=1e-4, maxiter=500)
    return FittedPeer(lambda rows: create_design_matrix(rows) @ weights, point_count)


def warm_up_fit(
    fit: Callable[..., FittedPeer], X: np.ndarray, y: np.ndarray, settings: dict[str, Any]
) -> None:
    """Call `fit` with the first 100 rows and a minimal grid."""
    fit(X[:100], y[:100], settings | {"level": 2, "max_steps": 1})


# Each peer has the name of the equivalent sgct estimator.
PEERS = {
    name: Peer(fit, partial(warm_up_fit, fit))
    for name, fit in [
        ("CombinationRegressor", fit_combination),
        ("AdaptiveCombinationRegressor", fit_adaptive_combination),
        ("SparseGridRegressor", fit_sparse_grid),
    ]
}

if __name__ == "__main__":
    execute_job(PEERS)
