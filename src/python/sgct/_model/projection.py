"""Derived features: linear combinations of the transformed columns of X.

A *transform* is a piecewise linear function of one column of X, usually onto the unit interval. The
*transformed values* are the results of the transforms, of shape (transforms, rows).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats, RowBatch, core
from sgct._base.transforms import FeatureTransform, append_columns
from sgct._model.checks import check_array, check_transforms
from sgct._model.node import NativeCacheMixin, Node, OutputShape


@dataclass(frozen=True, eq=False)
class Projection(NativeCacheMixin):
    """The derived features `directions` @ transformed values."""

    transforms: list[FeatureTransform]  # each reads a different column
    directions: Floats  # (derived features, transforms)

    @cached_property
    def compiled(self) -> core.FeatureTransforms:
        return core.FeatureTransforms(self.transforms)

    def project(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        """Return the derived features, of shape (rows, derived features)."""
        with_slopes = False
        transformed_values = self.compiled.apply(RowBatch(X), with_slopes, options)[0]
        features: Floats = self.directions @ transformed_values
        return features.T


@dataclass(frozen=True, eq=False)
class ProjectedModel(Node):
    """Evaluates `model` on the columns of X followed by the derived features of `projection`."""

    projection: Projection
    model: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.model,)

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return self.model.predict(append_projected_features(self.projection, X, options), options)

    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        projection, column_count = self.projection, X.shape[1]
        features = append_projected_features(projection, X, options)
        values, jacobian = self.model.predict_with_jacobian(features, options)
        with_slopes = True
        slopes = projection.compiled.apply(RowBatch(X), with_slopes, options)[1]
        # Add to each column's derivative its effect through the derived features (chain rule).
        # `transposed` is a view with the last axes (features, rows), so this updates `jacobian`.
        transposed = jacobian.T
        indirect = projection.directions.T @ transposed[..., column_count:, :] * slopes
        transposed[..., [transform.column for transform in projection.transforms], :] += indirect
        return values, jacobian[:, :column_count]

    def find_used_columns(self, column_count: int) -> set[int]:
        features = self.model.find_used_columns(column_count + len(self.projection.directions))
        direct = {column for column in features if column < column_count}
        return direct | {transform.column for transform in self.projection.transforms}

    def validate(self, column_count: int) -> OutputShape:
        transforms, directions = self.projection.transforms, self.projection.directions
        check_transforms(transforms, column_count)
        check_array("directions", directions, (None, len(transforms)))
        return self.model.validate(column_count + len(directions))


def append_projected_features(
    projection: Projection | None, X: NDArray[Any], options: ExecutionOptions
) -> NDArray[Any]:
    """Return X followed by the derived features of `projection`, if there is one."""
    return X if projection is None else append_columns(X, projection.project(X, options))


def apply_projection(projection: Projection | None, model: Node) -> Node:
    """Return `model`, which may read derived features, as a function of the columns of X alone."""
    return model if projection is None else ProjectedModel(projection, model)
