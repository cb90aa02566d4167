"""Between tensors and Python's or NumPy's data."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.backends.interface import Array, Number
from rushlight.core import devices, dtypes, events
from rushlight.core.aliasing import requires_grad as needs_gradient
from rushlight.core.modes import is_grad_enabled
from rushlight.core.numbers import fit_number
from rushlight.core.spec import MAX_DIMS, Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, array_over, detached, from_host, new_tensor, read
from rushlight.memory.origin import here
from rushlight.memory.values import Value
from rushlight.ops.pinning import pin_memory as pin


def tensor(
    data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False, pin_memory: bool = False
) -> Tensor:
    """A copy of `data`, with no history."""
    if pin_memory:
        return pin(tensor(data, dtype=dtype, device=device)).requires_grad_(requires_grad)
    place, wanted = devices.parse(device), None if dtype is None else dtypes.parse(dtype)
    data = _elements_if_storage(data)
    if isinstance(data, Tensor):
        made = detached(data).to(device, wanted, copy=True)
        events.detached(data, made, "tensor(...)")
        return made.requires_grad_(requires_grad)
    source = data if isinstance(data, np.ndarray) else _from_python(data, wanted)
    found = (
        dtypes.from_numpy(source.dtype.newbyteorder("=")) if not wanted or source.dtype.kind not in "biufc" else wanted
    )
    made = from_host(source, Spec.of(source.shape, wanted or found, place))
    events.imported(made)
    return made.requires_grad_() if requires_grad else made


def new_tensor_like(input: Tensor, data: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    return tensor(
        data,
        dtype=dtype or input.dtype,
        **{**options, "device": input.device if options.get("device") is None else options["device"]},
    )


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """Like `tensor`, but shares memory and history with `data` where it can."""
    if isinstance(data, np.ndarray) and (dtype is None or data.dtype == dtypes.parse(dtype).numpy):
        data, device = from_numpy(data), devices.parse(device)
    return data.to(device, dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


def asarray(
    obj: Any, *, dtype: Any = None, device: Any = None, copy: bool | None = None, requires_grad: bool | None = None
) -> Tensor:
    """`as_tensor`, which also reads buffers. `copy` is True to insist on a copy, and False to forbid one."""
    shared = _elements_if_storage(obj)
    if isinstance(obj, np.ndarray):
        shared = from_numpy(obj)
    elif not isinstance(obj, np.generic) and _is_buffer(obj):
        shared = frombuffer(obj, dtype=dtype or dtypes.get_default_dtype())
    if isinstance(shared, Tensor):
        made = shared.to(device, dtype, copy=bool(copy))
    else:
        made = tensor(obj, dtype=dtype, device=device)
    if copy is False and made is not shared:
        raise ValueError(
            f"asarray: can't alias a {type(obj).__name__} as {made.dtype} on {made.device}, given copy=False"
        )
    if requires_grad is None or requires_grad == made.requires_grad:
        return made
    return made.requires_grad_(requires_grad) if made.is_leaf else made.detach()


def _elements_if_storage(data: Any) -> Any:
    is_handle = not isinstance(data, Tensor) and isinstance(getattr(data, "_storage", None), Storage)
    return data.as_tensor() if is_handle else data


def _is_buffer(data: Any) -> bool:
    try:
        memoryview(data).release()
    except TypeError:
        return False
    return True


def frombuffer(buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    """A vector over the memory of `buffer`, from `offset` bytes on; or a copy of it, if it is not aligned."""
    element = dtypes.parse(dtype).numpy
    if not _is_buffer(buffer):
        raise ValueError(f"frombuffer: {type(buffer).__name__} does not implement Python's buffer protocol")
    array = np.frombuffer(buffer, element, count, offset)
    if not array.size:
        raise ValueError(f"frombuffer: there are no elements to read, with count {count} and offset {offset}")
    return (from_numpy(array) if array.flags.aligned else tensor(array)).requires_grad_(requires_grad)


def from_numpy(ndarray: Array) -> Tensor:
    """A tensor over the memory of `ndarray`. That memory is not Rushlight's, so no budget counts it."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected np.ndarray (got {type(ndarray).__name__})")
    if not ndarray.dtype.isnative:
        raise ValueError(f"from_numpy: the array's byte order ({ndarray.dtype.str}) is not the native one")
    dtype = dtypes.from_numpy(ndarray.dtype)
    if not ndarray.flags.aligned or any(stride < 0 or stride % dtype.itemsize for stride in ndarray.strides):
        raise ValueError(
            f"from_numpy: the array must be aligned, with strides that are not negative and are multiples of the "
            f"element size, but has strides {ndarray.strides}. Pass array.copy() instead."
        )
    strides = tuple(stride // dtype.itemsize for stride in ndarray.strides)
    spec = Spec.of(ndarray.shape, dtype, devices.CPU, strides if ndarray.size else None)
    buffer = np.asarray(ForeignBytes(ndarray, spec.span * dtype.itemsize))
    value = Value(buffer, devices.allocator_of(devices.CPU), here())
    value.exposure = weakref.ref(buffer)
    made = new_tensor(Storage(value), spec)
    events.imported(made)
    return made


class ForeignBytes:
    """The bytes from an array's first element to its last. It keeps the array alive, and read-only if it is."""

    def __init__(self, array: Array, size: int) -> None:
        self.array = array
        data = array.__array_interface__["data"]
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}


