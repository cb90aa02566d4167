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
import time
from collections.abc import Callable
from typing import NamedTuple

from rushlight.distributed.job import library

_PLACEHOLDER = os.path.join(os.path.dirname(__file__), "placeholder.py")
# The first opens no network port. The options keep the second from looking for a cluster.
_LAUNCHERS = {"mpiexec.gforker": [], "mpiexec.hydra": ["-rmk", "user", "-launcher", "fork", "-hosts", "127.0.0.1"]}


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
        for name, options in _LAUNCHERS.items():
            if path := shutil.which(name, path=folder):
                return [path, *options]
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
        deadline = time.monotonic() + 1
        while any(map(_exists, placeholders)) and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)  # Orphans would stay as zombies in a container that has no init.
        process.kill()  # It would wait for the ranks to close their seats.
        process.wait()

    placeholders: list[int] = []
    assert process.stdout is not None
    output = stack.enter_context(process.stdout)
    stack.callback(dismiss)
    seats, arrivals = {}, select.poll()
    arrivals.register(inbox, select.POLLIN)
    while len(seats) < size:
        look()
        if arrivals.poll(50):
            message, (descriptor,), _, _ = socket.recv_fds(inbox, 1 << 16, 1)
            stack.callback(os.close, descriptor)
            placeholder, variables = json.loads(message)
            placeholders.append(placeholder)
            seats[int(variables["PMI_RANK"])] = Seat(variables, descriptor)
        elif process.poll() is not None:
            keeping.close()
            words = output.read().decode(errors="replace").strip()
            raise RuntimeError(f"init_process_group: {command[0]} could not start {size} processes: {words}")
    return [seats[rank] for rank in range(size)]


def _exists(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True
