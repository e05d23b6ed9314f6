"""Compares the candidate kernels of the Gaussian process after a few optimization steps each.

A kernel is defined by a basis of one-dimensional functions and a hyperprior. A transform maps a
column to [0, 1]: "linear" is min-max scaling, and a "warp" is between that and the rank transform.
The evidence is the marginal likelihood. The thresholds are empirical.
"""

import math
from typing import NamedTuple

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats
from sgct._base.basis import Basis
from sgct._base.transforms import FeatureTransform
from sgct._preprocessing.dimension import Dimension
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.kernel_prior import EXACT, OSCILLATORY, KernelBasis, KernelPrior
from sgct._training.context import FitContext
from sgct._training.screening import compute_main_effects, select_largest

SEARCH_ROWS = 100
_SEARCH_ITERATIONS = 14
_MAX_DIMENSIONS = 40
_MAX_DEGREE = 16
_MAX_EXACT_ERROR = 0.08  # of the variance; with a lower leave-one-out error y may be noise-free
_MAX_OSCILLATORY_DIMENSIONS = 4
_MIN_BULK_RANGE = 0.05  # the 10th to 90th percentile, relative to the range, without an outlier
_WIDE_PADDING = 0.2  # see `_pad_transform`
_TOTAL_POLYNOMIAL_COUNT = 240  # divided among the dimensions, to give the degree of each


class KernelSearchResult(NamedTuple):
    """The priors, best first, and two scores of `priors[0]` that are comparable between links."""

    data: TrainingData
    priors: list[KernelPrior]
    negative_log_evidence: float  # of y in the user's units, including the hyperprior
    loo_error: float  # the mean squared leave-one-out error of y / max |y|


def compare_kernels(
    data: TrainingData, feature_space: FeatureSpace, context: FitContext
) -> KernelSearchResult:
    """Optimize each kernel briefly on the first rows. The deadline skips all but the first."""
    rows = data.sample.take(slice(SEARCH_ROWS))
    loo_residuals: dict[KernelPrior, Floats] = {}

    def try_prior(prior: KernelPrior) -> None:
        loo_residuals[prior] = prior.optimize(rows, _SEARCH_ITERATIONS, context).loo_residuals

    for basis in _create_kernel_bases(data, feature_space, context.options):
        if not loo_residuals or not context.poll_deadline():
            try_prior(KernelPrior(basis))
    may_be_exact = min(map(rows.compute_mean_square, loo_residuals.values())) < _MAX_EXACT_ERROR
    # Under a hyperprior that favors smooth functions, an oscillating target looks like noise.
    may_oscillate = len(feature_space) <= _MAX_OSCILLATORY_DIMENSIONS
    for prior in list(loo_residuals):
        if context.poll_deadline():
            break
        if may_be_exact:
            prior.set_hyperprior(EXACT)
            try_prior(prior)
        elif may_oscillate and not prior.basis.is_additive:
            try_prior(KernelPrior(prior.basis, OSCILLATORY))
    priors = sorted(loo_residuals, key=lambda prior: prior.negative_log_posterior)

    # Convert the scores to the units of y. A density changes by the Jacobian of the link and
    # scaling.
    y, loss = data.observed[:SEARCH_ROWS], data.loss
    log_jacobian, errors = len(y) * math.log(loss.scale), loss.scale * loo_residuals[priors[0]]
    if loss.link == "log":
        log_jacobian += float(np.log(y).sum())
        errors = y * np.expm1(-errors.clip(-30, 30))
    loo_error = rows.compute_mean_square(errors / np.abs(y).max().clip(1e-300))
    negative_log_evidence = priors[0].negative_log_posterior + log_jacobian
    return KernelSearchResult(data, priors, negative_log_evidence, loo_error)


