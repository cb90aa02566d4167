"""What is in the way on a device that has run out."""

from __future__ import annotations

from collections import Counter

from rushlight.diagnose.heap import slivers
from rushlight.diagnose.heap.blocks import Block, size_of
from rushlight.diagnose.heap.piles import Pile
from rushlight.diagnose.heap.survey import Survey
from rushlight.memory.allocator import Allocator
from rushlight.memory.keeper import keeper
from rushlight.memory.steward import LEAST_WORTH_SPILLING

_MUCH = 1 / 4  # A mistake that holds this share of the memory is the likely cause, whatever holds the rest.


class Crowd:
    """While spilling works, only the blocks that it cannot move. Once it has stopped, all that fills its store too."""

    def __init__(self, survey: Survey, allocator: Allocator) -> None:
        self.has_stopped = has_stopped_spilling(allocator)
        self.can_spill = keeper.stewards[allocator].spiller.is_on and not self.has_stopped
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


def has_stopped_spilling(allocator: Allocator) -> bool:
    spiller = keeper.stewards[allocator].spiller
    return spiller.is_on and spiller.fault is not None


def is_tiny(block: Block) -> bool:
    return block.value is not None and block.value.nbytes < LEAST_WORTH_SPILLING


def _is_movable(block: Block) -> bool:
    return block.value is not None and not block.value.is_pinned() and not is_tiny(block)


def is_shared(block: Block) -> bool:
    """Whether code outside Rushlight has been given its address."""
    has_arrays = hasattr(block.lease, "shared") if block.value is None else block.value.is_exposed
    return has_arrays or any(tensor.storage.fixed is not None for tensor in block.tensors)
