"""The regressor on one adaptive sparse grid: the self-tuning and the hierarchical method."""

import math
from functools import partial
from numbers import Real
from typing import Any, Literal, overload

from sklearn.utils import Tags

from sgct._acquisition.suggest import suggest_points
from sgct._base.backend import ExecutionOptions, Floats
from sgct._data.source_factory import select_column
from sgct._data.statistics import ChunkStatistics
from sgct._estimators.base import BaseRegressor, MethodSpec
from sgct._hierarchical.pipeline import HierarchicalConfig, fit_hierarchical
from sgct._hierarchical.points import count_regular_points
from sgct._model import intervals
from sgct._model.state import FittedState
from sgct._preprocessing.feature_space import Scaling
from sgct._preprocessing.glm_losses import TweedieLoss
from sgct._preprocessing.loss import LogSquaredError, Loss, SquaredError
from sgct._preprocessing.robust_losses import HuberLoss, PinballLoss
from sgct._self_tuning.pipeline import SelfTuningConfig, fit_self_tuning_target
from sgct._self_tuning.target_pca import decompose_targets, fit_target_pca
from sgct._training.context import FitContext
from sgct._training.fit_request import FitRequest, FitResult
from sgct._training.forecast import fit_grid_target
from sgct._training.point_limit import fit_within_point_limit
from sgct._training.splitters import SplitData


