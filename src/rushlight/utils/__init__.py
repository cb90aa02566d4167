"""Tools around training."""

from rushlight.utils import checkpoint

__all__ = ["checkpoint"]
