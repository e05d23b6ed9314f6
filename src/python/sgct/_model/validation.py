"""The public report of a model's errors on validation rows."""

import sys
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import Floats

type SplitMethod = Literal["random", "groups", "blocks", "leave-one-out"]

_MAX_STORED_ROWS = 1_000


@dataclass(frozen=True, eq=False)
class Validation:
    """The errors on rows that the fit held out, weighted like the rows.

    Attributes
    ----------
    method : {"random", "groups", "blocks", "leave-one-out"}
        How those rows were chosen.
    rmse, r2 : float
        The root mean squared error and the coefficient of determination. For a classifier they
        refer to the probabilities of the classes.
    loss : float
        The mean of the loss that the fit minimised: the squared error, deviance, pinball loss or
        log loss.
    predicted, observed : arrays
        For up to 1,000 of the rows, sorted by prediction and rounded to single precision. If the
        targets were fitted through their principal components, these describe only the first.
    """

    method: SplitMethod
    rmse: float
    r2: float
    loss: float
    # (predicted, observed) = offset + scale * pairs, which keeps them within the range of float32.
    offset: float = field(repr=False)
    scale: float = field(repr=False)
    pairs: NDArray[np.float32] = field(repr=False)

    @property
    def predicted(self) -> Floats:
        return np.asarray(self.offset + self.scale * self.pairs[0].astype(np.float64))

    @property
    def observed(self) -> Floats:
        return np.asarray(self.offset + self.scale * self.pairs[1].astype(np.float64))


def score_predictions(
    method: SplitMethod,
    predicted: Floats,
    observed: Floats,
    weights: Floats | None,
    loss: float | None = None,
) -> Validation:
    """Create the report for validation rows. `loss` defaults to the mean squared error."""
    offset = float(np.average(observed, weights=weights))
    scale = float(max(np.ptp(observed), np.abs(predicted - offset).max())) or 1.0
    pairs = (np.array([predicted, observed]) - offset) / scale
    squared_error = float(np.average((pairs[0] - pairs[1]) ** 2, weights=weights))
    variance = float(np.average(pairs[1] ** 2, weights=weights))
    # For a constant `observed`, R^2 is 1 if the predictions are exact, and 0 otherwise.
    r2 = 1 - squared_error / variance if variance else float(squared_error == 0)
    rmse = scale * squared_error**0.5
    # The stride is the row count divided by `_MAX_STORED_ROWS`, rounded up.
    subset = pairs[:, :: -(-len(observed) // _MAX_STORED_ROWS)]
    stored_pairs = subset[:, subset[0].argsort()].astype(np.float32)
    loss = min(rmse * rmse if loss is None else loss, sys.float_info.max)
    return Validation(method, rmse, r2, loss, offset, scale, stored_pairs)
