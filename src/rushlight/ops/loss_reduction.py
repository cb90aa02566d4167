"""What all losses share: chiefly the `reduction` argument."""

from __future__ import annotations

import warnings

from rushlight.core.checks import tensor_spec
from rushlight.core.tensor import Tensor


def require_tensors(name: str, *given: object) -> None:
    for each in given:
        tensor_spec(name, each)


def from_legacy(reduction: str, size_average: bool | None, reduce: bool | None) -> str:
    """Let the two deprecated arguments decide, if either is given."""
    if size_average is None and reduce is None:
        return reduction
    reduction = "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
    warnings.warn(f"size_average and reduce args will be deprecated; use reduction={reduction!r}", stacklevel=2)
    return reduction


def parse_reduction(reduction: str, size_average: bool | None = None, reduce: bool | None = None) -> str:
    reduction = from_legacy(reduction, size_average, reduce)
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{reduction} is not a valid value for reduction; use 'none', 'mean' or 'sum'")
    return reduction


def reduce_losses(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    """With a `weight` for each loss, already applied to it, the mean is over their sum."""
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    return losses.mean() if weight is None else losses.sum() / weight.sum()
