"""Compare the hierarchical normal equations and Lettrich's refinements with dense references.

A basis function is a tuple of one (level, index) pair per dimension, with zero-based indices.
"""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import eval_legendre

import slow
from sgct import SparseGridRegressor
from sgct._base.backend import ExecutionOptions, RowBatch
from sgct._base.basis import Axis, Basis
from sgct._base.transforms import FeatureTransform
from sgct._training.equations import assemble_normal_equations
from slow import BOUNDARIES, NO_PREPROCESSING, assert_close, get_history_column

HAT_BASES = {"zero": Basis.HAT_ZERO, "linear": Basis.HAT_LINEAR}
BASES = [*HAT_BASES.values(), Basis.PARABOLA, Basis.TENT, Basis.LEGENDRE]

parametrize_boundary = pytest.mark.parametrize("boundary", BOUNDARIES)
parametrize_refinement = pytest.mark.parametrize("refinement", ["local", "local_dimension"])
parametrize_basis = pytest.mark.parametrize("basis", BASES, ids=lambda basis: basis.name)


def evaluate_level(basis, level, u):
    """Return all 1-D functions of `basis` and `level` at `u`, of shape (len(u), functions)."""
    u = u[:, None]
    # t is the signed distance to each function's center, in half-widths of its support.
    if basis in HAT_BASES.values():
        t = 2**level * u - np.arange(1, 2**level, 2)
        if basis == Basis.HAT_LINEAR:
            t[:, 0], t[:, -1] = np.where(level > 1, [t[:, 0], -t[:, -1]], 0)
            t[:, 1:-1] = abs(t[:, 1:-1])
            return (1 - t).clip(0)
        return (1 - abs(t)).clip(0)
    if basis == Basis.LEGENDRE or level == 1:
        return eval_legendre(level, 2 * u - 1)
    t = 2 ** (level - 1) * u - np.arange(1, 2 ** (level - 1), 2)
    if basis == Basis.PARABOLA:
        return 1.5 * (1 - t**2 - 2 / 3) if level == 2 else (1 - t**2).clip(0)
    return 2 * (1 - abs(t)) - 1 if level == 2 else (1 - abs(t)).clip(0)


def list_subspaces(dimension_count, level):
    """Return the level vectors of the regular sparse grid of `level`."""
    all_levels = itertools.product(range(1, level + 1), repeat=dimension_count)
    return [levels for levels in all_levels if sum(levels) < level + dimension_count]


def build_sparse_grid_space(basis, X):
    """Return the terms and the design matrix of over 700 functions on the three columns of X."""
    min_level = 1 if basis in HAT_BASES.values() else 0
    grid_level = {Basis.PARABOLA: 9, Basis.TENT: 9, Basis.LEGENDRE: 16}.get(basis, 6)
    constant_level = None if basis == Basis.HAT_ZERO else min_level
    terms, blocks = [], []
    for levels in np.array(list_subspaces(3, grid_level)) - 1 + min_level:
        axis_levels = [(j, int(level)) for j, level in enumerate(levels) if level != constant_level]
        terms.append(tuple(Axis(j, basis, level) for j, level in axis_levels))
        factors = [evaluate_level(basis, level, X[:, j]) for j, level in axis_levels]
        blocks.append(slow.compute_rowwise_kronecker([np.ones((len(X), 1)), *factors]))
    return terms, np.hstack(blocks)


