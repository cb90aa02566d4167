"""Checkpointing by hand: drop a region's activations now, and replay its operations in backward.

The function runs once, and never again. So it may draw random numbers, update statistics and read settings that
change later, and `autograd.grad` works through it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from rushlight.core.modes import is_grad_enabled
from rushlight.memory.keeper import keeper
from rushlight.utils._containers import tensors_in

__all__ = ["checkpoint", "checkpoint_sequential"]

Result = TypeVar("Result")


def checkpoint(
    function: Callable[..., Result],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Any, Any]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Result:
    """Return `function(*args, **kwargs)`, keeping in memory only its inputs and its result.

    PyTorch's other options govern its second call of the function. There is none here, so they have nothing to
    choose between: a replay always repeats the random numbers, always matches, and stops when it has what it needs.
    """
    if context_fn is not None:
        raise NotImplementedError("checkpoint: Rushlight does not have context_fn, since it never calls function again")
    if not is_grad_enabled():
        return function(*args, **kwargs)
    with keeper.checkpoint() as region:
        result = function(*args, **kwargs)
        # One in another kind of container is dropped with the rest, and restored when it is read.
        region.results = [tensor._storage for tensor in tensors_in(result)]
    return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run `functions` in order, as `segments` checkpoints. The last stays in memory: backward needs it first."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ValueError(f"checkpoint_sequential: cannot cut {len(layers)} functions into {segments} segments")
    length = len(layers) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        input = checkpoint(_chain, layers[start : start + length], input)
    return _chain(layers[last:], input)


def _chain(layers: Iterable[Callable[[Any], Any]], x: Any) -> Any:
    for layer in layers:
        x = layer(x)
    return x
