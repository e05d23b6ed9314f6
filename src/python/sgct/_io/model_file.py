"""Writes a model file in the current format, and reads one in any format."""

import math
import os
from numbers import Integral, Real
from typing import Any, NamedTuple

import msgspec
import numpy as np

from sgct._io import format_1, format_2, format_3
from sgct._io.archive import ArrayStore, read_archive, write_archive
from sgct._io.integrity import check_state, report_corruption
from sgct._io.migration import convert_state
from sgct._model.checks import require
from sgct._model.state import FittedState

FORMAT = "sgct"
VERSION = 3
MAX_SAVED_FUNCTIONS = 1 << 28  # bounds the memory that loading allocates


class ModelFile(NamedTuple):
    estimator_name: str
    parameters: dict[str, Any]
    state: FittedState


def write_model_file(path: str | os.PathLike[str], model: ModelFile) -> None:
    """Write `model` atomically. Raise `ValueError` if `read_model_file` would reject it."""
    check_state(model.state, MAX_SAVED_FUNCTIONS)
    arrays = ArrayStore()
    document = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": model.estimator_name,
        "parameters": {name: _encode_parameter(value) for name, value in model.parameters.items()},
        **format_3.encode_state(model.state, arrays),
    }
    write_archive(path, document, arrays)


def read_model_file(path: str | os.PathLike[str]) -> ModelFile:
    """Read and check a file. Raise `ValueError` if it is damaged, or newer than this release."""
    subject = f"The file {os.fspath(path)!r}"
    with open(path, "rb") as file, report_corruption(subject):
        document, arrays = read_archive(file)
        version = msgspec.convert(document["version"], int)
        require(document["format"] == FORMAT and version >= 1, "its format is unknown")
        if version <= VERSION:
            state = _decode_state(version, document, arrays)
            check_state(state, MAX_SAVED_FUNCTIONS)
            parameters = {
                name: _decode_parameter(name, value)
                for name, value in document["parameters"].items()
            }
            return ModelFile(document["estimator"], parameters, state)
    raise ValueError(
        f"{subject} has format version {version}, but this release reads only up to version "
        f"{VERSION}. Upgrade sgct."
    )


def _decode_state(version: int, document: Any, arrays: ArrayStore) -> FittedState:
    match version:
        case 1:
            return convert_state(format_1.decode_state(document, arrays))
        case 2:
            return convert_state(format_2.decode_state(document, arrays))
        case _:
            return format_3.decode_state(document, arrays)


def _encode_parameter(value: Any) -> Any:
    """Convert a constructor argument to JSON types. A `RandomState` and infinity become None."""
    match value:
        case dict():
            return list(map(_encode_parameter, value.items()))
        case bool() | np.bool_():
            return bool(value)
        case Integral():
            return int(value)
        case Real():
            return float(value) if math.isfinite(value) else None
        case str():
            return value
        case _:
            return list(map(_encode_parameter, value)) if hasattr(value, "__iter__") else None


def _decode_parameter(name: str, value: Any) -> Any:
    """Restore the dictionaries and tuples that JSON stores as lists."""
    match name, value:
        case "class_weight", list():
            return dict(value)
        case "scaling", list():
            return tuple(value)
        case _:
            return value
