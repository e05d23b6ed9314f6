"""Test the default model on designs of 5 to 30 runs per input, and compare it with kriging.

    python bench/small_designs.py [--peer-python PATH]

The functions are those of simulators.py. An error is the RMSE divided by the function's standard
deviation. Errors and times are medians over five Latin hypercubes, and coverages are those of 90%
intervals. In the case "accuracy", the peer is the better of scikit-learn's Gaussian process
(Matérn 5/2) and SMT's kriging. Kriging is slow, so it is fitted to three designs, and to none where
runs times inputs exceeds 2,000. The other cases test intervals, `suggest` and special targets.

Kriging runs in the interpreter PATH (see docs/benchmarks.md), and is skipped without it.
"""

import argparse
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import simulators
from cli import add_peer_python_option, create_parser, limit_threads
from metrics import compute_coverage, compute_relative_rmse
from peer_process import PeerJob, run_peer
from peers import GaussianProcess, PCAGaussianProcess
from reporting import Row, print_table
from sgct import SparseGridRegressor
from sgct.datasets import Function
from simulators import SMALL_DESIGN_FUNCTIONS, compute_run_counts, sample_design, sample_test_rows
from timing import time_fit

KRIGING_JOB = PeerJob("kriging", {"n_start": 3})  # SMT's default is ten optimizer starts
MAX_KRIGING_SEED_COUNT = 3
MAX_KRIGING_DESIGN_SIZE = 2000  # runs times inputs


def create_default_model() -> SparseGridRegressor:
    return SparseGridRegressor(n_jobs=1)


def evaluate_model(model: Any, function: Function, run_count: int, seed_count: int) -> pd.DataFrame:
    """Fit and test `model` on `seed_count` designs of `run_count` runs.

    The result has one row per design and the columns seconds, error and, for sgct, coverage.
    """
    X_test, y_test = sample_test_rows(function)
    results = []
    for seed in range(seed_count):
        seconds = time_fit(model, *sample_design(function, run_count, seed), warm_up=False)
        result = {"seconds": seconds, "error": compute_relative_rmse(model.predict(X_test), y_test)}
        if isinstance(model, SparseGridRegressor):
            result["coverage"] = compute_coverage(model, X_test, y_test)
        results.append(result)
    return pd.DataFrame(results)


def evaluate_kriging(
    peer_python: str, function: Function, run_count: int, seed_count: int
) -> pd.DataFrame:
    """Evaluate SMT's kriging as `evaluate_model` does, in the interpreter `peer_python`."""
    X_test, y_test = sample_test_rows(function)
    results = []
    for seed in range(seed_count):
        X, y = sample_design(function, run_count, seed)
        result = run_peer(peer_python, "external_peers.py", KRIGING_JOB, X, y, X_test)
        error = compute_relative_rmse(result.predictions, y_test)
        results.append({"seconds": result.fit_seconds, "error": error})
    return pd.DataFrame(results)


def compare_on_design(function: Function, run_count: int, options: argparse.Namespace) -> Row:
    """Compare the default model with the better peer on designs of `run_count` runs."""
    results = evaluate_model(create_default_model(), function, run_count, options.seeds)
    times = {"Fit (s)": results.seconds.median()}
    peer_errors = []
    if options.peer_python and run_count * function.dimension <= MAX_KRIGING_DESIGN_SIZE:
        seed_count = 1 if options.peer_rmse else min(options.seeds, MAX_KRIGING_SEED_COUNT)
        kriging = evaluate_kriging(options.peer_python, function, run_count, seed_count).median()
        peer_errors.append(kriging.error)
        times["Kriging (s)"] = kriging.seconds
        times["Time ÷ kriging"] = results.seconds.median() / kriging.seconds
    if options.peer_rmse:
        stored_rmse = pd.read_csv(options.peer_rmse, index_col=["function", "runs"])
        peer_error = stored_rmse.loc[
            (function.name, run_count), ["smt_kriging", "sklearn_gp"]
        ].min()
    else:
        gp_results = evaluate_model(
            GaussianProcess(try_rbf=False), function, run_count, options.seeds
        )
        peer_error = min([*peer_errors, gp_results.error.median()])
    return {
        "Function": function.name,
        "Runs": run_count,
        "Error": results.error.median(),
        "Peer's error": peer_error,
        "Error ÷ peer": results.error.median() / peer_error,
        "Coverage": results.coverage.mean(),
        "Minimum coverage": results.coverage.min(),
    } | times


