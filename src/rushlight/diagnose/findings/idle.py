"""`idle`: a large tensor that is held at the peak and never read again. Only the end of the run can tell."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rushlight.core import events
from rushlight.core.node import Node, Pass
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor
from rushlight.diagnose.findings.detector import Detector
from rushlight.diagnose.findings.finding import Finding
from rushlight.diagnose.findings.reading import may_be_read_later
from rushlight.diagnose.heap.blocks import Block, size_of
from rushlight.diagnose.heap.paths import common_ancestor
from rushlight.diagnose.heap.survey import Survey
from rushlight.diagnose.inspector import Occasion
from rushlight.diagnose.kinds import Kind
from rushlight.diagnose.listening import Subscriptions
from rushlight.memory.allocator import Allocator
from rushlight.memory.origin import Site, here
from rushlight.memory.sizes import format_size

_LARGE, _LEAST_SHARE = 16 << 20, 0.15  # Of the peak.
# What has been read this often, or in two steps, is a data set, and holding it to the end is no oversight.
_MANY_READS = 8


class _Suspect:
    """The tensors that one line made for one holder."""

    def __init__(self, finding: Finding, storages: list[Storage], is_in_graph: bool) -> None:
        self.finding, self.is_in_graph = finding, is_in_graph
        self.storages = {id(storage): weakref.ref(storage) for storage in storages}
        self.is_cleared = False

    def has(self, storage: Storage) -> bool:
        reference = self.storages.get(id(storage))
        return reference is not None and reference() is storage


class Idle(Detector):
    kind = "idle"

    def listen(self, subscriptions: Subscriptions) -> None:
        self._suspects: dict[Allocator, list[_Suspect]] = {}  # Those of each device's highest peak.
        self._watched: dict[int, _Suspect] = {}  # By the id of a storage. Those of earlier peaks too.
        self._by_site: dict[Site, list[_Suspect]] = {}
        self._counted: dict[int, weakref.ref[Storage]] = {}  # By id: those whose reads matter, suspects or not yet.
        # How many, and the backward passes before the last.
        self._reads: weakref.WeakKeyDictionary[Storage, tuple[int, int]] = weakref.WeakKeyDictionary()
        self._in_loops: set[Site] = set()
        self._counting, self._note_use = subscriptions.nested(), self.inspector.guard.around(self._used)
        subscriptions.add(self.inspector.surveyed, self._examine)
        subscriptions.add(events.backward_began, self._backward_began)

    def conclude(self, finished: bool) -> None:
        for suspects in self._suspects.values() if finished else ():
            for suspect in suspects:
                if not suspect.is_cleared:
                    self.findings.tell(suspect.finding)

    def _examine(self, survey: Survey, occasion: Occasion) -> None:
        if occasion is not Occasion.PEAK:
            return
        device = self.inspector.device
        groups: dict[tuple[int, Site], list[Block]] = defaultdict(list)
        kept = survey.kept(device)
        for block in kept:
            if block.size >= _LARGE and block.kind >= Kind.SAVED_FOR_BACKWARD and block.tensors:
                storage = block.tensors[0].storage
                self._counted[id(storage)] = weakref.ref(storage)
            if block.kind is Kind.OTHER and block.tensors and not block.is_needed and block.holder.root.is_users:
                collection = block.holder.parent if block.holder.parent is not None else block.holder
                groups[survey.patterns.of(collection), block.origin[0]].append(block)
        peak, has_spilled = size_of(kept), any(block.is_spilled for block in kept)
        least = max(_LARGE, peak * _LEAST_SHARE)
        large = [blocks for blocks in groups.values() if sum(block.size for block in blocks) >= least]
        self._suspects[device] = [self._suspect(blocks, peak, has_spilled) for blocks in large]

        alive = {key: each for key, each in self._watched.items() if each.storages[key]() is not None}
        self._watched, self._by_site = alive, defaultdict(list)
        for suspect in (each for suspects in self._suspects.values() for each in suspects):
            self._watched.update(dict.fromkeys(suspect.storages, suspect))
            self._counted.update(suspect.storages)
            self._by_site[suspect.finding.site].append(suspect)
        if self._counted and not self._counting:
            # It comes after the inspector's listener, and so still sees the peak's own operation.
            self._counting.add_unguarded(events.ran, self._ran)
            self._counting.add(events.opened, self._used)

    def _suspect(self, blocks: list[Block], peak: int, has_spilled: bool) -> _Suspect:
        holder, site = common_ancestor(block.holder for block in blocks), blocks[0].origin[0]
        size, storages = sum(block.size for block in blocks), [block.tensors[0].storage for block in blocks]
        message = (
            f"{holder.describe()} holds {format_size(size)} of the {format_size(peak)} in use"
            f"{' or spilled' if has_spilled else ''} at the peak, at {here()[0]}, and is never read again"
        )
        fix = f"`del {holder}` after its last use, or move the lines that use it into a function"
        nodes = [tensor.node for block in blocks for tensor in block.tensors if tensor.node is not None]
        is_in_graph = bool(nodes) or any(storage.saver is not None for storage in storages)
        suspect = _Suspect(Finding(self.kind, site, str(holder), size, message, fix), storages, is_in_graph)
        suspect.is_cleared = (
            # Every training loop holds its batch and its outputs through backward, and into the next step.
            (is_in_graph and (not nodes or self.inspector.backward_depth > 0 or any(node.passed for node in nodes)))
            or any(storage.value.is_exposed or storage.fixed is not None for storage in storages)
            or any(self._reads.get(storage, (0, 0))[0] >= _MANY_READS for storage in storages)
            or (len(blocks) > 1 and site in self._in_loops)  # Results, collected on purpose.
            or may_be_read_later(holder, site)  # As the best weights so far are. The fix would break that code.
        )
        return suspect

    def _ran(self, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        counted = self._counted
        for tensor in (*operands, *results):
            if isinstance(tensor, Tensor) and id(tensor._storage) in counted:
                self._note_use(tensor._storage)
        made = results[0]._storage
        site = made.value.origin[0]
        for suspect in self._by_site.get(site, ()):
            # In a loop, a variable holds its last value until the line has made the next.
            if not suspect.has(made) and any(reference() for reference in suspect.storages.values()):
                suspect.is_cleared = True
                self._in_loops.add(site)

    def _used(self, storage: Storage) -> None:
        key, now = id(storage), self.training.passes
        reference = self._counted.get(key)
        if reference is None or reference() is not storage:
            return
        suspect = self._watched.get(key)
        if suspect is not None and suspect.has(storage):
            suspect.is_cleared = True
        reads, last = self._reads.get(storage, (0, now))
        reads = reads + 1 if last == now else _MANY_READS
        self._reads[storage] = reads, now
        if reads >= _MANY_READS:
            self._watched.pop(key, None)
            self._counted.pop(key, None)

    def _backward_began(self, backward: Pass, outputs: Sequence[Tensor], nodes: Sequence[Node]) -> None:
        """A forward pass names its steps for clarity. Of those, only a variable that outlived its loop is a mistake."""
        for suspects in self._suspects.values():
            for suspect in suspects:
                suspect.is_cleared |= suspect.is_in_graph and suspect.finding.site not in self._in_loops
        if self._counted:
            self._counted = {key: each for key, each in list(self._counted.items()) if each() is not None}
            self._watched = {key: each for key, each in list(self._watched.items()) if each.storages[key]() is not None}
        if not self._counted and self._counting:
            self._counting.end()
