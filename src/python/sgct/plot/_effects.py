"""Plots of Sobol indices, main effects and pairwise interactions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from sgct._base.backend import Floats
from sgct._estimators.fitted import FittedEstimator
from sgct.plot._adapter import ColumnKey, ColumnKeys, ModelAdapter, PlotData
from sgct.plot._column import FeatureAxis
from sgct.plot._slices import draw_curve, draw_heatmap
from sgct.plot._style import (
    BLUE,
    GRAY,
    MEDIUM_BLUE,
    ORANGE,
    PLAIN_TEXT,
    add_legend_above,
    draw_background_scatter,
    draw_rug,
    get_or_create_axes,
    get_or_create_panels,
    select_largest,
)

# Grid points per axis. There are fewer than in a slice, because each can be a mean over thousands
# of predictions.
_MAIN_EFFECT_POINT_COUNT = 150
_INTERACTION_POINT_COUNT = 36


def sobol(
    model: FittedEstimator,
    ranges: Any = None,
    *,
    count: int = 15,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot the `count` largest total Sobol indices, split into first order and interactions.

    `ranges` has the same meaning as in `sobol_indices`.
    """
    adapter = ModelAdapter(model, target)
    indices = adapter.compute_sobol_indices(ranges)
    order = select_largest(indices.total, count)
    first_order, total = indices.first_order[order], indices.total[order]
    positions = range(len(order))
    ax = get_or_create_axes(ax, figure_size=(5.6, 1.3 + 0.3 * len(order)))
    ax.barh(positions, first_order, color=BLUE, label="alone")
    interaction_bars = ax.barh(
        positions,
        total - first_order,
        left=first_order,
        color=MEDIUM_BLUE,
        label="with other columns",
    )
    ax.bar_label(interaction_bars, [f"{value:.1%}" for value in total], padding=3, fontsize="small")
    ax.set_yticks(positions, [adapter.column_names[index] for index in order], **PLAIN_TEXT)
    # The x limit adds 15% for the bar labels. The y axis is inverted, so the largest bar is on top.
    ax.set(xlim=(0, 1.15 * total[0] or 1), ylim=(len(order) - 0.4, -0.6))
    ax.set_xlabel("share of the model's variance")
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    add_legend_above(ax)
    return ax


def main_effects(
    model: FittedEstimator,
    X: Any = None,
    y: Any = None,
    columns: ColumnKeys = None,
    *,
    count: int = 8,
    target: int = 0,
    axes: Any = None,
) -> NDArray[Any]:
    """Plot the main effect of each of `columns`; by default the `count` strongest effects.

    With `X` and `y`, each row is drawn at its partial residual: the effect plus its residual.
    Otherwise, and for a classifier, a rug marks the values in `X` or in the training data.
    A dashed line shows the effect of a missing value.
    """
    adapter = ModelAdapter(model, target)
    data = adapter.encode_data(X, y)
    if columns is None:
        columns = select_largest(adapter.compute_sobol_indices().first_order, count).tolist()
    features = adapter.select_features(columns)
    residuals = None
    if data is not None and data.observed is not None and not adapter.is_classifier:
        residuals = data.observed - adapter.predict(data.X)

    panels = get_or_create_panels(axes, len(features), sharey=True)
    for ax, feature in zip(panels, features, strict=True):
        grid = feature.create_grid(_MAIN_EFFECT_POINT_COUNT)
        # Evaluate the missing value, if the column has one, as an extra entry after the grid.
        values = grid if feature.missing_value is None else np.append(grid, feature.missing_value)
        effect, missing_effect = np.split(adapter.compute_effect([feature], [values]), [len(grid)])
        ax.axhline(0, color=GRAY, linewidth=0.6, zorder=0)
        _draw_residuals_or_rug(ax, feature, effect, data, residuals)
        draw_curve(ax, feature, effect)
        if len(missing_effect):
            ax.axhline(
                missing_effect[0], color=ORANGE, linestyle="--", linewidth=1.2, label="missing"
            )
            ax.legend(frameon=False, fontsize="small")
        # With a common y axis, only the leftmost panels have tick labels and need an axis label.
        if ax.yaxis.get_tick_params().get("labelleft", True):
            ax.set_ylabel(f"effect on {adapter.target_name}", **PLAIN_TEXT)
    return panels


def interactions(
    model: FittedEstimator,
    pairs: Sequence[tuple[ColumnKey, ColumnKey]] | None = None,
    *,
    count: int = 3,
    target: int = 0,
    axes: Any = None,
) -> NDArray[Any]:
    """Plot the pure interaction of each of `pairs`; by default the `count` strongest pairs.

    The pure interaction is the joint effect of two columns minus their main effects.
    """
    adapter = ModelAdapter(model, target)
    second_order = adapter.compute_sobol_indices().second_order
    if len(second_order) < 2:
        raise ValueError("model has only one column, so it has no interactions.")
    if pairs is None:
        first_columns, second_columns = np.triu_indices(len(second_order), 1)
        order = select_largest(second_order[first_columns, second_columns], count)
        pairs = [(int(first_columns[index]), int(second_columns[index])) for index in order]
    feature_pairs = [adapter.select_one_or_two_features(pair) for pair in pairs]
    if {len(features) for features in feature_pairs} != {2}:
        raise ValueError(f"pairs must contain one or more pairs of columns, not {pairs!r}.")
    effects = []
    for features in feature_pairs:
        grids = [feature.create_grid(_INTERACTION_POINT_COUNT) for feature in features]
        effects.append(adapter.compute_effect(features, grids))

    # With separate color scales, a negligible interaction would look as strong as the largest.
    color_limit = max(np.abs(effect).max() for effect in effects) or 1.0
    panels = get_or_create_panels(axes, len(feature_pairs), panel_width=3.5)
    for ax, features, effect in zip(panels, feature_pairs, effects, strict=True):
        heatmap = draw_heatmap(
            ax, features, effect.T, cmap="RdBu_r", vmin=-color_limit, vmax=color_limit
        )
        variance_fraction = second_order[features[0].index, features[1].index]
        ax.set_title(f"{variance_fraction:.1%} of the variance", fontsize="medium")
    colorbar = panels[0].figure.colorbar(heatmap, ax=list(panels))
    colorbar.set_label(f"joint effect on {adapter.target_name}", **PLAIN_TEXT)
    return panels


def _draw_residuals_or_rug(
    ax: Axes, feature: FeatureAxis, effect: Floats, data: PlotData | None, residuals: Floats | None
) -> None:
    """Draw partial residuals if there are `residuals`, and otherwise a rug.

    `effect` is the main effect on `feature.create_grid(len(effect))`. A row's partial residual is
    that effect, interpolated at the row's value, plus the row's entry in `residuals`.

    Without `data`, the rug shows the training quantiles, and is omitted for categories.
    """
    if data is None:
        if not feature.category_codes:
            draw_rug(ax, feature.to_coordinates(feature.quantiles))
        return
    x = feature.to_scatter_coordinates(data.X)
    if residuals is None or not len(effect):
        draw_rug(ax, x)
        return
    unjittered_x = x.round() if feature.category_codes else x
    grid_x = feature.to_coordinates(feature.create_grid(len(effect)))
    row_effects = np.interp(unjittered_x, grid_x, effect, left=np.nan, right=np.nan)
    draw_background_scatter(ax, x, row_effects + residuals)
