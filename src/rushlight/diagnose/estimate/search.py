"""The least budget, and the slowdown at others, found by trying them."""

from __future__ import annotations

import math
from collections.abc import Callable

from rushlight.diagnose.estimate.results import Budgets, Cost, Ending, Outcome
from rushlight.diagnose.estimate.sizes import as_printed

_SHARES = 0.9, 0.75, 0.5, 0.25, 0.1  # Of the peak.
_PRECISION = 1.02
_RUNG = 1.01


def search(free: Outcome, attempt: Callable[[int], Outcome], floor: int) -> Budgets | None:
    """`attempt` runs the script under a budget, and none below `floor` can work.

    None if not even the peak could be shown to be enough.
    """
    trials = _Trials(free, attempt)
    low, high = max(floor, 1) - 1, as_printed(free.peak)
    shown = []
    for budget in (as_printed(free.peak * share) for share in _SHARES):
        if budget <= low or not trials.works(budget):
            low = max(low, budget)
            break
        high = budget
        shown.append(budget)
    while high > low * _PRECISION and not trials.is_cut_short:
        budget = as_printed(math.sqrt(max(low, high / 16) * high))
        if trials.needed > low:  # Trials that fail are the quick ones, and this one may well be the last.
            low = trials.needed - 1
            budget = as_printed(trials.needed)
        if not low < budget < high:
            break
        low, high = (low, budget) if trials.works(budget) else (budget, high)
    least = _steady(high, free.peak, trials)
    if least is None:
        return None
    costs = {budget: trials.costs[budget] for budget in shown if budget > least * _PRECISION}
    return Budgets(least, not trials.is_cut_short, costs | {least: trials.costs[least]})


def _steady(budget: int, peak: int, trials: _Trials) -> int | None:
    """The first budget from this one up that works, as those a rung below and above it do.

    Eviction is a heuristic. At the very edge, one budget may work by luck where a slightly larger one fails.
    """
    rungs = [budget]
    while not trials.is_cut_short:
        if not trials.works(rungs[-1]):
            rungs = [as_printed(rungs[-1] * _RUNG)]
        elif len(rungs) == 3:
            return rungs[1]
        elif rungs[-1] >= peak:  # Nothing is evicted, so no luck is involved.
            return rungs[-1]
        else:
            rungs.append(as_printed(min(rungs[-1] * _RUNG, peak)))
        if rungs[0] > 2 * peak:  # It must have drawn larger batches than the first run did.
            break
    return min(trials.costs, default=None)


class _Trials:
    def __init__(self, free: Outcome, attempt: Callable[[int], Outcome]) -> None:
        self._free, self._attempt = free, attempt
        self.costs: dict[int, Cost] = {}
        self.needed = 0
        self.is_cut_short = False

    def works(self, budget: int) -> bool:
        if budget not in self.costs and not self.is_cut_short:
            outcome = self._attempt(budget)
            if is_repeat(outcome, self._free):
                # Each run may draw other batches, but no budget makes a step quicker.
                slowdown = max(outcome.progress.seconds / (self._free.progress.seconds or math.inf), 1)
                self.costs[budget] = Cost(slowdown, outcome.progress.spilled, outcome.stored)
            elif outcome.ending is Ending.OUT_OF_MEMORY:
                self.needed = max(self.needed, outcome.needed)
            else:
                self.is_cut_short = True
        return budget in self.costs


def is_repeat(trial: Outcome, free: Outcome) -> bool:
    return trial.ending is free.ending and trial.progress.steps == free.progress.steps
