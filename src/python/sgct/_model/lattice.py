"""Sums of piecewise linear functions on sparse, randomly shifted lattices; see `lattice.h`.

A *lattice* is a regular grid over some *coordinates*, which are transformed columns of X. Each grid
point, or *vertex*, has a basis function that is 1 there, 0 at all other vertices, and linear on the
simplices between them. Only vertices near training rows are stored.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats, RowBatch, core
from sgct._base.transforms import FeatureTransform
from sgct._model.checks import check_array, check_transforms, require
from sgct._model.node import NativeCacheMixin, Node, OutputShape


class Lattice(NamedTuple):
    """A lattice with its vertices where `scales` * coordinates + `shifts` are integers."""

    coordinate_indices: tuple[int, ...]
    scales: tuple[float, ...]
    shifts: tuple[float, ...]
    category_indices: tuple[int, ...]  # coordinates whose categories have separate vertices


@dataclass(frozen=True, eq=False)
class LatticeVertices(NativeCacheMixin):
    """The stored vertices of several lattices. Each defines a basis function of the coordinates."""

    lattices: list[Lattice]
    counts: list[int]  # of vertices, per lattice
    keys: NDArray[np.uint32]  # the vertices' hashes: concatenated, and sorted within each lattice

    @cached_property
    def compiled(self) -> core.LatticeEnsemble:
        return core.LatticeEnsemble(self.lattices, self._split_by_lattice(self.keys))

    def predict(
        self, coordinates: NDArray[Any], coefficients: Floats, options: ExecutionOptions
    ) -> Floats:
        """Return the values at `coordinates`, given one coefficient per vertex."""
        with_jacobian = False
        return self.compiled.predict(RowBatch(coordinates), coefficients, with_jacobian, options)[0]

    def compute_weighted_sums(self, rows: RowBatch, options: ExecutionOptions) -> Floats:
        """Return, per vertex, the sum over `rows` of weight * basis function * target."""
        return self.compiled.compute_weighted_sums(rows, options)

    def select_vertices(self, mask: NDArray[np.bool_]) -> LatticeVertices:
        counts = [int(part.sum()) for part in self._split_by_lattice(mask)]
        return replace(self, counts=counts, keys=self.keys[mask])

    def _split_by_lattice[T: np.generic](self, values: NDArray[T]) -> list[NDArray[T]]:
        return np.split(values, np.cumsum(self.counts)[:-1])


@dataclass(frozen=True, eq=False)
class LatticeEnsemble(Node):
    """A linear combination of the basis functions of `vertices`."""

    transforms: list[FeatureTransform]  # from the columns to the coordinates
    vertices: LatticeVertices
    coefficients: NDArray[np.float32]  # one per vertex

    @cached_property
    def compiled(self) -> tuple[core.FeatureTransforms, Floats]:
        """The transforms and coefficients in the form that the core reads."""
        return core.FeatureTransforms(self.transforms), self.coefficients.astype(np.float64)

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        transforms, coefficients = self.compiled
        with_slopes = False
        coordinates = transforms.apply(RowBatch(X), with_slopes, options)[0].T
        return self.vertices.predict(coordinates, coefficients, options)

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        transforms, coefficients = self.compiled
        with_slopes = with_jacobian = True
        coordinates, slopes = transforms.apply(RowBatch(X), with_slopes, options)
        values, coordinate_gradients = self.vertices.compiled.predict(
            RowBatch(coordinates.T), coefficients, with_jacobian, options
        )
        # Apply the chain rule. `slopes` and `coordinate_gradients` are (coordinates, rows).
        gradient = np.zeros(X.shape, order="F")
        for index, transform in enumerate(self.transforms):
            gradient[:, transform.column] += slopes[index] * coordinate_gradients[index]
        return values, gradient

    def count_parameters(self) -> int:
        return len(self.coefficients)

    def find_used_columns(self, column_count: int) -> set[int]:
        return {transform.column for transform in self.transforms}

    def validate(self, column_count: int) -> OutputShape:
        check_transforms(self.transforms, column_count)
        counts = self.vertices.counts
        require(counts and min(counts) >= 0, "counts must be non-empty and non-negative")
        check_array("keys", self.vertices.keys, (sum(counts),), np.uint32)
        check_array("coefficients", self.coefficients, (sum(counts),), np.float32)
        return ()
