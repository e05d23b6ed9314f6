"""Nodes that turn a vector of components into a model's outputs: targets or class probabilities.

A *component* is a separately fitted scalar model: of one principal component of the targets, or of
the probability of one class. Jacobians have the shape (rows, columns, components or outputs).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from sgct._base.backend import ExecutionOptions, Floats
from sgct._model.checks import check_array, require
from sgct._model.composites import Stack
from sgct._model.node import Node, OutputShape


@dataclass(frozen=True, eq=False)
class TargetPCA(Node):
    """Reconstructs many targets from their principal components: mean + components @ loadings."""

    components: Stack
    mean: Floats  # per target
    scales: Floats  # per target, the divisor that standardized it
    directions: NDArray[np.float32]  # (components, targets), for the standardized targets
    residual_std: Floats  # per target, of the part that the components do not represent

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.components,)

    @cached_property
    def loadings(self) -> Floats:
        """The directions in the targets' units."""
        return np.asarray(self.directions * self.scales)

    def reconstruct_targets(self, component_values: Floats) -> Floats:
        """Map an array of shape (rows, components) to (rows, targets)."""
        return np.asarray(self.mean + component_values @ self.loadings)

    def propagate_std(self, component_stds: Floats, residual_factor: float) -> Floats:
        """Return the targets' standard deviations, given those of independent components.

        `residual_std` is included, multiplied by `residual_factor`.
        """
        variances = component_stds**2 @ self.directions.astype(np.float64) ** 2
        explained_std = self.scales * np.sqrt(variances)
        return np.asarray(np.hypot(explained_std, residual_factor * self.residual_std))

    def select_target(self, index: int) -> TargetPCA:
        selection = slice(index, index + 1)
        return replace(
            self,
            mean=self.mean[selection],
            scales=self.scales[selection],
            directions=self.directions[:, selection],
            residual_std=self.residual_std[selection],
        )

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return self.reconstruct_targets(self.components.predict(X, options))

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        values, jacobian = self.components.predict_with_jacobian(X, options)
        return self.reconstruct_targets(values), jacobian @ self.loadings

    def validate(self, column_count: int) -> OutputShape:
        component_shape = self.components.validate(column_count)
        check_array("mean", self.mean, (None,))
        check_array("scales", self.scales, self.mean.shape)
        check_array("residual_std", self.residual_std, self.mean.shape)
        check_array("directions", self.directions, (*component_shape, len(self.mean)), np.float32)
        return (len(self.mean),)


@dataclass(frozen=True, eq=False)
class OneVsRest(Node):
    """Class probabilities, proportional to q^`inverse_temperature`.

    Each component predicts the probability q of one class against all others. Two classes have a
    single component, for the second class.
    """

    components: Stack
    inverse_temperature: float

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.components,)

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return normalize_probabilities(
            self.components.predict(X, options), self.inverse_temperature
        )

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        values, jacobian = self.components.predict_with_jacobian(X, options)
        probabilities = normalize_probabilities(values, self.inverse_temperature)
        if values.shape[1] == 1:
            # The single component q gives the two classes the values 1 - q and q.
            jacobian = jacobian * [-1, 1]
        # The logits are z = inverse_temperature * log(q), and the derivative of their softmax is
        # dp_k = p_k * (dz_k - sum_j p_j * dz_j).
        logit_jacobian = self.inverse_temperature * jacobian / expand_binary(values)[:, None]
        mean_jacobian = (probabilities[:, None] * logit_jacobian).sum(axis=2, keepdims=True)
        return probabilities, probabilities[:, None] * (logit_jacobian - mean_jacobian)

    def validate(self, column_count: int) -> OutputShape:
        self.components.validate(column_count)
        component_count = len(self.components.children)
        require(component_count != 2, "two classes must have one component")
        require(
            0 < self.inverse_temperature < math.inf,
            f"inverse_temperature must be positive and finite, not {self.inverse_temperature}",
        )
        return (max(component_count, 2),)


def normalize_probabilities(component_values: Floats, inverse_temperature: float) -> Floats:
    """Map one-versus-rest probabilities of shape (rows, components) to (rows, classes)."""
    logits = inverse_temperature * np.log(expand_binary(component_values))
    return np.asarray(softmax(logits, axis=1))


def expand_binary(probabilities: Floats) -> Floats:
    """Prepend the column of the first class, if `probabilities` has only that of the second."""
    if probabilities.shape[1] > 1:
        return probabilities
    return np.column_stack([1 - probabilities, probabilities])
