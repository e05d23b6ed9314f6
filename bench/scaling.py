"""Measure how time and memory scale with threads, rows, columns and the type of input.

    python bench/scaling.py [DATA_DIRECTORY]

Unless a case says otherwise, the rows are noisy samples of Friedman 1. "Fixed" models have no
parameter to tune, so their cost depends only on the size of the input; "default" models select
their size from the data. DATA_DIRECTORY is that of tables.py, with large/flights.csv.gz. The cases
"flights" and "file-size" require it, and are skipped without it.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import lightgbm
import numpy as np
import pandas as pd
import polars as pl

import sgct
from cli import ESTIMATORS, create_parser, limit_threads
from memory import measure_fit_memory
from metrics import compute_rmse
from peers import TunedLightGBM, create_default_lightgbm
from reporting import Row, print_table
from sgct.datasets import friedman1
from simulators import create_cusp_function
from table_data import Split, load_first_split, load_table
from timing import time_call, time_fit

TEST_ROW_COUNT = 5000
FILE_SIZE_ROW_COUNT = 50_000
FIXED_SETTINGS: dict[str, dict[str, Any]] = {
    "SparseGridRegressor": {"level": 3, "refinement": None},
    "CombinationRegressor": {"level": 3, "opticom": None},
    "AdaptiveCombinationRegressor": {"max_steps": 3, "early_stopping": False, "opticom": None},
}


def generate_models(options: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Yield a label and an unfitted model for each of `options.estimators` and `.settings`."""
    for name, preset in product(options.estimators, options.settings):
        settings = {"regularization": 1e-4, **FIXED_SETTINGS[name]} if preset == "fixed" else {}
        yield f"{name}, {preset}", getattr(sgct, name)(n_jobs=1, **settings)


def measure_thread_scaling(options: argparse.Namespace) -> Iterator[Row]:
    """Compare the times and the predictions with one thread and with two."""
    row_counts = [100, 2000, options.large_rows]
    for (label, model), row_count in product(generate_models(options), row_counts):
        X, y = friedman1().sample(row_count, noise=1)
        fit_seconds, predict_seconds, predictions = {}, {}, {}
        for n_jobs in (1, 2):
            fit_seconds[n_jobs] = time_fit(model.set_params(n_jobs=n_jobs), X, y, options.repeats)
            predictions[n_jobs], predict_seconds[n_jobs] = time_call(
                partial(model.predict, X), options.repeats
            )
        yield {
            "Model": label,
            "Rows": row_count,
            "Fit, one thread (s)": fit_seconds[1],
            "Speed-up with two": fit_seconds[1] / fit_seconds[2],
            "Predict, one thread (s)": predict_seconds[1],
            "Predict speed-up with two": predict_seconds[1] / predict_seconds[2],
            "Identical": "yes" if np.array_equal(predictions[1], predictions[2]) else "NO",
        }


def compare_input_shapes(options: argparse.Namespace, *shapes: tuple[int, int]) -> Iterator[Row]:
    """Compare the time and memory of fits at two `shapes` (rows, columns), the smaller first."""
    samples = [
        friedman1(column_count).sample(row_count, noise=1) for row_count, column_count in shapes
    ]
    shape_label = " to ".join(
        f"{row_count:,} x {column_count}" for row_count, column_count in shapes
    )
    for label, model in [
        *generate_models(options),
        ("LightGBM, default", create_default_lightgbm()),
    ]:
        small_seconds, large_seconds = (time_fit(model, X, y, options.repeats) for X, y in samples)
        small_memory, large_memory = (measure_fit_memory(model, X, y) for X, y in samples)
        yield {
            "Model": label,
            "Input": shape_label,
            "Smaller fit (s)": small_seconds,
            "Larger fit (s)": large_seconds,
            "Larger ÷ smaller": large_seconds / small_seconds,
            "Smaller fit adds (MB)": small_memory.added_megabytes,
            "Larger fit adds (MB)": large_memory.added_megabytes,
            "Larger input (MB)": samples[1][0].nbytes / 1e6,
        }


