"""From a recording to the documents that reports are written from."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Generic, TypeVar

from rushlight.diagnose.ending import Ending
from rushlight.diagnose.findings.finding import Finding
from rushlight.diagnose.heap.survey import PINNED
from rushlight.diagnose.kinds import Kind
from rushlight.diagnose.report import document
from rushlight.diagnose.report.journal import Journal, Key
from rushlight.diagnose.report.recorder import Recorder
from rushlight.diagnose.source import source_around, source_line
from rushlight.memory.origin import NOWHERE, SPILLED, Site, cell_name, source_name

Item = TypeVar("Item")


def summary(recorder: Recorder, findings: Sequence[Finding], command: list[str], ending: Ending) -> document.Report:
    devices = [_device(recorder, journal) for journal in recorder.journals.values()]
    return {
        "version": document.VERSION,
        "command": command,
        "outcome": ending.outcome,
        "error": ending.error,
        "seconds": round(time.perf_counter() - recorder.started, 3),
        "operations": recorder.operations,
        "steps": recorder.steps,
        "peak_bytes": max(device["peak_bytes"] for device in devices),
        "devices": devices,
        "findings": [
            {
                "kind": each.kind,
                "file": cell_name(each.site.file) or each.site.file,
                "line": each.site.line,
                "holder": each.holder,
                "bytes": each.size,
                "message": each.message,
                "fix": each.fix,
                "source": source_around(each.site),
            }
            for each in findings
        ],
    }


def _device(recorder: Recorder, journal: Journal) -> document.DeviceRecord:
    allocator = journal.allocator
    by_kind = recorder.peak_by_kind(allocator.device)
    evicted, recomputed, spilled = journal.traffic()
    return {
        "name": allocator.device,
        "peak_bytes": sum(by_kind.values()),
        "peak_reserved_bytes": journal.peak_reserved,
        "peak_by_kind": by_kind,
        "budget_bytes": allocator.budget,
        "evicted_bytes": evicted,
        "recomputed_bytes": recomputed,
        "spilled_bytes": spilled,
    }


class _Numbering(dict[Item, int], Generic[Item]):
    def __missing__(self, item: Item) -> int:
        number = self[item] = len(self)
        return number


def page(recorder: Recorder, report: document.Report) -> document.Page:
    sites, keys = _Numbering[Site](), _Numbering[Key]()

    def line(site: Site) -> int:
        return sites[site] if site.line else -1

    timelines: list[document.Timeline] = []
    for device in sorted(report["devices"], key=lambda device: -device["peak_bytes"]):
        moments = recorder.journals[device["name"]].moments()
        if not moments:
            continue
        made_at, _, times, evicted, budgets, stages = zip(*(moment.allocation for moment in moments), strict=True)
        timelines.append(
            {
                "device": device["name"],
                "time": [round(each - recorder.started, 6) for each in times],
                "exact": [int(moment.span == 1) for moment in moments],
                "bytes": [[moment.by_kind[kind] for moment in moments] for kind in Kind],
                "budget": list(budgets),
                "evicted": [now - before for before, now in zip((evicted[0], *evicted), evicted, strict=False)],
                "phase": [phase for phase, _ in stages],
                "step": [step for _, step in stages],
                "line": list(map(line, made_at)),
                "held": [[each for key, size in moment.held for each in (keys[key], size)] for moment in moments],
            }
        )
    nodes: list[document.GraphNode] = [
        {
            "name": node.name,
            "leaf": node.leaf,
            "shape": list(node.shape),
            "line": line(node.site),
            "module": node.module,
            "saved_bytes": node.saved_bytes,
            "inputs": node.inputs,
        }
        for node in recorder.graph.nodes
    ]
    omitted = recorder.graph.size - sum(not node["leaf"] for node in nodes)
    holdings: list[document.Holding] = [
        {"kind": int(key[0]), "line": line(key[1]), "holder": _holder(recorder, key)} for key in keys
    ]
    return {
        "report": report,
        "kinds": [kind.label for kind in Kind],
        "lines": [{"file": source_name(site.file), "line": site.line, "source": source_line(site)} for site in sites],
        "holdings": holdings,
        "timelines": timelines,
        "graph": {"nodes": nodes, "omitted": omitted, "saved_bytes": recorder.graph.saved_bytes},
    }


def _holder(recorder: Recorder, key: Key) -> str:
    if key in recorder.holders:
        return recorder.holders[key][1]
    kind, site = key
    if site == SPILLED[0]:
        return PINNED
    if kind is Kind.SAVED_FOR_BACKWARD:
        return "the graph"
    return "a kernel's scratch" if site == NOWHERE else "the backward pass" if site in recorder.backward_sites else ""
