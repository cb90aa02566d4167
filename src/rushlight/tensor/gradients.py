"""Clearing gradients, which modules and optimizers both offer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rushlight.tensor import Tensor


def clear_gradients(tensors: Iterable[Tensor], set_to_none: bool) -> None:
    for tensor in tensors:
        if set_to_none:
            tensor.grad = None
        elif (grad := tensor.grad) is not None:
            # After `create_graph=True` a gradient has a graph, which must not outlive the step.
            tensor.grad = (grad.detach() if grad.requires_grad else grad).zero_()
