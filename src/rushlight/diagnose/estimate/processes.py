"""Running the script in a forked process, and waiting for its outcome."""

from __future__ import annotations

import contextlib
import ctypes
import os
import random
import signal
import stat
import sys
import threading
import time
from multiprocessing import active_children
from multiprocessing.connection import Connection, Pipe
from typing import cast

from rushlight.diagnose.estimate.results import Ending, Outcome

TIME_IS_UP = signal.SIGXCPU  # Scripts use the other signals for their own ends.

_GRACE, _POLL = 2.0, 0.1
_SET_PARENT_DEATH_SIGNAL = 1


def fork() -> int:
    """The child leads a group of its own, so that it can be ended with all that it has started."""
    state = random.getstate()
    pid = os.fork()
    with contextlib.suppress(OSError):  # Both do it, since either may come first.
        os.setpgid(pid, 0)
    if not pid:
        random.setstate(state)  # Python seeds it anew in a child.
    return pid


def fork_runner() -> tuple[int, Connection]:
    """Fork a child that ends with this process. Return as `os.fork` does, with this side's end of a pipe."""
    receiver, sender = Pipe(duplex=False)
    pid = fork()
    (sender if pid else receiver).close()
    if not pid and sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    return pid, receiver if pid else sender


def wait_for(pid: int, connection: Connection, seconds: float, lifeline: Connection | None = None) -> Outcome:
    """What the runner sends. After this, it has gone. The wait is given up if `lifeline` closes."""
    deadline, was_told, status = time.monotonic() + seconds, False, None
    try:
        while True:
            if connection.poll(_POLL):
                with contextlib.suppress(EOFError):
                    return cast(Outcome, connection.recv())
                time.sleep(_POLL)
            if status is not None:  # Only after one more look, since it may have sent its outcome just before it ended.
                break
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                status = os.waitstatus_to_exitcode(ended[1])
            elif time.monotonic() > deadline + _GRACE or (lifeline is not None and lifeline.poll()):
                return Outcome(Ending.OUT_OF_TIME)
            elif time.monotonic() > deadline and not was_told:
                os.kill(pid, TIME_IS_UP)
                was_told = True
        how = f"with exit status {status}" if status >= 0 else f"by a signal: {signal.strsignal(-status)}"
        return Outcome(Ending.FAILED, f"The process ended abruptly, {how}.\n")
    finally:
        connection.close()
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        if status is None:
            os.waitpid(pid, 0)


def point(descriptor: int, path: str, flags: int) -> None:
    """Make `descriptor` lead to `path`."""
    opened = os.open(path, flags, 0o600)
    if opened != descriptor:
        os.dup2(opened, descriptor)
        os.close(opened)


def can_be_copied() -> bool:
    """A fork has no other thread, and would share the script's workers. It can do without a progress bar's thread."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    return all(type(thread).__module__.startswith("tqdm.") for thread in others) and not active_children()


def file_offsets() -> dict[int, int]:
    """How far each open file has been read."""
    offsets = {}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if descriptor != 2 and stat.S_ISREG(os.fstat(descriptor).st_mode):
                offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return offsets
