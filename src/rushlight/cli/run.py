"""`rushlight run`: launch a program under a budget, watch it for findings, and write its reports."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import signal
from collections.abc import Iterator, Sequence

from rushlight import _family, memory
from rushlight.backends.cuda import discovery
from rushlight.cli.devices import emulate_cuda, set_budgets
from rushlight.cli.errors import UsageError
from rushlight.cli.launch import launch
from rushlight.cli.rank import find_rank, path_for, say_once, tell_launcher_of_failure, write_whole_lines
from rushlight.diagnose.ending import Ending
from rushlight.diagnose.findings.finding import Finding, kinds_named
from rushlight.diagnose.observation import Observation
from rushlight.diagnose.source import printable, say
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import short_path
from rushlight.memory.sizes import format_size
from rushlight.memory.steward import Steward, on_first_eviction

_prefix = "rushlight: "  # Of all that this process says.


class _Run:
    def __init__(self, command: list[str], reports: Sequence[str], ignored: set[str], rank: int | None) -> None:
        global _prefix
        self.ending = Ending("finished")
        paths = reports if rank is None else [path_for(path, rank) for path in reports]
        self._observation = Observation(command, paths, ignored)
        if rank is not None:
            write_whole_lines()
            _prefix = f"rushlight: rank {rank}: "
            self._observation.findings.announce = functools.partial(_announce, rank)
        self._is_over = False
        self._observation.start()
        atexit.register(self.conclude)  # Before the program's own handlers, so that it runs after them.
        os.register_at_fork(after_in_child=self.abandon)
        if reports and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._terminated)

    def abandon(self) -> None:
        self._is_over = True
        self._observation.stop()
        if signal.getsignal(signal.SIGTERM) == self._terminated:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def conclude(self) -> None:
        if not self._is_over:
            self._is_over = True
            if signal.getsignal(signal.SIGTERM) == self._terminated:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The process is ending anyway, once it has written.
            for path in self._observation.conclude(self.ending):
                say(printable(f"{_prefix}wrote {short_path(path)}"))
            _print_summary()

    def _terminated(self, number: int, frame: object) -> None:
        """This is how a scheduler ends a job, and by default it would run no exit handler."""
        signal.signal(number, signal.SIG_DFL)
        self.ending = Ending("interrupted", "Terminated by SIGTERM")
        try:
            self.conclude()
        finally:
            signal.raise_signal(number)


def run(
    command: list[str], budgets: Sequence[str], emulation: str | None, reports: Sequence[str], ignored: Sequence[str]
) -> None:
    rank = find_rank()
    atexit.register(tell_launcher_of_failure)
    _family.exit_is_failure = True  # Until the options have passed.
    if emulation is not None:
        emulate_cuda(emulation)
    _set_up_memory(budgets)
    setting = list(command), report_paths(reports), _kinds(ignored)
    _family.exit_is_failure = False
    _family.around_spawned.append(functools.partial(_as_spawned, budgets, *setting, rank))
    this_run = _Run(*setting, rank)
    try:
        launch(command)
    except UsageError:
        _family.exit_is_failure = True
        this_run.abandon()
        raise
    except BaseException as error:
        this_run.ending = Ending.by(error)
        _family.exit_is_failure = this_run.ending.outcome != "finished"
        raise


def _set_up_memory(budgets: Sequence[str]) -> None:
    if _say_memory_is_short not in on_first_eviction:  # A fork has its parent's budgets, which may have been changed.
        set_budgets(budgets)
        on_first_eviction.append(_say_memory_is_short)


@contextlib.contextmanager
def _as_spawned(
    budgets: Sequence[str], command: list[str], reports: list[str], ignored: set[str], parent: int | None, index: int
) -> Iterator[None]:
    """A child of `multiprocessing.spawn` does the training, so it is run as a rank is."""
    _set_up_memory(budgets)
    paths = reports if parent is None else [path_for(path, parent) for path in reports]
    this_run = _Run(command, paths, ignored, index)
    try:
        yield
    except BaseException as error:
        this_run.ending = Ending.by(error)
        raise
    finally:
        this_run.conclude()  # A fork runs no exit handlers.


def _announce(rank: int, finding: Finding) -> None:
    first, separator, rest = str(finding).partition("\n")
    say_once((finding.kind, *finding.site), f"{first} (rank {rank}){separator}{rest}")


def report_paths(reports: Sequence[str]) -> list[str]:
    if not reports:
        return []
    from rushlight.diagnose.report.files import checked_path  # Only a run with reports waits for their code.

    try:
        return list(dict.fromkeys(map(checked_path, reports)))
    except ValueError as error:
        raise UsageError(f"--report: {error}") from None


def _kinds(options: Sequence[str]) -> set[str]:
    try:
        return kinds_named(options)
    except ValueError as error:
        raise UsageError(f"--ignore: {error}") from None


def _say_memory_is_short(steward: Steward) -> None:
    """Whoever has set no budget should learn why the program has slowed down."""
    allocator, store = steward.allocator, steward.spiller.store
    if allocator.automatic and allocator.budget is not None:
        spilled = f", or spilled to {store.name}" if store is not None and steward.spiller.is_on else ""
        room = f"{allocator.device} has room for {format_size(allocator.budget)} of tensors"
        say(printable(f"{_prefix}{room}, so from here on the rest is recomputed{spilled}"))


def _print_summary() -> None:
    used = [name for name, each in keeper.allocators.items() if name.startswith("cuda") and each.allocations]
    for name in ["cpu", *sorted(used)]:
        stats = memory.stats(name)
        device = "" if not used else f"{name}{' (emulated)' if name in used and discovery.is_emulated() else ''}: "
        budget = "no budget" if stats.budget is None else f"budget {format_size(stats.budget)}"
        recomputed = "nothing recomputed"
        if stats.recomputed_operations:
            recomputed = (
                f"{format_size(stats.recomputed_bytes)} recomputed in {stats.recomputed_operations:,} operations"
            )
        spilled = f", {format_size(stats.spilled_bytes)} spilled" if stats.spilled_bytes else ""
        say(f"{_prefix}{device}peak {format_size(stats.peak_reserved)}, {budget}, {recomputed}{spilled}")
