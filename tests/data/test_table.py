"""Unit tests for the conversion of arrays and data frames to a `Table`."""

import datetime as dt
import hashlib
import itertools
import pickle
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sgct import CombinationRegressor
from sgct._data.columns import reject_recoded_categories
from sgct._data.source import TableChunks
from sgct._data.table import concatenate, read_numbers, read_table

NAN = np.nan
NOON = dt.datetime(2021, 3, 4, 12, 0, 0, 123000)
NOON_UTC = NOON.replace(tzinfo=dt.UTC)
NOON_SECONDS = 1614859200.123


def to_2d(column):
    """Wrap `column` in a one-column frame, array or nested list of the same library."""
    match column:
        case pd.Series() | pl.Series():
            return column.to_frame("x")
        case pa.Array():
            return pa.table({"x": column})
        case np.ndarray():
            return column[:, None]
        case _:
            return [[value] for value in column]


def create_object_series(*values):
    return pd.Series(values, dtype=object)


def decode_categories(table, column_index=0):
    """Return the category key of each row, with None for missing values."""
    return [
        None if np.isnan(code) else table.categories[column_index][int(code)]
        for code in table.values[:, column_index]
    ]


def assert_reads_as(column, expected_type, expected_values):
    table = read_table(to_2d(column))
    assert table.column_types == (expected_type,)
    assert_array_equal(table.values[:, 0], expected_values)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arrays_are_not_copied(dtype, tmp_path):
    np.save(tmp_path / "X.npy", np.ones((6, 4), dtype))
    for X in (np.ones((6, 4), dtype)[::-2, ::2], np.load(tmp_path / "X.npy", mmap_mode="r")):
        assert np.shares_memory(read_table(X).take(slice(1, 3)).values, X)
        assert np.shares_memory(read_numbers(X[:, 0], "y"), X)


def test_converts_byte_swapped_unaligned_and_float16_arrays():
    expected = np.arange(6.0).reshape(3, 2)
    byte_swapped = expected.astype(expected.dtype.newbyteorder())
    unaligned = np.frombuffer(b"\0" + expected.tobytes(), offset=1).reshape(3, 2)
    for X in (byte_swapped, unaligned, expected.astype(np.float16)):
        actual = read_table(X).values
        assert actual.dtype == np.float64
        assert actual.flags.aligned
        assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "column",
    [
        [1, 0, None],
        [True, 0.0, " "],
        np.ma.array([1, 0, 7], mask=[0, 0, 1]),
        np.ma.array([1, 0, "?"], mask=[0, 0, 1], dtype=object),
        create_object_series(Decimal(1), np.False_, pd.NA),
        *(
            pd.Series([1, 0, None], dtype=dtype)
            for dtype in ("float32", "Int8", "Float64", "boolean", "int64[pyarrow]", "Sparse")
        ),
        pd.Series([Decimal(1), Decimal(0), None], dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
        *(
            pl.Series([1, 0, None]).cast(dtype)
            for dtype in (pl.Int64, pl.UInt8, pl.Boolean, pl.Int128)
        ),
        pl.Series([Decimal(1), Decimal(0), None]),
        pa.array([1, 0, None]),
        pa.array([True, False, None]),
    ],
)
def test_reads_numeric_columns(column):
    assert_reads_as(column, "number", [1, 0, NAN])


@pytest.mark.parametrize(
    "column",
    [
        ["b", "a", None, " b", ""],
        np.array(["b", "a", "", "b", " "]),
        np.array([b"b", b"a", b"", b"b", b" "]),
        *(
            pd.Series(["b", "a", None, "b ", ""], dtype=dtype)
            for dtype in (object, "string", "category", pd.ArrowDtype(pa.string()))
        ),
        *(
            pl.Series(["b", "a", None, "b", ""], dtype=dtype)
            for dtype in (pl.String, pl.Categorical, pl.Enum(["", "z", "a", "b"]))
        ),
        pa.array(["b", "a", None, "b", ""]),
        pa.array(["b", "a", None, "b", ""]).dictionary_encode(),
    ],
)
def test_reads_text_columns_as_categories(column):
    table = read_table(to_2d(column))
    assert table.column_types == ("category",)
    assert decode_categories(table) == ["b", "a", None, "b", None]
    assert len(set(table.categories[0])) == len(table.categories[0])


