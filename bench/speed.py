"""Compare the speed with sparseSpACE, SG++ and LightGBM, on one thread.

    python bench/speed.py --peer-python PATH

The sparse-grid peers need a separate Python 3.11 environment, whose interpreter is PATH:

    pip install sparseSpACE==1.1.0 pysgpp==3.3.1 numpy==1.26.4

A speed-up is the peer's time divided by sgct's. The SG++ wheel is built without AVX. "Difference"
is the largest difference between the two libraries' predictions, relative to the largest
prediction. It is at rounding level where both solve the same system. SG++ stops its iteration
early, and sparseSpACE has a different (incorrect) gradient matrix C, which Opticom 1 uses too.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import sgct
from cli import add_peer_python_option, create_parser, limit_threads
from memory import measure_fit_memory
from metrics import compute_mse
from peer_process import PeerJob, run_peer
from peers import TunedLightGBM, create_default_lightgbm
from reporting import Row, print_table
from sgct.datasets import Function, friedman1, gaussian
from timing import time_call, time_fit

COMMON_SETTINGS = {"regularization": 1e-4, "scaling": None, "fit_intercept": False}
THESIS_SETTINGS = COMMON_SETTINGS | {"boundary": "zero", "penalty": "identity", "opticom": None}
SURPLUS_REFINEMENT = {
    "indicator": "surplus",
    "margin": 0.7,
    "early_stopping": False,
    "max_steps": 5,
}


class GridCase(NamedTuple):
    """A problem that both the sgct estimator and its sparse-grid peer solve with `settings`."""

    estimator: str
    settings: dict[str, Any]
    function: Function
    row_count: int
    test_row_count: int


def create_interior_gaussian(dimension: int) -> Function:
    """Return a Gaussian on [0.05, 0.95]: the thesis samples away from the zero boundary."""
    function = gaussian(dimension, sharpness=20, center=0.7)
    return Function(function.name, dict.fromkeys(function.inputs, (0.05, 0.95)), function.formula)


def create_combination_case(
    dimension: int, level: int, row_count: int, **overrides: str
) -> GridCase:
    settings = THESIS_SETTINGS | {"level": level, **overrides}
    function = create_interior_gaussian(dimension)
    return GridCase("CombinationRegressor", settings, function, row_count, 2000)


def create_regular_grid_case(level: int, row_count: int) -> GridCase:
    settings = COMMON_SETTINGS | {"level": level, "refinement": None}
    return GridCase("SparseGridRegressor", settings, friedman1(), row_count, 100_000)


GRID_CASES = {
    "S1-I": create_combination_case(2, 5, 1000),
    "S1-C": create_combination_case(2, 5, 1000, penalty="gradient"),
    "S2-opticom1": create_combination_case(2, 5, 1000, opticom="garcke"),
    "S2-opticom2": create_combination_case(2, 5, 1000, opticom="least_squares"),
    "S3-I": create_combination_case(5, 4, 10_000),
    "S3-C": create_combination_case(5, 4, 10_000, penalty="gradient"),
    "S4-I": create_combination_case(8, 3, 20_000),
    "S4-C": create_combination_case(8, 3, 20_000, penalty="gradient"),
    "A1": GridCase(
        "AdaptiveCombinationRegressor",
        THESIS_SETTINGS | SURPLUS_REFINEMENT,
        create_interior_gaussian(4),
        row_count=20_000,
        test_row_count=2000,
    ),
    "G1": create_regular_grid_case(3, 100_000),
    "G2": create_regular_grid_case(4, 10_000),
}


def compare_grid_case(name: str, peer_python: str, repeat_count: int) -> Row:
    """Compare the times and predictions of the case `name` with the peer in `peer_python`."""
    case = GRID_CASES[name]
    X, y = case.function.sample(case.row_count)
    X_test, _ = case.function.sample(case.test_row_count, random_state=1)
    model = getattr(sgct, case.estimator)(n_jobs=1, **case.settings)
    # sgct's fits take milliseconds, so more repetitions are cheap and stabilize the median.
    fit_seconds = time_fit(model, X, y, 5 * repeat_count)
    predictions, predict_seconds = time_call(lambda: model.predict(X_test), 5 * repeat_count)
    job = PeerJob(case.estimator, case.settings, repeat_count, repeat_count)
    peer = run_peer(peer_python, "sparse_grid_peers.py", job, X, y, X_test)
    return {
        "Case": name,
        "Peer": "SG++" if case.estimator == "SparseGridRegressor" else "sparseSpACE",
        "Points": model.n_points_,
        "Peer's points": peer.point_count,
        "Fit (ms)": 1000 * fit_seconds,
        "Peer's fit (ms)": 1000 * peer.fit_seconds,
        "Fit speed-up": peer.fit_seconds / fit_seconds,
        "Predict speed-up": peer.predict_seconds / predict_seconds,
        "Difference": np.abs(predictions - peer.predictions).max() / np.abs(predictions).max(),
    }


def create_comparison_row(label: str, sgct_value: float, lightgbm_value: float) -> Row:
    return {
        "Measure": label,
        "sgct": sgct_value,
        "LightGBM": lightgbm_value,
        "sgct ÷ LightGBM": sgct_value / lightgbm_value,
    }


def compare_default_fits(
    label: str, peer: Any, row_count: int, repeat_count: int, include_memory: bool = False
) -> Iterator[Row]:
    """Compare the default model with `peer` on `row_count` noisy rows of Friedman 1."""
    X, y = friedman1().sample(row_count, noise=1)
    X_test, y_test = friedman1().sample(100_000, random_state=1)
    models = [sgct.SparseGridRegressor(n_jobs=1), peer]
    for model in models:
        model.fit(X[:200], y[:200])  # warm-up
    seconds = [time_fit(model, X, y, repeat_count, warm_up=False) for model in models]
    yield create_comparison_row(f"{label}: fit (s)", *seconds)
    errors = [compute_mse(model.predict(X_test), y_test) for model in models]
    yield create_comparison_row(f"{label}: MSE to the true function", *errors)
    if include_memory:
        peaks, increases = zip(*(measure_fit_memory(model, X, y) for model in models), strict=True)
        yield create_comparison_row(f"{label}: peak memory of the process (MB)", *peaks)
        yield create_comparison_row(f"{label}: of which the fit adds (MB)", *increases)


def compare_large_fit(repeat_count: int) -> Iterator[Row]:
    label = "L1, 1,000,000 rows, default LightGBM"
    peer = create_default_lightgbm()
    return compare_default_fits(label, peer, 1_000_000, repeat_count, include_memory=True)


def compare_small_fit(repeat_count: int) -> Iterator[Row]:
    return compare_default_fits("500 rows, tuned LightGBM", TunedLightGBM(), 500, repeat_count)


def compare_latency(repeat_count: int) -> Iterator[Row]:
    """Compare the time to predict one row with LightGBM's estimator and with its `Booster`."""
    X, y = friedman1().sample(5000, noise=1)

    def measure_microseconds(model: Any) -> float:
        _, seconds = time_call(lambda: model.predict(X[:1]), 300 * repeat_count)
        return 1e6 * seconds

    microseconds = measure_microseconds(sgct.SparseGridRegressor(n_jobs=1).fit(X, y))
    lightgbm = create_default_lightgbm().fit(X, y)
    for class_name, peer in [("LGBMRegressor", lightgbm), ("Booster", lightgbm.booster_)]:
        label = f"One row, {class_name}.predict (µs)"
        yield create_comparison_row(label, microseconds, measure_microseconds(peer))


LIGHTGBM_CASES = {
    "L1": compare_large_fit,
    "small-fit": compare_small_fit,
    "one-row": compare_latency,
}


def main() -> None:
    parser = create_parser(__doc__, [*GRID_CASES, *LIGHTGBM_CASES], repeat_count=3)
    add_peer_python_option(parser, "sparseSpACE and SG++")
    options = parser.parse_args()
    if grid_cases := [name for name in options.cases if name in GRID_CASES]:
        if not options.peer_python:
            parser.error(f"--peer-python must name an interpreter for {', '.join(grid_cases)}")
        print_table(
            compare_grid_case(name, options.peer_python, options.repeats) for name in grid_cases
        )
    comparisons = [compare for name, compare in LIGHTGBM_CASES.items() if name in options.cases]
    print_table(row for compare in comparisons for row in compare(options.repeats))


if __name__ == "__main__":
    limit_threads()
    main()
