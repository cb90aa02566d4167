"""Every live buffer and spilled value, with its kind and its holder, at one moment."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from rushlight.core.node import AccumulateGrad, Node
from rushlight.core.storage import Storage
from rushlight.core.tensor import TensorFields
from rushlight.diagnose.heap import roots
from rushlight.diagnose.heap.members import is_a
from rushlight.diagnose.heap.paths import ATTRIBUTE, Path, Patterns, common_ancestor, phrase
from rushlight.diagnose.heap.piles import Pile, mark_of
from rushlight.diagnose.heap.walk import Sighting, parameters_of, sight, state_of
from rushlight.diagnose.kinds import Kind
from rushlight.memory.allocator import Allocator, Lease, lease_of
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import SPILLED, Origin
from rushlight.memory.values import Value
from rushlight.ops.exchange import ForeignBytes

NO_VARIABLE = "no variable (a value still being computed, or a reference cycle)"
RECIPES = "the budget, to recompute evicted values from"
PINNED = "pinned host memory, for what CUDA devices have spilled"

_WORTH_A_SEARCH = 64 << 10  # With less than this unexplained, the libraries and the collector's lists are not searched.

_base_of = vars(np.ndarray)["base"].__get__


class Block:
    """The memory of one storage."""

    def __init__(self, allocator: Allocator, lease: Lease | None, size: int, origin: Origin, holder: Path) -> None:
        self.allocator, self.size, self.origin, self.holder = allocator, size, origin, holder
        self.lease = lease  # None if it is evicted, or NumPy's.
        self.value: Value | None = None  # None if only an array or a kernel has it.
        self.is_evicted = self.is_spilled = False  # What is spilled is evicted too.
        self.kind = Kind.OTHER
        self.module: Path | None = None  # For a weight, its gradient and its state: the module that owns it.
        self.pile: Pile | None = None  # If the holder has it only through a graph.
        self.tensors: list[Sighting] = []  # Those over it that have names.
        self.views: list[tuple[int, Origin, Path]] = []  # The bytes, origin and name of each named view of it.
        self.is_needed = False  # Whether something other than those views needs it.

    @property
    def takes_room(self) -> bool:
        """In the budget, or where that spills to."""
        return self.lease is not None or self.is_spilled


def size_of(blocks: Iterable[Block]) -> int:
    return sum(block.size for block in blocks)


class Survey:
    """It holds nodes, so let go of it soon. What it finds must leave it as text and numbers.

    Memory that several holders share counts for the first: variables before graphs, and collections before single
    tensors. `nodes` are all the live ones, if the caller knows them. `thorough` also searches libraries' globals.
    """

    def __init__(self, nodes: Iterable[Node] = (), thorough: bool = False, brief: bool = False) -> None:
        self.blocks: dict[int, Block] = {}  # By the id of the lease, or else of the value.
        self.piles: list[Pile] = []
        self.patterns = Patterns()
        self.walk = walk = roots.walk_program(brief)
        self._claimed: set[Node] = set()

        self._take_in()
        walk.start_at(roots.engine_roots())
        self._take_in()
        with keeper.lock:
            leases = [(allocator, lease) for allocator in keeper.allocators.values() for lease in allocator.leases()]
            history = keeper.history
            for_recipes = [*history.held, *(value for value in history.evictable if value.name is None)]
            listed = [value for allocator in keeper.allocators.values() for value in _listed_values(allocator)]
        for_recipes += [value for value in listed if value.name is None and value.recipe is not None]
        holder = phrase(PINNED)
        self._add_leases([each for each in leases if each[1].origin is SPILLED], holder)
        if thorough and self._unexplained(leases, listed, for_recipes) >= _WORTH_A_SEARCH:
            walk.start_at(roots.library_roots())
            self._take_in()
            nodes = [each for each in gc.get_objects() if is_a(each, Node)]
        self._claim_unnamed(nodes)

        holder = phrase(RECIPES)
        for value in for_recipes:
            self._mark(self._block(value, holder), Kind.SAVED_FOR_BACKWARD).is_needed = True
        holder = phrase(NO_VARIABLE)
        for value in listed:
            self._block(value, holder)
        self._add_leases(leases, holder)
        self._mark_optimizers()

    def block_of(self, storage: Storage) -> Block | None:
        return self.blocks.get(_key(storage.value))

    def resident(self, allocator: Allocator) -> list[Block]:
        return [block for block in self.blocks.values() if block.lease is not None and block.allocator is allocator]

    def spilled(self, allocator: Allocator) -> list[Block]:
        return [block for block in self.blocks.values() if block.is_spilled and block.allocator is allocator]

    def kept(self, allocator: Allocator) -> list[Block]:
        """Those that are resident or spilled."""
        return [block for block in self.blocks.values() if block.takes_room and block.allocator is allocator]

    def _add_leases(self, leases: list[tuple[Allocator, Lease]], holder: Path) -> None:
        for allocator, lease in leases:
            if id(lease) not in self.blocks:
                self.blocks[id(lease)] = Block(allocator, lease, lease.size, lease.origin, holder)

    def _unexplained(self, leases: list[tuple[Allocator, Lease]], listed: list[Value], for_recipes: list[Value]) -> int:
        sizes = {_key(value): value.nbytes for value in listed} | {id(lease): lease.size for _, lease in leases}
        explained = set(map(_key, for_recipes))
        return sum(size for key, size in sizes.items() if key not in self.blocks and key not in explained)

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
        lease = _lease_for(value)
        key = id(lease or value)
        block = self.blocks.get(key)
        if block is None:
            size = value.nbytes if lease is None else lease.size
            block = self.blocks[key] = Block(value.allocator, lease, size, value.origin, holder)
            block.pile, block.is_evicted = pile, value.buffer is None and lease is None
            block.is_spilled = block.is_evicted and value.copy is not None
        block.value = block.value or value
        return block

    def _mark(self, block: Block, kind: Kind) -> Block:
        block.kind = min(block.kind, kind)
        return block

    def _name_tensor(self, tensor: Sighting, path: Path) -> None:
        block = self._block(tensor.storage.value, path)
        block.tensors.append(tensor)
        block.views.append((_bytes_seen(tensor), tensor.origin, path))
        owner = self.walk.owners.get(tensor.identity)
        if tensor.is_weight or (owner is not None and tensor.node is None):
            self._mark(block, Kind.WEIGHTS).module = block.module or (owner[0] if owner else None)

    def _mark_gradient(self, tensor: Sighting, holder: Path, pile: Pile | None = None) -> None:
        if tensor.grad is not None and (grad := sight(tensor.grad)):
            block = self._mark(self._block(grad.storage.value, holder, pile), Kind.GRADIENTS)
            block.module = block.module or self._block(tensor.storage.value, holder).module

    def _name_array(self, array: np.ndarray[Any, Any], path: Path) -> None:
        lease = _lease_under(array)
        if lease is not None:
            block = self.blocks.get(id(lease))
            if block is None:
                block = self.blocks[id(lease)] = Block(keeper.allocators["cpu"], lease, lease.size, lease.origin, path)
            block.views.append(
                (vars(np.ndarray)["nbytes"].__get__(array), getattr(lease, "shared", lease.origin), path)
            )

    def _mark_optimizers(self) -> None:
        for optimizer in self.walk.optimizers:
            for parameter in parameters_of(optimizer):
                self._mark_owned(parameter, Kind.WEIGHTS, parameter)
            for parameter, tensor in state_of(optimizer):
                self._mark_owned(tensor, Kind.OPTIMIZER_STATE, parameter)

    def _mark_owned(self, tensor: object, kind: Kind, parameter: object) -> None:
        if (seen := sight(tensor)) and (block := self.block_of(seen.storage)):
            owner = self.walk.owners.get(id(parameter))
            self._mark(block, kind).module = block.module or (owner[0] if owner else None)

    def _claim_groups(self, heads: list[tuple[Node, Path]]) -> None:
        groups: dict[tuple[object, ...], list[tuple[Node, Path]]] = defaultdict(list)
        for node, path in heads:
            groups[self.patterns.of(path), node.origin[0]].append((node, path))
        # Oldest first among single tensors: a state that is carried along, before the results made from it.
        for group in sorted(groups.values(), key=lambda group: (-len(group), group[0][0].sequence)):
            self._claim(group)

    def _claim_unnamed(self, nodes: Iterable[Node]) -> None:
        left = [node for node in nodes if node not in self._claimed and hasattr(node, "trace") and node.edges]
        inner = {edge[0] for node in left for edge in node.edges if edge is not None}
        holder = phrase(NO_VARIABLE)
        self._claim_groups([(node, holder) for node in left if node not in inner])
        self._take_in()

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
                self._mark(block, Kind.WEIGHTS if tensor.is_weight and block.pile is None else Kind.SAVED_FOR_BACKWARD)
                self._mark_gradient(tensor, path, pile)

    def _hold(self, tensor: Sighting, path: Path, pile: Pile) -> Block:
        is_new = _key(tensor.storage.value) not in self.blocks
        block = self._block(tensor.storage.value, path, pile)
        block.is_needed = True
        if is_new:
            pile.size += block.size
        if is_new or 2 * _bytes_seen(tensor) >= block.size:  # A batch does not make its data set an activation.
            self._mark(block, Kind.SAVED_FOR_BACKWARD)
        return block

    def _enter_context(self, item: object, path: Path, pile: Pile) -> None:
        """A `Function`'s context, a node's hooks, or what a pack hook returned."""
        walk = self.walk
        known = len(walk.tensors)
        walk.start_at([(Path(path, ATTRIBUTE, "grad_fn"), item)])
        for tensor, _ in walk.tensors[known:]:
            self._hold(tensor, path, pile)


def _key(value: Value) -> int:
    return id(_lease_for(value) or value)


def _lease_for(value: Value) -> Lease | None:
    """A value that is on its way out or back in has no buffer, but takes up one."""
    return _lease_under(value.copy.staged if value.buffer is None and value.copy is not None else value.buffer)


def _listed_values(allocator: Allocator) -> list[Value]:
    """Those that spilling knows of, and that take room. No variable need lead to them."""
    values = [reference() for reference in list(allocator.values)]
    return [value for value in values if value is not None and (value.copy is not None or _lease_for(value))]


def _bytes_seen(tensor: Sighting) -> int:
    return min(tensor.spec.numel, tensor.spec.span) * tensor.spec.dtype.itemsize


def _lease_under(array: Any) -> Lease | None:
    """That of the buffer which `array` is, or is a view of, even by way of NumPy and back."""
    while array is not None:
        if lease := lease_of(array):
            return lease
        if type(array) is memoryview:
            array = array.obj
        elif type(array) is ForeignBytes:
            array = array.array
        else:
            array = _base_of(array) if is_a(array, np.ndarray) else None
    return None
