"""The complete state of a fitted estimator. Files, plots and inspection need nothing else."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats
from sgct._model.checks import check_array, require
from sgct._model.classes import Classes
from sgct._model.combination import Combination
from sgct._model.composites import Stack
from sgct._model.feature_schema import FeatureSchema
from sgct._model.marginals import Marginals
from sgct._model.node import Node, find_node
from sgct._model.outputs import OneVsRest, TargetPCA
from sgct._model.report import FitReport
from sgct._model.response import ResponseModel
from sgct._model.validation import Validation

type Method = Literal["self_tuning", "hierarchical", "combination", "adaptive_combination"]


@dataclass(frozen=True, eq=False)
class FittedState:
    """The model tree and the metadata around it. Methods take X as `schema` encodes it.

    A *component* is a scalar subtree that was fitted separately: the model of one target, of one
    class, or of one principal component of the targets. An *output* is a function that gradients,
    effects and Sobol indices describe: a target, or the probability of a class. Two classes have
    one output, the probability of the second.
    """

    method: Method
    schema: FeatureSchema
    marginals: Marginals
    predictor: Node  # scalar if y was 1-D and numeric
    reports: list[FitReport]  # one per component
    target_names: list[str] | None = None
    classes: Classes | None = None  # with a `OneVsRest` predictor
    target_scores: Floats | None = None  # with a `TargetPCA`: (2, targets) validation RMSE and R^2

    @property
    def column_count(self) -> int:
        return self.schema.column_count

    @property
    def components(self) -> tuple[Node, ...]:
        stack = find_node(self.predictor, Stack)
        return (self.predictor,) if stack is None else stack.components

    @property
    def has_coupled_outputs(self) -> bool:
        """Whether each output depends on all components."""
        return isinstance(self.predictor, TargetPCA | OneVsRest)

    @property
    def multi_target(self) -> bool:
        """Whether y was 2-D."""
        return isinstance(self.predictor, Stack | TargetPCA)

    @property
    def output_count(self) -> int:
        predictor = self.predictor
        return len(predictor.mean) if isinstance(predictor, TargetPCA) else len(self.reports)

    @property
    def has_output_axis(self) -> bool:
        """Whether gradients and effects have a last axis for the outputs."""
        return self.multi_target or self.output_count > 1

    def get_response_model(self, component_index: int) -> ResponseModel:
        """Return a component's `ResponseModel`; in a `GatedMixture`, the interpolating one."""
        response = find_node(self.components[component_index], ResponseModel)
        assert response is not None
        return response

    def get_validations(self, *, forecast: bool = True) -> list[Validation | None]:
        """Return one report per target, or one for all classes.

        With `forecast`, a report's `forecast_validation`, which was measured on later times,
        replaces its `validation` if present.
        """
        if self.classes is not None:
            return [self.classes.validation]
        validations = [
            (report.forecast_validation if forecast else None) or report.validation
            for report in self.reports
        ]
        pca, first = self.predictor, validations[0]
        if not isinstance(pca, TargetPCA) or first is None or self.target_scores is None:
            return validations
        # The reports describe principal components, not targets. Each target gets its own scores,
        # and the first component's (predicted, observed) pairs converted to the target's units.
        return [
            replace(
                first,
                rmse=rmse,
                r2=r2,
                loss=rmse * rmse,
                offset=mean + loading * first.offset,
                scale=loading * first.scale,
            )
            for rmse, r2, mean, loading in np.array(
                [*self.target_scores, pca.mean, pca.loadings[0]]
            ).T.tolist()
        ]

    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        return self.predictor.predict(X, options)

    def predict_outputs(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        """Return an array of shape (rows, outputs)."""
        # The slice drops the first class of a binary classifier, and keeps all columns otherwise.
        return self.predict(X, options).reshape(len(X), -1)[:, -self.output_count :]

    def predict_gradient(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        """Return the derivatives of the outputs; they are zero for category columns."""
        jacobian = self.predictor.predict_with_jacobian(X, options)[1]
        jacobian[:, list(self.schema.categories)] = 0
        is_binary = self.classes is not None and self.output_count == 1
        return jacobian[..., 1] if is_binary else jacobian

    def select_target(self, index: int) -> FittedState:
        """Return the state of one target. A classifier is returned whole."""
        match self.predictor:
            case TargetPCA() as pca:
                assert self.target_scores is not None
                scores = self.target_scores[:, index : index + 1]
                return replace(self, predictor=pca.select_target(index), target_scores=scores)
            case Stack(components):
                reports = [self.reports[index]]
                return replace(self, predictor=Stack((components[index],)), reports=reports)
            case _:
                return self

    def split_independent_outputs(self) -> list[FittedState]:
        """Return one state per output, or only this one if the outputs are coupled."""
        if self.has_coupled_outputs:
            return [self]
        return [self.select_target(index) for index in range(self.output_count)]

    def validate(self) -> None:
        """Raise `ValueError` for any invalid shape, index or number, or if parts do not match."""
        self.schema.validate()
        self.marginals.validate(self.schema)
        output_shape = self.predictor.validate(self.column_count)
        require(
            len(self.reports) == len(self.components),
            f"there must be {len(self.components)} reports, not {len(self.reports)}",
        )
        for component, report in zip(self.components, self.reports, strict=True):
            report.validate()
            require(find_node(component, ResponseModel), "a component has no ResponseModel")
            is_combination = find_node(component, Combination) is not None
            require(
                is_combination == self.method.endswith("combination")
                and (report.regularization is not None or self.method == "self_tuning"),
                f"the model does not match method={self.method!r}",
            )
        require(
            isinstance(self.predictor, OneVsRest) == (self.classes is not None),
            "classes must be present exactly if the predictor is OneVsRest",
        )
        if self.classes is not None:
            self.classes.validate(*output_shape)
        if isinstance(self.predictor, TargetPCA):
            check_array("target_scores", self.target_scores, (2, self.output_count))
        target_count = 1 if self.classes else self.output_count
        require(
            self.target_names is None or len(self.target_names) == target_count,
            f"there must be {target_count} target names",
        )