def measure_row_scaling(options: argparse.Namespace) -> Iterator[Row]:
    return compare_input_shapes(options, (options.large_rows // 10, 10), (options.large_rows, 10))


def measure_column_scaling(options: argparse.Namespace) -> Iterator[Row]:
    return compare_input_shapes(options, (options.rows, 5), (options.rows, 50))


def create_public_calls(
    model: Any, X: Any, y: np.ndarray, path: Path
) -> dict[str, Callable[[], Any]]:
    """Return a call for each method that `model` supports, in a valid order of execution."""
    calls = {
        "fit": lambda: model.fit(X, y),
        "predict": lambda: model.predict(X),
        "gradient": lambda: model.gradient(X),
        "predict_interval": lambda: model.predict_interval(X),
        # Without ranges, every call but the first would return a cached result.
        "sobol_indices": lambda: model.sobol_indices([(0, 1)] * X.shape[1]),
        "optimize_coefficients": lambda: model.optimize_coefficients(X, y, "least_squares"),
        "save": lambda: model.save(path),
    }
    supported_calls = {name: call for name, call in calls.items() if hasattr(model, name)}
    if "save" in supported_calls:
        supported_calls["load"] = lambda: sgct.load(path)
    return supported_calls


def measure_public_calls(options: argparse.Namespace) -> Iterator[Row]:
    """Time each public method with an array, a pandas frame and a polars frame."""
    function = friedman1(options.columns)
    X, y = function.sample(options.rows, noise=1)
    names = function.input_names
    tables = [X, pd.DataFrame(X, columns=names), pl.DataFrame(X, schema=names, orient="row")]
    models = [("LightGBM, default", create_default_lightgbm()), *generate_models(options)]
    with TemporaryDirectory() as directory:
        path = Path(directory, "model")
        for label, model in models:
            seconds_by_call: dict[str, list[float]] = {}
            for table in tables:
                for name, call in create_public_calls(model, table, y, path).items():
                    _, seconds = time_call(call, options.repeats)
                    seconds_by_call.setdefault(name, []).append(seconds)
            for name, (array_seconds, pandas_seconds, polars_seconds) in seconds_by_call.items():
                yield {
                    "Model": label,
                    f"Call, {options.rows:,} x {options.columns}": name,
                    "Array (ms)": 1000 * array_seconds,
                    "pandas ÷ array": pandas_seconds / array_seconds,
                    "polars ÷ array": polars_seconds / array_seconds,
                }


def measure_import(options: argparse.Namespace) -> Iterator[Row]:
    """Time a new interpreter that imports sgct, and one that imports LightGBM."""

    def time_import(module: str) -> float:
        command = [sys.executable, "-c", f"import {module}"]
        return time_call(partial(subprocess.check_call, command), options.repeats)[1]

    seconds, peer_seconds = time_import("sgct"), time_import("lightgbm")
    yield {"Start Python and import sgct (s)": seconds, "Time ÷ LightGBM": seconds / peer_seconds}


def measure_frame_encoding(options: argparse.Namespace) -> Iterator[Row]:
    """Compare the smallest fit on a data frame with the construction of LightGBM's `Dataset`.

    That model has a constant and one effect per category, so its prediction time is almost
    entirely the time to read the frame.
    """
    function = friedman1()
    X, y = function.sample(options.large_rows, noise=1)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(X, columns=function.input_names)
    category_counts = {"colour": 5, "town": 2000}
    for column, category_count in category_counts.items():
        frame[column] = rng.choice([f"{column} {code}" for code in range(category_count)], len(y))
    frame = frame.mask(rng.random(frame.shape) < 0.05)
    categorical_dtypes = dict.fromkeys(category_counts, "category")

    def build_dataset(table: pd.DataFrame) -> lightgbm.Dataset:
        # LightGBM rejects text columns, so their conversion is part of its cost.
        parameters = {"num_threads": 1, "verbose": -1}
        return lightgbm.Dataset(table.astype(categorical_dtypes), y, params=parameters).construct()

    model = sgct.CombinationRegressor(level=1, regularization=0, opticom=None, n_jobs=1)
    categorical_frame = frame.astype(categorical_dtypes)
    for label, table, peer_table in [
        ("pandas, text", frame, frame),
        ("pandas, category", categorical_frame, categorical_frame),
        ("polars, text (LightGBM: pandas)", pl.from_pandas(frame), frame),
    ]:
        fit_seconds = time_fit(model, table, y, options.repeats)
        _, peer_seconds = time_call(partial(build_dataset, peer_table), options.repeats)
        _, predict_seconds = time_call(partial(model.predict, table), options.repeats)
        yield {
            f"Frame, {len(y):,} x {frame.shape[1]}, 5% missing": label,
            "Smallest fit (s)": fit_seconds,
            "LightGBM's Dataset (s)": peer_seconds,
            "Time ÷ LightGBM": fit_seconds / peer_seconds,
            "Predict (s)": predict_seconds,
        }


def measure_gradient(options: argparse.Namespace) -> Iterator[Row]:
    """Compare the time of `gradient` with that of `predict`."""
    function = friedman1(options.columns)
    X, y = function.sample(options.rows, noise=1)
    X_test, _ = function.sample(100_000, random_state=1)
    for label, model in generate_models(options):
        model.fit(X, y)
        _, predict_seconds = time_call(partial(model.predict, X_test), options.repeats)
        _, gradient_seconds = time_call(partial(model.gradient, X_test), options.repeats)
        yield {
            "Model": label,
            "Points": model.n_points_,
            f"Predict {len(X_test):,} rows (ms)": 1000 * predict_seconds,
            "Gradient ÷ predict": gradient_seconds / predict_seconds,
        }


def measure_calibration(options: argparse.Namespace) -> Iterator[Row]:
    """Compare the time of a default fit with and without the calibration of its intervals."""
    for row_count in (100, 1000, 10_000, 100_000):
        X, y = friedman1().sample(row_count, noise=1)
        model = sgct.SparseGridRegressor(n_jobs=1)
        seconds = time_fit(model, X, y, options.repeats)
        with patch("sgct._preprocessing.loss.Loss.has_intervals", False):
            uncalibrated_seconds = time_fit(model, X, y, options.repeats)
        yield {
            "Rows": row_count,
            "Fit (s)": seconds,
            "Fit ÷ fit without calibration": seconds / uncalibrated_seconds,
        }


def measure_latency(options: argparse.Namespace) -> Iterator[Row]:
    """Time the prediction of one row of 20 text columns, each with 8 categories."""
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=(5000, 20))
    effects = rng.normal(size=(8, 20))
    y = effects[codes, range(20)].sum(axis=1) + rng.normal(size=len(codes))
    text_frame = pd.DataFrame(codes).add_prefix("column ").map("level {}".format)
    categorical_frame = text_frame.astype("category")
    booster = create_default_lightgbm().fit(categorical_frame, y).booster_

    def measure_microseconds(model: Any, table: Any) -> float:
        _, seconds = time_call(partial(model.predict, table[:1]), 100 * options.repeats)
        return 1e6 * seconds

    peer_microseconds = measure_microseconds(booster, categorical_frame)
    for label, table in [
        ("pandas, text", text_frame),
        ("pandas, category", categorical_frame),
        ("polars, text", pl.from_pandas(text_frame)),
    ]:
        microseconds = measure_microseconds(sgct.SparseGridRegressor(n_jobs=1).fit(table, y), table)
        yield {
            "One row of 20 text columns": label,
            "Predict (µs)": microseconds,
            "LightGBM's Booster on pandas, category (µs)": peer_microseconds,
            "Time ÷ LightGBM": microseconds / peer_microseconds,
        }


def sample_nonsmooth_target(row_count: int) -> Split:
    """Sample 50 columns and a target with a kink, an oblique step and 20 quadratic terms."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(row_count + TEST_ROW_COUNT, 50))
    y_exact = np.sin(2 * X[:, 0]) * X[:, 1] + np.abs(X[:, 0] - 0.5)
    y_exact += (X[:, :20] ** 2).mean(axis=1) + np.tanh(X[:, :5].sum(axis=1))
    y = y_exact + rng.normal(0, 0.3, len(X))
    return Split(
        X[TEST_ROW_COUNT:], y[TEST_ROW_COUNT:], X[:TEST_ROW_COUNT], y_exact[:TEST_ROW_COUNT]
    )


def compare_with_lightgbm(label: str, split: Split, include_tuned: bool) -> Iterator[Row]:
    """Fit LightGBM and the default model once each on `split`, and yield one row per model.

    For a synthetic target, the RMSE is relative to the noise-free function.
    """
    X, y, X_test, y_test = split
    models = {"default LightGBM": create_default_lightgbm()}
    if include_tuned:
        models["tuned LightGBM"] = TunedLightGBM()
    models["SparseGridRegressor"] = sgct.SparseGridRegressor(n_jobs=1)
    seconds, rmse = {}, {}
    for name, model in models.items():
        model.fit(X[:500], y[:500])  # warm-up
        seconds[name] = time_fit(model, X, y, warm_up=False)
        rmse[name] = compute_rmse(model.predict(X_test), y_test)
        yield {
            "Target": f"{label}, {len(y):,} x {X.shape[1]}",
            "Model": name,
            "Points": getattr(model, "n_points_", ""),
            "Fit (s)": seconds[name],
            "RMSE": rmse[name],
            "Time ÷ default LightGBM": seconds[name] / seconds["default LightGBM"],
            "RMSE ÷ default LightGBM": rmse[name] / rmse["default LightGBM"],
        }


def compare_on_nonsmooth_target(options: argparse.Namespace) -> Iterator[Row]:
    split = sample_nonsmooth_target(options.large_rows)
    return compare_with_lightgbm("rough", split, include_tuned=False)


def compare_on_flights(options: argparse.Namespace) -> Iterator[Row]:
    split = load_first_split(options.data_directory, "large/flights")
    return compare_with_lightgbm("flights", split, options.tuned)


def measure_learning_curve(options: argparse.Namespace) -> Iterator[Row]:
    """Compare the errors on the cusp function with 10%, 30% and 100% of `options.large_rows`."""
    function = create_cusp_function()
    X_test, y_test = function.sample(TEST_ROW_COUNT, random_state=1)
    for percentage in (10, 30, 100):
        X, y = function.sample(options.large_rows * percentage // 100, 0.5, random_state=2)
        yield from compare_with_lightgbm("cusps", Split(X, y, X_test, y_test), options.tuned)


def measure_file_size(options: argparse.Namespace) -> Iterator[Row]:
    """Yield the file sizes of default models of one smooth and several non-smooth targets."""
    tables = {
        "friedman1": friedman1().sample(FILE_SIZE_ROW_COUNT, noise=1),
        "cusps": create_cusp_function().sample(FILE_SIZE_ROW_COUNT, 0.5, random_state=2),
        "diamonds": load_table(options.data_directory, "diamonds"),
        "sdss_redshift": load_table(options.data_directory, "sdss_redshift"),
        "flights": load_table(options.data_directory, "large/flights"),
    }
    for label, (X, y) in tables.items():
        indices = np.random.default_rng(0).permutation(len(y))[:FILE_SIZE_ROW_COUNT]
        model = sgct.SparseGridRegressor(n_jobs=1).fit(X.take(indices, axis=0), y[indices])
        with TemporaryDirectory() as directory:
            model.save(path := Path(directory, "model"))
            megabytes = path.stat().st_size / 1e6
        yield {
            f"{FILE_SIZE_ROW_COUNT:,} rows of": label,
            "Points": model.n_points_,
            "File (MB)": megabytes,
        }


CASES = {
    "threads": measure_thread_scaling,
    "rows": measure_row_scaling,
    "columns": measure_column_scaling,
    "calls": measure_public_calls,
    "import": measure_import,
    "frame-encoding": measure_frame_encoding,
    "gradient": measure_gradient,
    "intervals": measure_calibration,
    "one-row": measure_latency,
    "rough": compare_on_nonsmooth_target,
    "flights": compare_on_flights,
    "rough-rows": measure_learning_curve,
    "file-size": measure_file_size,
}


def main() -> None:
    parser = create_parser(__doc__, CASES, repeat_count=3)
    parser.add_argument("data_directory", nargs="?", type=Path)
    presets = ["fixed", "default"]
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=ESTIMATORS)
    parser.add_argument("--settings", nargs="+", choices=presets, default=presets)
    parser.add_argument(
        "--large-rows",
        type=int,
        default=10**6,
        help="for threads, rows, frame-encoding, rough, rough-rows",
    )
    parser.add_argument("--rows", type=int, default=10_000, help="for columns, calls, gradient")
    parser.add_argument("--columns", type=int, default=10, help="for calls, gradient; at least 5")
    parser.add_argument(
        "--tuned", action="store_true", help="add tuned LightGBM to flights and rough-rows (slow)"
    )
    options = parser.parse_args()
    for name in options.cases:
        if name in ("flights", "file-size") and not options.data_directory:
            print(f"{name}: skipped, because it requires DATA_DIRECTORY", file=sys.stderr)
        else:
            print_table(CASES[name](options))


if __name__ == "__main__":
    limit_threads()
    main()
