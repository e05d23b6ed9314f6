"""The refinement loop of the hierarchical and combination methods.

A step refines the grid once. A point is one fitted coefficient. A step is stalled if its estimated
test error does not improve on the best so far.
"""

from collections.abc import Iterator

from sgct._training.context import FitContext, IterationMetrics
from sgct._training.ridge_search import is_improvement

_MIN_STALLED_GROWTH = 1.5  # the point count over the best step's, before stopping; empirical


def run_refinement[Result](
    steps: Iterator[tuple[IterationMetrics, Result]],
    target_scale: float,
    context: FitContext,
    max_stalled_steps: int = 3,
) -> Result:
    """Consume `steps` within the budget. Return the best result; without early stopping, the last.

    The steps' errors are mean squares of the target divided by `target_scale`. The first step
    always completes. The loop stops early after `max_stalled_steps` steps without improvement.
    """

    def record_step(metrics: IterationMetrics) -> None:
        errors = (float(error) * target_scale * target_scale for error in metrics[1:])
        context.record_step(IterationMetrics(metrics.point_count, *errors))

    best_metrics, best_result = next(steps)
    record_step(best_metrics)
    budget, step_count, stalled_count = context.budget, 0, 0
    with context.enforce_deadline():
        while step_count < budget.max_steps:
            context.check_deadline()
            if (step := next(steps, None)) is None:
                return best_result
            metrics, step_count, stalled_count = step[0], step_count + 1, stalled_count + 1
            record_step(metrics)
            if not budget.early_stopping or is_improvement(
                metrics.estimated_error, best_metrics.estimated_error
            ):
                (best_metrics, best_result), stalled_count = step, 0
            has_grown = metrics.point_count >= _MIN_STALLED_GROWTH * best_metrics.point_count
            if stalled_count >= max_stalled_steps and has_grown:
                return best_result
        context.record_stop("max_steps")
    return best_result
