"""Which value to evict, and how: the one with the least cost / (bytes x time until it is needed).

This is Dynamic Tensor Rematerialization (Kirisame et al., 2021), with two changes. The next use is foretold, in place
of the time since the last. And the cost is that of a replay or of a spill, whichever is less.
"""

from __future__ import annotations

import heapq
import math
import operator
import weakref
from collections.abc import Collection, Container, Iterable
from typing import NamedTuple

from rushlight.memory.allocator import Allocator
from rushlight.memory.history import History
from rushlight.memory.itinerary import Itinerary
from rushlight.memory.spill.spiller import Spiller
from rushlight.memory.values import Recipe, Value

_MAX_WALK = 200  # Recipes to visit in each direction when a value is priced.
_TOLERANCE = 3  # A victim may be this much worse than the next in line was when last priced.
_DECAY = 0.98  # Old prices fade at each ranking, since neighbours may have come back.
_SECONDS_PER_RANK = 200e-6  # The work, for each value ranked, until the next ranking: 100 times what ranking takes.
_BACKWARD = 2  # Backward takes about this many times as long as forward.
_MOMENT = 100e-6  # Added to each time until a value is needed, which is then never 0.
# A missing neighbour that has an owner will be replayed anyway. This is the chance that it must be replayed again.
_AGAIN = 0.25

LARGE = 64 << 10  # Bytes. Smaller values are turned to last.
_size_of = operator.attrgetter("nbytes")


class Victim(NamedTuple):
    value: Value
    by_spill: bool
    time_until_needed: float


