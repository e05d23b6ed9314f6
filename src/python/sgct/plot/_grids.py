"""Plots of a model's grid points and of its combination scheme.

- A *scheme* is a set of full grids (component grids), each with a refinement level per column.
- An *expansion* is a linear combination of basis functions. A *grid point* is the center of one.
- A *term* is a tensor product of *axes*. An axis is a 1-D basis on u, the value of one column after
  a transform, which usually maps it to [0, 1].
"""

from collections import defaultdict
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle
from scipy.interpolate import make_interp_spline

from sgct._base.backend import Floats
from sgct._base.basis import Axis, Basis, compute_term_offsets
from sgct._base.transforms import FeatureTransform
from sgct._estimators.fitted import FittedEstimator
from sgct._model.expansion import Expansion
from sgct.plot._adapter import ColumnKeys, ModelAdapter
from sgct.plot._column import FeatureAxis
from sgct.plot._style import (
    BLACK,
    BLUE,
    GRAY,
    ORANGE,
    PLAIN_TEXT,
    draw_background_scatter,
    draw_rug,
    get_or_create_axes,
)

_BOX_SIZE = 0.7  # the side length of a component grid in the scheme, where levels are 1 apart
_CENTER_KNOTS = (0.5,)  # drawn for a column on which a grid has no axis
_MIN_PRINTED_COEFFICIENT = 0.005  # a smaller magnitude rounds to 0


def scheme(
    model: FittedEstimator, columns: ColumnKeys = None, *, target: int = 0, ax: Axes | None = None
) -> Axes:
    """Plot the component grids of a combination estimator by level, with their coefficients.

    Grids that differ only in columns that are not plotted are drawn as one grid, with the sum of
    their coefficients.
    """
    adapter = ModelAdapter(model, target)
    grids = adapter.get_component_grids()
    features = adapter.select_one_or_two_features(columns)
    # Both are keyed by the levels on the x and y axes. With one column, the y level is 1.
    coefficients: dict[tuple[int, ...], float] = defaultdict(float)
    knots = {}
    padding_count = 2 - len(features)
    for component in grids:
        levels = tuple(int(component.levels[feature.index]) for feature in features)
        levels += (1,) * padding_count
        coefficients[levels] += component.coefficient
        knots[levels] = [component.knots.get(feature.index, _CENTER_KNOTS) for feature in features]
        knots[levels] += [_CENTER_KNOTS] * padding_count

    low, high = np.min(list(coefficients), axis=0), np.max(list(coefficients), axis=0)
    # The figure has one inch per level plus a margin for the labels, and at most 10 inches.
    width, height = ((high - low + 1) + 0.7).clip(max=10)
    ax = get_or_create_axes(ax, (width, height))
    for levels, coefficient in coefficients.items():
        _draw_component_grid(ax, levels, knots[levels], coefficient)
    ax.set(xlim=(low[0] - 0.5, high[0] + 0.5), ylim=(low[1] - 0.5, high[1] + 0.6), aspect="equal")
    ax.set_yticks([])
    for index, (feature, axis) in enumerate(zip(features, (ax.xaxis, ax.yaxis), strict=False)):
        axis.set_ticks(range(low[index], high[index] + 1))
        axis.set_label_text(f"level in {feature.name}", **PLAIN_TEXT)
    return ax


