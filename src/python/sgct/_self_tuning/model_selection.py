"""Grows several candidate bases in parallel, each for as long as the validation loss justifies.

A candidate is one adaptive basis, fitted in every fold. A step adds functions to it, and its size
is their count. The ensemble is the weighted average of the candidates. During the warm-up, the
first steps, candidates grow regardless of their loss. The thresholds are empirical.
"""

from collections.abc import Callable

import numpy as np

from sgct._preprocessing.training_data import TrainingData
from sgct._self_tuning.candidate import (
    CandidateModel,
    WeightedCandidate,
    average_out_of_fold,
    count_ensemble_points,
)
from sgct._self_tuning.stacking import compute_effective_count, compute_stacking_weights
from sgct._training.budget import Budget
from sgct._training.context import FitContext, IterationMetrics

_MIN_VALIDATION_ROWS = 400  # the effective row count at which a small gain is measurable
_MAX_REFERENCE_RATIO = 4  # of the loss to `reference_loss`, for growth to continue


class ModelSelection:
    """The state of the selection: the candidates, and the weights of their best average."""

    def __init__(
        self,
        data: TrainingData,
        candidates: list[CandidateModel],
        budget: Budget,
        context: FitContext,
    ) -> None:
        """`budget` is what remains of `context.budget` for the selected candidates."""
        self._data, self._candidates = data, list(candidates)
        self._budget, self._context = budget, context
        self._gain = 1.0  # the fraction of the average's loss that the last step removed
        self._update_weights()

    @property
    def ensemble(self) -> list[WeightedCandidate]:
        """The candidates with a positive weight."""
        return [WeightedCandidate(w, c) for c, w in self._weights.items() if w]

    def run(
        self,
        reference_loss: float,
        derive_candidate: Callable[[list[WeightedCandidate]], CandidateModel | None],
    ) -> list[WeightedCandidate]:
        """Grow the candidates within the budget, record each step, and return the best average.

        Growth ends early if the loss stays far above `reference_loss`, that of another model. After
        the warm-up, `derive_candidate` may add one candidate that is based on the current average.
        """
        self._record_step()
        with self._context.enforce_deadline():
            self._grow_candidates(reference_loss, derive_candidate)
            if self._budget.early_stopping:
                for candidate in self._candidates:
                    candidate.restore_best_step(self._context)
        for candidate in self._candidates:
            candidate.discard_interrupted_step()
        self._update_weights()
        return self.ensemble

    def _grow_candidates(
        self,
        reference_loss: float,
        derive_candidate: Callable[[list[WeightedCandidate]], CandidateModel | None],
    ) -> None:
        context, warmup_steps = self._context, self._context.config.warmup_steps
        step_limit = self._budget.get_step_limit(context.config.max_steps)
        may_derive = True
        # The extra iteration only records whether the step limit ended the growth.
        for step in range(int(step_limit.value) + 1):
            context.check_deadline()
            # `has_precise_loss` is not recomputed when a derived candidate joins in this step.
            has_precise_loss = compute_effective_count(self._residuals) >= _MIN_VALIDATION_ROWS
            growing = self._select_growing(has_precise_loss)
            if may_derive and step < step_limit.value and (step == warmup_steps or not growing):
                may_derive = False
                if candidate := derive_candidate(self.ensemble):
                    self._candidates.append(candidate)
                    self._gain = max(self._gain, self._update_weights_and_get_gain())
                    growing = self._select_growing(has_precise_loss)
            is_dominated = self._loss > _MAX_REFERENCE_RATIO * reference_loss
            if not growing or (step >= warmup_steps and is_dominated):
                break
            if step == step_limit.value:
                context.record_stop(step_limit.stop_reason)
                break
            for candidate in growing:
                candidate.grow(context)
            self._gain = self._update_weights_and_get_gain()
            self._record_step()
        for _, candidate in self.ensemble:
            if candidate.size >= (max_size := candidate.models[0].max_size):
                context.record_stop(self._budget.get_point_limit(max_size).stop_reason)

    def _select_growing(self, has_precise_loss: bool) -> list[CandidateModel]:
        return [
            c for c in self._candidates if c.can_grow and self._should_grow(c, has_precise_loss)
        ]

    def _should_grow(self, candidate: CandidateModel, has_precise_loss: bool) -> bool:
        """Return whether the expected gain of another step justifies its cost."""
        config, size = self._context.config, candidate.size
        step_count = len(candidate.evaluations) - 1
        is_warming_up = step_count < 2 or (
            step_count < config.warmup_steps and size < config.min_size_limit
        )
        if is_warming_up or not self._budget.early_stopping:
            return True
        if not self._weights[candidate]:
            # A zero-weight candidate continues if it improves fast and is still cheap.
            largest_size = max(member.size for _, member in self.ensemble)
            return candidate.compute_recent_gain(2) > 0.3 and size < 0.4 * largest_size
        has_one_fold = len(candidate.models) == 1
        # The validation loss is too noisy to justify stopping a small model.
        if has_one_fold and not has_precise_loss and size < config.unvalidated_size_limit:
            return True
        # The size that a candidate may reach is proportional to the gain of the last step.
        gain = min(self._gain, candidate.compute_recent_gain(1))
        return size < max(config.min_size_limit, config.size_per_gain * gain)

    def _update_weights(self) -> None:
        """Recompute the weights, and the residuals and the loss of the weighted average."""
        residuals = np.array([candidate.residuals for candidate in self._candidates])
        sizes = [candidate.size for candidate in self._candidates]
        weights = compute_stacking_weights(
            residuals, sizes, self._budget.max_points, self._context.config
        )
        self._weights = dict(zip(self._candidates, weights.tolist(), strict=True))
        self._residuals = weights @ residuals
        self._loss = float(self._residuals @ self._residuals)

    def _update_weights_and_get_gain(self) -> float:
        previous_loss = self._loss
        self._update_weights()
        return 1 - self._loss / (previous_loss + 1e-300)

    def _record_step(self) -> None:
        """Append the size and the losses of the current average to the history."""
        data, ensemble = self._data, self.ensemble
        indices, out_of_fold = data.folds.validation_indices, average_out_of_fold(ensemble)
        training_error = max(sum(w * c.models[0].training_error for w, c in ensemble), 0)
        validation_error, unit = np.nan, data.loss.scale**2
        if len(indices):
            rows = data.sample.take(indices)
            validation_error = data.compute_reported_loss(indices, out_of_fold)
            # The validation rows show how a mean deviance converts to the user's units.
            loss = data.loss.fit_dispersion(rows, out_of_fold)
            unit = validation_error / (
                rows.compute_mean(loss.compute_deviances(rows, out_of_fold)) or 1
            )
        point_count = count_ensemble_points(ensemble)
        self._context.record_step(
            IterationMetrics(point_count, training_error * unit, validation_error)
        )
