"""Main effects and pure pairwise interactions of a fitted model, in the target's units.

An *effect* is a zero-mean component of the functional ANOVA decomposition under the columns'
training distributions. An *output* is a target or a class probability. *Encoded* values are floats,
with codes for categories and NaN for missing values.
"""

from typing import Any

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats
from sgct._data.feature_names import get_column_index
from sgct._data.table import read_numbers, read_table
from sgct._inspection.adapters import create_closed_form, create_sampled_model
from sgct._inspection.distributions import Distributions
from sgct._inspection.sampling import estimate_effect
from sgct._model.state import FittedState


def compute_effect(
    state: FittedState, columns: Any, values: Any, options: ExecutionOptions
) -> Floats:
    """Validate and encode the arguments of an estimator's `effect`, and compute the effect.

    The result has one axis per column, followed by an axis for the outputs.
    """
    if np.ndim(columns) == 0:
        columns, values = [columns], [values]
    column_indices = [
        get_column_index(column, state.schema.display_names, state.column_count, "columns")
        for column in columns
    ]
    if len(column_indices) not in (1, 2) or len(set(column_indices)) < len(column_indices):
        raise ValueError(f"columns must be one column or two different ones, not {columns!r}.")
    if len(values) != len(column_indices) or any(np.ndim(x) != 1 for x in values):
        raise ValueError("values must be a 1-D array for one column, or two 1-D arrays for a pair.")
    encoded_values = [
        encode_values(state, column, x) for column, x in zip(column_indices, values, strict=True)
    ]
    return compute_encoded_effect(state, column_indices, encoded_values, options)


def compute_encoded_effect(
    state: FittedState, columns: list[int], values: list[Floats], options: ExecutionOptions
) -> Floats:
    """Compute the effect of one or two `columns` on the grid of their encoded `values`.

    The result has one axis per column, followed by an axis for the outputs.
    """
    distributions = Distributions(state.marginals, {})
    effects = []
    for submodel in state.split_independent_outputs():
        if anova := create_closed_form(submodel, distributions, options):
            effects.append(anova.compute_effect(columns, values)[..., None])
        else:
            model = create_sampled_model(submodel, options)
            effects.append(estimate_effect(model, distributions, columns, values))
    return np.concatenate(effects, axis=-1)


def encode_values(state: FittedState, column: int, values: Any) -> Floats:
    """Convert `values` of `column` to floats: category codes for a categorical column."""
    if column in state.schema.categories:
        table = read_table(np.array(list(values), dtype=object)[:, None], ("category",))
        # `table.values` holds indices into `table.categories[0]`, or NaN for a missing value.
        # Entry 0 of `codes` is the code of a missing value, and np.fmax turns NaN into that index.
        codes = np.array(
            state.schema.encode_categories(column, ["", *table.categories[0]]), dtype=np.float64
        )
        return np.asarray(codes[np.fmax(table.values[:, 0] + 1, 0).astype(np.intp)])
    numbers = np.asarray(read_numbers(values, "values"), dtype=np.float64)
    if np.isinf(numbers).any():
        raise ValueError("values must not contain infinity.")
    return numbers
