"""What a child of `rushlight run --nproc` or of `multiprocessing.spawn` has to do with its parent and its siblings."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

PASS_LOCAL_RANK = "RUSHLIGHT_PASS_LOCAL_RANK"  # How `torch.distributed.launch` asks `--nproc` for that argument.

_LOOK_EVERY = 0.25  # Seconds.

# Each is sent to every child of `spawn`, which calls it with its index and runs inside the result.
around_spawned: list[Callable[[int], contextlib.AbstractContextManager[object]]] = []

# The words of `rushlight run` before its program, so that ranks which the program starts get the same options.
run_words = ["run"]


class Family:
    """The parent sends the index of each child that has ended. A child does not outlive its parent."""

    def __init__(self, name: str, size: int, line: Connection[Any, Any], parent_sentinel: int | None = None) -> None:
        self.name, self.size, self.line = name, size, line
        self.relays = parent_sentinel is None  # The launcher of `--nproc` prints what is sent to it.
        self.ended: list[int] = []
        self._parent, self._sentinel = os.getppid(), parent_sentinel

    def enter(self) -> None:
        global current
        current = self
        threading.Thread(target=self._watch, name="rushlight-parent", daemon=True).start()

    def _watch(self) -> None:
        from multiprocessing.connection import wait

        # Neither sign is enough: the parent's forks keep its descriptors open, and a fork server may stand between us.
        watched: list[Any] = [self.line] if self._sentinel is None else [self.line, self._sentinel]
        while os.getppid() == self._parent and self._sentinel not in (ready := wait(watched, _LOOK_EVERY)):
            try:
                if ready:
                    self.ended.append(self.line.recv())
            except (EOFError, OSError):
                if self._sentinel is None:
                    break
                watched.remove(self.line)  # The parent has only dropped its `ProcessContext`.
        os.kill(os.getpid(), signal.SIGKILL)


current: Family | None = None
exit_is_failure = False  # Exit handlers cannot see the status of `sys.exit`, so `rushlight run` notes it here.


def has_failed() -> bool:
    """For exit handlers."""
    return exit_is_failure or (hasattr(sys, "last_value") and not hasattr(sys, "ps1"))


def describe_exit(code: int) -> str:
    """`code` is negative for a signal."""
    return f"exit code {code}" if code >= 0 else f"signal {signal_name(-code)}"


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return str(number)


def tell(lines: Iterable[Connection[Any, Any]], index: int) -> None:
    """From the parent: that child has ended."""
    for line in lines:
        with contextlib.suppress(OSError):
            line.send(index)