class Evictor:
    """Chooses victims on one device.

    Pricing every value for each eviction would cost more than the replays. So values are ranked only now and then,
    on their last known prices, and each is priced afresh when it reaches the front.
    """

    def __init__(self, history: History, itinerary: Itinerary, allocator: Allocator, spiller: Spiller) -> None:
        self._history, self._itinerary, self._allocator, self._spiller = history, itinerary, allocator, spiller
        self._queue: list[tuple[float, int, weakref.ref[Value]]] = []
        self._worst = math.inf  # Past this score, values that are newer than the ranking deserve a look.
        self._stale_after = -math.inf

    def forget_ranking(self) -> None:
        self._stale_after = -math.inf

    def best(self, spared: Container[Value]) -> Victim | None:
        """The best victim, if a good one is at hand. It stays at the front until it is evicted."""
        if self._itinerary.now + self._history.replayed > self._stale_after:
            self._rank(_worthwhile(self.candidates()))
        return self._front(spared, self._worst)

    def any(self, spared: Container[Value]) -> Victim | None:
        """The best victim, however bad. Small ones, and then those in `spared`, come last."""
        if victim := self.best(spared):
            return victim
        candidates = self.candidates()
        for values, avoided in (_worthwhile(candidates), spared), (candidates, spared), (candidates, ()):
            self._rank(values)
            if victim := self._front(avoided, math.inf):
                break
        return victim

    def candidates(self) -> dict[Value, None]:
        """The resident values that could go, unless they are pinned."""
        allocator = self._allocator
        found = {value: None for value in self._history.evictable if value.allocator is allocator}
        if self._spiller.is_on:
            for reference in list(allocator.values):
                value = reference()
                if value is not None and value.buffer is not None:
                    found[value] = None
                else:  # It enlists again with its next buffer.
                    allocator.values.pop(reference, None)
        return found

    def _rank(self, values: Iterable[Value]) -> None:
        history, queue, store = self._history, [], self._spiller.store
        rate = store.seconds_per_byte if store is not None and self._spiller.is_on else 0
        for place, value in enumerate(values):
            if value.recipe is not None and value in history.evictable:
                least = self._price_if_stranded(value) if history.stranded else 0
                price = value.price = max(value.price * _DECAY, value.recipe.cost, least)
                if price > value.nbytes * rate:  # Else spilling could not be cheaper.
                    price = min(price, self._spiller.cost(value))
            else:
                price = self._spiller.cost(value)
            if value.nbytes and price < math.inf:
                queue.append((price / (value.nbytes * self._time_until_needed(value)), place, weakref.ref(value)))
        queue.sort()
        self._queue, self._worst = queue, queue[len(queue) // 2][0] if queue else math.inf
        self._stale_after = self._itinerary.now + history.replayed + len(queue) * _SECONDS_PER_RANK

    def _front(self, spared: Container[Value], worst: float) -> Victim | None:
        queue = self._queue
        priced: dict[int, Victim] = {}
        while queue and queue[0][0] <= worst:
            _, place, reference = queue[0]
            value = reference()
            if value is None or value.buffer is None or value in spared or value.is_pinned():
                heapq.heappop(queue)
                continue
            if place in priced:
                return priced[place]
            price, by_spill = self._price(value)
            if price == math.inf:
                heapq.heappop(queue)
                continue
            victim = priced[place] = Victim(value, by_spill, self._time_until_needed(value))
            score = price / (value.nbytes * victim.time_until_needed)
            if len(queue) == 1 or score <= min(queue[1:3])[0] * _TOLERANCE:
                return victim
            heapq.heapreplace(queue, (score, place, reference))
        return None

    def _price(self, value: Value) -> tuple[float, bool]:
        """The cost of evicting `value`, and whether that is by spilling."""
        spill = self._spiller.cost(value)
        if value.recipe is not None and value in self._history.evictable:
            if value in self._history.stranded:
                price = self._price_if_stranded(value)
            elif (price := _upstream_cost(value.recipe, spill, self._spiller)) < spill:
                price += _AGAIN * _downstream_cost(value, (spill - price) / _AGAIN)
            value.price = price
            if price < spill:
                return price, False
        return (spill if self._spiller.can_take(value) else math.inf), True

    def _price_if_stranded(self, value: Value) -> float:
        """It is next needed when all else has gone, so stranded values share the cost of the whole graph."""
        history = self._history
        return history.cost / len(history.stranded) if value in history.stranded else 0

    def _time_until_needed(self, value: Value) -> float:
        itinerary = self._itinerary
        if itinerary.is_following and itinerary.now <= value.due < math.inf:
            return value.due - itinerary.now + _MOMENT
        if value in self._history.stranded:
            return self._history.cost + _MOMENT
        newest = next(reversed(value.readers), value.recipe)
        if newest is not None and newest.anchored:
            return _BACKWARD * self._distance_in_graph(value, newest) + _MOMENT
        value.used = min(value.used, itinerary.now)  # If no use has been seen, it is taken to be new.
        return itinerary.now - value.used + _MOMENT

    def _distance_in_graph(self, value: Value, newest: Recipe) -> float:
        """Backward retraces the forward pass, so what was used some time ago is next wanted as long after the turn."""
        history = self._history
        if history.cursor is None or newest.time > history.turn:
            return history.clock - newest.time
        for user in reversed(value.readers):
            if user.time <= history.cursor:
                return history.cursor - user.time
        if value.recipe is not None and value.recipe.time <= history.cursor:
            return history.cursor - value.recipe.time
        return history.cost + history.turn - newest.time  # This pass is done with it.


def _worthwhile(values: Collection[Value]) -> Collection[Value]:
    """Without the small ones, unless they add up. Each takes as long to choose as a large one, and frees little."""
    large = [value for value in values if value.nbytes >= LARGE]
    return large if 2 * sum(map(_size_of, large)) >= sum(map(_size_of, values)) else values


def drop(history: History, value: Value) -> bool:
    """Leave `value` to be replayed, unless it is pinned, as by a kernel that is reading it."""
    if value.buffer is None or value.recipe is None or value.is_pinned():
        return False
    if value.recipe.retiring and value.name is not None:
        history.strand(value)
    history.drop_bytes(value)
    value.allocator.evicted_bytes += value.nbytes
    return True


def _upstream_cost(recipe: Recipe, enough: float, spiller: Spiller) -> float:
    """The cost of running `recipe`, with all that is missing before it. Counting stops at `enough`."""
    recipes, seen, cost = [(recipe, 1.0)], {recipe}, 0.0
    for each, share in recipes:
        cost += share * each.cost
        if cost >= enough:
            return 2 * cost
        for value in each.inputs:
            if value.buffer is not None:
                continue
            if len(recipes) > _MAX_WALK:
                return 2 * cost
            if value.copy is not None:
                cost += _AGAIN * spiller.transfer_cost(value.nbytes)
            elif value.recipe is not None and value.recipe not in seen:
                seen.add(value.recipe)
                recipes.append((value.recipe, share if value.name is None else _AGAIN))
    return cost


def _downstream_cost(value: Value, enough: float) -> float:
    """The cost of the missing values that would be made from `value`, whose replay its eviction would lengthen."""
    values, seen, cost = [value], set(), 0.0
    for each in values:
        for reader in each.readers:
            if reader.anchored and reader not in seen:
                seen.add(reader)
                if cost >= enough or len(seen) > _MAX_WALK:
                    return 2 * cost
                price = reader.cost
                for output in reader.outputs:
                    if output.buffer is None and output.copy is None:
                        values.append(output)
                        cost, price = cost + price, 0
    return cost
