"""Weight normalization (Salimans and Kingma, 2016) as a hook. `parametrizations` has the newer form."""

from __future__ import annotations

from typing import Any, TypeVar

from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils.recomputed import Recomputed
from rushlight.tensor import Tensor

Layer = TypeVar("Layer", bound=Module)


def norm_except(weight: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, -1 means the norm of the whole."""
    if dim == -1:
        return weight.norm()
    others = [each for each in range(weight.ndim) if each != dim % weight.ndim]
    return weight.norm(2, others, keepdim=True) if others else weight.abs()


def with_norm(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    return direction * (length / norm_except(direction, dim))


class WeightNorm(Recomputed):
    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        return with_norm(getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g"), self.dim)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    def remove(self, module: Module) -> None:
        self._replace(module, Parameter(self.compute_weight(module)), "g", "v")


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Replace a parameter by its length `{name}_g` and its direction `{name}_v`."""
    hook = WeightNorm(name, dim)
    weight = hook._take_parameter(module).detach()
    module.register_parameter(f"{name}_g", Parameter(norm_except(weight, hook.dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    hook(module, None)
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: Layer, name: str = "weight") -> Layer:
    WeightNorm._unhook(module, name).remove(module)
    return module
