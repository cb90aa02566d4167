"""Which value to evict: the one with the least cost / (bytes x time until it is needed).

This is Dynamic Tensor Rematerialization (Kirisame et al., 2021), with the next use predicted from the order of the
forward pass in place of the time since the last use.
"""

from __future__ import annotations

import heapq
import weakref
from collections.abc import Container

from rushlight.memory.allocator import Allocator
from rushlight.memory.history import History
from rushlight.memory.values import Recipe, Value

_MAX_WALK = 200  # Recipes to visit in each direction when a value is priced.
_TOLERANCE = 1.6  # A victim may be this much worse than the next in line was when last priced.
_DECAY = 0.9  # Old prices fade at each ranking, since neighbours may have come back.


class Evictor:
    """Evicts from one device.

    Pricing every value for each eviction would cost more than the replays. So values are ranked only now and then,
    on their last known prices, and each is priced afresh when it reaches the front.
    """

    def __init__(self, history: History, allocator: Allocator) -> None:
        self._history, self._allocator = history, allocator
        self._queue: list[tuple[float, int, weakref.ref[Value]]] = []
        self._stale_after = -1

    def forget_ranking(self) -> None:
        self._stale_after = -1

    def evict_one(self, spared: Container[Value]) -> bool:
        """Evict the best victim, turning to those in `spared` last. Return False if there is none."""
        if self._history.changes <= self._stale_after and self._evict_from_queue(spared):
            return True
        self._rank()
        if self._evict_from_queue(spared):
            return True
        self._rank()
        return self._evict_from_queue(())

    def _rank(self) -> None:
        self._queue = []
        for place, value in enumerate(self._history.evictable):
            if value.allocator is self._allocator and value.nbytes and value.recipe is not None:
                value.price = max(value.price * _DECAY, value.recipe.cost, self._price_if_stranded(value))
                self._queue.append((self._score(value, value.recipe), place, weakref.ref(value)))
        heapq.heapify(self._queue)
        self._stale_after = self._history.changes + max(8, len(self._queue) // 8)

    def _evict_from_queue(self, spared: Container[Value]) -> bool:
        queue, priced = self._queue, set()
        while queue:
            _, place, reference = heapq.heappop(queue)
            value = reference()
            if value is None or value.recipe is None or value.buffer is None or value in spared:
                continue
            if place not in priced:
                priced.add(place)
                value.price = self._price_if_stranded(value) or _upstream_cost(value.recipe) + _downstream_cost(value)
                score = self._score(value, value.recipe)
                if queue and score > queue[0][0] * _TOLERANCE:
                    heapq.heappush(queue, (score, place, reference))
                    continue
            if evict(self._history, value):
                return True
        return False

    def _price_if_stranded(self, value: Value) -> float:
        """It is next needed when all else has gone, so stranded values share the cost of the whole graph."""
        history = self._history
        return history.cost / len(history.stranded) if value in history.stranded else 0

    def _score(self, value: Value, recipe: Recipe) -> float:
        return value.price / (value.nbytes * (1 + self._time_until_needed(value, recipe)))

    def _time_until_needed(self, value: Value, recipe: Recipe) -> int:
        """Backward retraces the forward pass, so what was used k steps ago is next wanted k steps after the turn."""
        history = self._history
        if value in history.stranded:
            return len(history.stranded)
        last_use = next(reversed(value.readers), recipe).time
        if history.cursor is None or last_use > history.turn:
            return history.clock - last_use
        for user in reversed(value.readers):
            if user.time <= history.cursor:
                return history.cursor - user.time
        if recipe.time <= history.cursor:
            return history.cursor - recipe.time
        return history.cursor + history.turn - last_use  # This pass is done with it; the graph was retained.


def evict(history: History, value: Value) -> bool:
    """Drop the buffer of `value`, unless something else holds it, such as a kernel that is reading it."""
    if value.buffer is None or value.recipe is None:
        return False
    elsewhere = weakref.ref(value.buffer)
    value.buffer = None
    value.buffer = elsewhere()
    if value.buffer is not None:
        return False
    history.evictable.pop(value, None)
    value.allocator.evicted_bytes += value.nbytes
    if value.recipe.retiring and value.name is not None:
        history.strand(value)
    return True


def _upstream_cost(recipe: Recipe) -> float:
    """The cost of running `recipe` now, with all that is missing before it."""
    recipes, seen, cost = [recipe], {recipe}, 0.0
    for each in recipes:
        cost += each.cost
        if len(recipes) > _MAX_WALK:
            return 2 * cost
        for value in each.inputs:
            if value.buffer is None and value.recipe is not None and value.recipe not in seen:
                seen.add(value.recipe)
                recipes.append(value.recipe)
    return cost


def _downstream_cost(value: Value) -> float:
    """The cost of the missing values that would be made from `value`, whose replay its eviction would lengthen."""
    values, seen, cost = [value], set(), 0.0
    for each in values:
        for reader in each.readers:
            if reader.anchored and reader not in seen:
                seen.add(reader)
                if len(seen) > _MAX_WALK:
                    return 2 * cost
                missing = [output for output in reader.outputs if output.buffer is None]
                if missing:
                    cost += reader.cost
                    values += missing
    return cost
