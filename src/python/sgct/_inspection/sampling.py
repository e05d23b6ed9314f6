"""Quasi-Monte Carlo estimates of Sobol indices and effects, for models without a closed form.

An *output* is a target or a class probability. *Components* are the predicted values of which the
outputs are linear combinations: principal components, or the outputs themselves. A *replicate* is
an independently scrambled Sobol sequence, and a *round* draws `_ROWS_PER_ROUND` pairs of rows from
every replicate.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.stats import qmc

from sgct._base.backend import Floats, Integers
from sgct._inspection.anova import IndexArrays
from sgct._inspection.distributions import Distributions

_ROWS_PER_ROUND = 512
_MAX_ROUNDS = 64
_REPLICATE_COUNT = 8  # independent scrambles, from which the standard error is estimated
_MAX_STANDARD_ERROR = 0.0012  # about a quarter of the documented accuracy, 0.005
_MIN_VARIANCE = 1e-24  # an output with less normalized variance is treated as constant
# With more outputs than this, only 90% of them must converge, so that outputs that are nearly
# constant do not prolong the sampling.
_MAX_CONVERGED_OUTPUTS = 50
_CONVERGED_OUTPUT_FRACTION = 0.9
_PREDICTIONS_PER_EFFECT = 5e5  # summed over all grid points
# An effect averages over 512 to 16,384 rows. A Sobol sequence is balanced only at powers of two.
_MIN_LOG2_EFFECT_ROWS, _MAX_LOG2_EFFECT_ROWS = 9, 14
_MAX_BATCH_ENTRIES = 2_000_000  # of the matrix X in one prediction call


class SampledModel(NamedTuple):
    """A model whose outputs are `predict_components(X) @ loadings` plus a constant."""

    predict_components: Callable[[Floats], Floats]  # returns (rows, components)
    loadings: Floats  # (components, outputs)
    used_columns: list[int]  # the columns that can change a prediction


def sample_rows(distributions: Distributions, columns: list[int], row_count: int) -> Floats:
    """Return deterministic rows in which `columns` follow a scrambled Sobol sequence."""
    probabilities = _create_sobol_engine(len(columns), seed=0).random(row_count)
    return distributions.compute_quantile_rows(columns, probabilities[:, : len(columns)])


def estimate_indices(
    model: SampledModel, distributions: Distributions, column_count: int
) -> list[IndexArrays]:
    """Estimate the Sobol indices of each output.

    Each round adds samples for the columns whose standard error exceeds `_MAX_STANDARD_ERROR`.
    """
    used_count, output_count = len(model.used_columns), model.loadings.shape[1]
    samplers = [_PickFreezeSampler(model, distributions, seed) for seed in range(_REPLICATE_COUNT)]
    scale = samplers[0].estimate_scale()
    error_quantile = _CONVERGED_OUTPUT_FRACTION if output_count > _MAX_CONVERGED_OUTPUTS else 1

    # The sums run over the rounds. Converged columns leave `active_indices`, so `round_counts`
    # records for each pair of used columns the number of rounds that sampled both.
    variance_sums = np.zeros((_REPLICATE_COUNT, output_count))
    total_variance_sums = np.zeros((_REPLICATE_COUNT, used_count, output_count))
    cross_moment_sums = np.zeros((_REPLICATE_COUNT, used_count, used_count, output_count))
    round_counts = np.zeros((used_count, used_count))
    active_indices = np.arange(used_count)
    for round_count in range(1, _MAX_ROUNDS + 1):
        active_pairs = np.ix_(active_indices, active_indices)
        for replicate, sampler in enumerate(samplers):
            variance, total_variances, cross_moments = sampler.sample_round(active_indices, scale)
            variance_sums[replicate] += variance
            total_variance_sums[replicate, active_indices] += total_variances
            cross_moment_sums[replicate][active_pairs] += cross_moments
        round_counts[active_pairs] += 1

        # Each replicate's indices are relative to the mean variance of all replicates. A constant
        # output gets an infinite variance, which makes its indices zero.
        mean_sum = variance_sums.mean(axis=0)
        variance = np.where(mean_sum > _MIN_VARIANCE * round_count, mean_sum / round_count, np.inf)
        total = total_variance_sums / round_counts.diagonal()[:, None] / variance
        pairwise = cross_moment_sums / round_counts[..., None] / variance
        # The diagonal of the cross moments is -2 V_j; see `_PickFreezeSampler`.
        first_order = -pairwise.diagonal(axis1=1, axis2=2).swapaxes(1, 2) / 2

        relative_variance_errors = ((variance_sums - mean_sum) / round_count / variance)[:, None]
        stds = np.maximum(
            _estimate_ratio_std(total, relative_variance_errors),
            _estimate_ratio_std(first_order, relative_variance_errors),
        )
        standard_errors = np.quantile(stds, error_quantile, axis=1) / _REPLICATE_COUNT**0.5
        active_indices = np.flatnonzero(standard_errors > _MAX_STANDARD_ERROR)
        if not len(active_indices):
            break

    return _to_index_arrays(
        first_order.mean(axis=0).T,
        total.mean(axis=0).T,
        pairwise.mean(axis=0).T,
        model.used_columns,
        column_count,
    )


def _estimate_ratio_std(ratios: Floats, denominator_errors: Floats) -> Floats:
    """Return the standard deviation of `ratios` over the replicates (axis 0), by the delta method.

    `denominator_errors` holds the relative error of each replicate's denominator.
    """
    return np.asarray((ratios - ratios.mean(axis=0) * denominator_errors).std(axis=0, ddof=1))


def _to_index_arrays(
    first_order: Floats, total: Floats, pairwise: Floats, used_columns: list[int], column_count: int
) -> list[IndexArrays]:
    """Clip the estimates to their valid ranges, and insert zeros for the unused columns.

    The first axis of each estimate is the output, and the other axes follow `used_columns`.
    """
    output_count = len(total)
    all_first_order, all_total = np.zeros((2, output_count, column_count))
    all_first_order[:, used_columns] = first_order
    all_total[:, used_columns] = total.clip(0, 1)
    symmetric = (pairwise + pairwise.swapaxes(1, 2)).clip(0) / 2
    second_order = np.zeros((output_count, column_count, column_count))
    off_diagonal = 1 - np.eye(len(used_columns))
    second_order[:, *np.ix_(used_columns, used_columns)] = symmetric * off_diagonal
    return list(zip(all_first_order.clip(0, all_total), all_total, second_order, strict=True))


class _PickFreezeSampler:
    """Estimates variances from pairs of rows A and B of one scrambled Sobol sequence.

    D_j is the change in f(A) when column j is taken from B, and E_j is the change in f(B) when it
    is taken from A. The mean of D_j E_k is -2 V_j for k = j, and V_jk otherwise. The means of D_j^2
    and E_j^2 are twice the total-effect variance of column j (Jansen, 1999; Saltelli, 2002).
    V_j is the variance of the main effect of column j, and V_jk is the variance of the pure
    interaction of columns j and k.
    """

    def __init__(self, model: SampledModel, distributions: Distributions, seed: int) -> None:
        self._model = model
        self._distributions = distributions
        self._engine = _create_sobol_engine(2 * len(model.used_columns), seed)
        # Indices do not depend on an output's scale, so its largest loading is normalized to 1.
        self._loadings = model.loadings / np.abs(model.loadings).max(axis=0).clip(1e-300)

    def estimate_scale(self) -> float:
        """Return the approximate range of the predictions, and reset the sequence.

        Dividing by it keeps the squared differences from overflowing or underflowing.
        """
        values_a, values_b = map(self._model.predict_components, self._sample_pairs())
        self._engine.reset()
        return float(np.abs(values_a - values_b).max()) or 1.0

    def sample_round(self, active_indices: Integers, scale: float) -> tuple[Floats, Floats, Floats]:
        """Estimate moments of the outputs divided by `scale` from the next rows of the sequence.

        `active_indices` selects from `used_columns`. Return the variance (outputs,), the
        total-effect variances (active, outputs) and the means of D_j E_k (active, active, outputs).
        """
        A, B = self._sample_pairs()
        columns = [self._model.used_columns[index] for index in active_indices]
        values_a, D = _compute_swap_differences(self._model, A, B, columns)
        values_b, E = _compute_swap_differences(self._model, B, A, columns)
        D, E = D / scale, E / scale
        # For independent rows A and B, the mean of (f(A) - f(B))^2 is twice the variance.
        variance = np.mean(((values_a - values_b) / scale @ self._loadings) ** 2, axis=0) / 2
        # The divisor 4 averages two estimates of twice the total-effect variance.
        square_sums = (D.swapaxes(1, 2) @ D + E.swapaxes(1, 2) @ E) / 4
        # The subscripts i and j are columns, n is the row, and k and l are components.
        cross_sums = np.einsum("ink,jnl->ijkl", D, E, optimize=True)
        total_variances = self._to_output_moments(square_sums) / len(A)
        cross_moments = self._to_output_moments(cross_sums) / len(A)
        return variance, total_variances, cross_moments

    def _to_output_moments(self, moments: Floats) -> Floats:
        """Convert second moments from (..., components, components) to (..., outputs)."""
        return np.asarray(((moments @ self._loadings) * self._loadings).sum(axis=-2))

    def _sample_pairs(self) -> tuple[Floats, Floats]:
        """Return the next rows A and B, from the even and the odd dimensions of the sequence."""
        columns = self._model.used_columns
        probabilities = self._engine.random(_ROWS_PER_ROUND)[:, : 2 * len(columns)]
        A = self._distributions.compute_quantile_rows(columns, probabilities[:, 0::2])
        B = self._distributions.compute_quantile_rows(columns, probabilities[:, 1::2])
        return A, B


def _compute_swap_differences(
    model: SampledModel, X: Floats, replacement: Floats, columns: list[int]
) -> tuple[Floats, Floats]:
    """Return the components at `X`, and their change when each column comes from `replacement`.

    The shapes are (rows, components) and (len(columns), rows, components).
    """
    values = model.predict_components(X)
    differences = [np.empty((0, *values.shape))]
    for batch in np.array_split(columns, len(columns) * X.size // _MAX_BATCH_ENTRIES + 1):
        if len(batch):
            # Copy i of X takes column batch[i] from `replacement`.
            swapped = np.tile(X, (len(batch), 1, 1))
            swapped[np.arange(len(batch)), :, batch] = replacement[:, batch].T
            swapped_values = model.predict_components(swapped.reshape(-1, X.shape[1]))
            differences.append(swapped_values.reshape(len(batch), len(X), -1) - values)
    return values, np.concatenate(differences)


def estimate_effect(
    model: SampledModel, distributions: Distributions, columns: list[int], values: Sequence[Floats]
) -> Floats:
    """Estimate the ANOVA component of one or two `columns` on the grid of their encoded `values`.

    The result has one axis per column, followed by an axis for the outputs.
    """
    grid_size = np.prod([max(len(x), 1) for x in values])
    log2_row_count = np.log2(_PREDICTIONS_PER_EFFECT / grid_size)
    row_count = 1 << int(np.clip(log2_row_count, _MIN_LOG2_EFFECT_ROWS, _MAX_LOG2_EFFECT_ROWS))
    X = sample_rows(distributions, model.used_columns, row_count)
    mean = model.predict_components(X).mean(axis=0)
    main_effects = [
        _compute_partial_dependence(model, X, [column], x[:, None]) - mean
        for column, x in zip(columns, values, strict=True)
    ]
    if len(columns) == 1:
        return np.asarray(main_effects[0] @ model.loadings)
    grid = np.stack(np.meshgrid(*values, indexing="ij"), axis=-1)
    joint_means = _compute_partial_dependence(model, X, columns, grid.reshape(-1, 2))
    joint_means = joint_means.reshape(*grid.shape[:2], len(mean))
    interaction = joint_means - mean - main_effects[0][:, None] - main_effects[1]
    return np.asarray(interaction @ model.loadings)


def _compute_partial_dependence(
    model: SampledModel, X: Floats, columns: list[int], points: Floats
) -> Floats:
    """Average the components over `X` with `columns` fixed at each row of `points`.

    The result has shape (points, components).
    """
    means = [np.empty((0, len(model.loadings)))]
    for batch in np.array_split(points, len(points) * X.size // _MAX_BATCH_ENTRIES + 1):
        if len(batch):
            batch_X = np.tile(X, (len(batch), 1))
            batch_X[:, columns] = batch.repeat(len(X), axis=0)
            values = model.predict_components(batch_X)
            means.append(values.reshape(len(batch), len(X), -1).mean(axis=1))
    return np.concatenate(means)


def _create_sobol_engine(dimension_count: int, seed: int) -> qmc.Sobol:
    # SciPy scrambles differently if the same integer is passed as `rng`.
    return qmc.Sobol(max(dimension_count, 1), seed=seed)