def compare_on_all_designs(options: argparse.Namespace) -> Iterator[Row]:
    """Yield one comparison for each of `options.functions` at each of its design sizes."""
    if not options.peer_python:
        note = "Kriging: skipped, because it requires --peer-python"
        if not options.peer_rmse:
            note += "; the only peer is scikit-learn's Gaussian process"
        print(note, file=sys.stderr)
    create_default_model().fit(*sample_design(simulators.branin, 10, seed=0))  # warm-up
    for name in options.functions:
        function = SMALL_DESIGN_FUNCTIONS[name]
        for run_count in compute_run_counts(function):
            yield compare_on_design(function, run_count, options)


def measure_noise_overfitting(options: argparse.Namespace) -> Iterator[Row]:
    """Fit pure noise, and yield the predictions' standard deviation divided by the targets'."""

    def compute_std_ratio(row_count: int, column_count: int, seed: int) -> float:
        rng = np.random.default_rng(seed)
        X, y = rng.random((row_count, column_count)), rng.normal(size=row_count)
        predictions = create_default_model().fit(X, y).predict(rng.random((300, column_count)))
        return predictions.std() / y.std()

    for row_count in (20, 50, 100, 200):
        row = {"Standard deviation of the predictions over that of pure noise": f"{row_count} rows"}
        for column_count in (2, 5, 15, 50):
            ratios = [
                compute_std_ratio(row_count, column_count, seed) for seed in range(options.seeds)
            ]
            row[f"{column_count} columns"] = np.median(ratios)
        yield row


def evaluate_waves(X: np.ndarray) -> np.ndarray:
    return np.sin(6 * X[:, 0]) * np.cos(5 * X[:, 1]) + X[:, 0]


def measure_hole_coverage(_: argparse.Namespace) -> Iterator[Row]:
    """Yield the coverage inside a central disk of radius 0.25 that has no training rows."""
    formulas = {
        "waves": evaluate_waves,
        "a peak in the hole": lambda X: np.exp(-20 * ((X - 0.55) ** 2).sum(axis=1)),
        "a kink": lambda X: np.abs(X[:, 0] - 0.5) + np.sin(9 * X[:, 1]),
        "fast waves": lambda X: np.sin(25 * X[:, 0]) * np.sin(20 * X[:, 1]),
    }
    for name, formula in formulas.items():
        row = {"Coverage in a hole": name}
        for row_count, noise_std in [
            (200, 0),
            (2000, 0),
            (200, 0.02),
            (2000, 0.02),
            (20_000, 0.02),
        ]:
            rng = np.random.default_rng(0)
            X, X_test = rng.random((row_count, 2)), rng.random((3000, 2))
            X = X[np.hypot(*(X - 0.5).T) > 0.25]
            X_test = X_test[np.hypot(*(X_test - 0.5).T) < 0.22]
            y = formula(X) + noise_std * rng.normal(size=len(X))
            y_test = formula(X_test) + noise_std * rng.normal(size=len(X_test))
            model = create_default_model().fit(X, y)
            row[f"{len(X):,} rows, noise {noise_std}"] = compute_coverage(model, X_test, y_test)
        yield row


