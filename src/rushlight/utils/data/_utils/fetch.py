"""From a sampler's indices to a batch, in whichever process loads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rushlight.tensor import Tensor
from rushlight.utils.data._utils import stacking
from rushlight.utils.data._utils.collate import collate_tensor_fn, default_collate, default_collate_fn_map
from rushlight.utils.data.dataset import IterableDataset, Subset, TensorDataset, fetch


class Source(NamedTuple):
    dataset: Any
    collate_fn: Callable[[Any], Any]
    is_batched: bool
    drop_last: bool

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)


class Fetcher:
    """One pass over a source. At the end of a stream it raises StopIteration, and goes on doing so."""

    def __init__(self, source: Source) -> None:
        self._source = source
        # A chain asks nothing more of an iterator that has ended, which might otherwise start again.
        self._stream: Iterator[Any] | None = itertools.chain(iter(source.dataset)) if source.is_stream else None

    def __call__(self, indices: Any) -> Any:
        dataset, collate_fn, is_batched, drop_last = self._source
        if self._stream is not None:
            if not is_batched:
                return collate_fn(next(self._stream))
            samples = list(itertools.islice(self._stream, len(indices)))
            if not samples or (drop_last and len(samples) < len(indices)):
                raise StopIteration
            return collate_fn(samples)
        if not is_batched:
            return collate_fn(dataset[indices])
        if stacking.lender is not None and collate_fn is default_collate and (rows := _rows_at_once(dataset, indices)):
            return rows
        return collate_fn(fetch(dataset, indices))


def _rows_at_once(dataset: Any, indices: Any) -> list[Tensor] | None:
    if type(indices) is not list or default_collate_fn_map.get(Tensor) is not collate_tensor_fn:
        return None
    while type(dataset) is Subset:
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    return stacking.gather_rows(dataset.tensors, indices) if type(dataset) is TensorDataset else None
