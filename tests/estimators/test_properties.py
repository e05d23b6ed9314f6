"""Property-based tests that every estimator must pass on any small data set."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

import sgct

hypothesis_settings = settings(
    max_examples=15,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)

FINITE_VALUES = st.floats(allow_nan=False, allow_infinity=False)
LARGE_TARGETS = st.floats(-1e100, 1e100)
BOUNDED_VALUES = st.integers(-10_000, 10_000).map(lambda hundredths: hundredths / 100)
BOUNDED_OR_MISSING_VALUES = BOUNDED_VALUES | st.just(np.nan)
# Scaling by a power of two is exact, so even ties must be broken in the same way.
SCALE_FACTORS = st.integers(-60, 60).map(lambda exponent: 2.0**exponent)


@st.composite
def generate_datasets(draw, values=BOUNDED_OR_MISSING_VALUES, targets=BOUNDED_VALUES):
    """Draw (X, y, queries), where `queries` consists of the rows of X and five new rows."""
    row_count, column_count = draw(st.integers(2, 30)), draw(st.integers(1, 4))
    queries = draw(arrays(float, (row_count + 5, column_count), elements=values, fill=st.nothing()))
    y = draw(arrays(float, row_count, elements=targets, fill=st.nothing()))
    X = queries[:row_count]
    if draw(st.booleans()):  # without a signal, most models would be constant
        y = y / 100 + np.nan_to_num(X[:, 0]).clip(-50, 50)
    return X, y, queries


@hypothesis_settings
@given(dataset=generate_datasets(values=FINITE_VALUES, targets=LARGE_TARGETS))
def test_finite_data_gives_finite_predictions(estimator, dataset):
    X, y, queries = dataset
    assert np.isfinite(estimator().fit(X, y).predict(queries)).all()


@hypothesis_settings
@given(
    dataset=generate_datasets(),
    column_factors=arrays(float, 4, elements=SCALE_FACTORS),
    target_factor=SCALE_FACTORS,
)
def test_predictions_are_scale_equivariant(estimator, dataset, column_factors, target_factor):
    X, y, queries = dataset
    column_factors = column_factors[: X.shape[1]]
    scaled_model = estimator().fit(X * column_factors, y * target_factor)
    actual = scaled_model.predict(queries * column_factors) / target_factor
    expected = estimator().fit(X, y).predict(queries)
    assert_allclose(actual, expected, atol=1e-6)


@hypothesis_settings
@given(
    dataset=generate_datasets(),
    row_index=st.integers(0, 30),
    value=FINITE_VALUES,
    target=LARGE_TARGETS,
)
def test_zero_weight_row_is_ignored(estimator, dataset, row_index, value, target):
    X, y, queries = dataset
    row_index = min(row_index, len(y))
    model = estimator().fit(
        np.insert(X, row_index, value, axis=0),
        np.insert(y, row_index, target),
        sample_weight=np.insert(np.ones(len(y)), row_index, 0),
    )
    expected = estimator().fit(X, y).predict(queries)
    assert_allclose(model.predict(queries), expected, atol=1e-6)


@hypothesis_settings
@given(dataset=generate_datasets())
def test_save_and_load_preserve_predictions(estimator, tmp_path_factory, dataset):
    X, y, queries = dataset
    model = estimator().fit(X, y)
    path = tmp_path_factory.mktemp("saved") / "model.sgct"
    model.save(path)
    assert_array_equal(sgct.load(path).predict(queries), model.predict(queries))
