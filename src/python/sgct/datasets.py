"""Test functions with named inputs, bounds and a seeded sampler.

>>> function = gaussian(4, sharpness=20, center=0.7)
>>> X, y = function.sample(800, noise=0.01)
>>> exact_values = function(X)

The functions that take a ``dimension`` are defined on the unit cube. Each of their vector
parameters is either one number for all inputs, or one number per input.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "AnalyticIndices",
    "Function",
    "absolute_gaussian",
    "borehole",
    "discontinuous",
    "expvar",
    "friedman1",
    "gaussian",
    "ishigami",
    "ishigami_indices",
    "oscillatory",
    "piston",
    "polynomial",
    "star",
]

type _Floats = NDArray[np.float64]
type _Formula = Callable[[_Floats], _Floats]


@dataclass(frozen=True)
class Function:
    """An analytic function of bounded inputs. Call it on rows, or sample a data set from it.

    ``inputs`` maps each input's name to its ``(low, high)``, in column order. ``formula`` maps an
    ``(n, dimension)`` array to ``n`` values.
    """

    name: str
    inputs: Mapping[str, tuple[float, float]]
    formula: _Formula = field(repr=False)

    @property
    def dimension(self) -> int:
        """The number of inputs."""
        return len(self.inputs)

    @property
    def input_names(self) -> list[str]:
        """The name of each column."""
        return list(self.inputs)

    @property
    def bounds(self) -> list[tuple[float, float]]:
        """The ``(low, high)`` of each column."""
        return list(self.inputs.values())

    def __call__(self, X: ArrayLike) -> _Floats:
        """Return the exact value at each row of the ``(n, dimension)`` array ``X``."""
        X = np.asarray(X, dtype=np.float64)
        if X.shape[1:] != (self.dimension,):
            raise ValueError(f"X must have shape (n, {self.dimension}), got {X.shape}.")
        return self.formula(X)

    def sample(
        self, n_rows: int, noise: float = 0.0, random_state: int | np.random.Generator | None = 0
    ) -> tuple[_Floats, _Floats]:
        """Return ``X``, uniform within the bounds, and ``y``.

        ``noise`` is the standard deviation of normal noise added to ``y``; it does not change
        ``X``. The seed is fixed by default, so a test set needs another ``random_state``.
        """
        if n_rows < 1:
            raise ValueError(f"n_rows must be at least 1, got {n_rows}.")
        if not 0 <= noise < np.inf:
            raise ValueError(f"noise must be finite and non-negative, got {noise}.")
        rng = np.random.default_rng(random_state)
        low, high = np.transpose(self.bounds)
        X = rng.uniform(low, high, (n_rows, self.dimension))
        return X, self(X) + rng.normal(0.0, noise, n_rows)


class AnalyticIndices(NamedTuple):
    """Exact Sobol indices. ``second_order`` is symmetric with a zero diagonal."""

    first_order: _Floats
    total: _Floats
    second_order: _Floats


def gaussian(dimension: int = 2, sharpness: ArrayLike = 20, center: ArrayLike = 0.7) -> Function:
    """Return ``exp(-sum(sharpness * (x - center)**2))``, the Gaussian in the thesis's code."""
    weights, centers = _broadcast_parameters(dimension, sharpness=sharpness, center=center)
    return _create_unit_cube_function(
        "gaussian", dimension, lambda X: np.exp(-((X - centers) ** 2) @ weights)
    )


def absolute_gaussian(
    dimension: int = 2, sharpness: ArrayLike = 4, center: ArrayLike = 0.4
) -> Function:
    """Return ``exp(-sum(sharpness * |x - center|))``, the "Gaussian" in the thesis's text."""
    weights, centers = _broadcast_parameters(dimension, sharpness=sharpness, center=center)
    return _create_unit_cube_function(
        "absolute_gaussian", dimension, lambda X: np.exp(-np.abs(X - centers) @ weights)
    )


def discontinuous(dimension: int = 2, decay: ArrayLike = 2, border: ArrayLike = 0.8) -> Function:
    """Return ``exp(-sum(decay * x))``, set to zero where any input is at least its ``border``."""
    rates, borders = _broadcast_parameters(dimension, decay=decay, border=border)
    return _create_unit_cube_function(
        "discontinuous", dimension, lambda X: np.exp(-X @ rates) * (borders > X).all(axis=1)
    )


def expvar(dimension: int = 2) -> Function:
    """Return ``(1 + 1/d)**d * prod(x**(1/d))``, where ``d`` is ``dimension``.

    Its slope is unbounded where an input is zero.
    """
    return _create_unit_cube_function(
        "expvar", dimension, lambda X: ((1 + 1 / dimension) * X ** (1 / dimension)).prod(axis=1)
    )


def polynomial(dimension: int = 2, coefficients: ArrayLike = 2, degree: int = 2) -> Function:
    """Return ``prod(coefficients * x**degree)``."""
    (weights,) = _broadcast_parameters(dimension, coefficients=coefficients)
    return _create_unit_cube_function(
        "polynomial", dimension, lambda X: (weights * X**degree).prod(axis=1)
    )


def oscillatory(dimension: int = 2, frequency: ArrayLike = 5, offset: float = 0) -> Function:
    """Return ``cos(2 * pi * offset + sum(frequency * x))``."""
    (frequencies,) = _broadcast_parameters(dimension, frequency=frequency)
    return _create_unit_cube_function(
        "oscillatory", dimension, lambda X: np.cos(2 * np.pi * offset + X @ frequencies)
    )