class SparseGridRegressor(BaseRegressor):
    """Regression on an adaptive sparse grid. With its defaults it tunes itself.

    Setting any of `level`, `regularization` and `refinement` selects the *hierarchical* method
    instead: least squares on hierarchical hats, with the penalty lambda I. See `method_`.
    A *point* is one basis function with its coefficient, and its *children* are the adjacent
    points of the next finer level.

    Parameters
    ----------
    level : int or "auto"
        The regular grid that the hierarchical method starts from; there "auto" is 2.
    loss : {"squared_error", "huber", "quantile", "poisson", "gamma", "tweedie"}
        Huber's resists gross outliers in y. The last three predict a positive mean. For an
        exposure, fit y / exposure with the exposure as `sample_weight`.
    quantile : float between 0 and 1
        The fraction of rows that `loss="quantile"` leaves below its prediction.
    power : float from 1 to 2
        Under `loss="tweedie"`, the variance grows with the mean to this power.
    link : {"auto", "identity", "log"}
        Under the squared error, "log" models y as the exponential of a grid, and still predicts the
        mean of y. "auto" selects it if it predicts a positive target better.
    regularization : float or "auto"
        Lambda, against the mean squared residual. "auto" chooses it from the data.
    refinement : {"auto", "local", "local_dimension"} or None
        "local" adds all children of the worst points; "local_dimension", which "auto" means in the
        hierarchical method, adds the most promising single children; None keeps the regular grid.
    refine_count : int
        The points refined ("local") or added ("local_dimension") per step.
    max_points, max_steps : int or None
        Hard limits on `n_points_` and on the refinement steps. A limit that is not reached changes
        nothing: the default limits, which depend on the number of rows, still apply. With
        `early_stopping=False`, a limit replaces the default, and the fit runs until it is reached.
    early_stopping : bool
        Stop when the estimated test error no longer falls, and keep the best step.
    validation : {"auto", "random", "blocks"}
        Which rows are held out to tune. "auto" takes whole `groups` if `fit` gets them, blocks of
        consecutive rows if their errors are correlated, and otherwise random rows. Small designs
        leave out each row in turn. With `groups` it must be "auto".
    categorical_features : "from_dtype", None, or a list of names, indices or booleans
        Columns that are categories although they hold numbers. Text and category types always are.
    boundary : {"linear", "zero"}
        Whether the outer functions continue as straight lines, or vanish at the edges. The
        self-tuning method needs "linear".
    scaling : "auto", (low, high) or None
        How columns are mapped to the unit cube: by a monotone transform that follows their
        distribution, by min-max scaling to this range, or not at all if they lie in it already.
    fit_intercept : bool
        Subtract the mean of y first.
    extrapolation : {"auto", "constant", "linear"}
        Beyond a column's training range the model continues linearly for half that range and
        is then constant, is constant at once, or continues unbounded. Along a date, "auto"
        continues only the cycles and a linear trend.
    n_jobs : int or None
        Threads. None uses all the cores that the process may use. Results do not depend on it.
    verbose : bool
        Show a progress bar.
    max_time : float or None
        Seconds, for all targets together, after which the best model so far is kept. The first
        step of each model always completes.
    random_state : int, RandomState or None
        Seeds the sample, the folds, the posterior samples, the lattices and `suggest`.
    """

    def __init__(
        self,
        level: int | str = "auto",
        *,
        loss: str = "squared_error",
        quantile: float = 0.5,
        power: float = 1.5,
        link: str = "auto",
        regularization: float | str = "auto",
        refinement: str | None = "auto",
        refine_count: int = 20,
        max_points: int | None = None,
        max_steps: int | None = None,
        early_stopping: bool = True,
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
        self.loss = loss
        self.quantile = quantile
        self.power = power
        self.link = link
        self.regularization = regularization
        self.refinement = refinement
        self.refine_count = refine_count
        self.max_points = max_points
        self.max_steps = max_steps
        self.early_stopping = early_stopping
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

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> Floats: ...
    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[Floats, Floats]: ...
    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Return predictions of shape (rows,), or (rows, targets) if y was 2-D.

        With `return_std`, also return the standard deviation of a new observation at each row.
        """
        if not return_std:
            return super().predict(X)
        result = self._evaluate(X, _predict_with_std)
        return select_column(result, 0), select_column(result, 1)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return prediction intervals for new observations: (rows, 2) or (rows, 2, targets).

        About the fraction `coverage` of new rows fall inside, and as many below as above. Intervals
        are wider where the errors are larger, and where there were no training rows.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must be a number between 0 and 1, not {coverage!r}.")
        return self._evaluate(X, partial(_predict_interval, float(coverage)))

    def suggest(self, n: int = 1, bounds: Any = None, goal: str = "explore") -> Any:
        """Return the next points to evaluate, as an array or a data frame like the X of `fit`.

        Parameters
        ----------
        n : int
            The number of points. Each accounts for the earlier ones being evaluated.
        bounds : sequence or mapping, optional
            `(low, high)` or None for each column, or a mapping from names or indices to those. For
            a category column, a list of its allowed categories. None is the training range.
        goal : {"explore", "minimize", "maximize"}
            To lower the model's error within the bounds, or to find the best target there.
        """
        state, options = self._state, self._execution_options
        return suggest_points(state, n, bounds, goal, self._draw_seed(), options)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        has_log_link = self.link == "log" or self.loss in ("poisson", "gamma", "tweedie")
        tags.target_tags.positive_only = has_log_link
        return tags

    @property
    def _is_self_tuning(self) -> bool:
        return self.level == self.regularization == self.refinement == "auto"

    def _resolve_method(self) -> MethodSpec:
        """Select the method, and raise ValueError for parameters that it does not support.

        `unused` maps each parameter that has no effect to the reason.
        """
        unused = {}
        if self.loss != "quantile":
            unused["quantile"] = 'loss is not "quantile"'
        if self.loss != "tweedie":
            unused["power"] = 'loss is not "tweedie"'
        if self._is_self_tuning:
            if self.boundary == "zero":
                raise ValueError(
                    'boundary="zero" needs the hierarchical method: set level, regularization or '
                    "refinement."
                )
            if self.link not in ("auto", link := self._create_loss().link):
                raise ValueError(f"loss={self.loss!r} has the link {link!r}, not {self.link!r}.")
            unused["refine_count"] = "the model tunes itself"
            return MethodSpec("self_tuning", needs_validation=True, unused_parameters=unused)

        if self.loss != "squared_error" or self.link == "log":
            raise ValueError(
                "Setting level, regularization or refinement selects the hierarchical method, "
                'which is least squares on y itself. Leave all three "auto" for another loss or '
                "link."
            )
        if self.refinement is None:
            names = "refine_count", "max_steps", "early_stopping"
            unused |= dict.fromkeys(names, "refinement is None")
        needs_validation = self.regularization == "auto" or self.refinement is not None
        return MethodSpec("hierarchical", needs_validation, unused)

    def _check_column_count(self, column_count: int) -> None:
        super()._check_column_count(column_count)
        if not self._is_self_tuning:
            self._get_hierarchical_config().check_size(column_count, self.max_points or math.inf)

    def _fit_targets(self, request: FitRequest) -> FitResult:
        """Fit many correlated targets through their principal components, and others separately."""
        self._check_target_domain(request.profile.statistics)
        allows_pca = self._is_self_tuning and self._create_loss() == SquaredError()
        if allows_pca and self.fit_intercept and (pca := decompose_targets(request.profile)):
            return fit_within_point_limit(partial(fit_target_pca, request, pca), request.context)
        return super()._fit_targets(request)

    def _fit_target(self, split: SplitData, context: FitContext) -> FitResult:
        if self._is_self_tuning:
            selects_link = self.link == "auto" and self.loss == "squared_error"
            config = SelfTuningConfig(self._create_loss(), selects_link, self.fit_intercept)
            return fit_within_point_limit(partial(fit_self_tuning_target, config, split), context)
        hierarchical = self._get_hierarchical_config()
        min_points = count_regular_points(len(split.feature_space), hierarchical.level or 1)
        return fit_grid_target(split, partial(fit_hierarchical, hierarchical), context, min_points)

    def _create_loss(self) -> Loss:
        return {
            "squared_error": LogSquaredError() if self.link == "log" else SquaredError(),
            "huber": HuberLoss(),
            "quantile": PinballLoss(quantile=float(self.quantile)),
            "poisson": TweedieLoss(power=1.0),
            "gamma": TweedieLoss(power=2.0),
            "tweedie": TweedieLoss(power=float(self.power)),
        }[self.loss]

    def _check_target_domain(self, statistics: ChunkStatistics) -> None:
        """Raise if a log link is requested for a target that it cannot represent."""
        loss = self._create_loss()
        if loss.link != "log":
            return
        setting = 'link="log"' if self.loss == "squared_error" else f"loss={self.loss!r}"
        allows_zero = isinstance(loss, TweedieLoss) and loss.power < 2
        minimum = float(statistics.target_low.min())
        if minimum < 0 or (minimum == 0 and not allows_zero):
            condition = "y >= 0" if allows_zero else "y > 0"
            raise ValueError(f"{setting} needs {condition}, but y contains {minimum:g}.")
        if statistics.target_high.min() == 0:
            raise ValueError(f"{setting} predicts a positive mean, but y is 0 in every row.")

    def _get_hierarchical_config(self) -> HierarchicalConfig:
        return HierarchicalConfig(
            level=None if isinstance(self.level, str) else self.level,
            regularization=None
            if isinstance(self.regularization, str)
            else float(self.regularization),
            refinement=self.refinement,
            refine_count=self.refine_count,
            boundary=self.boundary,
            limits_range=self._uses_range_limiter,
        )


def _predict_with_std(state: FittedState, X: Floats, options: ExecutionOptions) -> Floats:
    return intervals.predict_with_std(state.predictor, X, options)


def _predict_interval(
    coverage: float, state: FittedState, X: Floats, options: ExecutionOptions
) -> Floats:
    return intervals.predict_interval(state.predictor, X, coverage, options)
