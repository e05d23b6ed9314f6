"""Converts a state in the frozen schema of format 2 to the current model.

The keyword arguments below map the field names of format 2 to the current ones. A call with
`astuple` relies on both classes having their fields in the same order.
"""

from dataclasses import replace

from msgspec.structs import astuple

from sgct._base.basis import Axis, Basis
from sgct._base.transforms import FeatureTransform
from sgct._io import format_2
from sgct._model.checks import require
from sgct._model.classes import Classes
from sgct._model.combination import Combination
from sgct._model.composites import GatedMixture, ResidualCorrection, Stack
from sgct._model.expansion import Expansion, ExpansionBatch
from sgct._model.feature_schema import FeatureSchema
from sgct._model.lattice import Lattice, LatticeEnsemble, LatticeVertices
from sgct._model.link import InverseLink
from sgct._model.marginals import Marginals
from sgct._model.node import Node
from sgct._model.noise import NoiseModel
from sgct._model.outputs import OneVsRest, TargetPCA
from sgct._model.posterior import Posterior
from sgct._model.projection import Projection, apply_projection
from sgct._model.range_limiter import RangeLimiter
from sgct._model.report import FitReport
from sgct._model.response import ResponseModel
from sgct._model.state import FittedState
from sgct._model.validation import Validation


def convert_state(state: format_2.State) -> FittedState:
    """Return a state that predicts what `state` did. The caller must still validate it."""
    column_count, pca, classes = len(state.columns.kinds), state.field, state.classes
    stack = Stack(tuple(_convert_fit(fit, column_count) for fit in state.fits))
    predictor: Node = stack
    if classes is not None:
        predictor = OneVsRest(stack, inverse_temperature=classes.sharpness)
    elif pca is not None:
        predictor = TargetPCA(
            stack, pca.mean, scales=pca.units, directions=pca.directions, residual_std=pca.remainder
        )
    elif not state.multi_target:
        require(len(state.fits) == 1, f"one target must have one fit, not {len(state.fits)}")
        predictor = stack.components[0]
    return FittedState(
        state.method,
        FeatureSchema(*astuple(state.columns)),
        Marginals(*astuple(state.marginals)),
        predictor,
        [_convert_report(fit) for fit in state.fits],
        target_names=state.target_names,
        classes=None if classes is None else _convert_classes(classes),
        target_scores=None if pca is None else pca.errors,
    )


def _convert_classes(classes: format_2.Classes) -> Classes:
    return Classes(classes.labels, classes.dtype, _convert_validation(classes.validation))


def _convert_report(fit: format_2.Fit) -> FitReport:
    return FitReport(
        fit.regularization,
        fit.history,
        fit.stop_reason,
        _convert_validation(fit.validation),
        None if fit.forecast is None else _convert_validation(fit.forecast.validation),
    )


def _convert_validation(validation: format_2.Validation | None) -> Validation | None:
    return None if validation is None else Validation(*astuple(validation))


def _convert_fit(fit: format_2.Fit, column_count: int) -> Node:
    base: Node = _convert_expansion(fit.model.expansion)
    if (grids := fit.combination) is not None:  # the expansion is then empty
        components, trend = _convert_expansion(grids.components), _convert_expansion(grids.trend)
        base = Combination(components, trend, grids.levels, grids.classical, grids.weights)
    response = _convert_model(fit.model, base, fit.noise, column_count)
    if (forecast := fit.forecast) is None:
        return response
    forecast_base = _convert_expansion(forecast.model.expansion)
    forecast_response = _convert_model(forecast.model, forecast_base, forecast.noise, column_count)
    return GatedMixture(_convert_expansion(forecast.share), response, forecast_response)


def _convert_model(
    model: format_2.Model, base: Node, noise: format_2.Noise | None, column_count: int
) -> ResponseModel:
    """Convert `model` and `noise`, using `base` as the converted form of `model.expansion`.

    In format 2 every part can read the projection's derived features, so each part is wrapped in
    the projection.
    """
    projection = None
    if model.projection is not None:
        transforms = _convert_maps(model.projection.maps)
        projection = Projection(transforms, model.projection.directions)
    latent = base if model.fine is None else ResidualCorrection(base, _convert_lattices(model.fine))
    latent = apply_projection(projection, latent)
    posterior = Posterior()
    if model.draws is not None:
        functions = _convert_expansion(model.draws.functions)
        samples = ExpansionBatch(
            functions.transforms, functions.terms, functions.positions, model.draws.coefficients
        )
        posterior = Posterior((apply_projection(projection, samples),))
    if (guard := model.guard) is not None:
        margin = apply_projection(projection, _convert_expansion(guard.slack))
        latent = RangeLimiter(
            model=latent,
            posterior=posterior,
            low=guard.low,
            high=guard.high,
            margin=margin,
            shrinkage_factor=guard.caution,
            floor=guard.floor,
            ceiling=guard.ceiling,
        )
    if noise is not None:  # the limiter keeps the uncalibrated posterior
        posterior = replace(posterior, scale=noise.doubt_factor, typical_std=noise.usual_doubt)
    return ResponseModel(
        latent,
        InverseLink(model.link, model.offset, model.scale),
        posterior,
        noise=None if noise is None else _convert_noise(noise, projection, column_count),
        raw_target_range=None if guard is None else (guard.low, guard.high),
        interval_bounds=(None, None) if noise is None else (noise.least, noise.most),
    )


def _convert_noise(
    noise: format_2.Noise, projection: Projection | None, column_count: int
) -> NoiseModel:
    """Convert `noise`, and renumber the columns of `noise.log_spread` in place."""
    # `log_spread` reads the columns (X, derived features, raw prediction), whereas
    # `NoiseModel.log_scale` reads (X, raw prediction, derived features).
    feature_count = column_count + (0 if projection is None else len(projection.directions))
    new_columns = {column: column + 1 for column in range(column_count, feature_count)}
    new_columns[feature_count] = column_count
    for old_map in noise.log_spread.maps:
        old_map.column = new_columns.get(old_map.column, old_map.column)
    return NoiseModel(
        log_scale=apply_projection(projection, _convert_expansion(noise.log_spread)),
        min_log_scale=noise.low,
        max_log_scale=noise.high,
        extrapolation_distance=apply_projection(projection, _convert_expansion(noise.outside)),
        residual_quantiles=noise.scores,
        residual_rms=noise.std_factor,
        shift=noise.shift,
    )


def _convert_lattices(fine: format_2.FineGrids) -> LatticeEnsemble:
    lattices = [Lattice(*astuple(lattice)) for lattice in fine.points.lattices]
    vertices = LatticeVertices(lattices, fine.points.counts, fine.points.keys)
    return LatticeEnsemble(_convert_maps(fine.maps), vertices, fine.coefficients)


def _convert_expansion(expansion: format_2.Expansion) -> Expansion:
    axes = {
        axis: Axis(axis.map, Basis(axis.basis), axis.level, axis.knots)
        for axis in set().union(*expansion.terms)
    }
    terms = [tuple(axes[axis] for axis in term) for term in expansion.terms]
    transforms = _convert_maps(expansion.maps)
    return Expansion(transforms, terms, expansion.positions, expansion.coefficients)


def _convert_maps(maps: list[format_2.Map]) -> list[FeatureTransform]:
    return [FeatureTransform(*astuple(old_map)) for old_map in maps]
