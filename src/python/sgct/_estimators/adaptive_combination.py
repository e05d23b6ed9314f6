"""The estimator of the spatially adaptive combination technique."""

from typing import Any

from sgct._base.size_limits import MAX_GRID_POINTS, check_limit
from sgct._combination.scheme_search import AdaptiveSearch
from sgct._estimators.combination_base import BaseCombination
from sgct._preprocessing.feature_space import Scaling


class AdaptiveCombinationRegressor(BaseCombination):
    """Regression with the spatially adaptive combination technique.

    The knots of each dimension, and the set of component grids, are refined step by step. The
    parameters not listed here are those of `CombinationRegressor` and `SparseGridRegressor`.

    Parameters
    ----------
    indicator : {"auto", "surplus"}
        "surplus" refines by hierarchical surpluses, the coefficients in the hierarchical basis, as
        in the original algorithm. "auto" extends the grids that lower the leave-one-out error most,
        and puts new knots where the residuals are largest.
    margin : float from 0 to 1
        An interval is bisected if its error is at least this fraction of the largest.
    tol : float
        Refinement stops when the error, in the target's units, is at most this: the sum of the
        intervals' errors for "surplus", the root mean square residual for "auto".
    max_points, max_steps : int or None
        Hard limits on `n_points_` and on the refinement steps, as in `SparseGridRegressor`.
    early_stopping : bool
        Keep the step of lowest leave-one-out error, and not the last one.
    """

    _method = "adaptive_combination"

    def __init__(
        self,
        *,
        indicator: str = "auto",
        margin: float = 0.7,
        tol: float = 0.0,
        max_points: int | None = None,
        max_steps: int | None = None,
        early_stopping: bool = True,
        regularization: float | str = "auto",
        penalty: str = "gradient",
        opticom: str | None = "auto",
        opticom_regularization: float | str | None = None,
        validation: str = "auto",
        categorical_features: Any = "from_dtype",
        boundary: str = "linear",
        scaling: Scaling = "auto",
        fit_intercept: bool = True,
        extrapolation: str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
        max_time: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.indicator = indicator
        self.margin = margin
        self.tol = tol
        self.max_points = max_points
        self.max_steps = max_steps
        self.early_stopping = early_stopping
        self.regularization = regularization
        self.penalty = penalty
        self.opticom = opticom
        self.opticom_regularization = opticom_regularization
        self.validation = validation
        self.categorical_features = categorical_features
        self.boundary = boundary
        self.scaling = scaling
        self.fit_intercept = fit_intercept
        self.extrapolation = extrapolation
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.max_time = max_time
        self.random_state = random_state

    @property
    def _compares_schemes(self) -> bool:
        return self.early_stopping or self.indicator == "auto"

    def _create_search(self) -> AdaptiveSearch:
        return AdaptiveSearch(self.indicator, self.margin, self.tol, self.boundary)

    def _check_column_count(self, column_count: int) -> None:
        super()._check_column_count(column_count)
        max_points = self.max_points or 0
        subject, remedy = f"max_points={max_points}", "Lower max_points."
        check_limit(subject, max_points, "grid points", MAX_GRID_POINTS, remedy)
