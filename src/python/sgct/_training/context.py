"""The settings and the progress of the fit of one model: its deadline, history and stop reason."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

lazy from tqdm.auto import tqdm  # in a notebook this import can print a warning

from sgct._base.backend import ExecutionOptions
from sgct._base.deadline import DeadlineExceededError, check_deadline
from sgct._model.report import StopReason, merge_stop_reasons
from sgct._training.budget import Budget
from sgct._training.config import TuningConfig


class IterationMetrics(NamedTuple):
    """The size and the mean losses of the model after one step."""

    point_count: int
    training_error: float
    estimated_error: float = math.nan


@dataclass
class FitContext:
    """What every stage of a fit gets. Stages add to `history` and record why they stopped."""

    thread_count: int = 1
    budget: Budget = field(default_factory=Budget)
    seed: int = 0
    config: TuningConfig = field(default_factory=TuningConfig)
    progress_bar: Any = None
    start_time: float = field(default_factory=time.monotonic)  # of the call to `fit`

    # Each entry is an `IterationMetrics` followed by the elapsed seconds.
    history: list[tuple[float, ...]] = field(default_factory=list, init=False)
    stop_reason: StopReason = field(default="converged", init=False)
    _active_deadline: float = field(default=math.inf, init=False)

    @property
    def options(self) -> ExecutionOptions:
        """For calls into the core. They have a deadline only inside `enforce_deadline`."""
        return ExecutionOptions(self.thread_count, self._active_deadline)

    @property
    def untimed_options(self) -> ExecutionOptions:
        """For calls that must complete, also inside `enforce_deadline`."""
        return ExecutionOptions(self.thread_count)

    def create_child(self, budget: Budget | None = None, time_fraction: float = 1) -> FitContext:
        """Return a context for a part of this fit, with a fraction of the remaining time.

        It starts with an empty history, and with the stop reason that was recorded so far.
        """
        budget, now = budget or self.budget, time.monotonic()
        deadline = now + time_fraction * (budget.deadline - now)
        child = replace(self, budget=replace(budget, deadline=deadline))
        child.record_stop(self.stop_reason)
        return child

    def record_step(self, metrics: IterationMetrics) -> None:
        """Append a step to the history. Its errors must be in the target's units."""
        self.history.append((*metrics, time.monotonic() - self.start_time))
        if self.progress_bar is not None:
            error = f"{metrics.estimated_error:.4g}"
            postfix = {"points": metrics.point_count, "estimated error": error}
            self.progress_bar.set_postfix(postfix, refresh=False)
            self.progress_bar.update()

    def record_stop(self, reason: StopReason) -> None:
        """Record that a limit truncated a stage."""
        self.stop_reason = merge_stop_reasons([self.stop_reason, reason])

    def poll_deadline(self) -> bool:
        """Return whether the deadline has passed, and record that. The caller then skips work."""
        is_expired = time.monotonic() > self.budget.deadline
        if is_expired:
            self.record_stop("max_time")
        return is_expired

    def check_deadline(self) -> None:
        """Leave the enclosing `enforce_deadline` block if the deadline has passed."""
        check_deadline(self._active_deadline)

    @contextmanager
    def enforce_deadline(self) -> Iterator[None]:
        """Run a block that is abandoned at the deadline. The caller must have a fallback result.

        The block ends at `check_deadline`, or inside a long call into the core.
        """
        previous, self._active_deadline = self._active_deadline, self.budget.deadline
        try:
            yield
        except DeadlineExceededError:
            self.record_stop("max_time")
        finally:
            self._active_deadline = previous


@contextmanager
def open_progress_bar(verbose: bool) -> Iterator[Any]:
    """Yield a progress bar, or None unless `verbose`."""
    if not verbose:
        yield None
        return
    with tqdm(desc="Fitting", unit=" steps") as bar:
        yield bar
