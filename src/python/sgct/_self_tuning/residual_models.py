"""Adds random effects and lattices to the base model, and refits all of them to all rows.

Random effects are regularized offsets per category, for columns with many categories. Lattices are
local grids, fitted to the remaining residuals. The sample is the in-memory subset of the rows, and
a point is one coefficient. Predictions are on the standardized link scale.
"""

from typing import NamedTuple

from sgct._base.backend import Floats
from sgct._model.expansion import Expansion, sum_expansions
from sgct._model.lattice import LatticeEnsemble
from sgct._model.posterior import Posterior
from sgct._model.projection import apply_projection
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.base_model import BaseModelResult
from sgct._self_tuning.lattice_refit import refit_lattices
from sgct._self_tuning.lattice_selection import LatticeSpec, select_lattices
from sgct._self_tuning.refit import refit_on_all_rows
from sgct._training.context import FitContext
from sgct._training.random_effects import refit_random_effects, select_random_effects

_MAX_GRID_CATEGORIES = 16  # a column with more has too many interactions for an adaptive basis


class FittedLattices(NamedTuple):
    ensemble: LatticeEnsemble
    fold_predictions: Floats  # (folds, rows), of the lattices alone


class CompleteModel(NamedTuple):
    """The base model and its residual models. They read the base model's derived features."""

    expansion: Expansion  # the base model plus the random effects
    fold_predictions: Floats  # (folds, rows), of `expansion`
    random_effects_posterior: Posterior = Posterior()
    lattices: FittedLattices | None = None


def fit_residual_models(
    data: TrainingData, feature_space: FeatureSpace, base: BaseModelResult, context: FitContext
) -> CompleteModel:
    """Select the residual models on the sample, then fit everything to all rows.

    At the deadline, the stages that are complete are kept.
    """
    budget, projection, expansion = context.budget, base.projection, base.expansion
    model = CompleteModel(
        sum_expansions([expansion, base.baseline.random_effects]), base.fold_predictions
    )
    if data.sample_size < context.config.min_adaptive_basis_rows:
        return model

    with context.enforce_deadline():
        context.check_deadline()
        # The baseline's random effects were preliminary, and are replaced by those selected here.
        predictions = base.fold_predictions - base.baseline.random_effect_predictions
        spare_points = budget.max_points - expansion.count_parameters()
        selected = select_random_effects(
            data,
            feature_space,
            predictions,
            _list_random_effect_columns(data, context),
            spare_points,
            context,
            includes_interactions=budget.max_steps > 0,
        )
        predictions = predictions + selected.fold_predictions
        spare_points -= selected.first_fold_model.count_parameters()
        spec = None
        if len(base.history) <= budget.max_steps:  # the lattices count as a step
            spec = select_lattices(
                data, feature_space, expansion, projection, predictions, spare_points, context
            )
        else:
            context.record_stop("max_steps")

        if _is_worth_refitting(data, base, spec):
            offset = sum_expansions([base.baseline.expansion, base.linear_part])
            refitted = refit_on_all_rows(data, base.components, offset, projection, context.options)
            expansion = base._replace(components=refitted).expansion
        spare_points = budget.max_points - expansion.count_parameters()
        effects = refit_random_effects(
            data, selected, apply_projection(projection, expansion), spare_points, context
        )
        expansion = sum_expansions([expansion, effects.expansion])
        # This model is returned if the deadline interrupts the lattices.
        model = CompleteModel(expansion, predictions, effects.posterior)

        spare_points = budget.max_points - expansion.count_parameters()
        if spec is not None and spare_points >= 1:
            ensemble = refit_lattices(data, spec, expansion, projection, spare_points, context)
            if ensemble is not None:
                model = model._replace(lattices=FittedLattices(ensemble, spec.fold_predictions))
    return model


def _list_random_effect_columns(data: TrainingData, context: FitContext) -> list[int]:
    return [
        column
        for column, frequencies in data.category_frequencies.items()
        if len(frequencies) > _MAX_GRID_CATEGORIES + 1 and context.config.fits_random_effects
    ]


def _is_worth_refitting(
    data: TrainingData, base: BaseModelResult, spec: LatticeSpec | None
) -> bool:
    """Return whether the base model should be solved again on the rows beyond the sample.

    Those rows lower its loss by a fraction of about (point count / sample size). If the lattices
    gain more than that, the pass is not worth its time.
    """
    if data.source is None or not base.components:
        return False
    return spec is None or spec.gain <= base.expansion.count_parameters() / data.sample_size
