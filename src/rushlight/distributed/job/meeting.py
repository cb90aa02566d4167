"""Processes that were started separately meet at rank 0, which gives each a seat and the lifelines of all.

They meet at a Unix socket that has no file on Linux, and is closed once all have come. It carries none of their data.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import socket
import struct
import sys
import tempfile
import time
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from rushlight import _family
from rushlight.distributed.job import library, seats
from rushlight.distributed.job.address import Address, how_to_span

MOST_RANKS = 250  # One message holds no more descriptors.
_PAUSE = 0.02  # Seconds.
_NOTICE_AFTER = 10.0


class Welcome(NamedTuple):
    variables: dict[str, str]  # For MPI to start with.
    seat: int
    lifelines: list[socket.socket]  # By rank. Each becomes readable when its rank has gone.


class Meeting:
    def __init__(self, address: Address, rank: int, size: int, timeout: float, stack: contextlib.ExitStack) -> None:
        """`stack` must stay open until MPI has started on every rank."""
        self._address, self._rank, self._size, self._timeout, self._stack = address, rank, size, timeout, stack
        self._start, self._has_noticed = time.monotonic(), False
        self._awaited = set(range(1, size)) if rank == 0 else {0}
        family = _family.current
        self._family = family if family is not None and family.size == size else None
        # With the family in the name, two jobs whose script fixes the port still cannot meet.
        name = f"{os.geteuid()} {self._family.name if self._family else ''} {address.name}"
        name = f"rushlight-{hashlib.sha256(os.fsencode(name)).hexdigest()[:24]}"
        self._path = f"\0{name}" if sys.platform == "linux" else os.path.join(tempfile.gettempdir(), name)

    def attend(self, lifeline: socket.socket) -> Welcome:
        if self._size > MOST_RANKS:
            raise RuntimeError(f"init_process_group: more than {MOST_RANKS} ranks must be started by mpiexec or srun")
        if (command := seats.launcher()) is None:
            raise RuntimeError(
                "init_process_group: only MPICH can join ranks that were started separately, and its mpiexec was not "
                f"found. Start them with `mpiexec -n {self._size} rushlight run SCRIPT`, or `pip install mpich`"
            )
        return self._host(command, lifeline) if self._rank == 0 else self._visit(lifeline)

    def _host(self, command: list[str], lifeline: socket.socket) -> Welcome:
        guests: dict[int, socket.socket] = {}
        lifelines = {0: lifeline.fileno()}
        try:
            with self._listen() as door:
                while self._awaited:
                    self._look()
                    ready = wait([door, *guests.values()], _PAUSE)
                    for rank in (rank for rank, guest in guests.items() if guest in ready):
                        raise RuntimeError(f"init_process_group: rank {rank} ended while others were still awaited")
                    if ready:
                        self._admit(self._stack.enter_context(door.accept()[0]), guests, lifelines)
            settings = library.settings_for(self._size, self._size, is_agreed=True)
            reserved = seats.reserve(command, self._size, self._look, self._stack)
        except RuntimeError as error:
            for guest in guests.values():
                _send(guest, {"error": str(error)})
            raise
        ordered = [lifelines[rank] for rank in range(self._size)]
        for rank, guest in guests.items():
            _send(guest, {"variables": settings | reserved[rank].variables}, [reserved[rank].descriptor, *ordered])
        return _welcome(settings | reserved[0].variables, [*map(os.dup, (reserved[0].descriptor, *ordered))])

    def _admit(self, guest: socket.socket, guests: dict[int, socket.socket], lifelines: dict[int, int]) -> None:
        message, descriptors = self._receive(guest) if _is_same_user(guest) else (None, [])
        for descriptor in descriptors:
            self._stack.callback(os.close, descriptor)
        if message is None:
            guest.close()
            return
        rank, size = message["rank"], message["size"]
        if size != self._size:
            fault = f"rank {rank} was given a world_size of {size}, but rank 0 one of {self._size}"
        elif rank in guests:
            fault = f"two processes claim rank {rank}. Is another job using {self._address.name}?"
        else:
            guests[rank], lifelines[rank] = guest, descriptors[0]
            self._awaited.remove(rank)
            return
        _send(guest, {"error": f"init_process_group: {fault}"})
        raise RuntimeError(f"init_process_group: {fault}")

    def _listen(self) -> socket.socket:
        door = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        is_file = not self._path.startswith("\0")
        if is_file and self._knock() is None:
            _remove(self._path)  # A killed job has left it.
        try:
            door.bind(self._path)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            raise RuntimeError(
                f"init_process_group: {self._address.name} is already in use by rank 0 of another job"
            ) from None
        if is_file:
            self._stack.callback(_remove, self._path)
        door.listen(self._size)
        return door

    def _knock(self) -> socket.socket | None:
        line = socket.socket(socket.AF_UNIX)
        if line.connect_ex(self._path) == 0:
            return self._stack.enter_context(line)
        line.close()
        return None

    def _visit(self, lifeline: socket.socket) -> Welcome:
        while (host := self._knock()) is None:
            self._look()
            time.sleep(_PAUSE)
        if not _is_same_user(host):
            raise RuntimeError(f"init_process_group: another user's process is at {self._address.name}")
        _send(host, {"rank": self._rank, "size": self._size}, [lifeline.fileno()])
        self._awaited.clear()  # Rank 0 knows better who is missing.
        message, descriptors = self._receive(host)
        if message is None:
            raise RuntimeError("init_process_group: rank 0 ended while others were still awaited")
        if "error" in message:
            raise RuntimeError(message["error"])
        return _welcome(message["variables"], descriptors)

    def _receive(self, line: socket.socket) -> tuple[Any, list[int]]:
        text = b""
        descriptors: list[int] = []
        while not text.endswith(b"\n"):
            if not wait([line], _PAUSE):
                self._look()
                continue
            try:
                part, more, _, _ = socket.recv_fds(line, 1 << 16, MOST_RANKS + 1)
            except ConnectionError:
                part = b""
            if not part:
                return None, descriptors
            text, descriptors = text + part, descriptors + more
        return json.loads(text), descriptors

    def _look(self) -> None:
        """Raise if there is no point in waiting longer."""
        if self._family is not None and self._family.ended and self._awaited:
            raise RuntimeError(f"init_process_group: rank {self._family.ended[0]} has exited without calling it")
        waited = time.monotonic() - self._start
        ranks = ", ".join(map(str, sorted(self._awaited)))
        whom = f"rank{'s' * (len(self._awaited) > 1)} {ranks}" if ranks else "the other ranks"
        if waited > self._timeout:
            raise RuntimeError(f"init_process_group: timed out after {self._timeout:g} s of waiting for {whom}")
        if waited > _NOTICE_AFTER and self._awaited and self._family is None and not self._has_noticed:
            self._has_noticed = True
            notice = f"rank {self._rank} is waiting for {whom} at {self._address.name} on this machine"
            print(f"rushlight: {notice}. {how_to_span(self._size)}", file=sys.stderr, flush=True)


def _welcome(variables: dict[str, str], descriptors: list[int]) -> Welcome:
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    seat, *lifelines = descriptors
    return Welcome(variables | {"PMI_FD": str(seat)}, seat, [socket.socket(fileno=each) for each in lifelines])


def _send(line: socket.socket, message: object, descriptors: list[int] | None = None) -> None:
    text = json.dumps(message).encode() + b"\n"
    with contextlib.suppress(ConnectionError):  # The death of the other end is noticed elsewhere.
        line.sendall(text[socket.send_fds(line, [text], descriptors) if descriptors else 0 :])


def _is_same_user(line: socket.socket) -> bool:
    """A socket without a file has no permissions. Where it has one, that is in the user's own directory."""
    if sys.platform != "linux":
        return True
    _, user, _ = struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
