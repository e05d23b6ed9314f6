"""Maximizes an acquisition function over the unit cube."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import differential_evolution

from sgct._base.backend import Floats

_POPULATION_SIZE, _GENERATION_COUNT = 32, 24  # empirical
# The search extends this far beyond the cube and clips its points, so it can reach the boundary.
_MARGIN = 0.25
_LOWEST_VALUE = -1e100  # replaces minus infinity, which makes SciPy's statistics overflow


def maximize_acquisition(
    evaluate: Callable[[Floats], Floats], candidates: Floats, rng: np.random.Generator
) -> Floats:
    """Return the best point of a differential evolution that starts from the best `candidates`.

    `evaluate` maps points of shape (points, dimensions) to one value each. No gradients are used,
    because integer and category columns make `evaluate` discontinuous.
    """
    solution = differential_evolution(
        lambda points: -evaluate(points.T.clip(0, 1)).clip(_LOWEST_VALUE),
        [(-_MARGIN, 1 + _MARGIN)] * candidates.shape[1],
        init=candidates[np.argsort(-evaluate(candidates))[:_POPULATION_SIZE]],
        maxiter=_GENERATION_COUNT,
        tol=0,
        polish=False,
        updating="deferred",
        vectorized=True,
        rng=rng,
    )
    return np.asarray(solution.x.clip(0, 1))