def numpy(input: Tensor, *, force: bool = False) -> Array:
    """An array over the same memory, which is not evicted while the array or a view of it lives."""
    if force and input.is_cuda:
        input = detached(input).cpu()
    if input._spec.device is not devices.CPU:
        raise TypeError(f"can't convert {input.device} device type tensor to numpy. Use Tensor.cpu() first.")
    if not force and is_grad_enabled() and needs_gradient(input):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead.")
    events.exported(input)
    return array_over(input._storage.expose(), input._spec, input._offset)


def tolist(input: Tensor) -> Any:
    events.read(input)
    return read(input).tolist()


def item(input: Tensor) -> Any:
    if input._spec.numel != 1:
        raise RuntimeError(f"a Tensor with {input._spec.numel} elements cannot be converted to Scalar")
    events.read(input)
    return read(input).item()


def apply_(input: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element with what a Python function makes of it."""
    return _map_into("apply_", callable, input)


def map_(input: Tensor, other: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
    return _map_into("map_", callable, input, other.expand_as(input))


def _map_into(name: str, function: Callable[..., Any], target: Tensor, *others: Tensor) -> Tensor:
    if target.is_cuda:
        raise TypeError(f"{name} is only implemented on CPU tensors, but this one is on {target.device}")
    if any(map(needs_gradient, (target, *others))):
        raise RuntimeError(f"Can't call {name}() on a tensor that requires grad. Use tensor.detach().{name}() instead.")
    results = list(map(function, *(tolist(each.reshape(-1)) for each in (target, *others))))
    return target.copy_(new_tensor_like(target, results).view_as(target))


def _from_python(data: Any, wanted: dtypes.dtype | None) -> Array:
    """An array of nested sequences of numbers, arrays or one-element tensors, in the dtype that PyTorch infers."""
    if wanted in (None, dtypes.int64) and (type(data) is int or (type(data) is list and set(map(type, data)) == {int})):
        with contextlib.suppress(OverflowError):  # A label or token ids, which a dataset converts for every sample.
            return np.array(data, np.int64)
    found: set[dtypes.dtype] = set()
    plain = _unwrap(data, found, 0)
    dtype = wanted or dtypes.get_default_dtype()
    if found and not wanted:
        dtype = found.pop()
        for other in found:
            dtype = dtypes.promote_types(dtype, other)
    if not (dtype.is_complex or dtype is dtypes.bool) and any(each.is_complex for each in found):
        raise TypeError(f"tensor: complex numbers cannot be converted to {dtype}")
    try:
        with np.errstate(all="ignore"):
            array = np.array(plain, np.float64 if dtype.is_floating_point else None)
    except ValueError as error:
        raise ValueError(f"tensor: expected sequences of equal length at each depth ({error})") from None
    if dtype.kind is dtypes.Kind.INTEGER and array.size:
        if array.dtype.kind in "Ou" and array.max() >= 2**63:
            raise ValueError(f"tensor: overflow when reading {array.max()} as a 64-bit integer")
        for extreme in array.min(), array.max():
            fit_number("tensor", extreme, dtype)
    with np.errstate(all="ignore"):
        return array.astype(dtype.numpy, copy=False)


def _unwrap(data: Any, found: set[dtypes.dtype], depth: int) -> Any:
    """Replace the tensors in `data` with numbers, and add the dtype of each leaf to `found`."""
    if isinstance(data, np.ndarray | np.generic):
        found.add(dtypes.from_numpy(data.dtype))
        return data
    if isinstance(data, Number | complex):
        found.add(dtypes.of_number(data))
        return data
    if isinstance(data, Tensor):
        if data._spec.numel != 1:
            raise ValueError("only one element tensors can be converted to Python scalars. Use stack to join tensors")
        found.add(data._spec.dtype)
        return item(data)
    if isinstance(data, str | bytes):
        raise TypeError(f"tensor: invalid data type {type(data).__name__!r}")
    if isinstance(data, dict) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise RuntimeError(f"tensor: Could not infer dtype of {type(data).__name__}")
    if depth == MAX_DIMS:
        raise ValueError(f"tensor: too many dimensions; sequences can be nested {MAX_DIMS} deep")
    kinds = set(map(type, data)) if isinstance(data, list | tuple | range) else {object}
    if kinds <= {bool, int, float}:
        found.update(dtypes.of_number(kind()) for kind in kinds)
        return data
    return [_unwrap(each, found, depth + 1) for each in data]
