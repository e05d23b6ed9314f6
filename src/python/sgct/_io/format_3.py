"""Encodes and decodes file format 3, which `docs/file-format.md` describes.

The document lists the nodes of the model, each after those that it refers to. The keys of a node
are the fields of its dataclass, so renaming a field changes the format. A field that holds a node
is stored as a reference: {"node": 2} refers to the entry at index 2 of the list "nodes".
"""

from dataclasses import fields, is_dataclass
from typing import Any

import msgspec

from sgct._io.archive import ArrayStore
from sgct._io.integrity import iterate_stored_nodes
from sgct._model.checks import require
from sgct._model.combination import Combination
from sgct._model.composites import GatedMixture, ResidualCorrection, Stack
from sgct._model.expansion import Expansion, ExpansionBatch
from sgct._model.lattice import LatticeEnsemble
from sgct._model.lattice_uncertainty import LatticeUncertainty
from sgct._model.node import Node
from sgct._model.outputs import OneVsRest, TargetPCA
from sgct._model.projection import ProjectedModel
from sgct._model.range_limiter import RangeLimiter
from sgct._model.response import ResponseModel
from sgct._model.state import FittedState

NODE_TYPES: dict[str, type[Node]] = {
    "combination": Combination,
    "expansion": Expansion,
    "expansion_batch": ExpansionBatch,
    "gated_mixture": GatedMixture,
    "lattice_ensemble": LatticeEnsemble,
    "lattice_uncertainty": LatticeUncertainty,
    "one_vs_rest": OneVsRest,
    "projected_model": ProjectedModel,
    "range_limiter": RangeLimiter,
    "residual_correction": ResidualCorrection,
    "response_model": ResponseModel,
    "stack": Stack,
    "target_pca": TargetPCA,
}
_TYPE_NAMES = {node_type: name for name, node_type in NODE_TYPES.items()}

# Nested sharing would let a small file describe a tree of exponential size.
_MAX_MEAN_VISITS_PER_NODE = 8


def encode_state(state: FittedState, arrays: ArrayStore) -> dict[str, Any]:
    """Return the keys "nodes" and "state" of the document, and add the arrays to `arrays`."""
    nodes = dict.fromkeys(iterate_stored_nodes(state.predictor))
    indices = {node: index for index, node in enumerate(nodes)}

    def encode_fields(instance: Any) -> dict[str, Any]:
        return {
            field.name: encode_value(getattr(instance, field.name)) for field in fields(instance)
        }

    def encode_value(value: Any) -> Any:
        if isinstance(value, Node):
            return {"node": indices[value]}
        if is_dataclass(value):
            return encode_fields(value)
        if type(value) is tuple:
            return list(map(encode_value, value))
        return msgspec.to_builtins(value, enc_hook=arrays.encode, str_keys=True)

    return {
        "nodes": [{"type": _TYPE_NAMES[type(node)], **encode_fields(node)} for node in nodes],
        "state": encode_fields(state),
    }


def decode_state(document: Any, arrays: ArrayStore) -> FittedState:
    """Build the nodes and the state of a document, and check the type of every value."""
    nodes: dict[int, Node] = {}

    def resolve_references(value: Any) -> Any:
        match value:
            case {"node": index}:
                require(index in nodes, f"node {index!r:.20} does not precede its reference")
                return nodes[index]
            case dict():
                return {key: resolve_references(item) for key, item in value.items()}
            case [dict(), *_]:  # only a list of objects can contain references
                return list(map(resolve_references, value))
            case _:
                return value

    def decode_value[T](value: Any, cls: type[T]) -> T:
        resolved = resolve_references(value)
        return msgspec.convert(resolved, cls, dec_hook=arrays.decode, str_keys=True)

    for index, entry in enumerate(document["nodes"]):
        require(entry["type"] in NODE_TYPES, f"the node type {entry['type']!r:.60} is unknown")
        nodes[index] = decode_value(entry, NODE_TYPES[entry["type"]])
    state = decode_value(document["state"], FittedState)
    max_visits = _MAX_MEAN_VISITS_PER_NODE * len(nodes)
    message = f"nodes are shared too often: {len(nodes)} nodes form a tree of over {max_visits}"
    for visit_count, _ in enumerate(iterate_stored_nodes(state.predictor)):
        require(visit_count < max_visits, message)
    return state
