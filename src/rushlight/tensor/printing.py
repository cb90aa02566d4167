"""Tensors as text, character for character as PyTorch prints them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from rushlight.core import dtypes

if TYPE_CHECKING:
    from rushlight.tensor import Tensor


@dataclasses.dataclass(frozen=True)
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {"default": _Options(), "short": _Options(precision=2, edgeitems=2), "full": _Options(threshold=math.inf)}
_options = _PROFILES["default"]


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Change how tensors print. Of one with more than `threshold` elements, `edgeitems` at each end are shown.

    `profile` is "default", "short" or "full", and the other arguments override it. A `sci_mode` of None lets the
    values decide; unlike the other options, it is set by every call.
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile must be one of {', '.join(_PROFILES)}, not {profile!r}")
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    _options = dataclasses.replace(_PROFILES[profile] if profile else _options, sci_mode=sci_mode, **changes)


def format_tensor(tensor: Tensor) -> str:
    is_ours = type(tensor).__module__.partition(".")[0] == "rushlight"
    prefix = "tensor(" if is_ours else f"{type(tensor).__name__}("
    unread = "..." if tensor.is_meta else "" if tensor.numel() else "[]"
    text = prefix + (unread or _format_elements(tensor.detach(), len(prefix)))
    column = len(text) - text.rfind("\n") + 1
    for note in _notes(tensor):
        if column + len(note) + 2 > _options.linewidth:
            text, column = f"{text},\n{' ' * len(prefix)}{note}", len(prefix) + len(note)
        else:
            text, column = f"{text}, {note}", column + len(note) + 2
    return text + ")"


def _notes(tensor: Tensor) -> Iterator[str]:
    """What the elements do not tell."""
    if tensor.device.type != "cpu":
        yield f"device='{tensor.device}'"
    hides_shape = not _options.edgeitems if tensor.numel() else tensor.ndim != 1
    if hides_shape or tensor.is_meta:
        yield f"size={tuple(tensor.shape)}"
    is_evident = tensor.numel() and not tensor.is_meta and tensor.dtype in (dtypes.int64, dtypes.bool)
    if tensor.dtype is not dtypes.get_default_dtype() and not is_evident:
        yield f"dtype={tensor.dtype}"
    if tensor.grad_fn is not None:
        yield f"grad_fn=<{type(tensor.grad_fn).__name__}>"
    elif tensor.requires_grad:
        yield "requires_grad=True"


def _format_elements(tensor: Tensor, indent: int) -> str:
    shown = _edges(tensor) if tensor.numel() > _options.threshold else tensor.tolist()
    numbers = list(_flatten(shown))
    write: Callable[[Any], str] = str
    if tensor.dtype.is_floating_point:
        # Zeros, infinities and NaNs have no say in the notation or the width.
        numbers = [number for number in numbers if number and math.isfinite(number)]
        write = _choose_notation([abs(number) for number in numbers])
    width = max((len(write(number)) for number in numbers), default=1)
    return _lay_out(shown, tensor.ndim, indent, width, write)


def _edges(tensor: Tensor) -> Any:
    """Nested lists of the elements near the ends of each dimension, with `...` for those between."""
    count = _options.edgeitems
    if all(size <= 2 * count for size in tensor.shape):
        return tensor.tolist()
    if len(tensor) <= 2 * count:
        return [_edges(row) for row in tensor]
    return [*_edges(tensor[:count]), ..., *_edges(tensor[len(tensor) - count :])]


def _flatten(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list):
        for item in nested:
            yield from _flatten(item)
    elif nested is not ...:
        yield nested


def _choose_notation(magnitudes: list[float]) -> Callable[[float], str]:
    least, most = min(magnitudes, default=1), max(magnitudes, default=1)
    scientific = _options.sci_mode if magnitudes else False
    if scientific is None:
        scientific = most / least > 1000 or most > 1e8 or least < 1e-4
    if not scientific and all(magnitude.is_integer() for magnitude in magnitudes):
        return lambda number: f"{number:#.0f}"
    return lambda number: f"{number:.{_options.precision}{'e' if scientific else 'f'}}"


def _lay_out(nested: Any, ndim: int, indent: int, width: int, write: Callable[[Any], str]) -> str:
    if not ndim:
        return write(nested).rjust(width)
    gap = " ..." if ndim == 1 and _options.edgeitems else "..."
    parts = [gap if item is ... else _lay_out(item, ndim - 1, indent + 1, width, write) for item in nested]
    if ndim == 1:
        per_line = max(1, (_options.linewidth - indent) // (width + 2))
        parts = [", ".join(parts[start : start + per_line]) for start in range(0, len(parts), per_line)]
    separator = "," + "\n" * max(ndim - 1, 1) + " " * (indent + 1)
    return f"[{separator.join(parts)}]"
