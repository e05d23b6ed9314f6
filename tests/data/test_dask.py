"""Dask collections give the same model as the same rows in memory."""

import operator
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import sgct
from conftest import FIXED_SETTINGS
from sgct._base.backend import ExecutionOptions
from sgct._data.metrics import sum_rows
from sgct._data.source_factory import open_source

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

ROW_COUNT = 3000
UNEVEN_LENGTHS = (0, 1, 1700, 0, 0, 30, 269, 1000, 0)
create_model = partial(sgct.CombinationRegressor, level=2, regularization=1e-3, opticom=None)


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """Make the sample smaller than the data, so that a fit must make passes over all rows."""
    monkeypatch.setattr("sgct._estimators.base._MAX_SAMPLE_ROWS", 1000)


@pytest.fixture(params=list(FIXED_SETTINGS))
def estimator(request):
    """Override the session fixture, which would interleave modules and restart the cluster."""
    return getattr(sgct, request.param)


@pytest.fixture
def fixed_estimator(estimator):
    return partial(estimator, regularization=1e-3, **FIXED_SETTINGS[estimator.__name__])


@pytest.fixture(scope="module")
def arrays(truth):
    """X, y and weights, some of which are zero."""
    rng = np.random.default_rng(0)
    X = rng.random((ROW_COUNT, 3))
    return X, truth(X) + rng.normal(0, 0.1, ROW_COUNT), rng.integers(0, 4, ROW_COUNT)


@pytest.fixture(scope="module")
def frame(arrays):
    """A pandas frame with mixed column types, the target "y" and the weights "w"."""
    X, y, weights = arrays
    rng = np.random.default_rng(1)
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    table.loc[::7, "a"] = np.nan
    table["count"] = pd.array(rng.integers(0, 9, ROW_COUNT), dtype="Int64")
    table.loc[::11, "count"] = pd.NA
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, ROW_COUNT), "D")
    table["town"] = rng.choice([f"town {index}" for index in range(60)], ROW_COUNT)
    # With UNEVEN_LENGTHS, one partition has only numeric strings and the next only missing values.
    table.loc[1701:1730, "town"] = rng.choice(["12", "13"], 30)
    table.loc[1731:1999, "town"] = None
    table["color"] = rng.choice(["red", "green"], ROW_COUNT)
    table.loc[2500:, "color"] = "blue"  # occurs in only one partition
    return table.assign(y=y + (table["color"] == "blue") + (table["town"] == "12"), w=weights)


def to_dask(table, lengths=UNEVEN_LENGTHS):
    """Convert a pandas frame or series to partitions of `lengths`, preserving `object` dtypes."""
    stops = np.cumsum(lengths)
    partitions = [
        table.iloc[stop - length : stop] for stop, length in zip(stops, lengths, strict=True)
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            lambda index: partitions[index], range(len(partitions)), meta=table.iloc[:0]
        )


def split_arguments(table):
    """Return X, y and the weights."""
    return table.drop(columns=["y", "w"]), table["y"], table["w"]


def assert_same_predictions(actual_model, expected_model, X):
    assert_allclose(actual_model.predict(X), expected_model.predict(X), rtol=0, atol=1e-8)


def assert_matches_in_memory_fit(X, y, weights=None):
    model = create_model().fit(X, y, weights)
    X, y, weights = (
        argument.compute() if hasattr(argument, "dask") else argument
        for argument in (X, y, weights)
    )
    assert_same_predictions(model, create_model().fit(X, y, weights), X)


def test_differently_chunked_arrays_match_in_memory_fit(fixed_estimator, arrays, queries, client):
    X, y, weights = arrays
    expected_model = fixed_estimator().fit(X, y, weights)

    collections = da.from_array(X, (700, 2)), da.from_array(y, 501), da.from_array(weights, 2000)
    assert_same_predictions(fixed_estimator().fit(*collections), expected_model, queries)


