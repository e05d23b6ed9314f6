"""Array inputs of all layouts, scales and degeneracies, for every estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error as rmse

LAYOUTS = {
    "list": np.ndarray.tolist,
    "integer": lambda array: array.astype(np.int32),
    "float32": lambda array: array.astype(np.float32),
    "object": lambda array: array.astype(object),
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "negative stride": lambda array: array[::-1].copy()[::-1],
}


@pytest.fixture(scope="module")
def integer_data(estimator, data):
    """X and y that every dtype represents exactly, and the predictions of a float64 fit."""
    X, y = (np.round(100 * array) for array in data)
    return X, y, estimator().fit(X, y).predict(X)


@pytest.fixture(scope="module")
def baseline_rmse(fitted, queries, truth):
    """The test error of the default model on the unmodified data."""
    return rmse(truth(queries), fitted.predict(queries))


def replace_value(array, index, value):
    """Return a copy of `array` with `value` at `index`."""
    result = array.copy()
    result[index] = value
    return result


def test_defaults_fit_smooth_function(baseline_rmse):
    assert baseline_rmse < 0.08


@pytest.mark.parametrize("layout", LAYOUTS)
def test_predictions_are_independent_of_layout_and_dtype(estimator, integer_data, layout):
    X, y, expected = integer_data
    X_converted, y_converted = LAYOUTS[layout](X.copy()), LAYOUTS[layout](y.copy())
    actual = estimator().fit(X_converted, y_converted).predict(X_converted)
    assert_allclose(actual, expected, atol=1e-7)
    assert_array_equal(X_converted, X)
    assert_array_equal(y_converted, y)


def test_accepts_read_only_memory_maps(estimator, integer_data, tmp_path):
    X, y, expected = integer_data
    np.save(tmp_path / "table.npy", np.c_[X, y].astype(np.float32))
    table = np.load(tmp_path / "table.npy", mmap_mode="r")
    model = estimator().fit(table[:, :-1], table[:, -1])
    assert_allclose(model.predict(table[:, :-1]), expected, atol=1e-7)


def test_booleans_equal_zeros_and_ones(estimator, data):
    X, y = data[0] > 0.5, data[1] > 1
    expected = estimator().fit(1.0 * X, 1.0 * y).predict(1.0 * X)
    assert_allclose(estimator().fit(X, y).predict(X), expected, atol=1e-9)


@pytest.mark.parametrize(
    "create_column",
    [
        pytest.param(lambda X: np.full(len(X), 7.0), id="constant"),
        pytest.param(lambda X: np.full(len(X), np.nan), id="missing"),
        pytest.param(lambda X: X[:, 0], id="duplicate"),
        pytest.param(lambda X: X[:, 0] - 2 * X[:, 1], id="collinear"),
    ],
)
def test_redundant_column_preserves_accuracy(estimator, data, queries, truth, create_column):
    X, y = data
    model = estimator().fit(np.c_[X, create_column(X)], y)
    assert rmse(truth(queries), model.predict(np.c_[queries, create_column(queries)])) < 0.12


def test_predicts_mean_if_all_columns_are_constant(estimator, data):
    y = data[1]
    model = estimator().fit(np.ones((len(y), 2)), y)
    assert_allclose(model.predict([[1, 1], [5, -5]]), y.mean(), atol=0.01)


def test_fits_more_columns_than_rows(estimator, rng):
    X, X_test = rng.random((20, 40)), rng.random((200, 40))
    predictions = estimator().fit(X, X[:, 0]).predict(X_test)
    assert rmse(X_test[:, 0], predictions) < 1.25 * X_test[:, 0].std()


def test_fits_two_rows(estimator):
    X = [[0, 5], [1, 3]]
    low, high = estimator().fit(X, [10, 20]).predict(X)
    assert 9.9 <= low <= high + 1e-9 <= 20.1


def test_resolves_rare_values_among_ties(estimator, rng):
    x = np.tile([0] * 8 + [1, 2], 20)
    y = np.array([0, 5, -3])[x] + rng.normal(0, 0.01, len(x))
    model = estimator().fit(x[:, None], y)
    assert_allclose(model.predict([[0], [1], [2]]), [0, 5, -3], atol=0.2)
    assert model.n_points_ <= 50, "three distinct values require little refinement"


AFFINE_TRANSFORMS = [(1e-12, 0), (1e12, 0), (1, 1e9)]


@pytest.mark.parametrize(("factor", "offset"), AFFINE_TRANSFORMS)
def test_predictions_are_invariant_to_column_units(estimator, data, queries, factor, offset):
    def convert_units(X):
        return X * [factor, 1, 1] + [offset, 0, 0]

    # Include negative values: a positive column may get a log transform, which depends on offsets.
    X, y, queries = data[0] - 0.25, data[1], queries - 0.25
    actual = estimator().fit(convert_units(X), y).predict(convert_units(queries))
    expected = estimator().fit(X, y).predict(queries)
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(("factor", "offset"), AFFINE_TRANSFORMS)
def test_predictions_scale_with_target_units(estimator, fitted, data, queries, factor, offset):
    predictions = estimator().fit(data[0], data[1] * factor + offset).predict(queries)
    assert_allclose((predictions - offset) / factor, fitted.predict(queries), atol=1e-4)


def test_feature_outlier_preserves_accuracy(estimator, data, queries, truth, baseline_rmse):
    model = estimator().fit(replace_value(data[0], (0, 0), 1e6), data[1])
    assert rmse(truth(queries), model.predict(queries)) < 1.5 * baseline_rmse + 0.01


@pytest.mark.parametrize("constant", [0.0, 0.1, -3e12])
def test_reproduces_constant_target(estimator, data, queries, constant):
    model = estimator().fit(data[0], np.full(len(data[0]), constant))
    assert_allclose(model.predict(queries), constant, rtol=1e-12)


def test_fits_noise_free_target_with_collinear_columns(estimator, rng):
    factors = rng.random((400, 2))
    X = np.c_[factors, factors, factors @ [1, 1], factors @ [3, -1]]
    y = factors @ [2, -1]
    assert rmse(y[300:], estimator().fit(X[:300], y[:300]).predict(X[300:])) < 1e-3 * y.std()


def test_predicts_near_mean_for_pure_noise(estimator, rng):
    model = estimator().fit(rng.random((300, 5)), rng.normal(size=300))
    assert np.mean(model.predict(rng.random((1000, 5))) ** 2) < 0.05


def test_duplicate_rows_do_not_cause_overfitting(estimator, data, queries, truth, baseline_rmse):
    model = estimator().fit(np.tile(data[0], (3, 1)), np.tile(data[1], 3))
    assert rmse(truth(queries), model.predict(queries)) < 1.25 * baseline_rmse


@pytest.mark.parametrize("distribution", ["uniform", "normal", "discrete"])
def test_reproduces_linear_target(estimator, rng, distribution):
    X = {
        "uniform": rng.random((300, 3)),
        "normal": rng.normal(size=(300, 3)),
        "discrete": rng.choice([0, 0.01, 0.1, 1], (300, 3)),
    }[distribution]
    slopes, midpoints = np.array([1, -2, 0.5]), (X[1:] + X[:-1]) / 2
    model = estimator().fit(X, X @ slopes + 4)
    assert rmse(midpoints @ slopes + 4, model.predict(midpoints)) < 1e-3 * np.std(X @ slopes)


@pytest.mark.parametrize(("compute_extreme", "direction"), [(np.min, -1), (np.max, 1)])
def test_predictions_are_continuous_at_range_boundary(fitted, data, compute_extreme, direction):
    corner = compute_extreme(data[0], axis=0)
    neighbors = [np.nextafter(corner, direction * np.inf), corner + 1e-9, corner - 1e-9]
    assert_allclose(fitted.predict(neighbors), fitted.predict([corner])[0], atol=1e-5)


def test_predictions_saturate_far_outside_training_range(fitted):
    corners = np.array([[1, 1, 1], [-1, -1, -1], [1, -1, 1]])
    expected = fitted.predict(10 * corners)
    assert np.isfinite(expected).all()
    assert_allclose(fitted.predict(1e308 * corners), expected, atol=1e-9)


def test_predictions_are_bounded_far_from_training_rows(estimator, rng):
    size = rng.uniform(1, 3, 400)
    X = size[:, None] * rng.normal(1, 0.01, (400, 3))
    y = X.prod(axis=1) * rng.lognormal(0, 0.1, 400)
    predictions = estimator().fit(X, y).predict(rng.uniform(X.min(0), X.max(0), (1000, 3)))
    assert y.min() - np.ptp(y) < predictions.min()
    assert predictions.max() < y.max() + np.ptp(y)


# For each case, a function that creates the arguments of fit, and the expected error message.
INVALID_FITS = {
    "infinite X": (lambda X, y: (replace_value(X, (5, 1), np.inf), y), r"column 1|\bX\b"),
    "infinite y": (lambda X, y: (X, replace_value(y, 5, -np.inf)), r"\by\b"),
    "missing y": (lambda X, y: (X, replace_value(y, 5, np.nan)), r"\by\b"),
    "text y": (lambda X, y: (X, ["high"] * len(y)), r"\by\b"),
    "no rows": (lambda X, y: (X[:0], y[:0]), "sample|row"),
    "short y": (lambda X, y: (X, y[1:]), "199"),
    "negative weight": (lambda X, y: (X, y, replace_value(y**2, 5, -1)), "sample_weight"),
    "infinite weight": (lambda X, y: (X, y, replace_value(y**2, 5, np.inf)), "sample_weight"),
    "missing weight": (lambda X, y: (X, y, replace_value(y**2, 5, np.nan)), "sample_weight"),
    "zero weights": (lambda X, y: (X, y, 0 * y), "sample_weight"),
    "short weights": (lambda X, y: (X, y, y[1:] ** 2), "sample_weight"),
}


@pytest.mark.parametrize("case", INVALID_FITS)
def test_fit_error_names_invalid_argument(estimator, data, case):
    create_arguments, message = INVALID_FITS[case]
    with pytest.raises(ValueError, match=message):
        estimator().fit(*create_arguments(*data))


@pytest.mark.parametrize(
    ("X", "message"),
    [([[0, -np.inf, 0]], r"column 1|\bX\b"), ([[0, 0]], "2 features"), ([[0, "a", 0]], "column 1")],
)
def test_predict_error_names_invalid_input(fitted, X, message):
    with pytest.raises(ValueError, match=message):
        fitted.predict(X)


def test_predictions_are_invariant_to_weight_scale(estimator, data, queries, rng):
    weights = rng.uniform(0.5, 2, len(data[1]))
    expected = estimator().fit(*data, sample_weight=weights).predict(queries)
    for factor in (1e-12, 1e12):
        actual = estimator().fit(*data, sample_weight=factor * weights).predict(queries)
        assert_allclose(actual, expected, atol=1e-6)


def test_inverse_variance_weights_suppress_noisy_rows(estimator, data, queries, truth, rng):
    X = data[0]
    noise_std = np.resize([0.1, 3.0], len(X))
    model = estimator().fit(X, truth(X) + rng.normal(0, noise_std), sample_weight=noise_std**-2)
    assert rmse(truth(queries), model.predict(queries)) < 0.15


def test_zero_weight_rows_have_no_effect(estimator, fitted, data, queries):
    X, y = data
    insert_indices = [0, 50, 50, 200]
    model = estimator().fit(
        np.insert(X, insert_indices, [[-1e3], [1e3], [np.nan], [0.5]], axis=0),
        np.insert(y, insert_indices, 1e6),
        sample_weight=np.insert(np.ones(len(y)), insert_indices, 0),
    )
    X_test = 4 * queries - 2  # extends beyond the training range
    assert_allclose(model.predict(X_test), fitted.predict(X_test), atol=1e-8)


@pytest.mark.parametrize("scaling", ["auto", (0, 1)])
def test_integer_weights_equal_repeated_rows(fixed_estimator, data, queries, rng, scaling):
    X, y = data[0] ** 3, data[1]
    counts = rng.integers(0, 4, len(y))
    weighted = fixed_estimator(scaling=scaling).fit(X, y, sample_weight=counts)
    repeated = fixed_estimator(scaling=scaling).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.predict(queries), repeated.predict(queries), atol=1e-7)


def test_fits_multiple_targets_of_different_scales(estimator, data, queries, truth):
    X, y = data
    predictions = estimator().fit(X, np.c_[y, 1e6 * X[:, 2]]).predict(queries)
    assert predictions.shape == (len(queries), 2)
    assert rmse(truth(queries), predictions[:, 0]) < 0.1
    assert rmse(queries[:, 2], predictions[:, 1] / 1e6) < 0.03


# The message must state both the requested size and the limit.
SIZE_LIMIT_PATTERN = r"(?s)(?=.*limit)\D*\d.*\d"


def test_rejects_grid_above_size_limit(fixed_estimator, rng):
    model = fixed_estimator()
    if "level" not in model.get_params():
        pytest.skip("this estimator always starts from a small grid")
    with pytest.raises(ValueError, match=SIZE_LIMIT_PATTERN):
        model.set_params(level=12).fit(rng.random((50, 40)), rng.random(50))


def test_rejects_column_count_above_limit(estimator, rng):
    with pytest.raises(ValueError, match=SIZE_LIMIT_PATTERN):
        estimator().fit(rng.random((5, 100_000)), rng.random(5))
