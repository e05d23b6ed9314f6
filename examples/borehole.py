"""Fit a surrogate to a simulation, rank its inputs, and find the design with the largest flow.

python examples/borehole.py OUTPUT_DIRECTORY    # for the figures; requires matplotlib and pandas
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from sgct import SparseGridRegressor, datasets, plot

parser = argparse.ArgumentParser(description="Fit a surrogate of the borehole function.")
parser.add_argument("output_directory", type=Path, help="the directory for the figures")
output_directory = parser.parse_args().output_directory
output_directory.mkdir(parents=True, exist_ok=True)

# The borehole formula represents a simulation that is too slow to optimize directly.
simulator = datasets.borehole()
input_names = simulator.input_names
X, y = simulator.sample(400)
model = SparseGridRegressor().fit(pd.DataFrame(X, columns=input_names), pd.Series(y, name="flow"))

X_test, y_test = simulator.sample(1_000, random_state=1)
predictions = model.predict(pd.DataFrame(X_test, columns=input_names))
test_rmse = np.sqrt(np.mean((predictions - y_test) ** 2))
print(f"RMSE on new runs: {test_rmse:.2g} m³/year, where the flow varies by {y_test.std():.0f}\n")

sobol_indices = model.sobol_indices(simulator.bounds)
print(sobol_indices)
ax = plot.sobol(model, simulator.bounds)
ax.figure.savefig(output_directory / "borehole_sobol.png", dpi=90)
ax = plot.prediction(model, ["well_radius", "length"])
ax.figure.savefig(output_directory / "borehole_slice.png", dpi=90)

# The site fixes all inputs except the well's radius and length. A larger well has a larger flow,
# but the budget limits the drilled volume. The design variables, the objective and the constraint
# are scaled to about 1, where the optimizer converges best.
MAX_VOLUME = 40  # m³
design_indices = [input_names.index("well_radius"), input_names.index("length")]
low, high = np.transpose(simulator.bounds)


def create_design(unit_values):
    """Return one input row for a radius and a length that are scaled to [0, 1]."""
    row = (low + high) / 2
    row[design_indices] = low[design_indices] + unit_values * (high - low)[design_indices]
    return pd.DataFrame([row], columns=input_names)


def compute_objective(unit_values):
    """Return the scaled negative flow, and its gradient with respect to `unit_values`."""
    design = create_design(unit_values)
    gradient = model.gradient(design)[0] * (high - low)
    return -model.predict(design)[0] / y.mean(), -gradient[design_indices] / y.mean()


def compute_volume_constraint(unit_values):
    """Return the unused fraction of MAX_VOLUME, which must not be negative."""
    well = create_design(unit_values).iloc[0]
    return 1 - np.pi * well["well_radius"] ** 2 * well["length"] / MAX_VOLUME


result = minimize(
    compute_objective,
    x0=[0.2, 0.5],
    jac=True,
    method="SLSQP",
    bounds=[(0, 1)] * 2,
    constraints={"type": "ineq", "fun": compute_volume_constraint},
)
best_design = create_design(result.x)
radius, length = best_design.iloc[0, design_indices]
print(f"\nBest well: radius {radius:.4f} m, length {length:.0f} m")
predicted_flow, simulated_flow = model.predict(best_design)[0], simulator(best_design)[0]
print(f"Its flow: {predicted_flow:.2f} m³/year predicted, {simulated_flow:.2f} simulated")
