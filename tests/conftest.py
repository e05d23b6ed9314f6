"""Shared fixtures: the three regressor classes, a small data set and a Dask cluster."""

from functools import partial

import numpy as np
import pytest

import sgct

# Per estimator class, the parameters that disable its automatic tuning.
FIXED_SETTINGS = {
    "SparseGridRegressor": dict(level=3, refinement=None),
    "CombinationRegressor": dict(level=3, opticom=None),
    "AdaptiveCombinationRegressor": dict(
        max_steps=2, indicator="surplus", opticom=None, early_stopping=False
    ),
}


@pytest.fixture(scope="session", params=list(FIXED_SETTINGS))
def estimator(request):
    """Parametrize a test over the three regressor classes."""
    return getattr(sgct, request.param)


@pytest.fixture(scope="session")
def fixed_estimator(estimator):
    """Return a constructor of `estimator` with a fixed `regularization` and a small grid."""
    return partial(estimator, regularization=1e-3, **FIXED_SETTINGS[estimator.__name__])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def truth():
    """Return a smooth function of the first three columns, with a standard deviation near 0.65."""
    return lambda X: np.sin(3 * X[:, 0]) + 2 * X[:, 1] * X[:, 2] + X[:, 1] ** 2 / 2


@pytest.fixture(scope="session")
def data(truth):
    """Return read-only arrays: a uniform X of shape (200, 3), and y = truth(X) + N(0, 0.1**2)."""
    rng = np.random.default_rng(1)
    X = rng.random((200, 3))
    y = truth(X) + rng.normal(0, 0.1, len(X))
    X.flags.writeable = y.flags.writeable = False
    return X, y


@pytest.fixture(scope="session")
def queries():
    """Return read-only query points of shape (300, 3), in the interior of the range of `data`."""
    X = np.random.default_rng(2).uniform(0.05, 0.95, (300, 3))
    X.flags.writeable = False
    return X


@pytest.fixture(scope="session")
def fitted(estimator, data):
    """Return the default `estimator` fitted to `data`. It is shared: tests must not mutate it."""
    return estimator().fit(*data)


@pytest.fixture(scope="module")
def cluster():
    """Start two Dask worker processes on the loopback interface."""
    with pytest.importorskip("distributed").LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """Connect to `cluster`. Tests without this fixture use Dask's local scheduler."""
    with cluster.get_client() as client:
        yield client
