"""Operations that run along one dimension: cumulative sums, products and extremes, differences and integrals."""

from __future__ import annotations

import dataclasses
from typing import Any

from rushlight.core import dtypes
from rushlight.core.checks import as_int, require_floating, wrap_dim
from rushlight.core.dispatch import apply_many
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import Outs, deliver, deliver_each, evaluate
from rushlight.ops.extrema import ValuesAndIndices
from rushlight.ops.joining import cat
from rushlight.ops.precision import cuda_wide
from rushlight.ops.promotion import as_tensor_operand
from rushlight.ops.reduction import accumulate, accumulator
from rushlight.ops.spellings import numpy_spellings


@dataclasses.dataclass
class Scan(Op):
    dim: int

    def infer(self, x: Spec) -> Any:
        return x.new(dtype=accumulator(x))


@primitive
class Cumsum(Scan):
    def grad_x(self, grad: Tensor) -> Tensor:
        return grad.flip(self.dim).cumsum(self.dim).flip(self.dim)


@primitive
class Cumprod(Scan):
    def grad_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        if not x.ndim or x.shape[self.dim] <= 1:
            return grad
        # It never divides by x, so all its derivatives are right at zeros.
        before = cat([x.new_ones(x._spec.with_size(self.dim, 1).shape), _head(out, self.dim)], self.dim)
        return before * _discounted_sums(grad, _tail(x, self.dim), self.dim)


@primitive
class Logcumsumexp(Scan):
    def infer(self, x: Spec) -> Spec:
        require_floating(self.kernel, x)
        return x.new()

    def grad_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        if not x.ndim:
            return grad
        discounts = (_head(out, self.dim) - _tail(out, self.dim)).exp()
        return (x - out).exp() * _discounted_sums(grad, discounts, self.dim)


@primitive
class Cummax(Scan):
    """NaN beats every number, and the last of equals wins."""

    results = ("values", "indices")

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        if x.dtype.is_complex:
            raise NotImplementedError(f"{self.kernel}: not implemented for {x.dtype}, which has no order")
        return x.new(), x.new(dtype=dtypes.int64)

    def grad_x(self, grad: Tensor, indices: Tensor) -> Tensor:
        return grad.new_zeros(grad.shape).scatter_add_(self.dim, indices, grad) if grad.ndim else grad


@primitive
class Cummin(Cummax):
    pass


def _head(x: Tensor, dim: int, dropped: int = 1) -> Tensor:
    return x.narrow(dim, 0, max(x.shape[dim] - dropped, 0))


def _tail(x: Tensor, dim: int, dropped: int = 1) -> Tensor:
    dropped = min(dropped, x.shape[dim])
    return x.narrow(dim, dropped, x.shape[dim] - dropped)


def _discounted_sums(terms: Tensor, discounts: Tensor, dim: int) -> Tensor:
    """Solve s[i] = terms[i] + discounts[i] * s[i + 1]. Each round doubles the number of terms that a sum holds."""
    size, reach = terms.shape[dim], 1
    while reach < size:
        longer = _head(terms, dim, reach).addcmul(discounts, _tail(terms, dim, reach))
        terms = cat([longer, _tail(terms, dim, size - reach)], dim)
        discounts, reach = _head(discounts, dim, reach) * _tail(discounts, dim, reach), 2 * reach
    return terms


def _along(kind: type[Scan], input: Tensor, dim: int) -> Scan:
    return kind(wrap_dim(kind.kernel, dim, as_tensor_operand(kind.kernel, input).ndim))


@numpy_spellings
@cuda_wide
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None, out: Tensor | None = None) -> Tensor:
    return accumulate(_along(Cumsum, input, dim), input, dtype, out)


@numpy_spellings
@cuda_wide
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None, out: Tensor | None = None) -> Tensor:
    return accumulate(_along(Cumprod, input, dim), input, dtype, out)


@numpy_spellings
def logcumsumexp(input: Tensor, dim: int, *, out: Tensor | None = None) -> Tensor:
    return evaluate(_along(Logcumsumexp, input, dim), out, input)


@numpy_spellings
def cummax(input: Tensor, dim: int, *, out: Outs = None) -> ValuesAndIndices:
    return deliver_each("cummax", ValuesAndIndices(*apply_many(_along(Cummax, input, dim), input)), out)


@numpy_spellings
def cummin(input: Tensor, dim: int, *, out: Outs = None) -> ValuesAndIndices:
    return deliver_each("cummin", ValuesAndIndices(*apply_many(_along(Cummin, input, dim), input)), out)


@numpy_spellings
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    if not as_tensor_operand("diff", input).ndim:
        raise RuntimeError("diff: expects input to be at least one-dimensional")
    if (n := as_int("diff", n)) < 0:
        raise RuntimeError(f"diff: order must be non-negative but got {n}")
    dim = wrap_dim("diff", dim, input.ndim)
    parts = [part for part in (prepend, input, append) if part is not None]
    if any(as_tensor_operand("diff", part).ndim != input.ndim for part in parts):
        raise RuntimeError(f"diff: expects prepend and append to have {input.ndim} dimensions, as input does")
    x = cat(parts, dim) if n and len(parts) > 1 else input
    for _ in range(min(n, x.shape[dim])):
        x = _tail(x, dim) ^ _head(x, dim) if x.dtype is dtypes.bool else _tail(x, dim) - _head(x, dim)
    return deliver("diff", x.clone() if x is input else x, out)


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> tuple[Tensor, int]:
    """The areas between neighbouring samples, and their dimension counted from the back."""
    if x is not None and dx is not None:
        raise TypeError(f"{name}: expected `x` or `dx`, but got both")
    if any(as_tensor_operand(name, each).dtype is dtypes.bool for each in (y, y if x is None else x)):
        raise RuntimeError(f"{name}: received a bool input for `x` or `y`, but bool is not supported")
    if not y.ndim:
        raise IndexError(f"{name}: dimension specified as {dim} but `y` has no dimensions")
    dim = wrap_dim(name, dim, y.ndim) - y.ndim
    heights = (_head(y, dim) + _tail(y, dim)) / 2
    if x is None:
        return heights if dx is None else heights * dx, dim
    if x.ndim == 1:
        if len(x) != y.shape[dim]:
            raise RuntimeError(f"{name}: there must be one `x` value for each of {y.shape[dim]} samples, not {len(x)}")
        x = x.view(len(x), *[1] * (-dim - 1))
    x = x.view(*[1] * (y.ndim - x.ndim), *x.shape) if x.ndim < y.ndim else x
    return heights * diff(x, dim=dim), dim


@numpy_spellings
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    areas, dim = _trapezoids("trapezoid", y, x, dx, dim)
    return areas.sum(dim)


@numpy_spellings
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    return cumsum(*_trapezoids("cumulative_trapezoid", y, x, dx, dim))
