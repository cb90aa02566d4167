"""Each device's default generator. Seeding starts no device."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any, SupportsInt

from rushlight.core.random import Generator, cuda_generators
from rushlight.cuda.selection import Device, device_count, existing, index_of
from rushlight.tensor import Tensor

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


class _DefaultGenerators(Sequence[Generator]):
    """Reads like a tuple, but opens only the devices that are asked for."""

    def __len__(self) -> int:
        return device_count()

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return tuple(cuda_generators[each] for each in chosen) if isinstance(chosen, range) else cuda_generators[chosen]


default_generators: Sequence[Generator] = _DefaultGenerators()


def _checked(seed: SupportsInt) -> int:
    """A device's generator may be made much later, which is too late to complain."""
    return Generator().manual_seed(int(seed)).initial_seed()


def manual_seed(seed: SupportsInt) -> None:
    cuda_generators.manual_seed(_checked(seed), index_of(None))


def manual_seed_all(seed: SupportsInt) -> None:
    cuda_generators.manual_seed(_checked(seed))


def seed() -> None:
    manual_seed(int.from_bytes(os.urandom(8)))


def seed_all() -> None:
    manual_seed_all(int.from_bytes(os.urandom(8)))


def initial_seed() -> int:
    return cuda_generators[existing(None)].initial_seed()


def get_rng_state(device: Device = "cuda") -> Tensor:
    return cuda_generators[existing(device)].get_state()


def set_rng_state(new_state: Tensor, device: Device = "cuda") -> None:
    cuda_generators[existing(device)].set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
