"""Helpers for writing distributions."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

from rushlight.core import dtypes
from rushlight.core.modes import enable_grad
from rushlight.ops.activation import softplus
from rushlight.ops.creation import full
from rushlight.ops.views import broadcast_tensors
from rushlight.tensor import Tensor

Parameter: TypeAlias = Tensor | float
Value = TypeVar("Value")


class lazy_property(Generic[Value]):
    """An attribute that is computed on first use. It tracks gradients even then, since a later use may need them."""

    def __init__(self, wrapped: Callable[[Any], Value]) -> None:
        self.wrapped = wrapped
        functools.update_wrapper(self, wrapped)  # type: ignore[arg-type]

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        with enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value


def broadcast_all(*values: Parameter) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    if not all(isinstance(value, Tensor | numbers.Number) for value in values):
        raise ValueError(f"parameters must be tensors or numbers, but got {[type(each).__name__ for each in values]}")
    first = next((value for value in values if isinstance(value, Tensor)), None)
    dtype, device = (dtypes.get_default_dtype(), None) if first is None else (first.dtype, first.device)
    return broadcast_tensors(*(x if isinstance(x, Tensor) else full((), x, dtype=dtype, device=device) for x in values))


def clamp_probs(probs: Tensor) -> Tensor:
    eps = dtypes.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def log_sigmoid(x: Tensor) -> Tensor:
    return -softplus(-x, threshold=40.0)  # Beyond this the correction is lost even in float64.


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the multivariate beta function, over the last dimension."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.flatten(-dim).sum(-1) if dim else value


def only_one(**choices: Any) -> dict[str, Any]:
    """The one parameter that was given, of several that say the same."""
    given = {name: value for name, value in choices.items() if value is not None}
    if len(given) != 1:
        raise ValueError(f"Exactly one of {' or '.join(f'`{name}`' for name in choices)} must be specified")
    return given
