"""Loads and starts the MPI library, so that it leaves nothing behind and disturbs nothing else in the process."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_SHM = "/dev/shm"
_CELLS, _CELL_SIZE, _LEAST_CELLS = 64, 8192, 2  # MPICH's queues. Each rank has two sets of cells.
_OVERHEAD = 32 << 10  # Of the segment, for each rank.

# UCX reads these as it is loaded. It would take over SIGHUP and SIGSEGV, and patch the allocator's `mmap` and `mremap`.
_ON_LOADING = {"UCX_DEBUG_SIGNO": "0", "UCX_ERROR_SIGNALS": "", "UCX_MEM_EVENTS": "no"}
# Otherwise each rank listens on every network interface, and UCX too takes room in /dev/shm.
_ON_ONE_MACHINE = {"UCX_TLS": "self,sysv", "FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo"}
_ON_SEVERAL = {"UCX_TLS": "^posix"}

LAUNCHER_PREFIXES = "PMI_", "PMIX_", "HYDI_", "MPI_LOCAL", "OMPI_COMM_WORLD_"


def load() -> Any:
    """The module `mpi4py.MPI`. Unlike a plain import, this does not start MPI."""
    if "mpi4py.MPI" in sys.modules:
        return sys.modules["mpi4py.MPI"]
    try:
        settings = importlib.import_module("mpi4py").rc
        settings.initialize = settings.finalize = False
        with environment(_unless_set(_ON_LOADING)):
            return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"init_process_group needs mpi4py and an MPI library: pip install 'rushlight[distributed]' ({error})"
        ) from None


def settings_for(local_size: int, size: int, is_agreed: bool) -> dict[str, str]:
    """The ranks of a machine need the same. Unless one decides for all, what is free now may not come into it."""
    settings = dict(_ON_ONE_MACHINE if local_size == size else _ON_SEVERAL)
    with contextlib.suppress(OSError):
        disk = os.statvfs(_SHM)
        room = disk.f_frsize * (disk.f_bavail if is_agreed else disk.f_blocks // 2) // local_size
        cells = min((room - _OVERHEAD) // (2 * _CELL_SIZE), _CELLS)
        if disk.f_blocks and cells < _LEAST_CELLS:  # MPICH would die of SIGBUS.
            needed = (_OVERHEAD + 2 * _LEAST_CELLS * _CELL_SIZE) >> 10
            raise RuntimeError(f"init_process_group: MPI needs {needed} KiB of {_SHM} for each rank, but it is full")
        if disk.f_blocks and cells < _CELLS:
            settings["MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_NUM_CELLS"] = str(cells)
    return _unless_set(settings)


def initialize() -> None:
    """mpi4py would hold Python's lock, and nothing could then notice that the ranks being waited for have died."""
    mpi, provided = load(), ctypes.c_int()
    if status := ctypes.CDLL(mpi.__file__).MPI_Init_thread(None, None, mpi.THREAD_MULTIPLE, ctypes.byref(provided)):
        raise RuntimeError(f"init_process_group: MPI could not start, and gave error {status}")
    for communicator in mpi.COMM_WORLD, mpi.COMM_SELF:
        communicator.Set_errhandler(mpi.ERRORS_RETURN)


def mapped_files() -> set[str]:
    try:
        lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return set()
    return {line[line.index("/") :] for line in lines if "/" in line}


def unlink_segments() -> None:
    """MPICH keeps their names until MPI_Finalize, so a killed job would leave them. Every rank must have them open."""
    for path in mapped_files():
        if path.startswith(f"{_SHM}/mpich_"):
            with contextlib.suppress(OSError):
                os.unlink(path)


@contextlib.contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)


def _unless_set(settings: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in settings.items() if name not in os.environ}
