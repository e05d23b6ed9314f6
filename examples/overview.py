"""Draw the README's figure: noisy rows, the grid that adapts to them, and the fit.

python examples/overview.py OUTPUT_DIRECTORY    # requires matplotlib
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

from sgct import SparseGridRegressor, plot

parser = argparse.ArgumentParser(description="Draw rows, an adaptive sparse grid, and its fit.")
parser.add_argument("output_directory", type=Path, help="the directory for the figure")
output_directory = parser.parse_args().output_directory
output_directory.mkdir(parents=True, exist_ok=True)


def evaluate_target(x0, x1):
    """Return a narrow Gaussian minus a wide Gaussian, plus a linear trend."""
    narrow_gaussian = np.exp(-70 * ((x0 - 0.7) ** 2 + (x1 - 0.68) ** 2))
    wide_gaussian = np.exp(-18 * ((x0 - 0.27) ** 2 + (x1 - 0.3) ** 2))
    return narrow_gaussian - 0.45 * wide_gaussian + 0.25 * x0


rng = np.random.default_rng(0)
X = rng.random((3_000, 2))
y = evaluate_target(*X.T) + rng.normal(0, 0.02, len(X))
model = SparseGridRegressor(
    refinement="local", refine_count=2, max_points=200, early_stopping=False, scaling=None
).fit(X, y)

mesh = np.meshgrid(*[np.linspace(0, 1, 200)] * 2)
exact_values = evaluate_target(*mesh)
predictions = model.predict(np.reshape(mesh, (2, -1)).T).reshape(exact_values.shape)
test_rmse = np.sqrt(np.mean((predictions - exact_values) ** 2))

plt.switch_backend("agg")
figure, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
target_ax, grid_ax, fit_ax = axes
contour_style = {"cmap": "Spectral_r", "levels": np.linspace(-0.45, 1.25, 18), "extend": "both"}
target_ax.contourf(*mesh, exact_values, **contour_style)
target_ax.set_title("A function")
grid_ax.scatter(*X.T, c=y, s=14, linewidths=0, alpha=0.6, cmap="Spectral_r", vmin=-0.45, vmax=1.25)
plot.grid(model, ax=grid_ax).collections[-1].set(color="black", sizes=[6])
grid_ax.set_title(f"{len(X):,} noisy rows, {model.n_points_} grid points")
fit_ax.contourf(*mesh, predictions, **contour_style)
fit_ax.set_title(f"The fit: RMSE {test_rmse:.3f}")
for ax in axes:
    ax.set(xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[], xlabel="", ylabel="", aspect="equal")
figure.canvas.draw()
# A palette reduces the file size.
image = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
image.quantize(128).save(output_directory / "overview.png", optimize=True)
