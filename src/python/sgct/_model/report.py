"""The diagnostics of the fit of one scalar model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypedDict, get_args

import numpy as np

from sgct._base.backend import Floats
from sgct._model.checks import check_array, require
from sgct._model.node import Node
from sgct._model.validation import Validation

type StopReason = Literal["converged", "budget", "max_steps", "max_points", "max_time", "unknown"]
"""Why a fit ended. If several reasons apply, the last in this order is reported."""


class HistoryEntry(TypedDict):
    """One step of `history_`. The errors are mean losses in the target's units."""

    points: int
    training_error: float
    estimated_error: float
    seconds: float


@dataclass(frozen=True, eq=False)
class FitReport:
    """The values of the fitted attributes that cannot be derived from the model tree."""

    regularization: float | None  # None if each basis function has a learned prior variance
    history: Floats  # (steps, 4), with the fields of `HistoryEntry` as columns
    stop_reason: StopReason
    validation: Validation | None  # None if nothing was tuned
    forecast_validation: Validation | None = None  # of the model for times after the training rows

    @property
    def history_entries(self) -> list[HistoryEntry]:
        return [
            HistoryEntry(
                points=int(points),
                training_error=training_error,
                estimated_error=estimated_error,
                seconds=seconds,
            )
            for points, training_error, estimated_error, seconds in self.history.tolist()
        ]

    def add_stop_reason(self, reason: StopReason) -> FitReport:
        """Return a copy that reports `reason` instead, if that takes precedence."""
        return replace(self, stop_reason=merge_stop_reasons([self.stop_reason, reason]))

    def validate(self) -> None:
        require(
            self.regularization is None or 0 <= self.regularization < math.inf,
            f"regularization must be finite and non-negative, not {self.regularization}",
        )
        require(
            self.history.shape[1:] == (4,) and np.isfinite(self.history[:, 0]).all(),
            "history must have four columns, of which the first is finite",
        )
        check_validation(self.validation)
        check_validation(self.forecast_validation)


class TargetModel(NamedTuple):
    """The result of fitting one target, class or principal component."""

    predictor: Node
    report: FitReport


def check_validation(validation: Validation | None) -> None:
    if validation is not None:
        check_array("validation pairs", validation.pairs, (2, None), np.float32)


def merge_stop_reasons(reasons: Iterable[StopReason]) -> StopReason:
    """Return the reason that takes precedence among those of several stages or models."""
    return max(reasons, key=get_args(StopReason.__value__).index)
