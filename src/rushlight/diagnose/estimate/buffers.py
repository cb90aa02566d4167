"""The buffers of hollow devices, and which of them are given data."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.backends.interface import Array
from rushlight.diagnose.estimate.stand_ins import is_discrete

_LIGHT_FLOATS = 64 << 10
_LIGHT_INTEGERS = 2 << 20  # Elements, not bytes: room for the order in which to visit ImageNet's samples.
_LIGHT_GUESSES = 1 << 20  # Integers and masks that follow from stand-ins. Each layer may keep some.

MOST_READ = 16 << 20  # From one operand.


class Buffer(np.ndarray[Any, np.dtype[np.uint8]]):
    """Bytes that remember whether they are what a real run would hold."""

    is_guess = False

    def __setitem__(self, key: Any, source: Any) -> None:
        """The engine copies whole buffers this way, which must not touch the pages of a heavy one."""
        guessed = holds_guess(source)
        if len(self) <= (_LIGHT_FLOATS if guessed else MOST_READ):
            super().__setitem__(key, source)
        else:
            guessed = True
        self.is_guess = guessed


def holds_guess(array: Any) -> bool:
    """For a buffer, or a view of one."""
    return getattr(array, "is_guess", False) or getattr(getattr(array, "base", None), "is_guess", False)


def mark_as_guess(buffer: Array) -> None:
    if isinstance(buffer, Buffer):
        buffer.is_guess = True


def is_light(nbytes: int, dtype: np.dtype[Any], guessed: bool = False) -> bool:
    """Whether a buffer of this size is given data."""
    if is_discrete(dtype):
        return nbytes <= (_LIGHT_GUESSES if guessed else _LIGHT_INTEGERS * dtype.itemsize)
    return nbytes <= _LIGHT_FLOATS


def may_have_data(buffer: Array) -> bool:
    """Whatever its dtype."""
    return len(buffer) <= (_LIGHT_GUESSES if holds_guess(buffer) else MOST_READ)
