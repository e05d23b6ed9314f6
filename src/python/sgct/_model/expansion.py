"""Linear combinations of tensor-product basis functions: the main leaf nodes of a model.

A *transform* is a piecewise linear function of one column of X, usually onto the unit interval. An
*axis* is a set of 1-D basis functions of one transform. A *term* is a tuple of axes, and spans all
products of one function per axis. The empty term () is the constant 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch, core
from sgct._base.basis import Basis, Term, compute_term_offsets, create_linear_terms
from sgct._base.transforms import FeatureTransform, create_category_transform
from sgct._model.checks import check_array, check_transforms, require
from sgct._model.node import Node, OutputShape

# Limits of the core. They are repeated here because term sizes are computed before it is called.
_MAX_LEVEL = 26
_MAX_TERM_AXES = 1_000


@dataclass(frozen=True, eq=False)
class Expansion(Node):
    """The scalar function sum of `coefficients[k]` times the basis function at `positions[k]`.

    A position indexes the functions of all `terms`, concatenated, each term in row-major order.
    For terms with 1 and 2 x 3 functions, position 5 is the function (1, 1) of the second term.
    The coefficients of a repeated position are added.
    """

    transforms: Sequence[FeatureTransform]
    terms: Sequence[Term]
    positions: Integers
    coefficients: Floats

    @classmethod
    def from_dense(
        cls, transforms: Sequence[FeatureTransform], terms: Sequence[Term], coefficients: Floats
    ) -> Expansion:
        """Create an expansion with one coefficient for every function of `terms`."""
        return cls(transforms, terms, np.arange(len(coefficients), dtype=np.int64), coefficients)

    @cached_property
    def compiled(self) -> core.Expansion:
        """The core's representation. Its constructor checks every index and size."""
        return core.Expansion(self.transforms, self.terms, self.positions, self.coefficients)

    @cached_property
    def term_offsets(self) -> Integers:
        return compute_term_offsets(self.terms)

    @property
    def term_indices(self) -> Integers:
        """The index of the term that contains each position."""
        return self.term_offsets.searchsorted(self.positions, "right") - 1

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return self.compiled.predict(RowBatch(X), options)

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        return self.compiled.predict_with_jacobian(RowBatch(X), options)

    def count_parameters(self) -> int:
        return len(self.positions)

    def find_used_columns(self, column_count: int) -> set[int]:
        return {self.transforms[axis.transform_index].column for axis in set().union(*self.terms)}

    def validate(self, column_count: int) -> OutputShape:
        check_transforms(self.transforms, column_count)
        for axis in set().union(*self.terms):
            require(
                0 <= axis.transform_index < len(self.transforms),
                f"an axis reads transform {axis.transform_index} of {len(self.transforms)}",
            )
            # The level of a category axis is its number of functions, not a refinement level.
            max_level = math.inf if axis.basis == Basis.CATEGORY else _MAX_LEVEL
            require(0 <= axis.level <= max_level, f"an axis has a level out of range: {axis.level}")
            is_nodal = axis.basis in (Basis.NODAL_ZERO, Basis.NODAL_LINEAR)
            require(bool(axis.knots) == is_nodal, "an axis must have knots exactly if it is nodal")
        require(
            max(map(len, self.terms), default=0) <= _MAX_TERM_AXES,
            f"a term has more than {_MAX_TERM_AXES} axes",
        )
        check_array("positions", self.positions, (None,), np.int64)
        check_array("coefficients", self.coefficients, self.positions.shape)
        return ()

    def scale(self, factors: float | Floats) -> Expansion:
        """Return a copy whose coefficients are multiplied by `factors`."""
        return self.replace_coefficients(self.coefficients * factors)

    def replace_coefficients(self, coefficients: Floats) -> Expansion:
        expansion = replace(self, coefficients=coefficients)
        # Fill the copy's cached property, which is slow to recompute for many terms.
        vars(expansion)["term_offsets"] = self.term_offsets
        return expansion

    def select_functions(self, mask: NDArray[np.bool_]) -> Expansion:
        """Return the expansion of the positions where `mask` is true, without unused terms."""
        old_indices = self.term_indices[mask]
        used_indices, new_indices = np.unique(old_indices, return_inverse=True)
        terms = [self.terms[index] for index in used_indices.tolist()]
        # A function keeps its index within its term, so its position moves with the term's offset.
        shifts = compute_term_offsets(terms)[new_indices] - self.term_offsets[old_indices]
        return Expansion(
            self.transforms, terms, self.positions[mask] + shifts, self.coefficients[mask]
        )


