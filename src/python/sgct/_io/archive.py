"""The container of a model file: a zip archive of one JSON document and NumPy arrays."""

import io
import json
import math
import os
from dataclasses import dataclass, field
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import msgspec
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from sgct._base.size_limits import check_limit
from sgct._io.atomic_write import write_atomically
from sgct._model.checks import require

MAX_FILE_BYTES = 1 << 30  # uncompressed
MAX_DOCUMENT_BYTES = 1 << 28
_DOCUMENT_NAME = "model.json"
_DTYPES = ("<f8", "<f4", "<i8", "<i2", "<u4")
_MAX_INLINE_SIZE = 64  # of a 1-D float64 array that the document stores as a list


@dataclass
class ArrayStore:
    """The archive members that hold arrays, by name. `encode` and `decode` are msgspec's hooks."""

    members: dict[str, bytes] = field(default_factory=dict)

    def encode(self, value: Any) -> Any:
        """Return a NumPy value as JSON: a number, a short list, or the name of a new member."""
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"A model file cannot hold a {type(value).__name__}. Use pickle.")
        if value.dtype == np.float64 and value.ndim == 1 and value.size <= _MAX_INLINE_SIZE:
            return value.tolist()
        name, stream = f"arrays/{len(self.members)}.npy", io.BytesIO()
        little_endian = np.ascontiguousarray(value, value.dtype.newbyteorder("<"))
        npy.write_array(stream, little_endian, version=(1, 0), allow_pickle=False)
        self.members[name] = stream.getvalue()
        return name

    def decode(self, _: Any, value: Any) -> Any:
        """Return the array that `value` lists or names.

        Any other value is returned as it is, for msgspec to check against the expected type.
        """
        if isinstance(value, list):
            return np.array(msgspec.convert(value, list[float]))
        return self._pop_array(value) if isinstance(value, str) else value

    def _pop_array(self, name: str) -> NDArray[Any]:
        """Remove a member and parse it. The header cannot cause an allocation beyond its size."""
        require(name in self.members, f"the array {name!r:.60} is missing or used twice")
        data = self.members.pop(name)
        stream = io.BytesIO(data)
        require(npy.read_magic(stream) == (1, 0), f"{name} is not in version 1.0 of the NPY format")
        shape, is_fortran_order, dtype = npy.read_array_header_1_0(stream)
        require(
            dtype.str in _DTYPES and not is_fortran_order,
            f"{name} has an unsupported dtype or memory order",
        )
        byte_count = math.prod(shape) * dtype.itemsize
        require(byte_count == len(data) - stream.tell(), f"{name} does not have its declared size")
        array = np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape)
        return array.astype(dtype.newbyteorder("="))


def write_archive(path: str | os.PathLike[str], document: Any, arrays: ArrayStore) -> None:
    text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
    members = {_DOCUMENT_NAME: text, **arrays.members}
    _check_sizes(sum(map(len, members.values())), len(text), "Use pickle for this model.")
    with write_atomically(path) as file, ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def read_archive(file: BinaryIO) -> tuple[Any, ArrayStore]:
    """Return the parsed document and the arrays. Sizes are checked before any decompression."""
    with ZipFile(file) as archive:
        entries = {entry.filename: entry for entry in archive.infolist()}
        require(_DOCUMENT_NAME in entries, f"it has no {_DOCUMENT_NAME}")
        total_size = sum(entry.file_size for entry in entries.values())
        _check_sizes(total_size, entries[_DOCUMENT_NAME].file_size, "sgct writes no such file.")
        members = {}
        for name, entry in entries.items():
            require(entry.compress_type in (ZIP_STORED, ZIP_DEFLATED), f"{name} is not deflated")
            with archive.open(entry) as stream:
                members[name] = stream.read(entry.file_size)
    return json.loads(members.pop(_DOCUMENT_NAME)), ArrayStore(members)


def _check_sizes(total_size: int, document_size: int, remedy: str) -> None:
    check_limit("The model file", total_size, "bytes", MAX_FILE_BYTES, remedy)
    check_limit(_DOCUMENT_NAME, document_size, "bytes", MAX_DOCUMENT_BYTES, remedy)
