"""Loads the model file of any estimator."""

import os

from sgct._estimators.adaptive_combination import AdaptiveCombinationRegressor
from sgct._estimators.classifier import SparseGridClassifier
from sgct._estimators.combination import CombinationRegressor
from sgct._estimators.sparse_grid import SparseGridRegressor
from sgct._io.integrity import report_corruption
from sgct._io.model_file import read_model_file
from sgct._model.checks import require

type Estimator = (
    SparseGridRegressor | SparseGridClassifier | CombinationRegressor | AdaptiveCombinationRegressor
)

_METHODS: dict[type[Estimator], tuple[str, ...]] = {
    SparseGridRegressor: ("self_tuning", "hierarchical"),
    SparseGridClassifier: ("self_tuning",),
    CombinationRegressor: ("combination",),
    AdaptiveCombinationRegressor: ("adaptive_combination",),
}


def load(path: str | os.PathLike[str]) -> Estimator:
    """Read the fitted estimator that its `save` method wrote. This runs no code from the file.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or has the format of a later release.
    """
    name, parameters, state = read_model_file(path)
    with report_corruption(f"The file {os.fspath(path)!r}"):
        cls = {cls.__name__: cls for cls in _METHODS}[name]
        is_classifier = state.classes is not None
        require(
            is_classifier == (cls is SparseGridClassifier) and state.method in _METHODS[cls],
            f"the model does not match the estimator {name}",
        )
        return cls.from_state(parameters, state)
