"""The marginal training distribution of each column.

A *bin* is one row of `Marginals.values`: one quantile of every column, with a common probability.
"""

from dataclasses import dataclass

import numpy as np

from sgct._base.backend import Floats, Integers
from sgct._model.checks import check_array, require
from sgct._model.feature_schema import FeatureSchema


@dataclass(frozen=True, eq=False)
class Marginals:
    """Quantiles of each column. Columns are sorted separately, so no training row is stored."""

    values: Floats  # (bins, columns): encoded, ascending, with NaN for missing values last
    probabilities: Floats  # per bin
    redundancy: Floats  # per column, the R^2 of its linear regression on the other columns

    def get_distribution(self, column: int) -> tuple[Floats, Floats]:
        """Return the distinct values of a column, and their probabilities."""
        values, inverse = np.unique(self.values[:, column], return_inverse=True)
        return values, np.asarray(np.bincount(inverse, self.probabilities), dtype=np.float64)

    def compute_quantiles(self, column: int, probabilities: Floats) -> Floats:
        """Return the inverse cumulative distribution function of `column` at `probabilities`."""
        bins: Integers = self.probabilities.cumsum()[:-1].searchsorted(probabilities, "right")
        return np.asarray(self.values[bins, column])

    def get_range(self, column: int) -> tuple[float, float]:
        """Return the minimum and maximum of a column, or zeros if all its values are missing."""
        values = self.values[:, column]
        present = values[~np.isnan(values)]
        return (float(present[0]), float(present[-1])) if len(present) else (0.0, 0.0)

    def validate(self, schema: FeatureSchema) -> None:
        check_array("marginal values", self.values, (None, schema.column_count), allow_nan=True)
        check_array("probabilities", self.probabilities, (len(self.values),))
        check_array("redundancy", self.redundancy, (schema.column_count,))
        require(
            len(self.probabilities) and self.probabilities.min() > 0,
            "probabilities must be non-empty and positive",
        )
        for column, categories in schema.categories.items():
            codes = self.values[:, column]
            require(
                ((codes >= 0) & (codes <= len(categories))).all(),
                f"the marginal values of column {column} must be category codes",
            )
