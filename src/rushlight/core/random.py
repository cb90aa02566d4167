"""Generators of random numbers, whose streams are those of PyTorch's CPU generator."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Self, SupportsInt, TypeVar

from rushlight.backends.twister import Draws, State

Result = TypeVar("Result")

_DEFAULT_SEED = 67280421310721  # What PyTorch gives a new `Generator`.
_lock = threading.RLock()  # Guards the state of every generator. Replays never take it.


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)  # The thread that held it may not exist in the child.


class Generator:
    """A stream of random numbers."""

    def __init__(self) -> None:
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


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: SupportsInt) -> Generator:
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    return default_generator.seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def philox_key(generator: Generator | None = None) -> int:
    """Draw the key of a counter-based operation such as dropout: an unsigned int of 64 bits."""
    generator = _or_default(generator)
    with _lock:
        high, state = generator._state.draw()
        low, generator._state = state.draw()
    return high << 32 | low


def with_draws(generator: Generator | None, operation: Callable[[Draws], Result]) -> Result:
    """Run a random operation, and advance the generator by what it drew, unless it fails."""
    generator = _or_default(generator)
    with _lock:
        draws = Draws(generator._state)
        result = operation(draws)
        generator._state = draws.end
    return result


def _or_default(generator: Generator | None) -> Generator:
    if generator is None:
        return default_generator
    if not isinstance(generator, Generator):
        raise TypeError(f"argument 'generator' must be torch.Generator, not {type(generator).__name__}")
    return generator
