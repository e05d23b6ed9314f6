"""The node that shrinks uncertain raw predictions towards the observed range of the target.

A raw prediction is a model's output on the standardized link scale, before the inverse link
converts it to the units of the target. All values and bounds in this module are on that scale.
Every `jacobian` has the shape (rows, columns), and holds the derivatives of each row's value with
respect to the columns of X.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats
from sgct._model.checks import check_finite, check_scalar_nodes, require
from sgct._model.node import Node, OutputShape
from sgct._model.posterior import Posterior


@dataclass(frozen=True, eq=False)
class RangeLimiter(Node):
    """Shrinks the values of `model` outside [low - margin, high + margin], then clips them.

    With v the posterior variance at a row, an excess e over that interval becomes
    e * max(1 - shrinkage_factor * v / e^2, 0). An exact model therefore keeps its extrapolation,
    and an uncertain one loses it. The result is clipped to [floor, ceiling] regardless of v.
    """

    model: Node
    posterior: Posterior  # the distribution of the error of `model`
    # These soft bounds are the range of the training targets, or a bound on a classifier's logits.
    low: float
    high: float
    # This widens the soft bounds per row. It is zero within the training ranges of X, and grows
    # outside them so that a trend can continue.
    margin: Node
    shrinkage_factor: float  # an excess below sqrt(this) standard deviations is removed entirely
    # These are the hard lower and upper bound, such as that of a non-negative target, or None.
    floor: float | None
    ceiling: float | None

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.model,)

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return self.limit_values(X, self.model.predict(X, options), options)

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        values, jacobian = self.model.predict_with_jacobian(X, options)
        return self.limit_values(X, values, options, jacobian), jacobian

    def replace_posterior(self, posterior: Posterior) -> RangeLimiter:
        """Return a limiter that stores `posterior` and predicts the same values.

        `posterior` must be a calibrated copy of `self.posterior`, whose variance differs only
        through `scale`. `shrinkage_factor` is adjusted so that its product with the variance stays
        the same.
        """
        factor = self.shrinkage_factor * (self.posterior.scale / posterior.scale) ** 2
        return replace(self, posterior=posterior, shrinkage_factor=factor)

    def shift_hard_bounds(self, shift: float) -> RangeLimiter:
        """Return a copy with `shift` added to `floor` and `ceiling`, where they are not None.

        If a bias correction is added after this node, a `shift` of minus that correction keeps the
        final predictions within the original bounds.
        """
        floor = None if self.floor is None else self.floor + shift
        ceiling = None if self.ceiling is None else self.ceiling + shift
        return replace(self, floor=floor, ceiling=ceiling)

    def limit_values(
        self,
        X: NDArray[Any],
        values: Floats,
        options: ExecutionOptions,
        jacobian: Floats | None = None,
    ) -> Floats:
        """Shrink and clip `values` in place, and return them. Update `jacobian` in place, if given.

        `values` holds a raw prediction per row of X, from `model` or from an out-of-fold model.
        """
        is_outside = (values < self.low) | (values > self.high)
        if is_outside.any() and not self.posterior.is_zero:
            self._shrink_values(X, np.flatnonzero(is_outside), values, jacobian, options)
        if self.floor is not None or self.ceiling is not None:
            clipped = np.clip(values, self.floor, self.ceiling)
            if jacobian is not None:
                jacobian[clipped != values] = 0
            values[:] = clipped
        return values

    def _shrink_values(
        self,
        X: NDArray[Any],
        indices: NDArray[np.intp],
        values: Floats,
        jacobian: Floats | None,
        options: ExecutionOptions,
    ) -> None:
        """Shrink `values[indices]`, which are outside [low, high], and update `jacobian`."""
        margins = self.margin.predict(X[indices], options)
        bounds = values[indices].clip(self.low - margins, self.high + margins)
        has_excess = bounds != values[indices]
        indices, bounds = indices[has_excess], bounds[has_excess]
        X, excess = X[indices], values[indices] - bounds
        shrinkage = self.shrinkage_factor * self.posterior.predict_variance(X, options) / excess**2
        values[indices] = bounds + excess * (1 - shrinkage).clip(0)
        if jacobian is None:
            return
        # Differentiate bounds + excess - shrinkage_factor * variance / excess. Where `shrinkage` is
        # at least 1, the value equals its bound, which depends on X only through `margin`.
        bound_jacobian = np.sign(excess)[:, None] * self.margin.predict_with_jacobian(X, options)[1]
        variance_jacobian = self.posterior.predict_variance_gradient(X, options)
        excess_jacobian = (jacobian[indices] - bound_jacobian) * (1 + shrinkage)[:, None]
        excess_jacobian -= variance_jacobian * (self.shrinkage_factor / excess)[:, None]
        jacobian[indices] = bound_jacobian + excess_jacobian * (shrinkage < 1)[:, None]

    def find_used_columns(self, column_count: int) -> set[int]:
        # The margin is derived from the model's slopes, so it reads no other column.
        model_columns = self.model.find_used_columns(column_count)
        return model_columns | self.posterior.find_used_columns(column_count)

    def validate(self, column_count: int) -> OutputShape:
        check_scalar_nodes(column_count, self.model, self.margin)
        self.posterior.validate(column_count)
        check_finite(low=self.low, high=self.high, floor=self.floor, ceiling=self.ceiling)
        check_finite(shrinkage_factor=self.shrinkage_factor)
        require(self.low <= self.high, f"low={self.low} must not exceed high={self.high}")
        require(
            self.shrinkage_factor >= 0,
            f"shrinkage_factor must be non-negative, not {self.shrinkage_factor}",
        )
        return ()
