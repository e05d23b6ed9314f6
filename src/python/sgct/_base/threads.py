"""Resolve `n_jobs` to a thread count, and limit BLAS to one thread during a fit."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import joblib
from threadpoolctl import ThreadpoolController

_MAX_THREAD_COUNT = 1024


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the number of threads for `n_jobs`.

    None and -1 mean all CPUs that the process may currently use, -2 means one fewer, and so on.
    """
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, _MAX_THREAD_COUNT)
    cpu_count = _count_usable_cpus(os.process_cpu_count())
    # joblib sets this variable in its workers, so that a parallel search does not oversubscribe.
    openmp_limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    if openmp_limit.isdecimal():
        cpu_count = min(cpu_count, int(openmp_limit))
    return max(cpu_count + 1 + (n_jobs or -1), 1)


@cache
def _count_usable_cpus(affinity_cpu_count: int | None) -> int:
    """Return the number of CPUs that the affinity mask and the container quota allow.

    joblib reads the quota from files, so the result is cached with `affinity_cpu_count` as key.
    """
    return int(joblib.cpu_count())


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. Contexts may nest, and may overlap in any order across threads.

    Some BLAS libraries have one limit per process, which `_ProcessBlasLimit` keeps in force from
    the first entry to the last exit. Others have one limit per thread, which the inner context
    sets.
    """
    with _process_limit, _create_blas_limit():
        yield


class _ProcessBlasLimit:
    """A reference-counted context manager for the process-wide BLAS thread limit.

    threadpoolctl lets only the thread that set a limit restore it, and the first thread to enter
    may exit before the last one. A dedicated background thread therefore sets and restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._background_thread: threading.Thread | None = None

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0 and not _is_blas_single_threaded():
                applied_event, self._release_event = threading.Event(), threading.Event()
                thread = threading.Thread(
                    target=_limit_until_released,
                    args=(applied_event, self._release_event),
                    daemon=True,
                )
                try:
                    thread.start()
                    applied_event.wait()
                except BaseException:  # such as KeyboardInterrupt
                    self._release_event.set()
                    raise
                self._background_thread = thread
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0 and self._background_thread is not None:
                thread, self._background_thread = self._background_thread, None
                self._release_event.set()
                thread.join()


def _limit_until_released(applied_event: threading.Event, release_event: threading.Event) -> None:
    """Apply the BLAS limit, set `applied_event`, and restore the limit on `release_event`."""
    try:
        with _create_blas_limit():
            applied_event.set()
            release_event.wait()
    finally:
        # Unblock the caller after a failure too. Its inner context raises the same exception.
        applied_event.set()


def _create_blas_limit() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, and return a context manager that restores the previous limit."""
    limit: AbstractContextManager[object] = (
        nullcontext() if _is_blas_single_threaded() else _get_blas_controller().limit(limits=1)
    )
    return limit


def _is_blas_single_threaded() -> bool:
    return all(library.num_threads == 1 for library in _get_blas_controller().lib_controllers)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _reset_after_fork() -> None:
    """Replace `_process_limit`, whose lock may belong to a thread that the child does not have."""
    global _process_limit
    _process_limit = _ProcessBlasLimit()


_process_limit = _ProcessBlasLimit()
if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_reset_after_fork)
