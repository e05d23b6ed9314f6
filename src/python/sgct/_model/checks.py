"""Checks of single fields, for the `validate` methods of a model that was loaded or unpickled."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sgct._base.transforms import FeatureTransform
from sgct._model.node import Node


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def check_finite(**numbers: float | None) -> None:
    """Require each keyword argument to be None or finite."""
    for name, number in numbers.items():
        require(number is None or math.isfinite(number), f"{name} must be finite, not {number}")


def check_array(
    name: str,
    array: Any,
    shape: tuple[int | None, ...],
    dtype: type = np.float64,
    *,
    allow_nan: bool = False,
) -> None:
    """Require a finite array of this `shape` and `dtype`. None in `shape` matches any length."""
    require(
        isinstance(array, np.ndarray) and array.dtype == dtype,
        f"{name} must be an array of dtype {np.dtype(dtype)}",
    )
    has_shape = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    require(has_shape, f"{name} must have the shape {shape}, not {array.shape}")
    is_invalid = np.isinf(array) if allow_nan else ~np.isfinite(array)
    require(not is_invalid.any(), f"{name} must be finite")


def check_transforms(transforms: Sequence[FeatureTransform], column_count: int) -> None:
    """Check the column index and the knot arrays' types. The C++ core checks the knot values."""
    for transform in transforms:
        require(
            0 <= transform.column < column_count,
            f"a transform reads column {transform.column} of {column_count} columns",
        )
        require(
            # Fields 1 and 2 of a transform are its knot arrays `x` and `u`.
            all(knots.dtype == np.float64 and knots.ndim == 1 for knots in transform[1:3]),
            "the knots of a transform must be 1-D arrays of dtype float64",
        )


def check_scalar_nodes(column_count: int, *nodes: Node) -> None:
    """Validate `nodes`, and require that each gives one value per row."""
    for node in nodes:
        require(node.validate(column_count) == (), f"{type(node).__name__} must be a scalar node")
