"""Compare Opticom's weights and the leave-one-out values with dense reference implementations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import slow
from sgct import AdaptiveCombinationRegressor, CombinationRegressor
from slow import BOUNDARIES, NO_PREPROCESSING, assert_close

# The methods that divide the weights by their sum: all but "auto".
NORMALIZED_METHODS = ["garcke", "least_squares", "error", "error_guarded"]
GRID_PARAMETERS = dict(boundary="linear", penalty="gradient", regularization=1e-3)

parametrize_boundary = pytest.mark.parametrize("boundary", BOUNDARIES)
parametrize_penalty = pytest.mark.parametrize("penalty", ["identity", "gradient"])
parametrize_method = pytest.mark.parametrize("method", NORMALIZED_METHODS)


def compute_unnormalized_weights(method, reference, X, y, regularization, sample_weight=None):
    """Return the weights of the grids of `reference` on (X, y), before division by their sum."""
    F = reference.predict_components(X)
    match method:
        case "garcke":
            penalty_matrix = regularization * reference.compute_gradient_products()
            return slow.solve_ridge(F, y, penalty_matrix, sample_weight)
        case "least_squares":
            return slow.solve_ridge(F, y, np.zeros(1), sample_weight)
        case _:
            grid_errors = slow.normalize_weights(sample_weight, len(y)) @ (F - y[:, None]) ** 2
            return reference.classical_coefficients / grid_errors


def compute_expected_weights(method, reference, X, y, regularization, sample_weight=None):
    """Return the weights that `method` gives the grids of `reference` on (X, y)."""
    weights = compute_unnormalized_weights(method, reference, X, y, regularization, sample_weight)
    weights /= weights.sum()
    if method == "error_guarded":
        F = reference.predict_components(X)
        row_weights = slow.normalize_weights(sample_weight, len(y))
        candidates = reference.classical_coefficients, weights
        return min(candidates, key=lambda candidate: row_weights @ (F @ candidate - y) ** 2)
    return weights


def get_grid_weights(model, level_vectors):
    """Return the weights of the grids of `model`, in the order of `level_vectors`."""
    coefficients = slow.get_coefficients_by_level(model)
    return np.array([coefficients[levels] for levels in level_vectors])


def assert_has_weights(model, reference, level_vectors, expected):
    """Assert that `model` is the sum of the grids of `reference` with the `expected` weights."""
    queries = slow.generate_queries(model.n_features_in_)
    assert_close(get_grid_weights(model, level_vectors), expected)
    assert_close(model.predict(queries), reference.predict_components(queries) @ expected)


def fit_model(X, y, level, opticom, sample_weight=None, opticom_regularization=None, **parameters):
    model = CombinationRegressor(
        level,
        opticom=opticom,
        opticom_regularization=opticom_regularization,
        **(NO_PREPROCESSING | GRID_PARAMETERS | parameters),
    )
    return model.fit(X, y, sample_weight)


def fit_model_and_reference(
    X, y, level, opticom, sample_weight=None, opticom_regularization=None, **parameters
):
    """Return the fitted estimator, the reference combination, and the latter's level vectors."""
    model = fit_model(X, y, level, opticom, sample_weight, opticom_regularization, **parameters)
    scheme = slow.build_regular_scheme(X.shape[1], level)
    parameters = GRID_PARAMETERS | parameters
    reference = slow.Combination(scheme, X, y, weights=sample_weight, **parameters)
    return model, reference, list(slow.compute_regular_coefficients(X.shape[1], level))


@parametrize_boundary
@parametrize_penalty
@parametrize_method
@pytest.mark.parametrize(("dimension_count", "level"), [(2, 4), (3, 3)])
def test_weights_on_uniform_knots(dimension_count, level, method, penalty, boundary):
    X, y = slow.generate_data(200, dimension_count)
    model, reference, level_vectors = fit_model_and_reference(
        X, y, level, method, penalty=penalty, boundary=boundary
    )
    expected = compute_expected_weights(method, reference, X, y, 1e-3)
    assert_has_weights(model, reference, level_vectors, expected)


@parametrize_boundary
@parametrize_penalty
@parametrize_method
def test_weights_on_nonuniform_knots(method, penalty, boundary):
    X, y = slow.generate_data(300, 2)
    parameters = dict(penalty=penalty, boundary=boundary, regularization=1e-3)
    model = AdaptiveCombinationRegressor(
        indicator="surplus",
        max_steps=4,
        early_stopping=False,
        opticom=method,
        **NO_PREPROCESSING,
        **parameters,
    ).fit(X, y)
    reference = slow.fit_surplus_steps(X, y, 4, **parameters)[-1]
    assert any(np.ptp(np.diff([0, *knots, 1])) > 0 for grid in reference.grids for knots in grid)
    expected = compute_expected_weights(method, reference, X, y, 1e-3)
    assert_has_weights(model, reference, reference.levels, expected)


