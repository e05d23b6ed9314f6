"""Implements `SparseGridRegressor.suggest`: checks the request, and dispatches on its goal."""

from numbers import Integral
from typing import Any

import numpy as np
lazy from scipy.stats import qmc

from sgct._acquisition.decoding import decode_rows
from sgct._acquisition.expected_improvement import LogExpectedImprovement, select_improving_points
from sgct._acquisition.exploration import select_exploring_points
from sgct._acquisition.search_space import SearchSpace
from sgct._base.backend import ExecutionOptions
from sgct._base.size_limits import MAX_SUGGESTIONS, check_limit
from sgct._model.state import FittedState

_GOALS = ["explore", "minimize", "maximize"]
_MIN_CANDIDATES = 2_048


def suggest_points(
    state: FittedState, count: Any, bounds: Any, goal: str, seed: int, options: ExecutionOptions
) -> Any:
    """Return `count` rows within `bounds`, in the container of the training X."""
    _check_request(state, count, goal)
    count, space = int(count), SearchSpace(state, bounds)
    # The seed includes the number of marginal bins. For a small design that is its number of rows,
    # so a model that is refitted with more rows tries new candidates.
    rng = np.random.default_rng([seed, len(state.marginals.probabilities)])
    # Use over 4 candidates per suggestion. A Sobol sequence is balanced only at powers of two.
    candidate_count = max(_MIN_CANDIDATES, 1 << (4 * count).bit_length())
    candidates = qmc.Sobol(state.column_count, seed=rng).random(candidate_count)
    # A constant model has no optimum to search for, so every goal falls back to exploration.
    is_constant = not state.predictor.find_used_columns(state.column_count)
    if goal == "explore" or is_constant:
        points = select_exploring_points(state, space, candidates, count, options)
    else:
        sign = 1 if goal == "maximize" else -1
        acquisition = LogExpectedImprovement(state, space, sign, options)
        points = select_improving_points(acquisition, space, candidates, count, rng)
    return decode_rows(state.schema, space.to_rows(np.array(points)))


def _check_request(state: FittedState, count: Any, goal: str) -> None:
    if not (isinstance(count, Integral) and int(count) >= 1):
        raise ValueError(f"n must be an integer >= 1, not {count!r}.")
    remedy = "Lower n, and fit again in between."
    check_limit(f"n={count}", int(count), "suggestions", MAX_SUGGESTIONS, remedy)
    if goal not in _GOALS:
        raise ValueError(f"goal must be one of {_GOALS}, not {goal!r}.")
    if state.method != "self_tuning" or state.get_response_model(0).raw_target_range is None:
        raise ValueError(
            "suggest needs the self-tuning method's posterior, which a file of format 1 lacks. "
            "Fit SparseGridRegressor() with its default level, regularization and refinement."
        )
    if goal != "explore" and state.output_count > 1:
        raise ValueError(f"goal={goal!r} needs one target, but the model has {state.output_count}.")
