"""Activation functions and their gradients."""

from __future__ import annotations

import math
from typing import Any

from rushlight.backends.portable._blockwise import pointwise
from rushlight.backends.portable._special import erfc
from rushlight.backends.portable.registry import ArrayModule

_GELU_SCALE, _GELU_BEND = math.sqrt(8 / math.pi), 0.044715


@pointwise()
def tanh_backward(xp: ArrayModule, upstream: Any, y: Any) -> Any:
    return upstream * (1 - y * y)


@pointwise()
def sigmoid(xp: ArrayModule, x: Any) -> Any:
    return 1 / (1 + xp.exp(-x))


@pointwise()
def sigmoid_backward(xp: ArrayModule, upstream: Any, y: Any) -> Any:
    return upstream * (1 - y) * y


@pointwise()
def relu(xp: ArrayModule, x: Any) -> Any:
    return xp.where(x < 0, 0, x)


@pointwise()
def relu_backward(xp: ArrayModule, upstream: Any, y: Any) -> Any:
    return xp.where(y <= 0, 0, upstream)


@pointwise()
def leaky_relu(xp: ArrayModule, x: Any, slope: float) -> Any:
    return leaky_relu_backward(xp, x, x, slope)


@pointwise()
def leaky_relu_backward(xp: ArrayModule, upstream: Any, x: Any, slope: float) -> Any:
    return xp.where(x > 0, upstream, upstream * slope)


def _normal_mass(xp: ArrayModule, x: Any) -> Any:
    return 0.5 * erfc(xp, x * -math.sqrt(0.5))


@pointwise(temporaries=10)
def gelu(xp: ArrayModule, x: Any) -> Any:
    return x * _normal_mass(xp, x)


@pointwise(temporaries=10)
def gelu_backward(xp: ArrayModule, upstream: Any, x: Any) -> Any:
    return upstream * (_normal_mass(xp, x) + x * xp.exp(-0.5 * x * x) / math.sqrt(math.tau))


def _gelu_gate(xp: ArrayModule, x: Any) -> Any:
    return sigmoid(xp, _GELU_SCALE * x * (1 + _GELU_BEND * x * x))


@pointwise()
def gelu_tanh(xp: ArrayModule, x: Any) -> Any:
    return x * _gelu_gate(xp, x)


@pointwise(temporaries=6)
def gelu_tanh_backward(xp: ArrayModule, upstream: Any, x: Any) -> Any:
    gate = _gelu_gate(xp, x)
    return upstream * (gate + gate * (1 - gate) * x * _GELU_SCALE * (1 + 3 * _GELU_BEND * x * x))


@pointwise()
def silu(xp: ArrayModule, x: Any) -> Any:
    return x / (1 + xp.exp(-x))


@pointwise()
def silu_backward(xp: ArrayModule, upstream: Any, x: Any) -> Any:
    gate = sigmoid(xp, x)
    return upstream * gate * (1 + x * (1 - gate))


@pointwise()
def softplus(xp: ArrayModule, x: Any, beta: float, threshold: float) -> Any:
    return xp.where(x * beta > threshold, x, xp.log1p(xp.exp(x * beta)) / beta)


@pointwise()
def softplus_backward(xp: ArrayModule, upstream: Any, x: Any, beta: float, threshold: float) -> Any:
    return xp.where(x * beta > threshold, upstream, upstream * sigmoid(xp, x * beta))
