"""Compare the default model with a Gaussian process on noise-free test functions.

    python bench/surrogates.py

A ratio is sgct's value divided by the peer's. The case "sobol" compares the Sobol indices of the
Ishigami function with their analytic values, and with SALib's estimates from the same number of
function evaluations.
"""

import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from SALib.analyze.sobol import analyze
from SALib.sample.sobol import sample

from cli import create_parser, limit_threads
from metrics import compute_rmse
from peers import GaussianProcess, TunedLightGBM
from reporting import Row, print_table
from sgct import SparseGridRegressor, datasets
from timing import time_fit

FUNCTIONS = {
    function.name: function
    for function in [
        datasets.borehole(),
        datasets.piston(),
        datasets.ishigami(),
        datasets.gaussian(4, sharpness=20, center=0.7),
        datasets.discontinuous(4, decay=2, border=0.8),
        datasets.absolute_gaussian(3, sharpness=4, center=0.4),
    ]
}
PEERS = {"GP": GaussianProcess, "LightGBM": TunedLightGBM}


def compare_on_function(
    name: str, peer_name: str, row_count: int, test_row_count: int, repeat_count: int
) -> Row:
    """Compare the test RMSE and the fit time with the peer `peer_name` on the function `name`."""
    X, y = FUNCTIONS[name].sample(row_count)
    X_test, y_test = FUNCTIONS[name].sample(test_row_count, random_state=1)
    models = [SparseGridRegressor(n_jobs=1), PEERS[peer_name]()]
    for model in models:
        model.fit(X[:50], y[:50])  # warm-up
    seconds, peer_seconds = (time_fit(model, X, y, repeat_count, warm_up=False) for model in models)
    rmse, peer_rmse = (compute_rmse(model.predict(X_test), y_test) for model in models)
    return {
        "Function": name,
        "RMSE": rmse,
        f"{peer_name} RMSE": peer_rmse,
        f"RMSE ÷ {peer_name}": rmse / peer_rmse,
        "Fit (s)": seconds,
        f"{peer_name} fit (s)": peer_seconds,
        f"Time ÷ {peer_name}": seconds / peer_seconds,
    }


def compute_sobol_errors(
    label: str, first_order: ArrayLike, total: ArrayLike, second_order: ArrayLike
) -> Row:
    """Return the largest absolute error of each type of Sobol index of the Ishigami function."""
    exact = datasets.ishigami_indices()
    return {
        "Largest error of Ishigami's indices": label,
        "First order": np.abs(np.asarray(first_order) - exact.first_order).max(),
        "Second order": np.abs(np.triu(np.asarray(second_order) - exact.second_order, 1)).max(),
        "Total": np.abs(np.asarray(total) - exact.total).max(),
    }


def compare_sobol_indices(row_count: int) -> Iterator[Row]:
    """Yield the errors of sgct's and SALib's indices from at most `row_count` evaluations."""
    function = datasets.ishigami()
    model = SparseGridRegressor(n_jobs=1).fit(*function.sample(row_count))
    indices = model.sobol_indices(ranges=function.bounds)
    yield compute_sobol_errors(
        f"sgct, {row_count} rows", indices.first_order, indices.total, indices.second_order
    )

    dimension = function.dimension
    problem = {"num_vars": dimension, "names": function.input_names, "bounds": function.bounds}
    with warnings.catch_warnings():
        # The Sobol sampler warns unless the number of base samples is a power of two.
        warnings.filterwarnings("ignore", "The balance properties")
        X = sample(problem, row_count // (2 * dimension + 2), seed=0)
    salib = analyze(problem, function(X), seed=0)
    yield compute_sobol_errors(f"SALib, {len(X)} rows", salib["S1"], salib["ST"], salib["S2"])


def main() -> None:
    parser = create_parser(__doc__, [*FUNCTIONS, "sobol"], repeat_count=3)
    parser.add_argument("--peer", choices=list(PEERS), default="GP")
    parser.add_argument("--rows", type=int, default=800)
    parser.add_argument("--test-rows", type=int, default=200)
    options = parser.parse_args()
    rows = (
        compare_on_function(name, options.peer, options.rows, options.test_rows, options.repeats)
        for name in options.cases
        if name in FUNCTIONS
    )
    print_table(rows, summarize=True)
    if "sobol" in options.cases:
        print_table(compare_sobol_indices(options.rows))


if __name__ == "__main__":
    limit_threads()
    main()
