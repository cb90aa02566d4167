"""Matrix products.

All are one kernel, `beta * addend + alpha * (left @ right)`, which reads operands of any strides and can transpose
them. So the gradients of a product are products, and need no views.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

from rushlight.backends.interface import Number, Shape
from rushlight.core import dtypes
from rushlight.core.checks import require_same_dtype, tensor_spec
from rushlight.core.dispatch import apply, mutate
from rushlight.core.numbers import fit_number
from rushlight.core.old import warn_once
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec, broadcast_shapes
from rushlight.core.tensor import Tensor
from rushlight.ops.arithmetic import add_part
from rushlight.ops.destination import deliver
from rushlight.ops.precision import cuda_narrow, cuda_widest


@primitive
class Matmul(Op):
    """The general product, with `matmul`'s rules for vectors and batches. Subclasses just restrict the ranks."""

    name: str  # For errors.
    transpose_left: bool = False
    transpose_right: bool = False
    alpha: Number = 1
    beta: Number = 1
    like: Spec | None = None  # Gives its layout to a result of its shape.

    kernel = "product"
    ranks: ClassVar[tuple[int, int] | None] = None

    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("transpose_left", "transpose_right", "alpha", "beta")}

    def infer(self, left: Spec, right: Spec, addend: Spec | None) -> Spec:
        for operand in (left, right, addend or left):
            if not isinstance(operand, Spec):
                raise TypeError(f"{self.name}: expected a Tensor, but got {getattr(operand, '__name__', None)}")
        shape = self._result_shape(left.shape, right.shape)
        if addend is not None and broadcast_shapes(addend.shape, shape) != shape:
            raise RuntimeError(f"{self.name}: cannot add shape {addend.shape} to a product of shape {shape}")
        require_same_dtype(self.name, left=left, right=right, addend=addend)
        if left.dtype is dtypes.bool:
            raise NotImplementedError(f"{self.name}: not implemented for {left.dtype}")
        return self.like if self.like and self.like.shape == shape else left.new(shape)

    def _result_shape(self, left: Shape, right: Shape) -> Shape:
        if self.ranks and (len(left), len(right)) != self.ranks:
            raise RuntimeError(
                f"{self.name}: expected a {self.ranks[0]}D and a {self.ranks[1]}D tensor, "
                f"but got shapes {left} and {right}"
            )
        if not left or not right:
            raise RuntimeError(f"{self.name}: both arguments need to be at least 1D, but got shapes {left} and {right}")
        if self.ranks and left[:-2] != right[:-2]:
            raise RuntimeError(f"{self.name}: expected batches of the same size, but got shapes {left} and {right}")
        first = left[-2:][::-1] if self.transpose_left else left[-2:]
        second = right[-2:][::-1] if self.transpose_right else right[-2:]
        if first[-1] != second[0]:
            sizes = " and ".join("x".join(map(str, matrix)) for matrix in (first, second))
            raise RuntimeError(
                f"{self.name}: mat1 and mat2 shapes cannot be multiplied ({sizes}); "
                f"the operands have shapes {left} and {right}"
            )
        return (*broadcast_shapes(left[:-2], right[:-2]), *first[:-1], *second[1:])

    def flops(self, left: Spec, right: Spec, addend: Spec | None) -> int:
        return 2 * self.infer(left, right, addend).numel * left.shape[-2 if self.transpose_left else -1]

    def grad_left(self, grad: Tensor, right: Tensor, left_spec: Spec, total: Tensor | None) -> Tensor:
        if right._spec.ndim == 1:
            grad, right = grad.unsqueeze(-1), right.unsqueeze(0 if self.transpose_right else 1)
        if left_spec.ndim == 1:
            row = left_spec.new((1, *left_spec.shape))
            return add_part(total, self.grad_left(grad.unsqueeze(-2), right, row, None).squeeze(-2))
        if self.transpose_left:
            return _onto(total, _gradient(self.transpose_right, True, self.alpha, left_spec), right, grad)
        return _onto(total, _gradient(False, not self.transpose_right, self.alpha, left_spec), grad, right)

    def grad_right(self, grad: Tensor, left: Tensor, right_spec: Spec, total: Tensor | None) -> Tensor:
        if right_spec.ndim == 1:
            dim = 0 if self.transpose_right else 1
            matrix = right_spec.new((*right_spec.shape, 1) if dim else (1, *right_spec.shape))
            return add_part(total, self.grad_right(grad.unsqueeze(-1), left, matrix, None).squeeze(dim))
        if left._spec.ndim == 1:
            grad, left = grad.unsqueeze(-2), left.unsqueeze(0)
        elif right_spec.ndim == 2 < left._spec.ndim and not self.transpose_left:
            grad, left = _as_rows(grad), _as_rows(left)  # The product then sums over the batch, too.
        if self.transpose_right:
            return _onto(total, _gradient(True, self.transpose_left, self.alpha, right_spec), grad, left)
        return _onto(total, _gradient(not self.transpose_left, False, self.alpha, right_spec), left, grad)

    def grad_addend(self, grad: Tensor) -> Tensor:
        return grad if self.beta == 1 else grad * self.beta


