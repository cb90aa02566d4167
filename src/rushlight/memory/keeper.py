"""The one door through which the engine reads, writes and records values."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

from rushlight.backends.cpu.backend import cpu
from rushlight.backends.interface import Array, Backend
from rushlight.backends.meta import MetaBackend
from rushlight.memory import errors
from rushlight.memory.allocator import Allocator
from rushlight.memory.eviction import drop
from rushlight.memory.history import History
from rushlight.memory.itinerary import Itinerary
from rushlight.memory.repair import repair
from rushlight.memory.replay import Replayer
from rushlight.memory.spill.files import FileStore
from rushlight.memory.spill.spiller import Spiller
from rushlight.memory.spill.store import Store
from rushlight.memory.steward import Steward
from rushlight.memory.values import Anchor, Name, Owner, Recipe, Remake, Value

Method = TypeVar("Method", bound=Callable[..., Any])


def _may_tear(method: Method) -> Method:
    """If an exception cuts `method` short, have the history repaired before its next use."""

    @functools.wraps(method)
    def watched(keeper: Keeper, *arguments: Any) -> Any:
        try:
            return method(keeper, *arguments)
        except (errors.OutOfMemoryError, errors.UnreadableError):
            raise  # It comes from an allocation or a read, between updates.
        except BaseException:
            keeper.history.is_torn = keeper.history.unsettled = True
            raise

    return cast(Method, watched)


class Region:
    """The inside of a checkpoint."""

    def __init__(self, start: float) -> None:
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
        self.history, self.itinerary = History(), Itinerary()
        self.allocators: dict[str, Allocator] = {}
        self.checkpoints: set[Region] = set()  # Open, in all threads. With none, an operation looks no closer.
        self.stewards: dict[Allocator, Steward] = {}
        self._replayer = Replayer(self.history, lambda value: self._spiller_of(value).load(value))
        self._regions = _Regions()
        self._backward_passes: dict[object, None] = {}

    def add_device(self, name: str, backend: Backend, store: Store | None = None) -> Allocator:
        allocator = Allocator(name, backend, self.make_room)
        self.stewards = self.stewards | {allocator: Steward(self.history, self.itinerary, allocator, store)}
        self.allocators = self.allocators | {name: allocator}  # Other threads may be looping over the old one.
        return allocator

    def set_budget(self, allocator: Allocator, budget: int | None, automatic: bool) -> None:
        spiller = self.stewards[allocator].spiller
        spiller.settle()
        spiller.fault = None
        allocator.set_limits(budget, allocator.ceiling)
        allocator.automatic, allocator.is_busy = automatic, False
        self.itinerary.wake()
        # What is made while an automatic budget is far away gets no recipe, and can only be spilled.
        allocator.records = budget is not None and not (automatic and spiller.is_on)
        allocator.drop_scratch()
        if automatic:
            allocator.measure_automatic_budget()
        self.make_room(allocator, 0)
        allocator.trim()

    @_may_tear
    def make_room(self, allocator: Allocator, size: int) -> None:
        """Free memory until `size` more bytes fit in the allocator's limit, or raise OutOfMemoryError."""
        self.catch_up()
        self.stewards[allocator].make_room(size, self._replayer.wanted)

    def visit(self, allocator: Allocator, operation: object, cost: float, values: Sequence[Value]) -> None:
        """An operation has all its memory, and is about to run. Only busy devices report this."""
        self.itinerary.visit(operation, cost, values, bool(self._backward_passes or self.history.anchors))
        if self.itinerary.is_following and (steward := self.stewards[allocator]).spiller.expects_any:
            steward.prefetch()

    def catch_up(self) -> None:
        """Act on what has died."""
        history = self.history
        if history.is_torn:
            repair(history)
        try:
            history.catch_up()
        except BaseException:
            history.is_torn = history.unsettled = True
            raise

    def safe_point(self) -> None:
        """`catch_up`. Then, outside backward, restore stranded values so that their recipes can go."""
        history = self.history
        self.catch_up()
        if history.unsettled and not self._backward_passes:
            history.unsettled = False
            if history.stranded:
                self._restore_stranded()
            else:
                history.bulky = math.inf

    @_may_tear
    def _restore_stranded(self) -> None:
        history = self.history
        stranded = list(history.stranded)
        missing = sum(value.nbytes for value in stranded if value.is_missing)
        # They can never be replayed again. So if they would crowd the program, they keep their recipes.
        if all(value.allocator.fits(2 * missing) for value in stranded):
            with errors.tolerated, contextlib.suppress(errors.UnreadableError):  # Only its own use should fail.
                pins = self._pin_unless_spilled(stranded)
                history.bulky = math.inf
                history.retire([value.recipe for value in stranded if value.recipe is not None])
                del pins
            history.unsettled = False

    def pin(self, values: Sequence[Value]) -> list[Array]:
        """Return the buffers of `values`, restoring those that are not resident."""
        if not self._backward_passes:
            self._replayer.reset_allowance()
        if len(values) > 1 and any(value.is_missing and self._spiller_of(value).is_on for value in values):
            with errors.tolerated:
                return self._pin_in_turn(values)
            self._replay_one_by_one(values)
        return self._pin_in_turn(values)

    def _replay_one_by_one(self, values: Sequence[Value]) -> None:
        """A replay has found no room beside the other values. So they wait in the store meanwhile."""
        for missing in values:
            if missing.is_missing:
                for value in values:
                    if self._spiller_of(value).can_take(value):
                        self._spiller_of(value).spill(value)
                self._restore(missing)

    def _spiller_of(self, value: Value) -> Spiller:
        return self.stewards[value.allocator].spiller

    def _pin_in_turn(self, values: Sequence[Value]) -> list[Array]:
        buffers = [value.buffer for value in values]
        for index, value in enumerate(values):
            if buffers[index] is None:
                buffers[index] = self._restore(value)
        return buffers  # type: ignore[return-value]

    @_may_tear
    def _restore(self, value: Value) -> Array:
        return self._replayer.restore(value)

    def _pin_unless_spilled(self, values: Sequence[Value]) -> list[Array]:
        return self.pin([value for value in values if value.buffer is not None or value.copy is None])

    def before_write(self, owner: Owner) -> None:
        """Give `owner`, whose buffer the caller has pinned, a new value that takes over that buffer."""
        if owner.value.name is None:
            owner.value.copy = None
        else:
            self._succeed(owner)

    @_may_tear
    def _succeed(self, owner: Owner) -> None:
        old, history = owner.value, self.history
        buffer = old.buffer
        assert buffer is not None
        rescued = self._rescue(old, buffer) if old.recipe is None else None
        if old.name is None:
            old.copy = None
            return
        new = Value(buffer, old.allocator, old.origin)
        new.used, new.due, new.stop, new.place, new.haunts = old.used, old.due, old.stop, old.place, old.haunts
        history.evictable.pop(old, None)
        owner.value, old.buffer, old.kept = new, rescued, False
        history.disown(old)

    def _rescue(self, constant: Value, buffer: Array) -> Array | None:
        """Free the readers of `constant` from its buffer: retire them, or if that costs more, return a copy.

        One that has been spilled has its copy already.
        """
        history = self.history
        history.retire([reader for reader in constant.readers if not reader.anchored])
        frontier = history.frontier(constant) if constant.readers else None
        if frontier is not None:
            pins = self._pin_unless_spilled([value for value in frontier if value.name is not None])
            history.retire(constant.readers)
            del pins
        if not constant.readers or constant.copy is not None:
            return None
        copy = constant.allocator.allocate(constant.nbytes, constant.origin)
        copy[:] = buffer
        return copy

    def dying_bytes(self) -> int:
        """What has died since the books were last brought up to date. Needs no lock."""
        owned = sum(death.value.nbytes for death in self.history.deaths[:] if isinstance(death, Name))
        return owned + sum(allocator.dying_bytes() for allocator in self.allocators.values())

    def is_in_checkpoint(self) -> bool:
        return self._regions.innermost is not None

    def is_recording(self, allocator: Allocator) -> bool:
        return allocator.records or self.is_in_checkpoint()

    @_may_tear
    def record(
        self,
        remake: Remake,
        cost: float,
        inputs: Sequence[Owner],
        outputs: Sequence[Owner],
        node: object | None,
        overwrites: bool,
    ) -> Anchor | None:
        """Record how `outputs` are about to be made. If `overwrites`, the one output is also the first input."""
        recipe = self.history.start_recipe(remake, cost, inputs, node, overwrites)
        if overwrites:
            self.before_write(outputs[0])  # With a recipe begun, the old value has one too, so this allocates nothing.
        if recipe is None:
            return None
        region = self._regions.innermost
        if region is not None:
            region.recipes.append(recipe)
            for value in recipe.inputs:
                if value.recipe is not None and value.recipe.time <= region.start and value.buffer is not None:
                    value.kept = True
        return self.history.finish_recipe(recipe, outputs, node)

    @_may_tear
    def adopt(self, values: Sequence[Value], node: object) -> Anchor:
        """Anchor the loose recipes of `values` to `node`, which has no recipe of its own."""
        self.catch_up()
        return self.history.adopt(values, node)

    @contextlib.contextmanager
    def checkpoint(self) -> Iterator[Region]:
        """Record recipes in this thread, and on leaving evict what they made. Takes the lock."""
        outer, region = self._regions.innermost, Region(self.history.clock)
        try:
            self._regions.innermost = region
            self.checkpoints.add(region)
            yield region
        finally:
            self._regions.innermost = outer
            self.checkpoints.discard(region)
        with self.lock:
            self.catch_up()
            results = {owner.value for owner in region.results}
            self.leave_to_replay([value for value in _evictable_outputs(region.recipes) if value not in results])
            if outer is not None:
                outer.recipes += region.recipes

    def leave_to_replay(self, values: Iterable[Value]) -> None:
        """Evict those that a node can replay, now and after each backward pass that keeps the graph."""
        for value in values:
            if value.recipe is not None and value.recipe.anchored and not value.recipe.retiring:
                value.transient = True
                drop(self.history, value)

    def run_backward(self, work: Callable[[], None]) -> None:
        """`work` moves `history.cursor` from node to node. Takes the lock."""
        history = self.history
        outer, this_pass = (history.cursor, history.turn), object()
        try:
            with self.lock:
                history.cursor = history.turn = history.clock
                self._backward_passes[this_pass] = None
                self._begin_phase()
            work()
        finally:
            self._backward_passes.pop(this_pass, None)  # Before the wait for the lock, which can be interrupted.
            with self.lock:
                history.cursor, history.turn = outer if self._backward_passes else (None, 0.0)
                history.unsettled = True
                self._begin_phase()

    @_may_tear
    def leave_node(self, anchor: Anchor, retained: bool) -> None:
        """Backward has passed the node of `anchor`."""
        self.catch_up()
        if not retained:
            self.history.release(anchor)
            return
        for value in _evictable_outputs(anchor.recipes):
            if value.transient:
                drop(self.history, value)

    def _begin_phase(self) -> None:
        if not (self.itinerary.now or self.history.clock):  # No budget has come into sight, and no checkpoint.
            return
        self._replayer.reset_allowance()
        self.itinerary.turn(ends_lap=not self._backward_passes)
        for allocator, steward in self.stewards.items():
            if allocator.limit is not None:
                steward.evictor.forget_ranking()
                steward.spiller.fault = None  # The disk may have room again.

    def _before_fork(self) -> None:
        """A child must not inherit books that another thread was halfway through, nor a transfer."""
        self.lock.acquire()
        for steward in self.stewards.values():
            steward.spiller.start_afresh()


def _evictable_outputs(recipes: Iterable[Recipe]) -> list[Value]:
    return [value for recipe in recipes if recipe.anchored and not recipe.retiring for value in recipe.outputs]


keeper = Keeper()
_files = FileStore()
keeper.add_device("cpu", cpu, _files)
keeper.add_device("meta", MetaBackend())
_files.watch_forks()  # What is registered first runs nearest to the fork, and so under the lock.
os.register_at_fork(before=keeper._before_fork, after_in_parent=keeper.lock.release, after_in_child=keeper.lock.release)
