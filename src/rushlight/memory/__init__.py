"""Budgets and memory statistics."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from rushlight.backends.cuda import discovery as _discovery
from rushlight.memory import errors as _errors
from rushlight.memory.allocator import Allocator
from rushlight.memory.cuda import cuda_allocator as _cuda_allocator
from rushlight.memory.errors import OutOfMemoryError
from rushlight.memory.keeper import keeper as _keeper
from rushlight.memory.sizes import LARGEST, parse_size
from rushlight.memory.spill import settings as _spill

if TYPE_CHECKING:
    from rushlight.diagnose.explanation import Explanation
    from rushlight.diagnose.recording import Recording

__all__ = [
    "OutOfMemoryError",
    "Stats",
    "budget",
    "empty_cache",
    "explain",
    "forget_outputs",
    "forget_traceback",
    "record",
    "reset_peak_stats",
    "set_budget",
    "set_spill",
    "stats",
]


class _Diagnosis:
    """Filled in by the room of that name, which is above this one."""

    explain: ClassVar[Callable[[Allocator | None], Explanation]]
    record: ClassVar[Callable[[Sequence[str | os.PathLike[str]], str | Iterable[str]], Recording]]
    forget_outputs: ClassVar[Callable[[], None]]
    forget_traceback: ClassVar[Callable[[], None]]


@dataclasses.dataclass(frozen=True)
class Stats:
    """One device's books, in bytes. Those from `evicted_bytes` on count from the start of the process."""

    allocated: int  # In tensors and in kernels' scratch.
    reserved: int  # The same, and the cache. This is what a budget caps.
    peak_allocated: int
    peak_reserved: int
    budget: int | None
    evicted_bytes: int
    recomputed_bytes: int
    recomputed_operations: int
    spilled_bytes: int = 0  # Written out. An unchanged value is written once, however often it is evicted.


def set_budget(size: float | str | None, device: object = None) -> None:
    """Cap all that Rushlight reserves on `device`, the CPU by default.

    `size` is a number of bytes, a text such as "2GiB" or "50%", "auto" for what the device has free, or None or
    "off" for no cap. If what is in use cannot be evicted to fit, this raises OutOfMemoryError and changes nothing.
    """
    allocator = _allocator(device)
    word = size.strip().lower() if isinstance(size, str) else size
    limit = None if word in (None, "off") else 0 if word == "auto" else _bytes(size, allocator)
    with _keeper.lock:
        before = allocator.budget, allocator.automatic
        try:
            _keeper.set_budget(allocator, limit, automatic=word == "auto")
        except OutOfMemoryError:
            _put_back(allocator, *before)
            raise


@contextlib.contextmanager
def budget(size: float | str | None, device: object = None) -> Iterator[None]:
    """Apply `set_budget` inside a `with` block, and go back to the earlier budget after it."""
    allocator = _allocator(device)
    before = allocator.budget, allocator.automatic
    set_budget(size, device)
    try:
        yield
    finally:
        with _keeper.lock:
            _put_back(allocator, *before)


def set_spill(place: str | os.PathLike[str] | None = "auto", limit: float | str | None = None) -> None:
    """Say where a budget may spill host memory to: a directory, "auto" for the usual ones, or None or "off".

    CUDA devices spill to pinned host memory, unless spilling is off. `limit` is the most that each device may have
    spilled, as a number of bytes or a text such as "20GiB". What has been spilled already stays where it is.
    """
    if not isinstance(place, str | os.PathLike | None):
        raise TypeError(f'spilling takes a directory, "auto" or "off", not {place!r}')
    is_on = place not in (None, "off")
    directory = _spill.checked_directory(place) if place is not None and is_on and place != "auto" else None
    if isinstance(limit, str) and "%" in limit:
        raise ValueError(f"a limit on spilling is a size such as 20GiB, not a share such as {limit!r}")
    size = None if limit is None else _bytes(limit, _allocator(None), "a limit on spilling")
    with _keeper.lock:
        _spill.settings.is_on, _spill.settings.directory, _spill.settings.limit = is_on, directory, size
        _spill.settings.bad_limit = ""
        for allocator, steward in _keeper.stewards.items():
            allocator.records |= allocator.budget is not None and not is_on
            steward.spiller.start_afresh()


def stats(device: object = None) -> Stats:
    allocator = _allocator(device)
    with _books(allocator):
        return Stats(*(getattr(allocator, field.name) for field in dataclasses.fields(Stats)))


def explain(device: object = None) -> Explanation:
    """Who holds the memory of `device` now, by kind, module, line and variable. The default is the fullest device.

    Print the result, or end a notebook's cell with it. It keeps no tensor alive, and finding it runs none of your code.
    """
    return _Diagnosis.explain(None if device is None else _allocator(device))


def record(*files: str | os.PathLike[str], ignore: str | Iterable[str] = ()) -> Recording:
    """Start to record memory and to watch for findings, as `rushlight run --report` does.

    The result's `stop()` ends that, as does the end of a `with` block or the next call of this. Then `files` are
    written, it shows as a page in a notebook, and its `save(path)` and `summary()` work. `ignore` is as `--ignore`.
    """
    return _Diagnosis.record(files, ignore)


def forget_outputs() -> None:
    """Let go of the results that a notebook or a prompt keeps: `Out`, `_`, `__`, `___` and `_1`, `_2` and so on."""
    _Diagnosis.forget_outputs()


def forget_traceback() -> None:
    """Let go of the last error that a notebook or a prompt showed, whose frames keep their tensors for a debugger."""
    _Diagnosis.forget_traceback()


def reset_peak_stats(device: object = None) -> None:
    allocator = _allocator(device)
    with _books(allocator):
        allocator.reset_peaks()


def empty_cache(device: object = None) -> None:
    """Give cached memory back to the system."""
    allocator = _allocator(device)
    with _books(allocator):
        allocator.empty_cache()
        _keeper.stewards[allocator].spiller.start_afresh()


@contextlib.contextmanager
def _books(allocator: Allocator) -> Iterator[None]:
    with _keeper.lock:
        _keeper.catch_up()
        _keeper.stewards[allocator].spiller.settle()
        allocator.drop_scratch()
        allocator.collect()
        yield


def _put_back(allocator: Allocator, limit: int | None, automatic: bool) -> None:
    # If too much is in use for the earlier budget, the next allocation says so.
    with _errors.tolerated:
        _keeper.set_budget(allocator, limit, automatic)


def _allocator(device: object) -> Allocator:
    name = (
        "cpu" if device is None or str(device) == "cpu:0" else f"cuda:{device}" if type(device) is int else str(device)
    )
    kind, _, index = name.partition(":")
    if kind == "cuda" and (not index or index.isdecimal()) and _discovery.count():
        return _cuda_allocator(int(index or _discovery.current.index))
    if name not in _keeper.allocators:
        raise ValueError(f"there is no device {name!r}; Rushlight has {', '.join(_device_names())}")
    return _keeper.allocators[name]


def _device_names() -> list[str]:
    return ["cpu", "meta", *(f"cuda:{index}" for index in range(_discovery.count()))]


def _bytes(size: object, allocator: Allocator, what: str = "a budget") -> int:
    if isinstance(size, str):
        return parse_size(size, allocator.backend.capacity())
    if isinstance(size, bool) or not isinstance(size, numbers.Real):
        raise TypeError(f'{what} is a number of bytes, a size such as "2GiB", "auto" or None, not {size!r}')
    if not (size <= LARGEST and float(size) >= 1):
        raise ValueError(f"{what} must be between 1 byte and 4 EiB, but got {size!r:.40}")
    return int(float(size))