@primitive
class Dot(Matmul):
    kernel, ranks = "product", (1, 1)


@primitive
class Mv(Matmul):
    kernel, ranks = "product", (2, 1)


@primitive
class Mm(Matmul):
    kernel, ranks = "product", (2, 2)


@primitive
class Bmm(Matmul):
    kernel, ranks = "product", (3, 3)


@primitive
class Addmv(Mv):
    kernel = "product"
    lists = ("addend", "left", "right")


@primitive
class Addmm(Mm):
    kernel = "product"
    lists = ("addend", "left", "right")


@primitive
class Baddbmm(Bmm):
    kernel = "product"
    lists = ("addend", "left", "right")


@primitive
class AddProduct(Op):
    """`total += left @ right`, for `mutate`. The addend is `total` again, which kernels allow if nothing is scaled."""

    transpose_left: bool
    transpose_right: bool

    kernel = "product"

    def parameters(self) -> dict[str, Any]:
        return {**vars(self), "alpha": 1, "beta": 1}

    def infer(self, total: Spec, left: Spec, right: Spec, addend: Spec) -> Spec:
        return total

    def flops(self, total: Spec, left: Spec, right: Spec, addend: Spec) -> int:
        return 2 * total.numel * left.shape[-2 if self.transpose_left else -1]


@functools.lru_cache(maxsize=1024)
def _gradient(transpose_left: bool, transpose_right: bool, alpha: Number, operand: Spec) -> Matmul:
    """The product that gives the gradient of `operand`.

    It comes in the operand's layout, so it passes back through a transpose or a split into heads without a copy.
    """
    like = operand.like()
    return Matmul("matmul", transpose_left, transpose_right, alpha, like=like if 1 in like.strides[-2:] else None)


def _onto(total: Tensor | None, op: Matmul, left: Tensor, right: Tensor) -> Tensor:
    """The product; or given a `total`, add it to that."""
    if total is None:
        return apply(op, left, right, None)
    if (fused := _fused(total._spec, op, left._spec, right._spec)) is None:
        return add_part(total, apply(op, left, right, None))
    mutate(fused, (total,), left, right, total)
    return total


@functools.lru_cache(maxsize=1024)
def _fused(total: Spec, op: Matmul, left: Spec, right: Spec) -> AddProduct | None:
    """None if the product must first be scaled or summed over a batch, or if adding it afterwards is cheaper."""
    if op.alpha != 1 or op.infer(left, right, None).shape != total.shape or 1 not in total.strides[-2:]:
        return None
    if total.dtype.itemsize < 4 and total.device.type == "cpu":  # The kernel would work on wide copies of the total.
        return None
    return AddProduct(op.transpose_left, op.transpose_right)


def _as_rows(x: Tensor) -> Tensor:
    *leading, last = x._spec.shape
    return x.reshape(math.prod(leading), last)


_MATMUL, _DOT, _MV, _MM, _BMM = Matmul("matmul"), Dot("dot"), Mv("mv"), Mm("mm"), Bmm("bmm")
_MATMUL_BY_RANKS = {kind.ranks: kind("matmul") for kind in (Dot, Mv, Mm)}
_LINEAR, _LINEAR_MM, _LINEAR_ADDMM = (kind("linear", transpose_right=True) for kind in (Matmul, Mm, Addmm))


