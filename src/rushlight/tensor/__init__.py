"""The public `Tensor`: its methods and operators, indexing syntax, printing."""

from rushlight.tensor.public import Tensor

__all__ = ["Tensor"]
