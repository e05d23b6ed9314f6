"""Compare the default estimators with ridge, LightGBM and CatBoost on real tables.

    python bench/tables.py DATA_DIRECTORY [--peer-python PATH]

DATA_DIRECTORY contains NAME.csv.gz for each table, with the target in the last column. A fifth of
the rows is the test set; tables under 2,000 rows are split four times. RMSE is the root of the mean
MSE over the splits, and a time is the median over them. A ratio is sgct's value divided by the
peer's. A speed-up is the peer's time divided by sgct's, on the whole test set. Coverage is that of
90% intervals.

CatBoost runs in the interpreter PATH (see docs/benchmarks.md), and is skipped without it.
"""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import sgct
from cli import ESTIMATORS, add_peer_python_option, create_parser, limit_threads
from metrics import compute_coverage, compute_interval_score, compute_mse
from peer_process import PeerJob, run_peer
from peers import ConformalLightGBM, TunedLightGBM, create_ridge
from reporting import MIN_ERROR_RATIO, Row, print_table
from table_data import TABLES, Split, generate_splits, load_table
from timing import time_call, time_fit

# The keys are the values of --peers, and the column names in the file of --peer-rmse.
PEER_LABELS = {"ridge": "ridge", "lightgbm_tuned": "tuned LightGBM", "catboost": "CatBoost"}
IN_PROCESS_PEERS = {"ridge": create_ridge, "lightgbm_tuned": TunedLightGBM}
PREDICT_REPEAT_COUNT = 3


class Scores(NamedTuple):
    """The results on one split or one table. NaN marks a result that the model does not support."""

    mse: float
    fit_seconds: float
    predict_seconds: float
    validation_mse: float = np.nan
    coverage: float = np.nan
    interval_score: float = np.nan

    @property
    def rmse(self) -> float:
        return np.sqrt(self.mse)

    @property
    def validation_rmse(self) -> float:
        return np.sqrt(self.validation_mse)


def aggregate_scores(split_scores: list[Scores]) -> Scores:
    """Return the medians of the times and the means of the other results over the splits."""
    means = Scores(*np.mean(split_scores, axis=0))
    medians = Scores(*np.median(split_scores, axis=0))
    return means._replace(fit_seconds=medians.fit_seconds, predict_seconds=medians.predict_seconds)


def evaluate_model(model: Any, splits: list[Split], repeat_count: int = 1) -> Scores:
    """Fit `model` `repeat_count` times on each of `splits`, and aggregate its test results."""
    split_scores = []
    for X_train, y_train, X_test, y_test in splits:
        fit_seconds = time_fit(model, X_train, y_train, repeat_count, warm_up=False)
        model.predict(X_test[:3])  # warm-up
        predictions, predict_seconds = time_call(
            partial(model.predict, X_test), PREDICT_REPEAT_COUNT, warm_up=False
        )
        scores = Scores(compute_mse(predictions, y_test), fit_seconds, predict_seconds)
        if hasattr(model, "validation_"):
            scores = scores._replace(validation_mse=model.validation_.rmse**2)
        if hasattr(model, "predict_interval"):
            scores = scores._replace(
                coverage=compute_coverage(model, X_test, y_test),
                interval_score=compute_interval_score(model, X_test, y_test),
            )
        split_scores.append(scores)
    return aggregate_scores(split_scores)


def encode_for_catboost(X: pd.DataFrame) -> np.ndarray:
    """Return `X` as a structured array with category codes: CatBoost rejects missing categories."""
    codes = {name: X[name].cat.codes for name in X.select_dtypes("category")}
    return X.assign(**codes).to_records(index=False)


def evaluate_catboost(peer_python: str, splits: list[Split], repeat_count: int) -> Scores:
    """Evaluate default CatBoost as `evaluate_model` does, in the interpreter `peer_python`."""
    split_scores = []
    for X_train, y_train, X_test, y_test in splits:
        settings = {"cat_features": list(X_train.select_dtypes("category"))}
        job = PeerJob("catboost", settings, repeat_count, PREDICT_REPEAT_COUNT)
        train_records, test_records = encode_for_catboost(X_train), encode_for_catboost(X_test)
        result = run_peer(
            peer_python, "external_peers.py", job, train_records, y_train, test_records
        )
        mse = compute_mse(result.predictions, y_test)
        split_scores.append(Scores(mse, result.fit_seconds, result.predict_seconds))
    return aggregate_scores(split_scores)


