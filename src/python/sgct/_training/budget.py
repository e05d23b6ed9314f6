"""The user's limits on a fit. A limit truncates the fit, and never selects an algorithm.

A point is one fitted coefficient, and a step is one refinement of a model. Lattices are the fine
local grids that the self-tuning method fits to the residuals of its base model.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from sgct._model.report import StopReason


class Limit(NamedTuple):
    """A maximum, and the `stop_reason_` of a search that reaches it."""

    value: float
    stop_reason: StopReason


@dataclass(frozen=True)
class Budget:
    """The limits on one model, or on several that share them. Infinity means no limit.

    Each method has default limits on size and steps, which the user's limits can only lower.
    Without `early_stopping`, however, a limit is the stopping rule, and replaces the default.
    """

    max_points: float = math.inf
    max_steps: float = math.inf
    early_stopping: bool = True
    deadline: float = math.inf  # on `time.monotonic()`
    lattice_fraction: float = 0.0  # of `max_points`, which the base model leaves to lattices

    @property
    def has_stopping_limit(self) -> bool:
        """Whether the fit is to run until it reaches `max_points` or `max_steps`."""
        return not self.early_stopping and min(self.max_points, self.max_steps) < math.inf

    def get_point_limit(self, default: float) -> Limit:
        return self._resolve_limit(Limit(self.max_points, "max_points"), default)

    def get_step_limit(self, default: float) -> Limit:
        return self._resolve_limit(Limit(self.max_steps, "max_steps"), default)

    def reserve_points(self, point_count: float) -> Budget:
        """Return the budget that remains after `point_count` points."""
        return replace(self, max_points=max(self.max_points - point_count, 0))

    def divide_points(self, model_count: float) -> Budget:
        """Return the budget of one of `model_count` models that share the points equally."""
        if self.max_points == math.inf:
            return self
        return replace(self, max_points=self.max_points // model_count)

    def _resolve_limit(self, limit: Limit, default: float) -> Limit:
        """Return the user's `limit` if it applies, or else `default` with the reason "budget"."""
        replaces_default = limit.value < math.inf and not self.early_stopping
        return limit if limit.value <= default or replaces_default else Limit(default, "budget")
