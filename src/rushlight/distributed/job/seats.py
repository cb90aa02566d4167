"""Seats in an MPI job, for processes that `mpiexec` did not start.

MPICH joins only processes that its own launcher knows. But all that makes a process a rank is a few variables and a
socket to that launcher, and both can be handed on. So `mpiexec` starts placeholders, and the ranks take their seats.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from typing import NamedTuple

from rushlight.distributed.job import library

_PLACEHOLDER = os.path.join(os.path.dirname(__file__), "placeholder.py")
_STAY_HERE = "-rmk", "user", "-launcher", "fork", "-hosts", "127.0.0.1"  # Even inside a cluster's allocation.


class Seat(NamedTuple):
    variables: dict[str, str]
    descriptor: int


def launcher() -> list[str] | None:
    """MPICH's launcher, first from beside the library that is loaded."""
    if library.load().get_vendor()[0] != "MPICH":
        return None
    libraries = (path for path in library.mapped_files() if os.path.basename(path).startswith("libmpi"))
    beside = [os.path.join(os.path.dirname(os.path.dirname(path)), "bin") for path in libraries]
    for folder in (*beside, sysconfig.get_path("scripts"), None):
        if path := shutil.which("mpiexec.hydra", path=folder):  # `mpiexec.gforker` may never exit.
            return [path, *_STAY_HERE]
    return None


def reserve(command: list[str], size: int, look: Callable[[], None], stack: contextlib.ExitStack) -> list[Seat]:
    """A seat for each rank. The launcher is needed only while MPI starts, and ends with `stack`."""
    inbox, outbox = map(stack.enter_context, socket.socketpair(type=socket.SOCK_DGRAM))
    dismissal, keeping = map(stack.enter_context, socket.socketpair())
    passed = outbox.fileno(), dismissal.fileno()
    process = subprocess.Popen(
        [*command, "-n", str(size), sys.executable, "-I", "-S", _PLACEHOLDER, *map(str, passed)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=passed,
        env={name: value for name, value in os.environ.items() if not name.startswith(library.LAUNCHER_PREFIXES)},
        start_new_session=True,  # Ctrl-C is for the ranks to act on.
    )

    def dismiss() -> None:
        keeping.close()
        for seat in seats.values():  # It waits for these to close, but the ranks' MPI keeps them.
            with socket.socket(fileno=seat.descriptor) as line, contextlib.suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        process.kill()
        process.wait()

    seats: dict[int, Seat] = {}
    assert process.stdout is not None
    output = stack.enter_context(process.stdout)
    stack.callback(dismiss)
    arrivals = select.poll()
    arrivals.register(inbox, select.POLLIN)
    while len(seats) < size:
        look()
        if arrivals.poll(50):
            message, (descriptor,), _, _ = socket.recv_fds(inbox, 1 << 16, 1)
            variables = json.loads(message)
            seats[int(variables["PMI_RANK"])] = Seat(variables, descriptor)
        elif process.poll() is not None:
            keeping.close()
            words = output.read().decode(errors="replace").strip()
            raise RuntimeError(f"init_process_group: {command[0]} could not start {size} processes: {words}")
    return [seats[rank] for rank in range(size)]
