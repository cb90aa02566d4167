"""Records a run: memory over time by kind, and who was seen to hold it."""

from __future__ import annotations

import threading
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from rushlight.core import events
from rushlight.core.node import Node, Pass
from rushlight.core.saved import Saved
from rushlight.core.tensor import Tensor
from rushlight.diagnose.heap.blocks import Block
from rushlight.diagnose.heap.paths import Path, common_ancestor
from rushlight.diagnose.heap.survey import Survey
from rushlight.diagnose.heap.walk import parameters_of, state_of
from rushlight.diagnose.inspector import Inspector, Occasion
from rushlight.diagnose.kinds import Kind
from rushlight.diagnose.listening import Subscriptions
from rushlight.diagnose.report.document import PHASES
from rushlight.diagnose.report.graph import GraphSketch, sketch
from rushlight.diagnose.report.journal import Journal, Key, Stage
from rushlight.memory.allocator import Allocator, Lease
from rushlight.memory.cuda import on_opening
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import Site
from rushlight.nn.parameter import Parameter
from rushlight.optim.optimizer import Optimizer

_FORWARD, _BACKWARD, _OPTIMIZER = range(len(PHASES))
_SAVED, _GRADIENTS = Kind.SAVED_FOR_BACKWARD, Kind.GRADIENTS  # Looking a member up is slow before Python 3.12.
_GRAPH_GROWTH = 1.25  # A backward pass replaces the one that is shown if it is this much larger.
_LEAST_PRUNING = 4096
_SETTLING_PASSES = 8  # A new model may yet be moved or cast. After this many backward passes, its weights are known.


class _Phases(threading.local):
    """Those that a thread is in, outermost first."""

    def __init__(self) -> None:
        self.stack = [_FORWARD]


