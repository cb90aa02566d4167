"""`torch.multiprocessing`: Python's own. A tensor that is sent to another process is copied, not shared."""

import multiprocessing
from multiprocessing import *  # noqa: F403

from rushlight.compat.absent import absent
from rushlight.compat.catalog import PROCESSES

__all__ = ["set_sharing_strategy", "spawn", "start_processes"]
__all__ += multiprocessing.__all__

spawn = absent("torch.multiprocessing.spawn", PROCESSES)
start_processes = absent("torch.multiprocessing.start_processes", PROCESSES)


def set_sharing_strategy(new_strategy: str) -> None:
    """Programs choose one so as not to run out of file descriptors, and copies use none."""
