"""A damaged file or pickle raises a `ValueError` that names the cause."""

import copy
import io
import json
import math
import pickle
import shutil
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

import sgct
from saved.comparison import assert_models_equal
from sgct._io import archive
from sgct._io.model_file import VERSION
from sgct._model.expansion import Expansion
from sgct._model.node import find_node, replace_node

DAMAGED = "is damaged or not an sgct model"
# By node type: a model that has such a node.
MODEL_NAMES = {
    "combination": "CombinationRegressor",
    "lattice_ensemble": "lattices",
    "one_vs_rest": "classes",
    "projected_model": "projection",
    "target_pca": "target_pca",
}


def modify_file(path, key_path, change):
    """Replace the value at `key_path` by `change`, or an array by `change(array)`.

    A path may start with a node type, which selects the first such node. References are followed.
    """
    with ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    parent = document = json.loads(members["model.json"])
    *keys, last_key = (int(key) if key.isdigit() else key for key in key_path.split())
    if keys and keys[0] not in document:
        node_type = keys.pop(0)
        parent = next(node for node in document["nodes"] if node["type"] == node_type)
    for key in keys:
        parent = parent[key]
        if isinstance(parent, dict) and "node" in parent:
            parent = document["nodes"][parent["node"]]
    if callable(change):
        stream, old = io.BytesIO(), parent[last_key]
        array = np.load(io.BytesIO(members[old])) if isinstance(old, str) else np.array(old)
        np.save(stream, change(array))
        parent[last_key], members["changed"] = "changed", stream.getvalue()
    else:
        parent[last_key] = change
    members["model.json"] = json.dumps(document)
    with ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)


def test_missing_file_raises_file_not_found(path):
    with pytest.raises(FileNotFoundError):
        sgct.load(path)


def test_truncated_and_foreign_files(model, path):
    model.save(path)
    content = path.read_bytes()
    prefixes = [content[:end] for end in np.linspace(0, len(content) - 1, 25, dtype=int)]
    for damaged in (*prefixes, pickle.dumps(model), b"size,kind\n1,oak\n"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"model.sgct' {DAMAGED}"):
            sgct.load(path)


def test_flipped_bit_raises_or_gives_same_model(model, new_table, path, rng):
    model.save(path)
    content = path.read_bytes()
    rejected_count = 0
    for index in rng.integers(len(content), size=60):
        damaged = bytearray(content)
        damaged[index] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            loaded = sgct.load(path)
        except ValueError as error:
            rejected_count += DAMAGED in str(error)
        else:
            assert_models_equal(loaded, model, new_table[0])
    assert rejected_count > 40


# A transform is the list [column, x, u, ...], and an axis is [transform, basis, level, knots].
@pytest.mark.parametrize(
    ("key_path", "change", "message"),
    [
        ("format", "other", "format is unknown"),
        ("estimator", "eval", "'eval'"),
        ("estimator", "CombinationRegressor", "does not match the estimator"),
        ("parameters boundary", "round", "'boundary' parameter"),
        ("state method", "combination", "does not match method"),
        ("state schema column_types 0", "color", "color"),
        ("state schema column_types 0", "category", "categories must have exactly"),
        ("state schema names", ["size"], "3 column names"),
        ("state reports", [], "must be 1 reports"),
        ("state predictor", {"node": 0}, "no ResponseModel"),
        ("state predictor", {"node": -1}, "does not precede"),
        ("state predictor", 0, "Expected `Node`"),
        ("state marginals values", lambda a: a[:, :2].copy(), "values must have the shape"),
        ("state marginals values", lambda a: a.astype(object), "unsupported dtype"),
        ("state marginals values", lambda a: a + 9, "must be category codes"),
        ("state marginals redundancy", "arrays/0.npy", "used twice"),
        ("nodes 0 type", "eval", "node type 'eval' is unknown"),
        ("one_vs_rest inverse_temperature", 0, "must be positive"),
        ("one_vs_rest components components", [], "must not be empty"),
        ("target_pca directions", lambda a: a[:, 1:].copy(), "directions must have the shape"),
        ("projected_model projection directions", lambda a: a[:, 1:].copy(), "must have the shape"),
        ("response_model inverse_link 2", math.nan, "scale must be finite"),
        ("response_model inverse_link 1", "1", "Expected `float`"),
        ("response_model inverse_link 0", "probit", "probit"),
        ("response_model noise", {}, "missing required field"),
        ("response_model posterior error_samples", [{"node": 0}], "must be vector nodes"),
        ("response_model noise residual_quantiles", lambda a: a[::-1], "ascending order"),
        ("response_model noise residual_quantiles", lambda a: a[:0], "non-empty"),
        ("response_model noise min_log_scale", 1e9, "must not exceed max_log_scale"),
        ("response_model noise log_scale transforms 0 0", 4, "reads column 4 of 4"),
        ("response_model noise extrapolation_distance transforms 0 0", 3, "reads column 3 of 3"),
        ("range_limiter shrinkage_factor", -1, "must be non-negative"),
        ("range_limiter model", {"node": 99}, "does not precede"),
        ("expansion_batch coefficients", lambda a: a[1:], "coefficients must have the shape"),
        ("expansion transforms 0 0", 3, "reads column 3 of 3"),
        ("expansion transforms 0 1 0", 1e9, "increasing"),
        ("expansion transforms 0 2", [0.5], "increasing"),
        ("expansion terms 1 0 0", -1, "reads transform -1"),
        ("expansion terms 1 0 1", 9, "Invalid enum value 9"),
        ("expansion terms 1 0", [0, 5, 10**18, []], "level out of range"),
        ("expansion terms 1 0 3", [0.5], "knots exactly if it is nodal"),
        ("expansion terms 1 0", [0, 4, 1, []], "level"),
        ("expansion terms 0", [[0, 7, 1, []]] * 1001, "more than 1000 axes"),
        ("expansion positions", lambda a: a + 10**6, "position.* out of range"),
        ("expansion positions", lambda a: a * 1.0, "positions must be an array of dtype int64"),
        ("expansion coefficients", lambda a: a[1:], "coefficients must have the shape"),
        ("expansion coefficients", lambda a: a + np.inf, "must be finite"),
        ("lattice_ensemble vertices keys", lambda a: a[::-1].copy(), "keys"),
        ("lattice_ensemble vertices counts 0", 10**6, "keys must have the shape"),
        ("lattice_ensemble vertices lattices 0 0 0", 99, "column"),
        ("combination weights", lambda a: a[1:], "weights must have the shape"),
        ("combination components positions", np.zeros_like, "complete nodal grids"),
        ("combination components terms 1 0 3 0", 0.9, "increasing"),
    ],
)
def test_invalid_content_is_rejected(models, path, key_path, change, message):
    models[MODEL_NAMES.get(key_path.split()[0], "SparseGridRegressor")].save(path)
    modify_file(path, key_path, change)
    with pytest.raises(ValueError, match=f"{DAMAGED}: .*{message}"):
        sgct.load(path)


