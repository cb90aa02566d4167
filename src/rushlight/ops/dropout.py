"""Dropout. Its mask follows from a key, so nothing is saved; masks differ from PyTorch's."""

from __future__ import annotations

from rushlight.core.checks import require_floating, tensor_spec
from rushlight.core.dispatch import apply, apply_inplace, consume
from rushlight.core.op import Op, primitive
from rushlight.core.random import philox_key
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor


@primitive
class Dropout(Op):
    node_name = "MulBackward0"

    def infer(self, x: Spec, key: type, p: type) -> Spec:
        require_floating("dropout", x)
        return x.like()

    def grad_x(self, grad: Tensor, key: int, p: float) -> Tensor:
        return consume(self, grad, key, p)


_DROPOUT = Dropout()


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    check_probability(p)
    if not tensor_spec("dropout", input).numel or not training or not p:
        return input
    key = philox_key() if p < 1 else 0
    return apply_inplace(_DROPOUT, input, key, float(p)) if inplace else apply(_DROPOUT, input, key, float(p))
