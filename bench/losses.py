"""Compare the default estimators with linear models and tuned LightGBM on the other losses.

    python bench/losses.py DATA_DIRECTORY

The cases are classification, counts, quantiles and outliers. DATA_DIRECTORY contains the tables of
tables.py and the subdirectories classification/ and counts/; all are split as in tables.py. A loss
is the mean over the splits, and a time is the median. LightGBM minimizes the same loss. If a table
has an exposure, the target is y divided by it, and it is the sample weight. For "huber", 1% of the
training targets are shifted by 50 standard deviations, and ratios are relative to the RMSE of the
default model on the clean rows.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.metrics import log_loss, mean_pinball_loss, mean_tweedie_deviance

from cli import create_parser, limit_threads
from metrics import compute_mse
from peers import TunedLightGBM, create_linear_pipeline
from reporting import MIN_ERROR_RATIO, Row, print_table
from sgct import SparseGridClassifier, SparseGridRegressor
from table_data import generate_splits, load_first_split, load_table
from timing import time_fit

CLASSIFICATION_TABLES = [
    *("adult", "bank_marketing", "credit_default", "dry_bean", "electricity", "htru2", "letter"),
    *("magic", "page_blocks", "pendigits", "pima", "spambase"),
]
# Each table's loss, and the Tweedie power of that loss.
COUNT_TABLES = {
    "car_claims_australia": ("poisson", 1),
    "injury_claim_amounts": ("gamma", 2),
    "medical_expenditure": ("tweedie", 1.5),  # the default power of both sgct and LightGBM
    "motorcycle_claims_sweden": ("poisson", 1),
    "mtpl_belgium": ("poisson", 1),
}
REGRESSION_TABLES = [
    *("abalone", "airfoil", "bike_hourly", "california", "concrete", "cpu_act", "elevators"),
    *("kin8nm", "power_plant", "wine_white"),
]


def evaluate_model(
    model: Any, X: pd.DataFrame, y: np.ndarray, metric: Callable[[np.ndarray, np.ndarray], Any]
) -> tuple[Any, float]:
    """Return the mean of `metric(y_test, predictions)` and the median fit time over the splits."""
    predict = getattr(model, "predict_proba", model.predict)
    metric_values, fit_seconds = [], []
    for X_train, y_train, X_test, y_test in generate_splits(X, y):
        fit_seconds.append(time_fit(model, X_train, y_train, warm_up=False))
        metric_values.append(metric(y_test, predict(X_test)))
    return np.mean(metric_values, axis=0), float(np.median(fit_seconds))


def load_peer_losses(directory: Path, name: str) -> pd.Series:
    """Return the stored losses of the linear model and of tuned LightGBM on the table `name`."""
    losses = pd.read_csv(directory / "peer_loss.csv", index_col=0)
    return losses.loc[name, ["linear", "lightgbm_tuned"]]


def create_time_columns(seconds: float, lightgbm_seconds: float | None) -> Row:
    """Return the result columns for the fit times. `lightgbm_seconds` is None if not measured."""
    columns = {"Fit (s)": seconds}
    if lightgbm_seconds is not None:
        columns["Tuned LightGBM (s)"] = lightgbm_seconds
        columns["Time ÷ tuned LightGBM"] = seconds / lightgbm_seconds
    return columns


def compare_classification(name: str, options: argparse.Namespace) -> Iterator[Row]:
    """Compare the log loss with logistic regression and LightGBM on the table `name`."""
    directory = options.data_directory / "classification"
    X, labels = load_table(directory, name)
    classes, y = np.unique(labels, return_inverse=True)
    metric = partial(log_loss, labels=range(len(classes)))
    loss, seconds = evaluate_model(SparseGridClassifier(n_jobs=1), X, y, metric)
    if options.stored_peers:
        linear_loss, lightgbm_loss = load_peer_losses(directory, name)
        lightgbm_seconds = None
    else:
        logistic_regression = create_linear_pipeline(LogisticRegression(max_iter=1000))
        linear_loss, _ = evaluate_model(logistic_regression, X, y, metric)
        if len(classes) == 2:
            lightgbm = TunedLightGBM("binary")
        else:
            lightgbm = TunedLightGBM("multiclass", num_class=len(classes))
        lightgbm_loss, lightgbm_seconds = evaluate_model(lightgbm, X, y, metric)
    yield {
        "Table": name,
        "Rows": len(y),
        "Classes": len(classes),
        "Log loss": loss,
        "Loss ÷ logistic regression": loss / linear_loss,
        "Loss ÷ tuned LightGBM": loss / lightgbm_loss,
    } | create_time_columns(seconds, lightgbm_seconds)


def compare_counts(name: str, options: argparse.Namespace) -> Iterator[Row]:
    """Compare the deviance with a generalized linear model and LightGBM on the table `name`.

    All of these tables are large enough to be split once.
    """
    directory = options.data_directory / "counts"
    loss_name, power = COUNT_TABLES[name]
    X, y, X_test, y_test = load_first_split(directory, name)
    weights = test_weights = None
    if "exposure" in X:
        weights, test_weights = X.pop("exposure").to_numpy(), X_test.pop("exposure").to_numpy()
        y, y_test = y / weights, y_test / test_weights

    def measure_deviance(model: Any, weight_keyword: str = "sample_weight") -> tuple[float, float]:
        """Fit `model`, and return its test deviance and its fit time in seconds."""
        seconds = time_fit(model, X, y, warm_up=False, **{weight_keyword: weights})
        predicted = model.predict(X_test)
        deviance = mean_tweedie_deviance(y_test, predicted, sample_weight=test_weights, power=power)
        return deviance, seconds

    model = SparseGridRegressor(loss=loss_name, n_jobs=1)
    deviance, seconds = measure_deviance(model)
    if options.stored_peers:
        linear_deviance, lightgbm_deviance = load_peer_losses(directory, name)
        lightgbm_seconds = None
    else:
        glm = TweedieRegressor(power=power, link="log", alpha=1e-4, solver="newton-cholesky")
        linear_deviance, _ = measure_deviance(create_linear_pipeline(glm), "model__sample_weight")
        lightgbm_deviance, lightgbm_seconds = measure_deviance(TunedLightGBM(loss_name))
    peer_deviance = min(linear_deviance, lightgbm_deviance)
    predicted_mean, observed_mean = np.average([model.predict(X), y], axis=1, weights=weights)
    yield {
        "Table": name,
        "Loss": loss_name,
        "Deviance": deviance,
        "Deviance ÷ the better of linear and tuned LightGBM": deviance / peer_deviance,
        "Predicted ÷ training total": predicted_mean / observed_mean,
    } | create_time_columns(seconds, lightgbm_seconds)


def compute_quantile_metrics(quantile: float, y: np.ndarray, predicted: np.ndarray) -> list[float]:
    """Return the pinball loss at `quantile`, and the fraction of `y` below `predicted`."""
    return [mean_pinball_loss(y, predicted, alpha=quantile), np.mean(y < predicted)]


def compare_quantiles(name: str, options: argparse.Namespace) -> Iterator[Row]:
    """Compare the pinball loss of three quantiles with LightGBM on the table `name`."""
    X, y = load_table(options.data_directory, name)
    for quantile in (0.1, 0.5, 0.9):
        metric = partial(compute_quantile_metrics, quantile)
        model = SparseGridRegressor(loss="quantile", quantile=quantile, n_jobs=1)
        (loss, fraction_below), seconds = evaluate_model(model, X, y, metric)
        peer = TunedLightGBM("quantile", alpha=quantile)
        (peer_loss, peer_fraction_below), peer_seconds = evaluate_model(peer, X, y, metric)
        yield {
            "Table": name,
            "Quantile": quantile,
            "Pinball loss ÷ tuned LightGBM": loss / peer_loss,
            "Fraction below": fraction_below,
            "LightGBM's fraction below": peer_fraction_below,
        } | create_time_columns(seconds, peer_seconds)


def add_outliers(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `y` with 1% of its values shifted by 50 standard deviations, two thirds upwards."""
    contaminated = y.copy()
    outlier_indices = rng.choice(len(y), len(y) // 100, replace=False)
    contaminated[outlier_indices] += 50 * y.std() * rng.choice([-1, 1, 1], len(outlier_indices))
    return contaminated


def compare_huber(name: str, options: argparse.Namespace) -> Iterator[Row]:
    """Compare the Huber loss with the squared error on the table `name`, with added outliers."""
    rng = np.random.default_rng(0)
    split_errors = []
    for X, y, X_test, y_test in generate_splits(*load_table(options.data_directory, name)):
        y_contaminated = add_outliers(y, rng)
        models = [
            SparseGridRegressor(loss=loss, n_jobs=1).fit(X, targets)
            for loss in ("squared_error", "huber")
            for targets in (y, y_contaminated)
        ]
        split_errors.append([compute_mse(model.predict(X_test), y_test) for model in models])
    clean, with_outliers, huber_clean, huber_with_outliers = np.sqrt(np.mean(split_errors, axis=0))
    yield {
        "Table": name,
        "Squared error with outliers ÷ clean": with_outliers / clean,
        "Huber without outliers ÷ clean": huber_clean / clean,
        "Huber with outliers ÷ clean": huber_with_outliers / clean,
    }


CASES = {
    "classification": (compare_classification, CLASSIFICATION_TABLES),
    "counts": (compare_counts, COUNT_TABLES),
    "quantiles": (compare_quantiles, REGRESSION_TABLES),
    "huber": (compare_huber, REGRESSION_TABLES),
}


def main() -> None:
    parser = create_parser(__doc__, CASES)
    parser.add_argument("data_directory", type=Path)
    all_tables = [*CLASSIFICATION_TABLES, *COUNT_TABLES, *REGRESSION_TABLES]
    parser.add_argument("--tables", nargs="+", choices=all_tables, default=all_tables)
    parser.add_argument(
        "--stored-peers",
        action="store_true",
        help="for classification and counts, read the peers' losses from "
        "DATA_DIRECTORY/*/peer_loss.csv",
    )
    options = parser.parse_args()
    for case in options.cases:
        compare, tables = CASES[case]
        rows = (row for name in tables if name in options.tables for row in compare(name, options))
        print_table(rows, summarize=True, min_ratio=MIN_ERROR_RATIO)


if __name__ == "__main__":
    limit_threads()
    main()
