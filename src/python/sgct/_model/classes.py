"""A classifier's labels, in a form that a model file can store."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgct._model.checks import require
from sgct._model.report import check_validation
from sgct._model.validation import Validation


@dataclass(frozen=True, eq=False)
class Classes:
    """The sorted labels, and the validation of the probabilities of all classes together."""

    labels: list[bool | int | float | str]
    dtype: str  # of `classes_`, as NumPy's type string
    validation: Validation | None

    @classmethod
    def from_array(cls, labels: NDArray[Any], validation: Validation | None) -> Classes:
        """Convert dates and bytes to strings, and durations to integers."""
        kind = labels.dtype.kind
        # The dtype kinds are "M" for dates, "S" for bytes, "m" for durations and "U" for strings.
        storable = labels.astype({"M": str, "S": str, "m": np.int64}.get(kind, labels.dtype))
        # Rebuilding a string array gives the narrowest dtype that holds its labels.
        dtype = np.array(labels.tolist()).dtype if kind in "SU" else labels.dtype
        return cls(storable.tolist(), dtype.str, validation)

    def to_array(self) -> NDArray[Any]:
        return np.array(self.labels, dtype=self.dtype)

    def validate(self, class_count: int) -> None:
        # Limit the dtype, so that a damaged file cannot make `to_array` allocate excessive memory.
        # A character takes 4 bytes, and 16 more bytes admit the numeric dtypes.
        max_length = max((len(str(label)) for label in self.labels), default=0)
        require(
            np.dtype(self.dtype).itemsize <= 4 * max_length + 16,
            f"dtype={self.dtype!r} is wider than the labels",
        )
        require(len(self.to_array()) == class_count, f"there must be {class_count} labels")
        check_validation(self.validation)
