"""`rushlight estimate`: what a script would need, from its first steps on shapes alone."""

from __future__ import annotations

import functools
import signal
import sys

from rushlight.backends.cuda import discovery
from rushlight.cli.errors import UsageError
from rushlight.cli.launch import launch
from rushlight.cli.text import tolerate_any_character, without_controls
from rushlight.diagnose.estimate import estimator
from rushlight.diagnose.estimate.results import CannotStart, Ending
from rushlight.diagnose.estimate.summary import explain_failure, summarize

_MOST_SECONDS = 10**9


def estimate(command: list[str], steps: int | None, device: str | None, seconds: int) -> None:
    """`command` is what would follow `python`. The exit status is 1 unless the estimate is complete."""
    if command in ([], ["-m"]):
        raise UsageError("estimate needs a script, or -m and a module (see `rushlight estimate --help`)")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # So that the scratch folder goes.
    sized = "cuda:0" if device == "cuda" or (device is None and discovery.is_likely()) else "cpu"
    try:
        found = estimator.estimate(functools.partial(_start, command), steps, sized, min(seconds, _MOST_SECONDS))
    except CannotStart as error:
        raise UsageError(str(error)) from None
    except KeyboardInterrupt:
        sys.exit(130)
    if found.outcome.ending is Ending.FAILED:
        print(without_controls(found.output.replace("\r", "\n") + found.outcome.detail), end="", file=sys.stderr)
        print(f"rushlight: {explain_failure(found.outcome)}", file=sys.stderr)
    tolerate_any_character()
    if summary := summarize(found):
        print(without_controls(summary))
    if found.outcome.ending not in (Ending.STOPPED, Ending.FINISHED):
        sys.exit(1)


def _start(command: list[str]) -> None:
    try:
        launch(command)
    except UsageError as error:
        raise CannotStart(str(error)) from None
