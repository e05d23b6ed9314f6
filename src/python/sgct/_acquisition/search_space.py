"""The region in which points may be suggested, parameterized by the unit cube.

A point has one coordinate in [0, 1] per column, and `points` has the shape (points, columns). It
maps to a row of the encoded X, in which dates are seconds and categories are integer codes. The
code 0 (`UNSEEN`) stands for a category that did not occur in training. `state.marginals` holds
quantiles of each training column; the training rows themselves are not stored.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import Floats
from sgct._inspection.distributions import iterate_column_entries, parse_range
from sgct._inspection.effects import encode_values
from sgct._model.feature_schema import UNSEEN
from sgct._model.state import FittedState

# These constants are empirical.
_CORNER_WIDTH = 0.02  # the distance from a bound that counts as near, as a fraction of the range
_MAX_FACTORIAL_SETTINGS = 3  # so few distinct integers may be settings of a continuous quantity


class SearchSpace:
    """A range for each numeric column, and a list of codes for each category column."""

    def __init__(self, state: FittedState, bounds: Any) -> None:
        """Parse the argument `bounds` of `suggest`.

        `bounds` is None, a sequence with an entry per column, or a mapping from column names or
        indices to entries. An entry is (low, high) for a numeric column, and a list of categories
        for a category column. None or no entry selects the training range or categories.
        """
        self.dimension_count, marginals = state.column_count, state.marginals
        # The ranges have the shape (2, columns): the lower bounds, then the upper bounds.
        training_ranges = np.array(list(map(marginals.get_range, range(state.column_count)))).T
        training_codes = {
            column: _list_training_codes(names) for column, names in state.schema.categories.items()
        }
        self._ranges, self._category_codes = training_ranges.copy(), dict(training_codes)
        for column, entry in iterate_column_entries(state, bounds, "bounds"):
            if column in self._category_codes:
                self._category_codes[column] = _parse_categories(state, column, entry)
            else:
                name = state.schema.display_names[column]
                self._ranges[:, column] = parse_range(entry, name, "bounds")

        low, high = self._ranges
        has_narrower_range = ((low > training_ranges[0]) | (high < training_ranges[1])).any()
        has_fewer_categories = any(
            len(codes) < len(training_codes[column])
            for column, codes in self._category_codes.items()
        )
        # If the space is restricted, some training rows may lie outside it.
        self.is_restricted = bool(has_narrower_range) or has_fewer_categories

        # An integer column gets integer suggestions only if both of its bounds are integers too.
        self._is_integer = (self._ranges == self._ranges.round()).all(axis=0)
        self._is_integer &= [_is_integer_column(state, j) for j in range(state.column_count)]
        is_continuous = ~self._is_integer & (low < high)
        self._continuous_columns = [
            column for column in np.flatnonzero(is_continuous) if column not in self._category_codes
        ]
        # This has the shape of the ranges, and is true where several training values equal a bound.
        self._is_bound_repeated = (marginals.values[:, None] == self._ranges).sum(axis=0) > 1

    def to_rows(self, points: Floats) -> Floats:
        """Map points of the unit cube, of shape (points, columns), to an encoded X."""
        low, high = self._ranges
        integers = np.floor(low + points * (high + 1 - low))
        X = np.where(self._is_integer, integers, low + points * (high - low)).clip(low, high)
        for column, codes in self._category_codes.items():
            code_indices = (points[:, column] * len(codes)).astype(int).clip(0, len(codes) - 1)
            X[:, column] = codes[code_indices]
        return np.asarray(X)

    def is_replicated_corner(self, points: Floats) -> NDArray[np.bool_]:
        """Return whether each point is near a repeated bound in every continuous column.

        A bound is repeated if several training values of its column equal it. Columns are tested
        separately, so the corner may, but need not, have been evaluated more than once. Without
        continuous columns, the result is false for all points.

        The caller excludes these points. A fit merges equal rows, so another evaluation of such a
        corner would not change the model, and the corner would be suggested indefinitely.
        """
        # This has the shape (2, points, columns), for the lower and the upper bound.
        is_near_bound = np.array([points < _CORNER_WIDTH, points > 1 - _CORNER_WIDTH])
        is_near_repeated_bound = (is_near_bound & self._is_bound_repeated[:, None]).any(axis=0)
        columns = self._continuous_columns
        return np.asarray(is_near_repeated_bound[:, columns].all(axis=1) & bool(columns))


def _list_training_codes(category_names: list[str]) -> Floats:
    """Return the codes of a column's training categories, without that of the missing value.

    Codes start at 1, because 0 is `UNSEEN`. The missing value has the empty name. If the column has
    no other category, the result is [`UNSEEN`], so that `to_rows` still has a code to select.
    """
    codes = [code for code, name in enumerate(category_names, start=1) if name]
    return np.array(codes or [UNSEEN], dtype=float)


def _parse_categories(state: FittedState, column: int, entry: Any) -> Floats:
    """Return the codes of the categories that `entry` lists."""
    codes = encode_values(state, column, np.ravel(np.array(entry, dtype=object)))
    if not len(codes) or (codes == UNSEEN).any():
        name = state.schema.display_names[column]
        raise ValueError(
            f"bounds must list categories of {name!r} that occurred in fit, not {entry!r}."
        )
    return codes


def _is_integer_column(state: FittedState, column: int) -> bool:
    """Return whether `column` should be treated as integer-valued.

    Integer training values are not sufficient, because a factorial design often sets a continuous
    quantity to a few integers. The column must also have a non-number type such as a date, be
    binary, or be dense: have more distinct values than half the width of its range.
    """
    values = state.marginals.get_distribution(column)[0]
    if not (np.isnan(values) | (values == values.round())).all():
        return False
    range_width = np.ptp(state.marginals.get_range(column))
    is_dense = len(values) > max(range_width / 2, _MAX_FACTORIAL_SETTINGS)
    return bool(
        state.schema.column_types[column] != "number" or is_dense or values.tolist() == [0, 1]
    )
