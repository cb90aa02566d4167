"""New tensors of a given shape."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

from rushlight.backends.interface import Number
from rushlight.core import devices, dtypes, formats
from rushlight.core.checks import as_int, as_ints, as_number, tensor_spec
from rushlight.core.dispatch import overwrite
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec, strides_in_order
from rushlight.core.tensor import Tensor, uninitialized
from rushlight.ops.copying import fill_, filled
from rushlight.ops.pinning import pinned


class Options(TypedDict, total=False):
    """The keywords that every factory takes."""

    dtype: Any
    device: Any
    requires_grad: bool
    layout: formats.layout | None
    pin_memory: bool
    memory_format: formats.memory_format | None
    out: Tensor | None


_COMMON_OPTIONS = {"dtype", "device"}


@primitive
class Empty(Op):
    """Writes nothing. Its recipe lets a tensor that is then filled part by part be evicted."""

    def infer(self, target: Spec) -> None:
        pass


@primitive
class Arange(Op):
    def infer(self, target: Spec, start: type, step: type) -> None:
        pass


def make_spec(name: str, size: Sequence[Any], dtype: Any = None, device: Any = None) -> Spec:
    """The contiguous spec that a factory's arguments describe."""
    element = dtypes.get_default_dtype() if dtype is None else dtypes.parse(dtype)
    return Spec.of(as_ints(name, size), element, devices.parse(device))


def _start(name: str, size: Sequence[Any], dtype: Any, options: Options, like: Spec | None = None) -> Tensor:
    """The tensor that a factory will fill. `dtype`, or a spec's dtype and device, apply unless the options differ."""
    unknown = options.keys() - Options.__optional_keys__
    if unknown:
        raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
    if options.get("layout") not in (None, formats.strided):
        raise NotImplementedError(f"{name}: Rushlight has only the strided layout")
    out, device = options.get("out"), options.get("device")
    if device is None and out is not None:
        device = out.device
    if isinstance(dtype, Spec):
        dtype, device = dtype.dtype, dtype.device if device is None else device
    spec = make_spec(name, size, options.get("dtype") or (dtype if out is None else out.dtype), device)
    if out is not None:
        if out.dtype is not spec.dtype:
            raise RuntimeError(f"{name}: dtype {spec.dtype} does not match dtype of out parameter ({out.dtype})")
        return out.resize_(spec.shape)
    default_format = formats.contiguous_format if like is None else formats.preserve_format
    model = spec if like is None else like.on(spec.device)
    make = pinned if options.get("pin_memory") else uninitialized
    return make(formats.formatted(model, options.get("memory_format") or default_format, spec.dtype))


def _finish(tensor: Tensor, options: Options) -> Tensor:
    if options.get("out") is None:
        tensor._counter.version = 0
    return tensor.requires_grad_() if options.get("requires_grad") else tensor


def _sizes(name: str, positional: Sequence[Any], size: Sequence[int] | None) -> Sequence[Any]:
    if bool(positional) == (size is not None):
        raise TypeError(f"{name}: needs one size, such as {name}(2, 3) or {name}((2, 3))")
    return positional or [size]


def _constant(name: str, size: Sequence[Any], dtype: Any, value: Number, options: Options) -> Tensor:
    if options.keys() <= _COMMON_OPTIONS:
        dtype, device = (dtype.dtype, dtype.device) if isinstance(dtype, Spec) else (dtype, None)
        device = device if options.get("device") is None else options["device"]
        return filled(make_spec(name, size, options.get("dtype") or dtype, device), value, name)
    return _filled(_start(name, size, dtype, options), value, options)


def _unfilled(tensor: Tensor, options: Options) -> Tensor:
    return _finish(overwrite(Empty(), tensor) if options.get("out") is None else tensor, options)


def _filled(tensor: Tensor, value: Tensor | Number, options: Options) -> Tensor:
    return _finish(fill_(tensor, value.item() if isinstance(value, Tensor) else value), options)


