"""Derivatives of functions, in place of derivatives of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.autograd.api import grad
from rushlight.core.modes import enable_grad
from rushlight.core.tensor import Tensor
from rushlight.ops.creation import zeros_like
from rushlight.ops.joining import stack

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Function = Callable[..., Any]


def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return `func(*inputs)`, and `v` times its Jacobian."""
    with enable_grad():
        leaves, result, outputs = _evaluate("vjp", func, inputs, create_graph)
        products = _pull_back(outputs, leaves, _vectors("vjp", v, outputs), create_graph, strict)
    return _like(result, outputs, create_graph), _like(inputs, products, create_graph)


def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return `func(*inputs)`, and its Jacobian times `v`."""
    with enable_grad():
        leaves, result, outputs = _evaluate("jvp", func, inputs, create_graph)
        products = _push_forward(outputs, leaves, _vectors("jvp", v, leaves), create_graph, strict)
    return _like(result, outputs, create_graph), _like(result, products, create_graph)


def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """One backward pass for each element of the result. `vectorize` and `strategy` choose only how PyTorch gets it."""
    with enable_grad():
        leaves, result, outputs = _evaluate("jacobian", func, inputs, create_graph)
        blocks = []
        for output in outputs:
            rows = [_pull_back([element], leaves, [None], create_graph, strict) for element in output.reshape(-1)]
            columns = [
                (stack([row[place] for row in rows]) if rows else leaf.new_zeros(0)).view(output.shape + leaf.shape)
                for place, leaf in enumerate(leaves)
            ]
            blocks.append(_like(inputs, columns, create_graph))
    return tuple(blocks) if isinstance(result, tuple) else blocks[0]


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    def gradient(*leaves: Tensor) -> Any:
        return _like(inputs, _gradient("hessian", func, leaves, strict)[1], True)

    return jacobian(gradient, inputs, create_graph, strict)


def vhp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return the scalar `func(*inputs)`, and `v` times its Hessian."""
    return _with_hessian("vhp", _pull_back, func, inputs, v, create_graph, strict)


def hvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return the scalar `func(*inputs)`, and its Hessian times `v`."""
    return _with_hessian("hvp", _push_forward, func, inputs, v, create_graph, strict)


def _with_hessian(name: str, multiply: Function, func: Function, inputs: Any, v: Any, graph: bool, strict: bool) -> Any:
    with enable_grad():
        leaves = _leaves(name, inputs, graph)
        output, gradients = _gradient(name, func, leaves, strict)
        products = multiply(gradients, leaves, _vectors(name, v, leaves), graph, strict)
    return _like(output, [output], graph), _like(inputs, products, graph)


def _tensors(name: str, given: Any) -> list[Tensor]:
    items = list(given) if isinstance(given, tuple) else [given]
    for item in items:
        if not isinstance(item, Tensor):
            raise TypeError(f"{name}: expected a tensor or a tuple of tensors, but got {type(item).__name__}")
    return items


def _leaves(name: str, inputs: Any, create_graph: bool) -> list[Tensor]:
    """Stand-ins, so that an input which is given twice gets two gradients."""
    return [
        each.view_as(each) if create_graph and each.requires_grad else each.detach().requires_grad_()
        for each in _tensors(name, inputs)
    ]


def _evaluate(name: str, func: Function, inputs: Any, create_graph: bool) -> tuple[list[Tensor], Any, list[Tensor]]:
    leaves = _leaves(name, inputs, create_graph)
    result = func(*leaves)
    return leaves, result, _tensors(name, result)


def _gradient(name: str, func: Function, leaves: Sequence[Tensor], strict: bool) -> tuple[Tensor, list[Tensor]]:
    output = func(*leaves)
    if not isinstance(output, Tensor) or output.numel() != 1:
        raise RuntimeError(f"{name}: the function should return a single Tensor that contains a single element")
    return output, _pull_back([output], leaves, [None], True, strict)


def _vectors(name: str, v: Any, like: Sequence[Tensor]) -> list[Tensor]:
    if v is None:
        if len(like) != 1 or like[0].numel() != 1:
            raise RuntimeError(f"{name}: the vector v can only be None if it would have a single element")
        return [like[0].new_ones(like[0].shape)]
    vectors = _tensors(name, v)
    got, wanted = ([tuple(each.shape) for each in group] for group in (vectors, like))
    if got != wanted:
        raise RuntimeError(f"{name}: v has invalid size: should be {wanted} but got {got}")
    return vectors


def _pull_back(
    outputs: Sequence[Tensor], leaves: Sequence[Tensor], seeds: Sequence[Tensor | None], graph: bool, strict: bool
) -> list[Tensor]:
    live = [place for place, output in enumerate(outputs) if output.requires_grad]
    found = [None] * len(leaves)
    if live:
        found = grad([outputs[i] for i in live], leaves, [seeds[i] for i in live], True, graph, allow_unused=True)
    if strict and (len(live) < len(outputs) or any(each is None for each in found)):
        raise RuntimeError("an output of the function is independent of an input, which is not allowed in strict mode")
    return [zeros_like(leaf) if each is None else each for each, leaf in zip(found, leaves, strict=True)]


def _push_forward(
    outputs: Sequence[Tensor], leaves: Sequence[Tensor], vectors: Sequence[Tensor], graph: bool, strict: bool
) -> list[Tensor]:
    """Pulling back is linear in its seeds, so its own gradient with respect to them is the Jacobian's product."""
    seeds = [zeros_like(output, requires_grad=True) for output in outputs]
    return _pull_back(_pull_back(outputs, leaves, seeds, True, strict), seeds, vectors, graph, strict)


def _like(model: Any, tensors: Sequence[Tensor], create_graph: bool) -> Any:
    tensors = tensors if create_graph else [tensor.detach() for tensor in tensors]
    return tuple(tensors) if isinstance(model, tuple) else tensors[0]
