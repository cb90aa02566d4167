"""Decides when the heap of a running program is surveyed, and hands each survey to all who want one."""

from __future__ import annotations

import enum
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core import events
from rushlight.core.node import Node, Pass
from rushlight.core.tensor import Tensor
from rushlight.diagnose.guard import Guard
from rushlight.diagnose.heap.piles import LEAST_TURNS, count_turns, mark_of
from rushlight.diagnose.heap.survey import Survey
from rushlight.diagnose.listening import Subscriptions
from rushlight.memory import errors
from rushlight.memory.allocator import Allocator
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import Site

# A survey follows each time that memory, or one line's live nodes, outgrow their record by these factors. So a steady
# loop has none, and a leak has a number that is logarithmic in its size.
_MEMORY_GROWTH, _LEAST_GROWTH = 1.15, 4 << 20
_NODE_GROWTH = 1.4
_SWEEP_GROWTH, _LEAST_SWEEP = 1.25, 8  # Dead nodes are dropped from the list when it has grown this much.
# With a very large heap, surveys are left out so that they take no more than this.
_FREE_SECONDS, _SHARE_OF_TIME = 3.0, 0.02


class Occasion(enum.Enum):
    PEAK = enum.auto()
    REQUEST = enum.auto()
    SHORTAGE = enum.auto()
    END = enum.auto()


class Inspector:
    def __init__(self) -> None:
        self.surveyed: events.Event[[Survey, Occasion]] = events.Event()
        self.swept: events.Event[[]] = events.Event()  # The program has made some more nodes.
        self.imported: events.Event[[]] = events.Event()  # It has imported some more modules.
        self.guard = Guard()
        self.backward_depth = self._module_count = 0
        self.device = keeper.allocators["cpu"]  # The last to reach a peak, or to run out of memory.
        self._nodes: list[weakref.ref[Node]] = []
        self.operations = self._shortages = 0
        self._sweep_at = _LEAST_SWEEP
        self._node_records: dict[Site, float] = {}
        self._memory_records: dict[Allocator, float] = {}
        self._next_spill_checks: dict[Allocator, float] = {}  # In bytes spilled so far.
        self._chores: dict[Callable[[], None], None] = {}
        self._busy = threading.Lock()
        self._started, self._spent = time.perf_counter(), 0.0

    def listen(self, subscriptions: Subscriptions) -> None:
        subscriptions.add_unguarded(events.node_made, self._node_made)
        subscriptions.add_unguarded(events.ran, self._ran)
        subscriptions.add(events.backward_began, self._backward_began)
        subscriptions.add(events.backward_ended, self._backward_ended)
        subscriptions.add(errors.explainers, self._ran_short)

    def soon(self, chore: Callable[[], None]) -> None:
        """Do `chore` after the next operation, when the engine is at rest."""
        self._chores[chore] = None

    def inspect(self, occasion: Occasion = Occasion.REQUEST) -> None:
        # Memory that has run out before has been survived before.
        is_last_chance = occasion is Occasion.END or (occasion is Occasion.SHORTAGE and self._shortages == 1)
        with keeper.lock:  # Other threads wait, and so leave their graphs as they are.
            self.spend(lambda: self.surveyed(Survey(self._live_nodes()), occasion), regardless=is_last_chance)

    def note_imports(self, cause: object = None) -> None:
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            self.imported()

    def spend(self, work: Callable[[], None], regardless: bool = False) -> None:
        """Do `work`, unless another thread is at such work or the allowance of time is used up."""
        start = time.perf_counter()
        is_allowed = regardless or self._spent < _FREE_SECONDS + _SHARE_OF_TIME * (start - self._started)
        if is_allowed and not self.guard.is_broken and self._busy.acquire(blocking=False):
            try:
                work()
            except Exception as error:
                if not self.guard.absorbs(error):
                    raise
            finally:
                self._spent += time.perf_counter() - start
                self._busy.release()

    def _live_nodes(self) -> list[Node]:
        return [node for reference in self._nodes if (node := reference()) is not None]

    def _node_made(self, node: Node) -> None:
        if node.edges:
            self._nodes.append(weakref.ref(node))

    def _ran(self, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        self.operations += 1
        if len(self._nodes) > self._sweep_at:
            self._sweep()
        if len(sys.modules) != self._module_count:  # Asking here spares a call in each operation.
            self.note_imports()
        allocator = results[0]._storage.value.allocator
        if allocator.allocated > self._memory_records.get(allocator, _LEAST_GROWTH):
            self._at_peak(allocator, allocator.allocated)
        elif allocator.spilled_bytes and allocator.spilled_bytes > self._next_spill_checks.get(allocator, 0):
            self._check_spilled(allocator)
        if self._chores:
            chores, self._chores = self._chores, {}
            for chore in list(chores):
                chore()

    def _check_spilled(self, allocator: Allocator) -> None:
        """Under a budget, it is the store that grows."""
        with keeper.lock:
            store = keeper.stewards[allocator].spiller.store
            level = allocator.allocated + (0 if store is None else store.size)
        self._next_spill_checks[allocator] = allocator.spilled_bytes + _LEAST_GROWTH
        if level > self._memory_records.get(allocator, _LEAST_GROWTH):
            self._at_peak(allocator, level)

    def _at_peak(self, allocator: Allocator, level: int) -> None:
        self._memory_records[allocator] = max(level * _MEMORY_GROWTH, level + _LEAST_GROWTH)
        if allocator is not keeper.allocators["meta"]:
            self.device = allocator
            self.inspect(Occasion.PEAK)

    def _sweep(self) -> None:
        with keeper.lock:
            count = len(self._nodes)
            self._nodes[:count] = alive = [reference for reference in self._nodes[:count] if reference() is not None]
            self._sweep_at = int(len(alive) * _SWEEP_GROWTH) + _LEAST_SWEEP
            for listener in self.swept:
                listener()
            if len(alive) >= LEAST_TURNS and not self.backward_depth and self._has_new_pile():
                self.inspect()

    def _has_new_pile(self) -> bool:
        nodes, records = self._live_nodes(), self._node_records
        counts = Counter([node.origin[0] for node in nodes])
        grown = {site for site, count in counts.items() if count >= records.get(site, LEAST_TURNS)}
        if not grown:
            return False
        for site, count in counts.items():
            if count >= LEAST_TURNS:
                records[site] = max(records.get(site, 0), count * _NODE_GROWTH)
        alike: dict[object, list[Node]] = {}
        for node in nodes:
            if node.origin[0] in grown:
                alike.setdefault(mark_of(node), []).append(node)
        return any(count_turns(each) >= LEAST_TURNS for each in alike.values())

    def _backward_began(self, backward: Pass, outputs: Sequence[Tensor], nodes: Sequence[Node]) -> None:
        self.backward_depth += 1

    def _backward_ended(self, backward: Pass) -> None:
        self.backward_depth = max(self.backward_depth - 1, 0)

    def _ran_short(self, device: str, requested: int) -> str:
        self.device = keeper.allocators[device]
        self._shortages += 1
        self.inspect(Occasion.SHORTAGE)
        return ""
