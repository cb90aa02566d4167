"""Loading without workers, whose batches a rehearsal could not follow. It acts as a loader's only worker itself."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from rushlight.memory.keeper import keeper
from rushlight.utils.data._utils import worker
from rushlight.utils.data.dataloader import DataLoader, _BaseDataLoaderIter, _SingleProcessDataLoaderIter


class _AsWorker(_SingleProcessDataLoaderIter):
    """A dataset may count on `get_worker_info`, or on what `worker_init_fn` has opened."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._info = worker.WorkerInfo(0, 1, 0, loader.dataset)
        with self._in_worker():
            if loader.worker_init_fn is not None:
                loader.worker_init_fn(0)
            super().__init__(loader)

    def _next_data(self) -> Any:
        with self._in_worker():
            return super()._next_data()

    @contextlib.contextmanager
    def _in_worker(self) -> Iterator[None]:
        outer, worker._worker_info = worker._worker_info, self._info
        host = keeper.allocators["cpu"]
        records, host.records = host.records, False  # A batch from another process cannot be recomputed.
        try:
            yield
        finally:
            host.records |= records
            worker._worker_info = outer


def _get_iterator(loader: DataLoader[Any]) -> _BaseDataLoaderIter:
    return _AsWorker(loader) if loader.num_workers else _SingleProcessDataLoaderIter(loader)


def do_without_workers() -> None:
    """For the rest of this process."""
    DataLoader._get_iterator = _get_iterator  # type: ignore[method-assign, assignment]
