"""Which CUDA devices there are, and opening them."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
import threading
from typing import NamedTuple

from rushlight.backends.cuda.interface import FORKED, Device, Unavailable

EMULATION = "RUSHLIGHT_EMULATE_CUDA"  # As COUNTxBYTES. It is in the environment so that child processes see it too.
MAX_EMULATED = 64

_opened: dict[int, Device] = {}
_lock = threading.Lock()


class _Current(threading.local):
    index = 0


current = _Current()


class _Found(NamedTuple):
    devices: int
    obstacle: str = ""  # Why there are none.
    emulated_size: int | None = None


_found: _Found | None = None
_started_in = 0  # Counting real devices starts CUDA, which no forked child can then use.


def count() -> int:
    return _find().devices


def is_emulated() -> bool:
    return _find().emulated_size is not None


def is_likely() -> bool:
    """Whether there seems to be a device. Unlike `count`, this starts nothing, and settles nothing."""
    if not _visible(MAX_EMULATED) and not os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith(("GPU-", "MIG-")):
        return False
    has_driver = os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")
    return bool(os.environ.get(EMULATION)) or (has_driver and importlib.util.find_spec("cupy") is not None)


def opened() -> list[Device]:
    return list(_opened.values())


def require(index: int = 0) -> None:
    _require(_find(), index)


def foresee(index: int) -> None:
    """`require`, for emulated devices only. It settles nothing, since the program may yet set CUDA_VISIBLE_DEVICES."""
    if os.environ.get(EMULATION):
        _require(_search(), index)


def _require(found: _Found, index: int) -> None:
    if not found.devices and found.emulated_size is not None:
        raise Unavailable(f"CUDA is not available: {found.obstacle}")
    if not found.devices:
        raise Unavailable(
            f"CUDA is not available: {found.obstacle}. To run this program without a GPU, on devices that compute on "
            "the CPU, use `rushlight run --emulate-cuda 8GiB`"
        )
    if not 0 <= index < found.devices:
        raise RuntimeError(f"CUDA error: invalid device ordinal: cuda:{index} was asked for, of {found.devices}")


def device(index: int) -> Device:
    if index not in _opened:
        require(index)
        with _lock:
            if index not in _opened:
                _opened[index] = _open(index, _find().emulated_size)
    return _opened[index]


def substitute(only: Device | None, obstacle: str) -> None:
    """Have this process see one emulated device of the caller's making; or none, for the reason given."""
    global _found
    _opened.clear()
    _opened.update({} if only is None else {0: only})
    _found = _Found(0, obstacle) if only is None else _Found(1, "", only.capacity())


def _open(index: int, emulated_size: int | None) -> Device:
    if emulated_size is not None:
        from rushlight.backends.cuda.emulated import EmulatedDevice

        # Estimates fork after using a device of their own making, which does not come this way.
        os.register_at_fork(after_in_child=lambda: setattr(EmulatedDevice, "is_forked", True))
        return EmulatedDevice(index, emulated_size)
    if _started_in != os.getpid():
        raise RuntimeError(FORKED)
    from rushlight.backends.cuda.backend import CudaDevice

    return CudaDevice(index)


def _find() -> _Found:
    """As in CUDA itself, the environment is read once, at the first question."""
    global _found, _started_in
    if _found is None:
        _found, _started_in = _search(), os.getpid()
    return _found


def _search() -> _Found:
    if emulation := os.environ.get(EMULATION):
        match = re.fullmatch(r"([1-9]\d?)x([1-9]\d{0,18})", emulation)
        if not match or int(match[1]) > MAX_EMULATED:
            raise ValueError(
                f"{EMULATION} must be a count and a number of bytes, as in 2x1000000, not {emulation!r:.40}"
            )
        hidden = (
            f"CUDA_VISIBLE_DEVICES hides every emulated device: it is {os.environ.get('CUDA_VISIBLE_DEVICES')!r:.40}, "
            f"and there are {match[1]}. Change it, or emulate more, as in `--emulate-cuda 4x8GiB`"
        )
        return _Found(_visible(int(match[1])), hidden, int(match[2]))
    missing = [] if has_driver() else ["no NVIDIA driver was found"]
    if importlib.util.find_spec("cupy") is None:
        missing.append('CuPy is not installed (it comes with the extra "cuda")')
    if missing:
        return _Found(0, ", and ".join(missing))
    try:
        from rushlight.backends.cuda.driver import runtime
    except ImportError as error:
        return _Found(0, f"CuPy cannot be imported ({str(error).strip().splitlines()[0]})")
    try:
        return _Found(runtime.getDeviceCount(), "no GPU was found")
    except runtime.CUDARuntimeError as error:
        hidden = ", or CUDA_VISIBLE_DEVICES hides them all" if "CUDA_VISIBLE_DEVICES" in os.environ else ""
        return _Found(0, f"no GPU was found{hidden}" if "NoDevice" in str(error) else f"the driver says {error}")


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _visible(total: int) -> int:
    """CUDA's rule: the list ends at its first invalid entry, and one that repeats a device hides them all."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return total
    seen: set[int] = set()
    for entry in map(str.strip, listed.split(",")):
        if not (entry.isascii() and entry.isdecimal() and len(entry) < 9 and int(entry) < total):
            break
        if int(entry) in seen:
            return 0
        seen.add(int(entry))
    return len(seen)
