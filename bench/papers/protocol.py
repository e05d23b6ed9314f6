"""The protocol of the experiments: their data, the thesis's settings, and the scoring of models."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import train_test_split

from metrics import compute_mse
from sgct import AdaptiveCombinationRegressor, CombinationRegressor
from sgct.datasets import Function
from table_data import Split

REGULARIZATION_GRID = 10.0 ** np.arange(-10, 0)
# The noise as a fraction of the function's standard deviation. The thesis does not state its value.
RELATIVE_NOISE = 0.1
TEST_ROW_COUNT = 2_000

_THESIS_SETTINGS = {
    "boundary": "zero",
    "scaling": (0.05, 0.95),
    "fit_intercept": False,
    "penalty": "identity",
    "opticom": None,
}
create_thesis_regular = partial(CombinationRegressor, **_THESIS_SETTINGS)
create_thesis_adaptive = partial(
    AdaptiveCombinationRegressor,
    indicator="surplus",
    early_stopping=False,
    tol=1e-3,
    **_THESIS_SETTINGS,
)


class Score(NamedTuple):
    """The test MSE, grid size and CPU time of one fit, or their medians over several fits."""

    mse: float
    point_count: float
    seconds: float


@dataclass(frozen=True)
class Study:
    """The options that all experiments receive, with the methods that create their data."""

    data_directory: Path | None
    output_directory: Path
    seed_count: int

    def sample_splits(
        self, function: Function, sample_count: int, add_noise: bool = False
    ) -> list[Split]:
        """Return one split of `function` per seed, with separate noise-free test rows.

        `sample_count` is the size that the thesis states. Four fifths of it are training rows.
        """
        splits = []
        for seed in range(self.seed_count):
            X_test, y_test = function.sample(TEST_ROW_COUNT, random_state=1_000 + seed)
            noise_std = RELATIVE_NOISE * y_test.std() if add_noise else 0.0
            X_train, y_train = function.sample(sample_count * 4 // 5, noise_std, seed)
            splits.append(Split(X_train, y_train, X_test, y_test))
        return splits

    def load_table(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return X and y of the table `name`. Duplicate rows are kept, as in the papers."""
        table = np.loadtxt(self.data_directory / f"{name}.csv.gz", delimiter=",", skiprows=1)
        return table[:, :-1], table[:, -1]

    def load_table_splits(self, *names: str) -> Iterator[tuple[str, list[Split]]]:
        """Yield each of `names` with its table's splits, or nothing without `data_directory`.

        A table is split once per seed, or only once if it has 10,000 rows or more.
        """
        if self.data_directory is None:
            return
        for name in names:
            X, y = self.load_table(name)
            split_count = self.seed_count if len(y) < 10_000 else 1
            yield name, [_split_rows(X, y, seed) for seed in range(split_count)]


def _split_rows(X: np.ndarray, y: np.ndarray, seed: int) -> Split:
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
    return Split(X_train, y_train, X_test, y_test)


def score_split(model: Any, split: Split) -> Score:
    """Fit `model` in place to the training rows of `split`, and score it on the test rows."""
    start = time.process_time()
    model.fit(split.X_train, split.y_train)
    seconds = time.process_time() - start
    mse = compute_mse(model.predict(split.X_test), split.y_test)
    return Score(mse, getattr(model, "n_points_", np.nan), seconds)


def score_model(model: Any, splits: Sequence[Split]) -> Score:
    """Return the median score of `model` over `splits`."""
    return Score(*np.median([score_split(model, split) for split in splits], axis=0))


def clone_with_regularization(model: Any, regularization: float) -> Any:
    return clone(model).set_params(regularization=regularization)


def tune_regularization(model: Any, split: Split) -> Any:
    """Return a clone of `model` with the best value of REGULARIZATION_GRID.

    The validation set is a fifth of the training rows of `split`.
    """
    validation_split = _split_rows(split.X_train, split.y_train, seed=0)
    candidates = [clone_with_regularization(model, value) for value in REGULARIZATION_GRID]
    return min(candidates, key=lambda candidate: score_split(candidate, validation_split).mse)


def score_tuned_model(model: Any, splits: Sequence[Split]) -> Score:
    """Return the median score of `model` over `splits`, with its regularization tuned on each."""
    scores = [score_split(tune_regularization(model, split), split) for split in splits]
    return Score(*np.median(scores, axis=0))
