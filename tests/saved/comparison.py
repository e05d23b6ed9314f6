"""Compares a model with its saved or copied version."""

from numpy.testing import assert_equal

import sgct
from saved.write import compute_outputs

ATTRIBUTES = [
    *("n_features_in_", "feature_names_in_", "n_points_", "regularization_", "history_"),
    *("levels_", "combination_coefficients_", "method_", "stop_reason_", "classes_"),
]


def save_and_load(model, path):
    model.save(path)
    return sgct.load(path)


def assert_models_equal(actual, expected, X):
    def describe_model(model):
        attributes = {name: getattr(model, name, None) for name in ATTRIBUTES}
        return type(model), model.get_params(), attributes, compute_outputs(model, X)

    assert_equal(describe_model(actual), describe_model(expected))
