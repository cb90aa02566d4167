"""Plans csrc/kernels/pointwise.cpp."""

from __future__ import annotations

from functools import partial

import numpy as np

from rushlight.backends.cpu.registry import FLOATS, Library, is_float, tuned
from rushlight.backends.interface import Array, Launch, Layout
from rushlight.backends.portable.loss import check_probabilities

_FORMULAS = (
    *("add", "sub", "mul", "div", "neg", "add_scaled", "scaled_product", "addcmul", "addcdiv", "lerp", "pow_number"),
    *("abs", "sign", "reciprocal", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "erf"),
    *("eq", "ne", "lt", "le", "gt", "ge", "where", "masked_fill", "maximum", "minimum"),
    *("tanh", "sigmoid", "relu", "leaky_relu", "silu", "gelu", "gelu_tanh"),
    *("tanh_backward", "sigmoid_backward", "relu_backward", "leaky_relu_backward", "silu_backward"),
    *("gelu_backward", "gelu_tanh_backward"),
    *("hardsigmoid", "hardswish", "elu", "softplus", "mish", "hardtanh_backward", "hardsigmoid_backward"),
    *("hardswish_backward", "elu_backward", "softplus_backward", "mish_backward", "smooth_l1"),
)
# Counters, positions and masks. For these dtypes NumPy raises no warning and rounds nothing, so one call of it serves.
_EXACT_DTYPES = (np.dtype(np.int64), np.dtype(np.bool_))
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_not": np.invert,
}


def _is_exact(operand: object) -> bool:
    return operand.dtype in _EXACT_DTYPES if isinstance(operand, Layout) else operand in (int, bool)


def _plan(kernel: str, library: Library, *operands: object, out: Layout) -> Launch | None:
    if all(map(_is_exact, (*operands, out))):
        return Launch(_UFUNCS[kernel]) if kernel in _UFUNCS else None
    numbers = [each for each in (*operands, out) if isinstance(each, Layout) and each.dtype != bool]
    is_alike = len({each.dtype for each in numbers}) == 1
    return Launch(getattr(library, kernel)) if is_alike and is_float(numbers[0]) else None


for _kernel in (*_FORMULAS, *_UFUNCS):
    tuned(name=_kernel, bfloat16=True)(partial(_plan, _kernel))


@tuned(bfloat16=True)
def clamp(library: Library, x: Layout, low: object, high: object, *, out: Layout) -> Launch | None:
    if not is_float(out):
        return None
    if low is None:
        return Launch(lambda x, _, high, out: library.minimum(x, high, out))
    if high is None:
        return Launch(lambda x, low, _, out: library.maximum(x, low, out))
    return Launch(library.clamp)


@tuned()
def binary_cross_entropy(library: Library, x: Layout, target: Layout, *, out: Layout) -> Launch | None:
    def run(x: Array, target: Array, out: Array) -> None:
        check_probabilities(x, target)
        library.binary_cross_entropy(x, target, out)

    return Launch(run) if out.dtype in FLOATS else None


def _plan_triangle(keeps: np.ufunc, library: Library, x: Layout, *, diagonal: int, out: Layout) -> Launch | None:
    if x.dtype not in FLOATS:
        return None
    (rows, columns), size = x.shape[-2:], x.dtype.itemsize

    def run(x: Array, out: Array) -> None:
        # The mask has one value for each diagonal, so its rows are windows on one line.
        line = keeps(np.arange(1 - rows, columns), diagonal).astype(x.dtype)
        library.where(np.ndarray((rows, columns), x.dtype, line, (rows - 1) * size, (-size, size)), x, 0.0, out)

    return Launch(run, temporaries=9 * (rows + columns))


tuned(name="tril")(partial(_plan_triangle, np.less_equal))
tuned(name="triu")(partial(_plan_triangle, np.greater_equal))