def test_parquet_with_mixed_types_matches_in_memory_fit(fixed_estimator, frame, client, tmp_path):
    to_dask(frame).to_parquet(tmp_path, write_index=False)
    X, y, weights = split_arguments(dd.read_parquet(tmp_path))
    X = X.astype({"color": "category"})
    assert not X["color"].cat.known

    model = fixed_estimator().fit(X, y, weights)
    in_memory = split_arguments(frame)
    expected = fixed_estimator().fit(*in_memory).predict(in_memory[0])
    assert_array_equal(model.feature_names_in_, in_memory[0].columns)
    assert_allclose(model.predict(X).compute(), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("sort_key", ["column", "target"])
def test_default_fit_is_accurate_on_sorted_uneven_chunks(
    estimator, sort_key, arrays, truth, queries, client
):
    X, y, _ = arrays
    order = np.argsort(X[:, 0] if sort_key == "column" else y)
    X, y = X[order], y[order]
    dask_model = estimator().fit(da.from_array(X, (UNEVEN_LENGTHS, 3)), da.from_array(y, 700))

    y_test = truth(queries) + np.random.default_rng(3).normal(0, 0.1, len(queries))
    dask_rmse, in_memory_rmse = (
        np.sqrt(np.mean((model.predict(queries) - y_test) ** 2))
        for model in (dask_model, estimator().fit(X, y))
    )
    assert dask_rmse <= 1.02 * in_memory_rmse
    assert dask_rmse < 0.12


@pytest.mark.parametrize("repeat_count", [1, 8])
def test_default_fit_makes_two_passes(estimator, repeat_count, arrays):
    X, y, _ = (np.tile(array.T, repeat_count).T for array in arrays)
    rows = np.column_stack([X, y]) + np.random.default_rng(0).normal(0, 0.01, (len(X), 4))
    read_lengths = []

    def read_block(block):
        read_lengths.append(len(block))
        return block

    lazy_rows = da.from_array(rows, (len(rows) // 3, 4)).map_blocks(read_block, meta=rows[:0])
    estimator().fit(lazy_rows[:, :3], lazy_rows[:, 3])
    assert sum(read_lengths) / len(rows) == 2


def test_parquet_is_read_once_per_pass(frame, tmp_path, monkeypatch):
    to_dask(frame, [1000] * 3).to_parquet(tmp_path, write_index=False)
    table = dd.read_parquet(tmp_path)
    engine = dd.io.parquet.arrow.ArrowDatasetEngine
    original_read_table, columns_by_read = engine._read_table, []

    def read_table(path, fs, row_groups, columns, *args, **kwargs):
        columns_by_read.append(sorted(columns))
        return original_read_table(path, fs, row_groups, columns, *args, **kwargs)

    monkeypatch.setattr(engine, "_read_table", read_table)
    create_model().fit(table[["a", "town"]], table["y"], table["w"])
    # Three files and four passes: row count, profile, normal equations and random effects.
    assert columns_by_read == [["a", "town", "w", "y"]] * 3 * 4


FRAME_OPERATIONS = {
    "filter": lambda table: table[table["b"] > 0.3],
    "dropna": lambda table: table.dropna(),
    "assign": lambda table: table.assign(c=table["b"] - table["b"].mean()),
    "categorize": lambda table: table.categorize(["town", "color"]),
    "repartition to one": lambda table: table.repartition(npartitions=1),
    "repartition by size": lambda table: table.repartition(partition_size="60kB"),
    "merge": lambda table: table.merge(pd.DataFrame({"color": ["red", "blue"], "k": [1, 2]})),
    "sort": lambda table: table.sort_values("b"),
    "persist": lambda table: table.persist(),
}


@pytest.mark.parametrize("operation", FRAME_OPERATIONS)
def test_transformed_frame_matches_in_memory_fit(operation, frame, request, tmp_path):
    if operation in ("sort", "persist"):  # these are implemented differently on a cluster
        request.getfixturevalue("client")
    to_dask(frame, [500] * 6).to_parquet(tmp_path, write_index=False)
    table = FRAME_OPERATIONS[operation](dd.read_parquet(tmp_path))
    in_memory = split_arguments(table.compute())
    model = create_model().fit(*split_arguments(table))
    assert_same_predictions(model, create_model().fit(*in_memory), in_memory[0])


def test_csv_matches_in_memory_fit(frame, tmp_path):
    to_dask(frame[["a", "b", "color", "y", "w"]], [1000] * 3).to_csv(tmp_path, index=False)
    assert_matches_in_memory_fit(*split_arguments(dd.read_csv(tmp_path / "*")))


def test_aligns_arguments_of_mixed_types_and_partitions(frame, arrays):
    X, y, weights = split_arguments(frame)
    X_lazy = to_dask(X)
    assert_matches_in_memory_fit(X_lazy, y, weights.tolist())
    assert_matches_in_memory_fit(X_lazy, to_dask(y, [0, 2999, 1]), da.from_array(arrays[2], 77))
    assert_matches_in_memory_fit(X_lazy, to_dask(frame[["y", "b"]], [1500] * 2), 2.0)
    y_and_weights = to_dask(weights, [1500] * 2)
    assert_matches_in_memory_fit(X_lazy, y_and_weights, y_and_weights)
    assert_matches_in_memory_fit(X, to_dask(frame[["y", "b"]]), to_dask(weights))


def test_accepts_unknown_row_count_but_not_unknown_column_count(arrays):
    X, y, weights = (da.from_array(array, 400) for array in arrays)
    mask = X[:, 0] > 0.5
    assert np.isnan(X[mask].shape[0])
    assert_matches_in_memory_fit(X[mask], y[mask], weights[mask])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        create_model().fit(X[:, X[0] > 0], y)


def test_accepts_partition_of_zero_weight(frame):
    X, y, weights = split_arguments(frame)
    assert_matches_in_memory_fit(to_dask(X), y, weights.where(weights.index > 1700, 0))


def test_reads_parquet_dates_and_decimals(frame, tmp_path):
    table = frame[["y", "w"]].assign(
        date=frame["day"].dt.date, price=[Decimal(f"{value:.2f}") for value in frame["b"]]
    )
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=1000)
    X_lazy, y_lazy, _ = split_arguments(dd.read_parquet(tmp_path, split_row_groups=True))
    X, y, _ = split_arguments(table)
    assert_same_predictions(create_model().fit(X_lazy, y_lazy), create_model().fit(X, y), X)


def test_object_dtype_is_text_in_frames_and_numeric_in_arrays(frame):
    X = frame[["b", "town"]].astype({"town": object})
    assert_matches_in_memory_fit(to_dask(X), frame["y"])
    with pytest.raises(ValueError, match="column 'b' is mostly numbers"):
        create_model().fit(to_dask(X.astype(object)), frame["y"])
    object_array = da.from_array(X.to_numpy(), (UNEVEN_LENGTHS, 2))
    assert_matches_in_memory_fit(object_array[:, :1], frame["y"])
    with pytest.raises(ValueError, match="Expected numbers in column 1"):
        create_model().fit(object_array, frame["y"])


def test_rejects_numeric_strings_unless_categorical(frame):
    X = frame[["b"]].assign(price=frame["c"].round(2).astype(str))
    with pytest.raises(ValueError, match="text in column 'price' is mostly numbers"):
        create_model().fit(to_dask(X), frame["y"])
    assert_matches_in_memory_fit(to_dask(X.astype({"price": "category"})), frame["y"])


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("b", np.inf, "X contains infinity in column 'b'"),
        ("y", np.nan, "y contains NaN"),
        ("w", -1, "sample_weight must be finite and not negative"),
    ],
)
def test_invalid_value_on_worker_raises_in_caller(column, value, message, frame, client):
    table = frame.copy()
    table.loc[1710, column] = value
    model = create_model()
    with pytest.raises(ValueError, match=message):
        model.fit(*split_arguments(to_dask(table)))
    assert not hasattr(model, "n_features_in_")


