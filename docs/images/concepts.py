"""Draw the figure of docs/concepts.md: python docs/images/concepts.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

MAX_LEVEL = 3
LEVEL_COLORS = {1: "#0072b2", 2: "#e69f00", 3: "#009e73"}
NEUTRAL_COLOR = "#444444"


def compute_level_points(level):
    """Return the points in (0, 1) that `level` adds to the coarser levels."""
    return np.arange(1, 2**level, 2) / 2**level


def list_subspaces(x_level, y_level):
    """Return the level pairs of the hierarchical subspaces of the full grid with these levels."""
    return [(i, j) for i in range(1, x_level + 1) for j in range(1, y_level + 1)]


def draw_hat_functions(ax):
    """Draw the one-dimensional hierarchical basis, with one row per level."""
    for level, color in LEVEL_COLORS.items():
        baseline, half_width = 1.3 * (MAX_LEVEL - level), 0.5**level
        for point in compute_level_points(level):
            x = [point - half_width, point, point + half_width]
            y = [baseline, baseline + 1, baseline]
            ax.fill(x, y, facecolor=(color, 0.15), edgecolor=color)
            ax.plot(point, baseline, "o", color=color, markersize=5)
        ax.text(-0.04, baseline + 0.4, f"level {level}", color=color, ha="right")
    ax.set(title="One column: a hat on each point", xlim=(-0.3, 1.02))
    ax.axis("off")


def draw_grid(ax, subspaces, title_template, color_by_level=False):
    """Draw the points of `subspaces`. `title_template` may contain the field {point_count}."""
    point_count = 0
    for x_level, y_level in subspaces:
        x, y = np.meshgrid(compute_level_points(x_level), compute_level_points(y_level))
        color = LEVEL_COLORS[x_level + y_level - 1] if color_by_level else NEUTRAL_COLOR
        ax.plot(x.ravel(), y.ravel(), "o", color=color, markersize=5)
        point_count += x.size
    ax.set(xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[], aspect=1)
    ax.set_title(title_template.format(point_count=point_count))


def main():
    figure = plt.figure(figsize=(9, 5.4), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=[1.2, 1], hspace=0.06)
    basis_ax, full_ax, sparse_ax = top.subplots(1, 3, width_ratios=[1.35, 1, 1])
    draw_hat_functions(basis_ax)
    full_subspaces = list_subspaces(MAX_LEVEL, MAX_LEVEL)
    draw_grid(full_ax, full_subspaces, "Full grid: {point_count} points")
    sparse_subspaces = [levels for levels in full_subspaces if sum(levels) <= MAX_LEVEL + 1]
    draw_grid(sparse_ax, sparse_subspaces, "Sparse grid: {point_count} points", color_by_level=True)

    bottom.suptitle("The combination technique: five small full grids cover the same points")
    scheme = {(3, 1): "+1", (2, 2): "+1", (1, 3): "+1", (2, 1): "\u22121", (1, 2): "\u22121"}
    for ax, (levels, weight) in zip(bottom.subplots(1, 5), scheme.items(), strict=True):
        draw_grid(ax, list_subspaces(*levels), f"levels {levels}", color_by_level=True)
        ax.set_xlabel(f"weight {weight}", fontsize=12)
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
