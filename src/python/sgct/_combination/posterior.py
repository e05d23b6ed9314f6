"""Approximate the posterior of a combination, whose grids have no joint statistical model.

A `Posterior` holds random samples of the error of the fitted function. Only the range limiter,
which bounds uncertain predictions, uses this one.
"""

import math

import numpy as np

from sgct._base.basis import create_linear_terms
from sgct._base.transforms import apply_transforms
from sgct._model.expansion import ExpansionBatch
from sgct._model.posterior import Posterior
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData
from sgct._training.context import FitContext

_SAMPLE_COUNT = 16
_COVARIANCE_ROWS = 2_048
_MAX_DISTANCE_COLUMNS = 200


def approximate_posterior(
    data: TrainingData, feature_space: FeatureSpace, error: float, context: FitContext
) -> Posterior:
    """Return a posterior whose samples are random linear functions of the transformed columns.

    Its standard deviation is proportional to the Mahalanobis distance from the training rows in
    the numeric columns, and equals the model's RMSE `error` at the root mean square distance.
    """
    transforms = [
        transform.disable_extrapolation()
        for transform, dimension in zip(
            feature_space.get_transforms("warp"), feature_space.dimensions, strict=True
        )
        if dimension.role == "number" and dimension.low < dimension.high
    ][:_MAX_DISTANCE_COLUMNS]
    if not transforms:
        return Posterior()
    dimension_count = len(transforms)
    # A linear term is 2u - 1 for the transformed value u. The shape is (dimensions, rows).
    values = 2 * apply_transforms(transforms, data.sample.X[:_COVARIANCE_ROWS], context.options) - 1
    covariance = np.atleast_2d(np.cov(values, bias=True)) + 1e-8 * np.eye(dimension_count)
    normals = np.random.default_rng(context.seed).standard_normal((dimension_count, _SAMPLE_COUNT))
    # The covariance of the slopes is proportional to the inverse of `covariance`. The mean squared
    # Mahalanobis distance is `dimension_count`, hence the divisor.
    slopes = (
        np.linalg.solve(np.linalg.cholesky(covariance).T, normals)
        * error
        / math.sqrt(dimension_count)
    )
    # The first row holds the intercepts, which make each sample zero at the mean row.
    coefficients = np.vstack([-values.mean(axis=1) @ slopes, slopes]).astype(np.float32)
    terms = [(), *create_linear_terms(dimension_count)]
    return Posterior(
        (ExpansionBatch(transforms, terms, np.arange(dimension_count + 1), coefficients),)
    )