def test_rejects_invalid_shapes(frame):
    X, y, weights = split_arguments(to_dask(frame))
    for arguments, message in [
        ((X, y[y > 1]), r"X has 3000 rows, but y has the shape \(\d+,\)"),
        ((X, np.ones(3001)), r"X has 3000 rows, but y has the shape \(3001,\)"),
        ((X, y, da.ones(5)), r"X has 3000 rows, but sample_weight has the shape \(5,\)"),
        ((X, None), "y should be a 1d array"),
        ((X, X["color"]), "Expected numbers in y"),
        ((X[y > 99], y[y > 99]), "0 sample"),
        ((X, y, 0 * weights), "0 sample"),
        ((y, y), "2D array|2-dimensional"),
        ((da.ones(ROW_COUNT), y), "2D array"),
    ]:
        with pytest.raises(ValueError, match=message):
            create_model().fit(*arguments)


def test_rejects_partition_length_that_changes_between_passes(frame):
    lengths = iter(range(100, ROW_COUNT))
    table = to_dask(frame, [ROW_COUNT]).map_partitions(
        lambda partition: partition.head(next(lengths)), meta=frame.iloc[:0]
    )
    with pytest.raises(ValueError, match="persist them"):
        create_model().fit(*split_arguments(table))


@pytest.mark.parametrize("targets", ["y", ["y", "w"]])
@pytest.mark.parametrize("method", ["predict", "gradient"])
def test_lazy_results_match_in_memory_results(method, targets, frame, client):
    X_frame, X_array = split_arguments(frame)[0], frame[["a", "b", "c"]].to_numpy()
    for X, X_lazy in [
        (X_frame, to_dask(X_frame)),
        (X_array, da.from_array(X_array, (UNEVEN_LENGTHS, 2))),
    ]:
        evaluate = getattr(create_model().fit(X, frame[targets]), method)
        expected, actual = evaluate(X), evaluate(X_lazy)
        assert isinstance(actual, da.Array) == (isinstance(X_lazy, da.Array) or expected.ndim == 3)
        assert actual.shape[1:] == expected.shape[1:]
        assert_array_equal(actual.compute(), expected)
    assert actual.shape == expected.shape  # the row count of an array is known


