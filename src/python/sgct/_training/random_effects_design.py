"""The basis functions of random effects, their marginal likelihood and their ridge solution.

A row activates one function of each term, so within a term the Gram matrix is diagonal, and the
marginal likelihood follows from two sums per function.

A term is a set of basis functions, such as one indicator per category of a column. Arrays with one
entry per function concatenate the terms, which start at `term_offsets`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch, core
from sgct._base.basis import Term, compute_term_offsets
from sgct._base.transforms import FeatureTransform
from sgct._model.expansion import Expansion
from sgct._preprocessing.loss import Loss
from sgct._training.sparse_ridge import SparseRidgeProblem

_VARIANCE_RATIOS = np.logspace(-2, 6, 17)  # of a function's prior to the noise of its estimate
_CG_ITERATIONS = 8
# Under a log link one solve moves an effect by about 1, and effects may span decades.
_MAX_SOLVES, _COEFFICIENT_TOLERANCE = 8, 0.1


@dataclass(frozen=True)
class Moments:
    """Sums over rows with weights w and targets y. Moments of disjoint rows can be added."""

    products: Floats  # per function phi, the sum of w * phi * y
    norms: Floats  # per function, the sum of w * phi^2
    target_norm: float  # the sum of w * y^2
    row_count: int

    def __add__(self, other: Moments) -> Moments:
        return Moments(
            self.products + other.products,
            self.norms + other.norms,
            self.target_norm + other.target_norm,
            self.row_count + other.row_count,
        )


class TermEvidence(NamedTuple):
    log_gains: Floats  # per term, the log marginal likelihood that it adds on its own
    ridges: Floats  # per term, the ridge that maximizes it


@dataclass(frozen=True)
class RandomEffectsDesign:
    """All functions of `terms`, as a `SparseDesign`. The functions of a term share one ridge."""

    transforms: list[FeatureTransform]
    terms: list[Term]

    @cached_property
    def term_offsets(self) -> Integers:
        return compute_term_offsets(self.terms)

    @property
    def term_sizes(self) -> Integers:
        return np.diff(self.term_offsets)

    def to_expansion(self, coefficients: Floats) -> Expansion:
        return Expansion.from_dense(self.transforms, self.terms, coefficients)

    def predict(self, X: NDArray[Any], coefficients: Floats, options: ExecutionOptions) -> Floats:
        return self.to_expansion(coefficients).predict(X, options)

    def compute_weighted_sums(self, rows: RowBatch, options: ExecutionOptions) -> Floats:
        return self.compute_moments(rows, options).products.copy()

    def compute_moments(self, rows: RowBatch, options: ExecutionOptions) -> Moments:
        sums = core.compute_function_sums(self.transforms, self.terms, False, rows, options)
        target_norm = float(rows.row_weights @ rows.targets**2)
        return Moments(sums[:, 0], sums[:, 1], target_norm, len(rows.targets))

    def compute_evidence(self, moments: Moments) -> TermEvidence:
        """Maximize each term's marginal likelihood over a grid of prior variances.

        With the ratio t of prior to noise variance and the noise variance profiled out, the gain is
            -(row_count * log(1 - sum(t p^2 / (1 + t n)) / target_norm) + sum(log(1 + t n))) / 2,
        where p and n are a function's entries in `products` and `norms`.
        """
        # Each term is divided by the mean norm of its functions that have rows, so that one grid of
        # ratios suits all terms.
        active_counts = self._sum_by_term(1.0 * (moments.norms > 0)).clip(1)
        mean_norms = (self._sum_by_term(moments.norms) / active_counts).clip(1e-300)
        relative_norms = moments.norms / mean_norms.repeat(self.term_sizes)
        relative_squares = moments.products**2 / mean_norms.repeat(self.term_sizes)
        log_gains = np.empty((len(_VARIANCE_RATIOS), len(self.terms)))
        for index, ratio in enumerate(_VARIANCE_RATIOS):
            inflations = 1 + ratio * relative_norms
            explained = self._sum_by_term(ratio * relative_squares / inflations)
            unexplained = (1 - explained / max(moments.target_norm, 1e-300)).clip(1e-15)
            complexity = self._sum_by_term(np.log(inflations))
            log_gains[index] = -(moments.row_count * np.log(unexplained) + complexity) / 2
        best_ratios = _VARIANCE_RATIOS[log_gains.argmax(axis=0)]
        return TermEvidence(log_gains.max(axis=0), mean_norms / best_ratios)

    def create_problem(self, ridges: Floats, norms: Floats, loss: Loss) -> SparseRidgeProblem:
        return SparseRidgeProblem(self, ridges.repeat(self.term_sizes), norms, loss)

    def solve(
        self, ridges: Floats, rows: RowBatch, offsets: Floats, loss: Loss, options: ExecutionOptions
    ) -> Floats:
        """Return the coefficients that minimize the loss of offsets + effects, plus the ridges."""
        coefficients, raw_predictions = np.zeros(self.term_offsets[-1]), offsets
        for _ in range(_MAX_SOLVES):
            moments = self.compute_moments(
                loss.compute_working_response(rows, raw_predictions), options
            )
            problem, previous = self.create_problem(ridges, moments.norms, loss), coefficients
            initial = previous if previous.any() else None
            coefficients = problem.solve(rows, offsets, _CG_ITERATIONS, options, initial)
            if loss.is_quadratic or np.abs(coefficients - previous).max() < _COEFFICIENT_TOLERANCE:
                break
            raw_predictions = offsets + self.predict(rows.X, coefficients, options)
        return coefficients

    def update_ridges(self, ridges: Floats, coefficients: Floats, moments: Moments) -> Floats:
        """Return MacKay's update: noise variance * degrees of freedom / sum of coefficients^2.

        The result has one ridge per term. `moments` must be of the residuals after `coefficients`.
        """
        degrees = moments.norms / (moments.norms + ridges.repeat(self.term_sizes))
        residual_degrees = max(moments.row_count - degrees.sum(), 0.1 * moments.row_count)
        noise_variance = max(moments.target_norm, 1e-12) / residual_degrees
        coefficient_norms = self._sum_by_term(coefficients * coefficients + 1e-300)
        return np.asarray(noise_variance * self._sum_by_term(degrees) / coefficient_norms)

    def _sum_by_term(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.term_offsets[:-1])