def measure_factorial_coverage(_: argparse.Namespace) -> Iterator[Row]:
    """Fit full factorial designs, and yield the coverage at uniform random rows."""

    def evaluate(X: np.ndarray) -> np.ndarray:
        interaction = np.sin(2 * X[:, 0]) * (2 + X[:, 1])
        return interaction + np.exp(1.5 * X[:, 2]) + 0.3 * np.cos(X[:, 2:].sum(axis=1))

    designs = [(3, 3), (4, 3), (3, 5), (7, 3), (5, 4), (6, 4), (4, 6), (10, 4)]
    for values_per_input, input_count in designs:
        X = np.array(list(product(np.linspace(-1, 1, values_per_input), repeat=input_count)))
        X_test = np.random.default_rng(1).uniform(-1, 1, (2000, input_count))
        model = create_default_model().fit(X, evaluate(X))
        yield {
            "Values per input": values_per_input,
            "Inputs": input_count,
            "Coverage between the values": compute_coverage(model, X_test, evaluate(X_test)),
        }


def measure_heteroscedastic_coverage(options: argparse.Namespace) -> Iterator[Row]:
    """Yield the coverage in two halves of the unit square whose noise differs by a factor of 10."""

    def compute_half_coverages(row_count: int, seed: int) -> list[float]:
        rng = np.random.default_rng(seed)
        X = rng.random((row_count + 2000, 2))
        is_noisy, is_test = X[:, 1] > 0.5, np.arange(len(X)) >= row_count
        y = evaluate_waves(X / 2) + rng.normal(0, np.where(is_noisy, 0.5, 0.05))
        model = create_default_model().fit(X[~is_test], y[~is_test])
        masks = is_test & is_noisy, is_test & ~is_noisy
        return [compute_coverage(model, X[mask], y[mask]) for mask in masks]

    for row_count in (60, 150, 1000):
        coverages = np.array(
            [compute_half_coverages(row_count, seed) for seed in range(options.seeds)]
        )
        yield {
            "Rows": row_count,
            "Coverage in the noisy half": coverages[:, 0].mean(),
            "In the low-noise half": coverages[:, 1].mean(),
            "Minimum": coverages.min(),
        }


