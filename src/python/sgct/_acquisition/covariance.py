"""The posterior covariance between points, as a factor F with the covariance F @ F.T.

A *raw prediction* is a model's output on the standardized link scale, before the inverse link
converts it to the target's units. A *component* is the separately fitted model of one target or one
principal component.
"""

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats
from sgct._model.state import FittedState


def predict_covariance_factor(state: FittedState, X: Floats, options: ExecutionOptions) -> Floats:
    """Return F of shape (rows, rank) for the raw predictions, summed over all components.

    Principal components are weighted by their scales, and separate targets equally.
    """
    factors = [np.zeros((len(X), 1))]  # gives F a column even if no posterior has samples
    for index in range(len(state.components)):
        response = state.get_response_model(index)
        weight = response.inverse_link.scale if state.has_coupled_outputs else 1
        factors.append(weight * response.posterior.predict_covariance_factor(X, options))
    return np.hstack(factors)


def condition_factor(factor: Floats, observed_row: Floats, noise_variance: float) -> Floats:
    """Return `factor` after one more observation, whose row of the factor is `observed_row`.

    This is Potter's square-root update.
    """
    variance = observed_row @ observed_row + noise_variance
    denominator = variance + np.sqrt(variance * noise_variance)
    return np.asarray(factor - np.outer(factor @ observed_row, observed_row) / denominator)
