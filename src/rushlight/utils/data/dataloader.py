"""`DataLoader`: a dataset and a sampler, as an iterable of batches."""

from __future__ import annotations

import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any, Generic, cast

from rushlight.core.random import Generator
from rushlight.utils.data._utils.collate import default_collate as default_collate, default_convert as default_convert
from rushlight.utils.data._utils.iterators import (
    _BaseDataLoaderIter as _BaseDataLoaderIter,
    _MultiProcessingDataLoaderIter as _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter as _SingleProcessDataLoaderIter,
)
from rushlight.utils.data._utils.worker import get_worker_info as get_worker_info
from rushlight.utils.data.dataset import Dataset, IterableDataset, Sample_co
from rushlight.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, count_batches

# Others are derived from these, so a later change would have no effect.
_FIXED = {"batch_sampler", "batch_size", "dataset", "drop_last", "persistent_workers", "sampler"}


class _DatasetKind:
    Map, Iterable = 0, 1


class _Endless:
    """The sampler of a stream, which has no indices."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class DataLoader(Generic[Sample_co]):
    """Yields `collate_fn(samples)` for each batch. With `batch_size=None`, yields `collate_fn(sample)`."""

    _is_built = False
    _iterator: _BaseDataLoaderIter | None = None  # That of persistent workers.

    def __init__(
        self,
        dataset: Dataset[Sample_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        _check_workers(num_workers, timeout, prefetch_factor, persistent_workers, multiprocessing_context)
        is_stream = isinstance(dataset, IterableDataset)
        if is_stream and (shuffle or sampler is not None or batch_sampler is not None):
            raise ValueError("DataLoader: an IterableDataset has its own order, so pass no shuffle or sampler")
        if sampler is not None and shuffle:
            raise ValueError("DataLoader: sampler option is mutually exclusive with shuffle")
        if batch_sampler is not None:
            if batch_size != 1 or shuffle or sampler is not None or drop_last:
                raise ValueError(
                    "DataLoader: batch_sampler option is mutually exclusive with batch_size, shuffle, sampler, and "
                    "drop_last"
                )
            batch_size = None
        elif batch_size is None and drop_last:
            raise ValueError("DataLoader: batch_size=None makes no batches, so it excludes drop_last")

        self.dataset = cast(Any, dataset)  # Whether it has a length is its own affair.
        if is_stream:
            sampler = _Endless()
        elif sampler is None:
            sampler = RandomSampler(self.dataset, generator=generator) if shuffle else SequentialSampler(self.dataset)
        if batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self.batch_size, self.drop_last = batch_size, drop_last
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate
        self.collate_fn: Callable[[Any], Any] = collate_fn
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.num_workers, self.persistent_workers, self.in_order = num_workers, persistent_workers, in_order
        self.prefetch_factor = 2 if num_workers and prefetch_factor is None else prefetch_factor
        self.timeout, self.worker_init_fn = timeout, worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self._dataset_kind = _DatasetKind.Iterable if is_stream else _DatasetKind.Map
        self._is_built = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_built and name in _FIXED:
            raise ValueError(f"{name} attribute should not be set after {type(self).__name__} is initialized")
        super().__setattr__(name, _context(value) if name == "multiprocessing_context" else value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts workers of its own."""
        return vars(self) | {"_iterator": None}

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __iter__(self) -> _BaseDataLoaderIter:
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        if isinstance(self._iterator, _MultiProcessingDataLoaderIter) and self._iterator._has_workers():
            self._iterator._reset()
        else:
            self._iterator = self._get_iterator()
        return self._iterator

    def _get_iterator(self) -> _BaseDataLoaderIter:
        return _MultiProcessingDataLoaderIter(self) if self.num_workers else _SingleProcessDataLoaderIter(self)

    def __len__(self) -> int:
        if isinstance(self.sampler, _Endless):
            return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)
        return len(self._index_sampler)


def _context(choice: object) -> BaseContext | None:
    if isinstance(choice, str):
        if choice not in (methods := multiprocessing.get_all_start_methods()):
            raise ValueError(f"DataLoader: multiprocessing_context must be one of {methods}, but got {choice!r}")
        return multiprocessing.get_context(choice)
    if not isinstance(choice, BaseContext | None):
        raise TypeError(f"DataLoader: multiprocessing_context must be a context or a start method, not {choice!r}")
    return choice


def _check_workers(count: int, timeout: float, prefetch_factor: int | None, persistent: bool, context: Any) -> None:
    for name, value in ("num_workers", count), ("timeout", timeout), ("prefetch_factor", prefetch_factor or 0):
        if value < 0:
            raise ValueError(f"DataLoader: {name} option should be non-negative, but got {value}")
    if not count and (prefetch_factor is not None or persistent or context is not None):
        raise ValueError(
            "DataLoader: prefetch_factor, persistent_workers and multiprocessing_context need num_workers > 0"
        )
