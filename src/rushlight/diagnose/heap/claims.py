"""From what a walk has found to the memory that it holds, directly or through graphs."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from rushlight.core.node import AccumulateGrad, Node
from rushlight.core.tensor import TensorFields
from rushlight.diagnose.heap.blocks import Block, key_of, lease_for, lease_under
from rushlight.diagnose.heap.paths import ATTRIBUTE, Path, Patterns, Roots, common_ancestor
from rushlight.diagnose.heap.piles import Pile, mark_of
from rushlight.diagnose.heap.reflection import is_a
from rushlight.diagnose.heap.walk import Sighting, Walk, sight
from rushlight.diagnose.kinds import Kind
from rushlight.memory.keeper import keeper
from rushlight.memory.values import Value


class Claims:
    """Memory that several holders share counts for the first: variables before graphs, and collections before single
    tensors."""

    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self.blocks: dict[int, Block] = {}  # By the id of the lease, or else of the value.
        self.piles: list[Pile] = []
        self.patterns = Patterns()
        self._claimed: set[Node] = set()
        self._take_in()

    def add(self, roots: Roots) -> list[Block]:
        """Search on from `roots`, and return the blocks that nothing before them led to."""
        known = len(self.blocks)
        self.walk.start_at(roots)
        self._take_in()
        return list(self.blocks.values())[known:]

    def _take_in(self) -> None:
        """Enter what the walk has found, then the graphs behind that, whose hooks and contexts may lead to more."""
        walk = self.walk
        while True:
            walk.finish()
            tensors, arrays, storages, nodes = walk.tensors, walk.arrays, walk.storages, walk.nodes
            if not (tensors or arrays or storages or nodes):
                return
            walk.tensors, walk.arrays, walk.storages, walk.nodes = [], [], [], []
            for tensor, path in tensors:
                self._name_tensor(tensor, path)
            for tensor, path in tensors:
                self._mark_gradient(tensor, path)
            for array, path in arrays:
                self._name_array(array, path)
            for storage, path in storages:
                self._block(storage.value, path).is_needed = True
            self._claim_groups([(tensor.node, path) for tensor, path in tensors if tensor.node is not None] + nodes)

    def _block(self, value: Value, holder: Path, pile: Pile | None = None) -> Block:
        lease = lease_for(value)
        key = id(lease or value)
        block = self.blocks.get(key)
        if block is None:
            size = value.nbytes if lease is None else lease.size
            block = self.blocks[key] = Block(value.allocator, lease, size, value.origin, holder)
            block.pile, block.is_evicted = pile, value.buffer is None and lease is None
            block.is_spilled = block.is_evicted and value.copy is not None
        block.value = block.value or value
        return block

    def _name_tensor(self, tensor: Sighting, path: Path) -> None:
        block = self._block(tensor.storage.value, path)
        block.tensors.append(tensor)
        block.views.append((_bytes_seen(tensor), tensor.origin, path))
        owner = self.walk.owners.get(tensor.identity)
        if tensor.is_weight or (owner is not None and tensor.node is None):
            block.mark(Kind.WEIGHTS).module = block.module or (owner[0] if owner else None)

    def _mark_gradient(self, tensor: Sighting, holder: Path, pile: Pile | None = None) -> None:
        if tensor.grad is not None and (grad := sight(tensor.grad)):
            block = self._block(grad.storage.value, holder, pile).mark(Kind.GRADIENTS)
            block.module = block.module or self._block(tensor.storage.value, holder).module

    def _name_array(self, array: np.ndarray[Any, Any], path: Path) -> None:
        lease = lease_under(array)
        if lease is not None:
            block = self.blocks.get(id(lease))
            if block is None:
                block = self.blocks[id(lease)] = Block(keeper.allocators["cpu"], lease, lease.size, lease.origin, path)
            block.views.append(
                (vars(np.ndarray)["nbytes"].__get__(array), getattr(lease, "shared", lease.origin), path)
            )

    def _claim_groups(self, heads: list[tuple[Node, Path]]) -> None:
        groups: dict[tuple[object, ...], list[tuple[Node, Path]]] = defaultdict(list)
        for node, path in heads:
            groups[self.patterns.of(path), node.origin[0]].append((node, path))
        # Oldest first among single tensors: a state that is carried along, before the results made from it.
        for group in sorted(groups.values(), key=lambda group: (-len(group), group[0][0].sequence)):
            self._claim(group)

    def _claim(self, group: list[tuple[Node, Path]]) -> None:
        claimed = self._claimed
        fresh = [(node, path) for node, path in group if node not in claimed]
        if not fresh:
            return
        holder = common_ancestor(path for _, path in group)
        pile = Pile(holder, fresh[0][1], len(group), mark_of(fresh[0][0]), self.walk.windows.get(id(holder)))
        self.piles.append(pile)
        for head, path in fresh:
            nodes = [] if head in claimed else [head]
            claimed.add(head)
            for node in nodes:
                self._enter_node(node, path, pile)
                for edge in node.edges:
                    if edge is not None and edge[0] not in claimed:
                        claimed.add(edge[0])
                        nodes.append(edge[0])
            pile.nodes += [node for node in nodes if not isinstance(node, AccumulateGrad)]

    def _enter_node(self, node: Node, path: Path, pile: Pile) -> None:
        is_leaf = isinstance(node, AccumulateGrad)
        try:
            held = [node.variable] if isinstance(node, AccumulateGrad) else node.holdings()
        except AttributeError:  # Another thread is still making it.
            return
        for item in (*held, node.hooks) if node.hooks else held:
            tensor = sight(item) if is_a(item, TensorFields) else None
            if tensor is None:
                self._enter_context(item, path, pile)
                continue
            block = self._hold(tensor, path, pile)
            if is_leaf or tensor.is_weight:
                block.mark(Kind.WEIGHTS if tensor.is_weight and block.pile is None else Kind.SAVED_FOR_BACKWARD)
                self._mark_gradient(tensor, path, pile)

    def _hold(self, tensor: Sighting, path: Path, pile: Pile) -> Block:
        is_new = key_of(tensor.storage.value) not in self.blocks
        block = self._block(tensor.storage.value, path, pile)
        block.is_needed = True
        if is_new:
            pile.size += block.size
        if is_new or 2 * _bytes_seen(tensor) >= block.size:  # A batch does not make its data set an activation.
            block.mark(Kind.SAVED_FOR_BACKWARD)
        return block

    def _enter_context(self, item: object, path: Path, pile: Pile) -> None:
        """A `Function`'s context, a node's hooks, or what a pack hook returned."""
        walk = self.walk
        known = len(walk.tensors)
        walk.start_at([(Path(path, ATTRIBUTE, "grad_fn"), item)])
        for tensor, _ in walk.tensors[known:]:
            self._hold(tensor, path, pile)


def _bytes_seen(tensor: Sighting) -> int:
    return min(tensor.spec.numel, tensor.spec.span) * tensor.spec.dtype.itemsize
