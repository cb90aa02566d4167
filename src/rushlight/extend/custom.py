"""A user's kernel, as an operation that is evicted and replayed like any other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.autograd.function import Function
from rushlight.backends.interface import Number, Shape
from rushlight.core import dtypes, op
from rushlight.core.checks import as_ints, as_number
from rushlight.core.dispatch import apply
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor


@op.primitive
class Custom(op.Op):
    function: Callable[..., None]
    temporaries: float
    shape: Shape
    dtype: dtypes.dtype

    def infer(self, *operands: Spec | type) -> Spec:
        return next(each for each in operands if isinstance(each, Spec)).new(self.shape, self.dtype)

    def parameters(self) -> dict[str, Any]:
        return {"function": self.function, "copies": self.temporaries}


def primitive(
    name: str,
    kernel: Callable[..., None],
    *,
    backward: Callable[..., Any] | None = None,
    result: Callable[..., tuple[Sequence[int], dtypes.dtype]] | None = None,
    temporaries: float = 0,
) -> Callable[..., Tensor]:
    """Return a function of tensors and numbers that runs `kernel`.

    `kernel(*operands, out)` gets a contiguous, read-only array for each tensor, and fills `out`. It may be called
    again at any time, and must then give the same bits. `temporaries` is the memory that it allocates meanwhile, in
    copies of its largest array, which the budget sets aside.

    `result(*operands)` checks the operands and returns the result's shape and dtype. Without it, the tensors must all
    have one shape and dtype, which the result has too.

    `backward(grad, *operands)` returns a gradient, or a tuple with a gradient or None for each operand.
    """

    def forward(ctx: Any, *operands: Tensor | Number) -> Tensor:
        given = [each.contiguous() if isinstance(each, Tensor) else as_number(name, each) for each in operands]
        tensors = [each for each in given if isinstance(each, Tensor)]
        if not tensors:
            raise TypeError(f"{name}: needs at least one tensor")
        shape, dtype = result(*given) if result else _common(name, tensors)
        ctx.save_for_backward(*(each if isinstance(each, Tensor) else None for each in operands))
        ctx.numbers = [None if isinstance(each, Tensor) else each for each in given]
        return apply(Custom(kernel, temporaries, as_ints(name, shape), dtypes.parse(dtype)), *given)

    def gradients(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        if backward is None:
            raise NotImplementedError(f"{name} has no gradient: pass `backward` to `primitive`")
        operands = [
            number if each is None else each for each, number in zip(ctx.saved_tensors, ctx.numbers, strict=True)
        ]
        found = backward(grad, *operands)
        return found if isinstance(found, tuple) else (found, *[None] * (len(operands) - 1))

    function: Any = type(name, (Function,), {"forward": staticmethod(forward), "backward": staticmethod(gradients)})
    run: Callable[..., Tensor] = function.apply
    return run


def _common(name: str, tensors: Sequence[Tensor]) -> tuple[Shape, dtypes.dtype]:
    first, *others = dict.fromkeys((tensor._spec.shape, tensor.dtype) for tensor in tensors)
    if others:
        raise RuntimeError(f"{name}: expected tensors of one shape and dtype, but got {first} and {others[0]}")
    return first
