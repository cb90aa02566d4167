"""Collectives with gradients. Each gradient is a collective too, so all ranks must run backward through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.autograd import Function
from rushlight.distributed import collectives
from rushlight.distributed.groups import Group, get_rank, get_world_size
from rushlight.distributed.reductions import ReduceOp
from rushlight.tensor import Tensor

__all__ = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "broadcast",
    "gather",
    "reduce",
    "reduce_scatter",
    "scatter",
]


class _Collective(Function):
    """`run` takes the inputs, and `transposed` the gradients. It is differentiable itself, so any order works."""

    @staticmethod
    def forward(ctx: Any, run: Callable[..., Any], transposed: Callable[..., Any], *inputs: Tensor) -> Any:
        ctx.transposed = transposed
        return run(*inputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        found = ctx.transposed(*grads)
        return None, None, *([found] if isinstance(found, Tensor) else found)


def _linear(name: str, op: ReduceOp) -> ReduceOp:
    if op not in (ReduceOp.SUM, ReduceOp.AVG):
        raise NotImplementedError(f"{name}: only ReduceOp.SUM and AVG have a gradient, not {op}")
    return op


def _spread(name: str, grad: Tensor, op: ReduceOp, group: Group) -> Tensor:
    """The gradient of each term of a reduction."""
    return grad / get_world_size(group) if _linear(name, op) is ReduceOp.AVG else grad


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Any:
    def run(x: Tensor) -> Tensor:
        collectives.all_reduce(result := x.clone(), op, group)
        return result

    return _Collective.apply(run, lambda grad: all_reduce(grad, _linear("all_reduce", op), group), tensor)


def broadcast(tensor: Tensor, src: int, group: Group = None) -> Any:
    def run(x: Tensor) -> Tensor:
        collectives.broadcast(result := x.clone(), src, group)
        return result

    return _Collective.apply(run, lambda grad: _only_on(src, reduce(grad, src, ReduceOp.SUM, group)), tensor)


def _only_on(rank: int, x: Tensor) -> Tensor:
    """Zeros on the others, which stay in the graph."""
    return x if get_rank() == rank else x.clone().zero_()


def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Any:
    def run(x: Tensor) -> Tensor:
        collectives.reduce(result := x.clone(), dst, op, group)
        return result

    return _Collective.apply(run, lambda grad: broadcast(_spread("reduce", grad, op, group), dst, group), tensor)


def gather(tensor: Tensor, dst: int = 0, group: Group = None) -> Any:
    """The other ranks get zeros."""

    def run(x: Tensor) -> tuple[Tensor, ...]:
        parts = [x.new_zeros(x.shape) for _ in range(get_world_size(group))]
        collectives.gather(x, parts if get_rank() == dst else None, dst, group)
        return tuple(parts)

    return _Collective.apply(run, lambda *grads: scatter(grads, dst, group), tensor)


def scatter(tensors: Sequence[Tensor], src: int = 0, group: Group = None) -> Any:
    def run(*parts: Tensor) -> Tensor:
        result = parts[0].new_empty(parts[0].shape)
        collectives.scatter(result, list(parts) if get_rank() == src else None, src, group)
        return result

    return _Collective.apply(run, lambda grad: gather(grad, src, group), *tensors)


def all_gather(tensor: Tensor, group: Group = None) -> Any:
    shape = tensor.shape

    def run(x: Tensor) -> tuple[Tensor, ...]:
        collectives.all_gather(parts := [x.new_empty(shape) for _ in range(get_world_size(group))], x, group)
        return tuple(parts)

    def transposed(*grads: Tensor) -> Any:
        return reduce_scatter(grads[0].new_empty(shape), grads, ReduceOp.SUM, group)

    return _Collective.apply(run, transposed, tensor)


def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: ReduceOp = ReduceOp.SUM, group: Group = None
) -> Any:
    def run(*parts: Tensor) -> Tensor:
        collectives.reduce_scatter(output, list(parts), op, group)
        return output.detach()

    return _Collective.apply(
        run, lambda grad: all_gather(_spread("reduce_scatter", grad, op, group), group), *input_list
    )


def all_to_all(output_tensor_list: Sequence[Tensor], input_tensor_list: Sequence[Tensor], group: Group = None) -> Any:
    shapes = [each.shape for each in input_tensor_list]

    def run(*parts: Tensor) -> tuple[Tensor, ...]:
        collectives.all_to_all(list(output_tensor_list), list(parts), group)
        return tuple(each.detach() for each in output_tensor_list)

    def transposed(*grads: Tensor) -> Any:
        return all_to_all([grads[0].new_empty(shape) for shape in shapes], grads, group)

    return _Collective.apply(run, transposed, *input_tensor_list)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
) -> Any:
    shape = input.shape

    def run(x: Tensor) -> Tensor:
        collectives.all_to_all_single(output, x, output_split_sizes, input_split_sizes, group)
        return output.detach()

    def transposed(grad: Tensor) -> Any:
        return all_to_all_single(grad.new_empty(shape), grad, input_split_sizes, output_split_sizes, group)

    return _Collective.apply(run, transposed, input)
