"""Where a launcher has put this process, and with how many others it shares the machine."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

SHARERS = "RUSHLIGHT_SHARERS"  # Set by our own launchers, which may be nested in others.


class Place(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int


def number(*variables: str) -> int | None:
    """The value of the first of these that holds a whole number."""
    values = (os.environ.get(variable, "") for variable in variables)
    return next((int(value) for value in values if value.isdecimal()), None)


def from_launcher() -> Place | None:
    """What `mpiexec` or `srun` says. Slurm's counts for the whole job are also set in a batch script, so are unused."""
    rank = number("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
    size = number("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
    if rank is None or not size:
        return None
    local_rank = number("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
    local_size = number("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS") or _tasks_on_this_node()
    return Place(rank, size, local_rank or 0, local_size)


def _tasks_on_this_node() -> int:
    node = number("SLURM_NODEID") or 0
    for tasks, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        node -= int(repeats or 1)  # "4(x2),3" is 4, 4 and 3.
        if node < 0:
            return int(tasks) or 1
    return 1


def sharers() -> int:
    """How many ranks run on this machine."""
    return number(SHARERS, "LOCAL_WORLD_SIZE") or (place.local_size if (place := from_launcher()) else 1)


def sharers_of_gpu(visible: int) -> int:
    """Ranks are taken to spread evenly over the GPUs, unless each has been shown GPUs of its own."""
    if (ranks := sharers()) <= visible:
        return 1
    shown = os.environ.get("CUDA_VISIBLE_DEVICES")
    if shown is not None:
        try:
            with open(f"/proc/{os.getppid()}/environ", "rb") as file:
                if os.fsencode(f"CUDA_VISIBLE_DEVICES={shown}") not in file.read().split(b"\0"):
                    return 1
        except OSError:
            return 1
    return -(-ranks // visible)
