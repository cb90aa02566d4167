"""Reductions that find the largest or smallest element. NaN beats every number, and the first of equals wins."""

from __future__ import annotations

from typing import Any, NamedTuple, overload

from rushlight.core import dtypes
from rushlight.core.checks import as_int
from rushlight.core.dispatch import apply_many
from rushlight.core.op import primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import Outs, deliver_each, evaluate
from rushlight.ops.reduction import Dims, Reduction, reduced_dims
from rushlight.ops.selection import maximum, minimum
from rushlight.ops.spellings import numpy_spellings


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


class Extreme(Reduction):
    def infer(self, x: Spec) -> Any:
        if x.dtype.is_complex:
            raise RuntimeError(f"{self.kernel}: does not support {x.dtype}, which has no order")
        for dim in self.dims:
            if not x.shape[dim]:
                raise IndexError(f"{self.kernel}: Expected reduction dim {dim} to have non-zero size in {x.shape}")
        return super().infer(x)

    def result_dtype(self, x: Spec) -> dtypes.dtype:
        return x.dtype


@primitive
class Amax(Extreme):
    def grad_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        return self.share(grad, x == self.align(out, x._spec))


@primitive
class Amin(Amax):
    pass


@primitive
class MaxAll(Extreme):
    """Unlike `Amax`, it sends the gradient of a NaN to the NaNs alone."""

    kernel, node_name = "amax", "MaxBackward1"

    def grad_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        winners = (x == out) | x.isnan()
        return (grad / winners.sum()).where(winners, 0)


@primitive
class MinAll(MaxAll):
    kernel, node_name = "amin", "MinBackward1"


@primitive
class Max(Extreme):
    """Along one dimension."""

    results = ("values", "indices")

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        values = super().infer(x)
        return values, values.new(dtype=dtypes.int64)

    def grad_x(self, grad: Tensor, x_spec: Spec, indices: Tensor) -> Tensor:
        if not self.dims:
            return grad
        kept = self.kept_shape(x_spec)
        return grad.new_zeros(x_spec.shape).scatter_(self.dims[0], indices.view(kept), grad.view(kept))


@primitive
class Min(Max):
    pass


@primitive
class Argmax(Extreme):
    """Along one dimension, or over all of them as if flattened."""

    def result_dtype(self, x: Spec) -> dtypes.dtype:
        if x.dtype is dtypes.bool:
            raise RuntimeError(f"{self.kernel}: does not support bool input")
        return dtypes.int64


@primitive
class Argmin(Argmax):
    pass


def _reduce(kind: type[Extreme], input: Tensor, dim: Dims, keepdim: bool, out: Tensor | None) -> Tensor:
    dims = reduced_dims(kind.kernel, input, dim)
    if dim in (None, (), []) and not input.numel():
        error = IndexError if issubclass(kind, Argmax) else RuntimeError
        raise error(f"{kind.kernel}: Expected reduction dim to be specified for the empty shape {tuple(input.shape)}")
    return evaluate(kind(dims, keepdim), out, input)


def _locate(kind: type[Max], input: Tensor, dim: int, keepdim: bool, out: Outs) -> ValuesAndIndices:
    name = kind.kernel
    op = kind(reduced_dims(name, input, as_int(name, dim)), keepdim)
    return deliver_each(name, ValuesAndIndices(*apply_many(op, input)), out)


@numpy_spellings
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    return _reduce(Amax, input, dim, keepdim, out)


@numpy_spellings
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    return _reduce(Amin, input, dim, keepdim, out)


@numpy_spellings
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False, out: Outs = None) -> MinAndMax:
    dim = None if dim is None else as_int("aminmax", dim)
    return deliver_each("aminmax", MinAndMax(amin(input, dim, keepdim), amax(input, dim, keepdim)), out)


@numpy_spellings
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    return _reduce(Argmax, input, None if dim is None else as_int("argmax", dim), keepdim, out)


@numpy_spellings
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    return _reduce(Argmin, input, None if dim is None else as_int("argmin", dim), keepdim, out)


@overload
def max(input: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, other: Tensor, /, *, out: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False, *, out: Outs = None) -> ValuesAndIndices: ...
@numpy_spellings
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None, out: Any = None) -> Any:
    if (other := _second_tensor("max", dim, keepdim, other)) is not None:
        return maximum(input, other, out=out)
    return _reduce(MaxAll, input, None, False, out) if dim is None else _locate(Max, input, dim, keepdim, out)


@overload
def min(input: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, other: Tensor, /, *, out: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False, *, out: Outs = None) -> ValuesAndIndices: ...
@numpy_spellings
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None, out: Any = None) -> Any:
    if (other := _second_tensor("min", dim, keepdim, other)) is not None:
        return minimum(input, other, out=out)
    return _reduce(MinAll, input, None, False, out) if dim is None else _locate(Min, input, dim, keepdim, out)


def _second_tensor(name: str, dim: int | Tensor | None, keepdim: bool, other: Tensor | None) -> Tensor | None:
    """Tell the three forms of `max` and `min` apart."""
    if isinstance(dim, Tensor) and other is None:
        dim, other = None, dim
    if keepdim if dim is None else other is not None:
        raise TypeError(f"{name}: expected (input), (input, other) or (input, dim, keepdim), but got a mixture")
    return other
