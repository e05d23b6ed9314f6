"""Test categories, duplicate rows and small designs, which are prone to overfitting and leakage."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import root_mean_squared_error

from sgct import AdaptiveCombinationRegressor, CombinationRegressor, SparseGridRegressor, datasets


def format_categories(codes):
    """Return a string category for each integer in `codes`."""
    return [f"level {code}" for code in codes]


@pytest.mark.parametrize(("category_count", "max_rmse"), [(30, 0.1), (100, 0.15), (400, 0.25)])
def test_fits_many_categories_with_dominant_linear_effect(estimator, category_count, max_rmse, rng):
    codes = rng.integers(0, category_count, 5000)
    x = rng.uniform(-1, 1, 5000)
    X = pd.DataFrame({"category": format_categories(codes), "x": x})
    expected = rng.normal(size=400)[codes] + 10 * x
    model = estimator().fit(X[1000:], expected[1000:] + rng.normal(0, 0.1, 4000))
    assert root_mean_squared_error(expected[:1000], model.predict(X[:1000])) < max_rmse


@pytest.mark.parametrize("category_count", [10, 100, 400])
def test_does_not_overfit_irrelevant_categories(estimator, category_count, rng):
    X = pd.DataFrame(
        {name: format_categories(rng.integers(0, category_count, 3000)) for name in "abc"}
    )
    model = estimator().fit(X[1000:], rng.normal(size=2000))
    assert root_mean_squared_error(np.zeros(1000), model.predict(X[:1000])) < 0.15


def test_fits_xor_of_balanced_categories(estimator):
    a, b = np.indices((2, 2, 100))[:2].reshape(2, -1)
    X = pd.DataFrame(
        {"a": format_categories(a), "b": format_categories(b), "x": np.linspace(0, 1, 400)}
    )
    assert root_mean_squared_error(a ^ b, estimator().fit(X, a ^ b).predict(X)) < 0.05


@pytest.mark.parametrize(
    ("fit_categories", "predict_categories"),
    [
        ([False, True], ["False", "TRUE"]),
        (["false", "true"], [False, True]),
        (["01", "02"], [1, 2]),
    ],
)
def test_matches_categories_after_csv_type_conversion(
    estimator, fit_categories, predict_categories, rng
):
    X = pd.DataFrame({"category": pd.Categorical(fit_categories * 50)})
    model = estimator().fit(X, [0, 5] * 50 + rng.normal(0, 0.1, 100))
    actual = model.predict(pd.DataFrame({"category": predict_categories}))
    assert_allclose(actual, model.predict(X[:2]))


def test_rejects_reordered_integer_column_names(estimator, rng):
    X = pd.DataFrame(rng.random((50, 2)))
    model = estimator().fit(X, 5 * X[0] + X[1])
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[[1, 0]])


@pytest.mark.parametrize(
    "template",
    [
        "{}:45",
        "2020-{:02}",
        "0 days {:02}:10:00",
        "{}.5 kg",
        "{}.5kg",
        "{}°C",
        "R$ {},50",
        "{}. März 2020",
    ],
)
def test_rejects_times_and_quantities_as_strings(estimator, template):
    X = pd.DataFrame({"when": [template.format(number) for number in range(1, 13)] * 5})
    with pytest.raises(ValueError, match=r"'when'.*'category'"):
        estimator().fit(X, np.arange(60))


@pytest.mark.parametrize("perturbation", ["row_index", "rounding", "coarse_rounding"])
def test_does_not_overfit_near_duplicate_rows(estimator, perturbation):
    function = datasets.friedman1(5)
    X, y = function.sample(200, noise=1)
    X_test, y_test = function.sample(1000, random_state=1)
    reference_rmse = root_mean_squared_error(y_test, estimator().fit(X, y).predict(X_test))
    table = np.c_[X, y]
    if perturbation == "row_index":
        duplicated = np.c_[np.arange(600), np.tile(table, (3, 1))]
        X_test = np.c_[np.full(1000, 100), X_test]
    else:
        decimals = 6 if perturbation == "rounding" else 4
        duplicated = np.vstack([table, table.astype(np.float32), table.round(decimals)])
    model = estimator().fit(duplicated[:, :-1], duplicated[:, -1])
    assert root_mean_squared_error(y_test, model.predict(X_test)) < 1.25 * reference_rmse


def test_does_not_deduplicate_equal_targets_at_different_times(estimator):
    day_indices = np.arange(2000)
    X = np.c_[day_indices, day_indices % 2]
    y = (150 * np.sin(day_indices / 100)).round()
    assert root_mean_squared_error(y, estimator().fit(X, y).predict(X)) < 1


def test_does_not_overfit_duplicated_discrete_table(estimator, rng):
    X = rng.integers(0, 2, (1200, 10))
    expected = 0.3 + 0.4 * X[:, 0]
    y = rng.random(200) < expected[:200]
    X_train, y_train = np.tile(X[:200], (3, 1)), np.tile(y, 3)
    models = [estimator(random_state=seed).fit(X_train, y_train) for seed in range(5)]
    errors = [root_mean_squared_error(expected[200:], model.predict(X[200:])) for model in models]
    assert np.median(errors) < 0.15


@pytest.mark.parametrize("jitter_std", [0, 0.002])
def test_does_not_overfit_replicate_measurements(estimator, jitter_std, rng):
    function = datasets.friedman1(5)
    X, y = function.sample(200, noise=1)
    X_test, y_test = function.sample(1000, random_state=1)
    X_replicated = X.repeat(3, axis=0) + rng.normal(0, jitter_std, (600, 5))
    model = estimator().fit(X_replicated, y.repeat(3) + rng.normal(0, 0.3, 600))
    reference_rmse = root_mean_squared_error(y_test, estimator().fit(X, y).predict(X_test))
    assert root_mean_squared_error(y_test, model.predict(X_test)) < 1.25 * reference_rmse


def test_fits_linear_target_with_one_residual_degree_of_freedom(estimator, rng):
    X = rng.random((10, 8))
    slopes = rng.normal(size=8)
    X_test = rng.dirichlet(np.ones(10), 100) @ X
    assert_allclose(estimator().fit(X, X @ slopes).predict(X_test), X_test @ slopes, atol=1e-4)


def test_outperforms_mean_on_small_factorial_design(estimator):
    X = np.array(list(itertools.product([-1, 1], repeat=3)))
    y = 3 * X[:, 0] + 2 * X[:, 1] * X[:, 2] + X[:, 2]
    assert root_mean_squared_error(y, estimator().fit(X, y).predict(X)) < 0.7 * y.std()


@pytest.mark.parametrize("estimator_class", [CombinationRegressor, AdaptiveCombinationRegressor])
def test_opticom_does_not_leak_targets_in_high_dimensions(estimator_class, rng):
    X = rng.normal(size=(3000, 200))
    y = np.abs(X[:, 0]) + np.tanh(X[:, 1:5].sum(axis=1)) + rng.normal(0, 0.3, 3000)
    model = estimator_class().fit(X[:600], y[:600])
    test_mse = root_mean_squared_error(y[600:], model.predict(X[600:])) ** 2
    assert test_mse < 0.5 * y.var()
    assert min(entry["estimated_error"] for entry in model.history_) > 0.5 * test_mse


@pytest.mark.parametrize("estimator_class", [CombinationRegressor, AdaptiveCombinationRegressor])
@pytest.mark.parametrize("method", ["garcke", "least_squares"])
def test_optimize_coefficients_preserves_accuracy_of_default_fit(estimator_class, method):
    X, y = datasets.friedman1(5).sample(3000, noise=1)
    model = estimator_class().fit(X[:400], y[:400])
    model.optimize_coefficients(X[400:2000], y[400:2000], method)
    assert model.score(X[2000:], y[2000:]) > 0.92


@pytest.mark.parametrize(
    "replacement", [{"x": np.nan}, {"category": "new"}], ids=["missing_value", "unseen_category"]
)
def test_intervals_widen_for_values_absent_from_training(replacement, rng):
    x = rng.random(2000)
    codes = rng.integers(0, 4, 2000)
    X = pd.DataFrame({"x": x, "category": format_categories(codes)})
    y = np.sin(5 * x) + codes + rng.normal(0, 0.1, 2000)
    model = SparseGridRegressor().fit(X[:1000], y[:1000])
    lower, upper = model.predict_interval(X[1000:].assign(**replacement)).T
    assert np.mean((lower < y[1000:]) & (y[1000:] < upper)) > 0.85


def test_fits_slope_per_category(estimator, rng):
    codes = rng.integers(100, size=6000)
    x = rng.uniform(-1, 1, 6000)
    X = pd.DataFrame({"category": format_categories(codes), "x": x, "other": rng.random(6000)})
    expected = 3 * rng.normal(size=100)[codes] * x
    model = estimator().fit(X[1000:], expected[1000:] + rng.normal(0, 0.3, 5000))
    assert root_mean_squared_error(expected[:1000], model.predict(X[:1000])) < 0.1 * expected.std()


def test_fits_many_categories_with_dominant_nonlinear_effect(estimator, rng):
    codes = rng.integers(500, size=11_000)
    x = rng.uniform(-1, 1, 11_000)
    X = pd.DataFrame({"store": format_categories(codes), "x": x})
    expected = rng.normal(size=500)[codes] + 10 * np.cos(4 * x)
    model = estimator().fit(X[1000:], expected[1000:] + rng.normal(0, 0.3, 10_000))
    standard_error = 0.3 / np.sqrt(20)  # Each category has about 20 training rows.
    assert root_mean_squared_error(expected[:1000], model.predict(X[:1000])) < 2 * standard_error


def test_predicts_mean_for_unseen_category(estimator, rng):
    codes = rng.integers(60, size=3000)
    y = rng.exponential(size=60)[codes]
    X = pd.DataFrame({"category": format_categories(codes)})
    model = estimator().fit(X, y + rng.normal(0, 0.1, 3000))
    actual = model.predict(pd.DataFrame({"category": ["new"]}))[0]
    assert actual == pytest.approx(y.mean(), abs=0.05)


@pytest.mark.parametrize(
    "categorical_features", [[0], ["code"], [True, False]], ids=["indices", "names", "mask"]
)
def test_categorical_features_is_equivalent_to_category_dtype(estimator, categorical_features, rng):
    X = pd.DataFrame({"code": rng.integers(30, size=500), "x": rng.random(500)})
    y = rng.normal(size=30)[X["code"]] + X["x"]
    expected = estimator().fit(X.astype({"code": "category"}), y).predict(X)
    actual = estimator(categorical_features=categorical_features).fit(X, y).predict(X)
    assert_allclose(actual, expected)


def test_unicode_normal_forms_are_same_category(estimator):
    X = pd.DataFrame({"city": ["Z\u00fcrich", "Bern", "Genf"] * 30})
    model = estimator().fit(X, [100, 0, 1] * 30)
    assert model.predict(pd.DataFrame({"city": ["Zu\u0308rich"]}))[0] == model.predict(X)[0]


def test_rejects_integer_codes_for_string_categories(estimator):
    X = pd.DataFrame({"paint": pd.Categorical(["red", "green", "blue"] * 30)})
    model = estimator().fit(X, [0, 5, 10] * 30)
    with pytest.raises(ValueError, match="paint"):
        model.predict(X.assign(paint=X["paint"].cat.codes))


def test_grid_dimension_limit_error_names_min_level(rng):
    with pytest.raises(ValueError, match=r"13.*12.*min_level"):
        CombinationRegressor(level=2, min_level=2).fit(rng.random((50, 13)), rng.random(50))


def test_feature_importance_of_rare_flag_matches_variance_fraction(estimator, rng):
    X = np.c_[rng.random(20_000), np.arange(20_000) < 9]
    model = estimator().fit(X, X @ [1, 100] + rng.normal(0, 0.1, 20_000))
    variances = np.var(X * [1, 100], axis=0)
    assert_allclose(model.feature_importances_, variances / variances.sum(), atol=0.01)


@pytest.mark.parametrize("shape", [(5, 5), (10, 10), (200,)])
def test_does_not_deduplicate_samples_of_lookup_table(shape, rng):
    lookup_table = rng.normal(size=shape)
    X = rng.integers(shape, size=(12 * lookup_table.size, len(shape)))
    y = lookup_table[tuple(X.T)]
    model = SparseGridRegressor(categorical_features=[0, 1] if len(shape) == 2 else None)
    assert model.fit(X, y).score(X, y) > 0.99


def test_does_not_store_singleton_categories_of_identifier_column(rng):
    names = ["".join(rng.choice(list("abcdefgh"), 12)) for _ in range(59)]
    X = pd.DataFrame({"name": [*names, names[0]], "x": rng.random(60)})
    assert SparseGridRegressor().fit(X, X["x"]).state_.schema.categories[0] == [names[0]]


@pytest.mark.parametrize("row_count", [50, 2_000])
def test_noisy_linear_trend_extrapolates_beyond_target_range(estimator, row_count, rng):
    X = rng.random((row_count, 1))
    model = estimator().fit(X, X[:, 0] + rng.normal(0, 0.05, row_count))
    assert_allclose(model.predict([[1.3], [-0.3]]), [1.3, -0.3], atol=0.13)


def test_intervals_respect_bounds_of_clipped_target(rng):
    X = rng.random((1_500, 2))
    y = (2 * X[:, 0] - 0.5 + rng.normal(0, 0.2, 1_500)).clip(0, 1)
    intervals = SparseGridRegressor().fit(X, y).predict_interval(X)
    assert (intervals.min(), intervals.max()) == (0, 1)


def test_linear_trend_does_not_interpolate_with_more_columns_than_rows(rng):
    X = rng.normal(size=(700, 600))
    y = 3 * X[:, 5] + rng.normal(size=700)
    model = CombinationRegressor().fit(X[:200], y[:200])
    test_rmse = root_mean_squared_error(y[200:], model.predict(X[200:]))
    assert test_rmse < 1.4
    assert model.validation_.rmse > 0.6 * test_rmse
