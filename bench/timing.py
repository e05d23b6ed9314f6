"""Wall-time measurement. The peer processes import this module, so it must run on Python 3.11."""

import statistics
import time
from collections.abc import Callable
from typing import Any


def time_call(
    call: Callable[[], Any], repeat_count: int, warm_up: bool = True
) -> tuple[Any, float]:
    """Return the result of `call` and its median wall time in seconds over `repeat_count` calls.

    `warm_up` adds one untimed call first. Callers of slow fits warm up on a small input instead.
    """
    if warm_up:
        call()
    seconds = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def time_fit(
    model: Any, X: Any, y: Any, repeat_count: int = 1, warm_up: bool = True, **fit_arguments: Any
) -> float:
    """Fit `model` in place and return the median wall time of the fit in seconds."""
    _, seconds = time_call(lambda: model.fit(X, y, **fit_arguments), repeat_count, warm_up)
    return seconds
