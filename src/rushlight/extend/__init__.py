"""Adding a primitive of your own, with a kernel in NumPy or in C."""

from rushlight.extend.c_kernel import CKernel
from rushlight.extend.custom import primitive

__all__ = ["CKernel", "primitive"]
