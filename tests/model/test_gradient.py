"""Compare `gradient` with central differences of `predict`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sgct import SparseGridRegressor
from sgct._base.backend import ExecutionOptions
from sgct._base.basis import Axis, Basis, compute_term_offsets
from sgct._base.transforms import FeatureTransform
from sgct._model.combination import Combination
from sgct._model.expansion import Expansion
from sgct._model.lattice import LatticeEnsemble
from sgct._model.node import find_node, replace_node
from sgct._model.projection import ProjectedModel

STEP_SIZE = 1e-5


def assert_matches_central_difference(derivative, predict_shifted, step_size=STEP_SIZE):
    """Compare `derivative`, of shape (rows,), with central differences of `predict_shifted`.

    `predict_shifted(h)` returns the predictions after adding h to one column. A row whose
    differences at two step sizes disagree is near a kink and is excluded; under 10% may be.
    """
    expected, full_step_difference = (
        (predict_shifted(h) - predict_shifted(-h)) / (2 * h) for h in (step_size / 2, step_size)
    )
    rounding_error = 1e-13 * np.abs(predict_shifted(0)).max() / step_size
    tolerance = 1e-6 * np.abs(expected) + rounding_error
    is_smooth = np.abs(expected - full_step_difference) <= tolerance
    assert is_smooth.mean() > 0.9
    assert np.all(np.abs(derivative - expected)[is_smooth] <= tolerance[is_smooth])


def assert_gradient_is_correct(model, X):
    """Assert that `model.gradient(X)` is nonzero and matches central differences in each column."""
    gradient = model.gradient(X)
    assert gradient.any()
    for column, direction in enumerate(np.eye(X.shape[1])):
        assert_matches_central_difference(
            gradient[:, column], lambda h, direction=direction: model.predict(X + h * direction)
        )


@pytest.fixture(scope="module")
def skewed_data(data):
    """Return `data` with skewed columns, so that the feature transforms are nonlinear."""
    return data[0] ** [1, 3, 0.4], data[1]


@pytest.fixture(scope="module")
def X_test():
    """Return rows inside the unit cube, slightly outside it, and beyond the extrapolation range."""
    rng = np.random.default_rng(4)
    return np.vstack([rng.uniform(-margin, 1 + margin, (150, 3)) for margin in (0, 0.3, 1)])


@pytest.mark.parametrize("basis", list(Basis)[1:-1])
def test_expansion_jacobian_for_each_basis(basis, X_test, rng):
    x, u = np.array([0, 0.3, 1]), np.array([0, 0.6, 1])
    transforms = [FeatureTransform(column, x, u, -0.4, 1.4, 0.5) for column in (0, 1, 2, 0)]

    def create_axis(transform_index, level):
        if basis in (Basis.NODAL_ZERO, Basis.NODAL_LINEAR):
            knots = tuple(np.sort(rng.uniform(0.1, 0.9, 2 * level - 1)))
            return Axis(transform_index, basis, knots=knots)
        return Axis(transform_index, basis, level + (basis == Basis.HAT_LINEAR))

    terms = [
        (),
        *[(create_axis(level % 3, level),) for level in range(1, 7)],
        (create_axis(0, 2), create_axis(1, 3)),
        (create_axis(0, 2), create_axis(1, 1), create_axis(2, 4)),
        (create_axis(0, 1), create_axis(3, 2)),
    ]
    coefficients = rng.normal(size=compute_term_offsets(terms)[-1])
    expansion = Expansion.from_dense(transforms, terms, coefficients)
    options = ExecutionOptions()
    values, jacobian = expansion.predict_with_jacobian(X_test, options)
    assert_allclose(values, expansion.predict(X_test, options), atol=1e-10)
    for column, direction in enumerate(np.eye(3)):
        assert_matches_central_difference(
            jacobian[:, column],
            lambda h, direction=direction: expansion.predict(X_test + h * direction, options),
        )


@pytest.mark.parametrize("extrapolation", ["auto", "constant", "linear"])
@pytest.mark.parametrize("scaling", ["auto", (0.05, 0.95), None])
@pytest.mark.parametrize("boundary", ["linear", "zero"])
def test_gradient_of_untuned_model(
    fixed_estimator, skewed_data, X_test, boundary, scaling, extrapolation
):
    model = fixed_estimator(boundary=boundary, scaling=scaling, extrapolation=extrapolation)
    assert_gradient_is_correct(model.fit(*skewed_data), X_test)


@pytest.mark.parametrize("extrapolation", ["auto", "constant", "linear"])
def test_gradient_of_tuned_model(estimator, skewed_data, X_test, extrapolation):
    assert_gradient_is_correct(estimator(extrapolation=extrapolation).fit(*skewed_data), X_test)


@pytest.mark.parametrize("sign", [1, -1])
def test_gradient_with_active_range_limiter(estimator, skewed_data, X_test, sign):
    model = estimator().fit(*skewed_data)
    response = model.state_.predictor
    # Scaling the expansion moves many raw predictions outside the range of the targets.
    latent = response.unlimited_latent
    expansion = latent.expansion if isinstance(latent, Combination) else latent
    scaled = expansion.scale(sign * 3.0)
    model.state_ = replace(model.state_, predictor=replace(response, latent=scaled))
    unlimited_predictions = model.predict(X_test)
    model.state_ = replace(model.state_, predictor=replace_node(response, latent, scaled))
    assert np.mean(model.predict(X_test) != unlimited_predictions) > 0.25
    assert_gradient_is_correct(model, X_test)


@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson", "gamma"])
def test_gradient_with_non_default_loss(skewed_data, X_test, loss):
    X, y = skewed_data
    assert_gradient_is_correct(SparseGridRegressor(loss=loss).fit(X, np.exp(y)), X_test)


def test_gradient_with_log_transformed_features_and_target(rng):
    X = rng.uniform(1, 2, (160, 3))
    X_train = X[:60]
    y_train = X_train ** [3.5, -2.5, 1.5] @ [1, 0, 0] / X_train[:, 1] ** 2.5
    model = SparseGridRegressor().fit(X_train, y_train)
    transforms = find_node(model.state_.predictor, Expansion).transforms
    assert any(transform.logarithmic for transform in transforms)
    assert_gradient_is_correct(model, X[60:])


def test_gradient_with_projection_and_lattices(rng):
    X = rng.random((3_200, 4))
    y = np.sin(4 * X.sum(axis=1)) + (np.sin(20 * X[:, 0]) * np.sin(20 * X[:, 1]) > 0)
    model = SparseGridRegressor().fit(X[200:], y[200:])
    assert find_node(model.state_.predictor, ProjectedModel)
    assert find_node(model.state_.predictor, LatticeEnsemble)
    gradient = model.gradient(X[:200])
    for column, direction in enumerate(np.eye(4)):
        assert_matches_central_difference(
            gradient[:, column],
            lambda h, direction=direction: model.predict(X[:200] + h * direction),
            step_size=1e-7,
        )


def test_gradient_with_categories_missing_values_and_timedeltas(estimator, data):
    X, y = data
    rng = np.random.default_rng(5)
    categories = rng.choice(["a", "b", None], len(X))
    frame = pd.DataFrame(
        {
            "category": categories,
            "size": np.where(rng.random(len(X)) < 0.2, np.nan, X[:, 0]),
            "duration": pd.to_timedelta(X[:, 1] * 1e5, unit="s"),
        }
    )
    model = estimator().fit(frame, y * (1 + (categories == "b")))
    # Move the rows off the kinks at each column's minimum, maximum and transform quantiles.
    frame = frame.assign(size=frame["size"] * 0.99 + 0.003, duration=frame["duration"] * 0.99)
    gradient = model.gradient(frame)
    assert not gradient[:, 0].any()
    assert not gradient[frame["size"].isna(), 1].any()
    assert gradient[:, 1:].any(axis=0).all()
    assert_matches_central_difference(
        gradient[:, 1], lambda h: model.predict(frame.assign(size=frame["size"] + h))
    )
    assert_matches_central_difference(
        gradient[:, 2],
        lambda h: model.predict(frame.assign(duration=frame["duration"] + pd.Timedelta(seconds=h))),
        step_size=1,
    )


def test_gradient_scales_with_units_of_features_and_targets(fixed_estimator, data, queries):
    X, y = data
    column_scales = np.array([1e-6, 1, 1e6])
    unscaled_gradient = fixed_estimator().fit(X, y).gradient(queries)
    model = fixed_estimator().fit(X * column_scales, np.column_stack([y, -50 * y]))
    expected = (unscaled_gradient / column_scales)[..., None] * [1, -50]
    assert_allclose(model.gradient(queries * column_scales), expected, rtol=1e-6)


@pytest.mark.parametrize("boundary", ["linear", "zero"])
@pytest.mark.parametrize("knot", [0, 0.25, 0.5, 1])
def test_gradient_at_knot_is_right_derivative_except_at_upper_bound(data, boundary, knot):
    model = SparseGridRegressor(
        3, refinement=None, regularization=1e-3, scaling=None, extrapolation="constant"
    )
    model.set_params(boundary=boundary).fit(*data)
    stencil = [[knot + h, 0.4, 0.6] for h in (-STEP_SIZE, 0, STEP_SIZE)]
    left_derivative, right_derivative = np.diff(model.predict(stencil) / STEP_SIZE)
    assert abs(right_derivative - left_derivative) > 1e-3
    expected = left_derivative if knot == 1 else right_derivative
    assert model.gradient([[knot, 0.4, 0.6]])[0, 0] == pytest.approx(expected, abs=1e-6)
