"""A worker process, from its start to its end."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import gc
import os
import pickle
import random
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpy.random  # Before any fork, or each worker would import it to seed it.

from rushlight.backends.cpu import shared
from rushlight.core.random import manual_seed
from rushlight.core.threads import set_num_threads
from rushlight.memory import origin, set_budget
from rushlight.utils.data._utils import stacking
from rushlight.utils.data._utils.buffers import Lender, Receipt
from rushlight.utils.data._utils.channel import Channel
from rushlight.utils.data._utils.failures import Failure
from rushlight.utils.data._utils.fetch import Fetcher, Source
from rushlight.utils.data._utils.packing import Parcel, pack

_SET_PARENT_DEATH_SIGNAL = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any  # This worker's own copy.
    rng: Any = None
    worker_method: str = "multiprocessing"


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Which worker this process is, or None in the main process."""
    return _worker_info


class Job(NamedTuple):
    source: Source
    worker_init_fn: Callable[[int], None] | None
    num_workers: int
    base_seed: int


class Request(NamedTuple):
    epoch: int
    indices: bytes  # Pickled apart, so that one which cannot be rebuilt fails only its batch.
    receipt: Receipt


class EndOfStream:
    """The reply of a worker whose stream has no more."""


Reply = Parcel | Failure | EndOfStream


def serve(number: int, end: socket.socket, parent: int | None, job: Job | None) -> None:
    """Answer each request in turn, until a None or the socket's end. With no `job`, that is the first message."""
    _prepare_process(end, parent)
    channel = Channel(end, blocks=True)
    worker = _Worker(number, job or channel.receive())
    while (request := channel.receive()) is not None:
        reply = worker.answer(request)
        if not channel.send(reply):
            for ticket in reply.delivery.tickets.values() if isinstance(reply, Parcel) else ():
                shared.redeem(ticket)  # Or it would keep its block for ever.
            break


class _Worker:
    def __init__(self, number: int, job: Job | bytes) -> None:
        self._number = number
        self._lender = stacking.lender = Lender()
        self._failure: Failure | None = None
        self._epoch: int | None = None
        try:
            self._start(pickle.loads(job) if isinstance(job, bytes) else job)
        except Exception as error:
            self._failure = Failure(error, number)

    def _start(self, job: Job) -> None:
        global _worker_info
        number, seed, self._source = self._number, job.base_seed + self._number, job.source
        random.seed(seed)
        manual_seed(seed)
        np.random.seed(np.random.SeedSequence([number, job.base_seed]).generate_state(4))
        _worker_info = WorkerInfo(number, job.num_workers, seed, job.source.dataset)
        if job.worker_init_fn is not None:
            job.worker_init_fn(number)

    def answer(self, request: Request) -> Reply:
        self._lender.settle(request.receipt)
        if self._failure is not None:
            return self._failure
        try:
            if request.epoch != self._epoch:
                self._fetcher, self._epoch = Fetcher(self._source), request.epoch
            return pack(functools.partial(self._fetcher, pickle.loads(request.indices)), self._lender)
        except Exception as error:
            has_ended = isinstance(error, StopIteration) and self._source.is_stream
            return EndOfStream() if has_ended else Failure(error, self._number)


def _prepare_process(end: socket.socket, parent: int | None) -> None:
    global _worker_info
    _worker_info = None
    gc.freeze()  # Collecting what a fork has inherited would copy its pages, and run the parent's finalizers.
    # Ctrl-C is the main process's to answer. Unlike SIG_IGN, a handler does not pass to programs that a dataset runs.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    _end_with_parent(end, parent)
    set_num_threads(1)
    origin.running.fixed = origin.UNKNOWN  # Nothing diagnoses a worker, so no operation need look for its line.
    set_budget(None)  # A budget would count all that the parent holds, and spill it again from each worker.


def _end_with_parent(end: socket.socket, parent: int | None) -> None:
    """The kernel's way needs no help from Python, but it follows the parent's thread, so it is for the main one."""
    is_tied = _prctl and parent and not _prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    if is_tied and os.getppid() == parent:
        return

    def watch(own_end: socket.socket) -> None:
        poller = select.poll()
        poller.register(own_end, select.POLLHUP)
        with contextlib.suppress(OSError):
            poller.poll()
        os._exit(1)

    threading.Thread(target=watch, args=(end.dup(),), name="DataLoader watchdog", daemon=True).start()
