"""Copies, casts and fills."""

from __future__ import annotations

from typing import Any

from rushlight.backends.interface import Number
from rushlight.core import devices, dtypes, recasts
from rushlight.core.checks import tensor_spec
from rushlight.core.dispatch import apply, overwrite
from rushlight.core.formats import contiguous_format, formatted, has_format, memory_format, preserve_format
from rushlight.core.modes import state
from rushlight.core.numbers import fit_number
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec, broadcast_shapes
from rushlight.core.tensor import Tensor
from rushlight.memory.keeper import keeper
from rushlight.ops.pinning import is_pinned


@primitive
class Clone(Op):
    format: memory_format
    dtype: dtypes.dtype | None = None
    device: devices.device | None = None
    kernel, holomorphic = "copy", False

    def infer(self, x: Spec) -> Spec:
        if x.device is devices.META and self.device not in (None, devices.META):
            raise NotImplementedError("Cannot copy out of meta tensor; no data! Use `to_empty` to move a module")
        return formatted(x.on(self.device or x.device), self.format, self.dtype)

    def parameters(self) -> dict[str, Any]:
        return {}

    def grad_x(self, grad: Tensor) -> Tensor:
        return grad


@primitive
class ToCopy(Clone):
    kernel = "copy"


@primitive
class Copy(Op):
    node_name = "CopyBackwards"
    lists = ("target", "source")

    def infer(self, target: Spec, source: Spec) -> None:
        if broadcast_shapes(target.shape, source.shape) != target.shape:
            raise RuntimeError(f"copy_: a source of shape {source.shape} does not broadcast to shape {target.shape}")

    def grad_source(self, grad: Tensor) -> Tensor:
        return grad


@primitive
class Fill(Op):
    node_name = "FillBackward2"

    def infer(self, target: Spec, value: type) -> None:
        pass


@primitive
class Full(Op):
    spec: Spec
    kernel = "fill"

    def infer(self, value: type) -> Spec:
        return self.spec

    def parameters(self) -> dict[str, Any]:
        return {}


_COPY, _FILL = Copy(), Fill()


def filled(spec: Spec, value: Number, name: str = "full") -> Tensor:
    """A new tensor with a dense `spec`."""
    return apply(Full(spec), fit_number(name, value, spec.dtype))


def clone(input: Tensor, *, memory_format: memory_format = preserve_format) -> Tensor:
    return apply(Clone(memory_format), input)


def contiguous(input: Tensor, memory_format: memory_format = contiguous_format) -> Tensor:
    return input if has_format(input._spec, memory_format) else apply(Clone(memory_format), input)


def cast(input: Tensor, dtype: dtypes.dtype, memory_format: memory_format = preserve_format) -> Tensor:
    """`input` itself if it has that dtype and format already."""
    if input._spec.dtype is dtype and (memory_format is preserve_format or has_format(input._spec, memory_format)):
        return input
    if recasts.is_frozen_weight(input) and state.grad_enabled:
        with keeper.checkpoint():
            return recasts.note(apply(ToCopy(memory_format, dtype), input))
    return apply(ToCopy(memory_format, dtype), input)


def to(
    input: Tensor,
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: memory_format | None = None,
) -> Tensor:
    """`to(dtype)`, `to(device, dtype)` or `to(other)`, each followed by `non_blocking` and `copy` if need be."""
    rest = list(args)
    if rest and isinstance(rest[0], Tensor):
        device, dtype = rest[0].device, rest.pop(0).dtype
    else:
        if rest and not isinstance(rest[0], dtypes.dtype | type):
            device = rest.pop(0)
        if rest and not isinstance(rest[0], bool):
            dtype = rest.pop(0)
    if len(rest) > 2 or not all(isinstance(flag, bool) for flag in rest):
        raise TypeError(f"to: expected a device, a dtype or a tensor, but got {args!r}")
    place = input._spec.device if device is None else devices.parse(device)
    dtype = input._spec.dtype if dtype is None else dtypes.parse(dtype)
    if _crosses(input._spec.device, place):
        return _moved(input, place, dtype, memory_format or preserve_format, non_blocking or rest[:1] == [True])
    if copy or rest[1:] == [True] or place is not input._spec.device:
        return apply(ToCopy(memory_format or preserve_format, dtype, place), input)
    return cast(input, dtype, memory_format or preserve_format)


def copy_(input: Tensor, src: Tensor | Number, non_blocking: bool = False) -> Tensor:
    if not isinstance(src, Tensor):
        return fill_(input, src)
    ours, theirs = tensor_spec("copy_", input), src._spec
    if not _crosses(theirs.device, ours.device):
        return overwrite(_COPY, input, src)
    if ours.is_dense and (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype) and theirs.lies_like(ours):
        overwrite(_COPY, input, src)
        _finish_transfer(src, input, non_blocking)
        return input
    return overwrite(_COPY, input, _moved(src, ours.device, theirs.dtype, preserve_format, non_blocking))


def _crosses(source: devices.device, target: devices.device) -> bool:
    return source is not target and devices.META not in (source, target)


def _moved(x: Tensor, place: devices.device, dtype: dtypes.dtype, format: memory_format, non_blocking: bool) -> Tensor:
    """Between devices, the kernel `copy` only moves bytes. So casts and changes of layout come first, where `x` is."""
    spec = x._spec
    if not (spec.is_dense and spec.dtype is dtype and spec.lies_like(formatted(spec, format, dtype))):
        x = apply(ToCopy(format, dtype), x)
    made = apply(ToCopy(format, dtype, place), x)
    _finish_transfer(x, made, non_blocking)
    return made


def _finish_transfer(source: Tensor, target: Tensor, non_blocking: bool) -> None:
    """A copy to or from pinned memory has only been queued."""
    host, other = (source, target) if source._spec.device is devices.CPU else (target, source)
    if not non_blocking and is_pinned(host):
        devices.cuda_device(other._spec.device).stream.synchronize()


def fill_(input: Tensor, value: Tensor | Number) -> Tensor:
    spec = tensor_spec("fill_", input)
    if spec.is_expanded:
        fill_(input[tuple(slice(None if stride else 1) for stride in spec.strides)], value)
        return input
    if not isinstance(value, Tensor):
        return overwrite(_FILL, input, fit_number("fill_", value, spec.dtype))
    if value._spec.ndim:
        raise RuntimeError(f"fill_ only supports 0-dimension value tensor but got one of shape {value._spec.shape}")
    return copy_(input, value.clone() if value._storage is input._storage else value)


def zero_(input: Tensor) -> Tensor:
    return fill_(input, 0)


def fill(input: Tensor, value: Tensor | Number) -> Tensor:
    return fill_(clone(input), value)


def resize_as_(input: Tensor, the_template: Tensor) -> Tensor:
    return input.resize_(tensor_spec("resize_as_", the_template).shape)
