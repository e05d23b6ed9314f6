"""The valid values of each parameter. A name has the same meaning on all estimators."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

OPTICOM_METHODS = ("auto", "garcke", "least_squares", "error", "error_guarded")


class InvalidParameterError(ValueError, TypeError):
    """A parameter has a wrong type or value. Like scikit-learn's error, it is both."""


class ParameterConstraint(NamedTuple):
    """A set of valid values. `description` completes "The parameter must be ..."."""

    description: str
    is_satisfied_by: Callable[[Any], Any]


def allow_strings(*strings: str) -> ParameterConstraint:
    return ParameterConstraint(
        ", ".join(map(repr, strings)), lambda value: isinstance(value, str) and value in strings
    )


def allow_integers(description: str, predicate: Callable[[Any], Any]) -> ParameterConstraint:
    return ParameterConstraint(
        description, lambda value: isinstance(value, Integral) and predicate(value)
    )


def allow_numbers(description: str, predicate: Callable[[Any], Any]) -> ParameterConstraint:
    """`predicate` must be false for NaN, as comparisons are."""
    return ParameterConstraint(
        description, lambda value: isinstance(value, Real) and predicate(value)
    )


def _is_unit_range(value: Any) -> bool:
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    return is_pair and all(isinstance(end, Real) for end in value) and 0 <= value[0] < value[1] <= 1


def _is_column_list(value: Any) -> bool:
    return np.ndim(value) == 1 and all(isinstance(key, str | Integral | np.bool_) for key in value)


AUTO = allow_strings("auto")
NONE = ParameterConstraint("None", lambda value: value is None)
BOOLEAN = ParameterConstraint("a boolean", lambda value: isinstance(value, bool | np.bool_))
COUNT = allow_integers("an integer >= 0", lambda value: value >= 0)
POSITIVE_COUNT = allow_integers("an integer >= 1", lambda value: value >= 1)
NON_NEGATIVE = allow_numbers("a finite number >= 0", lambda value: 0 <= value < math.inf)

PARAMETERS: dict[str, list[ParameterConstraint]] = {
    "boundary": [allow_strings("linear", "zero")],
    "categorical_features": [
        allow_strings("from_dtype"),
        ParameterConstraint("a list of names, indices or booleans", _is_column_list),
        NONE,
    ],
    "class_weight": [
        allow_strings("balanced"),
        ParameterConstraint("a dict", lambda value: isinstance(value, dict)),
        NONE,
    ],
    "early_stopping": [BOOLEAN],
    "extrapolation": [allow_strings("auto", "constant", "linear")],
    "fit_intercept": [BOOLEAN],
    "indicator": [allow_strings("auto", "surplus")],
    "level": [AUTO, POSITIVE_COUNT],
    "link": [allow_strings("auto", "identity", "log")],
    "loss": [allow_strings("squared_error", "huber", "quantile", "poisson", "gamma", "tweedie")],
    "margin": [allow_numbers("a number from 0 to 1", lambda value: 0 <= value <= 1)],
    "max_points": [POSITIVE_COUNT, NONE],
    "max_steps": [COUNT, NONE],
    "max_time": [allow_numbers("a number > 0", lambda value: value > 0), NONE],
    "min_level": [POSITIVE_COUNT],
    "n_jobs": [allow_integers("an integer other than 0", lambda value: value != 0), NONE],
    "opticom": [allow_strings(*OPTICOM_METHODS), NONE],
    "opticom_regularization": [AUTO, NON_NEGATIVE, NONE],
    "penalty": [allow_strings("gradient", "identity")],
    "power": [allow_numbers("a number from 1 to 2", lambda value: 1 <= value <= 2)],
    "quantile": [allow_numbers("a number between 0 and 1", lambda value: 0 < value < 1)],
    "random_state": [
        allow_integers("an integer from 0 to 2**32 - 1", lambda value: 0 <= value < 2**32),
        ParameterConstraint(
            "a RandomState", lambda value: isinstance(value, np.random.RandomState)
        ),
        NONE,
    ],
    "refine_count": [POSITIVE_COUNT],
    "refinement": [allow_strings("auto", "local", "local_dimension"), NONE],
    "regularization": [AUTO, NON_NEGATIVE],
    "scaling": [
        AUTO,
        ParameterConstraint("(low, high) with 0 <= low < high <= 1", _is_unit_range),
        NONE,
    ],
    "tol": [NON_NEGATIVE],
    "validation": [allow_strings("auto", "random", "blocks")],
    "verbose": [BOOLEAN, COUNT],
}


def check_parameters(parameters: Mapping[str, Any]) -> None:
    """Check the result of `get_params(deep=False)`. Names that a subclass adds are ignored."""
    for name, value in parameters.items():
        constraints = PARAMETERS.get(name)
        if constraints and not any(constraint.is_satisfied_by(value) for constraint in constraints):
            choices = " or ".join(constraint.description for constraint in constraints)
            raise InvalidParameterError(
                f"The {name!r} parameter must be {choices}. Got {value!r} instead."
            )
