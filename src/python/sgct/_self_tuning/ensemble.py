"""The weighted expansions that make up a base model, and the posterior of their average.

An expansion is a linear combination of basis functions, and a point is one of its coefficients. An
error sample is a posterior sample of the coefficients minus their posterior mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sgct._base.backend import Floats
from sgct._model.expansion import Expansion, ExpansionBatch, sum_expansions
from sgct._training.adaptive_basis import AdaptiveBasisModel


class EnsembleComponent(NamedTuple):
    weight: float
    expansion: Expansion
    # The posterior is that of an earlier fit without the validation rows, which can calibrate it.
    posterior_mean: Expansion  # may have more functions than `expansion`
    error_samples: Floats  # (functions of `posterior_mean`, samples)
    model: AdaptiveBasisModel | None = None  # None for a Gaussian process


def average_components(components: Sequence[EnsembleComponent]) -> Expansion:
    return sum_expansions([c.expansion.scale(c.weight) for c in components])


def count_component_points(components: Sequence[EnsembleComponent]) -> int:
    return sum(component.expansion.count_parameters() for component in components)


def shift_posterior_mean(component: EnsembleComponent, shift: Expansion) -> EnsembleComponent:
    """Add a fixed `shift` to the posterior mean, to make it comparable with other components'."""
    zeros = np.zeros((shift.count_parameters(), component.error_samples.shape[1]))
    return component._replace(
        posterior_mean=sum_expansions([component.posterior_mean, shift]),
        error_samples=np.vstack([component.error_samples, zeros]),
    )


def sample_mixture_errors(
    components: Sequence[EnsembleComponent], rng: np.random.Generator
) -> ExpansionBatch | None:
    """Return error samples with the variance of the mixture; None if the components have none.

    That is the weighted mean of the components' variances plus the variance among their means.
    """
    if not components or not components[0].error_samples.size:
        return None
    weights = np.array([component.weight for component in components])
    weights = weights / weights.sum()
    sample_count = components[0].error_samples.shape[1]
    normals = np.sqrt(weights)[:, None] * rng.standard_normal((len(components), sample_count))
    # Each column sums to 0, with the covariance diag(weights) - outer(weights, weights). Combining
    # the components' means with these coefficients gives the variance among the means.
    contrasts = normals - np.outer(weights, normals.sum(axis=0))
    # This sign gives y and -y the same samples, and so mirrored intervals.
    first_mean = components[0].posterior_mean.coefficients
    contrasts *= np.copysign(1, first_mean @ np.abs(first_mean))
    samples = [
        np.sqrt(weight) * c.error_samples + np.outer(c.posterior_mean.coefficients, contrast)
        for c, weight, contrast in zip(components, weights, contrasts, strict=True)
    ]
    functions = sum_expansions([component.posterior_mean for component in components])
    return ExpansionBatch.from_expansion(functions, np.vstack(samples))
