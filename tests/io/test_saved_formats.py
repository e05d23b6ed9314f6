"""The files that earlier releases wrote load with the outputs that those releases computed."""

import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sgct
from saved.comparison import assert_models_equal, save_and_load
from saved.write import compute_outputs, read_inputs, write_examples

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"


def assert_outputs_match_saved(path):
    actual = compute_outputs(sgct.load(path), read_inputs(path.parent))
    with np.load(path.with_suffix(".npz")) as expected:
        assert actual.keys() == expected.keys()
        for name in expected:
            assert_allclose(actual[name], expected[name], rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.parametrize(
    "saved_path", sorted(SAVED_DIRECTORY.glob("format-[2-9]/*.sgct")), ids=lambda path: path.stem
)
def test_saved_file_gives_saved_outputs_and_can_be_saved_again(saved_path, path):
    assert_outputs_match_saved(saved_path)
    model = sgct.load(saved_path)
    assert_models_equal(save_and_load(model, path), model, read_inputs(saved_path.parent))


def test_format_1_gives_saved_outputs_within_its_output_limit(estimator, path):
    saved_path = SAVED_DIRECTORY / "format-1" / f"{estimator.__name__}.sgct"
    model, X = sgct.load(saved_path), read_inputs(saved_path.parent)
    actual = compute_outputs(model, X)
    with ZipFile(saved_path) as archive:
        (target,) = json.loads(archive.read("model.json"))["targets"]
    offset, scale, limit = (target["model"][key] for key in ("offset", "scale", "limit"))
    raw_predictions = (actual["predictions"] - offset) / scale
    with np.load(saved_path.with_suffix(".npz")) as expected:
        is_equal = np.isclose(actual["predictions"], expected["predictions"], rtol=1e-9)
        assert is_equal.mean() > 0.8
        assert is_equal[(limit["low"] < raw_predictions) & (raw_predictions < limit["high"])].all()
        assert_allclose(actual["importances"], expected["importances"], atol=1e-9)
        for name in expected.keys() - {"importances"}:
            assert_allclose(actual[name][is_equal], expected[name][is_equal], rtol=1e-9, atol=1e-10)
    assert_models_equal(save_and_load(model, path), model, X)


def test_example_writer_produces_loadable_files(models, tmp_path):
    write_examples(tmp_path / "new", {"model": models["hierarchical"]})
    assert_outputs_match_saved(tmp_path / "new" / "model.sgct")
