"""Makes a model predict the frequency-weighted mean effect for an unseen category.

An unseen category is absent from training, and has the code 0 (`UNSEEN`). A term of an `Expansion`
is a tensor product of one-dimensional bases (axes). A position is a function's index among the
flattened tensors of all terms; only the functions at `positions` have a coefficient.
"""

from dataclasses import replace

import numpy as np

from sgct._base.backend import Floats
from sgct._base.basis import Basis, count_term_functions
from sgct._model.expansion import Expansion
from sgct._model.feature_schema import UNSEEN
from sgct._training.context import FitContext


def impute_unseen_categories(
    expansion: Expansion,
    category_frequencies: dict[int, Floats],
    max_points: float,
    context: FitContext,
) -> Expansion:
    """In each term with a category axis, set the unseen category's coefficients to the mean.

    At most `max_points` coefficients are added: the largest.
    """
    if not category_frequencies:
        return expansion
    offsets, term_indices = expansion.term_offsets, expansion.term_indices
    # Group the stored functions by term; `boundaries` delimits each term's part of `order`.
    order = term_indices.argsort(kind="stable")
    boundaries = term_indices[order].searchsorted(np.arange(len(offsets)))
    new_positions, increments = [np.empty(0, np.int64)], [np.empty(0)]
    for index, term in enumerate(expansion.terms):
        axis_frequencies = {
            axis_index: category_frequencies[column][: axis.size]
            for axis_index, axis in enumerate(term)
            if axis.basis == Basis.CATEGORY
            and (column := expansion.transforms[axis.transform_index].column)
            in category_frequencies
        }
        if not axis_frequencies:
            continue
        functions = order[boundaries[index] : boundaries[index + 1]]
        # Scatter the term's coefficients into a dense array with one dimension per axis.
        tensor = np.bincount(
            expansion.positions[functions] - offsets[index],
            expansion.coefficients[functions],
            count_term_functions(term),
        ).reshape([axis.size for axis in term])
        imputed = tensor.copy()
        for axis_index, frequencies in axis_frequencies.items():
            view = np.moveaxis(imputed, axis_index, -1)
            view[..., UNSEEN] = view @ frequencies
        changed = np.flatnonzero(imputed != tensor)
        new_positions.append(offsets[index] + changed)
        increments.append((imputed - tensor).ravel()[changed].astype(np.float64))

    positions, coefficients = np.concatenate(new_positions), np.concatenate(increments)
    if len(positions) > max_points:
        context.record_stop("max_points")
        largest = np.argsort(-np.abs(coefficients), kind="stable")[: int(max_points)]
        positions, coefficients = positions[largest], coefficients[largest]
    # The coefficients of a position that is listed twice are added.
    return replace(
        expansion,
        positions=np.append(expansion.positions, positions),
        coefficients=np.append(expansion.coefficients, coefficients),
    )
