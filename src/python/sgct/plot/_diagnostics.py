"""Plots of a model's errors: the training history, and observations against predictions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, NullLocator

from sgct._base.backend import Floats
from sgct._estimators.fitted import FittedEstimator
from sgct.plot._adapter import ModelAdapter
from sgct.plot._style import (
    BLACK,
    BLUE,
    GRAY,
    LIGHT_BLUE,
    ORANGE,
    PLAIN_TEXT,
    get_or_create_axes,
    subsample_rows,
)

_RELIABILITY_BIN_COUNT = 10
_VALIDATION_TITLES = {
    "random": "Held-out rows",
    "groups": "Held-out groups",
    "blocks": "Held-out blocks",
    "leave-one-out": "Each row left out",
}


def history(model: FittedEstimator, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """Plot the training error and the estimated test error of each step against its point count.

    The point count is the model's size at that step.
    A step is omitted if a later step has fewer points.
    """
    adapter = ModelAdapter(model, target)
    steps = adapter.history
    ax = get_or_create_axes(ax)
    point_counts = steps.point_counts
    suffix_minimums = np.minimum.accumulate(point_counts[::-1])[::-1]
    is_retained = (point_counts <= suffix_minimums) & (point_counts > 0)
    for label, color, errors in (
        ("training", GRAY, steps.training_errors),
        ("estimated test", BLUE, steps.estimated_errors),
    ):
        is_plotted = is_retained & (errors > 0)
        if is_plotted.any():
            x, y = point_counts[is_plotted], errors[is_plotted]
            ax.loglog(x, y, "o-", color=color, markersize=4, label=label)
    ax.axvline(
        steps.final_point_count, color=ORANGE, linestyle="--", linewidth=1, label="final model"
    )
    ax.set(xlabel="points", ylabel="mean squared error" if steps.is_squared_error else "mean loss")
    if ax.get_xscale() == "log":
        _simplify_log_ticks(ax.xaxis)
        _simplify_log_ticks(ax.yaxis)
    ax.legend(frameon=False)
    adapter.add_pca_title(ax)
    return ax


def predicted_vs_observed(
    model: FittedEstimator,
    X: Any,
    y: Any,
    *,
    coverage: float | None = 0.9,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot each observation against its prediction. Use rows that were not in the training data.

    For a `SparseGridRegressor`, the plot includes the prediction intervals for `coverage` and the
    fraction of the observations inside them. For a classifier, it is a reliability diagram: the
    observed frequency of the class in bins of predicted probability.
    """
    adapter = ModelAdapter(model, target)
    data = adapter.encode_data(X, y, subsample=False)
    if data is None or data.observed is None:
        raise ValueError(
            "predicted_vs_observed requires X and y. Without them, use sgct.plot.validation."
        )
    predicted, observed = adapter.predict(data.X), data.observed
    ax = get_or_create_axes(ax, figure_size=(4.8, 4.6))
    if adapter.is_classifier:
        _draw_identity_line(ax, adapter.target_name, predicted[0])
        _draw_reliability_diagram(ax, predicted, observed, adapter.target_name)
        return ax

    rows = subsample_rows(len(data.X))
    marker_style: dict[str, Any] = {"s": 9, "linewidths": 0, "zorder": 3}
    if coverage is None or (interval := adapter.predict_interval(data.X, coverage)) is None:
        ax.scatter(predicted[rows], observed[rows], color=BLUE, **marker_style)
    else:
        low, high = interval
        label = f"{100 * coverage:g}% interval"
        ax.vlines(predicted[rows], low[rows], high[rows], color=LIGHT_BLUE, lw=1, label=label)
        is_inside = (low <= observed) & (observed <= high)
        for name, color, mask in (("inside", BLUE, is_inside), ("outside", ORANGE, ~is_inside)):
            subset, label = rows[mask[rows]], f"{name}: {mask.mean():.0%}"
            ax.scatter(
                predicted[subset], observed[subset], color=color, label=label, **marker_style
            )
        ax.legend(frameon=False, loc="upper left", markerscale=1.6)
    _draw_identity_line(ax, adapter.target_name, predicted[0])
    return ax


def validation(model: FittedEstimator, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """Plot the observations against the predictions for the validation rows in `validation_`.

    For a classifier, the plot is a reliability diagram: the observed frequency of the classes in
    bins of predicted probability. A model that reduces its targets to principal components stores
    these pairs only for the leading component; the metrics in the title are those of `target`.
    """
    adapter = ModelAdapter(model, target)
    report = adapter.validation
    if report is None:
        raise ValueError("model has no validation_, because its fit used no validation rows.")
    predicted, observed = report.predicted, report.observed
    ax = get_or_create_axes(ax, figure_size=(4.8, 4.6))
    _draw_identity_line(ax, adapter.target_name, predicted[0])
    if adapter.is_classifier:
        name = "probability" if adapter.is_multiclass else adapter.target_name
        _draw_reliability_diagram(ax, predicted, observed, name)
        metrics = f"log loss {report.loss:.3g}"
    else:
        ax.scatter(predicted, observed, s=12, color=BLUE, linewidths=0, zorder=3)
        metrics = f"RMSE {report.rmse:.3g}, R² {report.r2:.3f}"
        if adapter.has_target_pca:
            for axis in (ax.xaxis, ax.yaxis):
                axis.label.set_text(f"{axis.label.get_text()}, leading component only")
    ax.set_title(f"{_VALIDATION_TITLES[report.method]}: {metrics}", fontsize="medium")
    return ax


def _simplify_log_ticks(axis: Axis) -> None:
    """Use decimal labels on a log axis of under three decades, where the default labels overlap."""
    low, high = axis.get_view_interval()
    if high < 10 * low:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_minor_locator(NullLocator())
    elif high < 1_000 * low:
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_minor_formatter(NullFormatter())
    else:
        return
    axis.set_major_formatter("{x:,g}")


def _draw_reliability_diagram(
    ax: Axes, predicted: Floats, observed: Floats, target_name: str
) -> None:
    """Draw one marker per non-empty probability bin. Its size increases with the row count."""
    bins = (predicted * _RELIABILITY_BIN_COUNT).astype(int).clip(0, _RELIABILITY_BIN_COUNT - 1)
    _, bin_indices = np.unique(bins, return_inverse=True)
    row_counts = np.bincount(bin_indices)
    mean_probabilities = np.bincount(bin_indices, predicted) / row_counts
    frequencies = np.bincount(bin_indices, observed) / row_counts
    # The marker area is in pt². The square root keeps bins of few rows visible.
    sizes = 200 * (row_counts / row_counts.sum()) ** 0.5
    ax.scatter(mean_probabilities, frequencies, s=sizes, color=BLUE, lw=0, zorder=3)
    ax.set_xlabel(f"predicted {target_name}", **PLAIN_TEXT)
    ax.set_ylabel("share that came true")


def _draw_identity_line(ax: Axes, target_name: str, anchor: float) -> None:
    """Draw y = x and label the axes. The axis limits are extended to include `anchor`."""
    ax.axline((anchor, anchor), slope=1, color=BLACK, linewidth=0.8)
    ax.set_xlabel(f"predicted {target_name}", **PLAIN_TEXT)
    ax.set_ylabel(f"observed {target_name}", **PLAIN_TEXT)
