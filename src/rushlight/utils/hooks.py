"""The handle that registering a hook returns."""

from rushlight.core.hooks import RemovableHandle

__all__ = ["RemovableHandle"]