def sample_sequential_design(
    function: Function, initial_run_count: int, batch_sizes: list[int], goal: str, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return X and y of a Latin hypercube, followed by batches from `suggest` with `goal`."""
    X, y = sample_design(function, initial_run_count, seed)
    for batch_size in batch_sizes:
        X_batch = create_default_model().fit(X, y).suggest(batch_size, function.bounds, goal)
        X, y = np.vstack([X, X_batch]), np.append(y, function(X_batch))
    return X, y


def measure_minimization(options: argparse.Namespace) -> Iterator[Row]:
    """Yield the difference between the best of 20 suggested runs and the global minimum."""
    for function, initial_run_count, global_minimum in [
        (simulators.branin, 10, 0.39788736),
        (simulators.hartmann3, 15, -3.86277979),
    ]:
        gaps = []
        for seed in range(options.seeds):
            _, y = sample_sequential_design(function, initial_run_count, 20 * [1], "minimize", seed)
            gaps.append(y.min() - global_minimum)
        yield {
            "Minimising": function.name,
            "Runs": f"{initial_run_count} + 20",
            "Median regret": np.median(gaps),
            "Maximum regret": max(gaps),
        }


def measure_exploration(options: argparse.Namespace) -> Iterator[Row]:
    """Yield the test error after 70 runs, for several divisions into initial and suggested runs."""
    function = simulators.duffing_ode
    X_test, y_test = sample_test_rows(function)
    for label, initial_run_count, batch_sizes in [
        ("a Latin hypercube", 70, []),
        ("20, then 50 at once", 20, [50]),
        ("20, then 5 times 10", 20, 5 * [10]),
        ("30, then 40 one by one", 30, 40 * [1]),
    ]:
        errors = []
        for seed in range(options.seeds):
            X, y = sample_sequential_design(
                function, initial_run_count, batch_sizes, "explore", seed
            )
            predictions = create_default_model().fit(X, y).predict(X_test)
            errors.append(compute_relative_rmse(predictions, y_test))
        yield {f"70 runs of {function.name}": label, "Error": np.median(errors)}


def measure_ignition_error(options: argparse.Namespace) -> Iterator[Row]:
    """Yield the median relative error on a target that spans many orders of magnitude."""
    X_test, y_test = sample_test_rows(simulators.ignition_delay)
    for run_count in (100, 300, 2000):
        errors = []
        for seed in range(options.seeds):
            X, y = sample_design(simulators.ignition_delay, run_count, seed)
            errors.append(np.abs(create_default_model().fit(X, y).predict(X_test) / y_test - 1))
        yield {"Runs of ignition_delay": run_count, "Median relative error": np.median(errors)}


def compare_on_fields(options: argparse.Namespace) -> Iterator[Row]:
    """Compare fits of many related outputs with Gaussian processes on their principal components.

    "Time ÷ one output" is relative to a fit of the middle output alone.
    """
    for function, run_count in [
        (simulators.heat_field, 80),
        (simulators.duffing_series, 120),
        (simulators.front_field, 120),
    ]:
        model = create_default_model()
        results = evaluate_model(model, function, run_count, options.seeds)
        peer_results = evaluate_model(PCAGaussianProcess(), function, run_count, options.seeds)
        designs = [sample_design(function, run_count, seed) for seed in range(options.seeds)]
        output_count = designs[0][1].shape[1]
        single_output_seconds = np.median(
            [time_fit(create_default_model(), X, y[:, output_count // 2]) for X, y in designs]
        )
        with TemporaryDirectory() as directory:
            model.save(path := Path(directory, "model"))
            megabytes = path.stat().st_size / 1e6
        yield {
            "Field": function.name,
            "Runs": run_count,
            "Outputs": output_count,
            "Error": results.error.median(),
            "Peer's error": peer_results.error.median(),
            "Coverage": results.coverage.mean(),
            "Fit (s)": results.seconds.median(),
            "Peer's fit (s)": peer_results.seconds.median(),
            "Time ÷ one output": results.seconds.median() / single_output_seconds,
            "File (MB)": megabytes,
        }


def measure_ridge_error(options: argparse.Namespace) -> Iterator[Row]:
    """Yield the errors on functions of one or two linear combinations of many inputs."""
    for (input_count, run_count), direction_count in product([(20, 300), (50, 2000)], [1, 2]):
        function = simulators.create_ridge_function(input_count, direction_count)
        results = evaluate_model(create_default_model(), function, run_count, options.seeds)
        yield {
            "Directions of a ridge": direction_count,
            "Inputs": input_count,
            "Runs": run_count,
            "Error": results.error.median(),
            "Largest error": results.error.max(),
            "Fit (s)": results.seconds.median(),
        }


CASES = {
    "accuracy": compare_on_all_designs,
    "noise": measure_noise_overfitting,
    "holes": measure_hole_coverage,
    "factorials": measure_factorial_coverage,
    "heteroscedastic": measure_heteroscedastic_coverage,
    "minimize": measure_minimization,
    "explore": measure_exploration,
    "ignition": measure_ignition_error,
    "target-pca": compare_on_fields,
    "ridge": measure_ridge_error,
}


def main() -> None:
    parser = create_parser(__doc__, CASES)
    function_names = list(SMALL_DESIGN_FUNCTIONS)
    parser.add_argument("--functions", nargs="+", choices=function_names, default=function_names)
    parser.add_argument("--seeds", type=int, default=5, help="the number of designs per case")
    add_peer_python_option(parser, "SMT")
    parser.add_argument(
        "--peer-rmse",
        type=Path,
        metavar="CSV",
        help='for the case "accuracy", read the errors from the columns function, runs, '
        "smt_kriging and sklearn_gp of this file, and time kriging on one design",
    )
    options = parser.parse_args()
    for name in options.cases:
        print_table(CASES[name](options), summarize=name == "accuracy")


if __name__ == "__main__":
    limit_threads()
    main()
