"""How many threads the CPU's kernels use. No result depends on it."""

from __future__ import annotations

from rushlight.backends.cpu.backend import cpu
from rushlight.core.plan import forget_plans


def get_num_threads() -> int:
    return cpu.threads()


def set_num_threads(num: int, /) -> None:
    if not isinstance(num, int) or num < 1:
        raise RuntimeError(f"set_num_threads expects a positive integer, but got {num!r}")
    cpu.set_threads(num)
    forget_plans()  # They size their scratch by the thread count.
