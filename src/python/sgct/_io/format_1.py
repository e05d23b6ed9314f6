"""The schema of file format 1, and its upgrade to format 2. Both are frozen.

Format 1 replaced each category by a numeric code before it applied a map. Format 2 numbers the
categories instead, so the upgrade turns each map of a category column into a lookup table. The
output limit of format 1 is not read.

A *map* is a piecewise linear transform of one column. The fields that both formats have are
explained in `format_2.py`.
"""

import unicodedata
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline

from sgct._io import format_2
from sgct._io.archive import ArrayStore

type _Codes = dict[int, NDArray[np.float64]]
"""Per category column, the code of an unseen category, of each category and of a missing value."""


class Map(Struct):
    column: int
    x: NDArray[np.float64]
    u: NDArray[np.float64]
    low: float
    high: float
    missing: float


class Axis(Struct):
    map: int
    basis: int
    level: int
    knots: tuple[float, ...]


class Expansion(Struct):
    maps: list[Map]
    axes: list[Axis]
    terms: list[list[int]]  # indices into `axes`
    position_steps: NDArray[np.int64]  # the differences of consecutive positions
    coefficients: NDArray[np.float64]


class Coding(Struct):
    column: int
    levels: list[str]
    codes: NDArray[np.float64]  # of each category, of a missing value, of an unseen category


class Model(Struct):
    codings: list[Coding]
    expansion: Expansion
    offset: float
    scale: float
    quantiles: NDArray[np.float64]  # (quantiles, columns), with codes for categories


class Noise(Struct):
    log_spread: Expansion
    low: float
    high: float
    outside: Expansion
    scores: NDArray[np.float64]  # absolute standardized errors, ascending
    std_factor: float


class Combination(Struct):
    components: Expansion
    trend: Expansion
    levels: NDArray[np.int16]
    classical: NDArray[np.float64]
    weights: NDArray[np.float64]


class Fit(Struct):
    model: Model
    n_points: int
    regularization: float | None
    history: NDArray[np.float64]
    combination: Combination | None
    noise: Noise | None


class Document(Struct):
    estimator: str
    kinds: tuple[Literal["number", "category", "datetime", "datetime_tz", "duration"], ...]
    names: list[str] | None
    labels: list[str] | None
    multi_target: bool
    targets: list[Fit]


def decode_state(document: Any, arrays: ArrayStore) -> format_2.State:
    """Parse a format 1 document, and upgrade it to format 2."""
    parsed = msgspec.convert(document, Document, dec_hook=arrays.decode)
    first = parsed.targets[0]
    categories = {
        coding.column: [*(unicodedata.normalize("NFC", name) for name in coding.levels), ""]
        for coding in first.model.codings
    }
    return format_2.State(
        _infer_method(parsed),
        format_2.Columns(parsed.kinds, parsed.names, parsed.labels, categories),
        _upgrade_quantiles(first.model.quantiles, _get_codes(first.model)),
        [_upgrade_fit(fit) for fit in parsed.targets],
        parsed.multi_target,
    )


def _infer_method(document: Document) -> Any:
    if document.estimator == "SparseGridRegressor":
        return "self_tuning" if document.targets[0].regularization is None else "hierarchical"
    return "combination" if document.estimator == "CombinationRegressor" else "adaptive_combination"


def _get_codes(model: Model) -> _Codes:
    """Return each column's codes, rotated so that the code of an unseen category comes first."""
    return {coding.column: np.roll(coding.codes, 1) for coding in model.codings}


def _upgrade_fit(fit: Fit) -> format_2.Fit:
    model, codes = fit.model, _get_codes(fit.model)
    return format_2.Fit(
        model=format_2.Model(_upgrade_expansion(model.expansion, codes), model.offset, model.scale),
        n_points=fit.n_points,
        regularization=fit.regularization,
        history=fit.history,
        stop_reason="unknown",
        noise=None if fit.noise is None else _upgrade_noise(fit.noise, codes),
        combination=(
            None if fit.combination is None else _upgrade_combination(fit.combination, codes)
        ),
    )


def _upgrade_noise(noise: Noise, codes: _Codes) -> format_2.Noise:
    # `outside` treated every category with the code of an unseen one as a missing value.
    masked_codes = {
        column: np.where(values == values[0], np.nan, values) for column, values in codes.items()
    }
    return format_2.Noise(
        _upgrade_expansion(noise.log_spread, codes),
        noise.low,
        noise.high,
        _upgrade_expansion(noise.outside, masked_codes),
        # Format 2 stores signed errors, so the absolute errors are mirrored about zero.
        np.concatenate([-noise.scores[::-1], [0], noise.scores]),
        noise.std_factor,
    )


def _upgrade_combination(combination: Combination, codes: _Codes) -> format_2.Combination:
    return format_2.Combination(
        _upgrade_expansion(combination.components, codes),
        _upgrade_expansion(combination.trend, codes),
        combination.levels,
        combination.classical,
        combination.weights,
    )


def _upgrade_quantiles(quantiles: NDArray[np.float64], codes: _Codes) -> format_2.Marginals:
    """Replace each quantile of a category column by the number of the nearest category."""
    for column, values in codes.items():
        # `order` lists the category numbers by ascending code, without the unseen category 0.
        order = 1 + values[1:].argsort(kind="stable")
        midpoints = (values[order][1:] + values[order][:-1]) / 2
        quantiles[:, column] = np.sort(order[midpoints.searchsorted(quantiles[:, column])])
    quantile_count, column_count = quantiles.shape
    probabilities = np.full(quantile_count, 1 / quantile_count)
    return format_2.Marginals(quantiles, probabilities, redundancy=np.zeros(column_count))


def _upgrade_expansion(expansion: Expansion, codes: _Codes) -> format_2.Expansion:
    axes = {
        index: format_2.Axis(axis.map, axis.basis, axis.level, axis.knots)
        for index, axis in enumerate(expansion.axes)
    }
    return format_2.Expansion(
        [_upgrade_map(old_map, codes) for old_map in expansion.maps],
        [tuple(axes[index] for index in term) for term in expansion.terms],
        expansion.position_steps.cumsum(axis=0),
        expansion.coefficients,
    )


def _upgrade_map(old: Map, codes: _Codes) -> format_2.Map:
    """Copy a numeric column's map. For a category column, tabulate `old` by category number."""
    if old.column not in codes:
        return format_2.Map(old.column, old.x, old.u, old.low, old.high, old.missing)
    values = codes[old.column]
    interpolated = make_interp_spline(old.x, old.u, k=1)(values.clip(old.low, old.high))
    u = np.where(np.isnan(values), old.missing, interpolated)
    numbers = np.arange(len(u), dtype=np.float64)
    return format_2.Map(old.column, x=numbers, u=u, low=0.0, high=len(u) - 1.0, missing=float(u[0]))
