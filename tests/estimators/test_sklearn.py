"""Test that the estimators satisfy scikit-learn's estimator contract."""

import pytest
from sklearn.utils import estimator_checks

import sgct

ESTIMATOR_NAMES = [name for name in sgct.__all__ if name.endswith(("or", "er"))]
WEIGHT_EQUIVALENCE_CHECK = "check_sample_weight_equivalence_on_dense_data"
EXPECTED_FAILURES = {
    WEIGHT_EQUIVALENCE_CHECK: "Self-tuning treats sample_weight as a precision, not a frequency."
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_passes_estimator_checks(name):
    results = estimator_checks.check_estimator(
        getattr(sgct, name)(), expected_failed_checks=EXPECTED_FAILURES, on_fail=None
    )
    failures = {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] == "failed"
    }
    assert failures == {}


def test_sample_weight_is_equivalent_to_repeated_rows_without_tuning(fixed_estimator):
    model = fixed_estimator(scaling=(0, 1))
    if "level" in model.get_params():
        model.set_params(level=2)  # The check's X has 30 columns.
    getattr(estimator_checks, WEIGHT_EQUIVALENCE_CHECK)(type(model).__name__, model)


def test_passes_feature_name_consistency_check(estimator):
    estimator_checks.check_dataframe_column_names_consistency(estimator.__name__, estimator())
