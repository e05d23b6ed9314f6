"""Test the probabilities, labels, weights and input types of `SparseGridClassifier`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import log_loss

from sgct import SparseGridClassifier
from sgct._estimators import base


def generate_data(row_count, class_count, seed=0):
    """Return X of shape (rows, 3), the labels, and the true probabilities (rows, classes)."""
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 3))
    logits = 4 * np.c_[np.sin(5 * X[:, 0]), 2 * X[:, 1] * X[:, 2], X[:, 0], X[:, 1] ** 2]
    logits = logits[:, :class_count]
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return X, labels, softmax(logits, axis=1)


@pytest.fixture(scope="module", params=[2, 4])
def model(request):
    """Parametrize a test over a fitted binary and a fitted four-class classifier."""
    return SparseGridClassifier().fit(*generate_data(3_000, request.param)[:2])


def test_probabilities_approximate_true_probabilities(model):
    X, y, expected = generate_data(5_000, len(model.classes_), seed=1)
    actual = model.predict_proba(X)
    assert_allclose(actual.sum(axis=1), 1)
    assert log_loss(y, actual) < 1.04 * log_loss(y, expected)
    assert model.validation_.loss == pytest.approx(log_loss(y, actual), rel=0.25)
    assert_array_equal(model.predict(X), actual.argmax(axis=1))
    assert model.score(X, y) == np.mean(model.predict(X) == y)


def test_gradient_and_effect_are_on_probability_scale(model, queries):
    # A binary classifier reports only the positive class.
    class_indices = 1 if len(model.classes_) == 2 else slice(None)
    shifted = queries + np.array([1e-7, 0, 0])
    differences = model.predict_proba(shifted) - model.predict_proba(queries)
    assert_allclose(model.gradient(queries)[:, 0], differences[:, class_indices] / 1e-7, atol=1e-3)
    X = generate_data(3_000, 2)[0]
    expected = model.predict_proba(np.where([1, 0, 0], 0.3, X)) - model.predict_proba(X)
    assert_allclose(model.effect(0, [0.3])[0], expected.mean(axis=0)[class_indices], atol=0.02)
    assert model.feature_importances_.argmax() == 0


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array([False, True]),
        np.array([-7, 10**12]),
        np.array(["2020-01-01", "2021-01-01"], dtype="datetime64[D]"),
        pd.Categorical(["ça", "über"]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_predictions_are_independent_of_label_dtype(labels):
    X, y, _ = generate_data(200, 2)
    expected = SparseGridClassifier().fit(X, y).predict(X)
    assert_array_equal(SparseGridClassifier().fit(X, labels[y]).predict(X), labels[expected])


@pytest.mark.parametrize("row_count", [20, 1_000])
def test_fits_separable_classes_with_finite_logits(row_count, queries, rng):
    X = rng.random((row_count, 3))
    model = SparseGridClassifier().fit(X, X[:, 0] > 0.5)
    assert np.isfinite(model.decision_function(1e6 * queries)).all()
    assert log_loss(queries[:, 0] > 0.5, model.predict_proba(queries)) < 10 / row_count + 0.03


@pytest.mark.parametrize("rare_row_count", [1, 5])
def test_rare_class_probability_approximates_its_frequency(rare_row_count, queries):
    X, y, _ = generate_data(500, 2)
    y[:rare_row_count] = 2
    probabilities = SparseGridClassifier().fit(X, y).predict_proba(queries)[:, 2]
    assert 0.2 * rare_row_count / 500 < probabilities.mean() < 3 * rare_row_count / 500


def test_class_weight_is_equivalent_to_sample_weight(queries):
    X, y, _ = generate_data(1_000, 2)
    actual = SparseGridClassifier(class_weight={1: 5}).fit(X, y).predict_proba(queries)
    expected = SparseGridClassifier().fit(X, y, np.where(y, 5, 1)).predict_proba(queries)
    assert np.abs(actual - expected).mean() < 0.01
    random_labels = np.random.default_rng(0).random(1_000) < 0.1
    balanced_model = SparseGridClassifier(class_weight="balanced").fit(X, random_labels)
    assert balanced_model.predict_proba(queries)[:, 1].mean() == pytest.approx(0.5, abs=0.08)


def test_group_validation_prevents_overfitting_to_groups(rng):
    group_ids = np.arange(40).repeat(30)
    X = rng.random((40, 3))[group_ids] + rng.normal(0, 0.01, (1_200, 3))
    y = rng.integers(2, size=40)[group_ids]
    model = SparseGridClassifier().fit(X, y, groups=group_ids)
    assert model.validation_.method == "groups"
    assert np.abs(model.predict_proba(rng.random((300, 3))) - 0.5).mean() < 0.2


def test_dask_matches_pandas_when_data_exceeds_subsample(monkeypatch, queries):
    monkeypatch.setattr(base, "_MAX_SAMPLE_ROWS", 1_000)
    X, y, _ = generate_data(6_000, 3)
    pandas_frame = pd.DataFrame(X).add_prefix("x").assign(y=np.array(["a", "b", "c"])[y])
    dask_frame = pytest.importorskip("dask.dataframe").from_pandas(pandas_frame, 4)
    columns = ["x0", "x1", "x2"]
    X_dask, y_dask = dask_frame[columns], dask_frame["y"]
    X_pandas, y_pandas = pandas_frame[columns], pandas_frame["y"]
    dask_model = SparseGridClassifier().fit(X_dask, y_dask)
    pandas_model = SparseGridClassifier().fit(X_pandas, y_pandas)
    assert_allclose(
        dask_model.predict_proba(X_dask).compute(), pandas_model.predict_proba(X_pandas), atol=1e-6
    )
    assert_array_equal(dask_model.predict(X_dask).compute(), pandas_model.predict(X_pandas))
    assert dask_model.score(X_dask, y_dask) == pandas_model.score(X_pandas, y_pandas)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 1, 1], "one class"),
        ([0.1, 0.5, 0.7], "continuous"),
        (["a", None, "b"], "missing label"),
    ],
)
def test_rejects_invalid_labels(y, message):
    with pytest.raises(ValueError, match=message):
        SparseGridClassifier().fit([[0], [1], [2]], y)


def test_sample_weight_applies_to_duplicate_rows(rng):
    X = np.tile(rng.random((300, 2)), (3, 1))
    y = np.tile(rng.random(300) < 0.5, 3)
    y[600:] = rng.random(300) < 0.5
    weights = np.where(y, 20.0, 1.0)
    probabilities = SparseGridClassifier().fit(X, y, weights).predict_proba(X)[:, 1]
    assert np.average(probabilities - y, weights=weights) == pytest.approx(0, abs=0.02)


def test_history_reports_log_loss_at_every_step():
    model = SparseGridClassifier().fit(*generate_data(1_000, 2)[:2])
    errors = [entry["estimated_error"] for entry in model.history_]
    assert_allclose(errors, model.validation_.loss, rtol=0.2)


def test_accepts_timedelta_labels():
    X, y, _ = generate_data(100, 2)
    labels = y.astype("m8[D]")
    assert set(SparseGridClassifier().fit(X, labels).predict(X)) == set(labels)
