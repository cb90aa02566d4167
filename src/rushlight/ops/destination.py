"""Where a result goes: to a new tensor, to the one given as `out=`, or over the first operand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

from rushlight.core import dtypes
from rushlight.core.dispatch import apply, apply_inplace, apply_to
from rushlight.core.modes import is_grad_enabled
from rushlight.core.op import Op
from rushlight.core.tensor import Tensor
from rushlight.ops.promotion import as_tensor_operand

P = ParamSpec("P")
Results = TypeVar("Results", bound=tuple[Tensor, ...])
Outs: TypeAlias = Sequence[Tensor] | None


class _Overwrite(NamedTuple):
    """What an in-place form passes as `out`. Unlike a real `out`, its target stays in the graph."""

    target: Tensor


def in_place(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Derive `add_` from `add`, which must hand its `out` to `evaluate`."""
    call: Callable[..., Tensor] = function

    def overwrite(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return call(input, *args, out=_Overwrite(input), **kwargs)

    return _named_after(function, overwrite)


def written_back(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Derive `cumsum_` from `cumsum`, which cannot work in place: its result is copied over `input`."""
    call: Callable[..., Tensor] = function

    def overwrite(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        name = f"{function.__name__}_"
        tracked = any(isinstance(each, Tensor) and each.requires_grad for each in (input, *args, *kwargs.values()))
        # The graph may save the operand, which must then outlast the write.
        operand = as_tensor_operand(name, input).clone() if tracked and is_grad_enabled() else input
        return _write(name, call(operand, *args, **kwargs), input)

    return _named_after(function, overwrite)


def _named_after(function: Callable[..., Tensor], overwrite: Callable[..., Tensor]) -> Callable[..., Tensor]:
    overwrite.__name__, overwrite.__doc__ = f"{function.__name__}_", f"`{function.__name__}`, written over `input`."
    return overwrite


def evaluate(op: Op, out: Tensor | _Overwrite | None, *operands: Any) -> Tensor:
    if out is None:
        return apply_to(op, operands)
    if not isinstance(out, _Overwrite):
        return deliver(op.kernel, apply(op, *operands), out)
    if operands[0] is out.target:
        return apply_inplace(op, *operands)
    # Promotion has replaced the target by a copy in a wider dtype.
    return _write(op.kernel, apply(op, *operands), as_tensor_operand(op.kernel, out.target))


def deliver(name: str, result: Tensor, out: Tensor | None) -> Tensor:
    """Return `result`, by way of `out` if that is given."""
    if out is None:
        return result
    if result.requires_grad or (as_tensor_operand(name, out).requires_grad and is_grad_enabled()):
        raise RuntimeError(
            f"{name}(): functions with out=... arguments don't support automatic differentiation, "
            "but one of the arguments requires grad"
        )
    if out.device is not result.device and (result.is_cuda or (out.is_cuda and result.ndim)):
        raise RuntimeError(f"{name}: Expected out tensor to have device {result.device}, but got {out.device} instead")
    if out.shape != result.shape:
        out.resize_(result.shape)
    return _write(name, result, out)


def deliver_each(name: str, results: Results, out: Outs) -> Results:
    """`deliver`, for several results. They keep their kind of tuple."""
    if out is None:
        return results
    if not isinstance(out, tuple | list) or len(out) != len(results):
        raise TypeError(f"{name}: argument 'out' must be a tuple of {len(results)} tensors")
    return tuple.__new__(type(results), [deliver(name, *pair) for pair in zip(results, out, strict=True)])


def _write(name: str, result: Tensor, target: Tensor) -> Tensor:
    if not dtypes.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"{name}: result type {result.dtype.legacy_name} can't be cast to the desired output type "
            f"{target.dtype.legacy_name}"
        )
    if result.shape != target.shape:
        raise RuntimeError(
            f"{name}: output with shape {list(target.shape)} doesn't match the broadcast shape {list(result.shape)}"
        )
    return target.copy_(result)
