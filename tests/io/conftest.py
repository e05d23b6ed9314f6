"""Fitted models that the tests of model files share."""

import pytest

from saved.write import fit_models, generate_table


@pytest.fixture(scope="session")
def models():
    return fit_models()


@pytest.fixture
def model(models, estimator):
    return models[estimator.__name__]


@pytest.fixture(scope="session")
def new_table():
    """X and y for `models`, partly outside the training ranges."""
    return generate_table(60, seed=2, margin=0.7)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.sgct"
