"""What an `OutOfMemoryError` adds: who holds the memory, the likely cause, and the change to make."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rushlight.diagnose.explanation import Holder, format_rows, holder_rows, holders_of, summarise
from rushlight.diagnose.heap import slivers
from rushlight.diagnose.heap.piles import Pile
from rushlight.diagnose.heap.survey import NO_VARIABLE, PINNED, Block, Survey, size_of
from rushlight.diagnose.kinds import Kind
from rushlight.diagnose.source import printable
from rushlight.memory.allocator import Allocator
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import SPILLED, here
from rushlight.memory.sizes import format_size
from rushlight.memory.spill.settings import settings
from rushlight.memory.steward import LEAST_WORTH_SPILLING

_MUCH = 1 / 4  # A mistake that holds this share of the memory is the likely cause, whatever holds the rest.
_HOLDERS = 3
_SLOW_SECONDS, _SHARE_OF_TIME = 0.1, 0.02
_MODEL = (Kind.WEIGHTS, Kind.GRADIENTS, Kind.OPTIMIZER_STATE)


class Crowd:
    """The blocks that are in the way on a device that has run out.

    While spilling works, those are only the ones that it cannot move. Once it has stopped, all that fills its store is
    in the way too.
    """

    def __init__(self, survey: Survey, allocator: Allocator) -> None:
        spiller = keeper.stewards[allocator].spiller
        self.has_stopped = spiller.is_on and spiller.fault is not None
        self.can_spill = spiller.is_on and not self.has_stopped
        blocks = survey.kept(allocator) if self.has_stopped else survey.resident(allocator)
        self.blocks = dict.fromkeys(block for block in blocks if not (self.can_spill and _is_movable(block)))
        self.size = size_of(self.blocks)
        self.by_pile = Counter[Pile | None]()
        for block in self.blocks:
            self.by_pile[block.pile] += block.size

    def is_much(self, size: int, requested: int = 0) -> bool:
        return size > 0 and size >= (self.size + requested) * _MUCH

    def wasted_by(self, group: slivers.Slivers) -> int:
        return size_of(block for block in group.blocks if block in self.blocks) - group.shown


def _is_tiny(block: Block) -> bool:
    return block.value is not None and block.value.nbytes < LEAST_WORTH_SPILLING


def _is_movable(block: Block) -> bool:
    return block.value is not None and not block.value.is_pinned() and not _is_tiny(block)


def _is_shared(block: Block) -> bool:
    """Whether code outside Rushlight has been given its address."""
    has_arrays = hasattr(block.lease, "shared") if block.value is None else block.value.is_exposed
    return has_arrays or any(tensor.storage.fixed is not None for tensor in block.tensors)


class _Cause(NamedTuple):
    size: int
    what: str
    fix: str


def explain_shortage(device: str, requested: int) -> str:
    allocator = keeper.allocators[device]
    survey = _survey(allocator, requested)
    explanation, crowd = summarise(survey, allocator), Crowd(survey, allocator)
    mistakes = [cause for cause in _mistakes(survey, crowd) if crowd.is_much(cause.size, requested)]
    cause = max(mistakes or _needs(survey, allocator, crowd, requested))
    lines = _account("In use", explanation.by_kind, explanation.by_holder)
    if crowd.has_stopped:
        lines += _account("Spilled", explanation.spilled_by_kind, explanation.spilled_by_holder)
    lines += [printable(f"Likely cause: {cause.what}."), printable(f"Fix: {cause.fix}.")]
    return "\n".join([*lines, "rushlight.memory.explain() gives the whole account."])


def _account(title: str, by_kind: dict[str, int], holders: list[Holder]) -> list[str]:
    kinds = ", ".join(f"{kind} {format_size(size)}" for kind, size in by_kind.items() if size)
    return [f"{title}: {kinds}. The largest holders:", *format_rows(holder_rows(holders[:_HOLDERS]))] if kinds else []


class _Pace:
    """A program may catch this error for each batch that is too long. With a large heap, it must not crawl for that."""

    brief_until = 0.0


def _survey(allocator: Allocator, requested: int) -> Survey:
    start = time.monotonic()
    if start < _Pace.brief_until:
        return Survey(brief=True)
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
    caught = [block for block in crowd.blocks if block.holder.is_caught]
    if caught:
        size = size_of(caught)
        yield _Cause(
            size,
            f"the traceback of an earlier error, in {caught[0].holder.root.describe()}, holds {format_size(size)}",
            "try again after the `except` block and not inside it, and keep no exception. At a prompt, run `1/0`",
        )


def _needs(survey: Survey, allocator: Allocator, crowd: Crowd, requested: int) -> Iterator[_Cause]:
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
        yield from _unspillable(survey, blocks, requested, more)
    else:
        yield _one_operation(requested)
        yield from _uses(survey, allocator, crowd, blocks, more)


def _one_operation(size: int, otherwise: str = "") -> _Cause:
    return _Cause(
        size,
        f"one operation, at {here()[0]}, needs {format_size(size)} at once",
        f"check its shapes for a broadcast that was not meant; else use a smaller batch, or do it in pieces{otherwise}",
    )


def _unspillable(survey: Survey, blocks: list[Block], requested: int, more: str) -> Iterator[_Cause]:
    shared, tiny, operands = list[Block](), list[Block](), list[Block]()
    for block in blocks:
        (shared if _is_shared(block) else tiny if _is_tiny(block) else operands).append(block)
    yield _one_operation(requested + size_of(operands), f"; or {more}")
    for holder in holders_of(survey, shared)[:1]:
        yield _Cause(
            size_of(shared),
            f"{format_size(size_of(shared))} cannot be spilled, since NumPy or data_ptr() has been given it, or "
            f"processes share it. The largest holder is {holder}",
            f"keep `tensor.numpy().copy()` and not the array itself, or keep the tensor alone; or {more}",
        )
    for holder in holders_of(survey, tiny)[:1]:
        yield _Cause(
            size_of(tiny),
            f"{len(tiny):,} tensors, too small to spill, take {format_size(size_of(tiny))}. The largest holder is "
            f"{holder}",
            f"keep numbers, with .item(), or join the tensors into larger ones; or {more}",
        )


def _uses(survey: Survey, allocator: Allocator, crowd: Crowd, blocks: list[Block], more: str) -> Iterator[_Cause]:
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
    for holder in holders_of(survey, [block for block in blocks if block.kind is Kind.OTHER])[:1]:
        what = f"{holder} holds {format_size(holder.bytes)}" + (f", made at {holder.line}" if holder.line else "")
        yield _Cause(holder.bytes, what, f"delete what is no longer needed, or work on less at a time; or {more}")
