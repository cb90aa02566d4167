"""`backward` and `grad`: check the arguments, and start a pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from rushlight.autograd.engine import BackwardPass
from rushlight.autograd.hook_calls import retain_gradient
from rushlight.core.aliasing import requires_grad
from rushlight.core.node import edge_to
from rushlight.core.tensor import Tensor
from rushlight.ops.copying import filled

Tensors: TypeAlias = "Tensor | Iterable[Tensor] | Mapping[str, Tensor]"
Seeds: TypeAlias = "Tensor | Iterable[Tensor | None] | None"


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Seeds = None,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to `.grad` of each leaf that they depend on, or of `inputs` alone."""
    if grad_variables is not None and grad_tensors is not None:
        raise RuntimeError("backward: pass `grad_tensors`, or its old name `grad_variables`, but not both")
    roots = _roots("backward", tensors, grad_variables if grad_tensors is None else grad_tensors)
    goals = None
    if inputs is not None:
        wanted = _inputs("backward", inputs)
        for tensor in wanted:
            retain_gradient(tensor)
        goals = [edge_to(tensor) for tensor in wanted]
    BackwardPass(goals, accumulate=True, create_graph=create_graph, retain_graph=retain_graph).run(*roots)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """Return the gradient of `outputs` with respect to each of `inputs`, and leave every `.grad` as it is.

    They come as a tuple, or as a dict if `inputs` is one.
    """
    if is_grads_batched or not only_inputs:
        raise NotImplementedError("grad: Rushlight does not have is_grads_batched=True or only_inputs=False")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: expected allow_unused to be True or not passed when materialize_grads=True")
    roots, wanted = _roots("grad", outputs, grad_outputs), _inputs("grad", inputs)
    goals = [edge_to(tensor) for tensor in wanted]
    found = BackwardPass(goals, accumulate=False, create_graph=create_graph, retain_graph=retain_graph).run(*roots)
    grads = [found.get(goal) for goal in goals]
    for index, tensor in enumerate(wanted):
        if grads[index] is None and materialize_grads:
            grads[index] = tensor.new_zeros(tensor.shape, requires_grad=create_graph)
        elif grads[index] is None and not allow_unused:
            raise RuntimeError(
                f"The differentiated Tensor at index {index} appears to not have been used in the graph. "
                "Set allow_unused=True if this is the desired behavior."
            )
    return dict(zip(inputs, grads, strict=True)) if isinstance(inputs, Mapping) else tuple(grads)


def _as_list(name: str, tensors: Tensors) -> list[Tensor]:
    if isinstance(tensors, Tensor):
        return [tensors]
    found = list(tensors.values() if isinstance(tensors, Mapping) else tensors)
    for item in found:
        if not isinstance(item, Tensor):
            raise TypeError(f"{name}: expected tensors, but got {type(item).__name__}")
    return found


def _inputs(name: str, inputs: Tensors) -> list[Tensor]:
    found = _as_list(name, inputs)
    if not found:
        raise RuntimeError(f"{name}: `inputs` cannot be empty")
    for index, tensor in enumerate(found):
        if not requires_grad(tensor):
            raise RuntimeError(f"{name}: One of the differentiated Tensors, at index {index}, does not require grad")
    return found


def _roots(name: str, outputs: Tensors, seeds: Seeds) -> tuple[list[Tensor], list[Tensor]]:
    tensors = _as_list(name, outputs)
    given = [None] * len(tensors) if seeds is None else [seeds] if isinstance(seeds, Tensor) else list(seeds)
    if len(given) != len(tensors):
        raise RuntimeError(f"{name}: got {len(tensors)} tensors and {len(given)} gradients")
    checked = []
    for index, (tensor, seed) in enumerate(zip(tensors, given, strict=True)):
        if not requires_grad(tensor):
            raise RuntimeError(f"element {index} of tensors does not require grad and does not have a grad_fn")
        if seed is None:
            if tensor._spec.numel != 1:
                raise RuntimeError(
                    f"grad can be implicitly created only for scalar outputs, but got shape {tensor._spec.shape}"
                )
            seed = filled(tensor._spec.new() if tensor._spec.ndim else tensor._spec, 1.0)
        elif not isinstance(seed, Tensor):
            raise TypeError(f"gradients can be either Tensors or None, but got {type(seed).__name__}")
        elif seed._spec.shape != tensor._spec.shape:
            raise RuntimeError(
                f"Mismatch in shape: grad_output[{index}] has a shape of {seed.shape} "
                f"and output[{index}] has a shape of {tensor.shape}."
            )
        checked.append(seed)
    return tensors, checked
