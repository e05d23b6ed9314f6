"""Compare the posterior, prior update and candidates of `AdaptiveBasisSolver` with dense NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from sgct._base.backend import ExecutionOptions, RowBatch, core
from sgct._base.basis import Axis, Basis
from sgct._base.transforms import FeatureTransform
from sgct._model.expansion import Expansion

OPTIONS = ExecutionOptions()
TRANSFORMS = [
    FeatureTransform(column, np.array([0.0, 1.0]), np.array([0.0, 1.0]), 0, 1, 0.5)
    for column in range(3)
]
BASES = [Basis.PARABOLA, Basis.TENT, Basis.LEGENDRE]


@pytest.fixture
def rows(data, rng):
    """Return `data` as a `RowBatch` with a standardized target and random weights of mean 1."""
    X, y = data
    weights = rng.uniform(0.5, 1.5, len(y))
    return RowBatch(X, (y - y.mean()) / y.std(), weights / weights.mean())


def create_solver(basis, rows, step_count=0):
    """Return a solver with `basis` in all three dimensions, after `step_count` refinement steps."""
    solver = core.AdaptiveBasisSolver(
        TRANSFORMS, [(basis, 8, 0)] * 3, np.zeros(3), 3, 140, rows, OPTIONS
    )
    solver.set_row_count(len(rows.X))
    for _ in range(step_count):
        solver.solve(True, OPTIONS)
        solver.add_children(15, 200, 0.0, OPTIONS)
    return solver


def to_term(axes):
    """Convert the core's (transform index, basis, level) tuples to a tuple of `Axis`."""
    return tuple(Axis(index, Basis(basis), level) for index, basis, level in axes)


def compute_design_matrix(terms, positions, X):
    """Return the (rows, functions) design matrix, with one `Expansion.predict` call per column."""
    terms = list(map(to_term, terms))
    basis_functions = (
        Expansion(TRANSFORMS, terms, np.array([position]), np.ones(1)) for position in positions
    )
    return np.column_stack([function.predict(X, OPTIONS) for function in basis_functions])


def compute_covariance(solver, rows):
    """Return the (rows, rows) marginal covariance of the targets under the solver's prior."""
    design = compute_design_matrix(solver.get_terms(), solver.get_positions(), rows.X)
    prior_variances = solver.noise_variance / solver.get_ridges()
    return (design * prior_variances) @ design.T + np.diag(solver.noise_variance / rows.weights)


def compute_log_evidence(covariance, rows):
    return multivariate_normal(cov=covariance).logpdf(rows.targets)


def compute_evidence_gain(variance, sparsity, quality):
    """Return the increase in log evidence from adding a basis function of prior `variance`.

    For the function's values phi and the current covariance C, the sparsity factor is
    phi' C^-1 phi and the quality factor is phi' C^-1 y.
    """
    fit_gain = quality * quality * variance / (1 + sparsity * variance)
    return (fit_gain - np.log1p(sparsity * variance)) / 2


@pytest.mark.parametrize("basis", BASES)
def test_posterior_matches_dense_reference(basis, rows):
    solver = create_solver(basis, rows, step_count=2)
    design = compute_design_matrix(solver.get_terms(), solver.get_positions(), rows.X)
    ridges = solver.get_ridges()
    inverse = np.linalg.inv(design.T * rows.weights @ design + np.diag(ridges))
    samples = solver.sample_errors(np.eye(solver.size), OPTIONS)
    assert_allclose(samples.T @ samples, solver.noise_variance * inverse, atol=1e-10)

    solver.solve(True, OPTIONS)
    posterior_mean = inverse @ design.T @ (rows.weights * rows.targets)
    degrees_of_freedom = 1 - ridges * inverse.diagonal()
    squared_error = rows.weights @ (rows.targets - design @ posterior_mean) ** 2
    assert_allclose(solver.get_coefficients(), posterior_mean, atol=1e-9)
    assert_allclose(solver.compute_degrees_of_freedom(), degrees_of_freedom, atol=1e-9)
    expected_noise_variance = squared_error / (len(design) - degrees_of_freedom.sum())
    assert solver.noise_variance == pytest.approx(expected_noise_variance)


