"""One-dimensional bases, and the tensor-product terms that are built from them.

Each basis is a function of u, the value of one column after a `FeatureTransform`, usually in
[0, 1]. For example, a term with axes of 2 and 4 functions has 8 basis functions.
"""

from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from sgct._base.backend import Integers


class Basis(IntEnum):
    """The one-dimensional bases that `axis.h` defines. Model files store these numbers."""

    CONSTANT = 0
    NODAL_ZERO = 1  # one hat function per knot; zero at and beyond the boundary
    NODAL_LINEAR = 2  # like NODAL_ZERO, but the outermost hats extrapolate linearly
    HAT_ZERO = 3  # the 2^(level - 1) hierarchical hats of one level
    HAT_LINEAR = 4  # like HAT_ZERO, but the outermost hats extrapolate linearly
    PARABOLA = 5  # 2u - 1 at level 1; 2^(level - 2) disjoint parabolas at higher levels
    TENT = 6  # like PARABOLA, with hats instead of parabolas
    LEGENDRE = 7  # the Legendre polynomial of degree `level`
    CATEGORY = 8  # `level` indicator functions: function i is 1 for i <= u < i + 1


class Axis(NamedTuple):
    """The functions of one basis, applied to the result of one feature transform."""

    transform_index: int
    basis: Basis
    level: int = 0  # of a hierarchical basis; for `CATEGORY`, the number of functions
    knots: tuple[float, ...] = ()  # of a nodal basis

    @property
    def size(self) -> int:
        """The number of functions."""
        return len(self.knots) or _count_level_functions(self.basis, self.level)


type Term = tuple[Axis, ...]
"""All products of one function per axis. Axes are sorted by transform; () is the constant 1."""


def count_term_functions(term: Term) -> int:
    """Return the number of basis functions of `term`: the product of its axis sizes."""
    size = 1
    for _, basis, level, knots in term:
        size *= len(knots) or _count_level_functions(basis, level)
    return size


def compute_term_offsets(terms: Iterable[Term]) -> Integers:
    """Return the index of each term's first function, followed by the total function count.

    For example, terms of 1, 2 and 4 functions have the offsets [0, 1, 3, 7].
    """
    return np.cumsum([0, *map(count_term_functions, terms)], dtype=np.int64)


def create_linear_terms(transform_count: int) -> list[Term]:
    """Return one term per transform, whose only function is 2u - 1."""
    return [(Axis(index, Basis.LEGENDRE, level=1),) for index in range(transform_count)]


@cache
def _count_level_functions(basis: Basis, level: int) -> int:
    """Return the number of functions of a non-nodal `basis` at `level`."""
    match basis:
        case Basis.CATEGORY:
            return level
        case Basis.HAT_ZERO | Basis.HAT_LINEAR:
            return 1 << (level - 1)
        case Basis.PARABOLA | Basis.TENT:
            return 1 << max(level - 2, 0)
        case _:
            return 1
