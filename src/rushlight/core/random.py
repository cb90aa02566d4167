"""Generators of random numbers, whose streams are those of PyTorch's CPU generator."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Callable
from typing import Self, SupportsInt, TypeVar

import numpy as np

from rushlight.backends.twister import WORDS, Draws, State
from rushlight.core import devices, dtypes
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, from_host, read

Result = TypeVar("Result")

_DEFAULT_SEED = 67280421310721  # What PyTorch gives a new `Generator`.
# PyTorch's layout, so that saved states pass between the two: the seed, one more than the words left, whether it is
# seeded, the next word's index, the words, a spare normal number, and whether there is one.
_SAVED = struct.Struct(f"=QiiQ{8 * WORDS}s8xd8xi12x")
_lock = threading.RLock()  # Guards the state of every generator. Replays never take it.


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)  # The thread that held it may not exist in the child.


class Generator:
    """A stream of random numbers."""

    def __init__(self, device: devices.device | str = "cpu") -> None:
        self.device = devices.parse(device or devices.CPU)
        self.manual_seed(_DEFAULT_SEED)

    def manual_seed(self, seed: int) -> Self:
        if isinstance(seed, bool) or not isinstance(seed, int):
            raise RuntimeError(f"manual_seed: expected an int, but got {type(seed).__name__} {seed!r}")
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"manual_seed: Overflow: the seed must fit in 64 bits, but it is {seed}")
        with _lock:
            self._seed, self._state = seed % 2**64, State.seeded(seed)
        return self

    def seed(self) -> int:
        """Take a seed from the operating system, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        with _lock:
            seed, (words, position, spare) = self._seed, self._state
        wide_words = np.frombuffer(words, np.uint32).astype(np.uint64).tobytes()
        saved = _SAVED.pack(seed, WORDS + 1 - position, True, position, wide_words, spare or 0, spare is not None)
        return from_host(np.frombuffer(saved, np.uint8), Spec.of((_SAVED.size,), dtypes.uint8, devices.CPU))

    def set_state(self, new_state: Tensor) -> Self:
        if not isinstance(new_state, Tensor) or new_state._spec.dtype is not dtypes.uint8:
            found = new_state._spec.dtype if isinstance(new_state, Tensor) else type(new_state).__name__
            raise TypeError(f"set_state: the RNG state must be a torch.ByteTensor, not {found}")
        if new_state._spec.numel != _SAVED.size:
            raise RuntimeError(f"set_state: the RNG state must have {_SAVED.size} bytes, not {new_state._spec.numel}")
        seed, left, seeded, _, wide_words, spare, has_spare = _SAVED.unpack(read(new_state).tobytes())
        if not seeded or not 1 <= left <= WORDS + 1:
            raise RuntimeError("set_state: Invalid mt19937 state; pass what get_state returned")
        words = np.frombuffer(wide_words, np.uint64).astype(np.uint32).tobytes()
        with _lock:
            self._seed, self._state = seed, State(words, WORDS + 1 - left, spare if has_spare else None)
        return self


default_generator = Generator()
default_generator.seed()


class CudaGenerators:
    """Each CUDA device's default generator. Seeding one starts no device, and need not wait for it to exist."""

    def __init__(self) -> None:
        self._made: dict[int, Generator] = {}
        self._seeds: dict[int | None, int] = {}  # For those still to be made. None stands for all.

    def __getitem__(self, index: int) -> Generator:
        with _lock:
            if index not in self._made:
                generator = self._made[index] = Generator(devices.device("cuda", index))
                seed = self._seeds.get(index, self._seeds.get(None))
                generator.manual_seed(int.from_bytes(os.urandom(8)) if seed is None else seed)
            return self._made[index]

    def manual_seed(self, seed: int, index: int | None = None) -> None:
        with _lock:
            for number, generator in self._made.items():
                if index in (None, number):
                    generator.manual_seed(seed)
            self._seeds = {None: seed} if index is None else self._seeds | {index: seed}


cuda_generators = CudaGenerators()


def manual_seed(seed: SupportsInt) -> Generator:
    default_generator.manual_seed(int(seed))
    cuda_generators.manual_seed(int(seed))
    return default_generator


def seed() -> int:
    return manual_seed(int.from_bytes(os.urandom(8))).initial_seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


def philox_key(like: Tensor, generator: Generator | None = None) -> int:
    """Draw the key of a counter-based operation such as dropout: an unsigned int of 64 bits."""
    generator = _generator_for(like, generator)
    with _lock:
        high, state = generator._state.draw()
        low, generator._state = state.draw()
    return high << 32 | low


def with_draws(like: Tensor, generator: Generator | None, operation: Callable[[Draws], Result]) -> Result:
    """Run a random operation, and advance the generator by what it drew, unless it fails."""
    generator = _generator_for(like, generator)
    with _lock:
        draws = Draws(generator._state)
        result = operation(draws)
        generator._state = draws.end
    return result


def _generator_for(tensor: Tensor, generator: Generator | None) -> Generator:
    place = tensor._spec.device if isinstance(tensor, Tensor) else devices.CPU  # Else its operation will complain.
    if generator is None:
        return default_generator if place.index is None else cuda_generators[place.index]
    if not isinstance(generator, Generator):
        raise TypeError(f"argument 'generator' must be torch.Generator, not {type(generator).__name__}")
    if generator.device.type != place.type and place is not devices.META:
        raise RuntimeError(f"Expected a '{place.type}' device type for generator but found '{generator.device.type}'")
    return generator
