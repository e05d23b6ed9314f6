"""The normal equations of weighted least squares on some basis functions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch, core
from sgct._base.basis import Term
from sgct._base.transforms import FeatureTransform


@dataclass(frozen=True)
class NormalEquations:
    """B'WB and B'Wy, for the design matrix B. The equations of disjoint rows add up."""

    gram: Floats  # the lower triangle, packed row by row
    rhs: Floats

    def __add__(self, other: NormalEquations) -> NormalEquations:
        return NormalEquations(self.gram + other.gram, self.rhs + other.rhs)

    def append_functions(self, new: NormalEquations) -> NormalEquations:
        """Append the equations of further functions, as assembled with `first_new`."""
        return NormalEquations(np.append(self.gram, new.gram), np.append(self.rhs, new.rhs))

    def subtract_rows(self, removed: NormalEquations) -> NormalEquations:
        """Subtract the rows of `removed`, and keep only its functions, which must come first."""
        fraction = 1 - 1e-6  # the remainder keeps rounding from making the system indefinite
        return NormalEquations(
            self.gram[: len(removed.gram)] - fraction * removed.gram,
            self.rhs[: len(removed.rhs)] - fraction * removed.rhs,
        )

    def factorize(self, ridges: Floats, options: ExecutionOptions) -> core.RidgeFactor:
        """Return the Cholesky factorization of B'WB + diag(ridges)."""
        return core.RidgeFactor(self.gram, ridges, options)

    def solve(self, ridges: Floats, options: ExecutionOptions) -> Floats:
        return self.factorize(ridges, options).solve(self.rhs, options)


def assemble_normal_equations(
    transforms: Sequence[FeatureTransform],
    terms: Sequence[Term],
    positions: Integers,
    rows: RowBatch,
    options: ExecutionOptions,
    *,
    first_new: int = 0,
    first_float32: int | None = None,
) -> NormalEquations:
    """Return the equations of the functions at `positions[first_new:]` on `rows`; see `gram.h`.

    The functions from index `first_float32` on are accumulated in single precision.
    """
    first_float32 = len(positions) if first_float32 is None else first_float32
    return NormalEquations(
        *core.assemble_normal_equations(
            transforms, terms, positions, first_new, first_float32, rows, options
        )
    )