@parametrize_method
@pytest.mark.parametrize("row_count", [200, 5_000])
def test_weights_with_sample_weights(row_count, method):
    X, y = slow.generate_data(row_count, 2)
    sample_weight = slow.generate_weights(row_count)
    model, reference, level_vectors = fit_model_and_reference(X, y, 3, method, sample_weight)
    expected = compute_expected_weights(method, reference, X, y, 1e-3, sample_weight)
    assert_has_weights(model, reference, level_vectors, expected)


@pytest.mark.parametrize("opticom_regularization", [0, 0.05])
def test_garcke_uses_opticom_regularization(opticom_regularization):
    X, y = slow.generate_data(200, 2)
    model, reference, level_vectors = fit_model_and_reference(
        X, y, 4, "garcke", opticom_regularization=opticom_regularization
    )
    expected = compute_expected_weights("garcke", reference, X, y, opticom_regularization)
    assert_has_weights(model, reference, level_vectors, expected)


def test_garcke_auto_regularization_outperforms_large_value():
    X, y = slow.generate_data(300, 2)
    test_data = slow.generate_data(1_000, 2, seed=1)
    tuned_model = fit_model(X, y, 4, "garcke", opticom_regularization="auto")
    underfitted_model = fit_model(X, y, 4, "garcke", opticom_regularization=1.0)
    assert tuned_model.score(*test_data) > max(underfitted_model.score(*test_data), 0.9)


def test_error_guarded_rejects_weights_that_increase_error():
    X, y = slow.generate_data(300, 2)
    classical_model, error_model, error_guarded_model = (
        fit_model(X, y, 4, method) for method in (None, "error", "error_guarded")
    )
    assert error_model.score(X, y) < classical_model.score(X, y)
    expected = classical_model.combination_coefficients_
    assert_close(error_guarded_model.combination_coefficients_, expected, tolerance=0)


def test_error_guarded_accepts_weights_that_decrease_error(rng):
    X, y = slow.generate_data(100, 3)
    X = (X[:, :1] + rng.normal(0, 0.02, X.shape)).clip(0, 1)
    classical_model, error_model, error_guarded_model = (
        fit_model(X, y, 3, method, boundary="zero") for method in (None, "error", "error_guarded")
    )
    assert error_model.score(X, y) > classical_model.score(X, y)
    expected = error_model.combination_coefficients_
    assert_close(error_guarded_model.combination_coefficients_, expected, tolerance=0)


@pytest.mark.parametrize("weight_sum", [0, 1e-13, 1e-6, -1e-3])
@pytest.mark.parametrize("method", ["least_squares", "garcke"])
def test_near_zero_weight_sum_falls_back_to_classical_coefficients(method, weight_sum):
    X, y = slow.generate_data(200, 2)
    model, reference, level_vectors = fit_model_and_reference(
        X, y, 3, None, opticom_regularization=0
    )
    target = reference.predict_components(X) @ [1, -1, 2, -2, weight_sum]
    unnormalized_weights = compute_unnormalized_weights(method, reference, X, target, 0)
    assert abs(unnormalized_weights.sum() - weight_sum) < 1e-9
    model.optimize_coefficients(X, target, method)
    assert_has_weights(model, reference, level_vectors, reference.classical_coefficients)


@pytest.mark.parametrize("method", [*NORMALIZED_METHODS, "auto"])
def test_zero_target_gives_zero_predictions(method):
    X, _ = slow.generate_data(50, 2)
    model = fit_model(X, np.zeros(50), 3, method)
    assert_close(model.predict(X), 0, tolerance=0)


@parametrize_boundary
@parametrize_method
@pytest.mark.parametrize(
    "sample_weight", [None, slow.generate_weights(80)], ids=["unweighted", "weighted"]
)
def test_optimize_coefficients_on_validation_data(sample_weight, method, boundary):
    # The weights that "error" computes in fit must not affect the result.
    model, reference, level_vectors = fit_model_and_reference(
        *slow.generate_data(200, 2), 4, "error", boundary=boundary
    )
    X, y = slow.generate_data(80, 2, seed=1)
    assert model.optimize_coefficients(X, y, method, sample_weight) is model
    expected = compute_expected_weights(method, reference, X, y, 1e-3, sample_weight)
    assert_has_weights(model, reference, level_vectors, expected)


def test_optimize_coefficients_with_multiple_targets():
    def generate_two_targets(row_count, seed):
        X, y = slow.generate_data(row_count, 2, seed)
        return X, np.column_stack([y, 10 * y**2])

    X, Y = generate_two_targets(200, 0)
    X_validation, Y_validation = generate_two_targets(80, 1)
    model = fit_model(X, Y, 3, None)
    model.optimize_coefficients(X_validation, Y_validation, "least_squares")
    scheme = slow.build_regular_scheme(2, 3)
    for target_index in range(2):
        reference = slow.Combination(scheme, X, Y[:, target_index], **GRID_PARAMETERS)
        expected_weights = compute_expected_weights(
            "least_squares", reference, X_validation, Y_validation[:, target_index], 0
        )
        expected = reference.predict_components(X) @ expected_weights
        assert_close(model.predict(X)[:, target_index], expected)
    with pytest.raises(ValueError, match="y must have 2 target"):
        model.optimize_coefficients(X_validation, Y_validation[:, 0])


