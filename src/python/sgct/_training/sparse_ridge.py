"""Ridge regression with a large, sparse design matrix, by preconditioned conjugate gradients.

B is the design matrix and W the diagonal matrix of row weights. `offsets` are fixed predictions on
the link scale. The working response holds the residuals and weights of the least-squares
approximation of the loss. A reducer maps a chunk of rows to an array that is summed over chunks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator, cg

from sgct._base.backend import ExecutionOptions, Floats, RowBatch
from sgct._preprocessing.loss import Loss
from sgct._preprocessing.training_data import ChunkReducer, TrainingData
from sgct._training.line_search import search_step_size

_NEWTON_STEPS = 3  # for a loss that is not quadratic
_RTOL = 1e-9  # of conjugate gradients, which usually end at their iteration limit instead

type _SumOverRows = Callable[[ChunkReducer[Floats]], Floats]
"""Applies a reducer to the working responses of all rows, and returns the sum."""


class SparseDesign(Protocol):
    """The design matrix B of some basis functions, as an operator on any rows."""

    def predict(
        self, X: NDArray[Any], coefficients: Floats, options: ExecutionOptions, /
    ) -> Floats:
        """Return B @ coefficients."""

    def compute_weighted_sums(self, rows: RowBatch, options: ExecutionOptions, /) -> Floats:
        """Return B'W @ rows.targets."""


@dataclass(frozen=True)
class SparseRidgeProblem:
    """Minimizes the loss of offsets + B @ c, plus the sum of ridges * c^2, over coefficients c."""

    design: SparseDesign
    ridges: Floats
    diagonal: Floats  # approximates or exceeds that of B'WB; for the preconditioner
    loss: Loss

    def solve(
        self,
        rows: RowBatch,
        offsets: Floats,
        max_iterations: int,
        options: ExecutionOptions,
        initial: Floats | None = None,
    ) -> Floats:
        """Return the coefficients for rows in memory, starting from `initial` or from zero.

        A loss that is not quadratic takes several Newton steps, each with half of the iterations.
        """
        design, loss = self.design, self.loss
        coefficients = np.zeros(len(self.ridges)) if initial is None else initial
        raw_predictions = (
            offsets if initial is None else offsets + design.predict(rows.X, initial, options)
        )
        iteration_count = max_iterations if loss.is_quadratic else (max_iterations + 1) // 2
        for _ in range(1 if loss.is_quadratic else _NEWTON_STEPS):
            working_rows = loss.compute_working_response(rows, raw_predictions)
            sum_over_rows = partial(_apply_reducer, working_rows, options)
            step = self._compute_newton_step(sum_over_rows, coefficients, iteration_count)
            if not loss.is_quadratic:
                change = design.predict(rows.X, step, options)
                step_size = search_step_size(loss, rows, raw_predictions, change)
                step, raw_predictions = step_size * step, raw_predictions + step_size * change
            coefficients = coefficients + step
        return coefficients

    def refine_on_all_rows(
        self,
        data: TrainingData,
        prepare_chunk: ChunkReducer[tuple[RowBatch, Floats]],
        initial: Floats,
        max_iterations: int,
        options: ExecutionOptions,
    ) -> Floats:
        """Return `initial` plus one Newton step on all rows, in `max_iterations` + 1 passes.

        `prepare_chunk` returns a chunk's rows as the design reads them, and their offsets.
        """

        def sum_over_rows(reducer: ChunkReducer[Floats]) -> Floats:
            reduce_chunk = partial(self._reduce_working_rows, prepare_chunk, initial, reducer)
            return data.sum_chunks(reduce_chunk, options)

        return initial + self._compute_newton_step(sum_over_rows, initial, max_iterations)

    def _reduce_working_rows(
        self,
        prepare_chunk: ChunkReducer[tuple[RowBatch, Floats]],
        coefficients: Floats,
        reducer: ChunkReducer[Floats],
        chunk: RowBatch,
        options: ExecutionOptions,
    ) -> Floats:
        """Apply `reducer` to the working response of `chunk` at `coefficients`."""
        rows, offsets = prepare_chunk(chunk, options)
        raw_predictions = offsets + self.design.predict(rows.X, coefficients, options)
        return reducer(self.loss.compute_working_response(rows, raw_predictions), options)

    def _compute_newton_step(
        self, sum_over_rows: _SumOverRows, coefficients: Floats, max_iterations: int
    ) -> Floats:
        """Solve (B'WB + ridges) step = B'W residuals - ridges * coefficients, approximately."""

        def multiply_hessian(vector: Floats) -> Floats:
            return (
                sum_over_rows(partial(_multiply_gram, self.design, vector)) + self.ridges * vector
            )

        rhs = sum_over_rows(self.design.compute_weighted_sums) - self.ridges * coefficients
        hessian = LinearOperator((len(rhs), len(rhs)), multiply_hessian, dtype=np.float64)
        preconditioner = diags_array(1 / (self.diagonal + self.ridges))
        step: Floats = cg(hessian, rhs, rtol=_RTOL, maxiter=max_iterations, M=preconditioner)[0]
        return step


def _apply_reducer(
    rows: RowBatch, options: ExecutionOptions, reducer: ChunkReducer[Floats]
) -> Floats:
    return reducer(rows, options)


def _multiply_gram(
    design: SparseDesign, vector: Floats, rows: RowBatch, options: ExecutionOptions
) -> Floats:
    """Return B'WB @ vector for these rows."""
    values = design.predict(rows.X, vector, options)
    return design.compute_weighted_sums(rows._replace(targets=values), options)
