"""`rushlight run --nproc`: start the ranks, and end them all if one fails. It knows nothing of MPI."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

from rushlight import _family
from rushlight.backends import placement
from rushlight.backends.cpu import limits
from rushlight.cli.errors import UsageError
from rushlight.cli.rank import torchrun_variables
from rushlight.diagnose.source import say

MOST_RANKS = 250

_ENTRY = os.path.join(os.path.dirname(__file__), "scripts", "rank.py")
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
# Seconds before SIGKILL. A job that is asked to end may want to save its state.
_PATIENCE_AFTER_FAILURE, _PATIENCE_AFTER_SIGNAL = 5.0, 30.0
_TIME_TO_DIE = 0.2


class _Bystander:
    """An idle process beside the ranks. It dies of a signal that was sent to them all, as a terminal's Ctrl-C is.

    Passing such a signal on would interrupt the ranks again while they clean up.
    """

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._process = subprocess.Popen(["/bin/sh", "-c", "read -r line"], stdin=subprocess.PIPE)

    def has_had(self, number: int) -> bool:
        try:
            code = self._process.wait(_TIME_TO_DIE)
        except subprocess.TimeoutExpired:
            return False
        self.dismiss()
        self._start()
        return code == -number

    def dismiss(self) -> None:
        with self._process:  # This closes its input, which ends it.
            pass


class _Ranks:
    def __init__(self) -> None:
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._lines: dict[Connection[Any, Any], int] = {}
        self._told: set[object] = set()
        self._status = 0
        self._signals: list[int] = []
        self._unanswered: list[int] = []  # Signals that the ranks may not have had.
        self._deadline: float | None = None
        self.bystander = _Bystander()

    def start(self, count: int, options: Sequence[str], program: list[str]) -> None:
        source = sys.stdin.buffer.read() if program[:1] == ["-"] else None
        passes_local_rank = os.environ.pop(_family.PASS_LOCAL_RANK, None)
        for number in _SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        name = os.urandom(8).hex()
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port())} | dict(os.environ)
        shared |= {
            "OMP_NUM_THREADS": str(limits.threads_for_each(count)),
            placement.SHARERS: str(placement.sharers() * count),
            "TORCHELASTIC_RUN_ID": name,
            "TORCHELASTIC_RESTART_COUNT": "0",
            "TORCHELASTIC_MAX_RESTARTS": "0",
            "GROUP_RANK": "0",
            "GROUP_WORLD_SIZE": "1",
        }
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        for rank in range(count):
            if self._signals:
                break
            arguments = program.copy()
            if passes_local_rank:
                arguments.insert(2 if program[0] == "-m" else 1, f"--local-rank={rank}")
            ours, theirs = Pipe()
            with theirs:
                self._running[rank] = subprocess.Popen(
                    [sys.executable, *flags, _ENTRY, str(theirs.fileno()), *options, "--", *arguments],
                    stdin=subprocess.PIPE if source is not None else subprocess.DEVNULL if rank else None,
                    env=shared | torchrun_variables(placement.Place(rank, count, rank, count)),
                    pass_fds=[theirs.fileno()],
                )
            self._lines[ours] = rank
        for process in self._running.values():
            if process.stdin is not None and source is not None:
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    process.stdin.write(source)

    def wait(self) -> int:
        """The status of the first rank to fail, negative for a signal."""
        while self._running:
            for line in wait(self._lines, 0.05 if len(self._lines) == len(self._running) else 0.005):
                self._hear(line)
            while self._unanswered:
                if not self.bystander.has_had(number := self._unanswered.pop(0)):
                    self.send(number)
            for rank, process in list(self._running.items()):
                if (code := process.poll()) is not None:
                    self._note_end(rank, code)
            if self._deadline is not None and time.monotonic() > self._deadline:
                self.send(signal.SIGKILL)
        while ready := wait(self._lines, 0):
            self._hear(ready[0])
        return -self._signals[0] if self._signals and self._status else self._status

    def send(self, number: int) -> None:
        for process in self._running.values():
            process.send_signal(number)

    def _hear(self, line: Any) -> None:
        """Every rank runs the same script, so what one has to say about it is said once."""
        try:
            subject, text = line.recv()
        except (EOFError, OSError):
            del self._lines[line]
            line.close()
            return
        if subject not in self._told:
            self._told.add(subject)
            say(text)

    def _note_end(self, rank: int, code: int) -> None:
        process = self._running.pop(rank)
        if not code:
            _family.tell(self._lines, rank)
        elif not self._status:
            self._status = code
            if not self._signals:
                while ready := wait(self._lines, 0):
                    self._hear(ready[0])
                if None not in self._told:  # A usage error says it all.
                    others = ", so the others are being stopped" if self._running else ""
                    how = _family.describe_exit(code)
                    say(f"rushlight: rank {rank} (process {process.pid}) ended with {how}{others}")
                self._deadline = time.monotonic() + _PATIENCE_AFTER_FAILURE
                self.send(signal.SIGTERM)

    def _on_signal(self, number: int, frame: object) -> None:
        is_repeated = number == signal.SIGINT and number in self._signals
        self._signals.append(number)
        self._deadline = 0 if is_repeated else self._deadline or time.monotonic() + _PATIENCE_AFTER_SIGNAL
        self._unanswered.append(number)


def run_ranks(count: int, options: Sequence[str], program: list[str]) -> NoReturn:
    """`options` are those of `run`, which each rank reads for itself."""
    if count > MOST_RANKS:
        raise UsageError(f"--nproc: there can be at most {MOST_RANKS} ranks, not {count}")
    if (place := placement.from_launcher()) is not None and place.size > 1:
        raise UsageError(f"--nproc: mpiexec or srun has started {place.size} ranks already. Give the count only to it")
    ranks = _Ranks()
    try:
        ranks.start(count, options, program)
        status = ranks.wait()
    except OSError as error:
        raise UsageError(f"--nproc: cannot run {count} ranks: {error.strerror}") from None
    finally:
        ranks.send(signal.SIGKILL)
        ranks.bystander.dismiss()
    if status == -signal.SIGINT:  # A shell leaves its loop only for a command that the signal has killed.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    sys.exit(status if status >= 0 else 128 - status)


def _free_port() -> int:
    """Rushlight does not listen there, but other libraries of the script's may."""
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", 0))
        except OSError:
            return 29500
        return int(probe.getsockname()[1])
