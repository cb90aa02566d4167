"""Automatic mixed precision."""

from rushlight.amp.autocast_mode import autocast, is_autocast_available
from rushlight.amp.custom import custom_bwd, custom_fwd
from rushlight.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
