"""Spectral normalization (Miyato et al., 2018) as a hook. `parametrizations` has the newer form."""

from __future__ import annotations

from typing import Any, TypeVar

from rushlight.core.modes import no_grad
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils.recomputed import Recomputed
from rushlight.tensor import Tensor

Layer = TypeVar("Layer", bound=Module)


def output_dim(module: Module, dim: int | None) -> int:
    """The weight's dimension that runs over the outputs, unless `dim` is given."""
    return int(getattr(module, "transposed", False) is True) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


@no_grad()
def iterate_power(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Bring the two vectors closer to the matrix's first singular vectors, starting with `left`."""
    for _ in range(count):
        left.copy_(F.normalize(matrix.mv(right), dim=0, eps=eps))
        right.copy_(F.normalize(matrix.t().mv(left), dim=0, eps=eps))


def largest_singular_value(matrix: Tensor, u: Tensor, v: Tensor) -> Tensor:
    # Copies, because a discriminator is called twice before backward, and each call changes the vectors.
    return u.clone().dot(matrix.mv(v.clone()))


def require_iterations(count: int) -> None:
    if count <= 0:
        raise ValueError(f"spectral_norm: Expected n_power_iterations to be positive, but got {count}")


class SpectralNorm(Recomputed):
    def __init__(self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        require_iterations(n_power_iterations)
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        weight: Tensor = getattr(module, f"{self.name}_orig")
        matrix, u, v = as_matrix(weight, self.dim), getattr(module, f"{self.name}_u"), getattr(module, f"{self.name}_v")
        if do_power_iteration:
            iterate_power(matrix.t(), v, u, self.n_power_iterations, self.eps)
        return weight / largest_singular_value(matrix, u, v)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))

    def remove(self, module: Module) -> None:
        self._replace(module, Parameter(self.compute_weight(module, False)), "orig", "u", "v")


class SpectralNormStateDictHook:
    """Writes the version without which PyTorch would take the state for an older layout."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, module: Module, state_dict: Any, prefix: str, local_metadata: dict[str, Any]) -> None:
        if SpectralNorm._find(module, self.fn.name) is not None:
            local_metadata.setdefault("spectral_norm", {})[f"{self.fn.name}.version"] = 1


class SpectralNormLoadStateDictPreHook:
    """Modules that PyTorch pickled hold one, to convert states from before version 1.0. Rushlight converts none."""

    def __call__(self, *args: object) -> None:
        pass


def spectral_norm(
    module: Layer, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Layer:
    """Divide a parameter, kept as `{name}_orig`, by an estimate of its largest singular value."""
    hook = SpectralNorm(name, n_power_iterations, output_dim(module, dim), eps)
    weight = hook._take_parameter(module)
    module.register_parameter(f"{name}_orig", weight)
    setattr(module, name, weight.data)  # Code that initialises the weight afterwards still finds it.
    for suffix, direction in zip("uv", random_directions(as_matrix(weight.detach(), hook.dim), eps), strict=True):
        module.register_buffer(f"{name}_{suffix}", direction)
    module.register_forward_pre_hook(hook)
    module.register_state_dict_post_hook(SpectralNormStateDictHook(hook))
    return module


def remove_spectral_norm(module: Layer, name: str = "weight") -> Layer:
    SpectralNorm._unhook(module, name).remove(module)
    return module
