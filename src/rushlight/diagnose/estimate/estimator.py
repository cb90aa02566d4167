"""Runs a script once with room to spare, and then under one budget after another."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe

import numpy.random  # noqa: F401  # Seeded before the forks, so that each run of the script draws the same numbers.

from rushlight.diagnose.estimate import processes
from rushlight.diagnose.estimate.rehearsal import Rehearsal, Setting
from rushlight.diagnose.estimate.results import Budgets, CannotStart, Ending, Estimate, Outcome, Trial
from rushlight.diagnose.estimate.search import is_repeat, search

_OUTPUT_KEPT = 2000
_SHARE_FOR_SPILLING = 0.6  # Of the time for the search.


def estimate(start: Callable[[], None], steps: int | None, device: str, seconds: float) -> Estimate:
    """`start` runs the script, or raises CannotStart. The first run, and then the search, may each take `seconds`."""
    with tempfile.TemporaryDirectory(prefix="rushlight-estimate-", ignore_cleanup_errors=True) as scratch:
        setting = Setting(start, steps, device, os.path.realpath(scratch))
        requests, theirs = Pipe()
        with requests:
            pid, connection = processes.fork_runner()
            if not pid:
                try:
                    requests.close()
                    Rehearsal(setting, connection).measure(theirs)
                finally:
                    os._exit(1)
            theirs.close()
            free = processes.wait_for(pid, connection, seconds)
            if free.ending is Ending.NOT_STARTED:
                raise CannotStart(free.detail)
            with_spilling = without_spilling = None
            if free.ending in (Ending.STOPPED, Ending.FINISHED) and free.peak and not free.sets_own_budget:
                attempts, now = _Attempts(setting, free, requests), time.monotonic()
                if free.can_spill:
                    with_spilling = _search_with_spilling(
                        free, attempts, now + seconds * _SHARE_FOR_SPILLING, now + seconds
                    )
                without_spilling = search(
                    free, lambda size: attempts.run(Trial(size, False), now + seconds), free.floor
                )
        return Estimate(free, with_spilling, without_spilling, _end_of(setting.stderr))


def _search_with_spilling(free: Outcome, attempts: _Attempts, deadline: float, last_deadline: float) -> Budgets | None:
    found = search(free, lambda size: attempts.run(Trial(size, True), deadline), free.needed)
    if found is None or found.least >= free.floor or attempts.all_were_whole:
        return found
    # Those trials passed over all that comes before the first node, where one operation may need more than any later.
    # Its operands are in `free.needed`, but not its scratch, nor what could not be spilled around it.
    if attempts.run_whole(Trial(found.least, True), last_deadline).ending is not Ending.OUT_OF_MEMORY:
        return found

    def attempt(size: int) -> Outcome:
        return (attempts.run_whole if size < free.floor else attempts.run)(Trial(size, True), last_deadline)

    return search(free, attempt, found.least)


class _Attempts:
    def __init__(self, setting: Setting, free: Outcome, requests: Connection) -> None:
        self._setting, self._free, self._requests = setting, free, requests
        self.all_were_whole = True

    def run(self, trial: Trial, deadline: float) -> Outcome:
        """From the first node if a copy of the script waits there, which spares its imports and its loading."""
        if not self._requests.closed:
            with contextlib.suppress(EOFError, OSError):
                self._requests.send((trial, self._free.progress, _seconds_until(deadline)))
                outcome: Outcome = self._requests.recv()
                if outcome.ending in (Ending.OUT_OF_MEMORY, Ending.OUT_OF_TIME) or is_repeat(outcome, self._free):
                    self.all_were_whole = False
                    return outcome
            self._requests.close()  # There is no copy, or it lacks something that the first run has used up.
        return self.run_whole(trial, deadline)

    def run_whole(self, trial: Trial, deadline: float) -> Outcome:
        if not _seconds_until(deadline):
            return Outcome(Ending.OUT_OF_TIME)
        pid, connection = processes.fork_runner()
        if not pid:
            try:
                Rehearsal(self._setting, connection).try_budget(trial, self._free.progress)
            finally:
                os._exit(1)
        return processes.wait_for(pid, connection, _seconds_until(deadline))


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


def _end_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            start = file.seek(max(os.path.getsize(path) - _OUTPUT_KEPT, 0))
            text = file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""
    return text.partition("\n")[2] if start else text
