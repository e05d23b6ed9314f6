"""Measure how the default model's error depends on its seed and on the order of the rows.

    python bench/stability.py DATA_DIRECTORY

DATA_DIRECTORY contains the tables of tables.py, each of which is split once. The shuffled rows are
fitted with five values of random_state. "Range excess" is the largest distance of a prediction from
the range of the training targets, in standard deviations of those targets. The rows are then sorted
by the target, and by the first and the middle numeric column; each ratio is relative to the fit of
the shuffled rows with the same seed.
"""

from pathlib import Path

import numpy as np

from cli import create_parser, limit_threads
from metrics import compute_rmse
from reporting import Row, print_table
from sgct import SparseGridRegressor
from table_data import TABLES, load_first_split

SEEDS = range(5)


def compute_range_excess(values: np.ndarray, y: np.ndarray) -> float:
    """Return the largest distance of `values` from the range of `y`, in units of `y.std()`."""
    distances = np.abs(values - values.clip(y.min(), y.max()))
    return round(distances.max() / y.std(), 2)


def measure_stability(data_directory: Path, name: str) -> Row:
    """Fit the table `name` with each seed and in each sort order, and compare the test errors."""
    X, y, X_test, y_test = load_first_split(data_directory, name)
    predictions = [
        SparseGridRegressor(n_jobs=1, random_state=seed).fit(X, y).predict(X_test) for seed in SEEDS
    ]
    errors = [compute_rmse(predicted, y_test) for predicted in predictions]
    row = {
        "Table": name,
        "RMSE over the test targets' standard deviation": np.mean(errors) / y_test.std(),
        "Worst ÷ best seed": max(errors) / min(errors),
        "Range excess": compute_range_excess(np.array(predictions), y),
        "Range excess of the test targets": compute_range_excess(y_test, y),
    }
    numeric_columns = X.select_dtypes("number").to_numpy().T
    sort_keys = {
        "y": y,
        "the first column": numeric_columns[0],
        "the middle column": numeric_columns[len(numeric_columns) // 2],
    }
    for label, sort_key in sort_keys.items():
        order = sort_key.argsort(kind="stable")
        model = SparseGridRegressor(n_jobs=1).fit(X.iloc[order], y[order])
        sorted_error = compute_rmse(model.predict(X_test), y_test)
        row[f"Sorted by {label} ÷ shuffled"] = sorted_error / errors[0]
    return row


def main() -> None:
    parser = create_parser(__doc__, TABLES, case_option="--tables")
    parser.add_argument("data_directory", type=Path)
    options = parser.parse_args()
    rows = (measure_stability(options.data_directory, name) for name in options.tables)
    print_table(rows, summarize=True)


if __name__ == "__main__":
    limit_threads()
    main()
