"""Limit gradients in place, between the backward pass and the optimizer's step.

`foreach` chooses between PyTorch's two implementations; there is one here.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from rushlight.core.modes import no_grad
from rushlight.ops.creation import zeros
from rushlight.ops.joining import stack
from rushlight.tensor import Tensor


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their norm, as one vector, is at most `max_norm`. Return the norm that they had."""
    grads, order = _gradients(parameters), float(norm_type)
    if not grads:
        return zeros(())
    with no_grad():
        total = stack([grad.norm(order) for grad in grads]).norm(order)
        if error_if_nonfinite and not math.isfinite(total.item()):
            raise RuntimeError(
                f"clip_grad_norm_: the gradients' norm of order {order} is {total.item()}, which is non-finite, so "
                "they cannot be clipped. To scale them by it anyway, set error_if_nonfinite=False"
            )
        scale = (float(max_norm) / (total + 1e-6)).clamp(max=1.0)
        if scale.item() != 1:  # Most steps clip nothing, and are spared a pass over every gradient.
            for grad in grads:
                grad.mul_(scale)
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    with no_grad():
        for grad in _gradients(parameters):
            grad.clamp_(-float(clip_value), float(clip_value))


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    tensors = [parameters] if isinstance(parameters, Tensor) else parameters
    return [tensor.grad for tensor in tensors if tensor.grad is not None]
