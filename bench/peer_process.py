"""Fit and time a peer in another Python interpreter, for libraries that Python 3.15 cannot run.

A benchmark calls `run_peer`, which starts a peer script, and that script calls `execute_job`. They
exchange JSON and NumPy files, which do not depend on library versions. The peer process measures
only its fit and predict calls, after a warm-up, so start-up, imports and file transfer are not
timed. It inherits the thread limits of `cli.limit_threads` through the environment.

Both processes import this module, so it must run on Python 3.11.
"""

import json
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from timing import time_call

JOB_FILE = "job.json"
DATA_FILE = "data.npz"
RESULT_FILE = "result.npz"


class PeerJob(NamedTuple):
    """A fit and a prediction for the peer process. `settings` must be serializable as JSON."""

    peer_name: str
    settings: dict[str, Any]
    fit_repeat_count: int = 1
    predict_repeat_count: int = 1


class FittedPeer(NamedTuple):
    """The return value of a peer's fit function. `point_count` is 0 for a model without a grid."""

    predict: Callable[[Any], Any]
    point_count: int = 0


class PeerResult(NamedTuple):
    """The predictions for the test rows, the number of grid points, and the median wall times."""

    predictions: np.ndarray
    point_count: int
    fit_seconds: float
    predict_seconds: float


class Peer(NamedTuple):
    """The functions with which `execute_job` runs one peer.

    `fit` and `warm_up` take X, y and the job's settings. `warm_up` is a small, untimed fit that
    completes the library's initialization. `convert` turns the transferred X into the type that
    the library expects, and is not timed either.
    """

    fit: Callable[[Any, np.ndarray, dict[str, Any]], FittedPeer]
    warm_up: Callable[[Any, np.ndarray, dict[str, Any]], object]
    convert: Callable[[np.ndarray], Any] = np.asarray


def run_peer(
    python: str, script_name: str, job: PeerJob, X: np.ndarray, y: np.ndarray, X_test: np.ndarray
) -> PeerResult:
    """Execute `job` with the script `script_name` of this directory, in the interpreter `python`.

    The working directory is temporary, because sparseSpACE writes a log file there.
    """
    script = Path(__file__).resolve().with_name(script_name)
    with TemporaryDirectory() as directory:
        Path(directory, JOB_FILE).write_text(json.dumps(job._asdict()))
        np.savez(Path(directory, DATA_FILE), X=X, y=y, X_test=X_test)
        subprocess.run([python, script], cwd=directory, stdout=subprocess.DEVNULL, check=True)
        with np.load(Path(directory, RESULT_FILE)) as result:
            return PeerResult(**{name: array[()] for name, array in result.items()})


def execute_job(peers: Mapping[str, Peer]) -> None:
    """Execute the job in the working directory with `peers[job.peer_name]`, and save the result."""
    job = PeerJob(**json.loads(Path(JOB_FILE).read_text()))
    peer = peers[job.peer_name]
    with np.load(DATA_FILE) as data:
        X, y, X_test = peer.convert(data["X"]), data["y"], peer.convert(data["X_test"])

    peer.warm_up(X, y, job.settings)
    model, fit_seconds = time_call(
        lambda: peer.fit(X, y, job.settings), job.fit_repeat_count, warm_up=False
    )
    model.predict(X_test[:100])  # warm-up
    predictions, predict_seconds = time_call(
        lambda: model.predict(X_test), job.predict_repeat_count, warm_up=False
    )
    result = PeerResult(np.ravel(predictions), model.point_count, fit_seconds, predict_seconds)
    np.savez(RESULT_FILE, **result._asdict())
