"""The likely cause of a shortage, and the change to make."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rushlight.diagnose.crowd import Crowd, is_shared, is_tiny
from rushlight.diagnose.heap import slivers
from rushlight.diagnose.heap.blocks import Block, size_of
from rushlight.diagnose.heap.leftovers import Leftovers
from rushlight.diagnose.heap.survey import NO_VARIABLE, PINNED, Survey
from rushlight.diagnose.holders import Holder, holders_of
from rushlight.diagnose.kinds import Kind
from rushlight.diagnose.source import listed
from rushlight.memory.allocator import Allocator
from rushlight.memory.origin import SPILLED, here
from rushlight.memory.sizes import format_size
from rushlight.memory.spill.settings import settings

_MODEL = (Kind.WEIGHTS, Kind.GRADIENTS, Kind.OPTIMIZER_STATE)


class Cause(NamedTuple):
    size: int
    what: str
    fix: str


class Causes:
    def __init__(self, survey: Survey, leftovers: Leftovers, allocator: Allocator, requested: int) -> None:
        self._survey, self._leftovers, self._allocator, self._requested = survey, leftovers, allocator, requested
        self._crowd = Crowd(survey, allocator)

    def likeliest(self) -> Cause:
        """What only a prompt keeps comes first, since it is the cheapest to be rid of."""
        for causes in ([self._left_over()], self._mistakes()):
            if large := [cause for cause in causes if self._crowd.is_much(cause.size, self._requested)]:
                return max(large)
        return max(self._needs())

    def _largest_holder(self, blocks: list[Block]) -> Holder | None:
        return next(iter(holders_of(self._survey, blocks, self._leftovers)), None)

    def _left_over(self) -> Cause:
        blocks = [block for block in self._crowd.blocks if block.leftover is not None]
        holding, size = self._leftovers.holding(blocks), size_of(blocks)
        what = f"{format_size(size)} is held only by {' and '.join(each.name for each in holding)}"
        return Cause(size, what, f"run {' and '.join(each.fix for each in holding)}, then try again")

    def _mistakes(self) -> Iterator[Cause]:
        for pile in self._survey.piles:
            if pile.is_stepwise or pile.is_waiting:
                what = f"{pile.describe(f'{pile.turns:,} forward passes')}. Its tensors are made at {pile.mark.site}"
                fix = pile.fix(pile.is_stepwise)
                if pile.is_waiting:
                    fix += ". If they are meant for one backward pass, call backward() on fewer at a time"
                yield Cause(self._crowd.by_pile[pile], what, fix)
        for group in slivers.find_slivers(self._survey):
            yield Cause(
                self._crowd.wasted_by(group), f"{group.describe()}. The views are made at {group.site}", slivers.FIX
            )
        caught = [block for block in self._crowd.blocks if block.holder.is_caught and block.leftover is None]
        if caught:
            size = size_of(caught)
            yield Cause(
                size,
                f"the traceback of an earlier error, in {caught[0].holder.root.describe()}, holds {format_size(size)}",
                "try again after the `except` block and not inside it, and keep no exception",
            )

    def _needs(self) -> Iterator[Cause]:
        """With no mistake to blame, the largest use is the cause."""
        # A budget cannot be raised past the size of its device.
        ceiling = self._allocator.ceiling
        is_full = ceiling is not None and self._allocator.allocated + self._requested > ceiling
        more = "use a larger device" if is_full else "raise the budget"
        pinned = size_of(block for block in self._crowd.blocks if block.origin is SPILLED)
        yield Cause(
            pinned,
            f"{PINNED}, takes {format_size(pinned)}",
            "raise the budget of the CPU or of those devices; rushlight.memory.explain('cuda') says what is spilled",
        )
        blocks = [block for block in self._crowd.blocks if block.origin is not SPILLED]
        if self._crowd.can_spill:
            yield from self._unspillable(blocks, more)
        else:
            yield _one_operation(self._requested)
            yield from self._uses(blocks, more)

    def _unspillable(self, blocks: list[Block], more: str) -> Iterator[Cause]:
        shared, tiny, operands = list[Block](), list[Block](), list[Block]()
        for block in blocks:
            (shared if is_shared(block) else tiny if is_tiny(block) else operands).append(block)
        yield _one_operation(self._requested + size_of(operands), f"; or {more}")
        if holder := self._largest_holder(shared):
            yield Cause(
                size_of(shared),
                f"{format_size(size_of(shared))} cannot be spilled, since NumPy or data_ptr() has been given it, or "
                f"processes share it. The largest holder is {holder}",
                f"keep `tensor.numpy().copy()` and not the array itself, or keep the tensor alone; or {more}",
            )
        if holder := self._largest_holder(tiny):
            yield Cause(
                size_of(tiny),
                f"{len(tiny):,} tensors, too small to spill, take {format_size(size_of(tiny))}. The largest holder is "
                f"{holder}",
                f"keep numbers, with .item(), or join the tensors into larger ones; or {more}",
            )

    def _uses(self, blocks: list[Block], more: str) -> Iterator[Cause]:
        set_budget = 'set a budget, with `rushlight run` or rushlight.memory.set_budget("auto")'
        if self._crowd.has_stopped:
            elsewhere = "--spill DIR" if self._allocator.device == "cpu" else "a larger budget for the CPU"
            more = f"give spilling more room, with --spill-limit or {elsewhere}; or {more}"
            # An optimizer's first step makes all its state before any variable has it.
            blocks = [block for block in blocks if block.holder.key is not NO_VARIABLE] or blocks
        elif self._allocator.budget is not None:
            more = f"turn spilling on, or {more}"
        elif settings.is_on:
            more = f"{set_budget}, so that tensors can be spilled; or {more}"
        model = size_of(block for block in blocks if block.kind in _MODEL)
        yield Cause(
            model,
            f"weights, gradients and optimizer state take {format_size(model)}, and cannot be recomputed",
            f"{more}, or train fewer parameters, or use an optimizer with less state, such as SGD",
        )
        saved = size_of(block for block in blocks if block.kind is Kind.SAVED_FOR_BACKWARD)
        smaller = f"use a smaller batch, and add up the gradients of several; or {more}"
        fix = f"{set_budget}, so that they are recomputed" if self._allocator.budget is None else smaller
        yield Cause(saved, f"the values that backward needs take {format_size(saved)}", fix)
        others = [block for block in blocks if block.kind is Kind.OTHER]
        if holder := self._largest_holder(others):
            what = f"{holder} holds {format_size(holder.bytes)}" + (f", made at {holder.line}" if holder.line else "")
            delete = "delete what is no longer needed"
            if holder.also:
                what += f". Deleting it is not enough, since it is also held by {listed(holder.also)}"
                delete += f" and run {' and '.join(each.fix for each in self._leftovers.holding(others))}"
            yield Cause(holder.bytes, what, f"{delete}, or work on less at a time; or {more}")


def _one_operation(size: int, otherwise: str = "") -> Cause:
    return Cause(
        size,
        f"one operation, at {here()[0]}, needs {format_size(size)} at once",
        f"check its shapes for a broadcast that was not meant; else use a smaller batch, or do it in pieces{otherwise}",
    )
