"""Softmax and its logarithm."""

from __future__ import annotations

import warnings

from rushlight.core import dtypes
from rushlight.core.checks import require_floating, tensor_spec, wrap_dim
from rushlight.core.dispatch import apply, consume
from rushlight.core.modes import is_grad_enabled
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.precision import cuda_wide


@primitive
class Softmax(Op):
    dim: int

    def infer(self, x: Spec) -> Spec:
        require_floating(self.kernel, x)
        return x.new()

    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        if is_grad_enabled():
            return (grad - (grad * out).sum(self.dim, keepdim=True)) * out
        return consume(SoftmaxBackward(self.dim), grad.contiguous(), out)


@primitive
class LogSoftmax(Softmax):
    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        if is_grad_enabled():
            return grad - out.exp() * grad.sum(self.dim, keepdim=True)
        return consume(LogSoftmaxBackward(self.dim), grad.contiguous(), out)


@primitive
class SoftmaxBackward(Op):
    dim: int

    def infer(self, grad: Spec, y: Spec) -> Spec:
        return y


@primitive
class LogSoftmaxBackward(SoftmaxBackward):
    pass


def _along(kind: type[Softmax], input: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    dim = wrap_dim(kind.kernel, dim, tensor_spec(kind.kernel, input).ndim)
    return apply(kind(dim), (input if dtype is None else input.to(dtypes.parse(dtype))).contiguous())


@cuda_wide
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    return _along(Softmax, input, dim, dtype)


@cuda_wide
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    return _along(LogSoftmax, input, dim, dtype)


def _implicit_dim(name: str, input: Tensor, stacklevel: int) -> int:
    warnings.warn(f"Implicit dimension choice for {name} has been deprecated. Pass dim=.", stacklevel=stacklevel)
    return 0 if input.ndim in (0, 1, 3) else 1


def functional_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`nn.functional.softmax`, which still guesses a missing `dim`."""
    return softmax(input, _implicit_dim("softmax", input, _stacklevel) if dim is None else dim, dtype)


def functional_log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`nn.functional.log_softmax`, which still guesses a missing `dim`."""
    return log_softmax(input, _implicit_dim("log_softmax", input, _stacklevel) if dim is None else dim, dtype)


@cuda_wide
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Tensor:
    tensor_spec("softmin", input)
    return _along(Softmax, -input, _implicit_dim("softmin", input, _stacklevel) if dim is None else dim, dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A random draw from the classes, relaxed. If `hard` it is one-hot, but keeps the relaxed one's gradient."""
    require_floating("gumbel_softmax", tensor_spec("gumbel_softmax", logits))
    if eps != 1e-10:
        warnings.warn("gumbel_softmax: `eps` is deprecated and has no effect", stacklevel=2)
    soft = softmax((logits - logits.new_empty(logits.shape).exponential_().log()) / tau, dim)
    if not hard:
        return soft
    return soft.new_zeros(soft.shape).scatter_(dim, soft.argmax(dim, keepdim=True), 1.0) - soft.detach() + soft
