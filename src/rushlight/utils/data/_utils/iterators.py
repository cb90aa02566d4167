"""A loader's passes over its data: in this process, or through workers.

After an error in one batch, the next can still be asked for. No iterator holds its loader, which may hold it, so
that workers end as soon as the program lets go of both.
"""

from __future__ import annotations

import itertools
import math
import time
import warnings
from collections import deque
from collections.abc import Iterator
from multiprocessing.util import Finalize
from typing import TYPE_CHECKING, Any, Self

from rushlight.cuda.selection import is_available
from rushlight.utils.data._utils.failures import Failure
from rushlight.utils.data._utils.fetch import Fetcher, Source
from rushlight.utils.data._utils.packing import Parcel, unpack
from rushlight.utils.data._utils.pin_memory import pin_memory
from rushlight.utils.data._utils.pool import Pool, Worker
from rushlight.utils.data._utils.worker import Job
from rushlight.utils.data.sampler import count_batches, draw_seed

if TYPE_CHECKING:
    from rushlight.utils.data.dataloader import DataLoader

_NO_MORE = object()


class _BaseDataLoaderIter:
    def __init__(self, loader: DataLoader[Any]) -> None:
        self._source = Source(loader.dataset, loader.collate_fn, loader._auto_collation, loader.drop_last)
        self._index_sampler, self._batch_size = loader._index_sampler, loader.batch_size
        self._pin_memory = loader.pin_memory and is_available()
        if loader.pin_memory and not self._pin_memory:
            warnings.warn(
                "'pin_memory' argument is set as true but no accelerator is found, so batches are not pinned",
                stacklevel=5,
            )
        self._sampler_iter: Iterator[Any] = iter(self._index_sampler)
        self._base_seed = draw_seed(loader.generator)  # PyTorch draws it even if it has no workers.
        self._num_yielded = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        batch = self._next_data()
        self._num_yielded += 1
        return pin_memory(batch) if self._pin_memory else batch

    def next(self) -> Any:
        """The spelling of older tutorials."""
        return next(self)

    def __len__(self) -> int:
        if self._source.is_stream:
            return count_batches(len(self._source.dataset), self._batch_size or 1, self._source.drop_last)
        return len(self._index_sampler)

    def _next_data(self) -> Any:
        raise NotImplementedError


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader[Any]) -> None:
        if loader.timeout and not loader.num_workers:
            raise AssertionError(
                f"DataLoader: timeout={loader.timeout} is a wait for workers, so it needs num_workers > 0"
            )
        super().__init__(loader)
        self._fetcher = Fetcher(self._source)

    def _next_data(self) -> Any:
        return self._fetcher(next(self._sampler_iter))


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    """Each worker has `prefetch_factor` requests, and is sent another whenever one of its replies is taken."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        super().__init__(loader)
        if not loader.prefetch_factor or loader.prefetch_factor < 0:
            raise AssertionError(f"DataLoader: workers need a positive prefetch_factor, not {loader.prefetch_factor}")
        self._prefetch_factor, self._timeout, self._in_order = loader.prefetch_factor, loader.timeout, loader.in_order
        self._persistent_workers = loader.persistent_workers
        self._turns: deque[Worker] = deque()  # Who owes each batch that has been asked for, oldest first.
        self._epoch = 0
        self._pool = Pool()
        # With a priority, it also runs at exit, before `multiprocessing` terminates what is left.
        Finalize(self, self._pool.close, exitpriority=10)
        job = Job(self._source, loader.worker_init_fn, loader.num_workers, self._base_seed)
        try:
            self._pool.start(job, loader.multiprocessing_context)
            self._reset()
        except BaseException:
            self._pool.close(is_patient=False)
            raise

    @property
    def _workers(self) -> list[Any]:
        return [worker.process for worker in self._pool.workers]

    def _has_workers(self) -> bool:
        return not self._pool.is_closed

    def _shutdown_workers(self) -> None:
        self._turns.clear()
        self._pool.close()

    def _reset(self) -> None:
        """Begin an epoch. Workers are not seeded again: their generators run on, as in PyTorch."""
        self._epoch, self._num_yielded = self._epoch + 1, 0
        self._turns.clear()
        for worker in self._pool.workers:
            worker.stale = worker.owed
        self._sampler_iter = iter(self._index_sampler)
        for worker in itertools.chain(*[self._pool.workers] * self._prefetch_factor):
            self._request(worker)

    def _request(self, worker: Worker) -> None:
        indices = _NO_MORE if worker.is_dismissed else next(self._sampler_iter, _NO_MORE)
        if indices is not _NO_MORE:
            worker.request(self._epoch, indices)
            self._turns.append(worker)
        elif not self._persistent_workers:
            for each in self._pool.workers:
                each.dismiss()

    def _next_data(self) -> Any:
        while self._turns:
            if self._pool.is_closed:
                raise RuntimeError(
                    "DataLoader: this iterator has lost its workers, to an error, to Ctrl-C or by being inherited in a "
                    "fork. Iterate over the loader again"
                )
            try:
                worker = self._wait()
                reply, windows = worker.take()
                self._turns.remove(worker)
            except BaseException:  # Ctrl-C can come anywhere in a message, so nothing here can be trusted again.
                self._pool.close(is_patient=False)
                raise
            if isinstance(reply, Parcel | Failure):
                self._request(worker)
                if isinstance(reply, Failure):
                    raise reply.rebuilt()
                return unpack(reply.body, windows)
        if not self._persistent_workers:
            self._pool.close()
        raise StopIteration

    def _wait(self) -> Worker:
        """The worker whose reply comes next, once that has arrived."""
        deadline, patience = time.monotonic() + (self._timeout or math.inf), 0.0
        candidates = self._turns if not self._in_order else [self._turns[0]]
        while True:
            self._pool.listen(patience)
            if worker := next(filter(Worker.has_reply, candidates), None):
                return worker
            if (patience := deadline - time.monotonic()) <= 0:
                late = self._turns[0]
                raise RuntimeError(
                    f"DataLoader timed out after {self._timeout} seconds, waiting for worker {late.number} "
                    f"(pid {late.process.pid})"
                )
