"""Detect Dask shuffles, after which rows cannot be paired by position. Does not import Dask."""

import re
from typing import Any

import numpy as np

from sgct._data.source import is_dask

# Dask has no API that reports a shuffle. This pattern matches the name of an intermediate task of
# each shuffle method. Those tasks are no longer in the graph after `persist`.
_SHUFFLE_TASK_PATTERN = re.compile(
    r"(diskshuffle|group-[a-z]+shuffle|shuffle-barrier|inter-broadcastjoin)-"
)


def check_common_shuffles(arguments: dict[str, Any]) -> set[str]:
    """Check that all `arguments` have the same shuffle tasks, and return the names of those tasks.

    `arguments` maps parameter names, including "X", to their values; None and scalars are skipped.
    The result is empty if X is not shuffled. Raise ValueError if the shuffle tasks of another
    argument differ from those of X.

    Dask shuffles rows to merge, sort and group. The resulting order depends on which columns are
    read, and is nondeterministic without a cluster. Shuffled rows can therefore be paired only
    with rows from the same shuffle.
    """
    shuffle_task_names = find_shuffles(arguments["X"])
    for name, value in arguments.items():
        has_rows = not (value is None or np.isscalar(value))
        if name != "X" and has_rows and find_shuffles(value) != shuffle_task_names:
            raise ValueError(
                f"The rows of X and {name} cannot be paired: Dask shuffles one of them separately "
                "from the other, into a nondeterministic order. Select both as columns of the "
                "same Dask frame, or call persist() on the shuffled frame first."
            )
    return shuffle_task_names


def find_shuffles(data: Any) -> set[str]:
    """Return the names of the shuffle tasks in the graph of `data`; none for in-memory data."""
    if not is_dask(data):
        return set()
    task_names = {str(key[0] if isinstance(key, tuple) else key) for key in data.__dask_graph__()}
    return set(filter(_SHUFFLE_TASK_PATTERN.match, task_names))
