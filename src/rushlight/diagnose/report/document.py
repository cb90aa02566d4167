"""The shape of a report, as plain data. Sizes are in bytes, and times in seconds from the start of the run.

`Report` is what a JSON file holds, so its keys may be added to but never changed. `Page` is private to the HTML page.
"""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict

VERSION = 1

PHASES = ("forward", "backward", "optimizer")  # "forward" is all that is outside the other two.


class FindingRecord(TypedDict):
    kind: str
    file: str  # Or a cell, such as "Cell In[3]".
    line: int
    holder: str  # Empty where no variable applies.
    bytes: int
    message: str
    fix: str
    source: list[tuple[int, str]]  # Numbered lines around `line`. Empty if the file cannot be read.


class DeviceRecord(TypedDict):
    name: str
    peak_bytes: int  # In tensors and scratch.
    peak_reserved_bytes: int  # The same, and the cache.
    peak_by_kind: dict[str, int]
    budget_bytes: int | None
    evicted_bytes: int  # Whether to be recomputed or read back.
    recomputed_bytes: int
    spilled_bytes: NotRequired[int]  # Written out, over the whole run. Reports from before spilling lack it.


class Report(TypedDict):
    version: int
    command: list[str]
    stretch: NotRequired[str]  # Of a recording: the lines at which it started and stopped.
    outcome: Literal["finished", "failed", "interrupted"]
    error: str | None  # The exception's type and message, which may have many lines.
    seconds: float
    operations: int
    steps: int  # Of optimizers.
    peak_bytes: int  # The greatest of any device.
    devices: list[DeviceRecord]
    findings: list[FindingRecord]


class Line(TypedDict):
    file: str
    line: int
    source: str


class Holding(TypedDict):
    """Memory of one kind that one line made."""

    kind: int  # An index into `Page.kinds`.
    line: int  # An index into `Page.lines`, or -1.
    holder: str  # A path such as `memory[12]`, or a phrase such as "the graph". Empty if it is not known.


class Timeline(TypedDict):
    """One device's moments, oldest first, in columns of one length. There are at most 12,000.

    A moment is the instant after an allocation. Where `exact` is 0 it is the fullest instant of a longer stretch.
    """

    device: str
    time: list[float]
    exact: list[int]
    bytes: list[list[int]]  # A column for each of `Page.kinds`.
    budget: list[int | None]  # Under `auto` it can be a thousand times the peak.
    evicted: list[int]  # Since the moment before.
    phase: list[int]  # An index into `PHASES`.
    step: list[int]  # Optimizer steps finished so far.
    line: list[int]  # The line that allocated: an index into `Page.lines`, or -1.
    # The ten largest holdings at most, largest first and flat: an index into `Page.holdings`, bytes, and so on.
    held: list[list[int]]


class GraphNode(TypedDict):
    name: str  # Such as "AddmmBackward0". For a leaf, its holder, such as "model.fc.weight", or "leaf".
    leaf: bool
    shape: list[int]  # Of its first result.
    line: int  # An index into `Page.lines`, or -1.
    module: str
    saved_bytes: int  # Leaves' own memory apart. What several nodes save counts for the oldest.
    inputs: list[int]  # Indices of earlier nodes.


class Graph(TypedDict):
    """What one backward pass ran, in forward order. There are at most 5,000 nodes, and none if no pass ran."""

    nodes: list[GraphNode]
    omitted: int  # Older nodes, left out.
    saved_bytes: int  # Of all nodes, the omitted ones too.


class Page(TypedDict):
    report: Report
    kinds: list[str]  # Bottom of the stack first: weights, gradients, optimizer state, saved for backward, other.
    lines: list[Line]
    holdings: list[Holding]
    timelines: list[Timeline]  # One for each device that was used, the fullest first.
    graph: Graph
