"""Implements `optimize_coefficients`: new weights for the component grids of a fitted model."""

from dataclasses import replace
from functools import partial

from sgct._base.backend import ExecutionOptions
from sgct._base.size_limits import MAX_OPTICOM_GRIDS, check_limit
from sgct._combination.component_solver import NO_LEVERAGES, compute_value_products
from sgct._combination.opticom import optimize_weights
from sgct._data.source import Source
from sgct._data.statistics import profile_dataset
from sgct._model.combination import Combination
from sgct._model.composites import Stack
from sgct._model.node import find_node, replace_node
from sgct._model.state import FittedState
from sgct._preprocessing.loss import SquaredError
from sgct._preprocessing.training_data import ChunkEncoder, select_target_column


def reweight_grids(
    state: FittedState,
    source: Source,
    method: str,
    regularization: float | str | None,
    options: ExecutionOptions,
) -> FittedState:
    """Apply the Opticom `method` to every target, on the rows of `source`.

    Opticom fits the weight of each component grid to data. Only the method "garcke" uses
    `regularization`; None selects the value with which the grids were fitted. The validation and
    any forecast model were based on the old weights, and are dropped.
    """
    # Only the target count and the total weight are needed, so the sample can be minimal.
    profile = profile_dataset(source, sample_size=1, seed=0, options=options)
    if profile.targets.shape[1] != state.output_count:
        raise ValueError(f"y must have {state.output_count} target(s), as it had in fit.")
    predictors, reports = [], []
    for index, report in enumerate(state.reports):
        response = state.get_response_model(index)
        combination = find_node(response, Combination)
        assert combination is not None and report.regularization is not None
        grids, (_, offset, scale) = combination.components, response.inverse_link
        check_limit("Opticom", len(grids.terms), "grids", MAX_OPTICOM_GRIDS, "Lower level.")
        # Encode the targets as in the fit: standardized, and with the trend subtracted.
        encoder = ChunkEncoder(
            state.schema,
            partial(select_target_column, index),
            SquaredError(offset, scale),
            trend=combination.trend,
        )
        solution = grids.coefficients, NO_LEVERAGES
        reducer = partial(compute_value_products, grids.transforms, grids.terms, solution)
        weights = optimize_weights(
            method,
            combination,
            encoder.sum_chunks(source, reducer, options) / profile.statistics.total_weight,
            source.row_count,
            report.regularization if regularization is None else regularization,
            options,
        )
        predictors.append(
            replace_node(response, combination, replace(combination, weights=weights))
        )
        reports.append(replace(report, validation=None, forecast_validation=None))
    predictor = Stack(tuple(predictors)) if state.multi_target else predictors[0]
    return replace(state, predictor=predictor, reports=reports)
