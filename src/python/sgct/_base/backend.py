"""Imports the C++ core that is built for this CPU, and defines the arguments of its calls."""

import math
import os
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

__all__ = ["INSTRUCTIONS", "ExecutionOptions", "Floats", "Integers", "RowBatch", "core"]

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]


def _select_instruction_set() -> str:
    """Return the value of SGCT_INSTRUCTIONS, or else the widest set that the CPU supports."""
    supported: list[str] = import_module("sgct._core_baseline").get_instruction_sets()
    selected = os.environ.get("SGCT_INSTRUCTIONS") or supported[-1]
    if selected not in supported:
        raise ImportError(f"SGCT_INSTRUCTIONS is {selected!r}, but this CPU supports {supported}.")
    return selected


INSTRUCTIONS = _select_instruction_set()

if TYPE_CHECKING:
    import sgct._core as core
else:
    core = import_module(f"sgct._core_{INSTRUCTIONS}")


class ExecutionOptions(NamedTuple):
    """The thread count and deadline of a call into the core.

    A call raises `DeadlineExceededError` once `time.monotonic()` exceeds `deadline`.
    """

    thread_count: int = 1
    deadline: float = math.inf


class RowBatch(NamedTuple):
    """Rows in the numeric form that the core reads."""

    X: NDArray[Any]  # (rows, columns), with codes for categories and NaN for missing values
    targets: Floats = None  # type: ignore[assignment]  # omitted for prediction
    weights: Floats | None = None  # None if all weights are 1

    @property
    def row_weights(self) -> Floats:
        """`weights`, or an array of ones if `weights` is None."""
        return np.ones(len(self.X)) if self.weights is None else self.weights

    def take(self, indices: slice | Integers) -> RowBatch:
        weights = None if self.weights is None else self.weights[indices]
        return RowBatch(self.X[indices], self.targets[indices], weights)

    def compute_mean(self, values: Floats) -> float:
        """Return the weighted mean of `values`, which has one entry per row."""
        if self.weights is None:
            return float(values.mean())
        return float(self.weights @ values / self.weights.sum())

    def compute_mean_square(self, values: Floats) -> float:
        return self.compute_mean(values * values)