def test_lazy_uncertainty_matches_in_memory_uncertainty(frame):
    X = frame[["b", "c"]]
    model = sgct.SparseGridRegressor(max_steps=2).fit(to_dask(X), frame["y"])
    actual = model.predict_interval(to_dask(X)), *model.predict(to_dask(X), return_std=True)
    expected = model.predict_interval(X), *model.predict(X, return_std=True)
    assert_array_equal(np.column_stack(dask.compute(*actual)), np.column_stack(expected))


def test_predict_validates_columns_eagerly_and_values_lazily(frame):
    X = frame[["b", "c"]]
    model = create_model().fit(to_dask(X), frame["y"])
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(to_dask(X[["c", "b"]]))
    result = model.predict(to_dask(X.assign(c=np.inf)))
    with pytest.raises(ValueError, match="infinity in column 'c'"):
        result.compute()


@pytest.fixture(scope="module")
def parquet_directory(arrays, tmp_path_factory):
    """A Parquet table with so many columns that Dask fuses partitions when few are selected."""
    X, y, weights = arrays
    columns = {"a": X[:, 0], "b": X[:, 1], "y": y, "w": weights, "id": np.arange(ROW_COUNT)}
    table = pd.DataFrame(columns | {f"extra {index}": X[:, 2] for index in range(10)})
    directory = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(table, 12).to_parquet(directory, write_index=False)
    return directory


def merge_with_self(table):
    """Return the same rows after a join, which shuffles them."""
    return table.drop(columns="b").merge(table[["id", "b"]], on="id")


