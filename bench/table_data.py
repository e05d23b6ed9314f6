"""Load the benchmark tables and split them into training and test rows."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

TABLES = [
    *("abalone", "airfoil", "ames", "auto_mpg", "bank32nh", "bike_hourly", "boston", "california"),
    *("concrete", "cpu_act", "diabetes", "diamonds", "elevators", "energy", "grid_stability"),
    *("insurance", "kin8nm", "king_county", "naval", "pol", "power_plant", "protein", "puma32h"),
    *("sarcos", "sdss_redshift", "sulfur", "supercon_composition", "tecator_fat", "wine_white"),
    "yacht",
]


class Split(NamedTuple):
    """Training and test rows. `X_train` and `X_test` are arrays or data frames."""

    X_train: Any
    y_train: np.ndarray
    X_test: Any
    y_test: np.ndarray


def load_table(
    data_directory: Path | str, name: str, drop_duplicates: bool = True
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return X and y from `data_directory`/`name`.csv.gz, whose last column is the target.

    Non-numeric columns become categorical. Duplicate rows favor models that memorize, so they are
    dropped by default.
    """
    table = pd.read_csv(Path(data_directory, f"{name}.csv.gz"))
    if drop_duplicates:
        table = table.drop_duplicates(ignore_index=True)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    X = X.rename(columns=partial(re.sub, r"\W", "_"))  # LightGBM rejects some punctuation
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    return X, y.to_numpy(dtype=float if y.dtype.kind in "iuf" else None)


def split_indices(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the training indices and the test indices, which are a random fifth of the rows."""
    shuffled_indices = np.random.default_rng(seed).permutation(row_count)
    test_indices, train_indices = np.split(shuffled_indices, [row_count // 5])
    return train_indices, test_indices


def split_rows(X: Any, y: np.ndarray, seed: int) -> Split:
    """Return a split whose test set is a random fifth of the rows."""
    train_indices, test_indices = split_indices(len(y), seed)
    X_train, X_test = X.take(train_indices, axis=0), X.take(test_indices, axis=0)
    return Split(X_train, y[train_indices], X_test, y[test_indices])


def generate_splits(X: pd.DataFrame, y: np.ndarray) -> Iterator[Split]:
    """Yield four random splits of a table under 2,000 rows, or one split of a larger table."""
    for seed in range(4 if len(y) < 2000 else 1):
        yield split_rows(X, y, seed)


def load_first_split(data_directory: Path, name: str) -> Split:
    """Load the table `name` and return the first split of `generate_splits`."""
    return next(generate_splits(*load_table(data_directory, name)))
