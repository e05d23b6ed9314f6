"""Compare with stored results of sparseSpACE 1.1.0, the code of Michallik's thesis.

reference/README.md describes the stored cases.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sgct import AdaptiveCombinationRegressor, CombinationRegressor

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
THESIS_PARAMETERS = dict(boundary="zero", scaling=None, fit_intercept=False, penalty="identity")


def load_cases(file_name):
    """Return one pytest parameter per case in the JSON file `file_name`."""
    document = json.loads((REFERENCE_DIRECTORY / file_name).read_text())
    return [pytest.param(case, id=case["name"]) for case in document["cases"]]


@pytest.mark.parametrize("case", load_cases("standard.json"))
@pytest.mark.parametrize(
    ("opticom", "key_prefix"), [(None, ""), ("least_squares", "opticom2_"), ("error", "opticom3_")]
)
def test_regular_scheme_matches_sparsespace(case, opticom, key_prefix):
    model = CombinationRegressor(
        case["lmax"],
        min_level=case["lmin"],
        regularization=case["lambda"],
        opticom=opticom,
        **THESIS_PARAMETERS,
    ).fit(case["X"], case["y"])
    assert model.levels_.tolist() == case["levels"]
    expected_coefficients = case[f"{key_prefix}coefficients"]
    assert_allclose(model.combination_coefficients_, expected_coefficients, rtol=0, atol=1e-9)
    expected_predictions = case[f"{key_prefix}predictions"]
    assert_allclose(model.predict(case["X_query"]), expected_predictions, rtol=0, atol=1e-9)


@pytest.mark.parametrize("case", load_cases("adaptive.json"))
def test_adaptive_scheme_matches_sparsespace(case):
    model = AdaptiveCombinationRegressor(
        indicator="surplus",
        margin=case["margin"],
        regularization=case["regularization"],
        max_steps=case["steps"],
        early_stopping=False,
        opticom=None,
        **THESIS_PARAMETERS,
    ).fit(case["X"], case["y"])
    assert [entry["points"] for entry in model.history_] == case["points_after_each_solve"]
    assert np.isnan([entry["estimated_error"] for entry in model.history_]).all()
    assert_allclose(model.predict(case["X_query"]), case["predictions"], rtol=0, atol=1e-9)