def star(dimension: int = 2, slope: ArrayLike = 2, center: ArrayLike = 0.5) -> Function:
    """Return ``-sum(slope * |x - center|)``, the thesis's C0 function."""
    slopes, centers = _broadcast_parameters(dimension, slope=slope, center=center)
    return _create_unit_cube_function("star", dimension, lambda X: -np.abs(X - centers) @ slopes)


def friedman1(dimension: int = 10) -> Function:
    """Return ``10 sin(pi x1 x2) + 20 (x3 - 1/2)**2 + 10 x4 + 5 x5``.

    Inputs after the fifth have no effect.
    """
    if dimension < 5:
        raise ValueError(f"dimension must be at least 5, got {dimension}.")

    def evaluate(X: _Floats) -> _Floats:
        x1, x2, x3, x4, x5 = X.T[:5]
        return np.asarray(10 * np.sin(np.pi * x1 * x2) + 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5)

    return _create_unit_cube_function("friedman1", dimension, evaluate)


def ishigami(a: float = 7, b: float = 0.1) -> Function:
    """Return ``sin(x1) + a sin(x2)**2 + b x3**4 sin(x1)`` on ``[-pi, pi]**3``."""

    def evaluate(X: _Floats) -> _Floats:
        x1, x2, x3 = X.T
        return np.asarray(np.sin(x1) * (1 + b * x3**4) + a * np.sin(x2) ** 2)

    return Function("ishigami", dict.fromkeys(["x1", "x2", "x3"], (-np.pi, np.pi)), evaluate)


def ishigami_indices(a: float = 7, b: float = 0.1) -> AnalyticIndices:
    """Return the Sobol indices of ``ishigami(a, b)`` for inputs uniform within its bounds."""
    variances = np.array([(1 + b * np.pi**4 / 5) ** 2 / 2, a**2 / 8, 8 * b**2 * np.pi**8 / 225])
    s1, s2, s13 = variances / variances.sum()
    first_order = np.array([s1, s2, 0])
    second_order = np.array([[0, 0, s13], [0, 0, 0], [s13, 0, 0]])
    return AnalyticIndices(first_order, first_order + second_order.sum(axis=1), second_order)


def borehole() -> Function:
    """Return the flow rate in m³ per year through a borehole between two aquifers (8 inputs)."""
    inputs = {
        "well_radius": (0.05, 0.15),
        "influence_radius": (100.0, 50_000.0),
        "upper_transmissivity": (63_070.0, 115_600.0),
        "upper_head": (990.0, 1110.0),
        "lower_transmissivity": (63.1, 116.0),
        "lower_head": (700.0, 820.0),
        "length": (1120.0, 1680.0),
        "conductivity": (9855.0, 12_045.0),
    }

    def compute_flow_rate(X: _Floats) -> _Floats:
        well_radius, influence_radius, upper_transmissivity, upper_head = X.T[:4]
        lower_transmissivity, lower_head, length, conductivity = X.T[4:]
        inverse_transmissivity = 1 / upper_transmissivity + 1 / lower_transmissivity
        aquifer_resistance = np.log(influence_radius / well_radius) * inverse_transmissivity
        well_resistance = 2 * length / (well_radius**2 * conductivity)
        resistance = aquifer_resistance + well_resistance
        return np.asarray(2 * np.pi * (upper_head - lower_head) / resistance)

    return Function("borehole", inputs, compute_flow_rate)


def piston() -> Function:
    """Return the cycle time in seconds of a piston in a cylinder (7 inputs)."""
    inputs = {
        "mass": (30.0, 60.0),
        "area": (0.005, 0.020),
        "initial_volume": (0.002, 0.010),
        "spring_coefficient": (1000.0, 5000.0),
        "pressure": (90_000.0, 110_000.0),
        "ambient_temperature": (290.0, 296.0),
        "gas_temperature": (340.0, 360.0),
    }

    def compute_cycle_time(X: _Floats) -> _Floats:
        mass, area, initial_volume, stiffness, pressure, ambient_temperature, gas_temperature = X.T
        energy = pressure * initial_volume * ambient_temperature / gas_temperature
        force = pressure * area + 19.62 * mass - stiffness * initial_volume / area
        volume = area / (2 * stiffness) * (np.sqrt(force**2 + 4 * stiffness * energy) - force)
        return np.asarray(2 * np.pi * np.sqrt(mass / (stiffness + energy * (area / volume) ** 2)))

    return Function("piston", inputs, compute_cycle_time)


def _create_unit_cube_function(name: str, dimension: int, formula: _Formula) -> Function:
    _check_dimension(dimension)
    return Function(name, {f"x{index + 1}": (0.0, 1.0) for index in range(dimension)}, formula)


def _broadcast_parameters(dimension: int, **parameters: ArrayLike) -> list[_Floats]:
    """Return each parameter as a vector with one number per input."""
    _check_dimension(dimension)
    for name, value in parameters.items():
        if np.shape(value) not in ((), (dimension,)):
            raise ValueError(f"{name} must be a number or {dimension} numbers, got {value!r}.")
    return [np.full(dimension, value, dtype=np.float64) for value in parameters.values()]


def _check_dimension(dimension: int) -> None:
    if dimension < 1:
        raise ValueError(f"dimension must be at least 1, got {dimension}.")
