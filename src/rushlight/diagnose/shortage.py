"""What an `OutOfMemoryError` adds: who holds the memory, the likely cause, and the change to make."""

from __future__ import annotations

import time

from rushlight.diagnose import tables
from rushlight.diagnose.causes import Causes
from rushlight.diagnose.crowd import has_stopped_spilling
from rushlight.diagnose.explanation import explanation_of
from rushlight.diagnose.heap import session
from rushlight.diagnose.heap.leftovers import Leftovers
from rushlight.diagnose.heap.survey import Survey
from rushlight.diagnose.holders import Holder
from rushlight.diagnose.source import printable
from rushlight.memory.allocator import Allocator
from rushlight.memory.keeper import keeper
from rushlight.memory.sizes import format_size

_HOLDERS = 3
_SLOW_SECONDS, _SHARE_OF_TIME = 0.1, 0.02


def explain_shortage(device: str, requested: int) -> str:
    allocator = keeper.allocators[device]
    survey = _survey(allocator, requested)
    leftovers = Leftovers(survey)
    explanation = explanation_of(survey, leftovers, allocator)
    cause = Causes(survey, leftovers, allocator, requested).likeliest()
    lines = _account("In use", explanation.by_kind, explanation.by_holder)
    if has_stopped_spilling(allocator):
        lines += _account("Spilled", explanation.spilled_by_kind, explanation.spilled_by_holder)
    lines += [printable(f"Likely cause: {cause.what}."), printable(f"Fix: {cause.fix}.")]
    if session.is_interactive() and session.TRACEBACK.fix not in cause.fix:
        lines.append(f"This error's traceback will keep its tensors: run {session.TRACEBACK.fix} before a retry.")
    return "\n".join([*lines, "rushlight.memory.explain() gives the whole account."])


def _account(title: str, by_kind: dict[str, int], holders: list[Holder]) -> list[str]:
    kinds = ", ".join(f"{kind} {format_size(size)}" for kind, size in by_kind.items() if size)
    rows = tables.as_text(tables.holder_rows(holders[:_HOLDERS]))
    return [f"{title}: {kinds}. The largest holders:", *rows] if kinds else []


class _Pace:
    """A program may catch this error for each batch that is too long. With a large heap, it must not crawl for that."""

    brief_until = 0.0
    last_error = 0  # An error that has reached a prompt was not caught, so its retry gets a full search.


def _survey(allocator: Allocator, requested: int) -> Survey:
    start = time.monotonic()
    if start < _Pace.brief_until and _Pace.last_error == session.last_error_id():
        return Survey(brief=True)
    _Pace.last_error = session.last_error_id()
    # No tensor explains a request that is larger than all of them together, so that needs no long search.
    survey = Survey(thorough=requested < allocator.allocated or has_stopped_spilling(allocator))
    if (spent := time.monotonic() - start) > _SLOW_SECONDS:
        _Pace.brief_until = start + spent / _SHARE_OF_TIME
    return survey
