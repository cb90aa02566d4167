"""The state of the default generator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from rushlight.core.random import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

__all__ = [
    "Generator",
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]


@contextlib.contextmanager
def fork_rng(devices: Iterable[Any] | None = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """On leaving, put the generator back as it was. `devices` names accelerators whose generators to fork too."""
    if not enabled or device_type == "meta":
        yield
        return
    if device_type != "cpu" and (named := list(devices or ())):
        raise NotImplementedError(f"fork_rng: Rushlight has no generators for the {device_type} devices {named}")
    state = get_rng_state()
    try:
        yield
    finally:
        set_rng_state(state)