def _create_kernel_bases(
    data: TrainingData, feature_space: FeatureSpace, options: ExecutionOptions
) -> list[KernelBasis]:
    """Return the candidates: polynomials in several transforms, local bumps, and a linear model."""
    row_count, category_counts = data.sample_size, feature_space.category_counts
    varying = [index for index, count in enumerate(feature_space.distinct_counts) if count > 1]
    selected = varying
    if len(varying) > _MAX_DIMENSIONS:
        effects = compute_main_effects(feature_space, "linear", data.sample, options)[varying]
        selected = [varying[index] for index in select_largest(effects, _MAX_DIMENSIONS)]
    max_degree = _MAX_DEGREE + 4 * (len(selected) <= 3)
    degree = int(np.clip(_TOTAL_POLYNOMIAL_COUNT // max(len(selected), 1), 6, max_degree))

    def create_basis(
        transforms: list[FeatureTransform], basis: Basis, max_level: int, dimensions: list[int]
    ) -> KernelBasis:
        # `dimensions` are renumbered from 0. A categorical or binary dimension needs only one
        # level.
        axes = []
        for new_index, index in enumerate(dimensions):
            has_one_level = category_counts[index] or feature_space.distinct_counts[index] == 2
            for level in range(1, (1 if has_one_level else max_level) + 1):
                axis = feature_space.create_axis(index, basis, level)
                axes.append(axis._replace(transform_index=new_index))
        return KernelBasis(
            [transforms[index] for index in dimensions], axes, is_additive=max_level == 1
        )

    def create_polynomials(transforms: list[FeatureTransform], padding: float) -> KernelBasis:
        padded = [
            transform if category_count else _pad_transform(transform, padding)
            for transform, category_count in zip(transforms, category_counts, strict=True)
        ]
        return create_basis(padded, Basis.LEGENDRE, degree, selected)

    warped = feature_space.get_transforms("warp")
    scaled = [
        (warped if _has_far_outlier(dimension) else feature_space.get_transforms("linear"))[index]
        for index, dimension in enumerate(feature_space.dimensions)
    ]
    logarithmic = [
        _create_log_transform(feature_space, index, row_count) or transform
        for index, transform in enumerate(scaled)
    ]
    padding = 1 / (row_count + 2)  # about the gap between a uniform sample and its interval's end
    bases = [create_polynomials(scaled, padding)]
    has_logarithms = any(logarithmic[index].logarithmic for index in selected)
    if has_logarithms and (data.loss.link == "log" or row_count >= 30):
        bases.append(create_polynomials(logarithmic, padding))
    if data.loss.link == "identity":  # polynomials on a wider interval oscillate less at the ends
        bases.append(create_polynomials(scaled, _WIDE_PADDING))
    parabola_level = 6 if len(selected) <= 6 else 4
    bases.append(create_basis(warped, Basis.PARABOLA, parabola_level, selected))
    return [*bases, create_basis(scaled, Basis.LEGENDRE, max_level=1, dimensions=varying)]


def _pad_transform(transform: FeatureTransform, padding: float) -> FeatureTransform:
    """Compress the result from [0, 1] to [padding, 1 - padding]."""
    width = 1 - 2 * padding
    return transform._replace(
        u=padding + width * transform.u, missing=padding + width * transform.missing
    )


def _has_far_outlier(dimension: Dimension) -> bool:
    """Return whether min-max scaling would compress most values into a tiny interval."""
    low, high = dimension.compute_quantiles(np.array([0.1, 0.9]))
    is_compressed = 0 < high - low < _MIN_BULK_RANGE * (dimension.high - dimension.low)
    return dimension.role == "number" and bool(is_compressed)


def _create_log_transform(
    feature_space: FeatureSpace, index: int, row_count: int
) -> FeatureTransform | None:
    """Return min-max scaling of log x, or None unless dimension `index` is clearly positive."""
    dimension = feature_space.dimensions[index]
    is_positive = dimension.role == "number" and dimension.high > dimension.low > 1e-100
    if not (feature_space.uses_warps and is_positive and feature_space.extrapolation != "linear"):
        return None
    median = dimension.compute_median()
    # A uniform sample from [0, high] has a minimum of about high / row_count.
    may_include_zero = dimension.low * (2 * row_count) ** 0.9 < dimension.high < 5 * median
    x = np.log([dimension.low, dimension.high])
    # With two distinct values or a narrow range, the logarithm is equivalent to min-max scaling.
    if may_include_zero or feature_space.distinct_counts[index] == 2 or not np.ptp(x) > 0.1:
        return None
    u = feature_space.get_transforms("linear")[index].u
    extent = feature_space.extrapolation_range * min(np.ptp(x), 100)
    missing = (math.log(median) - x[0]) / np.ptp(x)
    return FeatureTransform(
        dimension.column, x, u, x[0] - extent, x[1] + extent, missing, logarithmic=True
    )