def _multiply(op: Matmul, out: Tensor | None, left: Tensor, right: Tensor, addend: Tensor | None = None) -> Tensor:
    return deliver(op.name, apply(op, left, right, addend), out)


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    ranks = tensor_spec("matmul", input).ndim, tensor_spec("matmul", other).ndim
    return _multiply(_MATMUL_BY_RANKS.get(ranks, _MATMUL), out, input, other)


@cuda_widest
def dot(input: Tensor, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
    return _multiply(_DOT, out, input, tensor)


def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
    return _multiply(_MV, out, input, vec)


def mm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    return _multiply(_MM, out, input, mat2)


def bmm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    return _multiply(_BMM, out, input, mat2)


def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None
) -> Tensor:
    return _multiply(_scaled(Addmv, input, alpha, beta), out, mat, vec, input)


def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None
) -> Tensor:
    return _multiply(_scaled(Addmm, input, alpha, beta), out, mat1, mat2, input)


def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None
) -> Tensor:
    return _multiply(_scaled(Baddbmm, input, alpha, beta), out, batch1, batch2, input)


def _scaled(kind: type[Matmul], input: Tensor, alpha: Number, beta: Number) -> Matmul:
    name = kind.__name__.lower()
    dtype = tensor_spec(name, input).dtype
    return kind(name, alpha=fit_number(name, alpha, dtype), beta=fit_number(name, beta, dtype))


def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    shapes = tuple(tensor_spec("outer", vector).shape for vector in (input, vec2))
    if any(len(shape) != 1 for shape in shapes):
        raise RuntimeError(f"outer: expected two 1D tensors, but got shapes {shapes[0]} and {shapes[1]}")
    return deliver("outer", input.unsqueeze(1) * vec2, out)


def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None
) -> Tensor:
    left, right = tensor_spec("addbmm", batch1).shape, tensor_spec("addbmm", batch2).shape
    Bmm("addbmm")._result_shape(left, right)
    rows = batch1.transpose(0, 1).reshape(left[1], left[0] * left[2])  # One product then sums over the batch too.
    return addmm(input, rows, _as_rows(batch2), beta=beta, alpha=alpha, out=out)


@cuda_narrow
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None
) -> Tensor:
    product = outer(vec1, vec2)
    addend = input.expand(product.shape)
    dtype = dtypes.promote_types(addend.dtype, product.dtype)
    if not dtypes.can_cast(dtypes.promote_types(dtypes.of_number(alpha), dtypes.of_number(beta)), dtype):
        if dtype is not dtypes.bool or isinstance(alpha + beta, float):
            raise RuntimeError(f"addr: alpha and beta must not be floating point for {dtype}, but are {alpha}, {beta}")
        alpha, beta = bool(alpha), bool(beta)
    if beta == 0:  # Not even a NaN in the addend counts.
        addend = addend.masked_fill(addend.new_ones((), dtype=dtypes.bool), 0)
    return deliver("addr", addend * beta + product * alpha, out)


def _accumulating(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Derive `addmm_` from `addmm`."""
    name = f"{function.__name__}_"

    def accumulate(input: Tensor, *factors: Any, **keywords: Any) -> Tensor:
        if len(factors) == 4:
            warn_once(f"{name}(beta, alpha, a, b)", f"{name}(a, b, beta=..., alpha=...)")
            factors, keywords = factors[2:], {"beta": factors[0], "alpha": factors[1], **keywords}
        result = function(input, *factors, **keywords, out=None)
        if result.shape != input.shape or not dtypes.can_cast(result.dtype, input.dtype):
            raise RuntimeError(
                f"{name}: a {result.dtype} result of shape {result._spec.shape} does not fit "
                f"a {input.dtype} tensor of shape {input._spec.shape}"
            )
        return input.copy_(result)

    accumulate.__name__ = accumulate.__qualname__ = name
    return accumulate


addbmm_, addmm_, addmv_, addr_, baddbmm_ = map(_accumulating, (addbmm, addmm, addmv, addr, baddbmm))


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, over any leading dimensions of `input`."""
    if isinstance(input, Tensor) and isinstance(weight, Tensor):
        if input._spec.ndim == 2 == weight._spec.ndim:
            return apply(_LINEAR_MM if bias is None else _LINEAR_ADDMM, input, weight, bias)
        if weight._spec.ndim > 2:
            raise RuntimeError(f"linear: the weight can have at most 2 dimensions, but has shape {weight._spec.shape}")
    return apply(_LINEAR, input, weight, bias)
