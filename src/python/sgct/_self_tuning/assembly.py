"""Assembles the fitted components into one model tree and one posterior.

The posterior is a sum of independent error terms, one per stage. A row's coverage measures how much
of its lattice interpolation uses stored vertices; see `LatticeUncertainty`.
"""

from dataclasses import replace

import numpy as np

from sgct._model.composites import ResidualCorrection
from sgct._model.expansion import Expansion
from sgct._model.lattice_uncertainty import LatticeUncertainty
from sgct._model.node import Node
from sgct._model.posterior import Posterior
from sgct._model.projection import Projection, append_projected_features, apply_projection
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.base_model import BaseModelResult
from sgct._self_tuning.ensemble import sample_mixture_errors
from sgct._self_tuning.residual_models import CompleteModel, FittedLattices
from sgct._training.context import FitContext
from sgct._training.results import NoiseEvidence, OutOfFoldPredictions, TrainingResult
from sgct._training.unseen_categories import impute_unseen_categories

_COVERAGE_ROWS = 2_000
_COVERAGE_QUANTILE = 0.1  # of the validation rows' coverage, below which a row is atypical


def assemble_result(
    data: TrainingData, base: BaseModelResult, model: CompleteModel, context: FitContext
) -> TrainingResult:
    """Return the input of `finalize_model`."""
    projection, lattices = base.projection, model.lattices
    spare_points = context.budget.max_points - model.expansion.count_parameters()
    spare_points -= lattices.ensemble.count_parameters() if lattices else 0
    expansion = impute_unseen_categories(
        model.expansion, data.category_frequencies, spare_points, context
    )

    latent: Node = expansion
    predictions = model.fold_predictions
    posterior = base.baseline.trend_posterior + base.linear_posterior
    posterior += model.random_effects_posterior
    if samples := sample_mixture_errors(base.components, np.random.default_rng(context.seed)):
        posterior += Posterior((apply_projection(projection, samples),))
    if lattices is not None:
        latent = ResidualCorrection(expansion, lattices.ensemble)
        predictions = predictions + lattices.fold_predictions
        posterior += _create_lattice_posterior(data, expansion, lattices, projection, context)

    out_of_fold = OutOfFoldPredictions.from_folds(data.folds, predictions)
    # The residuals of the model without lattices are larger than the model's errors.
    evidence = NoiseEvidence(model.fold_predictions[0], allows_pooling=lattices is None)
    # A Gaussian process gives leave-one-out predictions at all rows, a better basis for the noise.
    if (loo := base.loo_predictions) is not None:
        evidence = NoiseEvidence(loo.raw_predictions, loo)
        if loo.method == "leave-one-out":  # the Gaussian process dominates the model
            out_of_fold, evidence = loo, NoiseEvidence(loo.raw_predictions)
    return TrainingResult(apply_projection(projection, latent), posterior, out_of_fold, evidence)


def _create_lattice_posterior(
    data: TrainingData,
    expansion: Expansion,
    lattices: FittedLattices,
    projection: Projection | None,
    context: FitContext,
) -> Posterior:
    """Return the lattices' error term, from their RMS and coverage at the validation rows."""
    signal = data.folds.select_out_of_fold(lattices.fold_predictions)
    node = LatticeUncertainty(expansion, lattices.ensemble, float(np.sqrt(np.mean(signal**2))), 1.0)
    X = data.sample.X[data.folds.validation_indices[:_COVERAGE_ROWS]]
    features = append_projected_features(projection, X, context.options)
    coverage = np.quantile(node.predict_coverage(features, context.options), _COVERAGE_QUANTILE)
    if not coverage > 0:  # rows without stored vertices are common, so the noise model covers them
        return Posterior()
    node = replace(node, typical_coverage=float(coverage))
    return Posterior(uncorrelated_stds=(apply_projection(projection, node),))
