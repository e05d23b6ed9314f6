"""Fit data larger than memory: memory maps, and Parquet files on a Dask cluster. Linux only.

    python bench/large_data.py

The rows are Friedman 1 in 10 float32 columns, with noise of standard deviation 1. At the default
sizes they take up to 2.2 GB in the temporary directory. "Error" is the RMSE against the noise-free
function on new rows. The files were just written, so they are read from the page cache. LightGBM
keeps all rows in memory, so its workers have no memory limit.
"""

import importlib
import math
import pickle
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import dask
import dask.dataframe as dd
import lightgbm
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import sgct
from cli import ESTIMATORS, create_parser, limit_threads
from memory import read_status_megabytes
from metrics import compute_rmse
from reporting import Row, print_table
from sgct._data import dask_source as _dask
from sgct.datasets import friedman1
from timing import time_fit

FUNCTION = friedman1()
WORKER_MEMORY_LIMIT = "1GB"

# The assumptions of the cost model.
EXTRAPOLATED_ROW_COUNT = 10**9
EXTRAPOLATED_WORKER_COUNT = 100
NETWORK_BYTES_PER_SECOND = 125e6
SECONDS_PER_TASK = 2e-3


class Stage(NamedTuple):
    """The cost of one distributed computation: counting the rows, or one pass."""

    seconds: float
    sent_bytes: float  # over the loopback interface, by any process
    result_bytes: float