@pytest.mark.parametrize("estimator_class", [CombinationRegressor, AdaptiveCombinationRegressor])
@pytest.mark.parametrize("method", ["auto", "least_squares", "garcke"])
def test_optimize_coefficients_with_default_parameters(estimator_class, method):
    """The defaults add feature transforms, an intercept and a trend; X and y are unscaled."""

    def generate_unscaled_data(row_count, seed):
        X, y = slow.generate_data(row_count, 2, seed)
        return np.exp(3 * X), 500 + 40 * y

    model = estimator_class().fit(*generate_unscaled_data(150, 0))
    model.optimize_coefficients(*generate_unscaled_data(600, 1), method)
    assert model.score(*generate_unscaled_data(1_000, 2)) > 0.95


def test_optimize_coefficients_rejects_unknown_method():
    X, y = slow.generate_data(50, 2)
    model = fit_model(X, y, 2, None)
    with pytest.raises(ValueError, match="method"):
        model.optimize_coefficients(X, y, "ridge")


def compute_loo_values(scheme, X, y, sample_weight, *, boundary, penalty, regularization):
    """Return the leave-one-out values, of shape (rows, grids), by refitting without each row."""
    row_weights = slow.normalize_weights(sample_weight, len(y))
    values = np.empty((len(y), len(scheme)))
    for grid_index, (grid, _) in enumerate(scheme):
        B = slow.build_design_matrix(grid, boundary, X)
        penalty_matrix = slow.build_penalty_matrix(grid, boundary, penalty)
        for row_index in range(len(y)):
            is_training = np.arange(len(y)) != row_index
            training_weights = row_weights[is_training]
            # solve_ridge normalizes the weights again. This keeps the penalty of the full fit.
            scaled_penalty = regularization / training_weights.sum() * penalty_matrix
            coefficients = slow.solve_ridge(
                B[is_training], y[is_training], scaled_penalty, training_weights
            )
            values[row_index, grid_index] = B[row_index] @ coefficients
    return values


@parametrize_boundary
@parametrize_penalty
@pytest.mark.parametrize(
    ("dimension_count", "level", "min_level", "sample_weight"),
    [(3, 3, 1, None), (2, 4, 1, slow.generate_weights(50)), (2, 4, 4, None)],
    ids=["sparse", "weighted", "several Cholesky blocks"],
)
def test_estimated_error_is_leave_one_out_error(
    dimension_count, level, min_level, sample_weight, penalty, boundary
):
    X, y = slow.generate_data(50, dimension_count, noise=0.3)
    parameters = dict(penalty=penalty, boundary=boundary)
    model = CombinationRegressor(
        level, min_level=min_level, opticom=None, **NO_PREPROCESSING, **parameters
    ).fit(X, y, sample_weight)
    scheme = slow.build_regular_scheme(dimension_count, level, min_level)
    loo_values = compute_loo_values(
        scheme, X, y, sample_weight, regularization=model.regularization_, **parameters
    )
    loo_predictions = loo_values @ [coefficient for _, coefficient in scheme]
    expected = np.average((loo_predictions - y) ** 2, weights=sample_weight)
    assert_allclose(slow.get_history_column(model, "estimated_error"), [expected], rtol=1e-9)


def assert_is_ridge_solution(weights, F, y):
    """Assert that `weights` solves (F'F/m + ridge * I) c = F'y/m for some positive ridge."""
    negative_gradient = F.T @ (y - F @ weights) / len(y)
    ridge = negative_gradient @ weights / (weights @ weights)
    assert ridge > 1e-6
    assert_close(negative_gradient, ridge * weights)


@parametrize_boundary
def test_auto_is_ridge_regression_on_leave_one_out_values(boundary):
    X, y = slow.generate_data(80, 2, noise=0.3)
    model, _, level_vectors = fit_model_and_reference(X, y, 4, "auto", boundary=boundary)
    parameters = GRID_PARAMETERS | dict(boundary=boundary)
    loo_values = compute_loo_values(slow.build_regular_scheme(2, 4), X, y, None, **parameters)
    assert_is_ridge_solution(get_grid_weights(model, level_vectors), loo_values, y)


def test_auto_on_validation_data_is_ridge_regression_on_predictions():
    model, reference, level_vectors = fit_model_and_reference(*slow.generate_data(200, 2), 4, None)
    X, y = slow.generate_data(80, 2, seed=1, noise=0.3)
    model.optimize_coefficients(X, y)
    actual = get_grid_weights(model, level_vectors)
    assert_is_ridge_solution(actual, reference.predict_components(X), y)
