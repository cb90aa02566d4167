"""Learning the step: when each value will next be needed, from what followed the same operation last time round.

Operations are *stops* on a route, each linked to the one that came after it. A stop remembers, for each of its
operands and results, how long it was until that value was used again. While the program follows the links, those gaps
foretell. When it leaves them, nothing is foretold, and new stops are laid until an operation meets a weight that it
has met before, which leads back to the route. So a loop needs no marking, and any program may stop repeating.

A forecast decides only what is evicted and prefetched, never a result.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from rushlight.memory.values import Value

_MAX_RUN = 100_000  # New stops are linked in runs of this length, so that a program that never repeats leaks none.
_MAX_HAUNTS = 8
# A program that keeps straying for most of a lap has no order to learn, and is left alone for a while.
_MOST_LAPS_ASTRAY, _LAPS_OF_REST = 2, 16


class Stop:
    __slots__ = ("gaps", "next", "operation", "time")

    def __init__(self, operation: object, count: int) -> None:
        self.operation = operation
        self.gaps = [inf] * count
        self.next: Stop | None = None
        self.time = 0.0  # Of the latest visit.


class Itinerary:
    def __init__(self) -> None:
        self.now = 0.0  # The modelled seconds of all operations so far, without replays.
        self.is_following = False
        self._last = Stop(None, 0)
        self._turned = 0.0  # When a backward pass last began or ended.
        self.rests_until = 0.0  # Before this time, the caller only moves `now` on.
        self._laid = self._laps_astray = 0
        self._lap_began = self._followed = 0.0
        self._has_departed = False

    def visit(self, operation: object, cost: float, values: Sequence[Value], is_in_graph: bool) -> None:
        """`operation`, which is compared by identity, is about to read or write `values`."""
        stop, now = self._last.next, self.now
        if stop is not None and stop.operation is operation and len(stop.gaps) == len(values):
            self.is_following = True
            self._followed += cost
        else:
            self._has_departed |= self.is_following
            self.is_following = False
            stop = self._reroute(operation, values, is_in_graph)
        gaps = stop.gaps
        for place, value in enumerate(values):
            earlier = value.stop
            if earlier is not None and value.used < now:
                # A stop that is passed many times in a step, as a recurrent cell's is, has no one gap.
                earlier.gaps[value.place] = now - value.used if earlier.time == value.used else inf
            value.stop, value.place, value.used, value.due = stop, place, now, now + gaps[place]
        self._last, stop.time, self.now = stop, now, now + cost

    def turn(self, ends_lap: bool) -> None:
        """A backward pass begins, or ends."""
        self._turned = self.now
        if not ends_lap or self.now < self.rests_until:
            return
        is_astray = self._has_departed and 2 * self._followed < self.now - self._lap_began
        self._laps_astray = self._laps_astray + 1 if is_astray else 0
        if self._laps_astray >= _MOST_LAPS_ASTRAY:
            self.rests_until, self.is_following = self.now + _LAPS_OF_REST * (self.now - self._lap_began), False
            self._laps_astray = 0
        self._lap_began, self._followed, self._has_departed = max(self.now, self.rests_until), 0.0, False

    def wake(self) -> None:
        self.rests_until = self._lap_began = self.now
        self._laps_astray, self._followed, self._has_departed = 0, 0.0, False

    def _reroute(self, operation: object, values: Sequence[Value], is_in_graph: bool) -> Stop:
        stop = None
        for value in values:
            known = value.haunts.get(operation) if value.haunts else None
            # Within one pass, meeting a value again is recurrence or accumulation, and no new lap.
            if (
                known is not None
                and len(known.gaps) == len(values)
                and not (is_in_graph and known.time >= self._turned)
            ):
                stop = known
        if stop is None:
            stop = Stop(operation, len(values))
            self._laid += 1
            for value in values:
                if value.recipe is None:
                    if value.haunts is None or len(value.haunts) >= _MAX_HAUNTS:
                        value.haunts = {}
                    value.haunts.setdefault(operation, stop)
        self._last.next = stop if self._laid % _MAX_RUN else None
        return stop
