"""The data that the page's scripts read: JSON, deflated, in base64, which no text of the user's can break out of."""

from __future__ import annotations

import base64
import json
import zlib
from collections import Counter
from pathlib import PureWindowsPath

from rushlight.diagnose.report.document import PHASES, Page, Timeline
from rushlight.diagnose.source import printable
from rushlight.memory.origin import place

_LONGEST_TEXT = 300
_TIMELINE_BYTES = 4_000_000  # For all devices together, deflated. One full timeline always fits.


def pack(page: Page) -> str:
    names = _short_names({line["file"] for line in page["lines"]})
    lines = [
        {
            "place": place(_text(names[line["file"]]), line["line"]),
            "path": place(_text(line["file"]), line["line"]),
            "source": _text(line["source"].strip()),
        }
        for line in page["lines"]
    ]
    nodes = [{**node, "name": _text(node["name"]), "module": _text(node["module"])} for node in page["graph"]["nodes"]]
    timelines = [timeline for timeline in page["timelines"] if timeline["time"]]
    rest = {
        "phases": PHASES,
        "steps": page["report"]["steps"],
        "kinds": page["kinds"],
        "lines": lines,
        "holdings": [{**holding, "holder": _text(holding["holder"])} for holding in page["holdings"]],
        "graph": {**page["graph"], "nodes": nodes},
    }
    parts = [_deflate(rest), *(_fit(timeline, _TIMELINE_BYTES // len(timelines)) for timeline in timelines)]
    return " ".join(base64.b64encode(part).decode() for part in parts)


def _text(text: str) -> str:
    return printable(text, _LONGEST_TEXT)


def _short_names(files: set[str]) -> dict[str, str]:
    """Each file's own name, or its whole path where two have the same."""
    names = {file: PureWindowsPath(file).name for file in files}  # It splits at either kind of slash.
    uses = Counter(names.values())
    return {file: name if uses[name] == 1 else file for file, name in names.items()}


def _deflate(data: object) -> bytes:
    return zlib.compress(json.dumps(data, separators=(",", ":")).encode(), 3)


def _fit(timeline: Timeline, room: int) -> bytes:
    while True:
        times = [round(time, 7) for time in timeline["time"]]
        packed = _deflate({**timeline, "device": _text(timeline["device"]), "time": times})
        if len(packed) <= room or len(times) == 1:
            return packed
        timeline = _halve(timeline)


def _halve(timeline: Timeline) -> Timeline:
    """Keep the fuller of each two moments, so that the peak survives."""
    totals = [sum(sizes) for sizes in zip(*timeline["bytes"], strict=True)]
    pairs = [range(start, min(start + 2, len(totals))) for start in range(0, len(totals), 2)]
    kept = [max(pair, key=totals.__getitem__) for pair in pairs]
    return {
        "device": timeline["device"],
        "time": [timeline["time"][index] for index in kept],
        "exact": [0] * len(kept),
        "bytes": [[column[index] for index in kept] for column in timeline["bytes"]],
        "budget": [timeline["budget"][index] for index in kept],
        "evicted": [sum(timeline["evicted"][index] for index in pair) for pair in pairs],
        "phase": [timeline["phase"][index] for index in kept],
        "step": [timeline["step"][index] for index in kept],
        "line": [timeline["line"][index] for index in kept],
        "held": [timeline["held"][index] for index in kept],
    }
