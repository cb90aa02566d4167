"""The order in which a loader visits a dataset. Each draws what PyTorch's draws, so a seed gives the same order."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from rushlight.core import devices, dtypes
from rushlight.core.random import Generator
from rushlight.ops.creation import empty
from rushlight.ops.exchange import as_tensor
from rushlight.ops.random import multinomial, randint, randperm
from rushlight.tensor import Tensor

Index_co = TypeVar("Index_co", covariant=True)
Item = TypeVar("Item")

_DRAWN_AT_ONCE = 32  # With replacement. It decides how far a shared generator has run when a loop stops early.


def _device_of(generator: Generator | None) -> devices.device:
    """Indices are drawn where their generator is, whatever the default device."""
    return getattr(generator, "device", devices.CPU)


def draw_seed(generator: Generator | None) -> int:
    return int(empty((), dtype=dtypes.int64, device=_device_of(generator)).random_(generator=generator).item())


def permutation(size: int, generator: Generator | None) -> Tensor:
    return randperm(size, generator=generator, device=_device_of(generator))


def batches(items: Iterable[Item], size: int, drop_last: bool) -> Iterator[list[Item]]:
    remaining = iter(items)
    while len(batch := list(itertools.islice(remaining, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def count_batches(items: int, size: int, drop_last: bool) -> int:
    return items // size if drop_last else -(-items // size)


def _require_positive(owner: str, name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value <= 0:
        raise ValueError(f"{owner}: {name} should be a positive integer value, but got {name}={value}")


class Sampler(Generic[Index_co]):
    """An iterable of indices. A subclass defines `__iter__`, and `__len__` if its loader is to have a length."""

    def __init__(self, data_source: Sized | None = None) -> None:
        """Older programs pass their dataset up, and PyTorch never kept it."""

    def __iter__(self) -> Iterator[Index_co]:
        raise NotImplementedError(f"{type(self).__name__}: a subclass of Sampler must define __iter__")


class SequentialSampler(Sampler[int]):
    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """A new permutation each time, or independent draws if `replacement`."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        if not isinstance(replacement, bool):
            raise TypeError(f"RandomSampler: replacement should be a boolean value, but got {replacement!r}")
        _require_positive("RandomSampler", "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size = len(self.data_source)
        generator = self.generator or Generator().manual_seed(draw_seed(None))
        step = _DRAWN_AT_ONCE if self.replacement else size
        rounds, rest = divmod(self.num_samples, step)
        # PyTorch draws a last permutation even if it needs none of it.
        for count in itertools.chain(itertools.repeat(step, rounds), [rest]):
            if self.replacement:
                yield from randint(size, (count,), generator=generator, device=_device_of(generator)).tolist()
            else:
                yield from permutation(size, generator)[:count].tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """A new permutation of `indices` each time."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for place in permutation(len(self.indices), self.generator).tolist():
            yield self.indices[place]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Draws index `i` with a probability in proportion to `weights[i]`."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        _require_positive("WeightedRandomSampler", "num_samples", num_samples)
        if not isinstance(replacement, bool):
            raise ValueError(f"WeightedRandomSampler: replacement should be a boolean value, but got {replacement!r}")
        self.weights = as_tensor(weights, dtypes.float64)
        if self.weights.ndim != 1:
            raise ValueError(f"WeightedRandomSampler: weights must be 1-D, but have shape {tuple(self.weights.shape)}")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        weights = self.weights if self.generator is None else self.weights.to(_device_of(self.generator))
        yield from multinomial(weights, self.num_samples, self.replacement, generator=self.generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The indices of `sampler`, in lists of `batch_size`."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        _require_positive("BatchSampler", "batch_size", batch_size)
        if not isinstance(drop_last, bool):
            raise ValueError(f"BatchSampler: drop_last should be a boolean value, but got {drop_last!r}")
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)