ROW_OPERATIONS = {
    "identity": lambda table: table,
    "filter": lambda table: table[table["extra 0"] > 0.1][["a", "b", "y", "w", "id"]],
    "concat": lambda table: dd.concat([table, table]),
    "merge": merge_with_self,
    "shuffle": lambda table: table.shuffle("id"),
    "set_index": lambda table: table.set_index("extra 0"),
    "groupby": lambda table: table.groupby("extra 0").mean(split_out=4),
}


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize("operation", ROW_OPERATIONS)
def test_score_and_predict_keep_rows_paired(operation, on_cluster, parquet_directory, request):
    if on_cluster:
        request.getfixturevalue("client")
    table = ROW_OPERATIONS[operation](dd.read_parquet(parquet_directory))
    X, y, weights, rows = table[["a", "b"]], table["y"], table["w"], table.compute()
    model = sgct.SparseGridRegressor(max_steps=1).fit(rows[["a", "b"]], rows["y"])

    expected = r2_score(rows["y"], model.predict(rows[["a", "b"]]), sample_weight=rows["w"])
    assert model.score(X, y, weights) == pytest.approx(expected, abs=1e-12)
    result = table.assign(center=model.predict(X), high=model.predict_interval(X)[1]).compute()
    assert_allclose(result["center"], model.predict(result[["a", "b"]]), atol=1e-12)
    assert_allclose(result["high"], model.predict_interval(result[["a", "b"]])[:, 1], atol=1e-12)


def list_chunk_rows(chunk, options):
    return list(zip(chunk.groups, chunk.table.values[:, 0], chunk.targets[:, 0], strict=True))


def collect_rows(X, y, weights, groups):
    """Make one pass, and return (group, first column of X, y) for each row."""
    source = open_source(X, y, weights, groups, None)
    return source.reduce(list_chunk_rows, operator.add, ExecutionOptions(2))


X_SELECTIONS = {
    "columns": lambda table: table[["id"]],
    "renamed": lambda table: table.add_prefix("x")[["xid"]],  # Dask would shuffle it separately
    "repartitioned": lambda table: table[["id"]].repartition(npartitions=5),
}


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize("selection", X_SELECTIONS)
def test_pass_shuffles_all_arguments_together(selection, on_cluster, parquet_directory, request):
    if on_cluster:
        request.getfixturevalue("client")
    table = merge_with_self(dd.read_parquet(parquet_directory))
    X = X_SELECTIONS[selection](table)
    actual = collect_rows(X, 2 * table["id"], table["w"], table["id"].astype(str))
    expected = [(str(row_id), row_id, 2 * row_id) for row_id in range(ROW_COUNT)]
    assert sorted(actual, key=lambda row: row[1]) == expected


def test_rejects_arguments_from_different_shuffles(parquet_directory):
    unshuffled = dd.read_parquet(parquet_directory)
    shuffled, in_memory = merge_with_self(unshuffled), np.ones(ROW_COUNT)
    X, y = shuffled[["a", "b"]], shuffled["y"]
    for arguments, name in [
        ((X, in_memory), "y"),
        ((X, unshuffled["y"]), "y"),
        ((X, unshuffled.shuffle("id")["y"]), "y"),
        ((X.to_dask_array(), y.to_dask_array()), "y"),
        ((X, y, in_memory), "sample_weight"),
        ((unshuffled[["a", "b"]], y), "y"),
        ((X.compute(), y), "y"),
    ]:
        with pytest.raises(ValueError, match=f"X and {name} cannot be paired.*persist"):
            create_model().fit(*arguments)
    persisted = shuffled.persist()
    assert_matches_in_memory_fit(persisted[["a", "b"]], persisted["y"].compute(), 2.0)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_each_shuffle_method_is_rejected_until_persisted(on_cluster, parquet_directory, request):
    if on_cluster:
        request.getfixturevalue("client")
    table = dd.read_parquet(parquet_directory)[["id", "a"]]
    for shuffled in (
        table.shuffle("id"),
        table.shuffle("id", shuffle_method="tasks"),
        table.shuffle("id", shuffle_method="tasks", max_branch=2),
        table.sort_values("a"),
        table.merge(table[["id"]], on="id"),
        table.merge(table[["id"]].repartition(npartitions=2), on="id", broadcast=True),
    ):
        with pytest.raises(ValueError, match="X and y cannot be paired"):
            collect_rows(shuffled[["id"]], np.ones(ROW_COUNT), None, None)
        persisted = shuffled.persist()
        row_ids = persisted["id"].compute().to_numpy()
        expected = [(row_id, row_id, row_id) for row_id in row_ids]
        assert collect_rows(persisted[["id"]], row_ids, None, row_ids) == expected


