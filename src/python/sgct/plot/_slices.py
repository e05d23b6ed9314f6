"""Plots of a model, or of its component grids, as a function of one or two columns.

A *slice* is the model as a function of the plotted columns, with all other columns fixed. It is
evaluated at *sample points*: values across each plotted column's training range, or its plotted
categories. `FeatureAxis.create_grid` returns them, and `slice_X` holds one encoded row for each
combination of them, with the first column varying fastest.

A *component grid* is unrelated to the sample points. It is one of the separately fitted models
whose weighted sum a combination estimator predicts. Its *coefficient* is its weight in that sum,
and its *levels* give its resolution in each column.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from numpy.typing import NDArray

from sgct._base.backend import Floats
from sgct._estimators.fitted import FittedEstimator
from sgct.plot._adapter import ColumnKey, ColumnKeys, ModelAdapter, PlotData
from sgct.plot._column import FeatureAxis
from sgct.plot._style import (
    BLACK,
    BLUE,
    LIGHT_BLUE,
    MAX_LARGE_MARKERS,
    PLAIN_TEXT,
    add_legend_above,
    get_or_create_axes,
    get_or_create_panels,
    select_largest,
)

_SAMPLE_POINT_COUNTS = {1: 400, 2: 120}  # per axis, by the number of plotted columns
_CATEGORY_BAR_WIDTH = 0.7
_MAX_PRINTED_LEVELS = 7  # the longest level vector that a title shows in full


def prediction(
    model: FittedEstimator,
    columns: ColumnKeys = None,
    *,
    at: Mapping[ColumnKey, Any] | None = None,
    X: Any = None,
    y: Any = None,
    coverage: float | None = 0.9,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot a slice of the model: a curve with its interval for one column, or a heatmap for two.

    The other columns are fixed at their value in `at`, or else at their median or most frequent
    category. A model stores no training rows, so pass `X` and `y` to plot observations. On a curve,
    each observation is adjusted by the predicted effect of moving the other columns to their fixed
    values, which preserves its residual. A classifier's observations stay at 0 and 1.

    `coverage` is the probability, between 0 and 1, that the prediction interval contains a new
    observation. No interval is drawn if it is None, if the model has no intervals, or on a heatmap.
    `target` is the index of the plotted output: a column of `y` for a regressor, or an index into
    `classes_` for a multiclass classifier. A binary classifier has only output 0, the probability
    of its second class.
    """
    adapter = ModelAdapter(model, target)
    features = adapter.select_one_or_two_features(columns)
    data = adapter.encode_data(X, y)
    slice_X = adapter.create_slice_rows(features, _SAMPLE_POINT_COUNTS[len(features)], at)
    predictions = adapter.predict(slice_X)
    ax = get_or_create_axes(ax)
    if len(features) == 2:
        heatmap = draw_heatmap(ax, features, _reshape_for_heatmap(features, predictions))
        ax.figure.colorbar(heatmap, ax=ax).set_label(adapter.target_name, **PLAIN_TEXT)
        if data is not None:
            _draw_row_locations(ax, features, data.X)
        return ax

    (feature,) = features
    draw_curve(ax, feature, predictions)
    ax.set_ylabel(adapter.target_name, **PLAIN_TEXT)
    interval = adapter.predict_interval(slice_X, coverage)
    if coverage is not None and interval is not None:
        _draw_interval(ax, feature, slice_X, interval, coverage)
    if data is not None and data.observed is not None:
        _draw_observations(ax, adapter, feature, slice_X[0], data)
    if ax.get_legend_handles_labels()[0]:
        add_legend_above(ax)
    return ax


def components(
    model: FittedEstimator,
    columns: ColumnKeys = None,
    *,
    at: Mapping[ColumnKey, Any] | None = None,
    count: int = 11,
    target: int = 0,
    axes: Any = None,
) -> NDArray[Any]:
    """Plot a slice of the solution on each component grid, followed by that of the combined model.

    `columns` and `at` define the slice as in `prediction`, and `target` is the index of the plotted
    output of a model with several. `count` is the maximum number of component grids to plot. If
    there are more, those with the largest absolute coefficients are plotted.
    """
    adapter = ModelAdapter(model, target)
    component_grids = adapter.get_component_grids()
    features = adapter.select_one_or_two_features(columns)
    slice_X = adapter.create_slice_rows(features, _SAMPLE_POINT_COUNTS[len(features)], at)
    titles, slices = [], []
    absolute_coefficients = np.abs([component.coefficient for component in component_grids])
    for component_index in np.sort(select_largest(absolute_coefficients, count)):
        component = component_grids[component_index]
        levels_text = _format_levels(component.levels)
        titles.append(f"{levels_text}\ncoefficient {component.coefficient:+.3g}")
        slices.append(adapter.predict_component(component_index, slice_X))
    titles.append("combined")
    slices.append(adapter.predict(slice_X))

    panels = get_or_create_panels(axes, len(slices), panel_width=2.7, sharey=True)
    color_min, color_max = np.min(slices), np.max(slices)  # all heatmaps share one color scale
    for ax, title, predictions in zip(panels, titles, slices, strict=True):
        ax.set_title(title, fontsize="medium")
        if len(features) == 1:
            draw_curve(ax, features[0], predictions)
        else:
            values = _reshape_for_heatmap(features, predictions)
            heatmap = draw_heatmap(ax, features, values, vmin=color_min, vmax=color_max)
    if len(features) == 1:
        panels[0].set_ylabel(adapter.target_name, **PLAIN_TEXT)
    else:
        colorbar = panels[0].figure.colorbar(heatmap, ax=list(panels), aspect=30)
        colorbar.set_label(adapter.target_name, **PLAIN_TEXT)
    return panels


