"""The input distributions over which Sobol indices and effects are averaged.

A *training marginal* is the distribution of one column in the training data. *Encoded* rows are
floats, with codes for categories and NaN for missing values. The *factors* of a column are the 1-D
functions of that column in the model's representation as a sum of products.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sgct._base.backend import Floats
from sgct._data.feature_names import get_column_index
from sgct._data.scalars import read_scalar
from sgct._inspection.factors import Factors, Quadrature
from sgct._model.marginals import Marginals
from sgct._model.state import FittedState

type Range = tuple[float, float]

# The mass that is truncated from each tail, so that unbounded distributions have finite quantiles.
_TAIL_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Distributions:
    """The distributions of independent columns.

    A column follows its training marginal, unless `overrides` maps its index to a frozen SciPy
    distribution or to the (low, high) of a uniform distribution.
    """

    marginals: Marginals
    overrides: Mapping[int, Any]

    def compute_quantile_rows(self, columns: Sequence[int], probabilities: Floats) -> Floats:
        """Return encoded rows with `columns` at the quantiles of `probabilities`.

        `probabilities` has shape (rows, len(columns)). All other columns are constant.
        """
        X: Floats = np.tile(self.marginals.values[0], (len(probabilities), 1)).copy(order="F")
        clipped = probabilities.clip(_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY)
        for column, column_probabilities in zip(columns, clipped.T, strict=True):
            match self.overrides.get(column):
                case None:
                    X[:, column] = self.marginals.compute_quantiles(column, column_probabilities)
                case (low, high):
                    X[:, column] = low + column_probabilities * (high - low)
                case distribution:
                    X[:, column] = distribution.ppf(column_probabilities)
        return X

    def compute_quadrature(self, column: int, factors: Factors) -> Quadrature:
        """Return points and weights for the mean of any product of two `factors` of `column`."""
        match self.overrides.get(column):
            case None:
                return self.marginals.get_distribution(column)
            case (low, high):
                return factors.compute_uniform_quadrature(low, high)
            case distribution:
                return _compute_quantile_quadrature(distribution)


def parse_distributions(state: FittedState, ranges: Any) -> Distributions:
    """Validate the `ranges` argument of `sobol_indices`, and return its distributions."""
    overrides = {}
    for column, entry in iterate_column_entries(state, ranges, "ranges"):
        column_name = state.schema.display_names[column]
        if column in state.schema.categories:
            raise ValueError(f"ranges must be None for {column_name!r}, which is a category.")
        if not hasattr(entry, "ppf"):
            overrides[column] = parse_range(entry, column_name, "ranges")
            continue
        quantiles = entry.ppf([_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
        if np.shape(quantiles) != (2,) or not np.isfinite(quantiles).all():
            raise ValueError(
                "ranges needs a frozen univariate distribution with finite quantiles for "
                f"{column_name!r}, not {entry!r}."
            )
        overrides[column] = entry
    return Distributions(state.marginals, overrides)


def iterate_column_entries(
    state: FittedState, entries: Any, argument_name: str
) -> Iterator[tuple[int, Any]]:
    """Yield (column index, entry) for the `entries` that are not None.

    `entries` is None, a sequence with one entry per column, or a mapping by column name or index.
    """
    if entries is None:
        return
    if not isinstance(entries, Mapping):
        if not isinstance(entries, Sequence | np.ndarray) or len(entries) != state.column_count:
            raise ValueError(
                f"{argument_name} must have (low, high) or None for each of the "
                f"{state.column_count} columns, or map columns to (low, high)."
            )
        entries = dict(enumerate(entries))
    for key, entry in entries.items():
        column = get_column_index(
            key, state.schema.display_names, state.column_count, argument_name
        )
        if entry is not None:
            yield column, entry


def parse_range(endpoints: Any, column_name: str, argument_name: str) -> Range:
    """Validate a (low, high) pair, and return it as floats. Dates and durations become seconds."""
    try:
        low, high = (read_scalar(endpoint)[1] for endpoint in endpoints)
    except TypeError, ValueError:
        low = high = math.nan
    # NaN fails this comparison, so unreadable endpoints raise the same error.
    if not 0 <= high - low < math.inf:
        raise ValueError(
            f"{argument_name} needs finite numbers (low, high) with low <= high for "
            f"{column_name!r}, not {endpoints!r}."
        )
    return low, high


def _compute_quantile_quadrature(distribution: Any) -> Quadrature:
    """Return a composite Gauss-Legendre rule on the quantile function, refined in the tails."""
    # `edges` are probabilities: a step of 0.001 in the center, and geometric steps in the tails,
    # where the quantile function is steep. The numbers of edges and nodes are empirical.
    tail_edges = np.geomspace(_TAIL_PROBABILITY, 1e-3, 40)
    edges = np.concatenate([tail_edges, np.linspace(0.002, 0.998, 997), 1 - tail_edges[::-1]])
    nodes, weights = np.polynomial.legendre.leggauss(4)
    half_widths = np.diff(edges)[:, None] / 2
    probabilities = (edges[:-1, None] + half_widths * (nodes + 1)).ravel()
    points = np.asarray(distribution.ppf(probabilities), dtype=np.float64)
    # Dividing by the range of `edges` makes the weights sum to 1 despite the truncated tails.
    return points, (half_widths * weights).ravel() / np.ptp(edges)
