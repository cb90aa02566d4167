"""Operations in flight, and how they advance.

An operation is a generator of *steps*. It starts MPI requests and yields them, and is resumed when they are complete.
MPI moves data only while it is being called, so whoever waits for anything advances all operations. While nobody
waits, a thread does so now and then, which is enough for callbacks to run and for other ranks to finish.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Generator
from datetime import timedelta
from typing import Any, NamedTuple, TypeAlias

from rushlight import futures
from rushlight.distributed import job
from rushlight.distributed.errors import DistBackendError
from rushlight.tensor import Tensor

Step: TypeAlias = tuple[Any, Any]  # A request, and a status for it to fill or None.
Steps: TypeAlias = Generator[list[Step], None, Any]

_SPIN_SECONDS = 0.002  # With nothing happening for this long, a wait begins to sleep...
_SLEEP_SHARE = 1 / 16  # ...for this share of the time since, which bounds the delay that it adds.
_LONGEST_SLEEP = 0.001
_POLLS = 16  # MPI moves a little of a large message in each call.
_CHECK_SECONDS = 0.05
_TICK_SECONDS = 0.005


def no_steps() -> Steps:
    yield from ()


class Mismatch(Exception):
    """Raised by steps that have left no message unmatched, so that the group can still be used.

    The program never sees it: the operation fails with a `DistBackendError` of the same text.
    """


class Lane:
    """Operations that run one after another, as the collectives of a group must."""

    def __init__(self) -> None:
        self.queue: deque[Work] = deque()
        self.fault: BaseException | None = None  # What left it out of step with the other ranks.


class Task(NamedTuple):
    name: str
    steps: Steps
    ranks: Collection[int]  # Those that it waits for, in the whole job.
    timeout: float
    results: list[Tensor]
    needs_all: bool  # Or else any one of the ranks will do.

    def require_ranks(self, since: float) -> None:
        """Raise RuntimeError if it waits in vain."""
        if not self.needs_all:
            for rank in self.ranks:
                with contextlib.suppress(RuntimeError):
                    return job.check([rank], since)
        job.check(self.ranks, since)


class Work:
    """A handle on an operation. Its tensors are not to be touched until `wait` has returned."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._requests: deque[Step] = deque()
        self._moved = time.monotonic()
        self._is_done = False
        self._error: BaseException | None = None
        self._source: int | None = None
        self._future: futures.Future[list[Tensor]] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._is_done:
            seconds = timeout.total_seconds() if timeout else None  # As in PyTorch, 0 means the group's.
            progress.wait(lambda: self._is_done, seconds)
            if not self._is_done:
                raise DistBackendError(f"{self._task.name}: Operation timed out after {seconds:g} s")
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        if not self._is_done:
            progress.advance()
            progress.give_up_on_the_lost(0.0)
        return self._is_done

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> BaseException | None:
        return self._error

    def result(self) -> list[Tensor]:
        if not self._is_done:
            raise RuntimeError("Work needs to be completed before calling result(). Should call wait() first")
        return self._task.results

    def source_rank(self) -> int:
        """The rank in the group from which a finished `irecv` has received."""
        if self._source is None:
            raise RuntimeError("source_rank() may only be called on a recv or irecv that has completed")
        return self._source

    _source_rank = source_rank

    def synchronize(self) -> None:
        self.wait()

    def get_future(self) -> futures.Future[list[Tensor]]:
        with progress.lock:
            if self._future is None:
                self._future = futures.Future()
                if self._is_done:
                    self._announce(self._future)
            return self._future

    def _announce(self, future: futures.Future[list[Tensor]]) -> None:
        if self._error is None:
            future.set_result(self._task.results)
        else:
            future.set_exception(self._error)

    def _advance(self) -> bool:
        """Go as far as is possible without waiting. Return whether the steps have ended."""
        requests = self._requests
        while True:
            while requests:
                if not _is_complete(*requests[0]):
                    return False
                requests.popleft()
                self._moved = progress.moved = time.monotonic()
            try:
                requests.extend(next(self._task.steps))
            except StopIteration as end:
                self._source = end.value
                return True


def _is_complete(request: Any, status: Any) -> bool:
    from mpi4py import MPI

    try:
        for _ in range(_POLLS):
            if request.Test(status):
                return True
    except MPI.Exception as error:
        if status is None or error.Get_error_class() != MPI.ERR_TRUNCATE:
            raise DistBackendError(f"MPI failed: {error}") from None
        status.Set_error(MPI.ERR_TRUNCATE)  # The steps know what they expected, and say so.
        return True
    return False


