"""What `rushlight run` does differently as one rank of several."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading

from rushlight import _family
from rushlight.backends import placement
from rushlight.backends.placement import Place
from rushlight.diagnose.source import say

_sending = threading.RLock()


def torchrun_variables(place: Place) -> dict[str, str]:
    counts = {
        "RANK": place.rank,
        "WORLD_SIZE": place.size,
        "LOCAL_RANK": place.local_rank,
        "LOCAL_WORLD_SIZE": place.local_size,
        "ROLE_RANK": place.rank,
        "ROLE_WORLD_SIZE": place.size,
    }
    return {name: str(count) for name, count in counts.items()} | {"ROLE_NAME": "default"}


def find_rank() -> int | None:
    """None for a process that is alone. Scripts read torchrun's variables early, so these are set from MPI's."""
    place = placement.from_launcher()
    # A lone task of Slurm's may be just a shell, in which libraries should not think that they are distributed.
    if place is not None and "RANK" not in os.environ and (place.size > 1 or "SLURM_PROCID" not in os.environ):
        os.environ |= torchrun_variables(place)
        os.environ.setdefault("MASTER_ADDR", "127.0.0.1")  # MPI needs none, but libraries insist on one.
        # Ranks that `srun` gave no MPI job meet by this number, so it tells its steps apart.
        step = (placement.number("SLURM_JOB_ID") or 0) * 64 + (placement.number("SLURM_STEP_ID") or 0)
        os.environ.setdefault("MASTER_PORT", str(29500 + step % 32000))
    return placement.number("RANK") if (placement.number("WORLD_SIZE") or 1) > 1 else None


def write_whole_lines() -> None:
    """So that those of several ranks do not mix, and none is lost when a rank is stopped."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)


def path_for(path: str, rank: int) -> str:
    stem, _, suffix = path.rpartition(".")
    return f"{stem}.rank{rank}.{suffix}"


def say_once(subject: object, text: str) -> None:
    """Through `--nproc`'s launcher, which drops what another rank has said on this subject."""
    if _family.current is None or not _family.current.relays:
        say(text)
        return
    try:
        with _sending:
            _family.current.line.send((subject, text))
    except OSError:
        say(text)


def tell_launcher_of_failure() -> None:
    """MPICH's launcher minds an exit only from a process that has greeted it. The other ranks would wait for ever."""
    seat = placement.number("PMI_FD")
    if _family.exit_is_failure and seat is not None and "mpi4py.MPI" not in sys.modules and _is_from_hydra(seat):
        say(f"rushlight: rank {os.environ.get('PMI_RANK')} has failed, which ends the job")
        with contextlib.suppress(OSError):
            os.write(seat, b"cmd=init pmi_version=1 pmi_subversion=1\n")
            os.read(seat, 1024)


def _is_from_hydra(seat: int) -> bool:
    """A child inherits the variable, but that descriptor is then another."""
    try:
        return "HYDI_CONTROL_FD" in os.environ and os.get_inheritable(seat)
    except OSError:
        return False
