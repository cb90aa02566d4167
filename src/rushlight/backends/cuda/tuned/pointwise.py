"""Plans kernels/pointwise.cu."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from rushlight.backends.cuda.launching import C_TYPES, kernel
from rushlight.backends.cuda.registry import FLOATS, tuned
from rushlight.backends.cuda.tuned._walks import lanes_of, walk_over, widened
from rushlight.backends.interface import Launch, Layout

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

_MAX_OPERANDS = 4
_NUMERIC = (*FLOATS, "int64")

# The kernels for each set of dtypes. They have their formulas' names, but for those in `_FORMULAS`.
_KERNELS = {
    FLOATS: (
        *("div", "scaled_product", "addcmul", "addcdiv", "lerp", "pow_number", "sign", "reciprocal", "sqrt", "rsqrt"),
        *("exp", "expm1", "log", "log1p", "erf", "sin", "cos", "isnan", "isinf", "isfinite"),
        *("tanh", "sigmoid", "relu", "leaky_relu", "silu", "gelu", "gelu_tanh"),
        *("tanh_backward", "sigmoid_backward", "relu_backward", "leaky_relu_backward", "silu_backward"),
        *("gelu_backward", "gelu_tanh_backward"),
        *("hardsigmoid", "hardswish", "elu", "softplus", "mish", "hardtanh_backward", "hardsigmoid_backward"),
        *("hardswish_backward", "elu_backward", "softplus_backward", "mish_backward", "smooth_l1"),
    ),
    _NUMERIC: ("add", "sub", "mul", "neg", "add_scaled", "abs", "lt", "le", "gt", "ge", "maximum", "minimum"),
    (*_NUMERIC, "bool"): (
        "eq",
        "ne",
        "where",
        "masked_fill",
        "logical_and",
        "logical_or",
        "logical_xor",
        "logical_not",
    ),
    ("bool",): ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"),
}
_FORMULAS = {
    "isnan": "is_nan",
    "isinf": "is_infinite",
    "isfinite": "is_finite",  # C may have macros of these names.
    **{f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "xor", "not")},
}


def _plan(formula: str, dtypes: tuple[str, ...], device: CudaDevice, *operands: Any, out: Layout) -> Launch | None:
    found = {each.dtype for each in (*operands, out) if isinstance(each, Layout) and each.dtype != bool}
    dtype = found.pop() if found else out.dtype
    number = float if dtype.name in FLOATS else int
    if found or dtype.name not in dtypes:
        return None
    if not all(isinstance(each, Layout) or issubclass(each, (number, int)) for each in operands):
        return None

    lanes, computed = lanes_of(dtype), "int" if dtype.kind == "b" else C_TYPES[widened(dtype).name]
    walk, places = walk_over(out, *operands, lanes=lanes), range(len(operands))
    compute = kernel(
        "pointwise.cu",
        f"strided::pointwise<rushlight::formulas::{formula}<{computed}>, {computed}, {lanes}, "
        f"{', '.join(map(str, places))}>",
        walk.parameter,
        out.dtype,
        *[number] * _MAX_OPERANDS,
        *(each.dtype if isinstance(each, Layout) else dtype for each in operands),
    )
    blocks, words = walk.blocks, walk.words
    number_places = [place for place in places if not isinstance(operands[place], Layout)]

    def run(*arguments: Any) -> None:
        *arrays, result = arguments
        numbers = [0] * _MAX_OPERANDS
        for place in number_places:
            numbers[place], arrays[place] = arrays[place], None
        compute(blocks, words, result, *numbers, *arrays)

    return Launch(run)


for _dtypes, _names in _KERNELS.items():
    for _name in _names:
        tuned(name=_name)(partial(_plan, _FORMULAS.get(_name, _name), _dtypes))


@tuned()
def clamp(device: CudaDevice, x: Layout, low: object, high: object, *, out: Layout) -> Launch | None:
    if low is not None and high is not None:
        return _plan("clamp", _NUMERIC, device, x, low, high, out=out)
    formula, bound = ("maximum", low) if high is None else ("minimum", high)
    if bound is None or (one_sided := _plan(formula, _NUMERIC, device, x, bound, out=out)) is None:
        return None
    return Launch(lambda x, low, high, out: one_sided.run(x, low if high is None else high, out))
