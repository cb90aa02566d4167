"""The main process's hold on a loader's workers: starting them, hearing from them, and ending them."""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import os
import pickle
import select
import signal
import socket
import threading
import time
import weakref
from collections.abc import Iterator
from multiprocessing.reduction import ForkingPickler
from multiprocessing.util import is_exiting
from typing import Any

from rushlight._family import signal_name
from rushlight.utils.data._utils import alarm
from rushlight.utils.data._utils.buffers import Borrower, Window, discard
from rushlight.utils.data._utils.channel import Channel
from rushlight.utils.data._utils.packing import Parcel
from rushlight.utils.data._utils.worker import Job, Reply, Request, serve

# Seconds.
_GRACE = 2.0  # For a worker to finish its batch and leave by itself.
_GRACE_AT_EXIT = 0.2
_LOOK_EVERY = 0.5  # A worker's own children can keep its socket open after its death.


class Worker:
    def __init__(self, number: int, end: socket.socket) -> None:
        self.number, self.channel, self.borrower = number, Channel(end, blocks=False), Borrower()
        self.process: Any = None
        self.owed = 0  # The replies that have been asked for and not yet taken.
        self.stale = 0  # The first of those, which belong to an abandoned epoch.
        self.is_dismissed = False

    def request(self, epoch: int, indices: Any) -> None:
        self.channel.send(Request(epoch, pickle.dumps(indices, 5), self.borrower.receipt()))
        self.owed += 1

    def dismiss(self) -> None:
        """Have it leave once it has answered, while the program is still busy with those batches."""
        if not self.is_dismissed:
            self.is_dismissed = True
            self.channel.send(None)

    def has_reply(self) -> bool:
        while self.stale and self.channel.inbox:
            self.take()
            self.stale -= 1
        return bool(self.channel.inbox)

    def take(self) -> tuple[Reply, list[Window]]:
        reply = self.channel.inbox.popleft()
        self.owed -= 1
        return reply, self.borrower.accept(reply.delivery) if isinstance(reply, Parcel) else []

    def obituary(self) -> str:
        self.process.join(_GRACE)
        code, who = self.process.exitcode, f"DataLoader worker {self.number} (pid {self.process.pid})"
        if code is None or code >= 0:
            how = "" if code is None else f" with exit code {code}"
            return f"{who} exited unexpectedly{how}. Rerunning with num_workers=0 may show why"
        name = signal_name(-code)
        hint = ". The system sends that when memory runs out: try fewer workers" if -code == signal.SIGKILL else ""
        return f"{who} exited unexpectedly, killed by signal {name} ({signal.strsignal(-code)}){hint}"


class _Postponed:
    """Pickles a job while its process starts, as locks and shared values demand, but keeps the bytes for the socket.

    `start` would wait for each child to import the program and read them, and for ever if the child died first.
    """

    def __init__(self, job: Job) -> None:
        self._job, self.pickled = job, b""

    def __reduce__(self) -> tuple[Any, ...]:
        self.pickled = bytes(ForkingPickler.dumps(self._job))
        return type(None), ()


