"""Compare the regular combination technique with the dense reference and with known results."""

import numpy as np
import pytest

import slow
from sgct import CombinationRegressor
from slow import BOUNDARIES, NO_PREPROCESSING, assert_close

parametrize_boundary = pytest.mark.parametrize("boundary", BOUNDARIES)
parametrize_penalty = pytest.mark.parametrize("penalty", ["identity", "gradient"])


def create_model(level, **parameters):
    """Return an estimator with the classical coefficients, and by default no preprocessing."""
    return CombinationRegressor(level, opticom=None, **(NO_PREPROCESSING | parameters))


def assert_matches_reference(X, y, level, min_level=1, weights=None, **parameters):
    """Fit the estimator and the reference to (X, y), and compare their predictions."""
    model = create_model(level, min_level=min_level, **parameters).fit(X, y, weights)
    scheme = slow.build_regular_scheme(X.shape[1], level, min_level)
    reference = slow.Combination(scheme, X, y, weights=weights, **parameters)
    queries = slow.generate_queries(X.shape[1])
    assert_close(model.predict(queries), reference.predict(queries))


def test_level_three_scheme_in_two_dimensions():
    model = create_model(3, regularization=1e-3).fit(*slow.generate_data(30, 2))
    expected = {(3, 1): 1, (2, 2): 1, (1, 3): 1, (2, 1): -1, (1, 2): -1}
    assert slow.get_coefficients_by_level(model) == expected
    assert model.n_points_ == 7 + 9 + 7 + 3 + 3


@parametrize_boundary
@pytest.mark.parametrize("dimension_count", [1, 2, 3, 5])
@pytest.mark.parametrize(("level", "min_level"), [(1, 1), (2, 1), (5, 1), (2, 2), (3, 2)])
def test_scheme_matches_closed_formula(dimension_count, level, min_level, boundary):
    model = create_model(level, min_level=min_level, regularization=1e-3, boundary=boundary)
    model.fit(*slow.generate_data(30, dimension_count))
    expected = slow.compute_regular_coefficients(dimension_count, level, min_level)
    assert slow.get_coefficients_by_level(model) == expected
    assert len(model.levels_) == len(expected)
    expected_grids = map(slow.build_regular_grid, expected)
    assert model.n_points_ == sum(map(slow.count_points, expected_grids))


def test_min_level_equal_to_level_gives_full_grid():
    model = create_model(3, min_level=3, regularization=1e-3).fit(*slow.generate_data(30, 3))
    assert slow.get_coefficients_by_level(model) == {(3, 3, 3): 1}
    assert model.n_points_ == 7**3


def test_gradient_matrix_of_level_one_two_matches_exact_values():
    """sparseSpACE has 8/3 and -1/3 here: it takes the mass factor from the wrong dimension."""
    exact_matrix = 10 / 3 * np.eye(3) - 7 / 6 * (np.eye(3, k=1) + np.eye(3, k=-1))
    reference_matrix = slow.build_gradient_matrix(slow.build_regular_grid((1, 2)), "zero")
    assert_close(reference_matrix, exact_matrix, 1e-14)

    X, y = slow.generate_data(50, 2)
    queries = slow.generate_queries(2)

    def predict_component(levels, gradient_matrix):
        grid = slow.build_regular_grid(levels)
        B = slow.build_design_matrix(grid, "zero", X)
        coefficients = slow.solve_ridge(B, y, 0.1 * gradient_matrix)
        return slow.build_design_matrix(grid, "zero", queries) @ coefficients

    expected = predict_component((1, 2), exact_matrix) + predict_component((2, 1), exact_matrix)
    expected -= predict_component((1, 1), np.array([[8 / 3]]))
    model = create_model(2, regularization=0.1, penalty="gradient", boundary="zero").fit(X, y)
    assert_close(model.predict(queries), expected)


@parametrize_boundary
@parametrize_penalty
@pytest.mark.parametrize(
    ("dimension_count", "level", "min_level"),
    [(1, 1, 1), (1, 5, 1), (2, 5, 1), (2, 5, 3), (3, 4, 1), (3, 3, 2), (5, 3, 1), (4, 5, 1)],
)
def test_predictions_match_reference(dimension_count, level, min_level, penalty, boundary):
    X, y = slow.generate_data(300, dimension_count)
    parameters = dict(penalty=penalty, boundary=boundary, regularization=1e-3)
    assert_matches_reference(X, y, level, min_level, **parameters)


@pytest.mark.parametrize(
    ("dimension_count", "level", "penalty", "boundary"),
    [
        pytest.param(1, 9, "gradient", "linear", id="tridiagonal"),
        pytest.param(2, 5, "gradient", "zero", id="bandwidth 32"),
        pytest.param(5, 2, "gradient", "linear", id="bandwidth 121"),
        pytest.param(6, 2, "gradient", "zero", id="bandwidth 364"),
        pytest.param(7, 2, "identity", "linear", id="bandwidth 1093"),
    ],
)
def test_full_grid_with_many_cholesky_blocks(dimension_count, level, penalty, boundary):
    X, y = slow.generate_data(300, dimension_count)
    parameters = dict(penalty=penalty, boundary=boundary, regularization=0.01)
    assert_matches_reference(X, y, level, min_level=level, **parameters)