def empty(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _unfilled(_start("empty", _sizes("empty", sizes, size), None, options), options)


def zeros(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _constant("zeros", _sizes("zeros", sizes, size), None, 0, options)


def ones(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _constant("ones", _sizes("ones", sizes, size), None, 1, options)


def full(size: Sequence[int], fill_value: Tensor | Number, **options: Unpack[Options]) -> Tensor:
    value = _number("full", fill_value)
    return _constant("full", [size], dtypes.of_number(value), value, options)


def scalar_tensor(s: Tensor | Number, **options: Unpack[Options]) -> Tensor:
    return _filled(_start("scalar_tensor", (), None, options), s, options)


def _empty_strided(name: str, size: Sequence[int], stride: Sequence[int], dtype: Any, options: Options) -> Tensor:
    shape, strides = as_ints(name, size), as_ints(name, stride)
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise RuntimeError(f"{name}: needs a non-negative stride for each size, but got {strides} for {shape}")
    if options.keys() & {"out", "memory_format"}:
        raise TypeError(f"{name}: takes neither `out` nor `memory_format`")
    return _finish(uninitialized(_start(name, [0], dtype, options)._spec.viewed(shape, strides)), options)


def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    return _empty_strided("empty_strided", size, stride, None, options)


def new_empty_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    return _empty_strided("new_empty_strided", size, stride, input._spec, options)


def empty_permuted(size: Sequence[int], physical_layout: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """`physical_layout` lists the dimensions as they lie in memory, outermost first."""
    shape, order = as_ints("empty_permuted", size), as_ints("empty_permuted", physical_layout)
    if sorted(order) != list(range(len(shape))):
        raise RuntimeError(f"empty_permuted: physical_layout {order} must name each dimension of {shape} once")
    return _empty_strided("empty_permuted", shape, strides_in_order(shape, order[::-1]), None, options)


def _start_like(name: str, input: Tensor, options: Options) -> Tensor:
    spec = tensor_spec(name, input)
    return _start(name, spec.shape, spec, options, like=spec)


def empty_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return _unfilled(_start_like("empty_like", input, options), options)


def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return _filled(_start_like("zeros_like", input, options), 0, options)


def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return _filled(_start_like("ones_like", input, options), 1, options)


def full_like(input: Tensor, fill_value: Tensor | Number, **options: Unpack[Options]) -> Tensor:
    return _filled(_start_like("full_like", input, options), fill_value, options)


def new_empty(input: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _unfilled(_start("new_empty", _sizes("new_empty", sizes, size), input._spec, options), options)


def new_zeros(input: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _constant("new_zeros", _sizes("new_zeros", sizes, size), input._spec, 0, options)


def new_ones(input: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _constant("new_ones", _sizes("new_ones", sizes, size), input._spec, 1, options)


def new_full(input: Tensor, size: Sequence[int], fill_value: Tensor | Number, **options: Unpack[Options]) -> Tensor:
    return _filled(_start("new_full", [size], input._spec, options), fill_value, options)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    tensor = fill_(_start("eye", (n, n if m is None else m), None, options), 0)
    fill_(tensor.diagonal(), 1)
    return _finish(tensor, options)


def _require_reachable(name: str, first: Number, last: Number, stride: Number) -> None:
    if not stride or not all(map(math.isfinite, (first, last, stride))) or (last - first) * stride < 0:
        raise RuntimeError(f"{name}: cannot go from {first} to {last} in steps of {stride}")


def arange(
    start: Tensor | Number = 0,
    end: Tensor | Number | None = None,
    step: Tensor | Number = 1,
    **options: Unpack[Options],
) -> Tensor:
    if end is None:
        start, end = 0, start
    first, last, stride = (_number("arange", bound) + 0 for bound in (start, end, step))
    _require_reachable("arange", first, last, stride)
    if options.get("dtype") is dtypes.int64:  # For this dtype alone, PyTorch truncates before it counts.
        if not int(stride):
            raise ValueError(f"arange: step must be nonzero in int64, but is {stride}")
        first, last, stride = int(first), int(last), int(stride)
    whole = all(isinstance(bound, int) for bound in (first, last, stride))
    count = -((first - last) // stride) if whole else min((last - first) / stride, 2.0**63)
    tensor = _start("arange", [math.ceil(count)], dtypes.int64 if whole else None, options)
    if tensor._spec.dtype is dtypes.bool:
        raise NotImplementedError("arange: not implemented for torch.bool")
    if not tensor._spec.dtype.is_floating_point:
        first, stride = int(first), int(stride)
    return _finish(overwrite(Arange(), tensor, first, stride), options)


def closed_range(start: float, end: float, step: float = 1, **options: Unpack[Options]) -> Tensor:
    """The old `torch.range`, which includes `end`."""
    warnings.warn("torch.range is deprecated. Use torch.arange, which produces values in [start, end).", stacklevel=2)
    first, last, stride = (_number("range", bound) for bound in (start, end, step))
    _require_reachable("range", first, last, stride)
    tensor = _start("range", [int((last - first) / stride) + 1], None, options)
    return _finish(overwrite(Arange(), tensor, first, stride), options)


def _start_spaced(name: str, start: Any, end: Any, steps: int, options: Options) -> tuple[Tensor, Number, Number]:
    """The tensor to fill, and the bounds as numbers."""
    first, last = _number(name, start) * 1.0, _number(name, end) * 1.0
    if as_int(name, steps) < 0:
        raise RuntimeError(f"{name}: number of steps must be non-negative, but got {steps}")
    natural = dtypes.of_number(first + last)
    tensor = _start(name, [steps], natural, options)
    if natural.is_complex and not tensor._spec.dtype.is_complex:
        raise RuntimeError(f"{name}: inferred dtype {natural} can't be safely cast to passed dtype {tensor.dtype}")
    return tensor, first, last


def linspace(start: Tensor | Number, end: Tensor | Number, steps: int, **options: Unpack[Options]) -> Tensor:
    tensor, first, last = _start_spaced("linspace", start, end, steps, options)
    if not tensor._spec.dtype.is_differentiable:
        first, last = int(first), int(last)
    overwrite(Arange(), tensor, first, (last - first) / max(steps - 1, 1))
    if steps > 1:
        fill_(tensor[-1], last)  # Exactly, whatever the rounding of the step.
    return _finish(tensor, options)


def logspace(
    start: Tensor | Number, end: Tensor | Number, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    tensor, first, last = _start_spaced("logspace", start, end, steps, options)
    exact = dtypes.promote_types(tensor.dtype, dtypes.float64)
    if not tensor._spec.dtype.is_differentiable:
        first, last = int(first), int(last)
    return _finish(tensor.copy_(base ** linspace(first, last, steps, dtype=exact, device=tensor.device)), options)


def created_from(name: str, values: Tensor, options: Options) -> Tensor:
    """A factory's result, from its values in float64."""
    result = empty(values.shape, **options)
    if not result.dtype.is_differentiable:
        raise RuntimeError(f"{name}: expects a floating point dtype, but got {result.dtype}")
    result.detach().copy_(values)
    return result


def _number(name: str, value: Tensor | Number) -> Number:
    return as_number(name, value.item() if isinstance(value, Tensor) else value)
