"""Data frame inputs of all libraries and column types, for every estimator."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error as rmse

COLOR_EFFECTS = {"red": 1.0, "green": -1.0, "blue": 0.0}
START_TIME = pd.Timestamp("2021-03-01")


@pytest.fixture(scope="module")
def sales():
    """X, y and noise-free y. X has floats with missing values, integers, text and datetimes."""
    rng = np.random.default_rng(0)
    price = rng.uniform(1000, 3000, 300).round(2)
    price[rng.random(300) < 0.15] = np.nan
    hours = rng.integers(0, 2000, 300)
    X = pd.DataFrame(
        {
            "price": price,
            "rooms": rng.integers(1, 5, 300),
            "color": rng.choice(list(COLOR_EFFECTS), 300),
            "sold": START_TIME + pd.to_timedelta(hours, unit="h"),
        }
    )
    price_effect = np.nan_to_num(price / 1000, nan=5)
    y_true = price_effect + X.rooms / 4 + X.color.map(COLOR_EFFECTS) + hours / 1000
    return X, y_true + rng.normal(0, 0.1, 300), y_true


@pytest.fixture(scope="module")
def model(estimator, sales):
    return estimator().fit(*sales[:2])


def test_fits_all_column_types(model, sales):
    X, _, y_true = sales
    assert list(model.feature_names_in_) == list(X)
    assert rmse(y_true, model.predict(X)) < 0.1


def test_learns_separate_effect_for_missing_values(model, sales):
    X = sales[0]
    effect = model.predict(X.assign(price=np.nan)) - model.predict(X.assign(price=2000))
    assert effect.mean() == pytest.approx(3, abs=0.2)


CONVERSIONS = {
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda X: X.astype(object).where(X.notna(), None),
    "category": lambda X: X.astype({"color": pd.CategoricalDtype(["unused", *COLOR_EFFECTS])}),
    "index": lambda X: X.set_axis(X.index[::-1]),
    "polars": pl.from_pandas,
    "enum": lambda X: pl.from_pandas(X).cast({"color": pl.Enum(list(COLOR_EFFECTS))}),
    "pyarrow": pa.Table.from_pandas,
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_predictions_are_independent_of_library_and_dtypes(estimator, model, sales, conversion):
    X, y, _ = sales
    X_converted, expected = CONVERSIONS[conversion](X), model.predict(X)
    assert_array_equal(model.predict(X_converted), expected)
    assert_allclose(estimator().fit(X_converted, y).predict(X_converted), expected, atol=1e-8)


def test_rows_are_predicted_independently(model, sales):
    X = sales[0]
    assert_allclose(model.predict(X[7:8]), model.predict(X)[7:8], atol=1e-10)


def test_value_missing_only_at_prediction_is_imputed_near_median(model, sales):
    X = sales[0]
    effect = model.predict(X.assign(sold=None)) - model.predict(X.assign(sold=X.sold.median()))
    assert np.abs(effect).mean() < 0.15


def test_predictions_are_invariant_to_renaming_categories(estimator, model, sales):
    X, y, _ = sales
    renamed = X.assign(color=X.color.map({"red": "Ä", "green": "zz top", "blue": "$_"}))
    assert_allclose(estimator().fit(renamed, y).predict(renamed), model.predict(X), atol=1e-8)


def test_unseen_category_has_mean_effect(model, sales):
    X = sales[0]
    effect = model.predict(X.assign(color="mauve")) - model.predict(X)
    assert abs(effect.mean()) < 0.15


def test_fits_high_cardinality_column(estimator, rng):
    effects, shop_ids = rng.normal(size=2000), rng.integers(0, 2000, 13_000)
    shops = [f"shop {shop_id}" for shop_id in shop_ids]
    X = pd.DataFrame({"shop": shops, "x": rng.random(len(shops))})
    y_true = effects[shop_ids] + X.x.to_numpy()
    y = y_true + rng.normal(0, 0.1, len(shops))
    model = estimator().fit(X[1000:], y[1000:])
    assert rmse(y_true[:1000], model.predict(X[:1000])) < 0.45


def test_identifier_column_does_not_cause_overfitting(estimator, data, queries, truth):
    def add_identifiers(X, prefix):
        identifiers = [f"{prefix}{index}" for index in range(len(X))]
        return pd.DataFrame(X, columns=list("abc")).assign(id=identifiers)

    model = estimator().fit(add_identifiers(data[0], "old"), data[1])
    assert rmse(truth(queries), model.predict(add_identifiers(queries, "new"))) < 0.1


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("unparsable_value", ["?", "3,5"])
def test_rejects_numeric_strings(estimator, library, unparsable_value):
    X = library.DataFrame({"power": ["130.0", "95.5", unparsable_value, "88.0"]})
    with pytest.raises(ValueError, match=r"'power'.*numeric.*category") as error:
        estimator().fit(X, [1, 2, 3, 4])
    assert repr(unparsable_value) in str(error.value)


def test_equal_integers_and_floats_are_same_category(estimator, rng):
    codes = rng.integers(0, 3, 200)
    y = np.array([0, 5, -3])[codes] + rng.normal(0, 0.1, 200)
    model = estimator().fit(pd.DataFrame({"code": pd.Categorical(codes)}), y)
    for categories in ([0, 1, 2], [0.0, 1.0, 2.0], pd.Categorical([0.0, 1.0, 2.0])):
        assert_allclose(model.predict(pd.DataFrame({"code": categories})), [0, 5, -3], atol=0.3)


def test_predictions_are_invariant_to_time_unit_and_zone(estimator, model, sales):
    X, y, _ = sales
    expected = model.predict(X)
    for unit in ("s", "ns"):
        assert_array_equal(model.predict(X.assign(sold=X.sold.dt.as_unit(unit))), expected)
    utc_times = X.sold.dt.tz_localize("UTC")
    utc_model = estimator().fit(X.assign(sold=utc_times), y)
    actual = utc_model.predict(X.assign(sold=utc_times.dt.tz_convert("CET")))
    assert_allclose(actual, expected, atol=1e-8)
    with pytest.raises(ValueError, match=r"time zone.*'sold'"):
        utc_model.predict(X)


def test_durations_equal_seconds(estimator, sales):
    X, y, _ = sales
    X_durations = X.assign(sold=X.sold - START_TIME)
    X_milliseconds = pl.from_pandas(X_durations).cast({"sold": pl.Duration("ms")})
    X_seconds = X.assign(sold=X_durations.sold.dt.total_seconds())
    actual = estimator().fit(X_durations, y).predict(X_milliseconds)
    assert_allclose(actual, estimator().fit(X_seconds, y).predict(X_seconds), atol=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
@pytest.mark.parametrize(
    "change_columns",
    [
        pytest.param(lambda X: X.rename(columns={"rooms": "beds"}), id="renamed"),
        pytest.param(lambda X: X.drop(columns="rooms"), id="missing"),
        pytest.param(lambda X: X[["rooms", "price", "color", "sold"]], id="reordered"),
    ],
)
def test_predict_rejects_changed_columns(model, sales, convert, change_columns):
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(convert(change_columns(sales[0])))


@pytest.mark.parametrize(("column", "value"), [("price", np.inf), ("rooms", "many"), ("sold", 3)])
def test_predict_error_names_invalid_column(model, sales, column, value):
    with pytest.raises(ValueError, match=f"'{column}'"):
        model.predict(sales[0].assign(**{column: value}))


def to_csv_buffer(X, **csv_options):
    return io.BytesIO(X.to_csv(index=False, **csv_options).encode())


def test_csv_round_trip_in_same_locale_preserves_model(estimator, model, sales):
    X, y, _ = sales
    locale = dict(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    for X_parsed in (
        pd.read_csv(to_csv_buffer(X, **locale), parse_dates=["sold"], **locale),
        pl.read_csv(to_csv_buffer(X, sep="\t"), separator="\t", try_parse_dates=True),
    ):
        assert_allclose(estimator().fit(X_parsed, y).predict(X), model.predict(X), atol=1e-8)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
@pytest.mark.parametrize(
    ("column", "locale"),
    [
        ("price", dict(decimal=",")),
        ("price", dict(na_rep="?")),
        ("price", dict(float_format="{:,.2f}".format)),
        ("price", dict(float_format=lambda x: f"{x:,.2f} €".replace(",", "\u00a0"))),
        ("sold", dict()),
        ("sold", dict(date_format="%d.%m.%Y")),
        ("sold", dict(date_format="%m/%d/%y %I:%M %p")),
    ],
)
def test_rejects_csv_parsed_in_different_locale(estimator, sales, read_csv, column, locale):
    X, y, _ = sales
    with pytest.raises(ValueError, match=f"'{column}'.*category"):
        estimator().fit(read_csv(to_csv_buffer(X[["rooms", column]], **locale)), y)
