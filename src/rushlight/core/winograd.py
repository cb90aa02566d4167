"""The switch for Winograd's algorithm, by which the CPU runs large float32 convolutions of 3 x 3 with a stride of 1.

In three dimensions it takes any number of such planes. It is on at first. It is faster than direct summation, but
rounds more, and in proportion to the largest values within a few pixels, not only to those in the window.
"""

from __future__ import annotations

from rushlight.backends.cpu import settings
from rushlight.core.plan import forget_plans


def is_winograd_enabled() -> bool:
    return settings.winograd


def set_winograd_enabled(enabled: bool, /) -> None:
    """Allow or forbid Winograd's algorithm from now on, in all threads."""
    if not isinstance(enabled, bool):
        raise TypeError(f"set_winograd_enabled expects a bool, but got {enabled!r}")
    settings.winograd = enabled
    forget_plans()
