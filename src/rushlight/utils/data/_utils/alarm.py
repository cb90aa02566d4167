"""Tells the main thread of a worker's death while it is busy with something other than the loader.

An exception from a signal handler can land anywhere, so the program first gets some time to ask for its next batch.
"""

from __future__ import annotations

import signal
import threading
import time
import weakref
from collections.abc import Callable
from multiprocessing.util import is_exiting
from types import FrameType
from typing import Any, Protocol

_DELAY = 3.0  # Seconds.


class Watched(Protocol):
    def news_of_death(self) -> str | None: ...


_watched: weakref.WeakKeyDictionary[Watched, float | None] = weakref.WeakKeyDictionary()  # With when to raise.
_is_installed = False
_previous: Callable[[int, FrameType | None], Any] | None = None


def watch(pool: Watched) -> None:
    """From the main thread, for workers that are this process's own children."""
    global _is_installed, _previous
    handler = signal.getsignal(signal.SIGCHLD)
    # A handler that has replaced this one may call it, so it is never wrapped in its turn.
    if handler is signal.SIG_DFL or (callable(handler) and not _is_installed):
        _is_installed, _previous = True, handler if callable(handler) else None
        signal.signal(signal.SIGCHLD, _on_child_signal)
    _watched[pool] = None


def _on_child_signal(number: int, frame: FrameType | None) -> None:
    if _previous is not None:
        _previous(number, frame)
    for pool, due in list(_watched.items()):
        if is_exiting() or (news := pool.news_of_death()) is None:
            continue
        if due is None:
            _watched[pool] = time.monotonic() + _DELAY
            threading.Thread(target=_ring, args=(weakref.ref(pool),), name="DataLoader alarm", daemon=True).start()
        elif time.monotonic() >= due:
            _watched.pop(pool, None)
            raise RuntimeError(news)


def _ring(pool: weakref.ref[Watched]) -> None:
    time.sleep(_DELAY)
    if pool() is not None:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGCHLD)