class Progress:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # Guards the lanes, and every call of MPI.
        self.moved = 0.0  # When a request last completed.
        self._lanes: dict[Lane, None] = {}  # Those with work.
        self._finished: deque[tuple[Work, futures.Future[list[Tensor]]]] = deque()
        self._abandoned: list[object] = []  # MPI may yet write to the buffers of these.
        self._polled = self._checked = 0.0
        self._has_work = threading.Event()
        self._thread: threading.Thread | None = None
        self._pid = os.getpid()

    def start(self, task: Task, lane: Lane, is_awaited: bool) -> Work:
        """Queue it, for the next `advance`."""
        work = Work(task)
        with self.lock:
            if lane.fault is not None:
                raise _after(task, lane.fault)
            self._lanes[lane] = None
            lane.queue.append(work)
            if not is_awaited:
                self._keep_going()
        return work

    def advance(self) -> None:
        with self.lock:
            for lane in list(self._lanes):
                self._advance_lane(lane)
            self._polled = time.monotonic()
        self._announce()

    def _advance_lane(self, lane: Lane) -> None:
        while lane.queue:
            try:
                if not lane.queue[0]._advance():
                    return
            except Mismatch as error:
                self._finish(lane, DistBackendError(*error.args))  # With no cause, whose frames would pin the buffers.
            except BaseException as error:
                self._break(lane, error if isinstance(error, Exception) else DistBackendError("it was interrupted"))
                if not isinstance(error, Exception):
                    raise
            else:
                self._finish(lane, None)
        self._lanes.pop(lane, None)

    def _finish(self, lane: Lane, error: BaseException | None) -> None:
        work = lane.queue[0]
        work._error, work._is_done = error, True
        lane.queue.popleft()
        if work._future is not None:
            self._finished.append((work, work._future))

    def _break(self, lane: Lane, error: BaseException) -> None:
        lane.fault = error
        first = lane.queue[0]
        self._abandoned += first._requests
        while lane.queue:
            work = lane.queue[0]
            self._finish(lane, error if work is first else _after(work._task, error))
            work._task.steps.close()

    def _announce(self) -> None:
        """Outside the lock, since a callback may wait for another thread."""
        while self._finished:
            try:
                work, future = self._finished.popleft()
            except IndexError:
                return
            work._announce(future)

    def wait(self, is_over: Callable[[], bool], seconds: float | None = None) -> None:
        """Advance until `is_over`, or nothing is left, or for `seconds`. Without those, each task has its timeout."""
        start = time.monotonic()
        while self._lanes and not is_over():
            self.advance()
            if is_over():
                return
            now = time.monotonic()
            if seconds is not None and now - start > seconds:
                return
            idle = now - max(start, self.moved)
            if idle < _SPIN_SECONDS:
                os.sched_yield()  # The rank that this one waits for may be waiting for the core.
            else:
                self.give_up_on_the_lost(now - start if seconds is None else 0.0)
                time.sleep(min(idle * _SLEEP_SHARE, _LONGEST_SLEEP))

    def give_up_on_the_lost(self, waited: float) -> None:
        """Fail what waits for a rank that has gone, or has stood still for its timeout while it was `waited` for."""
        now = time.monotonic()
        if now - self._checked < _CHECK_SECONDS:
            return
        with self.lock:
            self._checked = now
            for lane in list(self._lanes):
                self._advance_lane(lane)
                if not lane.queue:
                    continue
                task, moved = lane.queue[0]._task, lane.queue[0]._moved
                try:
                    task.require_ranks(moved)
                    if min(waited, now - moved) > task.timeout:
                        raise DistBackendError(
                            f"{task.name}: Timed out after {task.timeout:g} s of waiting for ranks {list(task.ranks)}"
                        )
                except RuntimeError as error:
                    self._break(lane, error)
        self._announce()

    def abandon(self, error: BaseException, lanes: Collection[Lane] | None = None) -> None:
        with self.lock:
            for lane in list(self._lanes) if lanes is None else lanes:
                if lane.queue:
                    self._break(lane, error)
                self._lanes.pop(lane, None)
        self._announce()

    def _keep_going(self) -> None:
        self._has_work.set()
        if self._thread is None:
            self._thread = threading.Thread(target=self._tick, name="rushlight-collectives", daemon=True)
            self._thread.start()
            atexit.register(self._stop)

    def _tick(self) -> None:
        while self._has_work.wait():
            time.sleep(_TICK_SECONDS)
            if time.monotonic() - self._polled >= _TICK_SECONDS:
                self.advance()
                while self._lanes and time.monotonic() - self.moved < _TICK_SECONDS / 32:  # Others are answering.
                    self.advance()
            with self.lock:
                if not self._lanes:
                    self._has_work.clear()

    def _stop(self) -> None:
        """The thread must not be inside MPI when that is finalized."""
        if os.getpid() == self._pid:
            self.abandon(DistBackendError("the process is exiting"))

    def forget_parent(self) -> None:
        self._abandoned.append(self._lanes)
        self.lock, self._lanes, self._thread, self._pid = threading.RLock(), {}, None, os.getpid()
        self._has_work, self._finished = threading.Event(), deque()


def _after(task: Task, fault: BaseException) -> DistBackendError:
    return DistBackendError(f"{task.name}: the group cannot be used after an earlier operation has failed: {fault}")


progress = Progress()
futures.drivers.append(progress.wait)
os.register_at_fork(after_in_child=progress.forget_parent)
