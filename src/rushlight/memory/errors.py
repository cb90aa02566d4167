"""The error for a budget that cannot be met."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.memory.origin import Site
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


class UnreadableError(OSError):
    """A spilled value could not be read back."""


# Each is given a device that has run out and the bytes asked of it, and returns what to add to the error.
explainers: list[Callable[[str, int], str]] = []


class _Tolerated:
    """Inside, running out of memory only ends the block, and no time goes to explaining it. Needs the keeper's lock."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> bool:
        self.depth -= 1
        return kind is OutOfMemoryError


tolerated = _Tolerated()


def _error(device: str, message: str, requested: int, unevictable: int, needed: int) -> OutOfMemoryError:
    explanations = [] if tolerated.depth else [explain(device, requested) for explain in explainers]
    error = OutOfMemoryError("\n\n".join(filter(None, [message, *explanations])))
    error.requested, error.unevictable, error.needed = requested, unevictable, needed
    return error


def _opening(device: str) -> str:
    # Libraries that retry with a smaller batch look for "CUDA out of memory.", or for " out of memory." alone.
    return f"CUDA out of memory. On {device}," if device.startswith("cuda") else f"{device} out of memory. Rushlight"


def full(device: str, capacity: int, requested: int, allocated: int, note: str) -> OutOfMemoryError:
    message = (
        f"{_opening(device)} tried to allocate {format_size(requested)} with {format_size(allocated)} in use, of the "
        f"{format_size(max(capacity, allocated))} that this process can have.{note}"
    )
    return _error(device, message, requested, allocated, requested + allocated)


def over_budget(
    device: str, budget: int, requested: int, unevictable: int, can_spill: bool, note: str
) -> OutOfMemoryError:
    needed = requested + unevictable
    fixed = (
        "tiny tensors, memory that NumPy, data_ptr() or another process has been given"
        if can_spill
        else "weights, gradients, optimizer state, inputs"
    )
    asked = f"tried to allocate {format_size(requested)} under" if requested else "tried to set"
    held = f", but {format_size(unevictable)} cannot be evicted ({fixed}, and the operands of this operation)"
    message = (
        f"{_opening(device)} {asked} a budget of {format_size(budget)}{held if unevictable else ''}. "
        f"The budget must be at least {format_size(needed, round_up=True)}.{note}"
    )
    return _error(device, message, requested, unevictable, needed)


def thrashing(device: str, budget: int, requested: int, unevictable: int, repeats: int) -> OutOfMemoryError:
    message = (
        f"{_opening(device)} tried to restore {format_size(requested)} under a budget of {format_size(budget)}, "
        f"of which {format_size(unevictable)} cannot be evicted. The rest is so small that the work of the graph has "
        f"been redone {repeats} times over. The budget must be more than {format_size(budget)}."
    )
    return _error(device, message, requested, unevictable, budget + 1)


def unreadable(nbytes: int, made: Site, store: str, cause: str) -> UnreadableError:
    return UnreadableError(
        f"cannot read back {format_size(nbytes)}, made at {made}, that was spilled to {store}: {cause}. Other tensors "
        "are not affected, and the next use of this one tries again."
    )


def refused(device: str, requested: int, allocated: int) -> OutOfMemoryError:
    message = (
        f"{_opening(device)} tried to allocate {format_size(requested)} with {format_size(allocated)} in use, "
        "and the system refused. Under a budget, Rushlight would first evict what it can recompute."
    )
    return _error(device, message, requested, allocated, requested + allocated)
