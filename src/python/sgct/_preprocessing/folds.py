"""The assignment of the sample's rows to validation folds.

The *sample* is the bounded subset of the training rows that is kept in memory. A *block* is a group
of consecutive rows, such as a period of a time series.
"""

from dataclasses import dataclass, replace

import numpy as np

from sgct._base.backend import Floats, Integers
from sgct._model.validation import SplitMethod

NO_FOLD = -1  # the fold index of a row that is always used for training
FOLD_COUNT = 5


@dataclass(frozen=True)
class Folds:
    """Each fold is predicted by a model that is fitted to all other rows.

    Predictions of those models are kept in arrays of shape (folds, rows).
    """

    method: SplitMethod
    row_folds: Integers  # per row, the index of its fold or NO_FOLD
    count: int
    group_ids: Integers | None = None  # per row, its group or block of correlated errors
    design_effect: float = 1.0  # the number of rows that are as informative as an independent one
    time_column: int | None = None  # if the blocks are consecutive in this column

    @classmethod
    def create_empty(cls, row_count: int) -> Folds:
        """Create one fold without rows."""
        return cls("random", np.full(row_count, NO_FOLD), 1)

    @classmethod
    def create_random(cls, row_count: int, fold_count: int = 1) -> Folds:
        """Split rows that are already shuffled.

        Several folds are interleaved. A single fold is the last 15% of the rows, limited to the
        larger of 2,000 rows and 5%, and always leaves at least one training row.
        """
        if fold_count > 1 and row_count > 1:
            fold_count = min(fold_count, row_count)
            return cls("random", np.arange(row_count) % fold_count, fold_count)
        size = int(min(max(0.15 * row_count, 1), max(2_000, 0.05 * row_count), row_count - 1))
        return cls("random", np.repeat([NO_FOLD, 0], [row_count - size, size]), 1)

    @classmethod
    def create_shuffled(cls, row_count: int, seed: int) -> Folds:
        """Create a single random fold of rows in any order."""
        return cls.create_random(row_count).take(np.random.default_rng(seed).permutation(row_count))

    @classmethod
    def from_groups(
        cls, method: SplitMethod, group_ids: Integers, time_column: int | None = None
    ) -> Folds:
        """Create folds of about equal size, each of whole groups with consecutive IDs."""
        sizes = np.bincount(group_ids)
        # With the rows sorted by group, this is the center of each group as a fraction in (0, 1).
        midpoints = (sizes.cumsum() - sizes / 2) / len(group_ids)
        group_folds = (midpoints * FOLD_COUNT).astype(np.int64)
        # Large groups can leave a fold empty, so renumber the folds consecutively.
        row_folds = np.unique(group_folds[group_ids], return_inverse=True)[1]
        return cls(method, row_folds, int(row_folds.max()) + 1, group_ids, time_column=time_column)

    @property
    def has_dependent_rows(self) -> bool:
        return self.group_ids is not None

    @property
    def variance_inflation(self) -> float:
        """The factor on the noise variance in a marginal likelihood.

        The full design effect would be too large for columns that vary within a group, about which
        every row is informative. Its square root is a compromise between that and no inflation.
        """
        return float(self.design_effect**0.5)

    @property
    def validation_indices(self) -> Integers:
        """The rows that belong to any fold."""
        return np.flatnonzero(self.row_folds != NO_FOLD)

    def split_indices(self, fold: int) -> tuple[Integers, Integers]:
        """Return the training rows and the validation rows of one fold."""
        return np.flatnonzero(self.row_folds != fold), np.flatnonzero(self.row_folds == fold)

    def select_out_of_fold(self, values: Floats) -> Floats:
        """From shape (folds, rows), select each validation row's value in its own fold."""
        indices = self.validation_indices
        return values[self.row_folds[indices], indices]

    def take(self, indices: slice | Integers) -> Folds:
        group_ids = None if self.group_ids is None else self.group_ids[indices]
        return replace(self, row_folds=self.row_folds[indices], group_ids=group_ids)

    def compute_standard_error(self, values: Floats) -> float:
        """Return the cluster-robust standard error of the sum of one value per validation row."""
        centered = values - values.mean()
        if self.group_ids is None:
            return float(np.linalg.norm(centered))
        return float(np.linalg.norm(np.bincount(self.group_ids[self.validation_indices], centered)))
