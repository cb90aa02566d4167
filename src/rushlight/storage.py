"""The memory behind tensors, at PyTorch's path."""

from rushlight.tensor.storage_classes import TypedStorage, UntypedStorage

__all__ = ["TypedStorage", "UntypedStorage"]