class Recorder:
    """With an inspector, it also counts operations, learns holders and keeps the graph of one step."""

    def __init__(self, inspector: Inspector | None = None) -> None:
        self.started = time.perf_counter()
        self.steps = 0
        self.journals: dict[str, Journal] = {}
        self.holders: dict[Key, tuple[int, str]] = {}  # From the survey in which each held the most.
        self.backward_sites: set[Site] = set()
        self.graph = GraphSketch([], 0, 0)
        self._inspector = inspector
        self._stage, self._phases = Stage(), _Phases()
        self._saved: list[tuple[Journal, Lease, weakref.ref[Saved]]] = []  # Since the last backward pass.
        self._prune_at = _LEAST_PRUNING
        self._passes_with_new_weights = _SETTLING_PASSES
        self._allocations_before_step = 0
        self._subscriptions = Subscriptions()

    @property
    def operations(self) -> int:
        return 0 if self._inspector is None else self._inspector.operations

    def start(self) -> None:
        listen, self.started = self._subscriptions.add, time.perf_counter()
        with keeper.lock:
            for name, allocator in keeper.allocators.items():
                if name != "meta":
                    self._open_journal(allocator)
            listen(on_opening, self._open_journal)
        listen(events.saved, self._was_saved)
        listen(events.registered, self._registered)
        listen(events.gradient_stored, self._gradient_stored)
        listen(events.backward_began, self._backward_began)
        listen(events.backward_ended, self._backward_ended)
        listen(events.optimizer_made, self._mark_optimizer)
        listen(events.step_began, self._step_began)
        listen(events.step_ended, self._step_ended)
        if self._inspector is not None:
            listen(self._inspector.surveyed, self._surveyed)

    def _open_journal(self, allocator: Allocator) -> None:
        journal = Journal(allocator, self._stage)
        for lease in allocator.leases():
            journal.allocated(lease)
        self._subscriptions.replace(allocator, "journal", journal)
        self.journals = self.journals | {allocator.device: journal}

    def stop(self) -> None:
        with keeper.lock:
            for journal in self.journals.values() if self._subscriptions else ():
                journal.close()
            self._subscriptions.end()

    def peak_by_kind(self, device: str) -> dict[str, int]:
        with keeper.lock:
            peak = self.journals[device].peak()
        return {kind.label: peak.by_kind[kind] if peak else 0 for kind in Kind}

    def _mark(self, tensor: Tensor, kind: Kind) -> tuple[Journal, Lease] | None:
        """Return where it is entered, if its kind has changed."""
        value = tensor._storage.value
        journal: Any = value.allocator.journal
        lease = None if journal is None else journal.lease_for(value)
        if lease is None or lease.note <= kind:
            return None
        with keeper.lock:
            journal.mark(lease, kind)
        return journal, lease

    def _was_saved(self, saved: Saved, tensor: Tensor) -> None:
        spec = tensor._spec
        if isinstance(tensor if tensor._base is None else tensor._base, Parameter):
            if self._passes_with_new_weights > 0:
                self._mark(tensor, Kind.WEIGHTS)
        elif tensor._requires_grad or 2 * spec.numel * spec.dtype.itemsize >= tensor._storage.value.nbytes:
            if entered := self._mark(tensor, _SAVED):
                self._saved.append((*entered, weakref.ref(saved)))
            if len(self._saved) > self._prune_at:
                self._saved = [each for each in self._saved if each[1]() is not None]
                self._prune_at = 2 * len(self._saved) + _LEAST_PRUNING

    def _registered(self, tensor: Tensor) -> None:
        self._passes_with_new_weights = _SETTLING_PASSES
        if tensor._node is None:
            self._mark(tensor, Kind.WEIGHTS)

    def _gradient_stored(self, leaf: Tensor) -> None:
        if self._passes_with_new_weights > 0 or not isinstance(leaf, Parameter):
            self._mark(leaf, Kind.WEIGHTS)
        if leaf._grad is not None:
            self._mark(leaf._grad, _GRADIENTS)

    def _mark_optimizer(self, optimizer: Optimizer) -> None:
        for parameter in parameters_of(optimizer):
            self._mark(parameter, Kind.WEIGHTS)
        for _, tensor in state_of(optimizer):
            self._mark(tensor, Kind.OPTIMIZER_STATE)

    def _enter(self, phase: int) -> None:
        self._phases.stack.append(phase)
        self._stage.now = phase, self.steps

    def _leave(self) -> None:
        phases = self._phases.stack
        if len(phases) > 1:
            phases.pop()
        self._stage.now = phases[-1], self.steps

    def _backward_began(self, backward: Pass, outputs: Sequence[Tensor], nodes: Sequence[Node]) -> None:
        self._enter(_BACKWARD)
        self.backward_sites.add(backward.site)
        if self._inspector is not None and len(nodes) > self.graph.size * _GRAPH_GROWTH:
            self._inspector.spend(lambda: setattr(self, "graph", sketch(nodes)), regardless=not self.graph.size)

    def _backward_ended(self, backward: Pass) -> None:
        self._leave()
        self._passes_with_new_weights -= 1
        if not backward.retains_graph:
            saved, self._saved = self._saved, []
            for journal, lease, saver in saved:
                if lease() is not None and lease.note is _SAVED and saver() is None:
                    with keeper.lock:
                        journal.change_kind(lease, Kind.OTHER)

    def _allocations(self) -> int:
        return sum(journal.allocator.allocations for journal in self.journals.values())

    def _step_began(self, optimizer: Optimizer) -> None:
        self._enter(_OPTIMIZER)
        self._allocations_before_step = self._allocations()

    def _step_ended(self, optimizer: Optimizer) -> None:
        if self._phases.stack.count(_OPTIMIZER) <= 1:
            self.steps += 1
        self._leave()
        if self.steps <= 1 or self._allocations() != self._allocations_before_step:
            self._mark_optimizer(optimizer)
        if self.steps == 1 and self._inspector is not None:  # Gradients and state are both there now, if not at a peak.
            self._inspector.inspect()

    def _surveyed(self, survey: Survey, occasion: Occasion) -> None:
        groups: dict[Key, list[Block]] = defaultdict(list)
        for block in survey.blocks.values():
            journal = self.journals.get(block.allocator.device)
            lease = block.lease or (journal.lease_for(block.value) if journal and block.value else None)
            if lease is not None and journal is not None:
                if block.kind < Kind.SAVED_FOR_BACKWARD:
                    journal.mark(lease, block.kind)
                # One step's graph is held by whichever variable happens to be newest, and that name says nothing.
                is_piled = block.pile is not None and (block.pile.is_stepwise or block.pile.is_waiting)
                if block.holder.is_typeable and (is_piled or lease.note is not Kind.SAVED_FOR_BACKWARD):
                    groups[lease.note, block.origin[0]].append(block)
        for key, blocks in groups.items():
            size = sum(block.size for block in blocks)
            # After a failure, all that the frames held has a traceback for its holder.
            if key not in self.holders or (occasion is not Occasion.END and size >= self.holders[key][0]):
                self.holders[key] = size, _main_holder(blocks)


def _main_holder(blocks: list[Block]) -> str:
    sizes = Counter[Path]()
    for block in blocks:
        sizes[block.holder.root] += block.size
    ((root, _),) = sizes.most_common(1)
    blocks = [block for block in blocks if block.holder.root is root]
    holder = common_ancestor(block.holder for block in blocks)
    text = str(holder) + (f", in {holder.root.scope}" if holder.root.scope else "")
    return f"the graph of {text}" if all(block.pile is not None for block in blocks) else text
