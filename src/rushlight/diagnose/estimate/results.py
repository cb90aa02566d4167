"""What the processes of an estimate tell each other, and what they find in the end."""

from __future__ import annotations

import enum
from typing import NamedTuple

from rushlight.memory.origin import Site


class CannotStart(Exception):
    """There is no program to run."""


class Ending(enum.Enum):
    STOPPED = enum.auto()  # It had taken its steps.
    FINISHED = enum.auto()  # It ended by itself.
    OUT_OF_MEMORY = enum.auto()
    OUT_OF_TIME = enum.auto()
    STUCK = enum.auto()  # In a loop that waits for data.
    FAILED = enum.auto()
    NOT_STARTED = enum.auto()


class Dependence(NamedTuple):
    site: Site
    kind: str  # "branch" or "shape".
    read_at: Site | None  # Where the value left its tensor, if that is another line.
    inside: Site | None  # The library's line, if the user's only calls it.


class Progress(NamedTuple):
    steps: int = 0
    unit: str = "optimizer step"  # Or "backward pass".
    seconds: float = 0  # Of the steps after the first, by the model of time.
    growth: int = 0  # The bytes that each of the last steps has added for good.
    idle_optimizers: tuple[str, ...] = ()
    extensions: int = 0  # How many times it was let go on after it had taken enough steps.
    spilled: int = 0  # The bytes that a step after the first writes out.


class Outcome(NamedTuple):
    """Of one run of the script. A trial under a budget fills in no more than `progress`, and the last two."""

    ending: Ending
    detail: str = ""  # A traceback, or the line that is stuck.
    progress: Progress = Progress()
    peak: int = 0
    peak_by_kind: tuple[tuple[str, int], ...] = ()
    floor: int = 0  # The peak before there was any graph, and so anything to recompute.
    dependences: tuple[Dependence, ...] = ()
    unwritten: tuple[str, ...] = ()
    sets_own_budget: bool = False
    can_spill: bool = False
    stored: int = 0  # The most that was spilled at one time.
    needed: int = 0  # A budget below this is known to fail, even with spilling.


class Trial(NamedTuple):
    budget: int
    spills: bool


class Cost(NamedTuple):
    """Of a budget that works."""

    slowdown: float
    spilled: int  # In each step.
    stored: int


class Budgets(NamedTuple):
    least: int  # It has been tried, and worked.
    is_settled: bool  # Whether the search has shown that little less would fail.
    costs: dict[int, Cost]  # By budget.


class Estimate(NamedTuple):
    outcome: Outcome
    with_spilling: Budgets | None
    without_spilling: Budgets | None
    output: str  # The end of what the script wrote to stderr.