def generate_partitions(
    row_count: int, partition_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `row_count` noisy rows as float32 arrays X and y of at most `partition_size` rows."""
    for start in range(0, row_count, partition_size):
        size = min(partition_size, row_count - start)
        X, y = FUNCTION.sample(size, noise=1, random_state=1 + start)
        yield X.astype(np.float32), y.astype(np.float32)


def to_frame(X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X, columns=FUNCTION.input_names)


def compute_test_rmse(model: Any) -> float:
    X, y = FUNCTION.sample(100_000)
    if isinstance(model, lightgbm.DaskLGBMRegressor):
        model = model.to_local()
    has_feature_names = hasattr(model, "feature_names_in_")
    return compute_rmse(model.predict(to_frame(X) if has_feature_names else X), y)


def measure_memory_map(model: Any, row_count: int, partition_size: int, repeat_count: int) -> Row:
    """Write `row_count` rows to temporary files, and fit `model` to their memory maps."""
    with TemporaryDirectory() as directory:
        X_path, y_path = Path(directory, "X"), Path(directory, "y")
        with X_path.open("wb") as X_file, y_path.open("wb") as y_file:
            for X, y in generate_partitions(row_count, partition_size):
                X.tofile(X_file)
                y.tofile(y_file)
        # The current process would reuse memory that earlier fits freed.
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:
            return executor.submit(fit_memory_map, model, X_path, y_path, repeat_count).result()


def fit_memory_map(model: Any, X_path: Path, y_path: Path, repeat_count: int) -> Row:
    """Fit `model` to the memory-mapped files, and return its time, peak memory and error.

    Linux records no peak that excludes mapped pages, so RssAnon is polled during the fit.
    """
    y = np.memmap(y_path, np.float32, "r")
    X = np.memmap(X_path, np.float32, "r", shape=(len(y), FUNCTION.dimension))
    peak_megabytes = initial_megabytes = read_status_megabytes("RssAnon")
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(time_fit, model, X, y, repeat_count, warm_up=False)
        while not future.done():
            peak_megabytes = max(peak_megabytes, read_status_megabytes("RssAnon"))
            time.sleep(0.01)
    seconds = future.result()
    return {
        "rows": len(y),
        "files (MB)": (X.nbytes + y.nbytes) / 1e6,
        "fit (s)": seconds,
        "per row (µs)": 1e6 * seconds / len(y),
        "anonymous memory (MB)": peak_megabytes,
        "of it before the fit (MB)": initial_megabytes,
        "error": compute_test_rmse(model),
    }


def read_sent_bytes() -> int:
    """Return the total number of bytes sent over the loopback interface."""
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


@contextmanager
def record_stages() -> Iterator[list[Stage]]:
    """Yield a list that receives one `Stage` for each distributed computation of sgct."""
    stages: list[Stage] = []

    def instrument_method(method: Any) -> Any:
        def call_and_record(*arguments: Any, **keywords: Any) -> Any:
            initial_bytes, start = read_sent_bytes(), time.perf_counter()
            result = method(*arguments, **keywords)
            seconds = time.perf_counter() - start
            sent_bytes = read_sent_bytes() - initial_bytes
            stages.append(Stage(seconds, sent_bytes, len(pickle.dumps(result))))
            return result

        return call_and_record

    source = _dask.DaskSource
    with patch.multiple(
        source, __init__=instrument_method(source.__init__), reduce=instrument_method(source.reduce)
    ):
        yield stages


def import_modules(*names: str) -> None:
    for name in names:
        importlib.import_module(name)


def fit_parquet(
    model: Any, directory: str, worker_count: int, memory_limit: str | None, repeat_count: int
) -> tuple[Row, list[Stage]]:
    """Fit `model` to the Parquet files in `directory` on a local cluster.

    Return the results and the stages of the repetition with the median time.
    """
    with (
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
        Client(cluster) as client,
        # Otherwise Dask merges the partitions of y but not those of X, which LightGBM rejects.
        dask.config.set({"optimization.tune.active": False}),
    ):
        table = dd.read_parquet(directory)
        X, y = table[FUNCTION.input_names], table["y"]
        # The workers import their libraries before the timing starts.
        client.run(import_modules, _dask.__name__, "lightgbm")
        table.head()
        repetitions = []
        for _ in range(repeat_count):
            with record_stages() as stages:
                repetitions.append((time_fit(model, X, y, warm_up=False), stages))
        seconds, stages = statistics.median_low(repetitions)
        row = {
            "model": type(model).__name__,
            "workers": worker_count,
            "limit": memory_limit or "none",
            "fit (s)": seconds,
            "worker's peak (MB)": max(client.run(read_status_megabytes, "VmHWM").values()),
            "error": compute_test_rmse(model),
        }
    return row, stages


def get_stage_names(stages: list[Stage]) -> list[str]:
    return ["counting", *(f"pass {number}" for number in range(1, len(stages)))]


def compare_stages(one_worker_stages: list[Stage], two_worker_stages: list[Stage]) -> Iterator[Row]:
    """Yield the speed-up from a second worker for each stage, and for the sum of the passes."""

    def append_pass_total(stages: list[Stage]) -> list[Stage]:
        return [*stages, Stage(*np.sum(stages[1:], axis=0))]

    for name, one_worker, two_workers in zip(
        [*get_stage_names(one_worker_stages), "all passes"],
        append_pass_total(one_worker_stages),
        append_pass_total(two_worker_stages),
        strict=True,
    ):
        yield {
            "stage": name,
            "1 worker (s)": one_worker.seconds,
            "2 workers (s)": two_workers.seconds,
            "speed-up": one_worker.seconds / two_workers.seconds,
            "traffic with 2 (MB)": two_workers.sent_bytes / 1e6,
            "result (MB)": round(two_workers.result_bytes / 1e6, 3),
        }


def extrapolate_costs(
    fit_seconds: float, stages: list[Stage], row_count: int, partition_size: int
) -> Iterator[Row]:
    """Extrapolate a fit of `row_count` rows on two workers to the cluster of the cost model.

    The model assumes that the times of the workers, the network and the scheduler do not overlap.
    """
    partition_count = EXTRAPOLATED_ROW_COUNT / partition_size
    # Each level of the reduction tree fetches its inputs, and the client fetches the final result.
    fetch_count = _dask._FAN_IN * math.ceil(math.log(partition_count, _dask._FAN_IN)) + 1
    # The tasks read a partition, reduce it, or merge results.
    task_count = partition_count * (1 + _dask._FAN_IN / (_dask._FAN_IN - 1))
    costs = {
        name: [
            2 * stage.seconds * EXTRAPOLATED_ROW_COUNT / row_count / EXTRAPOLATED_WORKER_COUNT,
            round(fetch_count * stage.result_bytes / NETWORK_BYTES_PER_SECOND, 2),
            task_count * SECONDS_PER_TASK,
            0,
        ]
        for name, stage in zip(get_stage_names(stages), stages, strict=True)
    }
    costs["tuning and solving"] = [0, 0, 0, fit_seconds - sum(stage.seconds for stage in stages)]
    costs["whole fit"] = list(np.sum(list(costs.values()), axis=0))
    headers = ["workers (s)", "network (s)", "scheduler (s)", "client (s)", "sum (s)"]
    for name, seconds in costs.items():
        yield {"stage": name, **dict(zip(headers, [*seconds, sum(seconds)], strict=True))}


def report_parquet(model: Any, row_count: int, partition_size: int, repeat_count: int) -> None:
    """Write temporary Parquet files, and print the results of `model` and LightGBM on them."""
    with TemporaryDirectory() as directory:
        for index, (X, y) in enumerate(generate_partitions(row_count, partition_size)):
            to_frame(X).assign(y=y).to_parquet(Path(directory, f"{index}.parquet"), index=False)
        sizes = [path.stat().st_size for path in Path(directory).iterdir()]
        print(f"Parquet: {row_count:,} rows in {len(sizes)} files, {sum(sizes) / 1e6:,.0f} MB\n")
        (one_worker_row, one_worker_stages), (two_worker_row, two_worker_stages) = (
            fit_parquet(model, directory, worker_count, WORKER_MEMORY_LIMIT, repeat_count)
            for worker_count in (1, 2)
        )
        print_table(compare_stages(one_worker_stages, two_worker_stages))
        print(
            f"Estimate for {EXTRAPOLATED_ROW_COUNT:,} rows on {EXTRAPOLATED_WORKER_COUNT} workers\n"
        )
        fit_seconds = two_worker_row["fit (s)"]
        print_table(extrapolate_costs(fit_seconds, two_worker_stages, row_count, partition_size))
        peer = lightgbm.DaskLGBMRegressor(verbose=-1)
        peer_row, _ = fit_parquet(peer, directory, 2, None, repeat_count)
    print_table(
        row | {"time ÷ LightGBM's": row["fit (s)"] / peer_row["fit (s)"]}
        for row in (one_worker_row, two_worker_row, peer_row)
    )


def main() -> None:
    parser = create_parser(__doc__, ["memory-map", "parquet"], repeat_count=1)
    parser.add_argument("--estimator", choices=ESTIMATORS, default=ESTIMATORS[0])
    parser.add_argument("--map-rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--parquet-rows", type=int, default=20_000_000)
    parser.add_argument("--partition-rows", type=int, default=500_000)
    parser.add_argument(
        "--threads", type=int, default=2, help="n_jobs of the process that calls fit"
    )
    options = parser.parse_args()
    model = getattr(sgct, options.estimator)(n_jobs=options.threads)
    if "memory-map" in options.cases:
        print(f"Memory maps, {options.threads} threads\n")
        print_table(
            measure_memory_map(model, row_count, options.partition_rows, options.repeats)
            for row_count in options.map_rows
        )
    if "parquet" in options.cases:
        report_parquet(model, options.parquet_rows, options.partition_rows, options.repeats)


if __name__ == "__main__":
    limit_threads()
    main()