NAIVE_DATETIME_COLUMNS = [
    [NOON, None],
    create_object_series(pd.Timestamp(NOON), pd.NaT),
    np.ma.array([NOON, NOON], mask=[0, 1], dtype="M8[ms]"),
    pd.Series([NOON, None], dtype="timestamp[us][pyarrow]"),
    pd.Series([NOON, None], dtype="period[ms]"),
    pa.array([NOON, None]),
    *(np.array([NOON, None], dtype=f"M8[{unit}]") for unit in ("ms", "us", "ns")),
    *(pd.Series([NOON, None], dtype=f"M8[{unit}]") for unit in ("ms", "ns")),
    *(pl.Series([NOON, None], dtype=pl.Datetime(unit)) for unit in ("ms", "ns")),
]
AWARE_DATETIME_COLUMNS = [
    [NOON_UTC.astimezone(dt.timezone(dt.timedelta(hours=-3))), None],
    pd.Series([NOON_UTC, None]).dt.tz_convert("Asia/Tokyo"),
    pd.Series([NOON_UTC, None], dtype=pd.ArrowDtype(pa.timestamp("ns", "CET"))),
    pl.Series([NOON_UTC, None]).dt.convert_time_zone("America/Lima"),
    pa.array([NOON_UTC, None], pa.timestamp("ms", "Asia/Tokyo")),
]


@pytest.mark.parametrize(
    ("column_type", "columns"),
    [("datetime", NAIVE_DATETIME_COLUMNS), ("datetime_tz", AWARE_DATETIME_COLUMNS)],
)
def test_datetimes_are_independent_of_unit_and_zone(column_type, columns):
    for column in columns:
        assert_reads_as(column, column_type, [NOON_SECONDS, NAN])
    keys = {decode_categories(read_table(to_2d(column), ("category",)))[0] for column in columns}
    assert len(keys) == 1


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pl.Series,
        pa.array,
        lambda dates: np.array(dates, dtype="M8[D]"),
        lambda dates: pd.Series(dates, dtype="date32[pyarrow]"),
        lambda dates: pd.Series(np.array(dates, dtype="M8[s]")),
        lambda dates: create_object_series(*map(pd.Timestamp, dates)),
    ],
)
def test_reads_minimum_and_maximum_date(convert):
    column = convert([dt.date.min, dt.date.max, None])
    assert_reads_as(column, "datetime", [-62135596800, 253402214400, NAN])


@pytest.mark.parametrize(
    "column",
    [
        *(
            convert([value, None])
            for convert in (list, pd.Series, pl.Series, pa.array)
            for value in (dt.timedelta(seconds=90.5), dt.time(0, 1, 30, 500000))
        ),
        np.array([90500, "NaT"], dtype="m8[ms]"),
        pd.Series([dt.timedelta(seconds=90.5), None], dtype="duration[ms][pyarrow]"),
    ],
)
def test_reads_durations_and_times_of_day_as_seconds(column):
    assert_reads_as(column, "duration", [90.5, NAN])


@pytest.mark.parametrize(
    "column",
    [
        [True, 0.1, None],
        ["1.0", "0.1", ""],
        [Decimal("1.00"), Decimal("0.10"), NAN],
        np.array([1, 0.1, NAN], dtype=np.float32),
        pd.Series([1, 0.1, None], dtype="Float32"),
        pd.Series([1, 0.1, None], dtype="category"),
        pd.Series([1, 0.1, None], dtype="float32").astype("category"),
        pl.Series([1.0, 0.1, None], dtype=pl.Float32),
    ],
)
def test_category_keys_are_independent_of_dtype(column):
    assert decode_categories(read_table(to_2d(column), ("category",))) == ["1", "0.1", None]


