"""`Tensor`'s methods for linear algebra and complex numbers."""


class AlgebraMethods:
    __slots__ = ()
