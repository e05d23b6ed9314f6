"""Data transfer, nested fits, failures and cancellation on a Dask cluster."""

import math
import operator
import os
import signal
import threading
import time
import uuid
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sgct
from sgct._base.backend import ExecutionOptions
from sgct._base.deadline import DeadlineExceededError
from sgct._data.dask_source import DaskSource

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

requires_signals = pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")


def fit_model(rows):
    """Fit a small model to the first three columns of `rows`, with the fourth as the target."""
    model = sgct.CombinationRegressor(level=2, regularization=1e-3, opticom=None)
    return model.fit(rows[:, :3], rows[:, 3])


@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_reducer_is_sent_to_each_worker_once(client):
    def record_payload(payload, chunk, options):
        vars(distributed.get_worker()).setdefault("payloads", []).append(payload)
        return 1

    def count_payload_copies(dask_worker):
        return len(set(map(id, vars(dask_worker).pop("payloads", []))))

    source = DaskSource(da.ones((40, 1), chunks=1), np.ones(40), None)
    reduce_chunk = partial(record_payload, np.ones(1_500_000))
    assert source.reduce(reduce_chunk, operator.add, ExecutionOptions()) == 40
    assert max(client.run(count_payload_copies).values()) == 1


@pytest.mark.parametrize("max_time", [None, 1e6])
def test_fits_inside_tasks_do_not_deadlock(max_time, client):
    def fit_and_score(seed):
        values = da.random.default_rng(seed).random((400, 2), chunks=(100, 2))
        X = dd.from_dask_array(values, columns=["a", "b"]).sort_values("b")
        model = sgct.SparseGridRegressor(max_points=10, max_time=max_time)
        return model.fit(X, X["a"]).score(X, X["a"])

    futures = client.map(fit_and_score, range(4), pure=False)  # occupies all worker threads
    assert all(future.result(timeout=120) > 0.99 for future in futures)


@pytest.mark.parametrize("on_cluster", [True, False])
@pytest.mark.parametrize("timeout", [math.inf, 1e6])
def test_storage_timeout_propagates_to_caller(timeout, on_cluster, request):
    def read_block(block):
        raise TimeoutError("the storage request timed out")

    if on_cluster:
        request.getfixturevalue("client")
    X = da.ones((4, 1), chunks=1).map_blocks(read_block, meta=np.empty((0, 1)))
    options = ExecutionOptions(2, time.monotonic() + timeout)
    with pytest.raises(TimeoutError, match="storage"):
        DaskSource(X, np.ones(4), None).reduce(lambda chunk, options: 1, max, options)


@requires_signals
def test_fit_recovers_from_killed_worker(queries, client, tmp_path):
    test_pid = os.getpid()

    def read_block(block, block_id=None):
        """Kill the worker on the second read of block 6, which is in the second pass."""
        if block_id[0] == 6 and os.getpid() != test_pid:
            (tmp_path / uuid.uuid4().hex).touch()
            if len(os.listdir(tmp_path)) == 2:
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    # Ten blocks, with more rows than the sample size.
    rows = da.random.default_rng(0).random((400_000, 4), chunks=(40_000, 4))
    expected = fit_model(rows).predict(queries)
    initial_pids = set(client.run(os.getpid).values())
    model = fit_model(rows.map_blocks(read_block, meta=np.empty((0, 4))))
    client.wait_for_workers(2, timeout=120)
    assert len(initial_pids - set(client.run(os.getpid).values())) == 1
    assert_array_equal(model.predict(queries), expected)


@pytest.mark.parametrize("on_cluster", [True, False])
@pytest.mark.parametrize(
    "exception_type",
    [DeadlineExceededError, pytest.param(KeyboardInterrupt, marks=requires_signals)],
)
def test_deadline_or_interrupt_cancels_pass(exception_type, on_cluster, request, tmp_path):
    client = request.getfixturevalue("client") if on_cluster else None

    def record_chunk(chunk, options):
        (tmp_path / str(chunk.start)).touch()
        time.sleep(0.1)
        return 1

    def interrupt_after_first_chunk():
        while not os.listdir(tmp_path):
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    source = DaskSource(da.ones((300, 1), chunks=1), np.ones(300), None)
    options = ExecutionOptions(2, time.monotonic() + 0.5)
    if exception_type is KeyboardInterrupt:
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        request.addfinalizer(partial(signal.signal, signal.SIGINT, previous_handler))
        threading.Thread(target=interrupt_after_first_chunk, daemon=True).start()
        options = ExecutionOptions(2)
    # The tasks must be canceled even while the traceback is still referenced.
    with pytest.raises(exception_type) as exception_info:
        source.reduce(record_chunk, max, options)
    while client and any(client.processing().values()):
        time.sleep(0.05)
    assert len(os.listdir(tmp_path)) < 300
    del exception_info
