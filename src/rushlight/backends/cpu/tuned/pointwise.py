"""Plans csrc/kernels/pointwise.cpp."""

from __future__ import annotations

from functools import partial

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout

_FORMULAS = (
    *("add", "sub", "mul", "div", "neg", "add_scaled", "scaled_product", "addcmul", "addcdiv", "lerp", "pow_number"),
    *("abs", "sign", "reciprocal", "sqrt", "rsqrt", "exp", "log", "erf"),
    *("eq", "ne", "lt", "le", "gt", "ge", "where", "masked_fill", "maximum", "minimum"),
    *("tanh", "sigmoid", "relu", "leaky_relu", "silu", "gelu", "gelu_tanh"),
    *("tanh_backward", "sigmoid_backward", "relu_backward", "leaky_relu_backward", "silu_backward"),
    *("gelu_backward", "gelu_tanh_backward"),
)


def _plan(kernel: str, library: Library, *operands: object, out: Layout) -> Launch | None:
    dtypes = {each.dtype for each in (*operands, out) if isinstance(each, Layout) and each.dtype != bool}
    return Launch(getattr(library, kernel)) if len(dtypes) == 1 and dtypes.pop() in FLOATS else None


for _kernel in _FORMULAS:
    tuned(name=_kernel)(partial(_plan, _kernel))


@tuned()
def clamp(library: Library, x: Layout, low: object, high: object, *, out: Layout) -> Launch | None:
    if out.dtype not in FLOATS:
        return None
    if low is None:
        return Launch(lambda x, _, high, out: library.minimum(x, high, out))
    if high is None:
        return Launch(lambda x, low, _, out: library.maximum(x, low, out))
    return Launch(library.clamp)
