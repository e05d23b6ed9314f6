"""The names and types of the columns of X, and the encoding of their categories as numbers."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sgct._base.size_limits import MAX_COLUMNS
from sgct._data.columns import ColumnType, reject_recoded_categories
from sgct._data.table import ScalarType, Table
from sgct._model.checks import require
from sgct._model.node import NativeCacheMixin

type Library = Literal["numpy", "pandas", "polars", "pyarrow"]

UNSEEN = 0
"""The code of a category that did not occur in training. `categories[j][k]` has the code k + 1."""

_MAX_RECODING_EXAMPLES = 100  # the most frequent training categories that the recoding check reads


@dataclass(frozen=True, eq=False)
class FeatureSchema(NativeCacheMixin):
    """The columns of the X that was passed to `fit`."""

    column_types: tuple[ColumnType, ...]
    names: list[str] | None  # of a data frame whose column names are strings
    labels: list[str] | None  # the column names of any other data frame, converted to strings
    categories: dict[int, list[str]]  # by column, most frequent first; "" is the missing value
    # The container and dtypes of X, in which `suggest` returns rows.
    library: Library = "numpy"
    scalar_types: dict[int, ScalarType] = field(default_factory=dict)

    @property
    def column_count(self) -> int:
        return len(self.column_types)

    @property
    def display_names(self) -> list[str]:
        return self.names or [f"x{column}" for column in range(self.column_count)]

    def encode_table(self, table: Table, *, check_recoding: bool = False) -> NDArray[Any]:
        """Return the values of `table`, with the training codes for its categories.

        With `check_recoding`, raise if a column has no known category and looks like a different
        representation of them. Without category columns the result is `table.values` itself.
        """
        if not self.categories:
            return table.values
        # `table` stores a category as its index in `table.categories[column]`, and a missing value
        # as NaN. Each column gets a lookup table from index + 1 to the training code, with the
        # missing value at 0. `codes` concatenates the lookup tables, which start at `offsets`.
        codes: list[int] = []
        offsets = []
        for column, known in self.categories.items():
            column_codes = self.encode_categories(column, ["", *table.categories[column]])
            if check_recoding and not any(column_codes[1:]):
                examples = [category for category in known[:_MAX_RECODING_EXAMPLES] if category]
                reject_recoded_categories(examples, table.categories[column], table.labels[column])
            offsets.append(len(codes))
            codes += column_codes
        X, columns = np.array(table.values, dtype=np.float64, order="F"), list(self.categories)
        indices = np.fmax(X[:, columns] + 1, 0).astype(np.intp)  # NaN becomes 0
        X[:, columns] = np.array(codes, dtype=np.float64)[indices + offsets]
        return X

    def encode_categories(self, column: int, categories: list[str]) -> list[int]:
        """Return the code of each category: by exact match, or else by its normalized spelling."""
        codes = self._exact_codes[column]
        return [codes.get(name) or self._find_normalized_code(column, name) for name in categories]

    def validate(self) -> None:
        count = self.column_count
        require(0 < count <= MAX_COLUMNS, f"the number of columns is out of range: {count}")
        for names in (self.names, self.labels):
            require(names is None or len(names) == count, f"there must be {count} column names")
        category_columns = {j for j, kind in enumerate(self.column_types) if kind == "category"}
        require(
            self.categories.keys() == category_columns,
            "categories must have exactly the columns of type 'category'",
        )

    @cached_property
    def _exact_codes(self) -> dict[int, dict[str, int]]:
        return {
            column: dict(zip(categories, range(1, len(categories) + 1), strict=True))
            for column, categories in self.categories.items()
        }

    @cached_property
    def _normalized_codes(self) -> dict[int, dict[str, int]]:
        """A cache that gets a column's entry at its first failed exact match."""
        return {}

    def _find_normalized_code(self, column: int, category: str) -> int:
        """Return the code of the only known category with the same normalized spelling."""
        if not category:
            return UNSEEN
        if column not in self._normalized_codes:
            codes: dict[str, int] = {}
            for code, key in enumerate(map(_normalize_spelling, self.categories[column]), 1):
                codes[key] = UNSEEN if key in codes else code  # an ambiguous key matches nothing
            self._normalized_codes[column] = codes
        return self._normalized_codes[column].get(_normalize_spelling(category), UNSEEN)


def _normalize_spelling(category: str) -> str:
    """Unify the spellings that a CSV round trip confuses: "007" and 7, or "TRUE" and True."""
    if category.isdigit():
        return category.lstrip("0") or "0"
    return {"true": "1", "false": "0"}.get(category.lower(), category)
