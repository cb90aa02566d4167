"""Reverse-mode differentiation."""

from rushlight.autograd.api import Variable, backward, grad
from rushlight.core.modes import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = ["Variable", "backward", "enable_grad", "grad", "inference_mode", "no_grad", "set_grad_enabled"]
