"""A Bayesian linear model on a hierarchical basis that grows where the residuals require it.

The sample is the in-memory subset of the training rows.
A raw prediction is a model's output on the standardized link scale.
A dimension is a transform of one column onto [0, 1]; a warp is such a transform between min-max
scaling and ranks. A model's size is its number of basis functions. A subspace is the set of
functions with given dimensions and levels. Working rows hold the residuals and weights of the
least-squares approximation of a loss. All tuning constants are empirical.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch, core
from sgct._base.basis import Axis, Basis
from sgct._model.expansion import Expansion
from sgct._preprocessing.dimension import TransformType
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.loss import Loss
from sgct._preprocessing.training_data import TrainingData
from sgct._training.context import FitContext
from sgct._training.line_search import search_step_size
from sgct._training.screening import compute_main_effects, select_largest

_ROWS_PER_INITIAL_DIMENSION = 16
_SCREENED_RELEVANCE = -2.0  # added to the log prior variance of a dimension with a weak effect
_CHEAP_SIZE = 200  # below it, the time of a solve is negligible
_LINEAR_SIZE_RANGE = 600, 2_500  # within it, a linear model has at most two functions per row
_PILOT_ROWS, _PILOT_SIZE = 8_000, 120
_MIN_REQUESTED_FUNCTIONS = 40  # per growth step, if the capacity allows
_MIN_CHILD_FRACTION = 0.05  # of the requested functions; fewer trigger a parentless search


@dataclass(frozen=True)
class FoldData:
    """The sample, reordered so that the training rows of one fold come first."""

    rows: RowBatch
    training_count: int
    offsets: Floats  # fixed raw predictions, to which the model's are added
    loss: Loss
    variance_inflation: float = 1.0  # the factor on the noise variance, for correlated rows
    sample_indices: Integers | None = None  # each row's index in the sample; None if not reordered

    @classmethod
    def from_sample(cls, data: TrainingData, max_rows: int | None = None) -> FoldData:
        """Use the first `max_rows` rows of the sample for training, without validation rows."""
        rows = data.sample.take(slice(max_rows))
        row_count = len(rows.X)
        return cls(rows, row_count, np.zeros(row_count), data.loss, data.folds.variance_inflation)

    @classmethod
    def from_fold(cls, data: TrainingData, fold: int, offsets: Floats) -> FoldData:
        """Use the rows of `fold` for validation. `offsets` are in the sample's order."""
        training, validation = data.folds.split_indices(fold)
        result = replace(cls.from_sample(data), training_count=len(training), offsets=offsets)
        if not len(validation) or validation[0] == len(training):
            return result  # the training rows already come first
        order = np.concatenate([training, validation])
        rows = result.rows.take(order)
        return replace(result, rows=rows, offsets=offsets[order], sample_indices=order)

    def restore_sample_order(self, values: Floats) -> Floats:
        if self.sample_indices is None:
            return values
        restored = np.empty_like(values)
        restored[self.sample_indices] = values
        return restored


