"""The snapshot that PyTorch's memory_viz reads, in the layout that `torch.cuda.memory._snapshot` documents.

Rushlight moves pages between addresses, so its ranges say nothing about fragmentation. Here each buffer is a segment of
its own, at an address that no other ever has.
"""

from __future__ import annotations

import pickle
import time
from typing import Any

from rushlight.diagnose.report.journal import Buffer, Journal
from rushlight.diagnose.report.recorder import Recorder
from rushlight.diagnose.source import source_line
from rushlight.memory.origin import NOWHERE, Site, cell_name

_PROTOCOL = 4  # The viewer's own unpickler knows no later one.
_LARGE = 1 << 20
_ALLOCATING: tuple[str, ...] = ("segment_alloc", "alloc")
_FREEING: tuple[str, ...] = ("free_requested", "free_completed", "segment_free")


class _Snapshot:
    def __init__(self) -> None:
        self.segments: list[dict[str, Any]] = []
        self.traces: list[list[dict[str, Any]]] = []
        self._buffers: dict[int, dict[str, Any]] = {}  # This device's, by number: the address and the frames.
        self._next_address = _LARGE
        self._frames: dict[tuple[Site, ...], list[dict[str, Any]]] = {}
        self._epoch = time.time() - time.perf_counter()

    def add_device(self, journal: Journal) -> None:
        self._buffers, trace, now = {}, [], 0.0
        for chunk in journal.recent:
            for number, change in zip(chunk.numbers, chunk.changes, strict=True):
                actions, site, caller = _FREEING, NOWHERE, NOWHERE
                if change > 0:
                    allocation = chunk.allocation(number - chunk.first)
                    actions, site, caller, now = _ALLOCATING, *allocation[:2], self._epoch + allocation.time
                if change:
                    buffer = self._buffer(max(number, ~number), abs(change), site, caller)
                    event = {"addr": buffer["address"], "size": abs(change), "stream": 0, "frames": buffer["frames"]}
                    trace += [event | {"action": action, "time_us": round(now * 1e6)} for action in actions]
        self.segments += [self._segment(each, len(self.traces)) for each in journal.left if each.size]
        self.traces.append(trace)

    def _buffer(self, number: int, size: int, *sites: Site) -> dict[str, Any]:
        if number not in self._buffers:
            if sites not in self._frames:
                known = [each for each in dict.fromkeys(sites) if each.line]
                self._frames[sites] = [
                    {"filename": cell_name(each.file) or each.file, "line": each.line, "name": source_line(each)}
                    for each in known
                ]
            self._buffers[number] = {"address": self._next_address, "frames": self._frames[sites]}
            self._next_address += size
        return self._buffers[number]

    def _segment(self, left: Buffer, device: int) -> dict[str, Any]:
        size, buffer = left.size, self._buffer(*left)
        return buffer | {
            "device": device,
            "stream": 0,
            "segment_type": "large" if size > _LARGE else "small",
            "segment_pool_id": (0, 0),
            **dict.fromkeys(("total_size", "allocated_size", "active_size", "requested_size"), size),
            "blocks": [buffer | {"size": size, "requested_size": size, "state": "active_allocated"}],
        }


def render(recorder: Recorder) -> bytes:
    snapshot = _Snapshot()
    # CUDA devices keep their numbers, and the CPU comes after them.
    count = max((int(name.partition(":")[2]) + 1 for name in recorder.journals if name != "cpu"), default=0)
    for name in (*(f"cuda:{index}" for index in range(count)), "cpu"):
        if journal := recorder.journals.get(name):
            snapshot.add_device(journal)
        else:
            snapshot.traces.append([])
    return pickle.dumps({"segments": snapshot.segments, "device_traces": snapshot.traces}, _PROTOCOL)
