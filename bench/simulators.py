"""Engineering test functions and small simulators, with their designs and test rows.

A field is a function with many related outputs: it returns an array of shape (rows, outputs).
"""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit
from scipy.stats import qmc

from sgct.datasets import Function


def sample_design(function: Function, run_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a Latin hypercube of `run_count` rows, and the values of `function` at those rows."""
    unit_rows = qmc.LatinHypercube(function.dimension, seed=seed).random(run_count)
    return _scale_and_evaluate(function, unit_rows)


def sample_test_rows(function: Function, row_count: int = 2000) -> tuple[np.ndarray, np.ndarray]:
    """Return `row_count` uniform random rows, and the values of `function` at those rows."""
    unit_rows = np.random.default_rng(12345).random((row_count, function.dimension))
    return _scale_and_evaluate(function, unit_rows)


def compute_run_counts(function: Function) -> list[int]:
    """Return the design sizes for `function`: 5, 10 and 30 runs per input, but at most 300."""
    return [min(runs_per_input * function.dimension, 300) for runs_per_input in (5, 10, 30)]


def _scale_and_evaluate(function: Function, unit_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale `unit_rows` from the unit cube to the bounds of `function`, and return X and y."""
    X = qmc.scale(unit_rows, *np.transpose(function.bounds))
    return X, function(X)


def _create_inputs(
    input_count: int, low: float, high: float, prefix: str = "x"
) -> dict[str, tuple[float, float]]:
    """Return the bounds of `input_count` inputs, whose names are `prefix` and a number from 1."""
    return {f"{prefix}{number}": (low, high) for number in range(1, input_count + 1)}


def _evaluate_branin(X: np.ndarray) -> np.ndarray:
    x1, x2 = X.T
    parabola = np.polyval([5.1 / (2 * np.pi) ** 2, -5 / np.pi, 6], x1)
    return (x2 - parabola) ** 2 + (10 - 1.25 / np.pi) * np.cos(x1) + 10


def _create_hartmann(sharpness: list[list[float]], centers: list[list[int]]) -> Function:
    """Return a negated sum of four Gaussians.

    `sharpness` and `centers` have the shape (4, dimension), and `centers` is in units of 1e-4.
    """

    def evaluate(X: np.ndarray) -> np.ndarray:
        gaussians = zip([1.0, 1.2, 3.0, 3.2], sharpness, np.divide(centers, 10_000), strict=True)
        return -sum(
            amplitude * np.exp(-((X - center) ** 2) @ coefficients)
            for amplitude, coefficients, center in gaussians
        )

    dimension = len(centers[0])
    return Function(f"hartmann{dimension}", _create_inputs(dimension, 0, 1), evaluate)


def _compute_tip_displacement(X: np.ndarray) -> np.ndarray:
    """Return the displacement of the free end of a cantilever beam under two loads."""
    width, thickness, modulus, horizontal_load, vertical_load = X.T
    length = 100
    load = np.hypot(horizontal_load / width**2, vertical_load / thickness**2)
    return 4 * length**3 * load / (modulus * width * thickness)


def _compute_arm_distance(X: np.ndarray) -> np.ndarray:
    """Return the distance between the base and the end of a planar arm with four segments."""
    lengths, angles = X[:, :4], X[:, 4:].cumsum(axis=1)
    return np.hypot((lengths * np.cos(angles)).sum(axis=1), (lengths * np.sin(angles)).sum(axis=1))


def _compute_wing_weight(X: np.ndarray) -> np.ndarray:
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = X.T
    cosine = np.cos(np.deg2rad(sweep))
    powers = [
        (area, 0.758),
        (fuel, 0.0035),
        (aspect / cosine**2, 0.6),
        (pressure, 0.006),
        (taper, 0.04),
        (100 * thickness / cosine, -0.3),
        (load * gross, 0.49),
    ]
    return 0.036 * np.prod([base**exponent for base, exponent in powers], axis=0) + area * paint


def _integrate_duffing(X: np.ndarray, step_count: int) -> np.ndarray:
    """Return a Duffing oscillator's displacement under a unit force from rest, up to time 10.

    The result has the shape (rows, step_count), with one column per Runge-Kutta step.
    """
    mass, damping, stiffness, cubic_stiffness = X.T

    def compute_derivative(state: np.ndarray) -> np.ndarray:
        position, velocity = state
        spring_force = (stiffness + cubic_stiffness * position**2) * position
        return np.stack([velocity, (1 - damping * velocity - spring_force) / mass])

    step_size = 10 / step_count
    state = np.zeros((2, len(X)))
    positions = []
    for _ in range(step_count):
        slopes = [compute_derivative(state)]
        for step_fraction in (0.5, 0.5, 1):
            slopes.append(compute_derivative(state + step_fraction * step_size * slopes[-1]))
        state = state + step_size * np.average(slopes, axis=0, weights=[1, 2, 2, 1])
        positions.append(state[0])
    return np.column_stack(positions)


def _compute_rod_temperature(X: np.ndarray, cell_count: int) -> np.ndarray:
    """Solve -(k u')' = 1 with u = 0 at both ends, where log k = sum of x_j cos(j pi s) / j.

    Return u with the shape (rows, cell_count).
    """
    midpoints = np.linspace(0, 1, 2 * cell_count + 1)[1::2]
    modes = [np.cos(j * np.pi * midpoints) / j for j in range(1, X.shape[1] + 1)]
    resistance = np.exp(-X @ modes)
    # The heat flux is zero at the peak of u, whose position follows from u(1) = 0.
    peak_position = resistance @ midpoints / resistance.sum(axis=1)
    return (np.subtract.outer(peak_position, midpoints) * resistance / cell_count).cumsum(axis=1)


def _compute_front_profile(X: np.ndarray) -> np.ndarray:
    """Return a traveling logistic front at time 0.3, with the shape (rows, 200)."""
    amplitude, speed, start, width = X.T[..., None]
    return amplitude * expit((start + 0.3 * speed - np.linspace(0, 1, 200)) / width)


def _compute_ignition_delay(X: np.ndarray) -> np.ndarray:
    """Return the reciprocal of an Arrhenius reaction rate."""
    temperature, activation_energy, mixture, pressure = X.T
    gas_constant = 8.314
    arrhenius_factor = np.exp(-activation_energy / gas_constant / temperature)
    return 1 / (1e9 * pressure * np.sqrt(mixture) * arrhenius_factor)


def create_ridge_function(dimension: int, direction_count: int) -> Function:
    """Return a function of 1 or 2 orthogonal projections of all inputs, each of unit variance."""
    directions, _ = np.linalg.qr(np.random.default_rng(dimension).normal(size=(dimension, 2)))

    def evaluate(X: np.ndarray) -> np.ndarray:
        u, v = np.sqrt(3) * (X @ directions).T
        return np.tanh(u) + 0.3 * u**2 if direction_count == 1 else np.sin(u) + (u + 1) * v / 2

    name = f"ridge{direction_count}_d{dimension}"
    return Function(name, _create_inputs(dimension, -1, 1), evaluate)


def create_cusp_function() -> Function:
    """Return a non-smooth function of unit variance: 300 cusps in four of its six inputs."""
    rng = np.random.default_rng(0)
    centers, heights = rng.random((300, 4)), rng.normal(size=300)

    def evaluate_unscaled(X: np.ndarray) -> np.ndarray:
        chunks = np.array_split(X[:, :4], 100)
        return np.concatenate([np.exp(-10 * cdist(chunk, centers)) @ heights for chunk in chunks])

    std = evaluate_unscaled(rng.random((10_000, 6))).std()
    return Function("cusps", _create_inputs(6, 0, 1), lambda X: evaluate_unscaled(X) / std)


_OSCILLATOR_INPUTS = {
    "mass": (0.8, 1.2),
    "damping": (0.1, 0.6),
    "stiffness": (1, 3),
    "cubic_stiffness": (0, 1),
}

branin = Function("branin", {"x1": (-5, 10), "x2": (0, 15)}, _evaluate_branin)
hartmann3 = _create_hartmann(
    2 * [[3, 10, 30], [0.1, 10, 35]],
    [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
)
hartmann6 = _create_hartmann(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ],
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ],
)
duffing_ode = Function(
    "duffing_ode", _OSCILLATOR_INPUTS, lambda X: _integrate_duffing(X, 250)[:, -1]
)
cantilever = Function(
    "cantilever",
    {
        "width": (2, 4),
        "thickness": (2, 4),
        "modulus": (2.5e7, 3.3e7),
        "horizontal_load": (300, 700),
        "vertical_load": (800, 1200),
    },
    _compute_tip_displacement,
)
robot_arm = Function(
    "robot_arm",
    _create_inputs(4, 0, 1, "length") | _create_inputs(4, 0, 2 * np.pi, "angle"),
    _compute_arm_distance,
)
wing_weight = Function(
    "wing_weight",
    {
        "area": (150, 200),
        "fuel_weight": (220, 300),
        "aspect_ratio": (6, 10),
        "sweep": (-10, 10),
        "dynamic_pressure": (16, 45),
        "taper_ratio": (0.5, 1),
        "thickness_to_chord": (0.08, 0.18),
        "load_factor": (2.5, 6),
        "gross_weight": (1700, 2500),
        "paint_weight": (0.025, 0.08),
    },
    _compute_wing_weight,
)
heat_rod20 = Function(
    "heat_rod20", _create_inputs(20, -1, 1), lambda X: _compute_rod_temperature(X, 200).max(axis=1)
)
ignition_delay = Function(
    "ignition_delay",
    {
        "temperature": (600, 1200),
        "activation_energy": (1e5, 1.6e5),
        "mixture": (0.5, 2),
        "pressure": (1, 20),
    },
    _compute_ignition_delay,
)

heat_field = Function(
    "heat_field", _create_inputs(8, -1, 1), partial(_compute_rod_temperature, cell_count=2000)
)
duffing_series = Function(
    "duffing_series", _OSCILLATOR_INPUTS, partial(_integrate_duffing, step_count=500)
)
front_field = Function(
    "front_field",
    {"amplitude": (0.5, 2), "speed": (0.2, 1.5), "start": (0.1, 0.4), "width": (0.01, 0.05)},
    _compute_front_profile,
)

SMALL_DESIGN_FUNCTIONS = {
    function.name: function
    for function in [
        *(branin, hartmann3, duffing_ode, cantilever),
        *(hartmann6, robot_arm, wing_weight, heat_rod20),
    ]
}
