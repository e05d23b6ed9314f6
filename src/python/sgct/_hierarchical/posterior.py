"""The posterior of a hierarchical grid's coefficients, as random samples of their errors.

With the design matrix B, the row weights W, the diagonal ridge matrix R, the noise variance s^2 and
A = B'WB + R, Bayesian ridge regression has the covariance s^2 A^-1. That assumes equal noise in all
rows. The sandwich estimator A^-1 (B'W diag(residuals^2) WB + s^2 R) A^-1 follows the local noise,
but needs many rows per coefficient. The posterior is a weighted average of the two covariances.
"""

import math

import numpy as np

from sgct._base.backend import Floats, RowBatch, core
from sgct._model.expansion import Expansion, ExpansionBatch
from sgct._model.posterior import Posterior
from sgct._training.context import FitContext

_SAMPLE_COUNT = 32


def sample_posterior(
    expansion: Expansion,
    factor: core.RidgeFactor,
    residual_rows: RowBatch,
    factor_weight: float,
    total_weight: float,
    context: FitContext,
) -> Posterior:
    """Return the posterior of `expansion`, which was fitted to rows of `total_weight`.

    `factor` is the factorization of A for a subset of those rows, whose weight is `factor_weight`.
    `residual_rows` is a random sample of that subset, with its residuals as the targets.
    """
    options, rng = context.options, np.random.default_rng(context.seed)
    point_count, row_count = expansion.count_parameters(), len(residual_rows.X)
    noise_std = math.sqrt(residual_rows.compute_mean_square(residual_rows.targets))
    bayesian_normals, prior_normals = rng.standard_normal((2, _SAMPLE_COUNT, point_count))
    bayesian_errors = noise_std * factor.correlate_samples(bayesian_normals, options)

    scores = _sample_scores(expansion, residual_rows, rng, context)
    scores *= math.sqrt(factor_weight / residual_rows.row_weights.sum())
    scores += noise_std * np.sqrt(factor.ridges) * prior_normals
    sandwich_errors = np.array([factor.solve(score, options) for score in scores])

    # Residuals lack a fraction of the noise variance that equals the mean leverage.
    leverage = min(point_count / row_count, 1)
    errors = math.sqrt(leverage) * bayesian_errors + math.sqrt(1 - leverage) * sandwich_errors
    errors *= math.sqrt(factor_weight / total_weight)  # the variance is inverse to the weight
    return Posterior((ExpansionBatch.from_expansion(expansion, errors.T),))


def _sample_scores(
    expansion: Expansion, residual_rows: RowBatch, rng: np.random.Generator, context: FitContext
) -> Floats:
    """Return samples with the covariance B'W diag(residuals^2) WB, of shape (samples, points).

    Each sample is B'W residuals over one part of a random partition, so each row is visited once.
    The residuals get random signs, so that negating y does not change the samples.
    """
    signs = rng.choice([-1.0, 1.0], len(residual_rows.X))
    rows = residual_rows._replace(targets=signs * np.abs(residual_rows.targets))
    parts = np.array_split(rng.permutation(len(residual_rows.X)), _SAMPLE_COUNT)
    scores = [
        core.compute_function_sums(
            expansion.transforms, expansion.terms, False, rows.take(part), context.options
        )[expansion.positions, 0]
        for part in parts
    ]
    return math.sqrt(_SAMPLE_COUNT) * np.array(scores)
