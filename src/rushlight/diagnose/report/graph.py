"""The graph of one backward pass, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rushlight.core.node import AccumulateGrad, Node
from rushlight.core.tensor import Tensor
from rushlight.diagnose.heap.reflection import fields_of, name_of
from rushlight.diagnose.heap.roots import walk_program
from rushlight.diagnose.heap.walk import Walk, sight
from rushlight.memory.origin import NOWHERE, Site

_MAX_NODES = 5000


class NodeSketch(NamedTuple):
    name: str
    leaf: bool
    shape: tuple[int, ...]
    site: Site
    module: str
    saved_bytes: int
    inputs: list[int]


class GraphSketch(NamedTuple):
    nodes: list[NodeSketch]
    size: int  # The nodes of the whole pass, leaves apart.
    saved_bytes: int


def sketch(nodes: Sequence[Node]) -> GraphSketch:
    """`nodes` are oldest first. Of a graph that is too large, the newest are kept."""
    counted: set[int] = set()
    sizes = {node: _saved_bytes(node, counted) for node in nodes}
    kept: dict[Node, None] = {}
    for node in reversed(nodes):
        leaves = [edge[0] for edge in node.edges if edge is not None and isinstance(edge[0], AccumulateGrad)]
        if len(kept) + len(leaves) >= _MAX_NODES:
            break
        kept[node] = None
        for leaf in leaves:  # Each goes before its oldest user.
            kept.pop(leaf, None)
            kept[leaf] = None
    places = {node: place for place, node in enumerate(reversed(kept))}
    walk = walk_program()
    paths = {tensor.identity: path for tensor, path in walk.tensors}
    sketches = []
    for node in places:
        shape = next((spec.shape for spec in node.result_specs if spec is not None), ())
        if isinstance(node, AccumulateGrad):
            sketches.append(NodeSketch(str(paths.get(id(node.variable), "leaf")), True, shape, NOWHERE, "", 0, []))
        else:
            inputs = list(dict.fromkeys(places[edge[0]] for edge in node.edges if edge and edge[0] in places))
            sketches.append(
                NodeSketch(node.name(), False, shape, node.origin[0], _module(node, walk), sizes[node], inputs)
            )
    return GraphSketch(sketches, len(nodes), sum(sizes.values()))


def _module(node: Node, walk: Walk) -> str:
    call = node.origin[1]
    module = call[0]() if call else None
    return "" if module is None else str(walk.modules.get(id(module)) or name_of(type(module)))


def _saved_bytes(node: Node, counted: set[int]) -> int:
    size = 0
    for item in node.holdings():
        for tensor in [item] if isinstance(item, Tensor) else list(fields_of(item).values()):
            seen = sight(tensor) if isinstance(tensor, Tensor) else None
            if (
                seen is None
                or id(seen.storage) in counted
                or _is_weight(tensor if tensor._base is None else tensor._base)
            ):
                continue
            counted.add(id(seen.storage))
            # A view of an activation keeps all of it, but a batch is not to blame for its data set.
            whole, part = seen.storage.value.nbytes, seen.spec.numel * seen.spec.dtype.itemsize
            size += min(part, whole) if seen.node is None and tensor._base is not None else whole
    return size


def _is_weight(tensor: Tensor) -> bool:
    seen = sight(tensor)
    return seen is not None and seen.is_weight