def assemble_actual_and_expected(basis, function_count, first_new, weights, first_float32=None):
    """Return the core's and the dense normal equations of `function_count` random functions.

    Each is a vector: the lower triangle of the Gram matrix from row `first_new` on, followed by
    the same rows of the right-hand side.
    """
    X, y = slow.generate_data(700, 3)
    X[:20] = np.round(8 * X[:20]) / 8  # rows that lie exactly on knots
    terms, B = build_sparse_grid_space(basis, X)
    positions = np.random.default_rng(0).choice(B.shape[1], function_count, replace=False)
    identity_transforms = [
        FeatureTransform(j, np.array([0.0, 1]), np.array([0.0, 1]), 0, 1, 0.5) for j in range(3)
    ]
    equations = assemble_normal_equations(
        identity_transforms,
        terms,
        positions,
        RowBatch(X, y, weights),
        ExecutionOptions(),
        first_new=first_new,
        first_float32=first_float32,
    )
    actual = np.append(equations.gram, equations.rhs)

    B = B[:, positions]
    weighted_transpose = B.T * (1 if weights is None else weights)
    gram, rhs = weighted_transpose @ B, weighted_transpose @ y
    gram_rows = [gram[i, : i + 1] for i in range(first_new, function_count)]
    return actual, np.concatenate([*gram_rows, rhs[first_new:]])


@parametrize_basis
@pytest.mark.parametrize(
    ("function_count", "first_new", "is_weighted"),
    [(1, 0, False), (50, 0, True), (50, 17, False), (50, 50, False), (600, 333, True)],
)
def test_normal_equations_match_reference(basis, function_count, first_new, is_weighted):
    weights = slow.generate_weights(700) if is_weighted else None
    actual, expected = assemble_actual_and_expected(basis, function_count, first_new, weights)
    assert_close(actual, expected)


@parametrize_basis
@pytest.mark.parametrize(("first_new", "first_float32"), [(0, 0), (10, 70), (90, 70)])
def test_normal_equations_in_single_precision(basis, first_new, first_float32):
    weights = slow.generate_weights(700)
    actual, expected = assemble_actual_and_expected(basis, 200, first_new, weights, first_float32)
    assert_close(actual, expected, 1e-6 * abs(expected).max())
    float64_count = sum(i + 1 for i in range(first_new, first_float32))
    assert_close(actual[:float64_count], expected[:float64_count])


def list_regular_functions(dimension_count, level):
    """Return the basis functions of the regular sparse grid of `level`."""

    def list_hats(hat_level):
        return [(hat_level, index) for index in range(2 ** (hat_level - 1))]

    return [
        function
        for levels in list_subspaces(dimension_count, level)
        for function in itertools.product(*map(list_hats, levels))
    ]


def build_design_matrix(functions, boundary, X):
    """Return the values of the hat `functions` at X, of shape (rows, functions)."""
    axis_levels = {(j, level) for function in functions for j, (level, _) in enumerate(function)}
    hat_values = {
        (j, level): evaluate_level(HAT_BASES[boundary], level, X[:, j]) for j, level in axis_levels
    }

    def evaluate_function(function):
        factors = [hat_values[j, level][:, index] for j, (level, index) in enumerate(function)]
        return np.prod(factors, axis=0)

    return np.column_stack([evaluate_function(function) for function in functions])


def get_children(function):
    return {
        (*function[:j], (level + 1, 2 * index + side), *function[j + 1 :])
        for j, (level, index) in enumerate(function)
        for side in (0, 1)
    }


