"""Values, and the recipes that can make them again."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from math import inf
from sys import getrefcount
from typing import TYPE_CHECKING, Protocol, TypeAlias

from rushlight.backends.interface import Array
from rushlight.memory.allocator import Allocator
from rushlight.memory.origin import Origin

if TYPE_CHECKING:
    from rushlight.memory.itinerary import Stop
    from rushlight.memory.spill.spiller import Copy

# Takes the buffers of the inputs, and whether it may write over the first. Returns the buffers of the outputs.
Remake: TypeAlias = Callable[[list[Array], bool], list[Array]]


class Value:
    """Bytes that never change. A value is *resident* if it has a buffer, and a *constant* if it has no recipe.

    Without a buffer it is *spilled* if it has a copy, and else *missing*.

    It is *tracked* while it has a recipe or a reader. An untracked value is known to its owner alone, who may
    therefore write to its buffer without making a new value, once it has dropped any copy.

    The invariant: a value that has an owner or a reader is missing only if it has a recipe.
    """

    __slots__ = (
        "__weakref__",
        "allocator",
        "buffer",
        "copy",
        "due",
        "exposure",
        "haunts",
        "kept",
        "name",
        "nbytes",
        "origin",
        "place",
        "price",
        "readers",
        "recipe",
        "stop",
        "transient",
        "used",
    )

    def __init__(self, buffer: Array, allocator: Allocator, origin: Origin) -> None:
        self.buffer: Array | None = buffer
        self.copy: Copy | None = None
        self.nbytes = nbytes = len(buffer)
        self.allocator = allocator
        self.origin = origin  # Of its memory: a write in place hands this on.
        self.recipe: Recipe | None = None
        self.readers: dict[Recipe, None] = {}  # A set, oldest first.
        self.name: Name | None = None  # Set while the value is tracked and an owner points at it.
        self.kept = False  # Stays resident for its readers even with no owner, as a checkpoint's input does.
        self.transient = False  # Made inside a checkpoint, so evicted again after each backward pass.
        self.price = 0.0  # The cost of evicting it, when that was last worked out.
        self.exposure: weakref.ref[Array] | None = None  # The array through which others can write to the buffer.

        # The itinerary's: the times of its last and next use, the stop of the last, and its stops by operation.
        self.used = self.due = inf
        self.stop: Stop | None = None
        self.place = 0  # Among the values of that stop.
        self.haunts: dict[object, Stop] | None = None
        if nbytes >= allocator.least_listed:
            self.enlist()

    def enlist(self) -> None:
        """Become a candidate for spilling."""
        listed = self.allocator.values
        listed.setdefault(weakref.ref(self, listed.pop))

    def is_pinned(self) -> bool:
        """Whether anything else, even another process, holds the buffer."""
        # Reading an attribute adds one reference in every Python.
        return getrefcount(self.buffer) > 2 or (self.exposure is not None and self.is_exposed)

    @property
    def is_missing(self) -> bool:
        return self.buffer is None and self.copy is None

    @property
    def is_exposed(self) -> bool:
        return self.exposure is not None and self.exposure() is not None


class Owner(Protocol):
    """A storage, to this room."""

    value: Value


class Name(weakref.ref[Owner]):
    """Reports the death of a tracked value's owner."""

    __slots__ = ("value",)
    value: Value


class Recipe:
    """How to make some values from others.

    A recipe starts *loose*: it keeps no buffer alive, and its outputs are not evicted. Once a graph node reaches it,
    it is *anchored*, and the reverse holds. When that node is done with it, it is *retiring*, and goes as soon as
    nothing depends on it.
    """

    __slots__ = (
        "anchored",
        "cost",
        "depth",
        "inputs",
        "is_whole",
        "outputs",
        "overwrites",
        "remake",
        "retiring",
        "time",
    )

    def __init__(self, remake: Remake, cost: float, inputs: list[Value], time: float, overwrites: bool) -> None:
        self.remake, self.cost, self.inputs, self.time = remake, cost, inputs, time
        self.overwrites = overwrites  # The output is the first input, with a write applied.
        self.outputs: list[Value] = []  # Empty again once the recipe has gone.
        self.is_whole = False  # It is neither being recorded nor being forgotten.
        self.anchored = self.retiring = False
        self.depth = 1  # The length of the longest chain of loose recipes that ends here.

    def is_unused(self) -> bool:
        return not self.anchored and all(value.name is None and not value.readers for value in self.outputs)


class Anchor(weakref.ref[object]):
    """A graph node's hold on its own recipe, and on the loose ones that it was first to reach."""

    __slots__ = ("recipes", "time")
    __eq__, __hash__ = object.__eq__, object.__hash__  # Not the node's.
    recipes: list[Recipe]
    time: float