class Pool:
    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self.is_closed = False
        self._next_look = 0.0
        _pools.add(self)

    def start(self, job: Job, context: Any) -> None:
        context = context or multiprocessing.get_context()
        method = context.get_start_method()
        is_ours = method != "forkserver" and threading.current_thread() is threading.main_thread()
        for number in range(job.num_workers):
            ours, theirs = socket.socketpair()
            self.workers.append(worker := Worker(number, ours))
            postponed = None if method == "fork" else _Postponed(job)
            arguments = number, theirs, os.getpid() if is_ours else None, postponed or job
            process = context.Process(target=serve, args=arguments, name=f"DataLoader worker {number}", daemon=True)
            with theirs, _interrupts_held(method):
                process.start()
                worker.process = process
            if postponed is not None:
                worker.channel.send(postponed.pickled)
        if is_ours:
            alarm.watch(self)

    def news_of_death(self) -> str | None:
        """For a signal handler, so it reads no socket."""
        # A scheduler's SIGTERM reaches the workers too. A program that handles it is left to save its state.
        harmless = None, 0, -signal.SIGTERM if callable(signal.getsignal(signal.SIGTERM)) else None
        for worker in () if self.is_closed else self.workers:
            if (worker.owed or not worker.is_dismissed) and worker.process.exitcode not in harmless:
                return worker.obituary()
        return None

    def listen(self, seconds: float) -> None:
        """Wait at most this long for news from any worker. Raise RuntimeError if one has died."""
        poller = select.poll()
        channels = {each.channel.socket.fileno(): each.channel for each in self.workers if not each.channel.has_ended}
        for descriptor, channel in channels.items():
            poller.register(descriptor, select.POLLIN | (select.POLLOUT if channel.unsent else 0))
        for descriptor, _ in poller.poll(math.ceil(1000 * min(seconds, _LOOK_EVERY))):
            channels[descriptor].flush()
            channels[descriptor].read()
        if looks := time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_EVERY
        for worker in self.workers:
            if worker.channel.has_ended or (looks and not worker.process.is_alive()):
                worker.channel.drain()
                if not worker.is_dismissed or len(worker.channel.inbox) < worker.owed:
                    raise RuntimeError(worker.obituary())

    def close(self, is_patient: bool = True) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        processes = [worker.process for worker in self.workers if worker.process is not None]
        try:
            for worker in self.workers:
                worker.dismiss()
                with contextlib.suppress(OSError):  # What it sends from now on fails, so it skips its other requests.
                    worker.channel.socket.shutdown(socket.SHUT_RD)
            deadline = time.monotonic() + (_GRACE_AT_EXIT if is_exiting() else _GRACE) * is_patient
            for process in processes:
                process.join(max(deadline - time.monotonic(), 0))
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.join()
                process._popen.close()  # Its descriptors. After `process.close` nobody could ask how it had ended.
            self._free(any(process.exitcode for process in processes))

    def _free(self, needs_sweep: bool) -> None:
        unread = []
        for worker in self.workers:
            worker.channel.drain()
            worker.channel.socket.close()
            unread += [reply.delivery for reply in worker.channel.inbox if isinstance(reply, Parcel)]
            worker.channel.inbox.clear()
            needs_sweep |= worker.borrower.close()
        if needs_sweep or any(delivery.tickets for delivery in unread):
            discard(unread)

    def disown(self) -> None:
        """In a forked child. Its copies of the sockets would hide the parent's death from the workers."""
        self.is_closed = True
        for worker in self.workers:
            worker.channel.socket.close()
            worker.borrower.close()
            # Or after a bare `os.fork`, the child's exit would terminate them.
            multiprocessing.process._children.discard(worker.process)  # type: ignore[attr-defined]


@contextlib.contextmanager
def _interrupts_held(method: str) -> Iterator[None]:
    """Put off Ctrl-C, which Python would drop if it came inside a fork's hooks, leaving their locks held.

    A child inherits the mask, so it prints no traceback before it has set its own handler.
    """
    if method == "spawn":
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # Starting it clears the mask.
    # A fork server would hand the mask on to every process that the program ever starts.
    masked, before = [] if method == "forkserver" else [signal.SIGINT], signal.pthread_sigmask(signal.SIG_BLOCK, [])
    handler, caught = signal.getsignal(signal.SIGINT), []
    # The mask is not enough, since another thread can take the signal on this one's behalf.
    defers = callable(handler) and threading.current_thread() is threading.main_thread()
    try:
        if defers:
            signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
        signal.pthread_sigmask(signal.SIG_BLOCK, masked)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        if defers:
            signal.signal(signal.SIGINT, handler)
        if caught:
            signal.raise_signal(signal.SIGINT)


def _disown_all() -> None:
    for pool in _pools:
        pool.disown()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_all)
