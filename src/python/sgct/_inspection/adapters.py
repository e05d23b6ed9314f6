"""Conversion of a fitted model to the inputs of the closed-form and the sampling algorithms.

These are the only functions for Sobol indices and effects that depend on a model's structure.

An *expansion* is a linear combination of tensor-product basis functions. It gives *raw
predictions*, which the inverse link converts to the target's units.
"""

import numpy as np

from sgct._base.backend import ExecutionOptions
from sgct._inspection.anova import Anova
from sgct._inspection.distributions import Distributions
from sgct._inspection.sampling import SampledModel, sample_rows
from sgct._model.combination import Combination
from sgct._model.expansion import Expansion
from sgct._model.outputs import TargetPCA
from sgct._model.state import FittedState

_CHECK_ROW_COUNT = 4_096  # of the sample on which the prediction is compared with the expansion
# Ignoring this fraction of the variance changes an index by at most twice its square root.
_MAX_IGNORED_VARIANCE_FRACTION = 1e-6
_ABSOLUTE_VARIANCE_TOLERANCE = 1e-24  # permits rounding errors if the expansion is constant


def create_closed_form(
    state: FittedState, distributions: Distributions, options: ExecutionOptions
) -> Anova | None:
    """Return the ANOVA decomposition of a single-target model, in the target's units.

    Return None unless the prediction is an affine function of the model's expansion. A range
    limiter or a forecast model is ignored if its effect under `distributions` is negligible.
    A periodic column has a closed form only under its training marginal.
    """
    response = state.get_response_model(0)
    latent, (link_name, offset, scale) = response.unlimited_latent, response.inverse_link
    expansion = latent.expansion if isinstance(latent, Combination) else latent
    if state.has_coupled_outputs or link_name != "identity" or not isinstance(expansion, Expansion):
        return None
    if any(
        transform.period and transform.column in distributions.overrides
        for transform in expansion.transforms
    ):
        return None
    predictor = state.components[0]
    if predictor is not response or latent is not response.latent:
        # A forecast gate wraps `response`, or a range limiter wraps `latent`. Measure on sampled
        # rows how much the full prediction differs from the expansion alone.
        columns = sorted(predictor.find_used_columns(state.column_count))
        X = sample_rows(distributions, columns, _CHECK_ROW_COUNT)
        expansion_values = expansion.predict(X, options)
        raw_predictions = (predictor.predict(X, options) - offset) / scale
        tolerance = (
            _MAX_IGNORED_VARIANCE_FRACTION * np.var(expansion_values) + _ABSOLUTE_VARIANCE_TOLERANCE
        )
        if np.var(raw_predictions - expansion_values) > tolerance:
            return None
    return Anova(expansion, state.column_count, distributions.compute_quadrature, scale)


def create_sampled_model(state: FittedState, options: ExecutionOptions) -> SampledModel:
    """Wrap a model for quasi-Monte Carlo estimation.

    With a target PCA, the few principal components are sampled instead of the many targets.
    """
    predictor = state.predictor
    columns = sorted(predictor.find_used_columns(state.column_count))
    if isinstance(predictor, TargetPCA):
        components, loadings = predictor.components, predictor.loadings
        return SampledModel(lambda X: components.predict(X, options), loadings, columns)
    identity = np.eye(state.output_count)
    return SampledModel(lambda X: state.predict_outputs(X, options), identity, columns)
