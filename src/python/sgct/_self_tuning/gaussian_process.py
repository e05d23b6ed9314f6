"""The base model for few rows: a Gaussian process on all products of one-dimensional functions.

Once its hyperparameters are optimized, the products of largest prior variance are kept as an
ordinary expansion.

The factors of a product are its one-dimensional functions, at most one per dimension. Its
contribution is its prior variance times its mean square at the rows, relative to the kernel's
scale. A point is one stored coefficient. The evidence is the marginal likelihood, and `loo` means
leave-one-out. Predictions are raw: on the standardized link scale. The thresholds are empirical.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch
from sgct._base.basis import Term, compute_term_offsets
from sgct._model.expansion import Expansion
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.ensemble import EnsembleComponent
from sgct._self_tuning.kernel_prior import INTERCEPT_VARIANCE, KernelBasis, KernelPrior
from sgct._self_tuning.kernel_search import SEARCH_ROWS, KernelSearchResult
from sgct._training.context import FitContext

_OPTIMIZATION_ROWS = 300
_ITERATION_RANGE = 20, 40
_MAX_OPERATIONS = 6e8  # multiply-adds for the optimization of one kernel
_MAX_LOG_EVIDENCE_GAP = 8.0  # to the best kernel of the search, for a kernel to be optimized
_WEIGHT_TEMPERATURE = 2.0  # optimized hyperparameters exaggerate differences in log evidence
_MIN_RELATIVE_WEIGHT = 0.15
_MIN_POINTS_PER_KERNEL = 100  # with fewer points each, one large model beats an average
_PRODUCTS_PER_ROW, _PRODUCT_COUNT_RANGE = 8, (600, 2_000)


class GaussianProcessResult(NamedTuple):
    components: list[EnsembleComponent]
    loo_predictions: Floats  # per row, the raw prediction without that row
    loo_std: Floats  # the posterior standard deviation of each of `loo_predictions`, without noise
    noise_std: float


def supports_gaussian_process(
    data: TrainingData, feature_space: FeatureSpace, context: FitContext
) -> bool:
    """Return whether the rows are few and independent, the loss quadratic, and X not constant.

    The process is a refinement of the initial additive model, so `max_steps=0` excludes it.
    """
    max_rows = context.config.max_gaussian_process_rows
    has_few_rows = data.source is None and 1 < data.sample_size <= max_rows
    return (
        has_few_rows
        and not data.folds.has_dependent_rows
        and data.loss.is_quadratic
        and max(feature_space.distinct_counts) > 1
        and context.budget.max_steps > 0
    )


def fit_gaussian_process(
    search: KernelSearchResult, max_points: float, sample_count: int, context: FitContext
) -> GaussianProcessResult:
    """Average the best kernels of `search` and a noise-only model, weighted by their evidence."""
    sample, row_count = search.data.sample, search.data.sample_size
    rows = sample.take(slice(_OPTIMIZATION_ROWS))
    # A search on part of the rows predicts the ranking on all rows less well.
    max_gap = _MAX_LOG_EVIDENCE_GAP * (1 if row_count <= SEARCH_ROWS else 1.5)
    max_objective = search.priors[0].negative_log_posterior + max_gap
    priors = [prior for prior in search.priors if prior.negative_log_posterior <= max_objective]
    affordable_count = max(context.budget.max_points / _MIN_POINTS_PER_KERNEL, 1)
    priors = priors[: int(min(3 if row_count <= 150 else 2, affordable_count, max_points))]
    for prior in priors:
        # One iteration costs O(rows^2 * functions) for the kernel and O(rows^3) to factorize it.
        operations = len(rows.X) ** 2 * (1.5 * prior.factor_offsets[-1] + len(rows.X))
        prior.optimize(rows, int(np.clip(_MAX_OPERATIONS / operations, *_ITERATION_RANGE)), context)
    *weights, noise_only_weight = _compute_model_weights(priors, rows).tolist()
    product_count = int(np.clip(_PRODUCTS_PER_ROW * row_count, *_PRODUCT_COUNT_RANGE))
    product_count = int(min(product_count, max_points / (np.count_nonzero(weights) or 1)))

    rng, components = np.random.default_rng(context.seed), []
    loo_predictions, loo_variances = np.zeros((2, row_count))
    noise_variance = noise_only_weight * sample.compute_mean_square(sample.targets)
    parameter_count = 0.0
    for prior, weight in zip(priors, weights, strict=True):
        if weight:
            result = _compute_posterior(
                prior, sample, product_count, sample_count, rng, context.options
            )
            components.append(result.components[0]._replace(weight=weight))
            loo_predictions += weight * result.loo_predictions
            loo_variances += weight * result.loo_std**2
            noise_variance += weight * result.noise_std**2
            # An empirical count of the shared and the per-dimension hyperparameters.
            parameter_count += weight * (3 + 1.5 * prior.effective_parameter_count)
    # The hyperparameters were fitted to the left-out rows too, which makes their errors too small.
    errors = (1 + min(parameter_count / row_count, 1)) * (sample.targets - loo_predictions)
    return GaussianProcessResult(
        components, sample.targets - errors, np.sqrt(loo_variances), math.sqrt(noise_variance)
    )


def _compute_model_weights(priors: list[KernelPrior], rows: RowBatch) -> Floats:
    """Return a weight for each prior, and a last one for a constant plus noise."""
    row_count, best = len(rows.X), min(priors, key=lambda prior: prior.negative_log_posterior)
    variances = (rows.compute_mean_square(rows.targets) + 1e-30) / rows.row_weights.clip(1e-12)
    # The negative log evidence of independent noise; the last term accounts for the intercept.
    noise_only = (row_count + np.log(variances).sum() + math.log(row_count + 1)) / 2
    # Optimizing hyperparameters gains this much log evidence even on pure noise.
    optimism = 1 + math.log(len(priors[0].basis.transforms)) + best.effective_parameter_count
    objectives = np.array([*(p.negative_log_posterior for p in priors), noise_only - optimism])
    weights = np.exp((objectives.min() - objectives) / _WEIGHT_TEMPERATURE)
    weights[weights < _MIN_RELATIVE_WEIGHT] = 0
    return np.asarray(weights / weights.sum())


def _compute_posterior(
    prior: KernelPrior,
    rows: RowBatch,
    size: int,
    sample_count: int,
    rng: np.random.Generator,
    options: ExecutionOptions,
) -> GaussianProcessResult:
    """Fit the `size` products of largest variance, and draw `sample_count` posterior samples."""
    scale, noise_variance, function_variances = prior.variances
    values, row_count = prior.basis.evaluate_functions(rows.X, options), len(rows.X)
    # The lower bound keeps a function that is zero at all rows eligible, for its prior variance.
    contributions = function_variances * np.mean(values**2, axis=1).clip(1e-3 / row_count)
    factors, product_contributions, total_contribution = find_largest_products(
        prior.factor_offsets,
        contributions,
        max_count=size,
        min_contribution=1e-3 * noise_variance / row_count / scale,
    )
    # The factor index -1 selects the appended ones.
    padded_values = np.vstack([values, np.ones(row_count)])
    design = padded_values[factors[:, 0]]  # (products, rows)
    for indices in factors.T[1:]:
        design *= padded_values[indices]
    variances = scale * np.append(function_variances, 1)[factors].prod(axis=1)

    # The omitted products act as noise. If that would smooth an exact target, their variance is
    # assigned to the smaller half of the kept products instead.
    omitted_variance = scale * max(total_contribution - product_contributions.sum(), 0)
    if omitted_variance > noise_variance and len(factors) >= 3 * row_count:
        tail = slice(len(factors) // 2, None)
        variances[tail] *= 1 + omitted_variance / scale / product_contributions[tail].sum()
    elif len(factors) == size:  # otherwise only negligible products were omitted
        noise_variance += omitted_variance
    variances[0] += INTERCEPT_VARIANCE  # the first product is the constant

    prior_stds = np.sqrt(variances)
    design *= prior_stds[:, None]
    covariance = design.T @ design
    jitter = 1e-15 * row_count * covariance.diagonal()
    row_noise = noise_variance / rows.row_weights.clip(1e-12) + jitter
    cholesky = np.linalg.cholesky(covariance + np.diag(row_noise))
    dual = cho_solve((cholesky, True), rows.targets, check_finite=False)
    inverse = solve_triangular(cholesky, np.eye(row_count), lower=True, check_finite=False)
    # The diagonal of the inverse covariance; `dual` divided by it gives the leave-one-out
    # residuals.
    loo_precisions = (inverse**2).sum(axis=0)

    # Matheron's rule: a prior sample, less its posterior mean given its noisy values at the rows.
    errors = rng.standard_normal((len(variances), sample_count))
    noise = np.sqrt(row_noise)[:, None] * rng.standard_normal((row_count, sample_count))
    errors -= design @ cho_solve((cholesky, True), design.T @ errors + noise, check_finite=False)
    expansion = _create_expansion(prior.basis, factors, prior_stds * (design @ dual))
    return GaussianProcessResult(
        components=[
            EnsembleComponent(
                weight=1.0,
                expansion=expansion,
                posterior_mean=expansion,
                error_samples=prior_stds[:, None] * errors,
            )
        ],
        loo_predictions=rows.targets - dual / loo_precisions,
        loo_std=np.sqrt((1 / loo_precisions - row_noise).clip(0)),
        noise_std=math.sqrt(noise_variance),
    )


def find_largest_products(
    factor_offsets: list[int], contributions: Floats, max_count: int, min_contribution: float
) -> tuple[Integers, Floats, float]:
    """Find the largest products of `contributions` with at most one entry from each dimension.

    Dimension j has the entries from `factor_offsets[j]` to `factor_offsets[j + 1]`. Return the
    indices of each product's entries, padded with -1; the products; and the sum of all products.
    The empty product comes first, then the others in descending order. The largest products over
    some dimensions extend only the largest over fewer, so one sweep finds them.
    """
    factors: Integers = np.empty((1, 0), np.int64)
    products, total = np.ones(1), 1.0
    max_factors = [max(contributions[a:b].max(), 1.0) for a, b in pairwise(factor_offsets)]
    for dimension, (start, stop) in enumerate(pairwise(factor_offsets)):
        choices = np.append(1, contributions[start:stop])  # choice 0 omits this dimension
        extended, total = np.outer(products, choices).ravel(), total * choices.sum()
        # Drop a product only if no factors of later dimensions can raise it above the minimum.
        upper_bounds = extended[1:] * math.prod(max_factors[dimension + 1 :])
        kept = np.flatnonzero(upper_bounds > min_contribution) + 1
        if len(kept) >= max_count:
            kept = kept[np.argpartition(-extended[kept], max_count - 1)[: max_count - 1]]
        kept = np.append(0, kept)
        parents, choice_indices = np.divmod(kept, len(choices))
        new_factors = np.where(choice_indices, start + choice_indices - 1, -1)
        factors, products = np.column_stack([factors[parents], new_factors]), extended[kept]
    order = np.append(0, 1 + np.argsort(-products[1:], kind="stable"))
    # Sorting moves the padding to the front of each row, where all-padding columns are removed.
    factors = np.sort(factors[order], axis=1)
    max_length = max(int((factors >= 0).sum(axis=1).max()), 1)
    return factors[:, -max_length:], products[order], total


def _create_expansion(basis: KernelBasis, factors: Integers, coefficients: Floats) -> Expansion:
    """Return the expansion whose k-th function is the product of the functions `factors[k]`."""
    functions = [(axis, index, axis.size) for axis in basis.axes for index in range(axis.size)]
    # A term is a tuple of axes; `flat_index` is the row-major index of a product within its term.
    terms: dict[Term, int] = {}
    term_indices, flat_indices = [], []
    for product in factors.tolist():
        term, flat_index = [], 0
        for axis, index, size in [functions[factor] for factor in product if factor >= 0]:
            term.append(axis)
            flat_index = flat_index * size + index
        term_indices.append(terms.setdefault(tuple(term), len(terms)))
        flat_indices.append(flat_index)
    positions = compute_term_offsets(terms)[term_indices] + flat_indices
    return Expansion(basis.transforms, list(terms), positions, coefficients)