@pytest.mark.parametrize("convert", [list, pl.Series, lambda ids: pd.Series(ids, dtype="Int64")])
def test_large_integer_categories_remain_distinct(convert):
    table = read_table(to_2d(convert([2**60, 2**60 + 1, None])), ("category",))
    assert decode_categories(table) == [str(2**60), str(2**60 + 1), None]


@pytest.mark.parametrize(
    "column_type", ["number", "category", "datetime", "datetime_tz", "duration"]
)
def test_missing_and_empty_columns_match_every_type(column_type):
    for column in (
        [None, " "],
        np.full(2, NAN),
        pd.Series([pd.NaT, pd.NaT]),
        pd.Series([None, None], dtype="string"),
        pd.Series([None, None], dtype=pd.CategoricalDtype(["a"])),
        pl.Series([None, None]),
        pl.Series([None, None], dtype=pl.String),
        pa.nulls(2),
    ):
        table = read_table(to_2d(column), (column_type,))
        assert table.column_types == (column_type,)
        assert (0 in table.categories) == (column_type == "category")
        assert_array_equal(table.values, [[NAN], [NAN]])
        if not isinstance(column, list):
            assert read_table(to_2d(column[:0]), (column_type,)).values.shape == (0, 1)


@pytest.mark.parametrize(
    ("column_type", "column", "message"),
    [
        ("datetime", AWARE_DATETIME_COLUMNS[1], "without a time zone in column 'x'"),
        ("datetime_tz", pd.Series([NOON]), "with a time zone in column 'x'"),
        ("duration", pl.Series([1.0]), "durations in column 'x'"),
        ("number", [None, "red"], "numbers in column 0.*'red'"),
        (None, [NOON, NOON_UTC], "time zone in column 0"),
        (None, [NOON, 3.0], "numbers in column 0"),
        (None, pd.Series([1j]), "Complex.*column 'x'"),
        (None, pl.Series([[1, 2]]), "column 'x'"),
    ],
)
def test_type_mismatch_error_names_column(column_type, column, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_table(to_2d(column), column_type and (column_type,))


@pytest.mark.parametrize("convert", [pd.Series, pl.Series])
@pytest.mark.parametrize(
    ("strings", "reported_value"),
    [
        (["130.0", "?", "95.5"], "?"),
        (["?"] * 50 + [str(n) for n in range(20)], "?"),
        (["1", "2"], "1"),
        *(
            ([text], text)
            for text in ("3,5", "1.234,5", "1 200", "1\u202f200", "12%", "$5", "-1,5E-3", "45°")
        ),
        *(([text], text) for text in ("2021-03-04", "04.03.2021", "3/4/21")),
        *(
            ([template.format(n) for n in range(1, 13)], template.format(1))
            for template in (
                *("{}.5kg", "{} kg", "{}mm", "-{},5°C", "{} km/h", "{} m²", "{}µg", "{}円"),
                *("USD {}.50", "US${}", "~{}k", "3/{}/21 9:30", "{} Mar 2021", "March {}, 2021"),
                *("5ft {}in", "2021-03-{:02}T10:00:00Z", "2021年{}月"),
            )
        ),
        ([f"{n}{unit}" for n in range(1, 30) for unit in ("g", "kg", " lb")], "1g"),
        (list(pd.date_range("2021", periods=365).strftime("%d %b %Y")), "01 Jan 2021"),
    ],
)
def test_rejects_numeric_and_temporal_strings(convert, strings, reported_value):
    X = to_2d(convert(strings))
    with pytest.raises(ValueError, match=r"'x' is mostly numbers.*categorical_features") as error:
        read_table(X, (None,))
    assert repr(reported_value) in str(error.value)
    assert len(read_table(X, ("category",)).categories[0]) == len(set(strings))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(["130.0", "?", "95.5"], dtype="category"),
        pl.Series(["2021-03-04"], dtype=pl.Categorical),
        pd.Series(pd.cut([1, 2, 3], 2)),
        ["A1", "B2", "1.5Fin", "2Story", "7"],
        ["none"] * 9 + ["1", "2"],
        ["36 months", "60 months"],
        ["<18", "18-25", "65+"],
        ["1st", "2nd", "3rd"],
        [f"[{n}-{n + 5})" for n in range(0, 100, 5)],
        [f"{n}-{n + 4} years" for n in range(0, 100, 5)],
        *(
            [template.format(n) for n in range(300)]
            for template in ("level {}", "L{}", "#{}", "E{}.9", "ORD-2021-{:04}", "row {} seat 7")
        ),
        [hashlib.sha256(bytes(n)).hexdigest()[:8] for n in range(1000)],
    ],
)
def test_accepts_category_names_with_digits(column):
    assert read_table(to_2d(column)).column_types == ("category",)


