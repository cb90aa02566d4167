"""Reverse-mode differentiation."""

from typing import TYPE_CHECKING

from rushlight.autograd import functional, graph
from rushlight.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from rushlight.autograd.api import backward, grad
from rushlight.autograd.function import Function
from rushlight.autograd.gradcheck import gradgradcheck
from rushlight.autograd.variable import Variable
from rushlight.core.modes import enable_grad, inference_mode, no_grad, set_grad_enabled

if TYPE_CHECKING:  # At run time the module of this name is callable.
    from rushlight.autograd.gradcheck import gradcheck

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