@dataclass(frozen=True, eq=False)
class ExpansionBatch(Node):
    """A vector of expansions that share their basis functions, such as posterior samples."""

    transforms: Sequence[FeatureTransform]
    terms: Sequence[Term]
    positions: Integers
    coefficients: NDArray[np.float32]  # (positions, outputs)

    @classmethod
    def from_expansion(cls, expansion: Expansion, coefficients: Floats) -> ExpansionBatch:
        """Create a batch on the functions of `expansion`, whose coefficients are ignored."""
        rounded = coefficients.astype(np.float32)
        return cls(expansion.transforms, expansion.terms, expansion.positions, rounded)

    @cached_property
    def compiled(self) -> core.ExpansionBatch:
        return core.ExpansionBatch(self.transforms, self.terms, self.positions, self.coefficients)

    @cached_property
    def _expansions(self) -> list[Expansion]:
        """One expansion per output."""
        return [
            Expansion(self.transforms, self.terms, self.positions, column.astype(np.float64))
            for column in self.coefficients.T
        ]

    @property
    def _zero_expansion(self) -> Expansion:
        """The same basis functions with zero coefficients, to reuse methods of `Expansion`."""
        return Expansion(self.transforms, self.terms, self.positions, np.zeros(self.positions.size))

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return self.compiled.predict(RowBatch(X), options)

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        results = [expansion.predict_with_jacobian(X, options) for expansion in self._expansions]
        values, gradients = zip(*results, strict=True)
        return np.stack(values, axis=-1), np.stack(gradients, axis=-1)

    def count_parameters(self) -> int:
        return self.coefficients.size

    def find_used_columns(self, column_count: int) -> set[int]:
        return self._zero_expansion.find_used_columns(column_count)

    def validate(self, column_count: int) -> OutputShape:
        self._zero_expansion.validate(column_count)
        check_array("coefficients", self.coefficients, (len(self.positions), None), np.float32)
        require(self.coefficients.shape[1], "coefficients must have at least one column")
        return (self.coefficients.shape[1],)


def create_constant(value: float) -> Expansion:
    """Return the constant function. The core requires a transform, although no axis uses it."""
    return Expansion.from_dense([create_category_transform(0, 1)], [()], np.array([value], float))


def sum_expansions(expansions: Sequence[Expansion]) -> Expansion:
    """Return the sum of `expansions` as one expansion, with their functions in the same order."""
    expansions = [expansion for expansion in expansions if expansion.terms]
    if len(expansions) == 1:
        return expansions[0]
    transforms: list[FeatureTransform] = []
    terms: list[Term] = []
    positions, coefficients = [np.empty(0, np.int64)], [np.empty(0)]
    offsets = [np.zeros(1, np.int64)]
    for expansion in expansions:
        terms += _shift_transform_indices(expansion.terms, len(transforms))
        transforms += expansion.transforms
        function_count = offsets[-1][-1]  # in the terms of the preceding expansions
        positions.append(expansion.positions + function_count)
        offsets.append(expansion.term_offsets[1:] + function_count)
        coefficients.append(expansion.coefficients)
    total = Expansion(transforms, terms, np.concatenate(positions), np.concatenate(coefficients))
    vars(total)["term_offsets"] = np.concatenate(offsets)  # fills the cached property
    return total


def sum_transforms(transforms: Sequence[FeatureTransform]) -> Expansion:
    """Return the sum of the transformed values, which need not lie in the unit interval."""
    # The linear basis function is 2u - 1, so each transform is composed with (u + 1) / 2.
    composed = [t._replace(u=(t.u + 1) / 2, missing=(t.missing + 1) / 2) for t in transforms]
    return Expansion.from_dense(
        composed, create_linear_terms(len(composed)), np.ones(len(composed))
    )


def _shift_transform_indices(terms: Sequence[Term], shift: int) -> Sequence[Term]:
    """Return `terms` with `shift` added to the transform index of every axis."""
    if shift == 0:
        return terms
    shifted = {
        axis: axis._replace(transform_index=axis.transform_index + shift)
        for axis in set().union(*terms)
    }
    return [tuple(map(shifted.__getitem__, term)) for term in terms]


ZERO = sum_expansions([])
"""The expansion without functions."""
