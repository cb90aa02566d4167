"""Every live buffer and spilled value, with its kind and its holder, at one moment."""

from __future__ import annotations

import gc
from collections.abc import Iterable

from rushlight.core.node import Node
from rushlight.core.storage import Storage
from rushlight.diagnose.heap import roots
from rushlight.diagnose.heap.blocks import Block, key_of, lease_for
from rushlight.diagnose.heap.claims import Claims
from rushlight.diagnose.heap.paths import Path, phrase
from rushlight.diagnose.heap.reflection import is_a
from rushlight.diagnose.heap.session import LEFTOVERS
from rushlight.diagnose.heap.walk import parameters_of, sight, state_of
from rushlight.diagnose.kinds import Kind
from rushlight.memory.allocator import Allocator, Lease
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import SPILLED
from rushlight.memory.values import Value

NO_VARIABLE = "no variable (a value still being computed, or a reference cycle)"
RECIPES = "the budget, to recompute evicted values from"
PINNED = "pinned host memory, for what CUDA devices have spilled"

_WORTH_A_SEARCH = 64 << 10  # With less than this unexplained, the libraries and the collector's lists are not searched.


class Survey(Claims):
    """It holds nodes, so let go of it soon. What it finds must leave it as text and numbers.

    `nodes` are all the live ones, if the caller knows them. `thorough` also searches libraries' globals.
    """

    def __init__(self, nodes: Iterable[Node] = (), thorough: bool = False, brief: bool = False) -> None:
        super().__init__(roots.walk_program(brief))
        self.add(roots.engine_roots())
        # A search that was cut short would blame these for what the program holds too.
        for leftover in () if self.walk.is_cut_short else LEFTOVERS:
            for block in self.add(leftover.roots()):
                block.leftover = leftover
        with keeper.lock:
            leases = [(allocator, lease) for allocator in keeper.allocators.values() for lease in allocator.leases()]
            history = keeper.history
            for_recipes = [*history.held, *(value for value in history.evictable if value.name is None)]
            listed = [value for allocator in keeper.allocators.values() for value in _listed_values(allocator)]
        for_recipes += [value for value in listed if value.name is None and value.recipe is not None]
        holder = phrase(PINNED)
        self._add_leases([each for each in leases if each[1].origin is SPILLED], holder)
        if thorough and self._unexplained(leases, listed, for_recipes) >= _WORTH_A_SEARCH:
            self.add(roots.library_roots())
            nodes = [each for each in gc.get_objects() if is_a(each, Node)]
        self._claim_unnamed(nodes)

        holder = phrase(RECIPES)
        for value in for_recipes:
            self._block(value, holder).mark(Kind.SAVED_FOR_BACKWARD).is_needed = True
        holder = phrase(NO_VARIABLE)
        for value in listed:
            self._block(value, holder)
        self._add_leases(leases, holder)
        self._mark_optimizers()

    def block_of(self, storage: Storage) -> Block | None:
        return self.blocks.get(key_of(storage.value))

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
        sizes = {key_of(value): value.nbytes for value in listed} | {id(lease): lease.size for _, lease in leases}
        explained = set(map(key_of, for_recipes))
        return sum(size for key, size in sizes.items() if key not in self.blocks and key not in explained)

    def _mark_optimizers(self) -> None:
        for optimizer in self.walk.optimizers:
            for parameter in parameters_of(optimizer):
                self._mark_owned(parameter, Kind.WEIGHTS, parameter)
            for parameter, tensor in state_of(optimizer):
                self._mark_owned(tensor, Kind.OPTIMIZER_STATE, parameter)

    def _mark_owned(self, tensor: object, kind: Kind, parameter: object) -> None:
        if (seen := sight(tensor)) and (block := self.block_of(seen.storage)):
            owner = self.walk.owners.get(id(parameter))
            block.mark(kind).module = block.module or (owner[0] if owner else None)

    def _claim_unnamed(self, nodes: Iterable[Node]) -> None:
        left = [node for node in nodes if node not in self._claimed and hasattr(node, "trace") and node.edges]
        inner = {edge[0] for node in left for edge in node.edges if edge is not None}
        holder = phrase(NO_VARIABLE)
        self._claim_groups([(node, holder) for node in left if node not in inner])
        self._take_in()


def _listed_values(allocator: Allocator) -> list[Value]:
    """Those that spilling knows of, and that take room. No variable need lead to them."""
    values = [reference() for reference in list(allocator.values)]
    return [value for value in values if value is not None and (value.copy is not None or lease_for(value))]
