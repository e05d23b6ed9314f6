"""The exception by which `max_time` interrupts a computation."""

import time


class DeadlineExceededError(Exception):
    """`max_time` has elapsed. This is not a `TimeoutError`, which failing storage raises."""


def check_deadline(deadline: float) -> None:
    """Raise if `time.monotonic()` exceeds `deadline`. The core calls this periodically."""
    if time.monotonic() > deadline:
        raise DeadlineExceededError
