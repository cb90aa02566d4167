"""The rectifier's relatives and their gradients."""

from __future__ import annotations

from typing import Any

from rushlight.backends.portable._blockwise import pointwise
from rushlight.backends.portable.activation import sigmoid
from rushlight.backends.portable.registry import ArrayModule

SIXTH = 0.1666666716337204  # In its gradient of hardsigmoid, PyTorch rounds this to float32 in every dtype.


@pointwise()
def hardtanh_backward(xp: ArrayModule, upstream: Any, x: Any, low: float, high: float) -> Any:
    return xp.where((x <= low) | (x >= high), 0, upstream)


@pointwise()
def hardsigmoid(xp: ArrayModule, x: Any) -> Any:
    return xp.clip(x + 3, 0, 6) / 6


@pointwise()
def hardsigmoid_backward(xp: ArrayModule, upstream: Any, x: Any) -> Any:
    return xp.where(xp.abs(x) < 3, upstream * SIXTH, 0)


@pointwise()
def hardswish(xp: ArrayModule, x: Any) -> Any:
    return x * xp.clip(x + 3, 0, 6) / 6


@pointwise()
def hardswish_backward(xp: ArrayModule, upstream: Any, x: Any) -> Any:
    return xp.where(x <= -3, 0, xp.where(x < 3, upstream * (x / 3 + 0.5), upstream))


@pointwise()
def elu(xp: ArrayModule, x: Any, scale: float, depth: float, rate: float) -> Any:
    return xp.where(x > 0, x * scale, xp.expm1(x * rate) * depth)


@pointwise()
def elu_backward(xp: ArrayModule, upstream: Any, x: Any, slope: float, rate: float) -> Any:
    return xp.where(x > 0, upstream, upstream * slope * xp.exp(x * rate))


def _mish_gate(xp: ArrayModule, x: Any) -> Any:
    return xp.tanh(xp.log1p(xp.exp(x)))  # An overflow is harmless: tanh takes it to 1.


@pointwise()
def mish(xp: ArrayModule, x: Any) -> Any:
    return x * _mish_gate(xp, x)


@pointwise(temporaries=5)
def mish_backward(xp: ArrayModule, upstream: Any, x: Any) -> Any:
    gate = _mish_gate(xp, x)
    return upstream * (gate + x * sigmoid(xp, x) * (1 - gate * gate))
