"""Saving, pickling and copying preserve a model; a failed save preserves the old file."""

import copy
import math
import os
import pickle
import signal
import subprocess
import sys
from zipfile import ZipFile

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import sgct
from saved.comparison import assert_models_equal, save_and_load
from sgct._io import archive
from sgct._io.format_3 import NODE_TYPES
from sgct._io.integrity import iterate_stored_nodes
from sgct._model.node import Node, find_node
from sgct._model.projection import ProjectedModel

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and limits")


def dump_and_memory_map(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


@pytest.mark.parametrize(
    "duplicate",
    [
        save_and_load,
        dump_and_memory_map,
        lambda model, _: pickle.loads(pickle.dumps(model)),
        lambda model, _: copy.deepcopy(model),
    ],
    ids=["save", "joblib", "pickle", "deepcopy"],
)
def test_copy_is_identical(models, new_table, path, duplicate):
    for name, model in models.items():
        assert_models_equal(duplicate(model, path.with_stem(name)), model, new_table[0])


def test_every_node_type_is_registered_and_covered(models):
    nodes = [node for m in models.values() for node in iterate_stored_nodes(m.state_.predictor)]
    assert set(map(type, nodes)) == set(NODE_TYPES.values()) == set(Node.__subclasses__())


def test_projection_of_array_input(path, rng):
    X = rng.random((400, 4))
    model = sgct.SparseGridRegressor().fit(X, np.abs(X.sum(axis=1) - 1.5))
    assert find_node(model.state_.predictor, ProjectedModel)
    assert_models_equal(save_and_load(model, path), model, X)


def test_file_contains_no_training_row(estimator, data, path):
    X, y = data
    estimator().fit(X[:40], y[:40]).save(path)
    with ZipFile(path) as file:
        arrays = [np.load(file.open(name)) for name in file.namelist() if name.endswith("npy")]
    matrices = [matrix for array in arrays if array.ndim == 2 for matrix in (array, array.T)]
    vectors = [vector for matrix in matrices if matrix.shape[1] < 9 for vector in matrix]
    assert len(vectors) >= 40
    assert not any(np.isin(row, vector).all() for row in X[:40] for vector in vectors)


@pytest.mark.parametrize("boundary", ["linear", "zero"])
def test_multiple_targets_with_constant_target(fixed_estimator, data, queries, path, boundary):
    X, y = data
    model = fixed_estimator(boundary=boundary, scaling=(0.05, 0.95))
    model.fit(X.astype(np.float32), np.column_stack([y, np.ones_like(y)]))
    assert_models_equal(save_and_load(model, str(path)), model, queries)


def test_time_columns_and_all_missing_column(fixed_estimator, data, path):
    duration = pd.to_timedelta(data[0][:, 0], unit="D")
    date = pd.Timestamp(0, tz="UTC") + duration
    X = pd.DataFrame({"duration": duration, "date": date, "empty": np.nan})
    model = fixed_estimator().fit(X, data[1])
    assert_models_equal(save_and_load(model, path), model, X)


def test_loaded_combination_can_be_reweighted_and_saved(models, new_table, path):
    model = copy.deepcopy(models["CombinationRegressor"])
    loaded = save_and_load(model, path)
    for estimator in (model, loaded):
        estimator.optimize_coefficients(*new_table, "garcke")
    assert_models_equal(save_and_load(loaded, path), model, new_table[0])


def test_parameters_are_converted_to_builtin_types(data, path):
    model = sgct.CombinationRegressor(
        np.int64(2),
        regularization=np.float32(0.5),
        scaling=[0, np.float64(1)],
        fit_intercept=np.True_,
        max_time=math.inf,
        random_state=np.random.RandomState(0),
    )
    expected = sgct.CombinationRegressor(2, regularization=0.5, scaling=(0, 1.0), random_state=None)
    assert repr(save_and_load(model.fit(*data), path)) == repr(expected)


def test_rejected_save_writes_nothing(estimator, model, path, monkeypatch):
    with pytest.raises(NotFittedError):
        estimator().save(path)
    with pytest.raises(ValueError, match="regular file"):
        model.save(path.parent)
    subclassed = copy.copy(model)
    subclassed.__class__ = type("Custom", (estimator,), {})
    with pytest.raises(TypeError, match="subclass Custom"):
        subclassed.save(path)
    monkeypatch.setattr(archive, "MAX_FILE_BYTES", 1000)
    with pytest.raises(ValueError, match="the limit is 1,000"):
        model.save(path)
    assert not any(path.parent.iterdir())


@requires_posix
@pytest.mark.parametrize(("handler", "signal_name"), [("SIG_DFL", "SIGXFSZ"), ("SIG_IGN", None)])
def test_killed_save_or_full_disk_preserves_old_file(models, path, handler, signal_name):
    """Above the file size limit, the system kills a process, or else fails its write."""
    models["SparseGridRegressor"].save(path)
    expected = path.read_bytes()
    script = f"""if True:
        import resource, signal, sgct
        model = sgct.load("model.sgct")
        signal.signal(signal.SIGXFSZ, signal.{handler})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, ({len(expected) // 2},) * 2)
        model.save("model.sgct")
    """
    result = subprocess.run([sys.executable, "-c", script], cwd=path.parent, capture_output=True)
    assert path.read_bytes() == expected
    if signal_name:
        assert result.returncode == -getattr(signal, signal_name)
    else:
        assert b"File too large" in result.stderr
        assert list(path.parent.iterdir()) == [path]


@requires_posix
def test_save_follows_symlink_and_preserves_mode(model, path):
    path.touch(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    model.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert type(sgct.load(path)) is type(model)
