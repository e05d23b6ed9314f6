"""Regression on sparse grids."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from sgct import datasets
from sgct._estimators.adaptive_combination import AdaptiveCombinationRegressor
from sgct._estimators.classifier import SparseGridClassifier
from sgct._estimators.combination import CombinationRegressor
from sgct._estimators.load import load
from sgct._estimators.sparse_grid import SparseGridRegressor
from sgct._inspection.sobol import SobolIndices
from sgct._model.validation import Validation

__all__ = [
    "AdaptiveCombinationRegressor",
    "CombinationRegressor",
    "SobolIndices",
    "SparseGridClassifier",
    "SparseGridRegressor",
    "Validation",
    "datasets",
    "load",
]

__version__ = version("sgct")


def __getattr__(name: str) -> ModuleType:
    """Import `plot` on first use. `help(sgct)` would resolve a lazy import, and need matplotlib."""
    if name == "plot":
        return import_module(f"{__name__}.plot")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
