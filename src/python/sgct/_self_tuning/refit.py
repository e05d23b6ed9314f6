"""Refits the selected adaptive bases: to the whole sample, and to all rows.

An adaptive basis selects its functions step by step. The sample is the in-memory subset of the
rows; `data.source` is None if it contains all rows. A pass is one sweep over all rows. A point is
one coefficient, and `sample_count` is the number of posterior samples. The thresholds are
empirical.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sgct._base.backend import ExecutionOptions, RowBatch
from sgct._model.expansion import Expansion
from sgct._model.projection import Projection, append_projected_features
from sgct._preprocessing.loss import Loss
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.candidate import WeightedCandidate, count_ensemble_points
from sgct._self_tuning.ensemble import EnsembleComponent
from sgct._training.adaptive_basis import AdaptiveBasisModel
from sgct._training.context import FitContext
from sgct._training.equations import NormalEquations, assemble_normal_equations

_MAX_SMALL_ROWS = 5_000  # up to here, further growth and extra posterior functions are cheap
_MAX_EXTRA_FUNCTIONS = 200  # in the posterior, which represent all unselected functions
_MAX_EXACT_NOISE = 1e-3  # a variance; below it, unselected functions cause most of the error
_MIN_GAIN_PER_SAMPLE = 0.005  # the relative gain required per `sample_size` rows beyond the sample
_MIN_DEGREES_OF_FREEDOM = 0.05  # functions with fewer are dropped before the refit to all rows


def prune_ensemble(
    data: TrainingData, ensemble: list[WeightedCandidate]
) -> list[WeightedCandidate]:
    """Keep only the best candidate, if averaging gains too little for its cost on all rows."""
    if data.source is None or len(ensemble) < 2:
        return ensemble
    total_weight = sum(weight for weight, _ in ensemble)
    residuals = sum(weight * candidate.residuals for weight, candidate in ensemble) / total_weight
    # Averaging lowers the squared error by exactly the variance among the candidates.
    gain = sum(w * np.sum((c.residuals - residuals) ** 2) for w, c in ensemble) / total_weight
    extra_row_ratio = data.row_count / data.sample_size - 1
    if gain >= _MIN_GAIN_PER_SAMPLE * extra_row_ratio * np.sum(residuals**2):
        return ensemble
    best = min((c for _, c in ensemble), key=lambda c: c.models[0].estimate_test_error())
    return [WeightedCandidate(total_weight, best)]


def refit_on_sample(
    data: TrainingData,
    ensemble: list[WeightedCandidate],
    sample_count: int,
    max_points: float,
    may_grow: bool,
    context: FitContext,
) -> list[EnsembleComponent]:
    """Sample each first-fold model's posterior, then refit it with the validation rows.

    On a small table the models take up to two more steps, if they `may_grow`. A model that the
    deadline interrupts stays as it was selected.
    """
    rng = np.random.default_rng(context.seed)
    components = [_create_component(w, c.models[0], sample_count, rng) for w, c in ensemble]
    spare_points = (max_points - count_ensemble_points(ensemble)) / len(ensemble)
    is_small = data.sample_size <= _MAX_SMALL_ROWS and not data.folds.has_dependent_rows
    with context.enforce_deadline():
        for index, (_, candidate) in enumerate(ensemble):
            context.check_deadline()
            model, options = candidate.models[0], context.options
            model.max_size = int(min(model.max_size, model.size + spare_points))
            model.set_row_count(data.sample_size, options)
            if is_small:
                model.update_prior(options)
                model.grow_repeatedly(2 if may_grow else 0, options)
            model.solve(options, updates_prior=data.source is not None)
            components[index] = components[index]._replace(expansion=model.to_expansion())
    return components


def refit_on_all_rows(
    data: TrainingData,
    components: Sequence[EnsembleComponent],
    offset: Expansion,
    projection: Projection | None,
    options: ExecutionOptions,
) -> list[EnsembleComponent]:
    """Solve each component for the residuals of `offset` in one pass, under the sample's priors."""
    specs, ridges = [], []
    for component in components:
        model = component.model
        assert model is not None
        is_kept = model.solver.compute_degrees_of_freedom() > _MIN_DEGREES_OF_FREEDOM
        is_kept[0] = True  # the constant
        expansion = component.expansion.select_functions(is_kept)
        specs.append(
            _RefitSpec(expansion, model.loss, model.weight_scale, model.solver.first_float32)
        )
        ridges.append(model.solver.get_ridges()[is_kept])
    batch = data.sum_chunks(partial(_assemble_equations, specs, offset, projection), options)
    return [
        component._replace(
            expansion=spec.expansion.replace_coefficients(equations.solve(ridge, options))
        )
        for component, spec, equations, ridge in zip(
            components, specs, batch.equations, ridges, strict=True
        )
    ]


def _create_component(
    weight: float, model: AdaptiveBasisModel, sample_count: int, rng: np.random.Generator
) -> EnsembleComponent:
    # Extra, unselected functions in the posterior represent the error of the truncated basis.
    expansion = model.to_expansion()
    if not sample_count:
        return EnsembleComponent(weight, expansion, expansion, np.empty((0, 0)), model)
    is_exact = model.solver.noise_variance < _MAX_EXACT_NOISE
    needs_extra = (is_exact or model.fold.training_count <= _MAX_SMALL_ROWS) and not model.is_linear
    extra_count = min(_MAX_EXTRA_FUNCTIONS, 20 + model.size // 2) if needs_extra else 0
    posterior_mean, samples = model.sample_errors(sample_count, extra_count, rng)
    return EnsembleComponent(weight, expansion, posterior_mean, samples, model)


class _RefitSpec(NamedTuple):
    """What a pass needs of an `AdaptiveBasisModel`, in picklable form."""

    expansion: Expansion
    loss: Loss
    weight_scale: float
    first_float32: int


@dataclass(frozen=True)
class _EquationBatch:
    equations: list[NormalEquations]  # one per component

    def __add__(self, other: _EquationBatch) -> _EquationBatch:
        return _EquationBatch([a + b for a, b in zip(self.equations, other.equations, strict=True)])


def _assemble_equations(
    specs: list[_RefitSpec],
    offset: Expansion,
    projection: Projection | None,
    rows: RowBatch,
    options: ExecutionOptions,
) -> _EquationBatch:
    """Return the equations of each component's next Newton step on `rows`."""
    offsets = offset.predict(rows.X, options) if offset.terms else np.zeros(len(rows.X))
    rows = rows._replace(X=append_projected_features(projection, rows.X, options))
    equations = []
    for expansion, loss, weight_scale, first_float32 in specs:
        # A quadratic loss needs only the residuals; any other is linearized at the current fit.
        working_rows = rows._replace(targets=rows.targets - offsets)
        if not loss.is_quadratic:
            fitted = expansion.predict(rows.X, options)
            step = loss.compute_working_response(rows, offsets + fitted)
            working_rows = RowBatch(rows.X, fitted + step.targets, step.row_weights / weight_scale)
        functions = expansion.transforms, expansion.terms, expansion.positions
        equations.append(
            assemble_normal_equations(
                *functions, working_rows, options, first_float32=first_float32
            )
        )
    return _EquationBatch(equations)
