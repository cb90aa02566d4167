"""Run a function in several processes, and end them all if one fails."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from rushlight import _family
from rushlight.backends import placement
from rushlight.backends.cpu import limits
from rushlight.backends.cpu.backend import cpu
from rushlight.memory.keeper import keeper

__all__ = [
    "ProcessContext",
    "ProcessException",
    "ProcessExitedException",
    "ProcessRaisedException",
    "SpawnContext",
    "spawn",
    "start_processes",
]

_PATIENCE = 5.0  # Seconds between SIGTERM and SIGKILL.
_TIME_TO_EXIT = 1.0  # For a process that has failed, or been interrupted, to end by itself.


class ProcessException(Exception):
    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.error_pid)


class ProcessRaisedException(ProcessException):
    """The function raised an exception, whose traceback is in the message."""


class ProcessExitedException(ProcessException):
    """A process was killed, or exited with a status other than 0."""

    def __init__(
        self, msg: str, error_index: int, error_pid: int, exit_code: int, signal_name: str | None = None
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.error_pid, self.exit_code, self.signal_name)


class ProcessContext:
    def __init__(self, processes: list[BaseProcess], error_files: list[Connection[Any, Any]]) -> None:
        """`error_files` are connections to the processes, so that no file is left if this one is killed."""
        self.processes, self.error_files = processes, error_files
        self.sentinels = {process.sentinel: index for index, process in enumerate(processes)}

    def pids(self) -> list[int]:
        return [process.pid or 0 for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait until a process ends, and return whether all have.

        If it has failed, give the others `grace_period` seconds, end them, and raise the reason.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        running = len(self.sentinels)
        while self.sentinels and len(self.sentinels) == running:
            left = 0.25 if deadline is None else min(max(deadline - time.monotonic(), 0), 0.25)
            # A process's own forks keep its sentinel open, so each is also asked.
            wait([*self.sentinels, *(line for line in self.error_files if not line.closed)], left)
            if (failure := self._collect()) is not None:
                self._wait_for([self.processes[failure.error_index]], _TIME_TO_EXIT)
                self._end_all(grace_period or 0)
                raise failure
            if not left:
                break
        return not self.sentinels

    def _collect(self) -> ProcessException | None:
        """Of several failures the earliest, since the others may only follow from it."""
        failures: list[tuple[float, ProcessException]] = []
        for sentinel, index in list(self.sentinels.items()):
            code, pid = self.processes[index].exitcode, self.pids()[index]
            if (raised := self._read(index)) is not None:
                message = f"\n\n-- Process {index} terminated with the following error:\n{raised[1]}"
                failures.append((raised[0], ProcessRaisedException(message, index, pid)))
            elif code:
                message = f"process {index} terminated with {_family.describe_exit(code)}"
                name = _family.signal_name(-code) if code < 0 else None
                failures.append((0, ProcessExitedException(message, index, pid, code, name)))
            elif code == 0:
                del self.sentinels[sentinel]
                self.error_files[index].close()
                _family.tell(self.error_files, index)
        return min(failures, key=lambda each: each[0])[1] if failures else None

    def _read(self, index: int) -> tuple[float, str] | None:
        line = self.error_files[index]
        try:
            return line.recv() if not line.closed and line.poll() else None
        except (EOFError, OSError):
            line.close()
            return None

    def _end_all(self, grace_period: float) -> None:
        try:
            self._wait_for(self.processes, grace_period)
            for process in self.processes:
                process.terminate()
            self._wait_for(self.processes, _PATIENCE)
        finally:
            for process, line in zip(self.processes, self.error_files, strict=True):
                process.kill()
                process.join()
                line.close()
            self.sentinels.clear()

    @staticmethod
    def _wait_for(processes: Sequence[BaseProcess], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while any(process.is_alive() for process in processes) and time.monotonic() < deadline:
            time.sleep(0.005)


class SpawnContext(ProcessContext):
    """The former name."""


def start_processes(
    fn: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(index, *args)` in each of `nprocs` processes. They divide the threads and any automatic budget."""
    starter: Any = multiprocessing.get_context(start_method)
    arguments, name = tuple(args), os.urandom(8).hex()
    shares = placement.sharers() * nprocs, limits.threads_for_each(nprocs)
    processes, lines = [], []
    try:
        for index in range(nprocs):
            ours, theirs = starter.Pipe()
            with theirs:
                setting = name, nprocs, theirs, shares, _family.around_spawned
                process = starter.Process(target=_run, args=(fn, index, arguments, *setting), daemon=daemon)
                process.start()
            processes.append(process)
            lines.append(ours)
        context = ProcessContext(processes, lines)
        if not join:
            return context
        while not context.join():
            pass
    except ProcessException:
        raise
    except BaseException as error:  # Ctrl-C at a terminal has reached the others too.
        ProcessContext(processes, lines)._end_all(_TIME_TO_EXIT if isinstance(error, KeyboardInterrupt) else 0)
        raise
    return None


def spawn(
    fn: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(index, *args)` in `nprocs` new interpreters. With `join=False`, return a context to wait on."""
    return start_processes(fn, args, nprocs, join, daemon, start_method)


def _run(
    fn: Callable[..., object],
    index: int,
    args: tuple[Any, ...],
    name: str,
    size: int,
    line: Connection[Any, Any],
    shares: tuple[int, int],
    surroundings: list[Callable[[int], contextlib.AbstractContextManager[object]]],
) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    _family.Family(name, size, line, parent.sentinel).enter()
    _take_share(*shares)
    try:
        with contextlib.ExitStack() as stack:
            for surrounding in surroundings:
                stack.enter_context(surrounding(index))
            fn(index, *args)
    except KeyboardInterrupt:
        pass  # The parent reports it, once.
    except Exception:
        try:
            line.send((time.monotonic(), traceback.format_exc()))
        except OSError:
            traceback.print_exc()
        sys.exit(1)


def _take_share(sharers: int, threads: int) -> None:
    if cpu.threads() == limits.default_threads():  # Else the program has chosen.
        cpu.set_threads(threads)
    os.environ |= {placement.SHARERS: str(sharers), "OMP_NUM_THREADS": str(threads)}
    with keeper.lock:
        for allocator in keeper.allocators.values():
            if allocator.automatic:
                allocator.measure_automatic_budget()