def grid(
    model: FittedEstimator,
    X: Any = None,
    columns: ColumnKeys = None,
    *,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot the grid points, projected on one or two columns, over the rows of `X`.

    Lattice vertices are omitted, because they lie at the training rows. Linear and polynomial basis
    functions have no center, so they are drawn at nested interpolation points, which may be outside
    the range of the data. With one column, the y axis counts the basis functions at each point.
    """
    adapter = ModelAdapter(model, target)
    features = adapter.select_one_or_two_features(columns)
    centers = np.column_stack(
        [_compute_center_coordinates(adapter.grid_expansion, feature) for feature in features]
    )
    centers = centers[~np.isnan(centers).any(axis=1)]
    points, function_counts = np.unique(centers, axis=0, return_counts=True)
    ax = get_or_create_axes(ax, figure_size=(4.8, 4.6))
    if (data := adapter.encode_data(X)) is not None:
        row_coordinates = [feature.to_scatter_coordinates(data.X) for feature in features]
        if len(features) == 1:
            draw_rug(ax, *row_coordinates)
        else:
            draw_background_scatter(ax, *row_coordinates)
    if len(features) == 1:
        ax.vlines(points[:, 0], 0.5, function_counts, color=BLUE, linewidth=0.8)
        ax.set(ylabel="unknowns", yscale="log", ylim=(0.5, 1.5 * function_counts.max(initial=7)))
        points = np.column_stack([points, function_counts])
    # The marker area, in pt², shrinks as the point count grows. The constants are empirical.
    marker_size = float(np.clip(3_000 / max(len(points), 1), 4, 18))
    ax.scatter(points[:, 0], points[:, 1], s=marker_size, color=BLUE, linewidths=0, zorder=2)
    for feature, axis in zip(features, (ax.xaxis, ax.yaxis), strict=False):
        feature.format_axis(axis)
    adapter.add_pca_title(ax)
    return ax


def _draw_component_grid(
    ax: Axes, levels: tuple[int, ...], knots: list[tuple[float, ...]], coefficient: float
) -> None:
    """Draw a box centered at `levels`, with the tensor grid of `knots` and `coefficient` above."""
    if abs(coefficient) < _MIN_PRINTED_COEFFICIENT:
        color, label = GRAY, "0"
    else:
        color = BLUE if coefficient > 0 else ORANGE
        label = f"{round(coefficient, 2):+g}".replace("-", "\N{MINUS SIGN}")
    x, y = np.array(levels) - _BOX_SIZE / 2
    ax.add_patch(Rectangle((x, y), _BOX_SIZE, _BOX_SIZE, fc=to_rgba(color, 0.1), ec=color))
    u, v = np.array(list(product(*knots))).T
    marker_size = float(np.clip(40 / max(map(len, knots)), 1.5, 9))
    ax.scatter(x + _BOX_SIZE * u, y + _BOX_SIZE * v, s=marker_size, color=BLACK, linewidths=0)
    ax.text(levels[0], y + _BOX_SIZE + 0.03, label, color=color, ha="center", va="bottom")


def _compute_center_coordinates(expansion: Expansion, feature: FeatureAxis) -> Floats:
    """Return the plot coordinate on `feature` of the center of each basis function."""
    transforms = expansion.transforms
    # Missing-value indicators and constant columns have constant transforms. Like periodic
    # transforms, those are not invertible.
    invertible_indices = [
        index
        for index, transform in enumerate(transforms)
        if transform.column == feature.index and np.ptp(transform.u) and not transform.period
    ]
    # The default is for basis functions that do not depend on this column.
    default_center = feature.default_value
    if invertible_indices and not feature.category_codes:
        transform = transforms[invertible_indices[0]]
        default_center = _invert_transform(transform, np.array([0.5]), feature)[0]
    axis_centers = {
        axis: _invert_transform(
            transforms[axis.transform_index], _compute_unit_centers(axis), feature
        )
        for axis in set().union(*expansion.terms)
        if axis.transform_index in invertible_indices
    }

    # A position is the index of a basis function in the concatenation of all terms. Group the
    # positions by term, and convert each to one function index per axis of its term.
    term_offsets = compute_term_offsets(expansion.terms)
    all_positions = np.sort(expansion.positions)
    term_positions = np.split(all_positions, all_positions.searchsorted(term_offsets[1:-1]))
    centers = [np.empty(0)]
    for term, offset, positions in zip(expansion.terms, term_offsets, term_positions, strict=False):
        axis_indices = np.unravel_index(positions - offset, [axis.size for axis in term] or [1])
        for axis, indices in zip(term, axis_indices, strict=False):
            if axis in axis_centers:
                centers.append(axis_centers[axis][indices])
                break
        else:  # the term has no invertible axis on this column
            centers.append(np.full(len(positions), default_center))
    return feature.to_coordinates(np.concatenate(centers))


def _compute_unit_centers(axis: Axis) -> Floats:
    """Return the center of each basis function of `axis`, as a transformed value."""
    if axis.knots:
        return np.array(axis.knots)
    if axis.basis == Basis.CATEGORY:
        return np.arange(axis.size, dtype=np.float64) + 0.5
    is_hat = axis.basis in (Basis.HAT_ZERO, Basis.HAT_LINEAR)
    # Hats, and parabolas and tents above level 2, divide [0, 1] into supports of equal width.
    if is_hat or (axis.basis != Basis.LEGENDRE and axis.level > 2):
        return (np.arange(axis.size) + 0.5) / axis.size
    # Levels 0 to 2 have one global function each, drawn at the midpoint and the two endpoints.
    if axis.level <= 2:
        return np.array([(0.5, 1.0, 0.0)[axis.level]])
    # Legendre degrees are assigned to the Clenshaw-Curtis points, from coarse to fine. Degrees
    # n + 1 to 2n, where n = `point_count` is a power of 2, get the n points of one refinement.
    point_count = 1 << ((axis.level - 1).bit_length() - 1)
    angle = np.pi * (axis.level - point_count - 0.5) / point_count
    return np.array([(1 - np.cos(angle)) / 2])


def _invert_transform(transform: FeatureTransform, u: Floats, feature: FeatureAxis) -> Floats:
    """Return the encoded values whose transformed values are `u`.

    If categories are embedded in the unit interval instead of having one basis function each,
    return the plotted categories whose transformed values are nearest to `u`.
    """
    if feature.is_categorical and transform.u.max() <= 1:
        codes = feature.create_grid(point_count=0)  # the count is ignored for categories
        distances = np.abs(u[:, None] - np.interp(codes, transform.x, transform.u))
        return np.asarray(codes[distances.argmin(axis=1)])
    # Invert by swapping x and u. Constant pieces repeat a value of u, which a spline rejects.
    unique_u, first_indices = np.unique(transform.u, return_index=True)
    x: Floats = np.asarray(make_interp_spline(unique_u, transform.x[first_indices], k=1)(u))
    if feature.is_categorical:
        return np.asarray(x.round())
    return np.asarray(np.exp(x) if transform.logarithmic else x)
