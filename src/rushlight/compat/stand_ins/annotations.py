"""`torch.types`."""

from rushlight.core.devices import device as _device
from rushlight.core.dtypes import dtype as _dtype
from rushlight.core.formats import layout as _layout
from rushlight.core.spec import Size

__all__ = ["Device", "Number", "_bool", "_device", "_dtype", "_float", "_int", "_layout", "_size"]

_bool, _float, _int = bool, float, int
_size = Size | list[int] | tuple[int, ...]
Device = _device | str | int | None
Number = int | float | bool
