"""The goal "explore": greedy minimization of the integrated posterior variance.

*Candidates* are points in the unit cube, which `SearchSpace.to_rows` converts to rows of X. The
covariance *factor* F has one row per candidate, and F @ F.T is their posterior covariance.
"""

import numpy as np

from sgct._acquisition.covariance import condition_factor, predict_covariance_factor
from sgct._acquisition.search_space import SearchSpace
from sgct._base.backend import ExecutionOptions, Floats
from sgct._model.state import FittedState

_NUGGET = 0.01  # the noise variance of an evaluation, relative to the mean posterior variance
_REPULSION_EXPONENT = 0.35  # of the squared distance to the nearest point of the batch; empirical
_MIN_RELATIVE_REDUCTION = 1e-9  # lets the distance decide if no candidate reduces the variance


def select_exploring_points(
    state: FittedState,
    space: SearchSpace,
    candidates: Floats,
    count: int,
    options: ExecutionOptions,
) -> list[Floats]:
    """Greedily select the `count` candidates that most reduce the variance over all candidates."""
    X = space.to_rows(candidates)
    factor = predict_covariance_factor(state, X, options)
    # Each 1e-300 in this function prevents a division by zero.
    normalized_X = (X - X.min(axis=0)) / np.ptp(X, axis=0).clip(1e-300)
    nugget = _NUGGET * np.mean(factor**2) * factor.shape[1] + 1e-300
    selected, squared_distances = [], np.full(len(X), np.inf)
    for _ in range(count):
        # Observing candidate i reduces the summed variance by sum_j cov(i, j)^2 / (var(i) +
        # nugget).
        squared_covariances = ((factor @ (factor.T @ factor)) * factor).sum(axis=1)
        reductions = squared_covariances / ((factor**2).sum(axis=1) + nugget)
        # `factor` comes from few posterior samples, which gives spurious covariances. `repulsion`
        # therefore favors candidates far from the selected points. `dimension_count` is the squared
        # diagonal of the unit cube, and replaces the infinite distances of the first iteration.
        repulsion = np.minimum(squared_distances, space.dimension_count) ** _REPULSION_EXPONENT
        best = int(
            np.argmax(
                (reductions / reductions.max().clip(1e-300) + _MIN_RELATIVE_REDUCTION) * repulsion
            )
        )
        selected.append(candidates[best])
        factor = condition_factor(factor, factor[best], nugget)
        squared_distances = np.minimum(
            squared_distances, ((normalized_X - normalized_X[best]) ** 2).sum(axis=1)
        )
    return selected