def test_canonically_equivalent_strings_are_same_category():
    composed = ["Z\u00fcrich", "\ud55c", "\u00c5"]
    equivalent = [unicodedata.normalize("NFD", text) for text in composed[:2]] + ["\u212b"]
    strings = composed + equivalent
    for column_types in (None, ("category",)):
        for column in (strings, pl.Series(strings), pd.Series(strings)):
            assert decode_categories(read_table(to_2d(column), column_types)) == composed * 2
    assert decode_categories(read_table([[equivalent[0].encode()]])) == composed[:1]


@pytest.mark.parametrize(
    ("fitted_categories", "new_categories", "is_rejected"),
    [
        (["red", "green"], ["0", "1", "-1"], True),
        (["L1", "L2"], ["0.5"], True),
        (["0", "1"], ["red", "green"], True),
        (["red", "green"], ["blue"], False),
        (["red", "green"], ["red", "7"], False),
        (["red", "green"], [], False),
        ([], ["7"], False),
        (["Golf", "308"], ["208"], False),
        (["01", "02"], ["3"], False),
        (["0", "1"], ["False", "TRUE"], False),
        (["false", "true"], ["0", "1"], False),
    ],
)
def test_rejects_recoded_but_not_unseen_categories(fitted_categories, new_categories, is_rejected):
    if is_rejected:
        with pytest.raises(ValueError, match="column 'paint'"):
            reject_recoded_categories(fitted_categories, new_categories, "column 'paint'")
    else:
        reject_recoded_categories(fitted_categories, new_categories, "column 'paint'")


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, pl.DataFrame, np.ndarray.tolist])
def test_infers_unspecified_column_types(convert):
    X = np.array([[3, 0.5], [NAN, 1.5], [7, 2.5]])
    table = read_table(convert(X), ("category", None))
    assert table.column_types == ("category", "number")
    assert decode_categories(table) == ["3", None, "7"]
    assert_array_equal(table.values[:, 1], X[:, 1])
    with pytest.raises(ValueError, match="2 columns, but 1"):
        read_table(convert(X), (None,))


