"""Results that arrive later, as those of asynchronous collectives do."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

__all__ = ["Future", "collect_all", "wait_all"]

T = TypeVar("T")
S = TypeVar("S")

# Each works towards pending results until the condition that it is given holds, or until it has no work left.
drivers: list[Callable[[Callable[[], bool]], None]] = []


class Future(Generic[T]):
    """Callbacks run in the thread that completes it. `devices` needs no action: each buffer orders its own streams."""

    def __init__(self, *, devices: list[Any] | None = None) -> None:
        self._lock, self._completed = threading.Lock(), threading.Event()
        self._callbacks: list[Callable[[Future[T]], object]] = []
        self._result: Any = None
        self._error: BaseException | None = None

    def done(self) -> bool:
        return self._completed.is_set()

    def wait(self) -> T:
        while not self.done():
            for drive in drivers:
                drive(self.done)
            self._completed.wait(0.05)
        return self.value()

    def value(self) -> T:
        if not self.done():
            raise RuntimeError("Future.value: it has not completed yet; wait() gives the value once it has")
        if self._error is not None:
            raise self._error
        result: T = self._result
        return result

    def then(self, callback: Callable[[Future[T]], S]) -> Future[S]:
        """A future of what `callback` returns, once it has been called with this one."""
        chained: Future[S] = Future()

        def call(completed: Future[T]) -> None:
            try:
                result = callback(completed)
            except BaseException as error:
                failure = RuntimeError(f"Got the following error when running the callback: {error!r}")
                failure.__cause__ = error
                chained.set_exception(failure)
                if not isinstance(error, Exception):
                    raise
            else:
                chained.set_result(result)

        self.add_done_callback(call)
        return chained

    def add_done_callback(self, callback: Callable[[Future[T]], object]) -> None:
        with self._lock:
            if not self.done():
                self._callbacks.append(callback)
                return
        self._call(callback)

    def set_result(self, result: T) -> None:
        self._complete(result, None)

    def set_exception(self, result: BaseException) -> None:
        if not isinstance(result, BaseException):
            raise AssertionError(f"Future.set_exception: expected an exception, but got {result!r}")
        self._complete(None, result)

    def _complete(self, result: object, error: BaseException | None) -> None:
        with self._lock:
            if self.done():
                raise RuntimeError("a Future can only be marked completed once")
            self._result, self._error = result, error
            callbacks, self._callbacks = self._callbacks, []
            self._completed.set()
        for callback in callbacks:
            self._call(callback)

    def _call(self, callback: Callable[[Future[T]], object]) -> None:
        try:
            callback(self)
        except Exception:
            logging.getLogger(__name__).exception("A Future's callback failed")


def collect_all(futures: list[Future[Any]]) -> Future[list[Future[Any]]]:
    """A future of the list itself. It completes once they all have, or with the first error."""
    collected: Future[list[Future[Any]]] = Future()
    lock, left = threading.Lock(), len(futures)

    def count(future: Future[Any]) -> None:
        nonlocal left
        with lock:
            is_last = left == 1 or (left > 0 and future._error is not None)
            left = 0 if is_last else left - 1
        if is_last:
            collected._complete(list(futures), future._error)

    for future in futures:
        future.add_done_callback(count)
    if not futures:
        collected.set_result([])
    return collected


def wait_all(futures: list[Future[Any]]) -> list[Any]:
    return [future.wait() for future in collect_all(futures).wait()]
