"""`Tensor`'s methods that reach its storage, or hand its memory to other libraries."""

from rushlight.core.tensor import TensorFields


class StorageMethods(TensorFields):
    __slots__ = ()
