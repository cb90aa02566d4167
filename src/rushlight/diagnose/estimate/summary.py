"""An estimate, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rushlight.diagnose.estimate.results import Budgets, Dependence, Ending, Estimate, Outcome, Progress
from rushlight.diagnose.estimate.sizes import precise_size
from rushlight.memory.origin import short_path

_MOST_LISTED = 12
_NOTABLE_GROWTH = 0.002  # Of the peak. At this rate it doubles in 500 steps.


def summarize(estimate: Estimate) -> str:
    outcome = estimate.outcome
    if outcome.ending is Ending.FAILED:
        sections = [_dependences(outcome.dependences), _unwritten(outcome.unwritten)]
    else:
        sections = [
            _scope(outcome),
            _peak(outcome),
            *_searches(estimate),
            _cautions(outcome),
            _dependences(outcome.dependences),
            _unwritten(outcome.unwritten),
        ]
    return "\n\n".join(filter(None, map("\n".join, sections)))


def explain_failure(outcome: Outcome) -> str:
    text = "no estimate, since the script failed"
    if "Permission denied" in outcome.detail or "PermissionError" in outcome.detail:
        return f"{text}. In an estimate, compiled code and other programs cannot write files"
    if outcome.peak:
        return f"{text}. If it works under `rushlight run`, it needs data that an estimate does not compute"
    return text


def _count(progress: Progress) -> str:
    ending = "" if progress.steps == 1 else "es" if progress.unit.endswith("s") else "s"
    return f"{progress.steps} {progress.unit}{ending}"


def _scope(outcome: Outcome) -> Iterator[str]:
    taken = _count(outcome.progress) if outcome.progress.steps else "no training step"
    if outcome.ending is Ending.STOPPED:
        yield f"Ran the first {taken} on shapes alone. What comes later, such as validation, is not counted."
    elif outcome.ending is Ending.FINISHED:
        yield f"Ran the whole script on shapes alone. It took {taken}."
    elif outcome.ending is Ending.STUCK:
        yield f"Incomplete: stopped after {taken}, in a loop at {outcome.detail} that waits for real data."
    else:
        where = f" at {outcome.detail}," if outcome.detail else ""
        yield f"Incomplete: time ran out{where} after {taken}. Allow more with --timeout."


def _peak(outcome: Outcome) -> Iterator[str]:
    if outcome.peak:
        yield f"Peak tensor memory: {precise_size(outcome.peak)}"
        for kind, size in outcome.peak_by_kind:
            yield f"  {kind:<20}{precise_size(size):>11}{size / outcome.peak:6.0%}"
    elif outcome.ending is Ending.FINISHED:
        yield "It put no tensor on the device that was sized (see --device)."


def _searches(estimate: Estimate) -> Iterator[Iterator[str]]:
    spilling, plain = estimate.with_spilling, estimate.without_spilling
    if spilling is None and plain is None:
        yield _no_budgets(estimate.outcome)
    elif not estimate.outcome.can_spill:
        yield _budgets("Least budget", plain, spills=False)
    else:
        yield _budgets("Least budget", spilling, spills=True)
        yield _budgets("Least budget without spilling", plain, spills=False)


def _budgets(title: str, budgets: Budgets | None, spills: bool) -> Iterator[str]:
    if budgets is None:
        yield f"{title}: not found, since time ran out (see --timeout), or the script did not repeat."
        return
    least = precise_size(budgets.least)
    yield f"{title}: {least}   (rushlight run --budget {least.replace(' ', '')}{'' if spills else ' --spill off'} ...)"
    if not budgets.is_settled:
        yield "  A smaller one may work too: the search ran out of time (see --timeout), or the script did not repeat."
    yield ""
    yield f"  {'Budget':>11}   Predicted slowdown" + ("   Spilled per step   Room to spill to" if spills else "")
    for budget, cost in budgets.costs.items():
        spilled = f"{precise_size(cost.spilled):>19}{precise_size(cost.stored):>19}" if spills else ""
        yield f"  {precise_size(budget):>11}   {cost.slowdown:17.2f}x{spilled}"


def _no_budgets(outcome: Outcome) -> Iterator[str]:
    if outcome.sets_own_budget:
        yield "No budget was tried, since the script sets its own. The peak is the one under that."
    elif outcome.peak and outcome.ending in (Ending.STOPPED, Ending.FINISHED):
        yield "No budget could be tried: time ran out (see --timeout), or the script did not repeat its first run."


def _cautions(outcome: Outcome) -> Iterator[str]:
    if outcome.progress.growth > outcome.peak * _NOTABLE_GROWTH:
        yield (
            f"Memory grew by {precise_size(outcome.progress.growth)} in each of the last steps. If that goes on, a "
            "longer run needs more; `rushlight run` names what piles up."
        )
    for optimizer in outcome.progress.idle_optimizers:
        yield f"No step was taken by {optimizer}, so its state is not counted."


def _dependences(dependences: Sequence[Dependence]) -> Iterator[str]:
    if dependences:
        yield "These lines depend on data, which an estimate lacks. A real run may take another path:"
    yield from _some([_dependence(each) for each in dependences])


def _dependence(found: Dependence) -> str:
    text = f"{found.site}: {'control flow' if found.kind == 'branch' else 'a shape'} depends on data"
    if found.read_at is not None:
        return f"{text} that was read at {found.read_at}"
    if found.inside is not None:
        return f"{text}, inside {str(found.inside).rpartition('-packages/')[2]}"
    return text


def _unwritten(paths: Sequence[str]) -> Iterator[str]:
    if paths:
        yield "Not written, though the script would have made, changed or removed them:"
    yield from _some([short_path(path) for path in paths])


def _some(lines: Sequence[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_MOST_LISTED])
    if len(lines) > _MOST_LISTED:
        yield f"  and {len(lines) - _MOST_LISTED} more"
