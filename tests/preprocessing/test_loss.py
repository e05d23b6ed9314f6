"""Test the losses other than the squared error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn import linear_model, metrics

from sgct import CombinationRegressor, SparseGridClassifier, SparseGridRegressor
from sgct._base.backend import RowBatch
from sgct._preprocessing.glm_losses import LogisticLoss, TweedieLoss
from sgct._preprocessing.loss import SquaredError
from sgct._preprocessing.robust_losses import HuberLoss


@pytest.mark.parametrize(
    "loss",
    [
        SquaredError(),
        HuberLoss(),
        LogisticLoss(),
        *(TweedieLoss(power=power) for power in (1, 1.4, 2)),
    ],
    ids=repr,
)
def test_working_response_matches_deviance_gradient(loss, rng):
    y = rng.uniform(0.5, 2, 50) if loss.link != "logit" else rng.integers(2, size=50) * 1.0
    rows = RowBatch(np.empty((50, 0)), y, rng.random(50))
    raw_predictions = rng.normal(0, 0.3, 50)
    gradient = (
        loss.compute_deviances(rows, raw_predictions + 1e-6)
        - loss.compute_deviances(rows, raw_predictions - 1e-6)
    ) / 2e-6
    response = loss.compute_working_response(rows, raw_predictions)
    assert_allclose(-2 * response.weights * response.targets, rows.weights * gradient, rtol=1e-3)


REFERENCE_MODELS = {
    "poisson": linear_model.PoissonRegressor(alpha=0, tol=1e-8),
    "gamma": linear_model.GammaRegressor(alpha=0, tol=1e-8),
    "tweedie": linear_model.TweedieRegressor(power=1.5, alpha=0, tol=1e-8),
    "huber": linear_model.HuberRegressor(alpha=0),
    "quantile": linear_model.QuantileRegressor(alpha=0, solver="highs"),
}


@pytest.mark.parametrize("loss", REFERENCE_MODELS)
def test_linear_fit_matches_scikit_learn(loss, rng):
    """Binary columns and max_steps=0 give a linear model; 3,000 rows make its penalty small."""
    X = rng.integers(2, size=(3_000, 3))
    y = np.exp(X @ [1, -0.5, 0.7]) * rng.gamma(4, 1 / 4, len(X))
    if loss in ("huber", "quantile"):
        y = X @ [3, -2, 1] + rng.gamma(4, 1 / 4, len(X))
    actual = SparseGridRegressor(loss=loss, max_steps=0).fit(X, y).predict(X)
    expected = REFERENCE_MODELS[loss].fit(X, y).predict(X)
    assert_allclose(actual, expected, rtol=0.01, atol=0.03)


def test_log_loss_fit_matches_logistic_regression(rng):
    X = rng.integers(2, size=(20_000, 3))
    y = X @ [2, -1, 1.5] + rng.logistic(size=len(X)) > 1
    expected = linear_model.LogisticRegression(alpha=1e-9).fit(X, y).predict_proba(X)
    actual = SparseGridClassifier(max_steps=0).fit(X, y).predict_proba(X)
    assert_allclose(actual, expected, atol=0.02)


@pytest.mark.parametrize("row_count", [300, 3_000])
def test_huber_loss_is_robust_to_outliers(row_count, truth, queries, rng):
    X = rng.random((row_count, 3))
    y = truth(X) + rng.normal(0, 0.2, row_count)
    y_contaminated = np.where(np.arange(row_count) % 100, y, 1e4)
    huber_model = SparseGridRegressor(loss="huber").fit(X, y_contaminated)
    reference_model = SparseGridRegressor().fit(X, y)
    huber_error, reference_error = (
        np.hypot(0.2, np.std(model.predict(queries) - truth(queries)))
        for model in (huber_model, reference_model)
    )
    assert huber_error < 1.1 * reference_error


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_quantile_loss_fits_heteroscedastic_noise(quantile, truth, rng):
    X = rng.random((12_000, 3))
    noise_std = 0.1 + 0.5 * X[:, 0]
    y = truth(X) + noise_std * rng.normal(size=len(X))
    true_quantiles = truth(X) + noise_std * norm.ppf(quantile)
    model = SparseGridRegressor(loss="quantile", quantile=quantile).fit(X[:4_000], y[:4_000])
    predictions, y_test = model.predict(X[4_000:]), y[4_000:]
    assert np.mean(y_test < predictions) == pytest.approx(quantile, abs=0.03)
    actual_loss = metrics.mean_pinball_loss(y_test, predictions, alpha=quantile)
    optimal_loss = metrics.mean_pinball_loss(y_test, true_quantiles[4_000:], alpha=quantile)
    assert actual_loss < 1.03 * optimal_loss


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_fits_rates_weighted_by_exposure(loss, truth, queries, rng):
    X = rng.random((10_000, 3))
    exposure = rng.uniform(0.05, 1, 10_000)
    counts = rng.poisson(0.3 * np.exp(truth(X)) * exposure)
    model = SparseGridRegressor(loss=loss).fit(X, counts / exposure, sample_weight=exposure)
    assert model.predict(X) @ exposure == pytest.approx(counts.sum(), rel=0.02)
    assert np.std(np.log(model.predict(queries) / 0.3) - truth(queries)) < 0.1


@pytest.mark.parametrize(
    ("parameters", "target_value", "message"),
    [
        ({"loss": "poisson"}, -2.5, "y >= 0, but y contains -2.5"),
        ({"loss": "tweedie"}, -1, "y >= 0, but y contains -1"),
        ({"loss": "tweedie", "power": 2}, 0, "y > 0, but y contains 0"),
        ({"loss": "gamma"}, 0, "y > 0, but y contains 0"),
        ({"link": "log"}, 0, "y > 0, but y contains 0"),
        ({"loss": "poisson", "link": "identity"}, 1, "has the link 'log'"),
        ({"loss": "huber", "level": 3}, 1, "least squares"),
    ],
)
def test_rejects_target_or_parameter_incompatible_with_loss(parameters, target_value, message):
    with pytest.raises(ValueError, match=message):
        SparseGridRegressor(**parameters).fit([[0], [1], [2]], [1, target_value, 2])


@pytest.mark.parametrize("loss", ["quantile", "poisson", "tweedie"])
def test_uncertainty_raises_for_unsupported_loss(loss, data):
    X, y = data
    model = SparseGridRegressor(loss=loss).fit(X, np.exp(y))
    with pytest.raises(ValueError, match="need the loss"):
        model.predict_interval(X)
    with pytest.raises(ValueError, match="need the loss"):
        model.predict(X, return_std=True)


def test_combination_regressor_has_no_loss_parameter():
    with pytest.raises(TypeError, match="loss"):
        CombinationRegressor(loss="huber")


def test_huber_loss_fits_large_effect_of_rare_flag(rng):
    X = np.c_[rng.random(2_000), rng.random(2_000) < 0.02]
    model = SparseGridRegressor(loss="huber").fit(X, X @ [1, 50] + rng.normal(0, 0.1, 2_000))
    assert_allclose(model.predict([[0.5, 0], [0.5, 1]]), [0.5, 50.5], atol=0.1)


@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson", "gamma", "tweedie"])
def test_single_row_gives_constant_model(loss):
    assert SparseGridRegressor(loss=loss).fit([[1.0]], [2.0]).predict([[3.0]]) == pytest.approx(2)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_fits_category_means_across_orders_of_magnitude(loss, rng):
    codes = rng.integers(300, size=6_000)
    category_means = np.exp(rng.normal(2, 2, 300))
    expected = category_means[codes]
    y = rng.poisson(expected) if loss == "poisson" else rng.gamma(10, expected / 10)
    X = np.c_[codes, rng.random(6_000)]
    model = SparseGridRegressor(loss=loss, categorical_features=[0]).fit(X, y)
    has_large_mean = expected > 10
    assert np.abs(np.log(model.predict(X) / expected))[has_large_mean].mean() < 0.07


def test_poisson_loss_estimates_slope_from_small_sample(rng):
    X = rng.normal(size=(60, 4))
    model = SparseGridRegressor(loss="poisson").fit(X, rng.poisson(np.exp(0.6 * X[:, 0])))
    low_rate, high_rate = model.predict([[-1, 0, 0, 0], [1, 0, 0, 0]])
    assert 2 < high_rate / low_rate < 5
