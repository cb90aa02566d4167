"""Reductions that accumulate: sums, products, moments and norms."""

from __future__ import annotations

import dataclasses
import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

from rushlight.backends.interface import Shape
from rushlight.core import dtypes
from rushlight.core.checks import as_int, as_ints, as_number, wrap_dims
from rushlight.core.dispatch import apply, apply_view
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import deliver, evaluate
from rushlight.ops.joining import cat
from rushlight.ops.precision import autocast_wide, cuda_wide
from rushlight.ops.promotion import as_floating, as_tensor_operand
from rushlight.ops.spellings import numpy_spellings
from rushlight.ops.views import Expand

Dims: TypeAlias = int | Sequence[int] | None


@dataclasses.dataclass
class Reduction(Op):
    """Reduces over `dims`, which are distinct, ascending and counted from the front."""

    dims: Shape
    keepdim: bool

    def infer(self, x: Spec) -> Any:
        return x.new(self.result_shape(x), self.result_dtype(x))

    def result_dtype(self, x: Spec) -> dtypes.dtype:
        if not x.dtype.is_floating_point:
            raise RuntimeError(f"{self.kernel}: only supports floating point dtypes, but got {x.dtype}")
        return x.dtype

    def result_shape(self, x: Spec) -> Shape:
        if self.keepdim:
            return self.kept_shape(x)
        return tuple(size for dim, size in enumerate(x.shape) if dim not in self.dims)

    def kept_shape(self, x: Spec) -> Shape:
        return tuple(1 if dim in self.dims else size for dim, size in enumerate(x.shape))

    def count(self, x: Spec) -> int:
        """How many elements go into each result."""
        return math.prod(x.shape[dim] for dim in self.dims)

    def align(self, reduced: Tensor, x: Spec) -> Tensor:
        """View a tensor of the result's shape so that it broadcasts against `x`."""
        return reduced if self.keepdim or not reduced._spec.ndim else reduced.view(self.kept_shape(x))

    def share(self, grad: Tensor, winners: Tensor) -> Tensor:
        """Divide each gradient evenly among the elements that tie for an extreme."""
        return self.align(grad, winners._spec) / winners.sum(self.dims, keepdim=True) * winners


def accumulator(x: Spec) -> dtypes.dtype:
    return x.dtype if x.dtype.is_differentiable else dtypes.int64


@primitive
class Sum(Reduction):
    node_name = "SumBackward1"

    def result_dtype(self, x: Spec) -> dtypes.dtype:
        return accumulator(x)

    def grad_x(self, grad: Tensor, x_spec: Spec) -> Tensor:
        return apply_view(Expand(x_spec.shape), self.align(grad, x_spec))


@primitive
class SumAll(Sum):
    kernel, node_name = "sum", "SumBackward0"


@primitive
class Mean(Reduction):
    node_name = "MeanBackward1"

    def result_dtype(self, x: Spec) -> dtypes.dtype:
        return x.dtype if x.dtype.is_complex else super().result_dtype(x)

    def grad_x(self, grad: Tensor, x_spec: Spec) -> Tensor:
        return apply_view(Expand(x_spec.shape), self.align(grad / self.count(x_spec), x_spec))


@primitive
class MeanAll(Mean):
    kernel, node_name = "mean", "MeanBackward0"


@primitive
class Prod(Reduction):
    def result_dtype(self, x: Spec) -> dtypes.dtype:
        return accumulator(x)

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        if len(self.dims) == 1:
            return self.align(grad, x._spec) * _product_of_others(x, self.dims[0])
        return grad * _product_of_others(x.reshape(x.numel()), 0).view(x.shape)


def _product_of_others(x: Tensor, dim: int) -> Tensor:
    """For each element, the product of the rest. It never divides, so all its derivatives are right at zeros."""
    size = x.shape[dim]
    if size <= 1:
        return x.new_ones(x.shape)
    if size % 2:
        x = cat([x, x.new_ones(x._spec.with_size(dim, 1).shape)], dim)
    left, right = x.chunk(2, dim)
    other_pairs = _product_of_others(left * right, dim)
    return cat([other_pairs * right, other_pairs * left], dim).narrow(dim, 0, size)


@primitive
class Var(Reduction):
    correction: float

    def divisor(self, x: Spec) -> float:
        return max(self.count(x) - self.correction, 0)

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return (x - x.mean(self.dims, keepdim=True)) * (self.align(grad, x._spec) * 2 / self.divisor(x._spec))


@primitive
class Std(Var):
    def grad_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:  # type: ignore[override]
        return super().grad_x(_divide_or_zero(grad, 2 * out), x)


def _divide_or_zero(grad: Tensor, length: Tensor) -> Tensor:
    """At the tip of a cone, such as the norm of a zero vector, the chosen subgradient is zero."""
    return grad / length.masked_fill(length == 0, math.inf)


@primitive
class VectorNorm(Reduction):
    p: float
    node_name = "LinalgVectorNormBackward0"

    def infer(self, x: Spec) -> Any:
        if (self.p < 0 or self.p == math.inf) and not self.count(x):
            raise RuntimeError(f"norm: cannot compute the {self.p} norm over an empty dimension of shape {x.shape}")
        return super().infer(x)

    def grad_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        if self.p == 2:
            return x * self.align(_divide_or_zero(grad, out), x._spec)
        if self.p in (0, 1):
            return x.sign() * self.align(grad * self.p, x._spec)
        out = self.align(out, x._spec)
        if math.isinf(self.p):
            return x.sign() * self.share(grad, (x.abs() == out) | x.isnan())
        flat = (x == 0) | (out == 0)
        ratio = (x.abs() / out.masked_fill(out == 0, 1)).masked_fill(flat, 1)
        return (x.sign() * ratio ** (self.p - 1)).masked_fill(flat, 0) * self.align(grad, x._spec)


