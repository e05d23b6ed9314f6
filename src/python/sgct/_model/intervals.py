"""Prediction intervals and standard deviations of a whole model tree.

A `ResponseModel` node holds the uncertainty of one scalar prediction. A `TargetPCA` root
reconstructs many targets from principal components, whose errors are treated as independent.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from sgct._base.backend import ExecutionOptions, Floats
from sgct._model.composites import GatedMixture, Stack
from sgct._model.node import Node
from sgct._model.outputs import TargetPCA
from sgct._model.response import ResponseModel


def predict_with_std(root: Node, X: NDArray[Any], options: ExecutionOptions) -> Floats:
    """Return the predictions and standard deviations, of shape (rows, 2, *output_shape)."""
    if isinstance(root, TargetPCA):
        means, stds = predict_with_std(root.components, X, options).swapaxes(0, 1)
        return np.stack(
            [root.reconstruct_targets(means), root.propagate_std(stds, residual_factor=1)], axis=1
        )
    return _evaluate_responses(
        root, lambda response, rows: response.predict_with_std(rows, options), X, options
    )


def predict_interval(
    root: Node, X: NDArray[Any], coverage: float, options: ExecutionOptions
) -> Floats:
    """Return the lower and upper ends, of shape (rows, 2, *output_shape)."""
    if isinstance(root, TargetPCA):
        lower, upper = predict_interval(root.components, X, coverage, options).swapaxes(0, 1)
        # Half-widths propagate like standard deviations, scaled by the normal quantile.
        normal_quantile = -ndtri((1 - coverage) / 2)
        half_widths = root.propagate_std((upper - lower) / 2, residual_factor=normal_quantile)
        centers = root.predict(X, options)
        return np.stack([centers - half_widths, centers + half_widths], axis=1)
    return _evaluate_responses(
        root, lambda response, rows: response.predict_interval(rows, coverage, options), X, options
    )


def _evaluate_responses(
    node: Node,
    evaluate: Callable[[ResponseModel, NDArray[Any]], Floats],
    X: NDArray[Any],
    options: ExecutionOptions,
) -> Floats:
    """Apply `evaluate` to each `ResponseModel` in `node`, and mix or stack like the predictions."""

    def evaluate_child(child: Node, rows: NDArray[Any]) -> Floats:
        return _evaluate_responses(child, evaluate, rows, options)

    match node:
        case ResponseModel():
            return evaluate(node, X)
        case GatedMixture():
            return node.mix(evaluate_child, X, options)
        case Stack():
            return np.stack([evaluate_child(child, X) for child in node.children], axis=-1)
        case _:
            raise TypeError(f"A {type(node).__name__} node has no prediction intervals.")
