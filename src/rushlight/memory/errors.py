"""The error for a budget that cannot be met."""

from __future__ import annotations

from rushlight.memory.sizes import format_size


class OutOfMemoryError(RuntimeError):
    """Memory ran out. Catching this is safe: no tensor is lost, and the statistics stay right.

    Attributes, in bytes, or None where they do not apply:
        requested: the allocation that failed.
        unevictable: what was in use and could not be evicted.
        needed: the least budget that is known to be needed. Later steps may need more.
    """

    __module__ = "rushlight"

    requested: int | None = None
    unevictable: int | None = None
    needed: int | None = None


def _error(message: str, requested: int, unevictable: int, needed: int) -> OutOfMemoryError:
    error = OutOfMemoryError(message)
    error.requested, error.unevictable, error.needed = requested, unevictable, needed
    return error


def over_budget(device: str, budget: int, requested: int, unevictable: int) -> OutOfMemoryError:
    needed = requested + unevictable
    asked = f"tried to allocate {format_size(requested)} under" if requested else "tried to set"
    message = (
        f"{device} out of memory: {asked} a budget of {format_size(budget)}, but {format_size(unevictable)} "
        "cannot be evicted (weights, gradients, optimizer state, inputs, and the operands of this operation). "
        f"The budget must be at least {format_size(needed, round_up=True)}."
    )
    return _error(message, requested, unevictable, needed)


def thrashing(device: str, budget: int, requested: int, unevictable: int, repeats: int) -> OutOfMemoryError:
    message = (
        f"{device} out of memory: tried to restore {format_size(requested)} under a budget of {format_size(budget)}, "
        f"of which {format_size(unevictable)} cannot be evicted. The rest is so small that the work of the graph has "
        f"been redone {repeats} times over. The budget must be more than {format_size(budget)}."
    )
    return _error(message, requested, unevictable, budget + 1)


def refused(device: str, requested: int, allocated: int) -> OutOfMemoryError:
    message = (
        f"{device} out of memory: tried to allocate {format_size(requested)} with {format_size(allocated)} in use, "
        "and the system refused. Under a budget, Rushlight would first evict what it can recompute."
    )
    return _error(message, requested, allocated, requested + allocated)