def test_wrong_label_count_is_rejected(models, path):
    models["classes"].save(path)
    modify_file(path, "state classes labels", ["a"])
    with pytest.raises(ValueError, match=f"{DAMAGED}: there must be 3 labels"):
        sgct.load(path)


@pytest.mark.parametrize(
    ("key_path", "change", "message"),
    [
        ("state fits", [], "one target must have one fit"),
        ("state fits 0 model guard", {}, "missing required field"),
        ("state fits 0 model guard caution", -1, "must be non-negative"),
        ("state fits 0 model expansion terms 1 0 1", 9, "not a valid Basis"),
        ("state fits 0 noise log_spread maps 0 0", 4, "reads column 4 of 4"),
        ("state fits 0 noise scores", lambda a: a[::-1], "ascending order"),
    ],
)
def test_invalid_content_of_format_2_is_rejected(path, key_path, change, message):
    shutil.copy(Path(__file__).parents[1] / "saved/format-2/SparseGridRegressor.sgct", path)
    modify_file(path, key_path, change)
    with pytest.raises(ValueError, match=f"{DAMAGED}: .*{message}"):
        sgct.load(path)


def test_small_file_cannot_allocate_much_memory(models, path, monkeypatch):
    models["SparseGridRegressor"].save(path)
    modify_file(path, "expansion terms 0", [[0, 3, 26, []]] * 2)
    with pytest.raises(ValueError, match="basis functions; the limit is"):
        sgct.load(path)
    monkeypatch.setattr(archive, "MAX_FILE_BYTES", 1000)
    with pytest.raises(ValueError, match="bytes; the limit is 1,000"):
        sgct.load(path)


def test_shared_nodes_cannot_describe_exponential_tree(models, path):
    models["SparseGridRegressor"].save(path)
    with ZipFile(path) as file:
        nodes = json.loads(file.read("model.json"))["nodes"]
    for _ in range(100):
        previous = {"node": len(nodes) - 1}
        nodes.append({"type": "residual_correction", "base": previous, "correction": previous})
    modify_file(path, "nodes", nodes)
    modify_file(path, "state predictor", {"node": len(nodes) - 1})
    with pytest.raises(ValueError, match=f"{DAMAGED}: nodes are shared too often"):
        sgct.load(path)


def test_newer_format_asks_for_upgrade(model, path):
    model.save(path)
    modify_file(path, "version", VERSION + 1)
    modify_file(path, "state", "another layout")
    with pytest.raises(ValueError, match=f"format version {VERSION + 1}.*Upgrade sgct"):
        sgct.load(path)


def test_damaged_pickle_is_rejected(model):
    damaged, root = copy.copy(model), model.state_.predictor
    expansion = find_node(root, Expansion)
    invalid = replace(expansion, coefficients=expansion.coefficients[1:])
    damaged.state_ = replace(model.state_, predictor=replace_node(root, expansion, invalid))
    with pytest.raises(ValueError, match=f"pickle {DAMAGED}: coefficients must have the shape"):
        pickle.loads(pickle.dumps(damaged))