def test_aligns_groups_of_any_container_type(frame):
    X, y, labels = frame[["b"]], frame["y"], frame["color"]
    expected = list(zip(labels, X["b"], y, strict=True))
    for groups in (
        labels,
        labels.tolist(),
        to_dask(labels),
        to_dask(labels.astype("category").to_frame(), [5, 0, 2995]),
        da.from_array(labels.to_numpy(dtype="U5"), 77),
    ):
        assert collect_rows(to_dask(X), to_dask(y), None, groups) == expected
    with pytest.raises(ValueError, match=r"groups has the shape \(5,\)"):
        collect_rows(to_dask(X), y, None, da.ones(5))


def test_infers_unspecified_column_types(frame):
    def list_categories(chunk, options):
        return [set(chunk.table.categories[0])]

    codes = frame["w"].to_numpy()
    table = pd.DataFrame({"code": codes, "b": frame["b"], "color": frame["color"]})
    for X, inferred_types, text_indices in [
        (da.from_array(table[["code", "b"]].to_numpy(), (UNEVEN_LENGTHS, 1)), ("number",), ()),
        (to_dask(table), ("number", "category"), (2,)),
        (to_dask(table.astype({"code": str})), ("number", "category"), (2,)),
    ]:
        source = open_source(X, frame["y"], None, None, ("category", *[None] * len(inferred_types)))
        assert source.column_types == ("category", *inferred_types)
        assert source.unchecked_text_indices == text_indices
        categories = set().union(*sum_rows(source, list_categories, ExecutionOptions()))
        assert categories == {"0", "1", "2", "3"}


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_score_matches_sklearn_r2_score(offset, is_lazy, frame):
    X, weights = frame[["b", "c"]], frame["w"].where(frame.index > 1700, 0)
    y = frame[["y", "b"]].assign(exact_constant=2.0, shifted_constant=3.0) + offset
    model = create_model().fit(X, y)
    y["shifted_constant"] += 1
    expected = r2_score(y - offset, model.predict(X) - offset, sample_weight=weights)
    actual = model.score(to_dask(X) if is_lazy else X, y, weights)
    assert actual == pytest.approx(expected, abs=1e-6 if offset else 1e-12)
    with pytest.raises(ValueError, match="4 target"):
        model.score(to_dask(X) if is_lazy else X, y["y"])


def test_accepts_columns_named_like_array_attributes(frame):
    X = frame[["a", "b", "c"]].set_axis(["chunks", "dtype", "name"], axis=1)
    assert_matches_in_memory_fit(to_dask(X), frame["y"])


@pytest.mark.parametrize("scheduler", ["synchronous", "threads", ThreadPoolExecutor])
def test_configured_scheduler_overrides_active_client(scheduler, arrays, client):
    read_lengths = []

    def read_block(block):
        read_lengths.append(len(block))
        return block

    X = da.from_array(arrays[0], 1000).map_blocks(read_block, meta=arrays[0][:0])
    with (
        ThreadPoolExecutor(2) as pool,
        dask.config.set(scheduler=scheduler if isinstance(scheduler, str) else pool),
    ):
        create_model().fit(X, arrays[1])
    assert read_lengths  # a worker process would append to a copy of the list


def test_optimize_coefficients_matches_in_memory_result(frame):
    X, y, weights = split_arguments(frame)
    actual_model = create_model().fit(X, y)
    actual_model.optimize_coefficients(to_dask(X), to_dask(y), "least_squares", weights)
    expected_model = create_model().fit(X, y).optimize_coefficients(X, y, "least_squares", weights)
    assert_same_predictions(actual_model, expected_model, X)


def test_in_memory_fit_imports_neither_dask_nor_pandas():
    script = (
        "import sys, sgct, sgct._data.dask_prediction, sgct._data.dask_source;"
        "sgct.CombinationRegressor().fit([[0], [1], [2]], [0, 1, 2]).predict([[1]]);"
        "sgct.SparseGridClassifier().fit([[0], [1], [2]], [0, 1, 1]).predict([[1]]);"
        "sys.exit(sorted({'dask', 'distributed', 'pandas'} & sys.modules.keys()) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
