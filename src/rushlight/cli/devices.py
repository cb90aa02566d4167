"""The options that shape devices: `--emulate-cuda`, `--budget` and `--spill`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from rushlight import memory
from rushlight.backends.cpu.backend import cpu
from rushlight.backends.cuda import discovery
from rushlight.cli.errors import UsageError
from rushlight.memory.allocator import Allocator
from rushlight.memory.cuda import on_opening
from rushlight.memory.sizes import LARGEST, parse_size
from rushlight.memory.spill import settings as spilling


def emulate_cuda(option: str) -> None:
    match = re.fullmatch(r"\s*(\d{1,9})\s*[x\u00d7](.*)", option, re.IGNORECASE | re.ASCII)
    count, size = (int(match[1]), match[2]) if match else (1, option)
    if not 1 <= count <= discovery.MAX_EMULATED:
        raise UsageError(f"--emulate-cuda: there can be 1 to {discovery.MAX_EMULATED} devices, not {count}")
    if size.strip().isdecimal() and len(size) < 6:
        raise UsageError(f"--emulate-cuda: {size!r} would be a size in bytes. Give it a unit, as in 8GiB or 2x8GiB")
    try:
        os.environ[discovery.EMULATION] = f"{count}x{parse_size(size, cpu.capacity())}"
    except ValueError as error:
        raise UsageError(f"--emulate-cuda: {error}") from None


def set_spilling(place: str | None, limit: str | None) -> None:
    """What the options leave open, the environment decides. Child processes get the outcome through it."""
    sources = spilling.PLACE if place is None else "--spill", spilling.LIMIT if limit is None else "--spill-limit"
    place = os.environ.get(spilling.PLACE) or "auto" if place is None else place
    limit = os.environ.get(spilling.LIMIT) or None if limit is None else limit
    for source, size in zip(sources, (None, limit), strict=True):  # The place alone first, to know which to blame.
        try:
            memory.set_spill(place.lower() if place.lower() in ("auto", "off") else place, size)
        except ValueError as error:
            raise UsageError(f"{source}: {error}") from None
    settings = spilling.settings
    if settings.directory is not None or not settings.is_on or spilling.PLACE in os.environ:
        os.environ[spilling.PLACE] = settings.directory or ("auto" if settings.is_on else "off")
    if settings.limit is not None:
        os.environ[spilling.LIMIT] = str(settings.limit)


def set_budgets(options: Sequence[str]) -> None:
    """A CUDA device gets its budget when the program first uses it, so that CUDA starts no sooner than it would."""
    has_cuda, sizes, cpu_is_set = discovery.is_likely(), {}, False
    for option in options:
        device, _, size = (part.strip() for part in option.rpartition("="))
        device, size = device.lower(), size.lower() if size.lower() in ("auto", "off") else size  # Errors quote it.
        if re.fullmatch(r"cuda(:[0-9]{1,9})?", device) and has_cuda:
            device = re.sub(r"(?<=:)0+(?=\d)", "", device)
            _check_cuda_budget(device, size)
            sizes[device] = size
        elif not device and has_cuda:
            _check_cuda_budget("cuda", size)
            sizes |= {"cuda": size} | ({"cpu": size} if size == "off" and "cpu" not in sizes else {})
        else:
            sizes["cpu" if device in ("", "cpu:0") else device] = size
            _set_budget(size, device or "cpu")
            cpu_is_set |= device in ("", "cpu", "cpu:0")
    if not cpu_is_set:
        _set_budget(sizes.get("cpu", "auto"), "cpu")

    def set_on_opening(allocator: Allocator) -> None:
        memory.set_budget(sizes.get(allocator.device, sizes.get("cuda", "auto")), allocator.device)

    on_opening.append(set_on_opening)


def _check_cuda_budget(device: str, size: str) -> None:
    try:
        if size not in ("auto", "off"):
            parse_size(size, LARGEST)
        if ":" in device:
            discovery.foresee(int(device.partition(":")[2]))
    except (ValueError, RuntimeError) as error:
        raise UsageError(f"--budget: {error}") from None


def _set_budget(size: str, device: str) -> None:
    try:
        memory.set_budget(size, device)
    except (ValueError, memory.OutOfMemoryError) as error:
        raise UsageError(f"--budget: {error}") from None
