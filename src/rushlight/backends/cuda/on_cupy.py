"""Kernels that run with CuPy as their array module: the portable ones, and their replacements in adapted/.

CuPy is not quite NumPy, so a portable kernel is used only if it is listed here. tests/test_on_cupy.py runs each through
a stand-in that is as strict as CuPy, and holds every kernel to having a place in these lists.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.backends.cuda import adapted
from rushlight.backends.cuda.bridge import with_cupy
from rushlight.backends.cuda.driver import cupy
from rushlight.backends.interface import Launch, Layout
from rushlight.backends.portable import registry as portable

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Those that go in blocks are told a size that suits a GPU, whether they are portable or adapted.
POINTWISE = _names("""
    abs acos acosh add add_scaled addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor ceil clamp copysign cos cosh digamma div elu elu_backward entr eq erf
    erfc erfcx erfinv exp exp2 expm1 exponent floor floor_divide fmax fmin fmod frac gcd ge gelu gelu_backward gelu_tanh
    gelu_tanh_backward gt hardsigmoid hardsigmoid_backward hardswish hardswish_backward hardtanh_backward heaviside
    hypot incomplete_gamma isfinite isinf isnan lcm ldexp le leaky_relu leaky_relu_backward lerp lgamma log log10 log1p
    log2 log_ndtr logaddexp logaddexp2 logical_and logical_not logical_or logical_xor logit lt masked_fill maximum
    minimum mish mish_backward modified_bessel mul nan_to_num ndtri ne neg orthogonal_polynomial polygamma pow
    pow_number reciprocal relu relu_backward remainder round round_decimals rsqrt scaled_product sigmoid
    sigmoid_backward sign signbit silu silu_backward sin sinc sinh smooth_l1 softplus softplus_backward sqrt sub tan
    tanh tanh_backward trunc trunc_divide where xlog1py xlogy zeta
""")
IN_BLOCKS = POINTWISE | _names("""
    adam_update convolution convolution_weight_gradient momentum_update sgd_update transposed_convolution
""")
PORTABLE = IN_BLOCKS | _names("""
    angle avg_pool2d avg_pool2d_backward batch_norm batch_norm_affine_backward batch_norm_backward batch_norm_eval cat
    col2im complex_of conj cross_entropy cross_entropy_backward empty flip im2col layer_norm layer_norm_backward
    log_softmax log_softmax_backward lstm lstm_backward max_pool2d max_pool2d_backward max_pool2d_indices
    max_pool2d_select product resample softmax softmax_backward tril triu update_running_statistics
""")
# No device is asked for these: there, their operations are compositions of tuned kernels, and ReLU keeps no masks.
COMPOSED = _names("group_norm group_norm_backward gru gru_backward pack_mask apply_mask")
HOST_ONLY = {
    "binomial": "a rejection sampler",
    "poisson": "a rejection sampler",
    "standard_gamma": "a rejection sampler",
    "ctc_loss": "a loop over sequences and time",
    "ctc_loss_backward": "a loop over sequences and time",
    "eig": "cuSOLVER has it only in recent versions",
    "nextafter": "the neighbour of 0 is subnormal, and CuPy flushes those to zero",
}

# These only move 16-bit floats, or round to them by rules of their own.
_NEVER_WIDENED = _names("""
    arange cat copy empty fill flip gather index index_add index_put index_select scatter scatter_add scatter_amax
    scatter_amin scatter_prod tril triu randperm
""")
_TAKE_HALF = POINTWISE | {"custom"}
_WIDE = np.dtype(np.float32)
_SLACK = 32 << 10  # The pool rounds each temporary up, and CUB and Thrust take small workspaces.


def resolve(
    device: CudaDevice, name: str, operands: Sequence[object], results: Sequence[Layout], parameters: Mapping[str, Any]
) -> Launch | None:
    """None if CuPy cannot run this kernel, or not with the same bits each time."""
    portable.import_families(adapted.__name__)
    if name in IN_BLOCKS:
        parameters = {**parameters, "block": adapted.BLOCK}
    narrow = {
        place: each
        for place, each in enumerate((*operands, *results))
        if isinstance(each, Layout) and _needs_widening(name, each)
    }
    operands, results = ([_wide(name, each) for each in group] for group in (operands, results))
    if name in adapted.planners:
        launch = adapted.planners[name](operands, results, parameters)
    else:
        launch = portable.resolve(cupy, name, operands, results, parameters) if name in PORTABLE else None
    if launch is None:
        return None
    run = _widening(launch.run, list(narrow), len(operands)) if narrow else launch.run
    copies = sum(each.numel * _WIDE.itemsize for each in narrow.values())
    return Launch(with_cupy(run), temporaries=launch.temporaries + copies + _SLACK)


def _needs_widening(name: str, layout: Layout) -> bool:
    """CuPy's sums would round to float16 on the way, and of bfloat16 it knows little more than how to convert it."""
    is_narrow = layout.dtype.name == "bfloat16" or (layout.dtype.name == "float16" and name not in _TAKE_HALF)
    return is_narrow and name not in _NEVER_WIDENED


def _wide(name: str, each: Any) -> Any:
    return each._replace(dtype=_WIDE) if isinstance(each, Layout) and _needs_widening(name, each) else each


def _widening(function: Callable[..., object], places: list[int], operand_count: int) -> Callable[..., None]:
    def run(*arrays: Any) -> None:
        # Results are widened too, since some kernels update them.
        copies = {id(arrays[place]): arrays[place] for place in places}
        copies = {key: array.astype(_WIDE) for key, array in copies.items()}
        function(*(copies.get(id(each), each) for each in arrays))
        for place in places:
            if place >= operand_count:
                arrays[place][...] = copies[id(arrays[place])]

    return run