@parametrize_boundary
def test_rows_on_knots_and_boundary(boundary, rng):
    X, y = rng.integers(0, 9, (200, 2)) / 8, rng.normal(size=200)
    assert_matches_reference(X, y, 4, penalty="gradient", boundary=boundary, regularization=1e-3)


@parametrize_boundary
def test_zero_regularization_gives_least_squares_solution(boundary):
    X, y = slow.generate_data(500, 2)
    assert_matches_reference(X, y, 4, penalty="gradient", boundary=boundary, regularization=0)


@parametrize_boundary
@parametrize_penalty
@pytest.mark.parametrize("cause", ["few rows", "empty region", "duplicate columns"])
def test_singular_system_gives_minimum_norm_solution(cause, penalty, boundary):
    X, y = slow.generate_data(8 if cause == "few rows" else 600, 2)
    if cause == "empty region":
        X[:, 0] /= 2
    elif cause == "duplicate columns":
        X[:, 1] = X[:, 0]
    B = slow.build_design_matrix(slow.build_regular_grid((3, 3)), boundary, X)
    assert np.linalg.matrix_rank(B) < 49
    assert_matches_reference(X, y, 3, 3, penalty=penalty, boundary=boundary, regularization=0)


def test_multilinear_target_is_exact_if_every_grid_spans_it():
    def compute_target(X):
        return 1 + X[:, 0] - 2 * X[:, 1] + 3 * X.prod(axis=1)

    X, _ = slow.generate_data(500, 3)
    queries = slow.generate_queries(3)
    model = create_model(3, min_level=2, regularization=0).fit(X, compute_target(X))
    assert_close(model.predict(queries), compute_target(queries))


@parametrize_boundary
@parametrize_penalty
@pytest.mark.parametrize("row_count", [200, 5_000])
def test_sample_weights_match_reference(row_count, penalty, boundary):
    X, y = slow.generate_data(row_count, 3)
    parameters = dict(penalty=penalty, boundary=boundary, regularization=1e-3)
    assert_matches_reference(X, y, 3, weights=slow.generate_weights(row_count), **parameters)


@parametrize_boundary
def test_targets_are_fitted_independently(boundary):
    X, y = slow.generate_data(200, 2)
    targets = np.column_stack([y, 100 * np.sin(5 * X[:, 0]), np.zeros(200)])
    parameters = dict(penalty="gradient", boundary=boundary, regularization=1e-3)
    model = create_model(4, **parameters).fit(X, targets)
    queries = slow.generate_queries(2)
    for target, actual in zip(targets.T, model.predict(queries).T, strict=True):
        reference = slow.Combination(slow.build_regular_scheme(2, 4), X, target, **parameters)
        assert_close(actual, reference.predict(queries))
    assert model.n_points_ == [95] * 3


@parametrize_boundary
@pytest.mark.parametrize(("low", "high"), [(0, 1), (0.05, 0.8)])
def test_min_max_scaling_with_intercept(low, high, boundary):
    X, y = slow.generate_data(200, 2)
    X, y = X * [50, 0.01] - 7, y + 20
    weights = slow.generate_weights(200)
    parameters = dict(penalty="identity", boundary=boundary, regularization=1e-3)
    model = create_model(3, scaling=(low, high), fit_intercept=True, **parameters)
    model.fit(X, y, weights)

    X_scaled = low + (high - low) * (X - X.min(axis=0)) / np.ptp(X, axis=0)
    intercept = np.average(y, weights=weights)
    scheme = slow.build_regular_scheme(2, 3)
    reference = slow.Combination(scheme, X_scaled, y - intercept, weights=weights, **parameters)
    assert_close(model.predict(X), intercept + reference.predict(X_scaled))


def test_zero_boundary_predicts_zero_outside_unit_cube():
    model = create_model(3, regularization=1e-3, boundary="zero").fit(*slow.generate_data(100, 2))
    assert_close(model.predict([[-0.1, 0.5], [0.7, 1.2], [9, -9]]), 0, tolerance=0)


@pytest.mark.parametrize(
    ("extrapolation", "extrapolation_range"), [("constant", 0), ("auto", 0.5), ("linear", 9)]
)
def test_extrapolation_extends_outer_hats_linearly(extrapolation, extrapolation_range):
    X, y = slow.generate_data(200, 2)
    parameters = dict(penalty="gradient", boundary="linear", regularization=1e-3)
    model = create_model(3, extrapolation=extrapolation, **parameters).fit(X, y)
    reference = slow.Combination(slow.build_regular_scheme(2, 3), X, y, **parameters)
    queries = 6 * slow.generate_queries(2) - 2.5
    expected = reference.predict(queries.clip(-extrapolation_range, 1 + extrapolation_range))
    assert_close(model.predict(queries), expected)
