"""The chi-squared distribution."""

from __future__ import annotations

from rushlight.distributions.gamma import Gamma
from rushlight.distributions.utils import Parameter
from rushlight.tensor import Tensor


class Chi2(Gamma):
    def __init__(self, df: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration
