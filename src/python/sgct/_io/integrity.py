"""Checks a state that was loaded from a file or a pickle, before anything uses it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from sgct._base.backend import ExecutionOptions
from sgct._base.basis import count_term_functions
from sgct._base.size_limits import check_limit
from sgct._model.expansion import Expansion, ExpansionBatch
from sgct._model.node import Node
from sgct._model.state import FittedState


@contextmanager
def report_corruption(subject: str) -> Iterator[None]:
    """Convert any error of a parser or of the core to a `ValueError` that names `subject`."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        prefix = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        cause = f"{prefix}{error}"[:300].rstrip(".")
        raise ValueError(f"{subject} is damaged or not an sgct model: {cause}.") from error


def check_state(state: FittedState, max_functions: float = math.inf) -> None:
    """Raise if `state` is invalid, or if its terms span more than `max_functions` functions."""
    state.validate()
    nodes = dict.fromkeys(iterate_stored_nodes(state.predictor))
    expansions = [node for node in nodes if isinstance(node, Expansion | ExpansionBatch)]
    # The core allocates a number for each function and knot of a term, even without a coefficient.
    size = sum(
        count_term_functions(term) + sum(len(axis.knots) for axis in term)
        for expansion in expansions
        for term in expansion.terms
    )
    check_limit("A model file", size, "basis functions", max_functions, "Use pickle instead.")
    for expansion in expansions:
        _ = expansion.compiled  # the core checks the transforms, knots and positions
    # A prediction makes the core check the lattices too.
    state.predict(np.zeros((1, state.column_count)), ExecutionOptions())


def iterate_stored_nodes(value: Any) -> Iterator[Node]:
    """Yield every node in `value`, after the nodes that it holds. Shared nodes are repeated.

    Unlike `iterate_nodes`, this includes gates, posteriors and noise models.
    """
    if type(value) is tuple:
        for item in value:
            yield from iterate_stored_nodes(item)
    elif is_dataclass(value):
        for field in fields(value):
            yield from iterate_stored_nodes(getattr(value, field.name))
    if isinstance(value, Node):
        yield value
