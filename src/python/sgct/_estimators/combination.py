"""The estimator of the combination technique on a regular scheme."""

from typing import Any

from sgct._combination.scheme_search import RegularSearch
from sgct._estimators.combination_base import BaseCombination
from sgct._preprocessing.feature_space import Scaling
from sgct._training.budget import Budget


class CombinationRegressor(BaseCombination):
    """Regression with the sparse grid combination technique.

    Each component grid is fitted separately, and the model is a weighted sum of the results.
    The parameters not listed here are those of `SparseGridRegressor`.

    Parameters
    ----------
    level : int or "auto"
        The level of the scheme. "auto" raises it while the leave-one-out error falls, within a
        size limit that depends on the number of rows.
    min_level : int
        The lowest level of any grid in any dimension. Equal to `level`, it gives the full grid.
    penalty : {"gradient", "identity"}
        What lambda multiplies: the squared gradient (the matrix C) or the squared coefficients.
    opticom : {"auto", "garcke", "least_squares", "error", "error_guarded"} or None
        How the grids are weighted. None keeps the classical coefficients. "auto" fits ridge
        weights to leave-one-out values.
    opticom_regularization : float, "auto" or None
        The lambda of `"garcke"`. None uses that of the grids.
    """

    _method = "combination"

    def __init__(
        self,
        level: int | str = "auto",
        *,
        min_level: int = 1,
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
        self.level = level
        self.min_level = min_level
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
        return self.level == "auto"

    def _create_search(self) -> RegularSearch:
        level = None if isinstance(self.level, str) else self.level
        return RegularSearch(level, self.min_level, self.boundary)

    def _create_budget(self, deadline: float) -> Budget:
        return Budget(deadline=deadline)  # there are no parameters for the other limits

    def _check_column_count(self, column_count: int) -> None:
        super()._check_column_count(column_count)
        self._create_search().check_size(column_count)