def compare_on_table(
    model: Any, name: str, stored_rmse: pd.DataFrame, options: argparse.Namespace
) -> Row:
    """Compare `model` with `options.peers` on the table `name`.

    A peer that has a column in `stored_rmse`, which is indexed by table name, is not fitted.
    """
    X, y = load_table(options.data_directory, name)
    splits = list(generate_splits(X, y))
    scores = evaluate_model(model, splits, options.repeats)
    row = {"Table": name, "Rows": len(y), "RMSE": scores.rmse}
    times = {"Fit (s)": scores.fit_seconds}
    for peer_name in options.peers:
        label = PEER_LABELS[peer_name]
        if peer_name in stored_rmse:
            row[f"RMSE ÷ {label}"] = scores.rmse / stored_rmse.loc[name, peer_name]
            continue
        if peer_name == "catboost":
            peer = evaluate_catboost(options.peer_python, splits, options.repeats)
        else:
            peer = evaluate_model(IN_PROCESS_PEERS[peer_name](), splits, options.repeats)
        row[f"RMSE ÷ {label}"] = scores.rmse / peer.rmse
        if peer_name != "ridge":
            times[f"Fit of {label} (s)"] = peer.fit_seconds
            times[f"Time ÷ {label}"] = scores.fit_seconds / peer.fit_seconds
            times[f"Predict speed-up over {label}"] = peer.predict_seconds / scores.predict_seconds
    row |= times | {"Validation ÷ test RMSE": scores.validation_rmse / scores.rmse}
    if hasattr(model, "predict_interval"):
        row["Coverage"] = scores.coverage
    if options.intervals:
        peer = evaluate_model(ConformalLightGBM(), splits)
        row["Conformal LightGBM's coverage"] = peer.coverage
        row["Interval score ÷ conformal LightGBM"] = scores.interval_score / peer.interval_score
    return row


def warm_up_models(models: list[Any]) -> None:
    """Fit each of `models` to a small table, so that no timed fit includes initialization."""
    X = pd.DataFrame(np.random.default_rng(0).random((400, 2)), columns=["a", "b"])
    for model in models:
        model.fit(X, X.to_numpy().sum(axis=1))


def main() -> None:
    parser = create_parser(__doc__, TABLES, repeat_count=1, case_option="--tables")
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--estimator", choices=ESTIMATORS, default=ESTIMATORS[0])
    parser.add_argument("--peers", nargs="*", choices=list(PEER_LABELS), default=list(PEER_LABELS))
    add_peer_python_option(parser, "CatBoost")
    parser.add_argument(
        "--peer-rmse",
        type=Path,
        metavar="CSV",
        help="stored errors with one row per table; a peer that has a column there is not fitted",
    )
    parser.add_argument(
        "--intervals", action="store_true", help="compare the intervals with conformal LightGBM's"
    )
    options = parser.parse_args()
    model = getattr(sgct, options.estimator)(n_jobs=1)
    if options.intervals and not hasattr(model, "predict_interval"):
        parser.error(f"--intervals requires prediction intervals, and {options.estimator} has none")
    stored_rmse = (
        pd.read_csv(options.peer_rmse, index_col=0) if options.peer_rmse else pd.DataFrame()
    )
    if "catboost" in options.peers and "catboost" not in stored_rmse and not options.peer_python:
        print("CatBoost: skipped, because it requires --peer-python", file=sys.stderr)
        options.peers = [name for name in options.peers if name != "catboost"]

    peers = [IN_PROCESS_PEERS[name]() for name in options.peers if name in IN_PROCESS_PEERS]
    warm_up_models([model, *peers])
    rows = (compare_on_table(model, name, stored_rmse, options) for name in options.tables)
    print_table(rows, summarize=True, min_ratio=MIN_ERROR_RATIO)


if __name__ == "__main__":
    limit_threads()
    main()
