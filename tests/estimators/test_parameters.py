"""Test which fitting method the parameters select, and the warning for unused parameters."""

import pytest

from sgct import AdaptiveCombinationRegressor, CombinationRegressor, SparseGridRegressor


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "expected_method"),
    [
        (SparseGridRegressor(), "self_tuning"),
        (SparseGridRegressor(level=2), "hierarchical"),
        (SparseGridRegressor(regularization=1e-3, refine_count=5), "hierarchical"),
        (CombinationRegressor(), "combination"),
        (AdaptiveCombinationRegressor(), "adaptive_combination"),
    ],
    ids=repr,
)
def test_parameters_select_method(model, expected_method, data):
    assert model.fit(*data).method_ == expected_method


@pytest.mark.parametrize(
    ("model", "parameter_name"),
    [
        (SparseGridRegressor(refine_count=5), "refine_count"),
        (SparseGridRegressor(quantile=0.9), "quantile"),
        (SparseGridRegressor(loss="huber", power=1.2), "power"),
        (SparseGridRegressor(refinement=None, max_steps=3), "max_steps"),
        (
            CombinationRegressor(2, regularization=1, opticom=None, validation="blocks"),
            "validation",
        ),
        (CombinationRegressor(opticom_regularization=1.0), "opticom_regularization"),
    ],
    ids=repr,
)
def test_warns_about_unused_parameter(model, parameter_name, data):
    with pytest.warns(UserWarning, match=f"{parameter_name} has no effect") as warning_records:
        model.fit(*data)
    assert warning_records[0].filename == __file__
