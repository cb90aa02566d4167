"""Threads may run backward into one leaf, and kernels run without Python's lock. So they take turns at its `.grad`."""

from __future__ import annotations

import os
import threading

LOCK_COUNT = 61  # Leaves share them, by `id(leaf) % LOCK_COUNT`, so that a tensor need not have its own. Lowest first.
locks: list[threading.RLock] = []


def _renew() -> None:
    locks[:] = [threading.RLock() for _ in range(LOCK_COUNT)]


_renew()
os.register_at_fork(after_in_child=_renew)  # The child has none of the threads that held them.
