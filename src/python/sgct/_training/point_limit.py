"""Applies `max_points` to a fit whose result could change under a limit that it would have met.

The self-tuning method visits models that are larger than the one it keeps. Classes, principal
components and the two models of rows in time order divide the limit in advance.

A point is one fitted coefficient. Lattices are fine local grids that are fitted to residuals.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from sgct._model.lattice import LatticeEnsemble
from sgct._model.node import find_node
from sgct._training.context import FitContext
from sgct._training.fit_request import FitResult


def fit_within_point_limit(
    fit: Callable[[FitContext], FitResult], context: FitContext
) -> FitResult:
    """Return the unlimited fit if it has at most `max_points`, and otherwise fit with the limit."""
    budget = context.budget
    if budget.max_points == math.inf or budget.has_stopping_limit:
        return fit(context)
    result = fit(context.create_child(replace(budget, max_points=math.inf), time_fraction=0.5))
    if result.predictor.count_parameters() > budget.max_points:
        context.record_stop("max_points")
        # If the unlimited fit used lattices, reserve half of the points for them.
        if find_node(result.predictor, LatticeEnsemble):
            budget = replace(budget, lattice_fraction=0.5)
        return fit(context.create_child(budget))
    # Drop the steps above the limit from each history, whose column 0 is the point count.
    reports = [
        replace(report, history=report.history[report.history[:, 0] <= budget.max_points])
        for report in result.reports
    ]
    return result._replace(reports=reports)
