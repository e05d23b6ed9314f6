"""The peer script for CatBoost and SMT, which have no wheels for Python 3.15.

tables.py and small_designs.py start it through peer_process.py, in the interpreter given by
--peer-python. It must run on Python 3.14. The libraries are imported in the fit functions, so that
a job loads only its own library; the warm-up keeps the import out of the measured time.
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from peer_process import FittedPeer, Peer, execute_job


def fit_catboost(X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any]) -> FittedPeer:
    """Fit CatBoost on one thread. `settings` are the arguments of `CatBoostRegressor`."""
    from catboost import CatBoostRegressor

    model = CatBoostRegressor(thread_count=1, verbose=0, allow_writing_files=False, **settings)
    model.fit(X, y)
    return FittedPeer(partial(model.predict, thread_count=1))


def warm_up_catboost(X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any]) -> None:
    fit_catboost(X, y, settings | {"iterations": 10})


def fit_kriging(X: np.ndarray, y: np.ndarray, settings: dict[str, Any]) -> FittedPeer:
    """Fit SMT's kriging model. `settings` are the arguments of `KRG`."""
    from smt.surrogate_models import KRG

    model = KRG(print_global=False, **settings)
    model.set_training_values(X, y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the optimizer evaluates nearly singular matrices
        model.train()
    return FittedPeer(model.predict_values)


def warm_up_kriging(X: np.ndarray, y: np.ndarray, settings: dict[str, Any]) -> None:
    fit_kriging(X[:10, :2], y[:10], settings)


PEERS = {
    "catboost": Peer(fit_catboost, warm_up_catboost, convert=pd.DataFrame),
    "kriging": Peer(fit_kriging, warm_up_kriging),
}

if __name__ == "__main__":
    execute_job(PEERS)