def test_infers_unspecified_column_types_of_memory_map(tmp_path, monkeypatch):
    monkeypatch.setattr("sgct._data.source._VALUES_PER_CHUNK", 1)
    np.save(tmp_path / "X.npy", np.arange(80_000.0).reshape(-1, 2) // 40_000)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    chunks = TableChunks(X, ("category", None))
    assert chunks.column_types == ("category", "number")
    assert [table.categories[0] for _, table in chunks] == [["0"], ["0", "1"], ["1"]]
    assert all(np.shares_memory(table.values, X) for _, table in TableChunks(X, (None, None)))


STRING_VIEW_ARRAY = pa.array(["p", None, "q"], pa.string_view())


@pytest.mark.parametrize("row_count", [1, 3, 3000])
@pytest.mark.parametrize(
    "array",
    [
        STRING_VIEW_ARRAY,
        pa.array([b"p", None, b"q"], pa.binary_view()),
        pa.DictionaryArray.from_arrays(pa.array([0, None, 2], pa.uint32()), STRING_VIEW_ARRAY),
    ],
)
def test_reads_arrow_view_types(array, row_count):
    column = pa.chunked_array([array] * 1000)[:row_count]
    arrow_table = pa.table({"x": column, "n": np.ones(row_count)})
    pandas_frame = pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(column), "n": 1.0})
    expected = (["p", None, "q"] * 1000)[:row_count]
    for X in (arrow_table, pandas_frame):
        for column_types in (None, ("category", "number")):
            assert decode_categories(read_table(X, column_types)) == expected


@pytest.mark.parametrize(
    "convert", [pl.Series, pa.array, lambda strings: pl.Series(strings, dtype=pl.Categorical)]
)
def test_reads_long_text_columns(convert):
    table = read_table(to_2d(convert(["b", "a", None, "b ", ""] * 1000)))
    assert decode_categories(table) == ["b", "a", None, "b", None] * 1000


PANDAS_COLUMNS = [
    *(pd.Series([" a", None, "b"], dtype=dtype) for dtype in (object, "string", "category")),
    pd.Series(["a", None, "b"], dtype=pd.ArrowDtype(pa.string())),
    *(
        pd.Series([0.1, None, 2], dtype=dtype)
        for dtype in ("f4", "f8", "Float32", "float[pyarrow]")
    ),
    *(
        pd.Series([2**60 + 1, None, 2], dtype=dtype)
        for dtype in ("Int64", "int64[pyarrow]", "category")
    ),
    pd.Series([2**60 + 1, 0, 2]),
    pd.Series([True, False, True]),
    pd.Series([True, None, False], dtype="boolean"),
    pd.Series(["2021-03-04 12:00:00.123456789", None, "2022-01-01 00:00:00.0"], dtype="M8[ns]"),
    pd.Series([1, None, 2], dtype="m8[ns]"),
]
POLARS_COLUMNS = [
    *(pl.Series([" a", None, "b"], dtype=dtype) for dtype in (pl.String, pl.Categorical)),
    *(pl.Series([0.1, None, 2], dtype=dtype) for dtype in (pl.Float32, pl.Float64)),
    pl.Series([2**60 + 1, None, 2]),
    pl.Series([True, None, False]),
    pl.Series([Decimal("0.1"), None, Decimal(2)]),
    *(pl.Series([1, None, 2]).cast(dtype) for dtype in (pl.Datetime("ns"), pl.Duration("ns"))),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("create_frame", "columns"),
    [
        (pd.DataFrame, PANDAS_COLUMNS),
        (pl.DataFrame, POLARS_COLUMNS),
        (lambda columns: pl.DataFrame(columns).to_arrow(), POLARS_COLUMNS),
    ],
)
def test_short_frame_path_matches_general_path(create_frame, columns, monkeypatch):
    def read_columns(X, column_types):
        table = read_table(X, column_types)
        return [
            decode_categories(table, index)
            if index in table.categories
            else list(map(repr, table.values[:, index]))
            for index in range(2)
        ]

    for first, second in itertools.product(columns, repeat=2):
        X = create_frame({"a": first, "b": second})
        column_types = read_table(X, ("category", None)).column_types
        for rows in (X[:1], X[1:2], X):
            with monkeypatch.context() as patch:
                patch.setattr("sgct._data.table._MAX_SHORT_FRAME_ROWS", 0)
                expected = read_columns(rows, column_types)
            assert read_columns(rows, column_types) == expected, (first.dtype, second.dtype)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_checks_feature_names_for_every_library(convert):
    def create_frame(*names):
        return convert({name: [0.5] for name in names})

    model = CombinationRegressor(level=1).fit(create_frame("a", "b"), [1])
    assert list(model.feature_names_in_) == ["a", "b"]
    with pytest.raises(ValueError, match="must be in the same order"):
        model.predict(create_frame("b", "a"))
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- q\n.*missing:\n- b\n$"):
        model.predict(create_frame("a", "q"))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(np.ones((1, 2)))
    model.fit(np.ones((1, 2)), [1])
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.predict(create_frame("a", "b"))
    with pytest.raises(ValueError, match=r"X has 3 features, but .* is expecting 2"):
        model.predict([[1, 2, 3]])