def draw_curve(ax: Axes, feature: FeatureAxis, values: Floats) -> None:
    """Draw `values` at the sample points of `feature`, as a curve or one segment per category."""
    x = feature.to_coordinates(feature.create_grid(len(values)))
    if feature.is_categorical:
        half_width = _CATEGORY_BAR_WIDTH / 2
        ax.hlines(values, x - half_width, x + half_width, color=BLUE, linewidth=2.5, zorder=3)
    else:
        ax.plot(x, values, color=BLUE, linewidth=2, zorder=3)
    feature.format_axis(ax.xaxis, len(values))


def draw_heatmap(
    ax: Axes, features: Sequence[FeatureAxis], values: Floats, **style: Any
) -> QuadMesh:
    """Draw `values`, of shape (y points, x points), at the sample points of the two `features`."""
    x_feature, y_feature = features
    x = x_feature.to_coordinates(x_feature.create_grid(values.shape[1]))
    y = y_feature.to_coordinates(y_feature.create_grid(values.shape[0]))
    heatmap = ax.pcolormesh(x, y, values, rasterized=True, **style)
    x_feature.format_axis(ax.xaxis, len(x))
    y_feature.format_axis(ax.yaxis, len(y))
    return heatmap


def _draw_row_locations(ax: Axes, features: Sequence[FeatureAxis], X: Floats) -> None:
    """Mark the rows of `X` on a heatmap of two `features`."""
    x, y = (feature.to_scatter_coordinates(X) for feature in features)
    marker_size, edge_width = (14, 0.5) if len(X) <= MAX_LARGE_MARKERS else (3, 0.2)
    ax.scatter(x, y, s=marker_size, color="white", edgecolors=BLACK, linewidths=edge_width)


def _draw_interval(
    ax: Axes, feature: FeatureAxis, slice_X: Floats, interval: Floats, coverage: float
) -> None:
    """Draw the (2, rows) bounds in `interval` as a band, or as one bar per category."""
    x = feature.to_coordinates(slice_X[:, feature.index])
    low, high = interval
    label = f"{100 * coverage:g}% interval"
    style: dict[str, Any] = {"color": LIGHT_BLUE, "linewidth": 0, "label": label}
    if feature.is_categorical:
        ax.bar(x, high - low, width=_CATEGORY_BAR_WIDTH, bottom=low, **style)
        ax.use_sticky_edges = False
    else:
        ax.fill_between(x, low, high, **style)


def _draw_observations(
    ax: Axes, adapter: ModelAdapter, feature: FeatureAxis, fixed_row: Floats, data: PlotData
) -> None:
    """Draw the observations, adjusted to the slice in which the other columns are `fixed_row`."""
    assert data.observed is not None
    has_few_rows = len(data.X) <= MAX_LARGE_MARKERS
    if adapter.is_classifier:
        y, label = data.observed, None
    else:
        y = _adjust_observations(adapter, feature, fixed_row, data.X, data.observed)
        label = "runs" if has_few_rows else "rows"
        if len(adapter.column_names) > 1:
            label += ", moved into the slice"
    ax.scatter(
        feature.to_scatter_coordinates(data.X),
        y,
        s=14 if has_few_rows else 5,
        color=BLACK,
        alpha=1 if has_few_rows else 0.3,
        linewidths=0,
        zorder=4 if has_few_rows else 2,
        label=label,
    )


def _adjust_observations(
    adapter: ModelAdapter, feature: FeatureAxis, fixed_row: Floats, X: Floats, observed: Floats
) -> Floats:
    """Apply to `observed` the predicted change from setting the other columns to `fixed_row`.

    The change is a ratio under the log link, and otherwise a difference. `X` holds the encoded
    rows of the observations.
    """
    slice_X = np.tile(fixed_row, (len(X), 1))
    # If the curve has too few sample points to resolve a daily or weekly cycle in a date column, it
    # is drawn at one fixed time of day or weekday. `align_phase` rounds the observations' dates to
    # that same phase, so that the adjustment removes the cycle too. Otherwise it changes nothing.
    slice_X[:, feature.index] = feature.align_phase(X[:, feature.index], _SAMPLE_POINT_COUNTS[1])
    predictions, slice_predictions = adapter.predict(X), adapter.predict(slice_X)
    if adapter.has_log_link:
        return observed * (slice_predictions / predictions)
    return observed + (slice_predictions - predictions)


def _reshape_for_heatmap(features: Sequence[FeatureAxis], predictions: Floats) -> Floats:
    """Reshape the predictions for a slice in two `features` to (y points, x points)."""
    return predictions.reshape(-1, len(features[0].create_grid(_SAMPLE_POINT_COUNTS[2])))


def _format_levels(levels: NDArray[np.int16]) -> str:
    """Format a level vector as a title. A long vector is reduced to its entries above 1."""
    if len(levels) <= _MAX_PRINTED_LEVELS:
        return f"level ({', '.join(map(str, levels))})"
    return ", ".join(f"$l_{{{j}}}$ = {levels[j]}" for j in np.flatnonzero(levels > 1)) or "level 1"
