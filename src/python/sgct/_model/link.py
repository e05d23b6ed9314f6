"""The map from raw predictions to the units of the target.

A *raw prediction* is a model's output on the link scale, standardized by an offset and a scale.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit

from sgct._base.backend import Floats

type LinkName = Literal["identity", "log", "logit"]

_MAX_LOG = 690.0  # np.exp overflows above about 709


class InverseLink(NamedTuple):
    """The inverse of the link function `name`, applied to offset + scale * raw prediction."""

    name: LinkName
    offset: float
    scale: float

    def apply(self, raw_predictions: Floats) -> Floats:
        linear = self.offset + self.scale * raw_predictions
        if self.name == "identity":
            return linear
        clipped = linear.clip(-_MAX_LOG, _MAX_LOG)
        return np.asarray(np.exp(clipped) if self.name == "log" else expit(clipped))

    def compute_derivative(self, predictions: Floats) -> Floats | float:
        """Return the derivative of `apply` at the raw values that gave `predictions`."""
        match self.name:
            case "identity":
                return self.scale
            case "log":
                return self.scale * predictions
            case "logit":
                return self.scale * predictions * (1 - predictions)
