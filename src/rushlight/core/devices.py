"""Where a tensor lives."""

from __future__ import annotations

import threading
from typing import Any, Self

from rushlight.backends.cuda import discovery
from rushlight.backends.cuda.interface import Device
from rushlight.memory.allocator import Allocator
from rushlight.memory.cuda import cuda_allocator
from rushlight.memory.keeper import keeper

_TYPES = ("cpu", "cuda", "meta", "mps", "xpu")  # Programs may name these, whether or not there is a back end.


class device:
    """A device's type and index. Equal devices are one object."""

    __slots__ = ("_name", "index", "type")
    type: str
    index: int | None
    _name: str

    def __new__(cls, type: str | int | device, index: int | None = None) -> device:
        if isinstance(type, device) and index is None:
            return type
        if isinstance(type, int):
            return device("cuda", type)
        if not isinstance(type, str):
            raise TypeError(f"device: expected a name such as 'cpu', but got {type!r}")
        kind, colon, number = type.partition(":")
        if kind not in _TYPES:
            raise RuntimeError(f"Expected one of {', '.join(_TYPES)} device type at start of device string: {type}")
        if colon:
            if not number.isdecimal() or index is not None:
                raise RuntimeError(f"Invalid device string: {type!r}")
            index = int(number)
        if index is not None and index < 0:
            raise RuntimeError(f"Device index must not be negative, but got {index}")
        made = super().__new__(cls)
        made.type, made.index, made._name = kind, index, kind if index is None else f"{kind}:{index}"
        return _devices.setdefault((kind, index), made)

    def __enter__(self) -> Self:
        """Inside, this is where factories put tensors unless they are told otherwise."""
        _defaults.stack = (*_defaults.stack, _as_default(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _defaults.stack = _defaults.stack[:-1]

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type, self.index)


_devices: dict[tuple[str, int | None], device] = {}
CPU, META = device("cpu"), device("meta")
CUDA = device("cuda")  # Whichever is current when a tensor is made.


class _Defaults(threading.local):
    stack: tuple[device, ...] = (CPU,)


_defaults = _Defaults()


def get_default_device() -> device:
    return parse(None)


def set_default_device(device: str | int | device | None) -> None:
    _defaults.stack = (_as_default(CPU if device is None else device), *_defaults.stack[1:])


def set_default_device_of_all_threads(place: device) -> None:
    set_default_device(place)
    _Defaults.stack = _defaults.stack[:1]


def _as_default(given: str | int | device) -> device:
    place = parse(given)
    return CUDA if device(given) is CUDA else place


def parse(given: str | int | device | None) -> device:
    """Read a `device=` argument, as the device that a tensor made there would report."""
    place = _defaults.stack[-1] if given is None else device(given)
    if place is CPU:
        return place
    if place.type == "cuda":
        index = discovery.current.index if place.index is None else place.index
        cuda_allocator(index)
        return device("cuda", index)
    if place.type in keeper.allocators:
        return device(place.type)
    raise NotImplementedError(f"Rushlight has no back end for device '{place}'; it runs on 'cpu' and 'cuda'")


def allocator_of(place: device) -> Allocator:
    return keeper.allocators[place._name]


def cuda_device(place: device) -> Device:
    """The back end of a CUDA device that `parse` has returned."""
    assert place.index is not None
    return discovery.device(place.index)
