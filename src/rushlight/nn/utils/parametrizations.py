"""Common constraints on a weight, for `parametrize`."""

from __future__ import annotations

from typing import Any, TypeVar

from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module
from rushlight.nn.utils.parametrize import register_parametrization
from rushlight.nn.utils.spectral_norm import (
    as_matrix,
    iterate_power,
    largest_singular_value,
    output_dim,
    random_directions,
    require_iterations,
)
from rushlight.nn.utils.weight_norm import norm_except, with_norm
from rushlight.ops.creation import eye
from rushlight.ops.joining import cat
from rushlight.ops.linalg.factoring import householder_product, qr
from rushlight.ops.linalg.functions import matrix_exp
from rushlight.ops.linalg.solving import solve
from rushlight.tensor import Tensor

Layer = TypeVar("Layer", bound=Module)

_FIRST_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return with_norm(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except(weight, self.dim), weight


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Learn a weight's length and direction apart. The module also loads the state of `nn.utils.weight_norm`."""

    def rename_old_keys(state_dict: dict[str, Any], prefix: str, *others: object) -> None:
        for index, suffix in enumerate("gv"):
            if (key := f"{prefix}{name}_{suffix}") in state_dict:
                state_dict[f"{prefix}parametrizations.{name}.original{index}"] = state_dict.pop(key)

    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(rename_old_keys)
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        require_iterations(n_power_iterations)
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        matrix = as_matrix(weight.detach(), dim)
        if weight.ndim > 1:
            for name, direction in zip(("_u", "_v"), random_directions(matrix, eps), strict=True):
                self.register_buffer(name, direction)
            iterate_power(matrix, self._u, self._v, _FIRST_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        if self.training:
            iterate_power(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / largest_singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Layer, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Layer:
    """Divide a weight by an estimate of its largest singular value, which improves at each read in training."""
    weight = _tensor_of(module, name)
    return register_parametrization(
        module, name, _SpectralNorm(weight, n_power_iterations, output_dim(module, dim), eps)
    )


class _Orthogonal(Module):
    """`base` times an orthogonal matrix that is made from the lower triangle of a free one."""

    base: Tensor

    def __init__(self, orthogonal_map: str) -> None:
        super().__init__()
        self.orthogonal_map = orthogonal_map
        self.register_buffer("base", None)

    def forward(self, X: Tensor) -> Tensor:
        if X.shape[-2] < X.shape[-1]:
            return self.forward(X.mT).mT
        rows, columns = X.shape[-2:]
        if self.orthogonal_map == "householder":
            vectors = X.tril(-1)
            reflections = householder_product(vectors, 2 / (1 + vectors.square().sum(-2)))
            return self.base @ (reflections * X.diagonal(0, -2, -1).int().unsqueeze(-2))
        lower = F.pad(X.tril(), (0, rows - columns))
        skew = lower - lower.mT
        if self.orthogonal_map == "matrix_exp":
            return self.base @ matrix_exp(skew)[..., :columns]
        identity = eye(rows, dtype=X.dtype, device=X.device)
        return self.base @ solve(identity - skew / 2, identity + skew / 2)[..., :columns]

    def right_inverse(self, Q: Tensor) -> Tensor:
        """Make `base` the orthogonal factor of `Q`, completed at random, and return what stands for the identity."""
        tall = Q.mT if Q.shape[-2] < Q.shape[-1] else Q
        rows, columns = tall.shape[-2:]
        q, r = qr(cat([tall, tall.new_empty(*tall.shape[:-1], rows - columns).normal_()], -1))
        self.base = q * r.diagonal(0, -2, -1).sign().unsqueeze(-2)
        free = Q.new_zeros(Q.shape)
        free.diagonal(0, -2, -1).fill_(-1)
        return free


def orthogonal(
    module: Layer, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> Layer:
    """Keep a matrix's columns orthonormal, or its rows if they are fewer (Lezcano-Casado, 2019)."""
    weight = _tensor_of(module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: Expected a matrix or batch of matrices, but got shape {tuple(weight.shape)}")
    if weight.is_complex() or not use_trivialization:
        raise NotImplementedError("orthogonal: Rushlight lacks complex weights and use_trivialization=False")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.shape[-2] == weight.shape[-1] else "householder"
    if orthogonal_map not in ("matrix_exp", "cayley", "householder"):
        raise ValueError(f"orthogonal: the map must be 'matrix_exp', 'cayley' or 'householder', not {orthogonal_map!r}")
    return register_parametrization(module, name, _Orthogonal(orthogonal_map), unsafe=True)


def _tensor_of(module: Module, name: str) -> Tensor:
    tensor = getattr(module, name, None)
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{module._get_name()} has no parameter or buffer with name '{name}'")
    return tensor
