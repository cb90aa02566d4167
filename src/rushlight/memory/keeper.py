"""The one door through which the engine reads, writes and records values."""

from __future__ import annotations

import contextlib
import gc
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

from rushlight.backends.cpu.backend import cpu
from rushlight.backends.interface import Array, Backend
from rushlight.backends.meta import MetaBackend
from rushlight.memory import errors
from rushlight.memory.allocator import Allocator
from rushlight.memory.eviction import Evictor, evict
from rushlight.memory.history import History
from rushlight.memory.replay import Replayer
from rushlight.memory.values import Anchor, Name, Owner, Recipe, Remake, Value

_BULKY = 1 / 256  # Of the budget.


class Region:
    """The inside of a checkpoint."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.recipes: list[Recipe] = []
        self.results: list[Owner] = []  # What stays resident on leaving.


class _Regions(threading.local):
    innermost: Region | None = None


class Keeper:
    """Holds each device to its budget.

    `lock` guards every allocator and the history, and callers hold it unless a method says that it takes it. First
    runs of kernels happen outside it. To *pin* a value is to hold its buffer: eviction passes over those.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.history = History()
        self.allocators: dict[str, Allocator] = {}
        self.checkpoints = 0  # Open, in all threads. Zero spares each operation a closer look.
        self._evictors: dict[Allocator, Evictor] = {}
        self._replayer = Replayer(self.history)
        self._regions = _Regions()
        self._backward_passes = 0

    def add_device(self, name: str, backend: Backend) -> Allocator:
        allocator = Allocator(name, backend, self.make_room)
        self._evictors[allocator] = Evictor(self.history, allocator)
        self.allocators = self.allocators | {name: allocator}  # Other threads may be looping over the old one.
        return allocator

    def set_budget(self, allocator: Allocator, budget: int | None, automatic: bool) -> None:
        allocator.set_limits(budget, allocator.ceiling)
        allocator.automatic, allocator.records = automatic, budget is not None and not automatic
        allocator.drop_scratch()
        if automatic:
            allocator.measure_automatic_budget()
        self.make_room(allocator, 0)
        allocator.trim()

    def make_room(self, allocator: Allocator, size: int) -> None:
        """Free memory until `size` more bytes fit in the allocator's limit, or raise OutOfMemoryError."""
        self.history.catch_up()
        evictor, searched = self._evictors[allocator], False
        while not allocator.fits(size):
            assert allocator.limit is not None
            if evictor.evict_one(self._replayer.wanted):
                self.history.bulky = allocator.limit * _BULKY
                continue
            if searched:
                if allocator.ceiling is not None and allocator.allocated + size > allocator.ceiling:
                    raise errors.full(allocator.device, allocator.ceiling, size, allocator.allocated)
                raise errors.over_budget(allocator.device, allocator.limit, size, allocator.allocated)
            searched = True
            self._free_forgotten_memory(allocator)

    def _free_forgotten_memory(self, allocator: Allocator) -> None:
        allocator.drop_scratch()
        gc.collect()
        self.history.catch_up()
        for constant in list(self.history.held):
            self.history.shed(constant)
        if allocator.automatic:
            allocator.measure_automatic_budget()

    def safe_point(self) -> None:
        """Act on what has died. Then, outside backward, restore stranded values so that their recipes can go."""
        history = self.history
        history.catch_up()
        if not history.unsettled or self._backward_passes:
            return
        history.unsettled = False
        if not history.stranded:
            history.bulky = math.inf
            return
        stranded = list(history.stranded)
        missing = sum(value.nbytes for value in stranded if value.buffer is None)
        # They can never be evicted again. So if they would crowd the program, they keep their recipes.
        if all(value.allocator.fits(2 * missing) for value in stranded):
            with errors.tolerated:
                pins = self.pin(stranded)
                history.bulky = math.inf
                history.retire([value.recipe for value in stranded if value.recipe is not None])
                del pins
            history.unsettled = False

    def pin(self, values: Sequence[Value]) -> list[Array]:
        """Return the buffers of `values`, restoring those that are missing."""
        if not self._backward_passes:
            self._replayer.reset_allowance()
        buffers = [value.buffer for value in values]
        for index, value in enumerate(values):
            if buffers[index] is None:
                buffers[index] = self._replayer.restore(value)
        return buffers  # type: ignore[return-value]

    def before_write(self, owner: Owner) -> None:
        """Give `owner`, whose buffer the caller has pinned, a new value that takes over that buffer."""
        old, history = owner.value, self.history
        if old.name is None:
            return
        buffer = old.buffer
        assert buffer is not None
        copy = self._rescue(old, buffer) if old.recipe is None else None
        if old.name is not None:
            owner.value = Value(buffer, old.allocator, old.origin)
            history.drop_buffer(old)
            old.buffer, old.kept = copy, False
            history.disown(old)

    def _rescue(self, constant: Value, buffer: Array) -> Array | None:
        """Free the readers of `constant` from its buffer: retire them, or if that costs more, return a copy."""
        history = self.history
        history.retire([reader for reader in constant.readers if not reader.anchored])
        frontier = history.frontier(constant) if constant.readers else None
        if frontier is not None:
            pins = self.pin([value for value in frontier if value.name is not None])
            history.retire(constant.readers)
            del pins
        if not constant.readers:
            return None
        copy = constant.allocator.allocate(constant.nbytes, constant.origin)
        copy[:] = buffer
        return copy

    def dying_bytes(self) -> int:
        """What has died since the books were last brought up to date. Needs no lock."""
        owned = sum(death.value.nbytes for death in self.history.deaths[:] if isinstance(death, Name))
        return owned + sum(allocator.dying_bytes() for allocator in self.allocators.values())

    def is_recording(self, allocator: Allocator) -> bool:
        return allocator.records or (self.checkpoints > 0 and self._regions.innermost is not None)

    def record(
        self,
        remake: Remake,
        cost: float,
        inputs: Sequence[Owner],
        outputs: Sequence[Owner],
        node: object | None,
        overwrites: bool = False,
    ) -> Anchor | None:
        """Record how `outputs` are about to be made. If `overwrites`, the one output is also the first input."""
        recipe = self.history.start_recipe(remake, cost, inputs, node, overwrites)
        if overwrites:
            self.before_write(outputs[0])
        if recipe is None:
            return None
        region = self._regions.innermost
        if region is not None:
            region.recipes.append(recipe)
            for value in recipe.inputs:
                if value.recipe is not None and value.recipe.time <= region.start and value.buffer is not None:
                    value.kept = True
        return self.history.finish_recipe(recipe, outputs, node)

    @contextlib.contextmanager
    def checkpoint(self) -> Iterator[Region]:
        """Record recipes in this thread, and on leaving evict what they made. Takes the lock."""
        outer = self._regions.innermost
        with self.lock:
            region = self._regions.innermost = Region(self.history.clock)
            self.checkpoints += 1
        try:
            yield region
        finally:
            with self.lock:
                self._regions.innermost = outer
                self.checkpoints -= 1
        with self.lock:
            self.history.catch_up()
            results = {owner.value for owner in region.results}
            for value in _evictable_outputs(region.recipes):
                if value not in results:
                    value.transient = True
                    evict(self.history, value)
            if outer is not None:
                outer.recipes += region.recipes

    def run_backward(self, work: Callable[[], None]) -> None:
        """`work` moves `history.cursor` from node to node. Takes the lock."""
        history = self.history
        with self.lock:
            outer = history.cursor, history.turn
            history.cursor = history.turn = history.clock
            self._backward_passes += 1
            self._begin_phase()
        try:
            work()
        finally:
            with self.lock:
                self._backward_passes -= 1
                history.cursor, history.turn = outer if self._backward_passes else (None, 0)
                history.unsettled = True
                self._begin_phase()

    def leave_node(self, anchor: Anchor, retained: bool) -> None:
        """Backward has passed the node of `anchor`. Takes the lock."""
        with self.lock:
            self.history.catch_up()
            if not retained:
                self.history.release(anchor)
                return
            for value in _evictable_outputs(anchor.recipes):
                if value.transient:
                    evict(self.history, value)

    def _begin_phase(self) -> None:
        self._replayer.reset_allowance()
        for evictor in self._evictors.values():
            evictor.forget_ranking()


def _evictable_outputs(recipes: Iterable[Recipe]) -> list[Value]:
    return [value for recipe in recipes if recipe.anchored and not recipe.retiring for value in recipe.outputs]


keeper = Keeper()
keeper.add_device("cpu", cpu)
keeper.add_device("meta", MetaBackend())
# A child must not inherit books that another thread was halfway through.
os.register_at_fork(before=keeper.lock.acquire, after_in_parent=keeper.lock.release, after_in_child=keeper.lock.release)