@primitive
class Logsumexp(Reduction):
    def grad_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        return self.align(grad, x._spec) * (x - self.align(out, x._spec)).exp()


@primitive
class AnyTrue(Reduction):
    kernel = "any"

    def result_dtype(self, x: Spec) -> dtypes.dtype:
        return dtypes.uint8 if x.dtype is dtypes.uint8 else dtypes.bool


@primitive
class AllTrue(AnyTrue):
    kernel = "all"


@primitive
class CountNonzero(Reduction):
    def result_dtype(self, x: Spec) -> dtypes.dtype:
        return dtypes.int64


def reduced_dims(name: str, input: Tensor, dim: Dims) -> Shape:
    """Read a `dim` argument, in which None and an empty sequence both mean all dimensions."""
    ndim = as_tensor_operand(name, input)._spec.ndim
    return _ascending(name, () if dim is None else as_ints(name, (dim,)), ndim)


@functools.lru_cache(maxsize=1024)
def _ascending(name: str, given: Shape, ndim: int) -> Shape:
    dims = wrap_dims(name, given, ndim)
    return tuple(sorted(dims) if dims and ndim else range(ndim))


def accumulate(op: Op, input: Tensor, dtype: dtypes.dtype | None, out: Tensor | None) -> Tensor:
    """Integers accumulate in int64, unless `dtype` or `out` asks for another."""
    if dtype is None:
        if out is None:
            return apply(op, input)
        dtype = as_tensor_operand(op.kernel, out).dtype
    return deliver(op.kernel, apply(op, input.to(dtypes.parse(dtype))).to(dtype), out)


@numpy_spellings
@cuda_wide
def sum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    op = (SumAll if dim is None else Sum)(reduced_dims("sum", input, dim), keepdim)
    return accumulate(op, input, dtype, out)


@numpy_spellings
def mean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    op = (MeanAll if dim is None else Mean)(reduced_dims("mean", input, dim), keepdim)
    return accumulate(op, input, dtype, out)


@numpy_spellings
@autocast_wide
def prod(
    input: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    dims = reduced_dims("prod", input, None if dim is None else as_int("prod", dim))
    return accumulate(Prod(dims, keepdim), input, dtype, out)


@numpy_spellings
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return apply(CountNonzero(reduced_dims("count_nonzero", input, dim), False), input)


@numpy_spellings
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    return _spread(Var, input, dim, unbiased, keepdim, correction, out)


@numpy_spellings
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    return _spread(Std, input, dim, unbiased, keepdim, correction, out)


def _spread(
    kind: type[Var],
    input: Tensor,
    dim: Dims,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
    out: Tensor | None,
) -> Tensor:
    name = kind.kernel
    if isinstance(dim, bool) and unbiased is None:  # As in `x.var(False)`.
        dim, unbiased = None, dim
    if correction is None:
        correction = unbiased is None or unbiased
    elif unbiased is not None:
        raise TypeError(f"{name}: expected `unbiased` or `correction`, but got both")
    op = kind(reduced_dims(name, input, dim), keepdim, float(as_number(name, correction)))
    if input.dtype.is_complex:
        variance = apply(parts := Var(op.dims, keepdim, op.correction), input.real) + apply(parts, input.imag)
        result = deliver(name, variance.sqrt() if kind is Std else variance, out)
    else:
        result = evaluate(op, out, input)
    if not op.divisor(input._spec):
        warnings.warn(
            f"{name}(): degrees of freedom is <= 0: the correction {op.correction:g} is not less than the "
            f"{op.count(input._spec)} elements reduced",
            stacklevel=4,
        )
    return result


@numpy_spellings
@cuda_wide
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    if p == "nuc":
        from rushlight.ops.linalg.functions import matrix_norm  # Linear algebra is built on reductions.

        dims = reduced_dims("norm", input, None) if dim is None else as_ints("norm", (dim,))
        return matrix_norm(input, "nuc", dims, keepdim, dtype=dtype, out=out)
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: p must be a number, 'fro' or 'nuc', but is {p!r}")
    order = 2.0 if p is None or isinstance(p, str) else float(as_number("norm", p))
    op = VectorNorm(reduced_dims("norm", input, dim), keepdim, order)
    x = input if dtype is None else input.to(dtypes.parse(dtype))
    return evaluate(op, out, x.abs() if x.dtype.is_complex else x)


@numpy_spellings
@cuda_wide
def logsumexp(input: Tensor, dim: int | Sequence[int], keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Logsumexp(reduced_dims("logsumexp", input, dim), keepdim), out, as_floating("logsumexp", input))


@numpy_spellings
def any(input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    return _quantify(AnyTrue, input, dim, keepdim, out)


@numpy_spellings
def all(input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    return _quantify(AllTrue, input, dim, keepdim, out)


def _quantify(kind: type[AnyTrue], input: Tensor, dim: Dims, keepdim: bool, out: Tensor | None) -> Tensor:
    dims = reduced_dims(kind.kernel, input, dim)
    # For these two alone, an empty sequence means no dimensions.
    return evaluate(kind(() if dim in ((), []) else dims, keepdim), out, input)