class AdaptiveBasisModel:
    """Drives the core's solver, which learns the prior variances as it adds basis functions.

    Growth only appends functions, so the coefficients stay valid even if a step is interrupted.
    With a loss that is not quadratic, each solve is one Newton step.
    """

    def __init__(
        self,
        fold: FoldData,
        feature_space: FeatureSpace,
        basis: tuple[TransformType, Basis],
        max_size: int,
        context: FitContext,
        *,
        is_linear: bool = False,
        relevance: Floats | None = None,
    ) -> None:
        """Fit the initial basis: the first three levels of the most relevant dimensions.

        A model that `is_linear` has only the first level, and never grows. `relevance` is added to
        each dimension's log prior variance; a dimension with a negative one is left out initially.
        """
        transform_type, basis_type = basis
        self.fold, self.max_size, self.is_linear = fold, max_size, is_linear
        # The initial fit uses the convex variant, which cannot mistake a rare effect for outliers.
        self.loss = fold.loss.set_convexity(is_convex=True)
        self.weight_scale = 1.0  # the mean working weight of the last Newton step
        self._context, self._transforms = context, feature_space.get_transforms(transform_type)
        self._row_count, self._failed_search_count = fold.training_count, 0

        if relevance is None:
            row_limited_count = max(fold.training_count // _ROWS_PER_INITIAL_DIMENSION, 8)
            count = max_size - 1 if is_linear else min(row_limited_count, max(max_size // 8, 1))
            relevance = self._screen_dimensions(feature_space, transform_type, count)
        # Each dimension is described to the solver as (basis, maximum level, category count).
        specs = [
            (
                Basis.CATEGORY if category_count else basis_type,
                dimension.compute_max_level(Basis.TENT if is_linear else basis_type),
                category_count,
            )
            for dimension, category_count in zip(
                feature_space.dimensions, feature_space.category_counts, strict=True
            )
        ]
        rows = fold.rows._replace(targets=fold.rows.targets - fold.offsets)
        level_count = 1 if is_linear else 3
        self.solver = core.AdaptiveBasisSolver(
            self._transforms, specs, relevance, level_count, max_size, rows, context.options
        )
        self.solver.set_noise(0, fold.variance_inflation)  # 0: estimate the noise variance
        self.set_row_count(fold.training_count, context.options)
        if is_linear:
            self.max_size = self.size
        self.update_prior(context.options)
        if is_linear or not fold.loss.is_quadratic:
            self._iterate_prior_updates(8 if is_linear else 2, context.options)
        self.loss = self.loss.set_convexity(is_convex=False)

    @property
    def size(self) -> int:
        """The number of basis functions."""
        return self.solver.size

    @property
    def training_error(self) -> float:
        return self.solver.training_error if self.loss.is_quadratic else self._mean_deviance

    @property
    def mean_leverage(self) -> float:
        """The effective degrees of freedom per training row."""
        return float(self.solver.compute_degrees_of_freedom().sum()) / self._row_count

    def estimate_test_error(self) -> float:
        """Return Mallows's Cp. It is optimistic, as the same rows also selected the functions."""
        optimism = 2 * self.solver.noise_variance * self.mean_leverage * self.weight_scale
        return self.training_error + optimism

    def predict(self, start: int = 0, stop: int | None = None) -> Floats:
        """Return the raw predictions, including the offsets, at `fold.rows[start:stop]`."""
        offsets, options = self.fold.offsets[start:stop], self._context.untimed_options
        return offsets + self.solver.predict(start, start + len(offsets), options)

    def set_row_count(self, row_count: int, options: ExecutionOptions) -> None:
        """Train on the first `row_count` rows from now on. The count cannot decrease."""
        self.solver.set_row_count(row_count)
        self._row_count = row_count
        if not self.loss.is_quadratic:
            self._reweight_rows(self.predict(0, row_count), options)

    def solve(self, options: ExecutionOptions, *, updates_prior: bool) -> None:
        """Update the coefficients, and then optionally the prior and the noise variance."""
        if self.loss.is_quadratic:
            self.solver.solve(updates_prior, options)
            return
        previous_coefficients = self.solver.get_coefficients()
        self.solver.solve(updates_prior, options)
        step = self.predict(0, self._row_count) - self._raw_predictions
        rows = self.fold.rows.take(slice(self._row_count))
        step_size = search_step_size(self.loss, rows, self._raw_predictions, step)
        if step_size < 1:
            self.solver.damp(previous_coefficients, step_size)
        self._reweight_rows(self._raw_predictions + step_size * step, options)

    def update_prior(self, options: ExecutionOptions) -> None:
        """Solve and update the prior: once, or twice for a small model."""
        for _ in range(2 if self.size < _CHEAP_SIZE else 1):
            self.solve(options, updates_prior=True)

    def grow(self, options: ExecutionOptions) -> bool:
        """Add basis functions and solve. Return whether a further step is worth its cost.

        The candidates are the children (refinements) of the current functions. If few are accepted,
        functions without a parent in the basis are searched, such as pure interactions.
        """
        solver, size, config = self.solver, self.size, self._context.config
        capacity = self.max_size - size
        if capacity <= 0:
            return False
        # Equal growth factors end exactly at `max_size`, so no costly last step adds only a few.
        # Subtracting 0.2 rounds a small fraction of a step down.
        step_count = math.ceil(math.log(self.max_size / size, config.growth_factor) - 0.2) or 1
        next_size = math.ceil(size * (self.max_size / size) ** (1 / step_count))
        requested = min(capacity, max(_MIN_REQUESTED_FUNCTIONS, next_size - size))
        # The threshold keeps noise from being selected, so it falls with the noise.
        threshold = config.min_log_evidence * math.sqrt(min(1, 10 * solver.noise_variance))
        max_subspaces = min(200 + 3 * size, 3_000)
        added = solver.add_children(requested, max_subspaces, threshold, options)
        may_search = self._failed_search_count < config.max_failed_parentless_searches
        if added < _MIN_CHILD_FRACTION * requested and may_search:
            parentless_count = solver.add_parentless_functions(capacity - added, options)
            self._failed_search_count += not parentless_count
            added += parentless_count
        if added:
            self.update_prior(options)
        # Continue if capacity remains and the basis grew by over 2%, or 10% for a large model.
        return capacity > added > size * (0.02 if size < 500 else 0.1)

    def grow_repeatedly(self, max_steps: int, options: ExecutionOptions) -> None:
        """Call `grow` until it returns false, at most `max_steps` times."""
        for _ in range(max_steps):
            if not self.grow(options):
                return

    def truncate(self, size: int, options: ExecutionOptions) -> None:
        """Keep the first `size` functions, solve again, and disable further growth."""
        self.solver.truncate(size)
        self.max_size = size
        self.set_row_count(self._row_count, options)
        self.update_prior(options)
        if not self.loss.is_quadratic:
            self._iterate_prior_updates(3, options)

    def to_expansion(self) -> Expansion:
        solver = self.solver
        terms = [tuple(map(_create_axis, term)) for term in solver.get_terms()]
        return Expansion(self._transforms, terms, solver.get_positions(), solver.get_coefficients())

    def sample_errors(
        self, sample_count: int, extra_count: int, rng: np.random.Generator
    ) -> tuple[Expansion, Floats]:
        """Return an expansion, and posterior samples of its coefficients' errors.

        The samples have the shape (functions, `sample_count`). The expansion is this model plus up
        to `extra_count` unselected functions, which represent the error of omitting all others.
        """
        size, options = self.size, self._context.untimed_options
        if extra_count:
            self.solver.add_largest_variance_functions(extra_count, options)
        expansion = self.to_expansion()
        errors = self.solver.sample_errors(rng.standard_normal((sample_count, self.size)), options)
        self.solver.truncate(size)
        return expansion, errors.T

    def _iterate_prior_updates(self, max_iterations: int, options: ExecutionOptions) -> None:
        """Solve and update the prior until the estimated test error changes by at most 0.5%."""
        for _ in range(max_iterations):
            previous_error = self.estimate_test_error()
            self.solve(options, updates_prior=True)
            if abs(self.estimate_test_error() - previous_error) <= 0.005 * previous_error:
                return

    def _screen_dimensions(
        self, feature_space: FeatureSpace, transform_type: TransformType, count: int
    ) -> Floats:
        """Return the relevances: 0 for the `count` largest main effects, negative for the rest."""
        if count >= len(feature_space):
            return np.zeros(len(feature_space))
        training = slice(self._row_count)
        working_rows = self.loss.compute_working_response(
            self.fold.rows.take(training), self.fold.offsets[training]
        )
        options = self._context.options
        effects = compute_main_effects(feature_space, transform_type, working_rows, options)
        relevance = np.full(len(feature_space), _SCREENED_RELEVANCE)
        relevance[select_largest(effects, count)] = 0
        return relevance

    def _reweight_rows(self, raw_predictions: Floats, options: ExecutionOptions) -> None:
        """Give the solver the least-squares approximation of the loss at `raw_predictions`."""
        rows = self.fold.rows.take(slice(self._row_count))
        self._raw_predictions = raw_predictions
        self.loss = self.loss.fit_dispersion(rows, raw_predictions)
        self._mean_deviance = rows.compute_mean(self.loss.compute_deviances(rows, raw_predictions))
        working_rows = self.loss.compute_working_response(rows, raw_predictions)
        self.weight_scale = float(working_rows.row_weights.mean())
        weights = working_rows.row_weights / self.weight_scale
        self.solver.reweight(working_rows.targets, weights, options)
        noise_variance = self.loss.compute_working_variance(working_rows) / self.weight_scale
        if self.loss.estimates_dispersion:  # from training residuals, which are too small
            noise_variance /= max(1 - self.mean_leverage, 0.1)
        self.solver.set_noise(noise_variance, self.fold.variance_inflation)


def fit_linear_model(
    fold: FoldData, feature_space: FeatureSpace, max_size: float, context: FitContext
) -> tuple[TransformType, AdaptiveBasisModel]:
    """Fit Bayesian ridge regression on the scaled and on the warped columns; return the better."""
    size = int(min(max_size, np.clip(2 * fold.training_count, *_LINEAR_SIZE_RANGE)))
    scaled, warped = feature_space.get_transforms("linear"), feature_space.get_transforms("warp")
    # If no warp has more knots than min-max scaling, a second model would be redundant.
    has_warps = any(len(a.x) != len(b.x) for a, b in zip(scaled, warped, strict=True))
    transform_types: list[TransformType] = ["linear", "warp"] if has_warps else ["linear"]
    models = {
        name: AdaptiveBasisModel(
            fold, feature_space, (name, Basis.LEGENDRE), size, context, is_linear=True
        )
        for name in transform_types
    }
    return min(models.items(), key=lambda item: item[1].estimate_test_error())


def fit_pilot_model(
    fold: FoldData, feature_space: FeatureSpace, context: FitContext
) -> AdaptiveBasisModel:
    """Fit a small, fast model, whose residuals show what the columns do not explain."""
    extra_size = 4 * len(feature_space) + sum(feature_space.category_counts)
    pilot = AdaptiveBasisModel(
        replace(fold, training_count=min(fold.training_count, _PILOT_ROWS)),
        feature_space,
        ("warp", Basis.PARABOLA),
        _PILOT_SIZE + min(extra_size, 2 * _PILOT_SIZE),
        context,
    )
    pilot.grow_repeatedly(max_steps=2, options=context.options)
    return pilot


@cache
def _create_axis(fields: tuple[int, int, int]) -> Axis:
    transform_index, basis, level = fields
    return Axis(transform_index, Basis(basis), level)
