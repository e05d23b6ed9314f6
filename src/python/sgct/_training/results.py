"""What a method hands to `finalize_model`.

The sample is the in-memory subset of the training rows.
A raw prediction is a model's output on the standardized link scale.
"""

from typing import NamedTuple

from sgct._base.backend import Floats, Integers
from sgct._model.node import Node
from sgct._model.posterior import Posterior
from sgct._model.validation import SplitMethod
from sgct._preprocessing.folds import Folds


class OutOfFoldPredictions(NamedTuple):
    """Raw predictions at rows of the sample, each by a model that was not fitted to that row."""

    method: SplitMethod
    indices: Integers
    raw_predictions: Floats
    posterior_std: Floats | None = None  # of the fold models; None to use the final model's
    noise_std: float | None = None  # if the marginal likelihood has estimated it

    @classmethod
    def from_folds(cls, folds: Folds, fold_predictions: Floats) -> OutOfFoldPredictions:
        """Select the validation rows from `fold_predictions`, of shape (folds, rows)."""
        out_of_fold = folds.select_out_of_fold(fold_predictions)
        return cls(folds.method, folds.validation_indices, out_of_fold)


class NoiseEvidence(NamedTuple):
    """The predictions from whose errors the noise model is fitted."""

    fitted: Floats  # raw predictions at all rows of the sample; they show where errors are large
    # The errors of `out_of_fold` give the noise's magnitude. None selects the model's predictions.
    out_of_fold: OutOfFoldPredictions | None = None
    allows_pooling: bool = True  # whether residuals of `fitted` may supplement few validation rows


class TrainingResult(NamedTuple):
    """A model of raw predictions, before its range is limited and its uncertainty calibrated."""

    latent: Node
    posterior: Posterior
    out_of_fold: OutOfFoldPredictions
    noise_evidence: NoiseEvidence | None  # None if the estimator has no prediction intervals
    regularization: float | None = None