@pytest.mark.parametrize("basis", BASES)
def test_prior_updates_increase_evidence_and_converge(basis, rows):
    solver = create_solver(basis, rows, step_count=1)
    log_evidences = []
    for _ in range(12):
        log_evidences.append(compute_log_evidence(compute_covariance(solver, rows), rows))
        solver.solve(True, OPTIONS)
    increments = np.diff(log_evidences)
    assert increments[0] > 1
    assert increments.min() > -0.3, "the hyperprior may reduce the log evidence only slightly"
    assert abs(increments[-1]) < 0.05


def test_newton_steps_match_dense_hessian(rows):
    """Each Legendre subspace has one function. The constants are the core's hyperparameters."""
    solver = create_solver(Basis.LEGENDRE, rows)
    initial_weights = solver.get_prior_weights()
    weight_count = len(initial_weights)
    weight_precisions = np.array([0.1, 0.5, 0.5, 1, *[1, 1, 3] * 3])
    solver.solve(True, OPTIONS)
    axes = [axis for (axis,) in solver.get_terms()[1:]]
    squared_coefficients = solver.get_coefficients()[1:] ** 2
    degrees_of_freedom = solver.compute_degrees_of_freedom()[1:]

    # The log prior variances are linear in 4 shared features and 3 features per dimension.
    features = np.zeros((len(axes), weight_count))
    parent_matrix = np.zeros((len(axes), len(axes)))
    for index, (dimension, basis, level) in enumerate(axes):
        level_features = [1, level >= 2, max(level - 2, 0)]
        features[index, :4] = [1, *level_features]
        features[index, 4 + 3 * dimension : 7 + 3 * dimension] = level_features
        parent_matrix[index] = [axis == (dimension, basis, level - 1) for axis in axes]

    # The parameters are the feature weights, followed by one log variance shift per subspace.
    jacobian = np.hstack([features, np.eye(len(axes))])
    precisions = np.append(weight_precisions, np.full(len(axes), 2.0))
    parameters = np.append(initial_weights, np.zeros(len(axes)))
    for _ in range(4):
        normalized_squares = squared_coefficients / np.exp(jacobian @ parameters)
        means = np.append(initial_weights, 0.7 * parent_matrix @ parameters[weight_count:])
        gradient = jacobian.T @ (degrees_of_freedom - normalized_squares) / 2
        gradient += precisions * (parameters - means)
        hessian = jacobian.T * (degrees_of_freedom + normalized_squares) / 4 @ jacobian
        hessian += np.diag(precisions)
        parameters -= np.linalg.solve(hessian, gradient)

    expected_weights = parameters[:weight_count]
    assert np.abs(expected_weights - initial_weights).max() > 0.3
    assert_allclose(solver.get_prior_weights(), expected_weights, atol=1e-10)
    prior_variances = solver.noise_variance / solver.get_ridges()
    assert_allclose(prior_variances[1:], np.exp(jacobian @ parameters), rtol=1e-9)


@pytest.mark.parametrize("basis", BASES)
def test_candidate_scores_match_evidence_gain(basis, rows):
    solver = create_solver(basis, rows)
    solver.solve(True, OPTIONS)
    solver.solve(False, OPTIONS)
    covariance = compute_covariance(solver, rows)
    log_evidence = compute_log_evidence(covariance, rows)
    precision = np.linalg.inv(covariance)
    candidates = solver.find_children(200, 0.0, OPTIONS)
    assert len(candidates) >= 3

    exact_gains = []
    for axes, index, variance, orthogonal_fraction, score in candidates[:20]:
        values = compute_design_matrix([axes], [index], rows.X)[:, 0]
        quality = values @ precision @ rows.targets
        sparsity = values @ precision @ values
        updated_covariance = covariance + variance * np.outer(values, values)
        exact_gains.append(compute_log_evidence(updated_covariance, rows) - log_evidence)
        gain = compute_evidence_gain(variance, sparsity, quality)
        assert gain == pytest.approx(exact_gains[-1], abs=1e-6)

        # The core computes the quality exactly, but estimates the sparsity.
        sparsity = orthogonal_fraction * (rows.weights @ values**2) / solver.noise_variance
        penalized_gains = [
            compute_evidence_gain(factor * variance, sparsity, quality) - np.log(factor) ** 2 / 1.96
            for factor in (1, 3, 10, 50)
        ]
        signal_to_noise = sparsity * variance
        prior_gain = np.log1p(signal_to_noise) * signal_to_noise / (1 + signal_to_noise)
        assert score == pytest.approx(max(0, *penalized_gains) + prior_gain / 4, rel=1e-6)
    assert max(exact_gains[:5]) == max(exact_gains)
