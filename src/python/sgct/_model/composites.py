"""Nodes that combine scalar nodes: in sequence, by a gate, or side by side.

A *scalar node* is a function that gives one value per row of X. Its gradient has the shape (rows,
columns).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats
from sgct._base.transforms import append_columns
from sgct._model.checks import check_scalar_nodes, require
from sgct._model.node import Node, OutputShape


@dataclass(frozen=True, eq=False)
class ResidualCorrection(Node):
    """base(X) + correction(X, base(X)): `correction` reads the base value as a last column."""

    base: Node
    correction: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return self.base, self.correction

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        values = self.base.predict(X, options)
        return values + self.correction.predict(append_columns(X, values), options)

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        values, gradient = self.base.predict_with_jacobian(X, options)
        corrections, partials = self.correction.predict_with_jacobian(
            append_columns(X, values), options
        )
        # By the chain rule, the last column of `partials` acts through the gradient of `base`.
        return values + corrections, gradient * (1 + partials[:, -1:]) + partials[:, :-1]

    def find_used_columns(self, column_count: int) -> set[int]:
        corrected = self.correction.find_used_columns(column_count + 1) - {column_count}
        return self.base.find_used_columns(column_count) | corrected

    def validate(self, column_count: int) -> OutputShape:
        check_scalar_nodes(column_count, self.base)
        check_scalar_nodes(column_count + 1, self.correction)
        return ()


@dataclass(frozen=True, eq=False)
class GatedMixture(Node):
    """(1 - gate) * interpolation + gate * extrapolation, where the values of `gate` are in [0, 1].

    `children` omits `gate`, which only weights the two models and has no counted parameters.
    """

    gate: Node
    interpolation: Node
    extrapolation: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return self.interpolation, self.extrapolation

    def mix(
        self,
        evaluate: Callable[[Node, NDArray[Any]], Floats],
        X: NDArray[Any],
        options: ExecutionOptions,
    ) -> Floats:
        """Return the gated mean of `evaluate(child, X)`, whose first axis is the rows."""
        values = evaluate(self.interpolation, X)
        weights = self.gate.predict(X, options)
        indices = np.flatnonzero(weights)  # only these rows need `extrapolation`
        differences = evaluate(self.extrapolation, X[indices]) - values[indices]
        # Transposing broadcasts the row weights over any further axes of `differences`.
        values[indices] += (weights[indices] * differences.T).T
        return values

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return self.mix(lambda child, rows: child.predict(rows, options), X, options)

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        weights, weight_gradient = self.gate.predict_with_jacobian(X, options)
        values, gradient = self.interpolation.predict_with_jacobian(X, options)
        other_values, other_gradient = self.extrapolation.predict_with_jacobian(X, options)
        differences = other_values - values
        gradient += weights[:, None] * (other_gradient - gradient)
        gradient += differences[:, None] * weight_gradient
        return values + weights * differences, gradient

    def find_used_columns(self, column_count: int) -> set[int]:
        return super().find_used_columns(column_count) | self.gate.find_used_columns(column_count)

    def validate(self, column_count: int) -> OutputShape:
        check_scalar_nodes(column_count, self.gate, *self.children)
        return ()


@dataclass(frozen=True, eq=False)
class Stack(Node):
    """The vector whose entries are the scalar nodes `components`."""

    components: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.components

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return np.stack([node.predict(X, options) for node in self.components], axis=-1)

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        results = [node.predict_with_jacobian(X, options) for node in self.components]
        values, gradients = zip(*results, strict=True)
        return np.stack(values, axis=-1), np.stack(gradients, axis=-1)

    def validate(self, column_count: int) -> OutputShape:
        require(self.components, "components must not be empty")
        check_scalar_nodes(column_count, *self.components)
        return (len(self.components),)
