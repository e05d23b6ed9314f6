"""Test interpreter shutdown, thread stacks, BLAS limits, parameter checks and file system use."""

import os
import subprocess
import sys
import textwrap
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import sgct
from sgct._base.threads import limit_blas_threads, resolve_thread_count
from sgct._estimators.parameters import PARAMETERS, check_parameters


def run_script(script):
    """Execute `script` in a new interpreter, assert exit status 0, and return the result."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize(
    "statement",
    ["model.predict(X[:20_000])", "large_model.fit(X, X[:, 0])"],
    ids=["predict", "fit"],
)
def test_interpreter_exits_cleanly_while_daemon_thread_is_in_core(statement):
    """The short `predict` returns during finalization, and the long `fit` polls for SIGINT."""
    script = f"""
        import sys, threading, time, types
        import numpy as np
        from sgct import SparseGridRegressor

        X = np.random.default_rng(0).random((200_000, 6))
        parameters = dict(regularization=1e-4, refinement=None, scaling=None, n_jobs=2)
        model = SparseGridRegressor(3, **parameters).fit(X[:500], X[:500, 0])
        large_model = SparseGridRegressor(5, **parameters)

        def repeat_statement():
            while True:
                {statement}

        class SlowExit(types.ModuleType):
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        sys.modules["slow_exit"] = SlowExit("slow_exit")
        threading.Thread(target=repeat_statement, daemon=True).start()
        time.sleep(0.5)
    """
    assert run_script(script).stderr == ""


def test_fits_with_musl_default_stack_size(estimator):
    script = f"""
        import ctypes, platform, threading
        import numpy as np
        import sgct

        threading.stack_size(128 << 10)
        if platform.libc_ver()[0] == "glibc":  # Also limit the threads that the core starts.
            libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(128)
            libc.pthread_attr_init(attributes)
            libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(128 << 10))
            libc.pthread_setattr_default_np(attributes)

        X = np.random.default_rng(0).random((2000, 4))
        y = np.sin(5 * X[:, 0] + 3 * X[:, 1] * X[:, 2])
        model = sgct.{estimator.__name__}(n_jobs=2)
        thread = threading.Thread(target=lambda: print(model.fit(X, y).score(X, y)))
        thread.start()
        thread.join()
    """
    assert float(run_script(script).stdout) > 0.9


def get_blas_thread_counts():
    """Return the set of the thread limits of all loaded BLAS libraries."""
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    """Limit BLAS to two threads for the duration of a test.

    A temporary thread sets the limit, because other threads cannot change a limit while the thread
    that set it is alive.
    """
    if not get_blas_thread_counts():
        pytest.skip("threadpoolctl cannot control this BLAS")

    def set_limit(limit):
        with ThreadPoolExecutor(1) as executor:
            executor.submit(threadpool_limits, limit, "blas").result()

    original_limit = max(get_blas_thread_counts())
    set_limit(2)
    if get_blas_thread_counts() != {2}:
        pytest.skip("this BLAS cannot use two threads")
    yield
    set_limit(original_limit)


@pytest.mark.parametrize("first_exit_index", [0, 1])
def test_overlapping_blas_limits_are_restored_on_last_exit(first_exit_index, two_blas_threads):
    limits = [limit_blas_threads(), limit_blas_threads()]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        executors = [first, second]
        for executor, limit in zip(executors, limits, strict=True):
            executor.submit(limit.__enter__).result()
        for index in (first_exit_index, 1 - first_exit_index):
            assert executors[index].submit(get_blas_thread_counts).result() == {1}
            executors[index].submit(limits[index].__exit__, None, None, None).result()
        assert get_blas_thread_counts() == first.submit(get_blas_thread_counts).result() == {2}


def test_failed_fit_restores_blas_limit_and_leaks_no_threads(two_blas_threads):
    original_threads = set(threading.enumerate())
    with pytest.raises(ValueError, match="infinity"):
        sgct.CombinationRegressor().fit([[0], [np.inf]], [0, 1])
    assert get_blas_thread_counts() == {2}
    assert set(threading.enumerate()) <= original_threads


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="requires CPU affinity")
def test_thread_count_respects_cpu_affinity_and_omp_num_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    allowed_cpus = os.sched_getaffinity(0)
    original_count = resolve_thread_count(None)
    os.sched_setaffinity(0, {min(allowed_cpus)})
    try:
        assert [resolve_thread_count(n_jobs) for n_jobs in (None, -1, -5, 3)] == [1, 1, 1, 3]
    finally:
        os.sched_setaffinity(0, allowed_cpus)
    assert resolve_thread_count(None) == original_count
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    assert resolve_thread_count(None) == 1


def test_every_parameter_has_constraint(estimator):
    assert estimator().get_params().keys() <= PARAMETERS.keys()


@pytest.mark.parametrize("name", PARAMETERS)
def test_invalid_parameter_error_is_value_error_and_type_error(name):
    for value in (object(), np.full(2, np.nan), np.nan):
        with pytest.raises(ValueError, match=f"The '{name}' parameter must be") as error:
            check_parameters({"subclass_parameter": value, name: value})
        assert isinstance(error.value, TypeError)


@pytest.fixture(scope="module")
def model():
    return sgct.CombinationRegressor(level=1).fit([[0], [1], [2]], [0, 1, 2])


@pytest.mark.parametrize("parent_name", ["missing", "file"])
def test_save_error_reports_requested_path(parent_name, model, tmp_path):
    (tmp_path / "file").touch()
    path = tmp_path / parent_name / "model.sgct"
    with pytest.raises((FileNotFoundError, NotADirectoryError)) as error:
        model.save(path)
    assert error.value.filename == str(path)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="chown requires root")
def test_save_preserves_uid_gid_and_mode_of_existing_file(model, tmp_path):
    path = tmp_path / "model.sgct"
    path.touch(0o640)
    os.chown(path, 1234, 4321)
    original = path.stat()
    model.save(path)
    actual = path.stat()
    assert (actual.st_uid, actual.st_gid, actual.st_mode) == (1234, 4321, original.st_mode)


def test_version_matches_project_metadata():
    metadata = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert sgct.__version__ == metadata["project"]["version"]
