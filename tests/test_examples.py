"""Run the example scripts, and compare their results with the data-generating functions."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import qmc

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(monkeypatch, tmp_path):
    """Yield a function that runs an example and returns its globals and its figures' names."""
    pytest.importorskip("pandas")
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")

    def run_script(script_name):
        output_directory = tmp_path / "figures"
        monkeypatch.setattr(sys, "argv", [script_name, str(output_directory)])
        variables = runpy.run_path(str(EXAMPLES_DIRECTORY / script_name), run_name="__main__")
        return variables, {path.stem for path in output_directory.glob("*.png")}

    yield run_script
    plt.close("all")


def test_diabetes_matches_ridge_without_matplotlib(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    rmse = runpy.run_path(str(EXAMPLES_DIRECTORY / "diabetes.py"))["rmse_by_model"]
    for name in ("SparseGridRegressor", "CombinationRegressor", "AdaptiveCombinationRegressor"):
        assert rmse[name] < 1.05 * rmse["ridge regression"] < 0.8 * rmse["the mean"]
    first_result = capsys.readouterr().out.splitlines()[1]
    assert first_result.split() == ["SparseGridRegressor", f"{rmse['SparseGridRegressor']:.1f}"]


def test_borehole_recovers_sobol_index_and_constrained_optimum(run_example):
    variables, figure_names = run_example("borehole.py")
    assert variables["test_rmse"] < 0.5
    assert variables["sobol_indices"].first_order[0] == pytest.approx(0.829, abs=0.005)
    # At a fixed volume the flow decreases with the length, so the optimum is the shortest well.
    assert variables["result"].success
    assert variables["length"] == pytest.approx(1120, rel=1e-3)
    assert variables["radius"] == pytest.approx(np.sqrt(40 / (np.pi * 1120)), rel=1e-3)
    assert variables["predicted_flow"] == pytest.approx(variables["simulated_flow"], rel=0.005)
    assert figure_names == {"borehole_sobol", "borehole_slice"}


def test_damper_results_match_simulation(run_example):
    variables, figure_names = run_example("damper.py")
    X, initial_model, final_model = variables["X"], variables["initial_model"], variables["model"]
    low, high = np.transpose(list(variables["BOUNDS"].values()))
    unit_points = qmc.Sobol(4, seed=1).random(4096)

    def simulate_in_chunks(rows):
        chunks = [rows[start : start + 1024] for start in range(0, len(rows), 1024)]
        return np.concatenate([variables["simulate_motion"](chunk) for chunk in chunks])

    # The first 40 runs are a Latin hypercube, and all runs are within the bounds.
    strata = (40 * (X[:40].to_numpy() - low) / (high - low)).astype(int)
    assert (np.arange(40) == np.sort(strata, axis=0).T).all()
    assert ((low <= X) & (high >= X)).all(axis=None)

    # The initial validation error estimates the test error, and the suggested runs reduce it.
    X_test = type(X)(qmc.scale(unit_points, low, high), columns=X.columns)
    y_test = simulate_in_chunks(X_test)
    initial_rmse, final_rmse = (
        np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
        for model in (initial_model, final_model)
    )
    assert initial_rmse / 2 < initial_model.validation_.rmse < 2 * initial_rmse
    assert final_rmse < 0.5 * initial_rmse < 0.15 * y_test.std()

    # The optimum matches the best of 4,096 simulated dampers.
    expected_minimum = simulate_in_chunks(X_test.assign(**variables["NOMINAL_BRIDGE"])).min()
    actual_minimum = simulate_in_chunks(variables["best_design"])[0]
    assert actual_minimum == pytest.approx(expected_minimum, rel=0.003)
    assert variables["result"].fun == pytest.approx(expected_minimum, rel=0.01)

    # The failure probability matches a quasi-Monte Carlo estimate.
    distributions = variables["BRIDGE_DISTRIBUTIONS"]
    bridge_samples = {
        name: distribution.ppf(unit_points[:, index])
        for index, (name, distribution) in enumerate(distributions.items())
    }
    X_sampled = X_test.assign(**variables["damper"], **bridge_samples)
    motion = simulate_in_chunks(X_sampled)
    expected_probability = np.mean(motion > variables["MAX_MOTION"])
    actual_probability = variables["failure_probability"]
    assert 0.005 < expected_probability < 0.05
    assert actual_probability == pytest.approx(expected_probability, rel=0.25)
    assert variables["lower_probability"] < actual_probability < variables["upper_probability"]

    # The total Sobol index of bridge_hz matches Jansen's estimator.
    resampled_hz = distributions["bridge_hz"].ppf(unit_points[:, 2])
    resampled_motion = simulate_in_chunks(X_sampled.assign(bridge_hz=resampled_hz))
    expected_total = np.mean((motion - resampled_motion) ** 2) / 2 / motion.var()
    assert variables["sobol_indices"].total[2] == pytest.approx(expected_total, abs=0.05)
    assert figure_names == {"damper_validation", "damper_slice", "damper_optimum"}


def test_table_recovers_effects_of_generating_formula(run_example):
    variables, figure_names = run_example("table.py")
    sobol_indices = variables["sobol_indices"]
    ranking = [sobol_indices.names[index] for index in np.argsort(-sobol_indices.total)]
    assert (ranking[0], ranking[1], ranking[-1]) == ("area_m2", "district", "agent")
    assert sobol_indices.second_order[0, 1] == sobol_indices.second_order.max() > 0.02
    assert 0.85 < variables["coverage"] < 0.95
    assert figure_names == {"table_effects", "table_pair", "table_intervals"}


def test_overview_rmse_is_below_noise_std(run_example):
    variables, figure_names = run_example("overview.py")
    assert variables["test_rmse"] < 0.02
    assert figure_names == {"overview"}
