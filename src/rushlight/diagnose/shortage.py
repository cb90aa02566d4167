"""What an `OutOfMemoryError` adds: who holds the memory, the likely cause, and the change to make."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

from rushlight.diagnose import tables
from rushlight.diagnose.crowd import Crowd, is_shared, is_tiny
from rushlight.diagnose.explanation import summarise
from rushlight.diagnose.heap import session, slivers
from rushlight.diagnose.heap.blocks import Block, size_of
from rushlight.diagnose.heap.leftovers import Leftovers
from rushlight.diagnose.heap.survey import NO_VARIABLE, PINNED, Survey
from rushlight.diagnose.holders import Holder, holders_of
from rushlight.diagnose.kinds import Kind
from rushlight.diagnose.source import listed, printable
from rushlight.memory.allocator import Allocator
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import SPILLED, here
from rushlight.memory.sizes import format_size
from rushlight.memory.spill.settings import settings

_HOLDERS = 3
_SLOW_SECONDS, _SHARE_OF_TIME = 0.1, 0.02
_MODEL = (Kind.WEIGHTS, Kind.GRADIENTS, Kind.OPTIMIZER_STATE)


class _Cause(NamedTuple):
    size: int
    what: str
    fix: str


def explain_shortage(device: str, requested: int) -> str:
    allocator = keeper.allocators[device]
    survey = _survey(allocator, requested)
    leftovers, crowd = Leftovers(survey), Crowd(survey, allocator)
    explanation = summarise(survey, leftovers, allocator)
    # What only a prompt keeps is the cheapest to be rid of, whatever shape it has.
    mistakes = [cause for cause in [_left_over(leftovers, crowd)] if crowd.is_much(cause.size, requested)]
    mistakes = mistakes or [cause for cause in _mistakes(survey, crowd) if crowd.is_much(cause.size, requested)]
    cause = max(mistakes or _needs(survey, leftovers, allocator, crowd, requested))
    lines = _account("In use", explanation.by_kind, explanation.by_holder)
    if crowd.has_stopped:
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
    has_stopped = keeper.stewards[allocator].spiller.fault is not None
    # No tensor explains a request that is larger than all of them together, so that needs no long search.
    survey = Survey(thorough=requested < allocator.allocated or has_stopped)
    if (spent := time.monotonic() - start) > _SLOW_SECONDS:
        _Pace.brief_until = start + spent / _SHARE_OF_TIME
    return survey


def _mistakes(survey: Survey, crowd: Crowd) -> Iterator[_Cause]:
    for pile in survey.piles:
        if pile.is_stepwise or pile.is_waiting:
            what = f"{pile.describe(f'{pile.turns:,} forward passes')}. Its tensors are made at {pile.mark.site}"
            fix = pile.fix(pile.is_stepwise)
            if pile.is_waiting:
                fix += ". If they are meant for one backward pass, call backward() on fewer at a time"
            yield _Cause(crowd.by_pile[pile], what, fix)
    for group in slivers.find_slivers(survey):
        yield _Cause(crowd.wasted_by(group), f"{group.describe()}. The views are made at {group.site}", slivers.FIX)
    caught = [block for block in crowd.blocks if block.holder.is_caught and block.leftover is None]
    if caught:
        size = size_of(caught)
        yield _Cause(
            size,
            f"the traceback of an earlier error, in {caught[0].holder.root.describe()}, holds {format_size(size)}",
            "try again after the `except` block and not inside it, and keep no exception",
        )


def _left_over(leftovers: Leftovers, crowd: Crowd) -> _Cause:
    blocks = [block for block in crowd.blocks if block.leftover is not None]
    holding, size = leftovers.holding(blocks), size_of(blocks)
    what = f"{format_size(size)} is held only by {' and '.join(each.name for each in holding)}"
    return _Cause(size, what, f"run {' and '.join(each.fix for each in holding)}, then try again")


def _needs(
    survey: Survey, leftovers: Leftovers, allocator: Allocator, crowd: Crowd, requested: int
) -> Iterator[_Cause]:
    """With no mistake to blame, the largest use is the cause."""
    # A budget cannot be raised past the size of its device.
    is_full = allocator.ceiling is not None and allocator.allocated + requested > allocator.ceiling
    more = "use a larger device" if is_full else "raise the budget"
    pinned = size_of(block for block in crowd.blocks if block.origin is SPILLED)
    yield _Cause(
        pinned,
        f"{PINNED}, takes {format_size(pinned)}",
        "raise the budget of the CPU or of those devices; rushlight.memory.explain('cuda') says what is spilled",
    )
    blocks = [block for block in crowd.blocks if block.origin is not SPILLED]
    if crowd.can_spill:
        yield from _unspillable(survey, leftovers, blocks, requested, more)
    else:
        yield _one_operation(requested)
        yield from _uses(survey, leftovers, allocator, crowd, blocks, more)


def _one_operation(size: int, otherwise: str = "") -> _Cause:
    return _Cause(
        size,
        f"one operation, at {here()[0]}, needs {format_size(size)} at once",
        f"check its shapes for a broadcast that was not meant; else use a smaller batch, or do it in pieces{otherwise}",
    )


def _unspillable(
    survey: Survey, leftovers: Leftovers, blocks: list[Block], requested: int, more: str
) -> Iterator[_Cause]:
    shared, tiny, operands = list[Block](), list[Block](), list[Block]()
    for block in blocks:
        (shared if is_shared(block) else tiny if is_tiny(block) else operands).append(block)
    yield _one_operation(requested + size_of(operands), f"; or {more}")
    for holder in holders_of(survey, shared, leftovers)[:1]:
        yield _Cause(
            size_of(shared),
            f"{format_size(size_of(shared))} cannot be spilled, since NumPy or data_ptr() has been given it, or "
            f"processes share it. The largest holder is {holder}",
            f"keep `tensor.numpy().copy()` and not the array itself, or keep the tensor alone; or {more}",
        )
    for holder in holders_of(survey, tiny, leftovers)[:1]:
        yield _Cause(
            size_of(tiny),
            f"{len(tiny):,} tensors, too small to spill, take {format_size(size_of(tiny))}. The largest holder is "
            f"{holder}",
            f"keep numbers, with .item(), or join the tensors into larger ones; or {more}",
        )


def _uses(
    survey: Survey, leftovers: Leftovers, allocator: Allocator, crowd: Crowd, blocks: list[Block], more: str
) -> Iterator[_Cause]:
    set_budget = 'set a budget, with `rushlight run` or rushlight.memory.set_budget("auto")'
    if crowd.has_stopped:
        elsewhere = "--spill DIR" if allocator.device == "cpu" else "a larger budget for the CPU"
        more = f"give spilling more room, with --spill-limit or {elsewhere}; or {more}"
        # An optimizer's first step makes all its state before any variable has it.
        blocks = [block for block in blocks if block.holder.key is not NO_VARIABLE] or blocks
    elif allocator.budget is not None:
        more = f"turn spilling on, or {more}"
    elif settings.is_on:
        more = f"{set_budget}, so that tensors can be spilled; or {more}"
    model = size_of(block for block in blocks if block.kind in _MODEL)
    yield _Cause(
        model,
        f"weights, gradients and optimizer state take {format_size(model)}, and cannot be recomputed",
        f"{more}, or train fewer parameters, or use an optimizer with less state, such as SGD",
    )
    saved = size_of(block for block in blocks if block.kind is Kind.SAVED_FOR_BACKWARD)
    smaller = f"use a smaller batch, and add up the gradients of several; or {more}"
    fix = f"{set_budget}, so that they are recomputed" if allocator.budget is None else smaller
    yield _Cause(saved, f"the values that backward needs take {format_size(saved)}", fix)
    others = [block for block in blocks if block.kind is Kind.OTHER]
    for holder in holders_of(survey, others, leftovers)[:1]:
        what = f"{holder} holds {format_size(holder.bytes)}" + (f", made at {holder.line}" if holder.line else "")
        delete = "delete what is no longer needed"
        if holder.also:
            what += f". Deleting it is not enough, since it is also held by {listed(holder.also)}"
            delete += f" and run {' and '.join(each.fix for each in leftovers.holding(others))}"
        yield _Cause(holder.bytes, what, f"{delete}, or work on less at a time; or {more}")
