"""The interface of the nodes of a model, and generic operations on a tree of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats

type OutputShape = tuple[()] | tuple[int]
"""The shape of a node's result for one row: () for a scalar node, (outputs,) for a vector node."""


class NativeCacheMixin:
    """Copies and pickles a dataclass by its fields, without cached objects of the C++ core."""

    def __reduce__(self) -> tuple[Any, ...]:
        values = (getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]
        return type(self), tuple(values)


class Node(NativeCacheMixin, ABC):
    """A function of the columns of X. Subclasses are frozen dataclasses.

    X has the shape (rows, columns), with codes for categories and NaN for missing values. Results
    are new arrays, which the caller may modify.
    """

    @property
    def children(self) -> tuple[Node, ...]:
        """The nodes whose predictions this node combines, the main one first."""
        return ()

    @abstractmethod
    def predict(self, X: NDArray[Any], options: ExecutionOptions) -> Floats:
        """Return the values, of shape (rows, *output_shape)."""

    @abstractmethod
    def predict_with_jacobian(
        self, X: NDArray[Any], options: ExecutionOptions
    ) -> tuple[Floats, Floats]:
        """Return the values, and their derivatives of shape (rows, columns, *output_shape)."""

    @abstractmethod
    def validate(self, column_count: int) -> OutputShape:
        """Return the output shape. Raise `ValueError` if a field of the subtree is invalid."""

    def count_parameters(self) -> int:
        """Return the number of basis function coefficients in the subtree."""
        return sum(child.count_parameters() for child in self.children)

    def find_used_columns(self, column_count: int) -> set[int]:
        """Return the indices of the columns on which the values can depend."""
        return set().union(*(child.find_used_columns(column_count) for child in self.children))


def iterate_nodes(root: Node) -> Iterator[Node]:
    """Yield `root` and its descendants in preorder."""
    yield root
    for child in root.children:
        yield from iterate_nodes(child)


def find_node[T: Node](root: Node, node_type: type[T] | tuple[type[T], ...]) -> T | None:
    """Return the first node of `node_type` in preorder, or None."""
    return next((node for node in iterate_nodes(root) if isinstance(node, node_type)), None)


def replace_node(root: Node, old: Node, new: Node) -> Node:
    """Return a copy of the tree `root` in which the descendant `old` is replaced by `new`."""
    if root is old:
        return new

    def replace_in_field(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(replace_in_field, value))
        is_child = any(value is child for child in root.children)
        return replace_node(value, old, new) if is_child else value

    if not any(node is old for node in iterate_nodes(root)):
        return root
    changes = {f.name: replace_in_field(getattr(root, f.name)) for f in fields(root)}  # type: ignore[arg-type]
    return replace(root, **changes)  # type: ignore[type-var]
