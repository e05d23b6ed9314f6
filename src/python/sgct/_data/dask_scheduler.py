"""Execute Dask tasks on the active cluster or the local scheduler, with a deadline."""

# Dask leaves many of its functions without annotations or an explicit export.
# mypy: allow-untyped-calls, disable-error-code="attr-defined"

import math
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

lazy import dask
lazy import distributed
lazy from dask.delayed import Delayed, delayed

from sgct._base.backend import ExecutionOptions
from sgct._base.deadline import check_deadline

_MIN_WAIT_SECONDS = 1e-3
_config_lock = threading.RLock()


def to_graph_node(function: Callable[..., Any]) -> Delayed:
    """Wrap `function` in a graph node with a unique key, to be passed as an argument of tasks.

    Dask then sends it to each worker only once, and does not hash the data that it references.
    """
    node: Delayed = delayed(function, name=f"sgct-function-{uuid.uuid4().hex}", traverse=False)
    return node


def compute_tasks(tasks: list[Delayed], options: ExecutionOptions | None = None) -> list[Any]:
    """Return the results of `tasks`, computed on the active cluster or else the local scheduler.

    On a cluster, `options.deadline` cancels the tasks and raises DeadlineExceededError. Locally
    it is checked only before the start, so the tasks must check it too.
    """
    deadline = math.inf if options is None else options.deadline
    check_deadline(deadline)
    client = get_active_client()
    if client is not None and tasks:
        return _compute_on_cluster(client, tasks, deadline)
    has_user_executor = isinstance(dask.config.get("scheduler", None), Executor)
    if options is None or has_user_executor:
        return list(dask.compute(*tasks))
    return list(dask.compute(*tasks, num_workers=options.thread_count))


def get_active_client() -> Any:
    """Return the `distributed.Client` that `dask.compute` would use, or None."""
    if sys.modules.get("distributed") is None:  # no client exists, so avoid the import
        return None
    scheduler = dask.config.get("scheduler", None)
    if isinstance(scheduler, distributed.Client):
        return scheduler
    if scheduler in (None, "distributed", "dask.distributed"):
        with suppress(ValueError):  # there is no default client
            return distributed.get_client()
    return None


@contextmanager
def override_dask_config(values: dict[str, Any]) -> Iterator[None]:
    """Set the Dask configuration `values` temporarily, in one thread at a time.

    The configuration is global to the process, so overlapping overrides would restore each other's
    values. Inside a task, the thread frees its worker slot before it waits for the lock, because
    the lock's holder may itself wait for tasks: Dask's optimizer computes the divisions of a sort.
    """
    with _secede_from_worker_pool(), _config_lock, dask.config.set(values):
        yield


def _compute_on_cluster(client: Any, tasks: list[Delayed], deadline: float) -> list[Any]:
    """Submit `tasks` to `client` and wait for them until `deadline`, on `time.monotonic`."""
    # Dask's warning recommends scattering, but scattered data is lost if its worker fails.
    with override_dask_config({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        futures = client.compute(tasks)
    with _secede_from_worker_pool(), ExitStack() as stack:
        # Release explicitly: a traceback would keep the futures alive, and their tasks running.
        for future in futures:
            stack.callback(future.release)
        while deadline < math.inf and not all(future.done() for future in futures):
            check_deadline(deadline)
            timeout = max(deadline - time.monotonic(), _MIN_WAIT_SECONDS)
            # This suppresses only the timeout of `wait`. `gather` raises a task's TimeoutError.
            with suppress(distributed.TimeoutError):
                distributed.wait(futures, timeout=timeout)
        return list(client.gather(futures))


@contextmanager
def _secede_from_worker_pool() -> Iterator[None]:
    """Inside a Dask task, free this thread's slot in the worker's pool. Elsewhere, do nothing.

    A task that waits for other tasks while it occupies a slot can deadlock the cluster.
    """
    with ExitStack() as stack:
        if get_active_client() is not None:
            with suppress(ValueError):  # not inside a task
                stack.enter_context(distributed.worker_client())
        yield