def get_parents(function):
    return {
        (*function[:j], (level - 1, index // 2), *function[j + 1 :])
        for j, (level, index) in enumerate(function)
        if level > 1
    }


def collect_with_ancestors(function):
    """Return the set of `function` and all its ancestors."""
    return {function}.union(*map(collect_with_ancestors, get_parents(function)))


class ReferenceGrid:
    """A hierarchical grid with a dense design matrix. It starts as the regular grid of `level`."""

    def __init__(self, X, y, level, boundary, regularization, weights=None):
        self.X, self.y = X, y
        self.boundary = boundary
        self.regularization = regularization
        self.weights = slow.normalize_weights(weights, len(y))
        self.functions = []
        self.point_counts, self.training_errors = [], []  # one entry per step
        self.add_functions(list_regular_functions(X.shape[1], level))

    def add_functions(self, functions):
        """Add `functions` to the basis, refit, and record the step."""
        self.functions = sorted({*self.functions, *functions})
        self.B = build_design_matrix(self.functions, self.boundary, self.X)
        penalty_matrix = self.regularization * np.eye(len(self.functions))
        self.coefficients = slow.solve_ridge(self.B, self.y, penalty_matrix, self.weights)
        self.residuals = self.y - self.B @ self.coefficients
        self.point_counts.append(len(self.functions))
        self.training_errors.append(self.weights @ self.residuals**2)

    def refine_local(self, refine_count):
        """Add the children of the `refine_count` functions of largest error, with ancestors."""
        existing = set(self.functions)
        errors = abs(self.coefficients) * ((self.weights * self.residuals**2) @ self.B)
        ranked = [self.functions[index] for index in np.argsort(-errors)]
        refinable = [function for function in ranked if get_children(function) - existing]
        children = set().union(*map(get_children, refinable[:refine_count]))
        self.add_functions(set().union(*map(collect_with_ancestors, children)))

    def refine_local_dimension(self, refine_count):
        """Add the `refine_count` admissible children of largest |sum(value * residual)|."""
        existing = set(self.functions)
        children = set().union(*map(get_children, existing)) - existing
        candidates = sorted(child for child in children if get_parents(child) <= existing)
        B = build_design_matrix(candidates, self.boundary, self.X)
        has_enough_rows = np.count_nonzero(B, axis=0) >= self.X.shape[1]
        ranking = np.argsort(-abs((self.weights * self.residuals) @ B))
        ranked = [candidates[index] for index in ranking if has_enough_rows[index]]
        self.add_functions(ranked[:refine_count])

    def predict(self, X):
        return build_design_matrix(self.functions, self.boundary, X) @ self.coefficients


def assert_matches_reference(model, reference):
    """Compare the history, size and predictions of `model` with those of a `ReferenceGrid`."""
    assert get_history_column(model, "points").tolist() == reference.point_counts
    assert model.n_points_ == reference.point_counts[-1]
    assert_close(get_history_column(model, "training_error"), reference.training_errors)
    queries = slow.generate_queries(reference.X.shape[1])
    assert_close(model.predict(queries), reference.predict(queries))


def create_model(**parameters):
    """Return an estimator that by default has a fixed regularization and no early stopping."""
    defaults = NO_PREPROCESSING | dict(regularization=1e-3, early_stopping=False)
    return SparseGridRegressor(**(defaults | parameters))


@parametrize_boundary
@pytest.mark.parametrize(
    ("dimension_count", "level", "expected_point_count"),
    [(1, 1, 1), (1, 5, 31), (2, 3, 17), (3, 4, 111), (5, 3, 71), (2, 7, 769)],
)
def test_regular_grid_matches_reference(dimension_count, level, expected_point_count, boundary):
    X, y = slow.generate_data(400, dimension_count)
    model = create_model(level=level, refinement=None, boundary=boundary).fit(X, y)
    assert model.n_points_ == expected_point_count
    assert_matches_reference(model, ReferenceGrid(X, y, level, boundary, 1e-3))


@parametrize_boundary
@pytest.mark.parametrize("row_count", [200, 5_000])
def test_regular_grid_with_sample_weights(row_count, boundary):
    X, y = slow.generate_data(row_count, 3)
    weights = slow.generate_weights(row_count)
    model = create_model(level=3, refinement=None, boundary=boundary).fit(X, y, weights)
    assert_matches_reference(model, ReferenceGrid(X, y, 3, boundary, 1e-3, weights))


@parametrize_boundary
@pytest.mark.parametrize("row_count", [8, 500], ids=["singular", "nonsingular"])
def test_zero_regularization_gives_least_squares_solution(row_count, boundary):
    X, y = slow.generate_data(row_count, 2)
    model = create_model(level=3, refinement=None, boundary=boundary, regularization=0).fit(X, y)
    assert_matches_reference(model, ReferenceGrid(X, y, 3, boundary, 0))


@parametrize_boundary
@parametrize_refinement
@pytest.mark.parametrize(
    ("dimension_count", "level", "refine_count", "weights"),
    [(1, 2, 1, None), (2, 1, 3, None), (4, 2, 5, None), (3, 2, 4, slow.generate_weights(400))],
    ids=["1-D", "2-D from one point", "4-D", "3-D weighted"],
)
def test_refinement_matches_reference(
    dimension_count, level, refine_count, weights, refinement, boundary
):
    X, y = slow.generate_data(400, dimension_count)
    model = create_model(
        level=level,
        refinement=refinement,
        refine_count=refine_count,
        max_steps=5,
        boundary=boundary,
    ).fit(X, y, weights)
    reference = ReferenceGrid(X, y, level, boundary, 1e-3, weights)
    refine = reference.refine_local if refinement == "local" else reference.refine_local_dimension
    for _ in range(5):
        refine(refine_count)
    assert_matches_reference(model, reference)


@parametrize_boundary
def test_local_dimension_stops_when_no_child_has_enough_rows(boundary):
    X, y = slow.generate_data(20, 3)
    model = create_model(refine_count=1_000, max_steps=50, boundary=boundary).fit(X, y)
    reference = ReferenceGrid(X, y, 2, boundary, 1e-3)
    for _ in model.history_[1:]:
        reference.refine_local_dimension(1_000)
    assert_matches_reference(model, reference)
    reference.refine_local_dimension(1_000)
    assert reference.point_counts[-1] == model.n_points_


def test_defaults_are_level_two_and_twenty_local_dimension_points():
    X, y = slow.generate_data(400, 5)
    reference = ReferenceGrid(X, y, 2, "linear", 1e-3)
    reference.refine_local_dimension(20)
    assert_matches_reference(create_model(max_steps=1).fit(X, y), reference)


@parametrize_refinement
@pytest.mark.parametrize("max_points", [1, 2, 6, 7, 8, 30, 101])
def test_grid_grows_to_exactly_max_points(refinement, max_points):
    X, y = slow.generate_data(300, 3)
    model = create_model(refinement=refinement, max_points=max_points).fit(X, y)
    assert model.n_points_ == get_history_column(model, "points").max() == max_points


@parametrize_refinement
@pytest.mark.parametrize("max_steps", [0, 1, 3])
def test_max_steps_limits_refinement_count(refinement, max_steps):
    X, y = slow.generate_data(300, 2)
    model = create_model(refinement=refinement, max_steps=max_steps).fit(X, y)
    assert len(model.history_) == max_steps + 1


@pytest.mark.parametrize(
    ("parameters", "expected_parameter_name"),
    [(dict(level=3, max_points=30), "max_points"), (dict(level=12), "level")],
)
def test_rejects_oversized_initial_grid(parameters, expected_parameter_name):
    with pytest.raises(ValueError, match=expected_parameter_name):
        create_model(**parameters).fit(*slow.generate_data(50, 3))


@parametrize_refinement
def test_early_stopping_selects_step_of_lowest_estimated_error(refinement):
    X, y = slow.generate_data(300, 2, noise=0.3)
    parameters = dict(refinement=refinement, refine_count=5, regularization=1e-5)
    model = create_model(early_stopping=True, max_steps=40, **parameters).fit(X, y)
    estimated_errors = get_history_column(model, "estimated_error")
    selected_index = get_history_column(model, "points").tolist().index(model.n_points_)
    assert 0 < selected_index < len(estimated_errors) - 1 < 40
    assert estimated_errors[selected_index] <= 1.002 * estimated_errors.min()
    expected = create_model(max_steps=selected_index, **parameters).fit(X, y).predict(X)
    assert_close(model.predict(X), expected)


def test_auto_regularization_increases_with_noise_and_is_used_in_fit():
    regularizations = []
    for noise in (0.01, 1):
        X, y = slow.generate_data(400, 2, noise=noise)
        model = create_model(level=5, refinement=None, regularization="auto").fit(X, y)
        reference = ReferenceGrid(X, y, 5, "linear", model.regularization_)
        assert_allclose(model.predict(X), y - reference.residuals, atol=1e-7)
        regularizations.append(model.regularization_)
    assert regularizations[0] < regularizations[1]
