"""The graph of values and recipes: what is recorded, and when it is forgotten. Nothing here allocates."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from rushlight.backends.interface import Array
from rushlight.memory.values import Anchor, Name, Owner, Recipe, Remake, Value

MAX_LOOSE_DEPTH = 32
_MAX_FRONTIER_WALK = 1000


class History:
    def __init__(self) -> None:
        self.clock = 0.0  # Adds up the costs of all recipes so far.
        self.cursor: float | None = None  # During backward, the time of the node that is running.
        self.turn = 0.0  # The time at which that backward pass began.
        self.cost = 0.0  # Of all anchored recipes.
        self.replayed = 0.0  # Adds up the costs of all replays.

        # These are sets. Dicts keep their order, so that runs repeat.
        self.recipes: dict[Recipe, None] = {}
        self.evictable: dict[Value, None] = {}  # Resident, with an anchored recipe.
        self.stranded: dict[Value, None] = {}  # Owned, and so in the way of a retiring recipe.
        self.held: dict[Value, None] = {}  # Constants that only recipes keep alive.
        self.unsettled = False  # Whether `stranded` deserves another look.
        # While memory is short, owned values of this size are stranded even if resident, and so stay evictable.
        self.bulky = math.inf

        # Owners and nodes can die at any moment, in any thread. All that happens then is a list's `append`.
        self.deaths: list[Name | Anchor] = []
        self._on_death = self.deaths.append
        self.anchors: dict[Anchor, None] = {}
        self.is_torn = False  # An update has been cut short, and `repair` must come before any other.

    @property
    def is_short(self) -> bool:
        """Whether a budget has forced an eviction since the last backward pass ended."""
        return self.bulky < math.inf

    def start_recipe(
        self, remake: Remake, cost: float, inputs: Sequence[Owner], node: object | None, overwrites: bool
    ) -> Recipe | None:
        """Begin a recipe that reads the present values of `inputs`, unless it would be of no use."""
        values = [owner.value for owner in inputs]
        if overwrites and values[0].recipe is None:
            return None  # It would need a copy of the old value, which is as large as the new one.
        self.clock += cost
        recipe = Recipe(remake, cost, values, self.clock, overwrites)
        if node is None:
            for value in values:
                source = value.recipe
                if source is not None and not source.anchored and source.depth >= recipe.depth:
                    recipe.depth = source.depth + 1
            if recipe.depth > MAX_LOOSE_DEPTH:
                return None
        self.recipes[recipe] = None
        for owner in inputs:
            if owner.value.name is None:
                self._watch(owner)
            owner.value.readers[recipe] = None
        return recipe

    def finish_recipe(self, recipe: Recipe, outputs: Sequence[Owner], node: object | None) -> Anchor | None:
        for owner in outputs:
            recipe.outputs.append(owner.value)
            self._watch(owner)
            owner.value.recipe = recipe
        recipe.is_whole = True
        return None if node is None else self._anchor([recipe], node)

    def adopt(self, values: Iterable[Value], node: object) -> Anchor:
        recipes = dict.fromkeys(value.recipe for value in values)
        return self._anchor([recipe for recipe in recipes if recipe is not None and not recipe.anchored], node)

    def _anchor(self, recipes: list[Recipe], node: object) -> Anchor:
        anchor = Anchor(node, self._on_death)
        anchor.recipes, anchor.time = recipes, self.clock
        self.anchors[anchor] = None
        for recipe in recipes:
            recipe.anchored = True
        for reached in anchor.recipes:  # The list grows as loose sources are adopted.
            self.cost += reached.cost
            for value in reached.outputs:
                if value.buffer is not None:
                    self.evictable[value] = None
            for value in reached.inputs:
                source = value.recipe
                if source is not None and not source.anchored:
                    source.anchored = True
                    anchor.recipes.append(source)
        return anchor

    def release(self, anchor: Anchor) -> None:
        """The node has run its backward step for the last time, or has died."""
        self.retire(anchor.recipes)
        anchor.recipes = []
        self.anchors.pop(anchor, None)

    def catch_up(self) -> None:
        while self.deaths:
            batch = self.deaths[:]
            # Owners first, so that a value which died with its node is not taken for stranded.
            for death in batch:
                if isinstance(death, Name) and death.value.name is death:
                    self.disown(death.value)
            for death in batch:
                if isinstance(death, Anchor):
                    self.release(death)
            del self.deaths[: len(batch)]  # Only now: after Ctrl-C, handling them again does no harm.

    def disown(self, value: Value) -> None:
        """No owner points at `value` any more."""
        recipe = value.recipe
        if recipe is None:
            self.held[value] = None
            value.name = None
            self.shed(value)
            return
        if not (value.kept and value.readers):
            self.drop_bytes(value)
        value.name = None
        if recipe.retiring:
            self.stranded.pop(value, None)
            self.unsettled |= bool(self.stranded)
        if recipe.retiring or recipe.is_unused():
            self.retire([recipe])

    def drop_bytes(self, value: Value) -> None:
        self.evictable.pop(value, None)
        value.buffer = value.copy = None

    def give_buffer(self, value: Value, buffer: Array) -> None:
        if value.nbytes >= value.allocator.least_listed:
            value.enlist()
        value.buffer = buffer
        if value.recipe is not None and value.recipe.anchored:
            self.evictable[value] = None

    def shed(self, constant: Value) -> None:
        """Let go of a constant that has no owner, unless it spares more memory than it takes."""
        frontier = self.frontier(constant)
        if frontier is not None and not any(value.is_missing for value in frontier):
            self.retire(constant.readers)
        else:
            self.retire([reader for reader in constant.readers if not reader.anchored])
        self.tidy(constant)

    def frontier(self, constant: Value) -> list[Value] | None:
        """The values that would become constants if `constant` went; None if they would outweigh it."""
        found: dict[Value, None] = {}
        recipes = [reader for reader in constant.readers if reader.anchored]
        seen, room = set(recipes), constant.nbytes
        for recipe in recipes:
            for value in recipe.outputs:
                if value.name is not None or not value.is_missing:
                    found[value] = None
                    room -= value.nbytes
                else:
                    further = [reader for reader in value.readers if reader.anchored and reader not in seen]
                    seen.update(further)
                    recipes += further
            if room < 0 or len(recipes) > _MAX_FRONTIER_WALK:
                return None
        return list(found)

    def retire(self, recipes: Iterable[Recipe]) -> None:
        """Forget these recipes, each as soon as that loses nothing.

        Readers go before what they read. So if a missing value still has an owner, all the recipes that lead to it
        stay, and hold nothing but the constants from which they started.
        """
        pending = dict.fromkeys(recipes)
        for recipe in pending:
            recipe.retiring = True
        while pending:
            batch, pending = pending, {}
            for recipe in batch:
                if recipe.outputs and not self._is_needed(recipe, pending):
                    self.forget(recipe, pending)

    def strand(self, value: Value) -> None:
        if value not in self.stranded:
            self.stranded[value] = None
            self.unsettled = True

    def _is_needed(self, recipe: Recipe, pending: dict[Recipe, None]) -> bool:
        needed = False
        for value in recipe.outputs:
            is_missing = value.buffer is None and value.copy is None
            if value.name is not None and (is_missing or (recipe.anchored and value.nbytes >= self.bulky)):
                self.strand(value)
                needed = True
            if not is_missing:
                needed = needed or any(reader.retiring for reader in value.readers)
                continue
            for reader in value.readers:
                needed = True
                if not reader.retiring:
                    reader.retiring = True
                    pending[reader] = None
        return needed

    def forget(self, recipe: Recipe, pending: dict[Recipe, None]) -> None:
        outputs, inputs, recipe.is_whole = recipe.outputs, recipe.inputs, False
        for value in outputs:
            self.evictable.pop(value, None)
            self.stranded.pop(value, None)
            value.recipe = None
            if value.name is None and value.readers:
                self.held[value] = None
            self.tidy(value)
        for value in inputs:
            value.readers.pop(recipe, None)
            self.tidy(value)
            source = value.recipe
            if source is not None and (source.retiring or source.is_unused()):
                source.retiring = True
                pending[source] = None
        recipe.outputs, recipe.inputs = [], []
        if recipe.anchored:
            self.cost -= recipe.cost
        del self.recipes[recipe]

    def tidy(self, value: Value) -> None:
        """Free or stop tracking a value that may have lost its last reader."""
        if not value.readers:
            value.kept = False
            if value.recipe is None:
                self.held.pop(value, None)  # If it has no owner either, it dies now.
                value.name = None
            elif value.name is None:
                self.drop_bytes(value)

    def _watch(self, owner: Owner) -> None:
        name = Name(owner, self._on_death)
        name.value = owner.value
        owner.value.name = name
