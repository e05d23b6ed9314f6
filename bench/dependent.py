"""Test the default estimators on dependent rows: predict new groups, and later times.

    python bench/dependent.py DATA_DIRECTORY

DATA_DIRECTORY contains groups/NAME.csv.gz and time/NAME.csv.gz, whose first column is the group or
the time. The test set is a random fifth of the groups, or the last fifth of the rows. Each
estimator is fitted twice: with the groups or the times, and with only the order of the rows. That
column is never an input of the peers, but LightGBM's early stopping uses whole groups or the last
rows. "Peer" is the better of ridge and tuned LightGBM. Coverage is that of 90% intervals.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import sgct
from cli import ESTIMATORS, create_parser, limit_threads
from metrics import compute_coverage, compute_rmse
from peers import TunedLightGBM, create_ridge
from reporting import MIN_ERROR_RATIO, Row, print_table
from table_data import load_table
from timing import time_fit

# Each table's type of dependence, which is also the name of its subdirectory.
DEPENDENCE_TYPES = {
    **dict.fromkeys(["chem97", "nlswork", "parkinsons"], "groups"),
    **dict.fromkeys(["appliances_energy", "beijing_pm25", "chicago_ridership"], "time"),
}


class DependentTable(NamedTuple):
    """A table with its split. `key_column` has the groups or times, and is not part of `X`."""

    key_column: pd.Series
    X: pd.DataFrame
    y: np.ndarray
    train_indices: np.ndarray
    test_indices: np.ndarray


def split_dependent_rows(
    dependence_type: str, key_column: pd.Series
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test indices: a random fifth of the groups, or the last rows."""
    if dependence_type == "groups":
        group_codes, groups = pd.factorize(key_column)
        group_ranks = np.random.default_rng(0).permutation(len(groups))
        is_test = group_ranks[group_codes] >= 0.8 * len(groups)
    else:
        row_count = len(key_column)
        is_test = np.arange(row_count) >= row_count - row_count // 5
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


@cache
def load_dependent_table(data_directory: Path, name: str) -> DependentTable:
    dependence_type = DEPENDENCE_TYPES[name]
    columns, y = load_table(data_directory / dependence_type, name, drop_duplicates=False)
    key_column, X = columns.iloc[:, 0], columns.iloc[:, 1:]
    if dependence_type == "time":
        key_column = pd.to_datetime(key_column.astype(str))
    return DependentTable(key_column, X, y, *split_dependent_rows(dependence_type, key_column))


@cache
def compute_peer_rmse(data_directory: Path, name: str, use_stored: bool) -> float:
    """Return the lower test RMSE of ridge and tuned LightGBM, from a file if `use_stored`."""
    dependence_type = DEPENDENCE_TYPES[name]
    if use_stored:
        errors = pd.read_csv(data_directory / dependence_type / "peer_rmse.csv", index_col=0)
        return errors.loc[name, ["ridge", "lightgbm_tuned"]].min()
    key_column, X, y, train_indices, test_indices = load_dependent_table(data_directory, name)
    X_train, y_train = X.iloc[train_indices], y[train_indices]
    validation_split = split_dependent_rows(dependence_type, key_column.iloc[train_indices])
    peers = [
        create_ridge().fit(X_train, y_train),
        TunedLightGBM().fit(X_train, y_train, validation_split=validation_split),
    ]
    return min(compute_rmse(peer.predict(X.iloc[test_indices]), y[test_indices]) for peer in peers)


def compare_on_table(
    model: Any, data_directory: Path, name: str, use_stored: bool
) -> Iterator[Row]:
    """Yield the results of `model` on the table `name`, with and without its groups or times."""
    key_column, X, y, train_indices, test_indices = load_dependent_table(data_directory, name)
    y_train, y_test = y[train_indices], y[test_indices]
    if DEPENDENCE_TYPES[name] == "groups":
        with_key_column = "groups=", X, key_column.to_numpy()[train_indices]
    else:
        with_key_column = "time column", pd.concat([key_column, X], axis=1), None
    for label, inputs, groups in [with_key_column, ("order only", X, None)]:
        X_train, X_test = inputs.iloc[train_indices], inputs.iloc[test_indices]
        fit_seconds = time_fit(model, X_train, y_train, warm_up=False, groups=groups)
        rmse = compute_rmse(model.predict(X_test), y_test)
        row = {
            "Table": name,
            "Given": label,
            "Split": model.validation_.method,
            "RMSE ÷ peer": rmse / compute_peer_rmse(data_directory, name, use_stored),
            "RMSE ÷ the mean's": rmse / compute_rmse(y_train.mean(), y_test),
            "Validation ÷ test RMSE": model.validation_.rmse / rmse,
            "Fit (s)": fit_seconds,
        }
        if hasattr(model, "predict_interval"):
            row["Coverage"] = compute_coverage(model, X_test, y_test)
        yield row


def main() -> None:
    parser = create_parser(__doc__, DEPENDENCE_TYPES, case_option="--tables")
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=ESTIMATORS)
    parser.add_argument(
        "--stored-peers",
        action="store_true",
        help="read the peers' errors from DATA_DIRECTORY/*/peer_rmse.csv",
    )
    options = parser.parse_args()
    for estimator in options.estimators:
        print(f"{estimator}\n")
        model = getattr(sgct, estimator)(n_jobs=1)
        rows = (
            row
            for name in options.tables
            for row in compare_on_table(model, options.data_directory, name, options.stored_peers)
        )
        print_table(rows, summarize=True, min_ratio=MIN_ERROR_RATIO)


if __name__ == "__main__":
    limit_threads()
    main()