def test_accepts_duplicate_but_not_mixed_type_pandas_names():
    model, X = CombinationRegressor(level=1), pd.DataFrame([[1, 2]], columns=["a", "a"])
    assert list(model.fit(X, [1]).feature_names_in_) == ["a", "a"]
    assert model.predict(X).shape == (1,)
    with pytest.raises(TypeError, match="string names"):
        model.fit(X.set_axis(["a", 1], axis=1), [1])


def test_frame_matches_its_object_array():
    X = pd.DataFrame({"n": [1.5, NAN], "t": ["a", None], "d": [NOON, None], "b": [True, False]})
    expected = read_table(X)
    assert expected.column_types == ("number", "category", "datetime", "number")
    renamed = X.set_axis([0, 0, (1, 2), None], axis=1)
    for X_converted in (X.to_numpy(), X.to_numpy().tolist(), renamed):
        actual = read_table(X_converted)
        assert actual.column_types == expected.column_types
        assert actual.categories == expected.categories
        assert_array_equal(actual.values, expected.values)


def test_column_labels_are_picklable():
    table = pickle.loads(pickle.dumps(read_table(pd.DataFrame({"age": [1], 7: [2]}))))
    assert list(table.labels) == ["column 'age'", "column 7"]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (pd.Series([1.0]), "Reshape your data"),
        (np.ones((2, 2, 2)), "dim 3"),
        (np.ones((2, 0)), "0 feature"),
        (pd.DataFrame(index=[0, 1]), "0 feature"),
        (np.ones((2, 2), complex), "Complex data"),
        (sparse.eye(2).tocsr(), "[Ss]parse"),
        ([[1, 2], [3]], "rows of X"),
        (pl.LazyFrame({"x": [1]}), "collect"),
    ],
)
def test_rejects_unsupported_input(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_table(X)


def test_concatenate_merges_used_categories():
    first = read_table([["a", 1], ["unused", 2], ["b", 3]]).take(np.array([0, 2]))
    second = read_table([["c", 4], [None, 5], ["a", 6]])
    table = concatenate([first, second.take(slice(0)), second])
    assert decode_categories(table) == ["a", "b", "c", None, "a"]
    assert sorted(table.categories[0]) == ["a", "b", "c"]
    assert_array_equal(table.values[:, 1], [1, 3, 4, 5, 6])
    assert decode_categories(second) == ["c", None, "a"]
    assert concatenate([first]).categories == {0: ["a", "b"]}


@pytest.mark.parametrize(
    "y",
    [
        [1, None],
        pd.Series([1, None], dtype="Int64"),
        create_object_series(1, pd.NA),
        pl.Series([True, None]),
    ],
)
def test_read_numbers_converts_missing_values_to_nan(y):
    assert_array_equal(read_numbers(y, "y"), np.array([1, NAN]), strict=True)
    assert_array_equal(read_numbers(to_2d(y), "y"), np.array([[1], [NAN]]), strict=True)


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2"],
        [1j],
        [NOON],
        3.0,
        [[1], [1, 2]],
        np.ones((1, 1, 1)),
        pd.Series(["a"]),
        pl.DataFrame({"x": ["a"]}),
    ],
)
def test_read_numbers_error_names_argument(values):
    with pytest.raises(ValueError, match="sample_weight"):
        read_numbers(values, "sample_weight")
