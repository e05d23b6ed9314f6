"""Colors, figure layout and drawing primitives that all plots use."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from sgct._base.backend import Floats

BLUE = "#2166ac"
MEDIUM_BLUE = "#9ecae1"
LIGHT_BLUE = "#c6dbef"
ORANGE = "#d95f02"
GRAY = "#9aa3ad"
BLACK = "#1b1f24"

# Text properties that keep "$" and "_" in column names from being parsed as math or TeX.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

MAX_LARGE_MARKERS = 300  # a scatter plot of more rows uses smaller markers

_MAX_PLOTTED_ROWS = 3_000
_MAX_PANELS_PER_ROW = 4


def get_or_create_axes(ax: Axes | None, figure_size: tuple[float, float] = (5.2, 4.0)) -> Axes:
    """Return `ax`, or if it is None, the axes of a new figure of `figure_size` inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=figure_size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def get_or_create_panels(
    axes: Any, panel_count: int, panel_width: float = 3.1, *, sharey: bool = False
) -> NDArray[Any]:
    """Return a flat array of the first `panel_count` of `axes`.

    If `axes` is None, create a figure whose panels are `panel_width` inches wide.
    """
    if axes is not None:
        flat_axes = np.ravel(axes)
        if len(flat_axes) < panel_count:
            raise ValueError(
                f"axes must hold {panel_count} axes for this plot, not {len(flat_axes)}."
            )
        return flat_axes[:panel_count]
    row_count = math.ceil(panel_count / _MAX_PANELS_PER_ROW)
    column_count = math.ceil(panel_count / row_count)
    _, axes_grid = plt.subplots(
        row_count,
        column_count,
        figsize=(panel_width * column_count + 0.5, 2.7 * row_count),
        layout="constrained",
        squeeze=False,
        sharey=sharey,
    )
    panels: NDArray[Any] = axes_grid.ravel()
    for ax in panels:
        ax.spines[["top", "right"]].set_visible(False)
    for ax in panels[panel_count:]:
        ax.remove()
    return panels[:panel_count]


def add_legend_above(ax: Axes) -> None:
    """Add a legend above the axes, where it cannot cover any data."""
    ax.legend(
        frameon=False,
        fontsize="small",
        ncols=2,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        borderaxespad=0,
    )


def select_largest(values: Floats, count: int) -> NDArray[np.intp]:
    """Return the indices of the `count` largest `values`, in descending order of value."""
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}.")
    return np.argsort(-values, kind="stable")[:count]


def subsample_rows(row_count: int) -> NDArray[np.intp]:
    """Return all row indices, or a deterministic sample if there are too many to distinguish."""
    if row_count <= _MAX_PLOTTED_ROWS:
        return np.arange(row_count)
    return np.random.default_rng(0).choice(row_count, _MAX_PLOTTED_ROWS, replace=False)


def draw_background_scatter(ax: Axes, x: Floats, y: Floats) -> None:
    size, alpha = (20, 0.9) if len(x) <= MAX_LARGE_MARKERS else (7, 0.5)
    ax.scatter(x, y, s=size, color=GRAY, alpha=alpha, linewidths=0, zorder=1)


def draw_rug(ax: Axes, x: Floats) -> None:
    """Draw a tick at the bottom of the axes for each value of `x`."""
    y = np.full(len(x), 0.02)
    ax.plot(x, y, "|", color=GRAY, alpha=0.3, transform=ax.get_xaxis_transform())
