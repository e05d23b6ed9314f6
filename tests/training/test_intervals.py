"""Test predictive standard deviations and prediction intervals on data with known noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from sgct import SparseGridRegressor

PARAMETERS_BY_METHOD = {
    "self_tuning": dict(max_points=200),
    "local_refinement": dict(refinement="local_dimension", max_points=100),
    "regular_grid": dict(level=4, regularization=1e-6, refinement=None),
}
ROW_COUNT = 10_000  # About 1,500 of these are validation rows, which calibrate the intervals.


def generate_data(
    row_count,
    seed,
    compute_noise_scale=lambda X: 0.2,
    sample_noise=np.random.Generator.standard_normal,
):
    """Return a uniform X of shape (rows, 2), and y, a smooth function of X plus noise.

    The noise is `compute_noise_scale(X) * sample_noise(rng, row_count)`.
    """
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 2))
    noise = compute_noise_scale(X) * sample_noise(rng, row_count)
    return X, np.sin(4 * X[:, 0]) + X[:, 0] * X[:, 1] + noise


def compute_heteroscedastic_std(X):
    """Return a noise standard deviation that grows from 0.05 to 0.5 with column 1."""
    return 0.05 + 0.45 * X[:, 1]


def is_covered(intervals, y):
    """Return whether each value of y lies in its row of `intervals`, of shape (rows, 2)."""
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


def compute_interval_widths(model, X, coverage=0.9):
    lower, upper = model.predict_interval(X, coverage).T
    return upper - lower


@pytest.fixture(scope="module", params=PARAMETERS_BY_METHOD)
def parameters(request):
    return PARAMETERS_BY_METHOD[request.param]


@pytest.fixture(scope="module")
def homoscedastic_model(parameters):
    """Return a model fitted to data with normal noise of standard deviation 0.2."""
    return SparseGridRegressor(**parameters).fit(*generate_data(ROW_COUNT, 0))


@pytest.fixture(scope="module")
def heteroscedastic_model(parameters):
    X, y = generate_data(ROW_COUNT, 0, compute_heteroscedastic_std)
    return SparseGridRegressor(**parameters).fit(X, y)


@pytest.mark.parametrize("coverage", [0.1, 0.5, 0.8, 0.9, 0.99])
def test_empirical_coverage_matches_nominal_coverage(homoscedastic_model, coverage):
    X, y = generate_data(20_000, 1)
    actual = is_covered(homoscedastic_model.predict_interval(X, coverage), y).mean()
    standard_error = np.sqrt(coverage * (1 - coverage) / 1_400)
    assert abs(actual - coverage) < 3 * standard_error


def test_std_matches_homoscedastic_noise(homoscedastic_model):
    X, _ = generate_data(1_000, 1)
    mean, std = homoscedastic_model.predict(X, return_std=True)
    assert_array_equal(mean, homoscedastic_model.predict(X))
    assert std.shape == (1_000,)
    assert_allclose(std.mean(), 0.2, rtol=0.06)
    assert_allclose(std, 0.2, rtol=0.25)


def test_intervals_are_nested_and_approximately_centered(homoscedastic_model):
    model = homoscedastic_model
    X, _ = generate_data(100, 1)
    assert_array_equal(model.predict_interval(X), model.predict_interval(X, 0.9))
    assert_allclose(model.predict_interval(X).mean(axis=1), model.predict(X), atol=0.03)
    widths = [
        compute_interval_widths(model, X, coverage)
        for coverage in (1e-6, 0.5, 0.9, 0.999, 0.9999, 1 - 1e-12)
    ]
    assert np.isfinite(widths).all()
    assert (np.diff(widths, axis=0, prepend=0) > 0).all()


def test_heteroscedastic_noise_is_covered_in_each_tercile(heteroscedastic_model):
    X, y = generate_data(30_000, 1, compute_heteroscedastic_std)
    is_inside = is_covered(heteroscedastic_model.predict_interval(X), y)
    tercile_indices = (3 * X[:, 1]).astype(int)
    coverages = [is_inside[tercile_indices == index].mean() for index in range(3)]
    assert_allclose(coverages, 0.9, rtol=0, atol=0.05)


def test_std_matches_heteroscedastic_noise(heteroscedastic_model):
    X, _ = generate_data(1_000, 1)
    ratios = heteroscedastic_model.predict(X, return_std=True)[1] / compute_heteroscedastic_std(X)
    assert_allclose(np.quantile(ratios, [0.05, 0.95]), 1, atol=0.2)


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_are_calibrated_for_heavy_tailed_noise(coverage):
    def sample_noise(rng, row_count):
        return rng.standard_t(3, row_count)

    X_train, y_train = generate_data(ROW_COUNT, 0, sample_noise=sample_noise)
    X_test, y_test = generate_data(20_000, 1, sample_noise=sample_noise)
    model = SparseGridRegressor(max_points=100).fit(X_train, y_train)
    actual = is_covered(model.predict_interval(X_test, coverage), y_test).mean()
    assert abs(actual - coverage) < 0.04


def test_intervals_are_calibrated_on_average_for_small_samples(parameters):
    """On 100 rows, the training error of a flexible model is far below its test error."""
    X, y = generate_data(2_000, 100)
    models = (
        SparseGridRegressor(**parameters).fit(*generate_data(100, seed)) for seed in range(40)
    )
    assert 0.85 < np.mean([is_covered(model.predict_interval(X), y) for model in models]) < 0.97


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize(("bound", "direction"), [(0, -1), (1, 1)])
def test_intervals_widen_outside_training_range(homoscedastic_model, column, bound, direction):
    X = np.full((5, 2), 0.5)
    X[:, column] = bound + direction * np.array([0, 0.1, 0.5, 2, 10])
    widths = compute_interval_widths(homoscedastic_model, X)
    std = homoscedastic_model.predict(X, return_std=True)[1]
    for uncertainty in (widths, std):
        assert (np.diff(uncertainty) > 0).all()
        assert uncertainty[2] > 1.5 * uncertainty[0]


def test_intervals_are_equal_tailed_for_skewed_noise(parameters):
    def sample_noise(rng, row_count):
        return rng.exponential(size=row_count) - 1

    X_train, y_train = generate_data(ROW_COUNT, 0, sample_noise=sample_noise)
    X_test, y_test = generate_data(20_000, 1, sample_noise=sample_noise)
    model = SparseGridRegressor(**parameters).fit(X_train, y_train)
    lower, upper = model.predict_interval(X_test).T
    assert_allclose([np.mean(y_test < lower), np.mean(y_test > upper)], 0.05, atol=0.02)


def test_calibration_respects_sample_weight(parameters):
    X, y = generate_data(4_000, 0, lambda X: np.resize([0.2, 5], len(X)))
    model = SparseGridRegressor(**parameters).fit(X, y, np.resize([1, 1e-3], len(X)))
    X_test, y_test = generate_data(5_000, 1)
    assert is_covered(model.predict_interval(X_test), y_test).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("row_count", [200, 2_000])
@pytest.mark.parametrize("noise_std", [0, 0.02])
def test_intervals_cover_unsampled_interior_region(row_count, noise_std, rng):
    X = rng.random((row_count + 2_000, 2))
    y = np.sin(6 * X[:, 0]) * np.cos(5 * X[:, 1]) + X[:, 0] + noise_std * rng.normal(size=len(X))
    radius = np.hypot(*(X - 0.5).T)
    row_indices = np.arange(len(X))
    is_train = (row_indices < row_count) & (radius > 0.25)
    is_test = (row_indices >= row_count) & (radius < 0.22)
    model = SparseGridRegressor().fit(X[is_train], y[is_train])
    assert is_covered(model.predict_interval(X[is_test]), y[is_test]).mean() > 0.75


@pytest.mark.parametrize("value_count", [2, 3, 5, 8])
def test_intervals_cover_target_between_factorial_design_points(value_count, rng):
    def evaluate_target(X):
        return np.sin(2 * X[:, 0]) * (2 + X[:, 1]) + np.exp(1.5 * X[:, 2])

    X = np.linspace(-1, 1, value_count)[np.indices([value_count] * 3).reshape(3, -1).T]
    model = SparseGridRegressor().fit(X, evaluate_target(X))
    X_test = rng.uniform(-1, 1, (500, 3))
    assert is_covered(model.predict_interval(X_test), evaluate_target(X_test)).mean() > 0.75


def test_multi_target_uncertainty_matches_single_target_models(parameters):
    X, y = generate_data(300, 0)
    _, y_heteroscedastic = generate_data(300, 0, compute_heteroscedastic_std)
    X_test, _ = generate_data(50, 1)
    targets = np.column_stack([y, 100 * y_heteroscedastic, -y])
    model = SparseGridRegressor(**parameters).fit(X, targets)
    intervals = model.predict_interval(X_test)
    mean, std = model.predict(X_test, return_std=True)
    assert intervals.shape == (50, 2, 3)
    assert mean.shape == std.shape == (50, 3)
    for index, target in enumerate(targets.T):
        single_target_model = SparseGridRegressor(**parameters).fit(X, target)
        expected_intervals = single_target_model.predict_interval(X_test)
        expected_std = single_target_model.predict(X_test, return_std=True)[1]
        assert_allclose(intervals[:, :, index], expected_intervals, atol=1e-5 * target.std())
        assert_allclose(std[:, index], expected_std, rtol=1e-5)


@pytest.mark.parametrize("target_scale", [1e-6, -1e6])
def test_uncertainty_is_equivariant_under_affine_transforms(parameters, target_scale):
    # The noise model takes the prediction as a feature, in a basis that is not exactly symmetric,
    # so a change of sign requires a larger tolerance.
    tolerance = 1e-4 if target_scale > 0 else 0.01
    X, y = generate_data(500, 0, compute_heteroscedastic_std)
    X_test = 1.4 * generate_data(100, 1)[0] - 0.2
    reference_model = SparseGridRegressor(**parameters).fit(X, y)
    scaled_model = SparseGridRegressor(**parameters).fit(
        X * [1e3, 1e-3] + 5, target_scale * (y + 7)
    )
    X_test_scaled = X_test * [1e3, 1e-3] + 5
    actual = np.sort(scaled_model.predict_interval(X_test_scaled) / target_scale - 7)
    expected = reference_model.predict_interval(X_test)
    assert (np.abs(actual - expected) < tolerance * np.diff(expected)).all()
    actual_std = scaled_model.predict(X_test_scaled, return_std=True)[1] / abs(target_scale)
    assert_allclose(actual_std, reference_model.predict(X_test, return_std=True)[1], rtol=tolerance)


@pytest.mark.parametrize("coverage", [0, 1, -0.1, 90, np.nan, "0.9", None, [0.5, 0.9]], ids=str)
def test_rejects_invalid_coverage(coverage):
    X, y = generate_data(30, 0)
    model = SparseGridRegressor(level=2, refinement=None).fit(X, y)
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, coverage)


def test_unfitted_model_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        SparseGridRegressor().predict_interval([[0.5]])
    with pytest.raises(NotFittedError):
        SparseGridRegressor().predict([[0.5]], return_std=True)
