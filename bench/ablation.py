"""Measure the effect of each stage of the default SparseGridRegressor by disabling it.

    python bench/ablation.py DATA_DIRECTORY

DATA_DIRECTORY contains the tables of tables.py. Each entry is the geometric mean of the RMSE
without the stage divided by the RMSE with it, so above 1 the stage helps. The means are over a
subset of the tables (split once), the six surrogates, the eight small designs at 10 runs per input
and two at 30, and three samples of the stage's case in stress_cases.py. Some stages exist to save
time or space: "Time" and "Points" are ratios too, of the sums over the tables.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

import stress_cases as cases
from cli import create_parser, limit_threads
from metrics import compute_rmse
from reporting import Row, print_table
from sgct import SparseGridRegressor
from sgct._training.config import TuningConfig
from simulators import SMALL_DESIGN_FUNCTIONS, sample_design, sample_test_rows
from stress_cases import StressCase
from surrogates import FUNCTIONS as SURROGATE_FUNCTIONS
from table_data import TABLES, Split, load_first_split
from timing import time_fit

DEFAULT_TABLES = [
    *("abalone", "airfoil", "ames", "boston", "concrete", "cpu_act", "energy", "insurance"),
    *("kin8nm", "power_plant", "sulfur", "tecator_fat", "wine_white", "yacht"),
]
DEFAULT_CANDIDATES = TuningConfig().candidate_bases


class Ablation(NamedTuple):
    """An estimator with one stage disabled, and the stress case for that stage if there is one."""

    stress_case: StressCase | None
    model: SparseGridRegressor


def create_ablation(
    stress_case: StressCase | None = None, validation: str = "auto", **overrides: Any
) -> Ablation:
    """Return an ablation whose estimator has `overrides` in its tuning configuration."""

    class AblatedRegressor(SparseGridRegressor):
        _tuning_config = TuningConfig(**overrides)

    return Ablation(stress_case, AblatedRegressor(n_jobs=1, validation=validation))


ABLATIONS = {
    "deduplication": create_ablation(cases.sample_rounded_copies, merges_duplicates=False),
    "autocorrelation-test": create_ablation(
        cases.sample_drifting_noise, min_autocorrelation=math.inf
    ),
    "block-validation": create_ablation(cases.sample_contiguous_groups, validation="random"),
    "parabolas": create_ablation(cases.sample_fast_sine, candidate_bases=DEFAULT_CANDIDATES[1:]),
    "tents": create_ablation(cases.sample_kinks, candidate_bases=DEFAULT_CANDIDATES[::2]),
    "polynomials": create_ablation(cases.sample_analytic, candidate_bases=DEFAULT_CANDIDATES[:2]),
    "warps": create_ablation(
        cases.sample_skewed_columns,
        candidate_bases=tuple(("linear", basis) for _, basis in DEFAULT_CANDIDATES),
    ),
    "selection-threshold": create_ablation(cases.sample_irrelevant_columns, min_log_evidence=0),
    "parentless-search": create_ablation(
        cases.sample_pure_interaction, max_failed_parentless_searches=0
    ),
    "warmup-steps": create_ablation(cases.sample_slow_start, warmup_steps=0),
    "size-limit-by-gain": create_ablation(min_size_limit=10**9),
    "unvalidated-growth": create_ablation(cases.sample_narrow_minima, unvalidated_size_limit=0),
    "stacking": create_ablation(min_ensemble_weight=1),
    "ensemble-pruning": create_ablation(min_ensemble_weight=1e-9),
    "equal-weights-prior": create_ablation(equal_weights_prior_rows=1e-9),
    "linear-candidate": create_ablation(cases.sample_weak_columns, stacks_linear_model=False),
    "linear-part": create_ablation(cases.sample_linear_factorial, max_linear_residual_variance=0),
    "significance-test": create_ablation(cases.sample_pure_noise, significance_range=(-2e9, -1e9)),
    "active-subspace": create_ablation(cases.sample_oblique_ridge, max_projected_features=0),
    "gradient-rank-test": create_ablation(max_rank_ratio=math.inf),
    "log-link": create_ablation(cases.sample_many_decades, considers_log_link=False),
    "gaussian-process": create_ablation(cases.sample_few_runs, max_gaussian_process_rows=0),
    "model-selection-on-few-rows": create_ablation(
        cases.sample_jump_in_few_rows,
        min_adaptive_basis_rows=TuningConfig.max_gaussian_process_rows + 1,
    ),
    "random-effects": create_ablation(cases.sample_many_categories, fits_random_effects=False),
    "lattices": create_ablation(cases.sample_cusps, lattice_count=0),
    "multiple-lattice-spacings": create_ablation(cases.sample_cusps, lattice_log_spacing_range=0),
    "vertex-pruning": create_ablation(lattice_vertices_per_row=math.inf),
    "neighbor-gain-test": create_ablation(min_neighbor_gain=-math.inf),
    "range-limiter": create_ablation(cases.sample_extrapolation, limiter_std_counts=(0, 0)),
}


class FitResults(NamedTuple):
    """The test RMSE, fit time and model size on several splits, as arrays of shape (splits,)."""

    rmse: np.ndarray
    seconds: np.ndarray
    point_count: np.ndarray


def evaluate_model(model: SparseGridRegressor, splits: list[Split]) -> FitResults:
    results = []
    for X_train, y_train, X_test, y_test in splits:
        seconds = time_fit(model, X_train, y_train, warm_up=False)
        results.append((compute_rmse(model.predict(X_test), y_test), seconds, model.n_points_))
    return FitResults(*np.transpose(results))


def load_suites(data_directory: Path, tables: list[str]) -> dict[str, list[Split]]:
    """Return the problems on which every ablation is evaluated, by column header."""
    designs = [(function, 10) for function in SMALL_DESIGN_FUNCTIONS.values()]
    designs += [(SMALL_DESIGN_FUNCTIONS[name], 30) for name in ("duffing_ode", "robot_arm")]
    return {
        "Tables": [load_first_split(data_directory, name) for name in tables],
        "Surrogates": [
            Split(*function.sample(800), *sample_test_rows(function))
            for function in SURROGATE_FUNCTIONS.values()
        ],
        "Small designs": [
            Split(
                *sample_design(function, runs_per_input * function.dimension, seed=0),
                *sample_test_rows(function),
            )
            for function, runs_per_input in designs
        ],
    }


def summarize_stress_case(ablation: Ablation, default_model: SparseGridRegressor) -> str:
    """Return the RMSE ratio of `ablation` to `default_model` on its stress case, with the name."""
    if ablation.stress_case is None:
        return ""
    splits = [ablation.stress_case(np.random.default_rng(seed)) for seed in range(3)]
    ratios = (
        evaluate_model(ablation.model, splits).rmse / evaluate_model(default_model, splits).rmse
    )
    label = ablation.stress_case.__name__.removeprefix("sample_").replace("_", " ")
    return f"{geometric_mean(ratios):.3g} ({label})"


def compare_ablations(data_directory: Path, tables: list[str], names: list[str]) -> Iterator[Row]:
    """Compare each ablation in `names` with the default model, and yield one row for each."""
    suites = load_suites(data_directory, tables)
    default_model = SparseGridRegressor(n_jobs=1)
    evaluate_model(default_model, suites["Tables"][:1])  # warm-up
    baseline = {suite: evaluate_model(default_model, splits) for suite, splits in suites.items()}
    for name in names:
        ablation = ABLATIONS[name]
        ablated = {
            suite: evaluate_model(ablation.model, splits) for suite, splits in suites.items()
        }
        ratios = {suite: ablated[suite].rmse / baseline[suite].rmse for suite in suites}
        yield {
            "Without": name.replace("-", " "),
            **{suite: geometric_mean(values) for suite, values in ratios.items()},
            "Worst table": f"{ratios['Tables'].max():.2f} ({tables[ratios['Tables'].argmax()]})",
            "Time": ablated["Tables"].seconds.sum() / baseline["Tables"].seconds.sum(),
            "Points": ablated["Tables"].point_count.sum() / baseline["Tables"].point_count.sum(),
            "Stress case": summarize_stress_case(ablation, default_model),
        }


def main() -> None:
    parser = create_parser(__doc__, ABLATIONS)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=DEFAULT_TABLES)
    options = parser.parse_args()
    print_table(compare_ablations(options.data_directory, options.tables, options.cases))


if __name__ == "__main__":
    limit_threads()
    main()
