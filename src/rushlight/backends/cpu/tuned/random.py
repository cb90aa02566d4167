"""Plans csrc/kernels/random.cpp."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout
from rushlight.backends.portable.random import NORMAL_BLOCK
from rushlight.backends.twister import Draws, State


def _launch(kernel: Callable[..., int]) -> Launch:
    def run(draws: Draws, *arguments: object) -> None:
        start = draws.start
        words = np.frombuffer(start.words, np.int32).copy()
        position = kernel(words, start.position, *arguments)
        draws.end = State(words.tobytes(), position, start.spare_normal)

    return Launch(run)


@tuned()
def uniform(library: Library, draws: type, low: type, high: type, *, out: Layout) -> Launch | None:
    return _launch(library.uniform) if out.dtype in FLOATS and out.is_contiguous else None


@tuned()
def normal(library: Library, draws: type, mean: type, std: type, *, out: Layout) -> Launch | None:
    suits = out.dtype in FLOATS and out.is_contiguous and out.numel >= NORMAL_BLOCK
    return _launch(library.normal) if suits else None


@tuned()
def bernoulli(library: Library, draws: type, p: Layout | type, *, out: Layout) -> Launch | None:
    return _launch(library.bernoulli) if p is float and out.dtype in FLOATS and out.is_contiguous else None


@tuned()
def randperm(library: Library, draws: type, *, out: Layout) -> Launch | None:
    return _launch(library.randperm) if out.dtype == np.int64 and out.is_contiguous else None
