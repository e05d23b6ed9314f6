"""Create, draw and save the figures of the experiments."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image


def create_panels(panel_count: int) -> np.ndarray:
    """Return the axes of a new figure with `panel_count` panels in one row."""
    figure = Figure(figsize=(3.4 * panel_count + 0.4, 3.2), layout="constrained")
    return figure.subplots(1, panel_count, squeeze=False)[0]


def select_axis_scale(errors: Collection[float]) -> str:
    return "log" if max(errors) > 10 * min(errors) else "linear"


def draw_curves(
    ax: Axes, title: str, xlabel: str, curves: Mapping[str, Any], xscale: str = "log"
) -> None:
    """Draw `curves`, which maps each label to a pair of x values and test errors."""
    for label, (x, errors) in curves.items():
        ax.plot(x, errors, "o-", markersize=3, label=label)
    yscale = select_axis_scale(np.concatenate([errors for _, errors in curves.values()]))
    ax.set(title=title, xlabel=xlabel, xscale=xscale, yscale=yscale)
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_subplotspec().is_first_col():
        ax.set_ylabel("test MSE")
        ax.legend(frameon=False, fontsize="small")


def save_figure(axes: Axes | np.ndarray, path: Path) -> None:
    """Save the figure of `axes` to `path` as a PNG with a palette, which reduces the file size."""
    np.ravel(axes)[0].figure.savefig(path, dpi=80)
    Image.open(path).convert("RGB").quantize().save(path, optimize=True)
