"""The schema of file format 2. It is frozen: saved files depend on every name and type here.

The classes mirror the keys of the JSON document and use nothing of `sgct._model`, whose classes may
change. `migration.py` converts a document to the current model, and so defines what it means.
"""

from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from sgct._io.archive import ArrayStore


class Map(Struct, array_like=True):
    """A piecewise linear transform of `column` through the knots (`x`, `u`)."""

    column: int
    x: NDArray[np.float64]
    u: NDArray[np.float64]
    low: float
    high: float
    missing: float
    period: float = 0.0
    logarithmic: bool = False


class Axis(Struct, array_like=True, frozen=True):
    """The 1-D functions of one basis, applied to the transform at index `map`."""

    map: int
    basis: int
    level: int = 0
    knots: tuple[float, ...] = ()


class Expansion(Struct):
    maps: list[Map]
    terms: list[tuple[Axis, ...]]
    positions: NDArray[np.int64]
    coefficients: NDArray[np.float64]


class Projection(Struct):
    maps: list[Map]
    directions: NDArray[np.float64]


class Lattice(Struct, array_like=True):
    coordinates: tuple[int, ...]
    scales: tuple[float, ...]
    shifts: tuple[float, ...]
    categories: tuple[int, ...]


class Points(Struct):
    """The stored vertices of several lattices, identified by their hashes `keys`."""

    lattices: list[Lattice]
    counts: list[int]
    keys: NDArray[np.uint32]


class FineGrids(Struct):
    """A lattice ensemble, with one coefficient per vertex."""

    maps: list[Map]
    points: Points
    coefficients: NDArray[np.float32]


class Guard(Struct):
    """A range limiter. `caution` is its shrinkage factor, and `slack` is its margin."""

    low: float
    high: float
    caution: float
    floor: float | None
    ceiling: float | None
    slack: Expansion


class Draws(Struct):
    """Posterior error samples, one per column of `coefficients`."""

    functions: Expansion
    coefficients: NDArray[np.float32]


class Model(Struct):
    expansion: Expansion
    offset: float
    scale: float
    link: Literal["identity", "log", "logit"] = "identity"
    projection: Projection | None = None
    fine: FineGrids | None = None
    guard: Guard | None = None
    draws: Draws | None = None


class Noise(Struct):
    """A noise model, with the calibration of the posterior and the bounds of the intervals."""

    log_spread: Expansion  # the log of the noise scale, clipped to [low, high]
    low: float
    high: float
    outside: Expansion  # the extrapolation distance
    scores: NDArray[np.float64]  # the quantiles of the standardized residuals
    std_factor: float  # the root mean square of the standardized residuals
    doubt_factor: float = 0.0  # the scale of the posterior
    usual_doubt: float = 0.0  # the posterior standard deviation above which it is inflated
    shift: float = 0.0
    least: float | None = None
    most: float | None = None


class Validation(Struct):
    method: Literal["random", "groups", "blocks", "leave-one-out"]
    rmse: float
    r2: float
    loss: float
    offset: float
    scale: float
    pairs: NDArray[np.float32]


class Combination(Struct):
    components: Expansion
    trend: Expansion
    levels: NDArray[np.int16]
    classical: NDArray[np.float64]
    weights: NDArray[np.float64]


class Forecast(Struct):
    """The model for times after the training rows. `share` gives its weight per row."""

    share: Expansion
    model: Model
    noise: Noise | None
    validation: Validation | None


class Fit(Struct):
    model: Model
    n_points: int
    regularization: float | None
    history: NDArray[np.float64]
    stop_reason: Literal["converged", "budget", "max_points", "max_steps", "max_time", "unknown"]
    validation: Validation | None = None
    noise: Noise | None = None
    combination: Combination | None = None
    forecast: Forecast | None = None


class Columns(Struct):
    kinds: tuple[Literal["number", "category", "datetime", "datetime_tz", "duration"], ...]
    names: list[str] | None
    labels: list[str] | None
    levels: dict[int, list[str]]
    library: Literal["numpy", "pandas", "polars", "pyarrow"] = "numpy"
    cell_types: dict[int, Literal["boolean", "integer", "text"]] = msgspec.field(
        default_factory=dict
    )


class Marginals(Struct):
    values: NDArray[np.float64]
    shares: NDArray[np.float64]
    redundancy: NDArray[np.float64]


class Field(Struct):
    """A PCA of the targets, with their scales (`units`) and residual stds (`remainder`)."""

    mean: NDArray[np.float64]
    units: NDArray[np.float64]
    directions: NDArray[np.float32]
    remainder: NDArray[np.float64]
    errors: NDArray[np.float64]


class Classes(Struct):
    labels: list[bool | int | float | str]
    dtype: str
    sharpness: float  # the inverse temperature of the class probabilities
    validation: Validation | None = None


class State(Struct):
    method: Literal["self_tuning", "hierarchical", "combination", "adaptive_combination"]
    columns: Columns
    marginals: Marginals
    fits: list[Fit]
    multi_target: bool
    target_names: list[str] | None = None
    field: Field | None = None
    classes: Classes | None = None


def decode_state(document: Any, arrays: ArrayStore) -> State:
    """Parse the key "state" of a format 2 document, and check the type of every value."""
    return msgspec.convert(document["state"], State, dec_hook=arrays.decode, str_keys=True)
