"""Tune a footbridge's damper from few simulation runs, and estimate its failure probability.

python examples/damper.py OUTPUT_DIRECTORY    # for the figures; requires matplotlib and pandas
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import minimize

from sgct import SparseGridRegressor, plot

parser = argparse.ArgumentParser(description="Run a design study on a surrogate.")
parser.add_argument("output_directory", type=Path, help="the directory for the figures")
output_directory = parser.parse_args().output_directory
output_directory.mkdir(parents=True, exist_ok=True)

# The engineer chooses the damper's parameters. Those of the bridge are uncertain until it is built.
BOUNDS = {
    "damper_hz": (1.7, 2.2),
    "damper_damping": (0.04, 0.2),
    "bridge_hz": (1.8, 2.2),
    "bridge_damping": (0.004, 0.02),
}
NOMINAL_BRIDGE = {"bridge_hz": 2.0, "bridge_damping": 0.01}
BRIDGE_DISTRIBUTIONS = {
    "bridge_hz": stats.norm(2.0, 0.05),
    "bridge_damping": stats.lognorm(0.2, scale=0.01),
}
MAX_MOTION = 6.4  # mm


def simulate_motion(X):
    """Return the bridge's RMS motion in mm under white noise. This represents a slow simulation."""
    hz = np.linspace(0, 8, 801)
    columns = X[list(BOUNDS)].to_numpy().T
    damper_hz, damper_damping, bridge_hz, bridge_damping = columns[..., None]
    coupling = damper_hz**2 + 2j * damper_damping * damper_hz * hz
    bridge = bridge_hz**2 + 2j * bridge_damping * bridge_hz * hz - hz**2
    mass_ratio = 0.03  # of the damper to the bridge
    stiffness = bridge - mass_ratio * hz**2 * coupling / (coupling - hz**2)
    power = (np.abs(stiffness) ** -2).sum(axis=1) * hz[1]
    return pd.Series(4 * np.sqrt(power), index=X.index, name="motion_mm")


def append_runs(X, y, X_new):
    """Simulate the rows of `X_new`, and return `X` and `y` with those runs appended."""
    y_new = simulate_motion(X_new)
    return pd.concat([X, X_new], ignore_index=True), pd.concat([y, y_new], ignore_index=True)


def print_validation(model, run_count):
    report = model.validation_
    print(f"{run_count} runs: {report.method} RMSE {report.rmse:.3f} mm, R² {report.r2:.3f}")


# 1. Create a design with ten runs per input.
points = stats.qmc.LatinHypercube(len(BOUNDS), seed=0).random(40)
X = pd.DataFrame(stats.qmc.scale(points, *zip(*BOUNDS.values(), strict=True)), columns=list(BOUNDS))
y = simulate_motion(X)

# 2. Fit and validate.
model = initial_model = SparseGridRegressor().fit(X, y)
print_validation(model, len(y))
plot.validation(initial_model).figure.savefig(output_directory / "damper_validation.png", dpi=80)
ax = plot.prediction(initial_model, "damper_hz", at=NOMINAL_BRIDGE, X=X, y=y)
ax.figure.savefig(output_directory / "damper_slice.png", dpi=80)

# 3. Add runs where the model's uncertainty is largest.
for _ in range(3):
    X, y = append_runs(X, y, model.suggest(10, BOUNDS))
    model = SparseGridRegressor().fit(X, y)
print_validation(model, len(y))

# 4. Find the best damper for the nominal bridge. Equal lower and upper bounds fix an input.
nominal_bounds = BOUNDS | {name: (value, value) for name, value in NOMINAL_BRIDGE.items()}
X, y = append_runs(X, y, model.suggest(10, nominal_bounds))
model = SparseGridRegressor().fit(X, y)
print_validation(model, len(y))


def predict_with_gradient(values):
    row = pd.DataFrame([values], columns=list(BOUNDS))
    return model.predict(row)[0], model.gradient(row)[0]


start = X.loc[y[-10:].idxmin()]
result = minimize(predict_with_gradient, start, jac=True, bounds=list(nominal_bounds.values()))
best_design = pd.DataFrame([result.x], columns=list(BOUNDS))
damper = best_design.iloc[0].drop(list(NOMINAL_BRIDGE)).to_dict()
print(f"\nBest damper: {damper['damper_hz']:.3f} Hz, damping {damper['damper_damping']:.3f}")
print(f"Motion: {result.fun:.3f} mm predicted, {simulate_motion(best_design)[0]:.3f} simulated\n")
ax = plot.prediction(model, list(damper), at=NOMINAL_BRIDGE, X=X[-10:])
ax.plot(*damper.values(), "*", color="red", markersize=12)
ax.figure.savefig(output_directory / "damper_optimum.png", dpi=80)

# 5. With that damper, estimate the probability of exceeding MAX_MOTION, and rank its causes.
damper_bounds = BOUNDS | {name: (value, value) for name, value in damper.items()}
X, y = append_runs(X, y, model.suggest(10, damper_bounds))
model = SparseGridRegressor().fit(X, y)
print_validation(model, len(y))

rng = np.random.default_rng(0)
bridge_samples = {
    name: distribution.rvs(100_000, rng) for name, distribution in BRIDGE_DISTRIBUTIONS.items()
}
X_sampled = pd.DataFrame(damper | bridge_samples)
failure_probability = np.mean(model.predict(X_sampled) > MAX_MOTION)
intervals = model.predict_interval(X_sampled, coverage=0.9)
lower_probability, upper_probability = np.mean(intervals > MAX_MOTION, axis=0)
print(
    f"\nP(motion > {MAX_MOTION} mm) = {failure_probability:.2%}; "
    f"by the intervals {lower_probability:.2%} to {upper_probability:.2%}\n"
)
sobol_indices = model.sobol_indices(damper_bounds | BRIDGE_DISTRIBUTIONS)
print(sobol_indices)
