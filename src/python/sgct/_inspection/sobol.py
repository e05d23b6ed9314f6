"""Sobol indices and feature importances of a fitted model."""

import math
import warnings
from copy import deepcopy
from dataclasses import dataclass
from itertools import cycle
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats
from sgct._inspection.adapters import create_closed_form, create_sampled_model
from sgct._inspection.anova import IndexArrays
from sgct._inspection.distributions import parse_distributions
from sgct._inspection.sampling import estimate_indices
from sgct._model.state import FittedState

# A column that exceeds both thresholds makes the indices misleading: its total index, and the
# fraction of its variance that the other columns explain.
_WARNING_TOTAL_INDEX = 0.05
_WARNING_REDUNDANCY = 0.5

_MAX_PRINTED_PAIRS = 5
_PRINTED_DECIMALS = 4


@dataclass(frozen=True, eq=False, repr=False)
class SobolIndices:
    """Fractions of the model's variance. All are zero if the model is constant.

    Attributes
    ----------
    names : list of str
        The column names; "x0", "x1", ... if X had no names.
    first_order : array of shape (columns,)
        The fraction due to the main effect of each column.
    total : array of shape (columns,)
        The fraction due to the main effect of each column and its interactions of any order.
    second_order : array of shape (columns, columns)
        The fraction due to the pure interaction of each pair; symmetric, with a zero diagonal.
    unexplained : float
        The fraction of the target's variance that the model did not explain on the validation
        rows. The indices do not describe it. NaN if the fit used no validation rows.
    exact : bool
        Whether the indices come from a closed form. If not, they are sampled to within 0.005.
    """

    names: list[str]
    first_order: Floats
    total: Floats
    second_order: Floats
    unexplained: float = math.nan
    exact: bool = True

    def __repr__(self) -> str:
        """Return a table of the columns by descending total index, and of the strongest pairs."""
        rows = [("column", "first order   total"), *self._format_column_rows()]
        if pair_rows := self._format_pair_rows():
            rows += [("", ""), ("pair", "second order"), *pair_rows]
        label_width = max(len(label) for label, _ in rows)
        table = "\n".join(f"{label:{label_width}}  {numbers}".rstrip() for label, numbers in rows)
        if math.isnan(self.unexplained):
            return table
        return f"{table}\n\nThe model leaves {self.unexplained:.2%} of y's variance unexplained."

    def _format_column_rows(self) -> list[tuple[str, str]]:
        spec = f".{_PRINTED_DECIMALS}f"
        return [
            (self.names[j], f"{self.first_order[j]:11{spec}}  {self.total[j]:{spec}}")
            for j in np.argsort(-self.total, kind="stable")
        ]

    def _format_pair_rows(self) -> list[tuple[str, str]]:
        """Format the largest second-order indices that do not round to zero."""
        pairs = np.argwhere(np.triu(self.second_order, 1) >= 10.0**-_PRINTED_DECIMALS / 2).tolist()
        pairs.sort(key=lambda pair: -self.second_order[*pair])
        spec = f".{_PRINTED_DECIMALS}f"
        return [
            (f"{self.names[j]} & {self.names[k]}", f"{self.second_order[j, k]:12{spec}}")
            for j, k in pairs[:_MAX_PRINTED_PAIRS]
        ]


# The indices under the training marginals. Sampling can take seconds, and feature importances and
# plots request the same indices repeatedly.
_indices_cache: WeakKeyDictionary[FittedState, list[SobolIndices]] = WeakKeyDictionary()


def compute_sobol_indices(
    state: FittedState, ranges: Any, options: ExecutionOptions
) -> list[SobolIndices]:
    """Return the indices of each output, in closed form if possible and otherwise by sampling."""
    distributions = parse_distributions(state, ranges)
    is_cacheable = not distributions.overrides
    if is_cacheable and state in _indices_cache:
        return deepcopy(_indices_cache[state])

    results: list[tuple[IndexArrays, bool]] = []
    for submodel in state.split_independent_outputs():
        if anova := create_closed_form(submodel, distributions, options):
            results.append((anova.compute_indices(), True))
        else:
            model = create_sampled_model(submodel, options)
            estimates = estimate_indices(model, distributions, state.column_count)
            results += [(arrays, False) for arrays in estimates]

    unexplained_fractions = [
        math.nan if validation is None else min(max(1 - validation.r2, 0), 1)
        for validation in state.get_validations(forecast=False)
    ]
    # A classifier has one validation for all its outputs, which `cycle` repeats.
    indices = [
        SobolIndices(state.schema.display_names, *arrays, unexplained, is_exact)
        for (arrays, is_exact), unexplained in zip(results, cycle(unexplained_fractions))
    ]
    if is_cacheable:
        _indices_cache[state] = deepcopy(indices)
    return indices


def compute_feature_importances(state: FittedState, options: ExecutionOptions) -> Floats:
    """Return the total indices, normalized to sum to 1 and averaged over non-constant outputs."""
    importances = sum(
        indices.total / (indices.total.sum() or 1)
        for indices in compute_sobol_indices(state, None, options)
    )
    return np.asarray(importances / (np.sum(importances) or 1))


def warn_if_correlated(state: FittedState, output_indices: list[SobolIndices]) -> None:
    """Warn if an important column was strongly correlated with the others in the training data."""
    max_totals = np.max([indices.total for indices in output_indices], axis=0)
    redundancy = np.where(max_totals > _WARNING_TOTAL_INDEX, state.marginals.redundancy, 0)
    if redundancy.max() > _WARNING_REDUNDANCY:
        column_name = state.schema.display_names[int(redundancy.argmax())]
        warnings.warn(
            "Sobol indices assume independent columns, but the training columns were correlated: "
            f"the other columns explain {redundancy.max():.0%} of the variance of {column_name!r}. "
            "The indices average over combinations of values that are absent from the training "
            "data, and may be misleading.",
            stacklevel=3,
        )
