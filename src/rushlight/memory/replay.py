"""Bringing back values that are not resident."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from rushlight.backends.interface import Array
from rushlight.memory import errors
from rushlight.memory.history import History
from rushlight.memory.values import Recipe, Value

MAX_REPEATS = 50  # A backward pass, or one read outside any, may redo the graph's work this many times over.
_MAX_SEARCH = 64


class Replayer:
    def __init__(self, history: History, load: Callable[[Value], None]) -> None:
        self._history, self._load = history, load
        self.wanted: Counter[Value] = Counter()  # For each value, the scheduled replays that will read it.
        self._spent = self._graph_cost = 0.0

    def reset_allowance(self) -> None:
        self._spent = self._graph_cost = 0.0

    def restore(self, target: Value) -> Array:
        """Return the buffer of `target`, after replaying what is missing, oldest first and without recursion."""
        self._graph_cost = max(self._graph_cost, self._history.cost)
        stack: list[Recipe] = []
        # Inputs of the recipes that wait for another input. Holding them guarantees progress.
        pins: dict[Recipe, list[Array | None]] = {}
        try:
            while target.buffer is None:
                if target.copy is not None:
                    self._load(target)
                    continue
                if not stack:
                    self._schedule(target, stack)
                recipe = stack[-1]
                inputs = recipe.inputs
                if any(value.is_missing for value in recipe.outputs):
                    absent = next((value for value in inputs if value.buffer is None), None)
                    if absent is not None:  # It is spilled, or was evicted after it was scheduled.
                        pins[recipe] = [value.buffer for value in inputs]
                        if absent.copy is None:
                            self._schedule(absent, stack)
                        else:
                            self._load(absent)
                        continue
                    self._run(recipe, target)
                stack.pop()
                pins.pop(recipe, None)
                for value in inputs:
                    self.wanted[value] -= 1
                    if self.wanted[value] <= 0:
                        del self.wanted[value]
                        self._drop_if_spent(value)
            return target.buffer
        finally:
            pins.clear()
            leftovers, self.wanted = self.wanted, Counter()
            for value in leftovers:
                self._drop_if_spent(value)

    def _schedule(self, target: Value, stack: list[Recipe]) -> None:
        assert target.recipe is not None, "a missing value has no recipe"
        recipes, seen = [target.recipe], {target.recipe}
        for recipe in recipes:
            for value in recipe.inputs:
                self.wanted[value] += 1
                if value.is_missing and value.recipe not in seen:
                    assert value.recipe is not None, "a missing value has no recipe"
                    seen.add(value.recipe)
                    recipes.append(value.recipe)
        stack += sorted(recipes, key=lambda recipe: -recipe.time)

    def _run(self, recipe: Recipe, target: Value) -> None:
        allocator = recipe.outputs[0].allocator
        self._spent += recipe.cost
        if self._spent > MAX_REPEATS * self._graph_cost and self._history.is_short and allocator.budget is not None:
            evictable = sum(value.nbytes for value in self._history.evictable if value.allocator is allocator)
            unevictable = allocator.allocated - evictable
            raise errors.thrashing(allocator.device, allocator.budget, target.nbytes, unevictable, MAX_REPEATS)

        buffers = [value.buffer for value in recipe.inputs if value.buffer is not None]
        in_place = recipe.overwrites and self._is_last_use(recipe.inputs[0], recipe)
        if in_place:
            self._history.drop_bytes(recipe.inputs[0])
        made = recipe.remake(buffers, in_place)

        allocator.recomputed_operations += 1
        self._history.replayed += recipe.cost
        for value, buffer in zip(recipe.outputs, made, strict=False):  # No outputs are left if it retired meanwhile.
            allocator.recomputed_bytes += value.nbytes
            if allocator.journal is not None:
                allocator.note_restored(buffer, value.origin)
            if value.is_missing and (value.name is not None or value.kept or value in self.wanted):
                self._history.give_buffer(value, buffer)

    def _is_last_use(self, value: Value, recipe: Recipe) -> bool:
        return value.recipe is not None and not value.kept and self.wanted[value] <= recipe.inputs.count(value)

    def _drop_if_spent(self, value: Value) -> None:
        """Drop a value that has no owner, unless another replay will need it.

        Otherwise a running sum that no node saves would be replayed from its start for each value made from it.
        """
        if value.name is None and value.recipe is not None and not value.is_missing and not value.kept:
            if _leads_to_missing(value):
                value.kept = True
            else:
                self._history.drop_bytes(value)


def _leads_to_missing(value: Value) -> bool:
    """Whether a missing value that has an owner is made from `value`. After a long search, it is assumed so."""
    values, seen = [value], set()
    for each in values:
        for reader in each.readers:
            if reader.anchored and reader not in seen:
                seen.add(reader)
                missing = [output for output in reader.outputs if output.is_missing]
                if len(seen) > _MAX_SEARCH or any(output.name is not None for output in missing):
                    return True
                values += missing
    return False
