"""A candidate of the model selection: one basis, grown in every fold, and its validation errors.

A step adds basis functions to the model of each fold, and a size is a number of basis functions
(also called points). Predictions are raw: on the standardized link scale.
"""

from typing import NamedTuple

import numpy as np

from sgct._base.backend import Floats
from sgct._model.projection import Projection
from sgct._preprocessing.training_data import TrainingData
from sgct._training.adaptive_basis import AdaptiveBasisModel
from sgct._training.context import FitContext
from sgct._training.ridge_search import NEGLIGIBLE_ERROR


class Evaluation(NamedTuple):
    """The state of a candidate after one step."""

    sizes: list[int]  # per fold
    out_of_fold: Floats  # raw predictions at the validation rows
    residuals: Floats  # their deviance residuals
    loss: float  # the sum of the squared residuals


class CandidateModel:
    """`models` has one model per fold. If the candidate is selected, `models[0]` is refitted."""

    def __init__(
        self,
        data: TrainingData,
        models: list[AdaptiveBasisModel],
        projection: Projection | None = None,
    ) -> None:
        """The models read the derived features of `projection` after the columns of X."""
        self.models, self.projection, self._data = models, projection, data
        self.can_grow = True
        self.evaluations = [self._evaluate_models()]

    @property
    def size(self) -> int:
        return self.models[0].size

    @property
    def out_of_fold(self) -> Floats:
        return self.evaluations[-1].out_of_fold

    @property
    def residuals(self) -> Floats:
        return self.evaluations[-1].residuals

    def compute_recent_gain(self, step_count: int) -> float:
        """Return the fraction by which the last `step_count` steps lowered the best loss."""
        losses = [evaluation.loss for evaluation in self.evaluations]
        return 1 - min(losses[-step_count:]) / (min(losses[:-step_count]) + 1e-300)

    def predict_folds(self) -> Floats:
        """Return the raw predictions at the sample, of shape (folds, rows)."""
        return np.array([model.fold.restore_sample_order(model.predict()) for model in self.models])

    def grow(self, context: FitContext) -> None:
        """Take one step in every fold, if any can still grow, and evaluate the result."""
        if self.can_grow:
            # A list, unlike a generator, makes every fold grow before `any` short-circuits.
            self.can_grow = any([model.grow(context.options) for model in self.models])
        self.evaluations.append(self._evaluate_models())

    def discard_interrupted_step(self) -> None:
        """Remove the functions that a step added before the deadline kept it from solving."""
        for model, size in zip(self.models, self.evaluations[-1].sizes, strict=True):
            model.solver.truncate(min(size, model.size))

    def restore_best_step(self, context: FitContext) -> None:
        """Truncate the models to the step of least loss, if the last is significantly worse.

        With dependent rows the marginal likelihood overfits, and any difference counts.
        """
        folds, best = self._data.folds, min(self.evaluations, key=lambda step: step.loss)
        increases = self.residuals**2 - best.residuals**2
        has_test = len(increases) and not folds.has_dependent_rows
        standard_error = folds.compute_standard_error(increases) if has_test else 0
        if increases.sum() > 2 * standard_error + NEGLIGIBLE_ERROR * len(increases):
            context.check_deadline()
            for model, size in zip(self.models, best.sizes, strict=True):
                model.truncate(size, context.untimed_options)
            self.evaluations.append(self._evaluate_models())

    def _evaluate_models(self) -> Evaluation:
        folds, loss = self._data.folds, self._data.loss
        indices = folds.validation_indices
        out_of_fold = np.empty(len(indices))
        for fold, model in enumerate(self.models):
            out_of_fold[folds.row_folds[indices] == fold] = model.predict(model.fold.training_count)
        residuals = loss.compute_deviance_residuals(self._data.sample.take(indices), out_of_fold)
        sizes = [model.size for model in self.models]
        return Evaluation(sizes, out_of_fold, residuals, float(residuals @ residuals))


class WeightedCandidate(NamedTuple):
    weight: float
    candidate: CandidateModel


def average_out_of_fold(ensemble: list[WeightedCandidate]) -> Floats:
    return np.asarray(sum(weight * candidate.out_of_fold for weight, candidate in ensemble))


def count_ensemble_points(ensemble: list[WeightedCandidate]) -> int:
    return sum(candidate.size for _, candidate in ensemble)
