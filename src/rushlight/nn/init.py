"""Fill weights in place. Each function draws its numbers as PyTorch's does, so a seed gives the same weights."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import ParamSpec

from rushlight._naming import name_functions as _name_functions
from rushlight.core.modes import no_grad
from rushlight.core.old import warn_once
from rushlight.core.random import Generator
from rushlight.ops.linalg.factoring import qr
from rushlight.ops.random import randperm
from rushlight.tensor import Tensor

P = ParamSpec("P")

_LINEAR = ("linear", "sigmoid", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)))
_GAINS = dict.fromkeys(_LINEAR, 1) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
# With less of the normal distribution than this between the bounds, uniform proposals are rejected less often.
_LEAST_MASS_FOR_NORMAL_PROPOSALS = 0.3


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights' deviation that makes up for `nonlinearity`. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float):
            raise ValueError(f"calculate_gain: negative_slope {param!r} not a valid number")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: Unsupported nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from the part of a normal distribution between `a` and `b`, by rejection."""
    if not (std > 0 and a <= b):
        raise RuntimeError(f"trunc_normal_: needs std > 0 and a <= b, but got std={std}, a={a} and b={b}")
    if tensor.device.type == "meta":
        return tensor
    if not a - 2 * std <= mean <= b + 2 * std:
        warnings.warn(f"trunc_normal_: mean is more than 2 std from [a, b] = [{a}, {b}]", stacklevel=2)

    def propose_normal(into: Tensor) -> Tensor:
        into.normal_(mean, std, generator=generator)
        return (into < a) | (into > b)

    def propose_uniform(into: Tensor) -> Tensor:
        into.uniform_(a, b, generator=generator)
        densest = min(max(mean, a), b)
        log_odds = -0.5 * ((into - mean) / std) ** 2 + 0.5 * ((densest - mean) / std) ** 2
        return into.clone().uniform_(generator=generator).log() > log_odds

    below_a, below_b = (math.erfc((mean - bound) / (std * math.sqrt(2))) / 2 for bound in (a, b))
    is_wide = below_b - below_a > _LEAST_MASS_FOR_NORMAL_PROPOSALS
    return _draw_until_accepted(tensor, propose_normal if is_wide else propose_uniform)


def _draw_until_accepted(tensor: Tensor, propose: Callable[[Tensor], Tensor]) -> Tensor:
    """`propose` fills a tensor with candidates, and returns the mask of those that it rejects."""
    with no_grad():
        rejected = propose(tensor)
        while rejected.any():
            candidates = tensor.clone()
            rejected_again = propose(candidates)
            tensor.copy_(candidates.where(rejected, tensor))
            rejected = rejected & rejected_again
    return tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    with no_grad():
        return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def eye_(tensor: Tensor) -> Tensor:
    _require_dims("eye_", tensor, 2, 2)
    zeros_(tensor)
    ones_(tensor.detach().as_strided((min(tensor.shape),), (sum(tensor.stride()),)))
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Make a convolution pass on as many of its channels as it can, unchanged."""
    _require_dims("dirac_", tensor, 3, 5)
    if tensor.shape[0] % groups:
        raise ValueError(f"dirac_: dim 0 must be divisible by groups={groups}, but the shape is {tuple(tensor.shape)}")
    centres = zeros_(tensor).detach()[(..., *(size // 2 for size in tensor.shape[2:]))]
    for group in centres.chunk(groups):
        eye_(group)
    return tensor


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return normal_(tensor, 0.0, _xavier_deviation(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return normal_(tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Make the rows orthonormal, or the columns if they are fewer. Trailing dimensions count as one."""
    _require_dims("orthogonal_", tensor, 2)
    if not tensor.numel() or tensor.device.type == "meta":
        return tensor
    matrix = tensor.new_empty((len(tensor), tensor.numel() // len(tensor))).normal_(generator=generator)
    tall = matrix.T if matrix.shape[0] < matrix.shape[1] else matrix
    q, r = qr(tall)
    # QR leaves the sign of each column open. Fixing it makes every orthogonal matrix equally likely.
    tall.copy_(q * r.diagonal().sign())
    with no_grad():
        return tensor.copy_(matrix.view(tensor.shape)).mul_(gain)


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Draw from a normal distribution, and set the share `sparsity` of each column to zero."""
    _require_dims("sparse_", tensor, 2, 2)
    for column in normal_(tensor, 0.0, std, generator).detach().unbind(1):
        column[randperm(len(column))[: math.ceil(sparsity * len(column))]] = 0
    return tensor


def _reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """How linear and convolution layers start: uniform, within one over the root of the fan-in."""
    kaiming_uniform_(weight, a=math.sqrt(5))
    if bias is not None:
        fan_in, _ = _calculate_fan_in_and_fan_out(weight)
        bound = 1 / math.sqrt(fan_in) if fan_in else 0
        uniform_(bias, -bound, bound)


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    _require_dims("fan in and fan out", tensor, 2)
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor)))


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"kaiming: mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return fans[mode.lower()]


def _kaiming_deviation(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fan = _calculate_correct_fan(tensor, mode) or 1  # Only empty tensors have none.
    return calculate_gain(nonlinearity, slope) / math.sqrt(fan)


def _require_dims(name: str, tensor: Tensor, least: int, most: float = math.inf) -> None:
    if not least <= tensor.ndim <= most:
        wanted = least if least == most else f"at least {least}" if most == math.inf else f"{least} to {most}"
        raise ValueError(f"{name}: needs a tensor of {wanted} dimensions, but got shape {tuple(tensor.shape)}")


def _without_underscore(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    def old_name(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        warn_once(f"nn.init.{function.__name__[:-1]}", f"nn.init.{function.__name__}")
        return function(*args, **kwargs)

    return old_name


uniform = _without_underscore(uniform_)
normal = _without_underscore(normal_)
constant = _without_underscore(constant_)
eye = _without_underscore(eye_)
dirac = _without_underscore(dirac_)
xavier_uniform = _without_underscore(xavier_uniform_)
xavier_normal = _without_underscore(xavier_normal_)
kaiming_uniform = _without_underscore(kaiming_uniform_)
kaiming_normal = _without_underscore(kaiming_normal_)
orthogonal = _without_underscore(orthogonal_)
sparse = _without_underscore(sparse_)
_name_functions(globals())

# Libraries call these, or replace them to skip initialisation.
_no_grad_uniform_, _no_grad_normal_, _no_grad_trunc_normal_ = uniform_, normal_, trunc_normal_
_no_grad_fill_, _no_grad_zero_ = constant_, zeros_
