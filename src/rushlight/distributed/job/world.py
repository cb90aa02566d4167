"""The MPI job of this process, which lasts as long as the process does, and what is known of its other ranks."""

from __future__ import annotations

import atexit
import collections
import contextlib
import os
import select
import socket
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypeVar

from rushlight import _family
from rushlight.backends import placement
from rushlight.backends.placement import Place
from rushlight.distributed.job import library
from rushlight.distributed.job.address import Address
from rushlight.distributed.job.meeting import Meeting

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

T = TypeVar("T")

_LOOK_EVERY = 0.1  # Seconds.
# What a rank sent before it ended may still be on its way. Looks are counted, since a process may be paused for long.
_LOOKS_OF_GRACE = 20

# Its input ends with the rank. It speaks to the launcher once that has had time to pass on the rank's last words.
_WITNESS = """trap "" INT
if ! read -r verdict; then echo "$1" >&2; elif [ -z "$verdict" ]; then exit; fi
if [ -n "$2" ]; then read -r _; sleep 1; echo "$2"; fi"""
_ABORT = "cmd=abort exitcode=1"  # As MPI_Abort says it.


class World:
    """A world of one. Ranks are those of MPI_COMM_WORLD."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size, self.pid = rank, size, os.getpid()
        self.names = list(range(size))  # The ranks as the program has numbered them.
        self._gone: dict[int, float] = {}  # With the time of noticing.
        self._looks = collections.deque([0.0], _LOOKS_OF_GRACE)
        self._lock = threading.Lock()

    def start(self, timeout: float) -> None:
        self._initialize(_without_launcher() | library.settings_for(1, 1, is_agreed=True), timeout)

    def check(self, names: Collection[int] | None, since: float) -> None:
        if (now := time.monotonic()) - self._looks[-1] >= _LOOK_EVERY:
            with self._lock:
                self._looks.append(now)
                self._gone = dict.fromkeys(self._departed(), now) | self._gone
        if self._gone:
            for rank, noticed in sorted(self._gone.items(), key=lambda item: item[1]):
                if self._looks[0] > max(noticed, since) and (names is None or self.names[rank] in names):
                    raise RuntimeError(
                        f"rank {self.names[rank]} has exited or been killed, "
                        f"and rank {self.names[self.rank]} is still waiting for it"
                    )

    def guarded(self, call: Callable[[], T], timeout: float, names: Collection[int] | None = None) -> T:
        """MPI cannot give up a call that blocks, so it is left to a thread that nobody need wait for."""
        results: list[T] = []
        errors: list[Exception] = []

        def work() -> None:
            try:
                results.append(call())
            except Exception as error:
                errors.append(error)

        thread, since = threading.Thread(target=work, name="rushlight-mpi", daemon=True), time.monotonic()
        thread.start()
        while thread.join(_LOOK_EVERY) or thread.is_alive():  # type: ignore[func-returns-value]
            self.check(names, since)
            if time.monotonic() - since > timeout:
                raise RuntimeError(f"rank {self.names[self.rank]} timed out after {timeout:g} s of waiting for others")
        if errors:
            raise errors[0]
        return results[0]

    def _departed(self) -> list[int]:
        return []

    def _initialize(self, variables: dict[str, Any], timeout: float) -> None:
        mpi = library.load()
        try:
            if not mpi.Is_initialized():
                with library.environment(variables):
                    self.guarded(library.initialize, timeout)
            self.guarded(mpi.COMM_WORLD.Barrier, timeout)
        finally:
            library.unlink_segments()


class Gathered(World):
    """Ranks that were started separately. They never call MPI_Finalize, which would make each wait for all."""

    def __init__(self, rank: int, size: int, address: Address) -> None:
        super().__init__(rank, size)
        self._address = address
        self._lifelines: list[socket.socket] = []

    def start(self, timeout: float) -> None:
        self._life, lifeline = socket.socketpair()
        os.register_at_fork(after_in_child=self._life.close)  # Or a loader's workers would keep this rank "alive".
        with contextlib.ExitStack() as stack:
            stack.enter_context(lifeline)
            welcome = Meeting(self._address, self.rank, self.size, timeout, stack).attend(lifeline)
            self._lifelines = welcome.lifelines
            self._initialize(_without_launcher() | welcome.variables, timeout)

    def _departed(self) -> list[int]:
        lines = select.poll()
        for line in self._lifelines:
            lines.register(line, select.POLLIN)
        ended = dict(lines.poll(0))
        return [rank for rank, line in enumerate(self._lifelines) if line.fileno() in ended]


class Launched(World):
    """Ranks that `mpiexec` or `srun` started. If one exits without MPI_Finalize, they are all ended.

    So a rank that has finished must wait for the rest, and tells them, in case they are waiting for it.
    """

    def __init__(self, place: Place) -> None:
        super().__init__(place.rank, place.size)
        self._place = place
        self._farewells: Intracomm | None = None

    def start(self, timeout: float) -> None:
        mpi = library.load()
        self._finalizes = not mpi.Is_initialized()  # Otherwise that is left to whoever started MPI.
        self._post_witness()
        self._initialize(library.settings_for(self._place.local_size, self.size, is_agreed=False), timeout)
        if (found := mpi.COMM_WORLD.Get_size()) != self.size:
            raise RuntimeError(
                f"init_process_group: {self.size} ranks were started, but MPI sees {found}. Use the mpiexec of the "
                f"library that mpi4py has loaded ({mpi.get_vendor()[0]}), or `srun --mpi=pmi2`"
            )
        self._farewells = self.guarded(mpi.COMM_WORLD.Dup, timeout)

    def _post_witness(self) -> None:
        """MPICH's launcher names no rank, and kills the others before they could. It waits while PMI_FD is open.

        Unless a signal killed the rank, it spares those on other machines, which would wait until their timeout. So the
        witness then aborts the job. The rank could not: it may leave by `os._exit`, or have its report yet to write.
        """
        seat = placement.number("PMI_FD")
        self._aborts = seat is not None and "MPI_LOCALNRANKS" in os.environ and self._place.local_size < self.size
        words = f"rushlight: rank {self.rank} (process {self.pid} on {socket.gethostname()}) has died"
        self._witness = subprocess.Popen(
            ["/bin/sh", "-c", _WITNESS, "rushlight-witness", words, _ABORT if self._aborts else ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL if seat is None else seat,
            bufsize=0,
        )
        atexit.register(self._end)
        os.register_at_fork(after_in_child=self._let_go)

    def _let_go(self) -> None:
        if self._witness.stdin is not None and not self._witness.stdin.closed:
            self._witness.stdin.close()
            if (seat := placement.number("PMI_FD")) is not None:
                os.close(seat)

    def _departed(self) -> list[int]:
        ranks, status = [], library.load().Status()
        while self._farewells is not None and (message := self._farewells.improbe(status=status)):
            message.recv()
            ranks.append(status.Get_source())
        return ranks

    def _end(self) -> None:
        if os.getpid() != self.pid:
            return
        if self._aborts and self._finalizes and _family.has_failed() and self._witness.stdin is not None:
            self._witness.stdin.write(b"failed\n")
        else:
            self._witness.communicate(b"\n")
        mpi = library.load()
        if self._farewells is None or mpi.Is_finalized():
            return
        if _family.has_failed():
            print(f"rushlight: rank {self.names[self.rank]} has failed, which ends the job", file=sys.stderr)
            if self._finalizes:
                return
        sent = [self._farewells.isend(None, rank) for rank in range(self.size)]
        while len(self._gone) < self.size or not mpi.Request.Testall(sent):  # MPI_Finalize would spin meanwhile.
            with self._lock:
                self._gone = dict.fromkeys(self._departed(), 0.0) | self._gone
            time.sleep(0.005)
        self._farewells = None
        if self._finalizes:
            mpi.Finalize()


def _without_launcher() -> dict[str, str | None]:
    """Changes to the environment that hide a launcher's job in which this process has no seat."""
    return dict.fromkeys(name for name in os.environ if name.startswith(library.LAUNCHER_PREFIXES))


def launched_place() -> Place | None:
    """None unless this very process can use its launcher's MPI job. A child inherits the variables, but no seat."""
    if (seat := placement.number("PMI_FD")) is not None:
        try:
            has_seat = _family.current is None and stat.S_ISSOCK(os.fstat(seat).st_mode)
        except OSError:
            has_seat = False
    else:
        has_seat = _family.current is None and ("PMI_PORT" in os.environ or "PMIX_RANK" in os.environ)
    return placement.from_launcher() if has_seat else None
