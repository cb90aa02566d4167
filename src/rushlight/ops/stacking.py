"""NumPy's ways of joining and cutting, and grids of coordinates."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.checks import as_int, as_ints, tensor_spec
from rushlight.core.dispatch import apply_view
from rushlight.core.tensor import Tensor
from rushlight.ops.creation import arange
from rushlight.ops.joining import cat, dim_and_size, promoted, stack
from rushlight.ops.spellings import numpy_spellings, unpacked
from rushlight.ops.views import Slice


def _widen_each(name: str, tensors: Sequence[Any], *new_dims: int) -> Any:
    """`new_dims[n]` is where a tensor of n dimensions gains another. One tensor gives one, and others a tuple."""

    def widen(tensor: Tensor) -> Tensor:
        for dim in new_dims[tensor_spec(name, tensor).ndim :]:
            tensor = tensor.unsqueeze(dim)
        return tensor

    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return widen(tensors[0])
    return tuple(map(widen, unpacked(tensors)))


def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    return _widen_each("atleast_1d", tensors, 0)


def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    return _widen_each("atleast_2d", tensors, 0, 0)


def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    return _widen_each("atleast_3d", tensors, 0, 0, 2)


def hstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    parts = atleast_1d(promoted("hstack", tensors))
    return cat(parts, 0 if parts[0].ndim == 1 else 1, out=out)


def vstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    return cat(atleast_2d(promoted("vstack", tensors)), 0, out=out)


def dstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    return cat(atleast_3d(promoted("dstack", tensors)), 2, out=out)


def column_stack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    return cat(_widen_each("column_stack", [promoted("column_stack", tensors)], 0, 1), 1, out=out)


def _cuts(name: str, positional: Any, *named: Any) -> int | Sequence[int]:
    """A number of sections, or the indices between them."""
    given = [each for each in (positional, *named) if each is not None]
    if len(given) != 1:
        raise TypeError(f"{name}: needs either a number of sections or a list of indices, but got {given}")
    (cuts,) = given
    if isinstance(cuts, Tensor):
        if cuts.dtype is not dtypes.int64 or cuts.ndim > 1:
            raise RuntimeError(f"{name}: needs an int64 tensor of 0 or 1 dimensions, not {cuts.dtype} {cuts.shape}")
        cuts = cuts.tolist()
    return as_ints(name, cuts) if isinstance(cuts, Sequence) else as_int(name, cuts)


@numpy_spellings
def tensor_split(
    input: Tensor,
    indices_or_sections: Tensor | int | Sequence[int] | None = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
    tensor_indices_or_sections: Tensor | None = None,
) -> tuple[Tensor, ...]:
    dim, size = dim_and_size("tensor_split", input, dim)
    cuts = _cuts("tensor_split", indices_or_sections, sections, indices, tensor_indices_or_sections)
    if isinstance(cuts, int):
        if cuts <= 0:
            raise RuntimeError(f"tensor_split: number of sections must be larger than 0, got {cuts}")
        each, longer = divmod(size, cuts)
        cuts = [number * each + min(number, longer) for number in range(1, cuts)]
    return tuple(apply_view(Slice(dim, start, stop), input) for start, stop in itertools.pairwise([0, *cuts, size]))


def _even_splitter(name: str, least_ndim: int, usual_dim: int) -> Callable[..., tuple[Tensor, ...]]:
    def split(
        input: Tensor, indices_or_sections: Any = None, *, sections: Any = None, indices: Any = None
    ) -> tuple[Tensor, ...]:
        shape, cuts = tensor_spec(name, input).shape, _cuts(name, indices_or_sections, sections, indices)
        if len(shape) < least_ndim:
            raise RuntimeError(f"{name} requires a tensor with at least {least_ndim} dimension, but got shape {shape}")
        dim = min(usual_dim, len(shape) - 1)
        if isinstance(cuts, int) and (not cuts or shape[dim] % cuts):
            raise RuntimeError(f"{name}: dimension {dim} of shape {shape} is not divisible by {cuts} sections")
        return tensor_split(input, cuts, dim)

    split.__name__ = split.__qualname__ = name
    return split


hsplit = _even_splitter("hsplit", 1, 1)
vsplit = _even_splitter("vsplit", 2, 0)
dsplit = _even_splitter("dsplit", 3, 2)


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    axes = unpacked(tensors)
    specs = [tensor_spec("meshgrid", axis) for axis in axes]
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f'meshgrid: indexing must be one of "xy" or "ij", but received: {indexing}')
    if len({spec.dtype for spec in specs}) != 1 or any(spec.ndim > 1 for spec in specs):
        found = ", ".join(f"{spec.dtype} {spec.shape}" for spec in specs) or "none"
        raise RuntimeError(f"meshgrid: expects tensors of the same dtype, with 0 or 1 dimensions, but got {found}")
    dims = list(range(len(axes)))
    if indexing == "xy":
        dims[:2] = dims[1::-1]
    shape = [specs[dim].numel for dim in dims]
    return tuple(
        axis.view([size if dim == own else 1 for dim, size in enumerate(shape)]).expand(shape)
        for axis, own in zip(axes, dims, strict=True)
    )


def cartesian_prod(*tensors: Tensor) -> Tensor:
    for tensor in tensors:
        if tensor_spec("cartesian_prod", tensor).ndim != 1:
            raise RuntimeError(f"cartesian_prod: Expect a 1D vector, but got shape {tensor._spec.shape}")
    return tensors[0] if len(tensors) == 1 else stack(meshgrid(tensors), -1).flatten(0, -2)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    spec = tensor_spec("combinations", input)
    if spec.ndim != 1 or as_int("combinations", r) < 0:
        raise RuntimeError(f"combinations: needs a 1D vector and a non-negative r, but got shape {spec.shape} and {r}")
    if not r:
        return input.new_empty(0)
    places = arange(spec.numel, device=spec.device)
    chosen = places.unsqueeze(1)
    for _ in range(r - 1):
        last = chosen[:, -1:]
        rows, following = (places >= last if with_replacement else places > last).nonzero(as_tuple=True)
        chosen = column_stack([chosen[rows], following])
    return input[chosen]


def block_diag(*tensors: Tensor) -> Tensor:
    if not tensors:
        return arange(0.0).view(1, 0)
    blocks = atleast_2d(promoted("block_diag", tensors))
    if any(block.ndim > 2 for block in blocks):
        shapes = [block._spec.shape for block in blocks]
        raise RuntimeError(f"block_diag: Input tensors must have 2 or fewer dimensions, but have shapes {shapes}")
    result: Tensor = blocks[0].new_zeros([sum(block.shape[dim] for block in blocks) for dim in (0, 1)])
    row = column = 0
    for block in blocks:
        height, width = block.shape
        result[row : row + height, column : column + width] = block
        row, column = row + height, column + width
    return result
