"""`Function`: operations whose gradient the user writes."""

from __future__ import annotations

import copy
import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core import aliasing
from rushlight.core.modes import no_grad, state
from rushlight.core.node import Edge, Gradients, Node, edge_to, named, set_history
from rushlight.core.old import warn_once
from rushlight.core.saved import Saved, already_freed
from rushlight.core.tensor import DETACHED_VIEW, Tensor, detached, uninitialized
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import here

__all__ = ["Function", "FunctionCtx", "InplaceFunction", "once_differentiable"]


class FunctionCtx:
    """What `forward` hands to `backward`. It is apart from the node, so that any attribute name is free to use."""

    needs_input_grad: tuple[bool, ...] = ()
    _to_save: tuple[Tensor | None, ...] = ()
    _dirty: tuple[Tensor, ...] = ()
    _non_differentiable: tuple[Tensor, ...] = ()
    _materialize_grads = True
    _owner: weakref.ref[FunctionNode] | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        for index, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(f"save_for_backward can only save tensors, but argument {index} is {type(tensor)}")
        self._to_save = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` writes to. It must also return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """If False, `backward` gets None, not zeros, for a result that the loss does not depend on."""
        self._materialize_grads = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        node = self._owner() if self._owner else None
        return self._to_save if node is None else node.unpack()

    @property
    def saved_variables(self) -> tuple[Any, ...]:
        warn_once("ctx.saved_variables", "ctx.saved_tensors")
        return self.saved_tensors


class Function(FunctionCtx):
    """Subclass this with static methods `forward(ctx, ...)` and `backward(ctx, ...)`, and call `apply`.

    `forward` is called once. Under a budget it is the operations inside it that are replayed, up to 32 in a chain.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., Any] | None = None

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        ctx = FunctionCtx()
        if kwargs or cls.setup_context is not None:
            args, kwargs = _by_position(cls, args, kwargs)

        def forward() -> Any:
            if cls.setup_context is None:
                return cls.forward(ctx, *args, **kwargs)
            result = cls.forward(*args, **kwargs)
            cls.setup_context(ctx, args, result)
            return result

        return _call(cls, ctx, forward, args)

    def __call__(self, *args: Any) -> Any:
        """The style of 2017, in which `forward` and `backward` are instance methods."""
        warn_once("Calling an instance of a Function", "static methods and `apply`")
        ctx = copy.copy(self)  # So that one instance can serve several calls.
        result = _call(type(self), ctx, lambda: type(self).forward(ctx, *args), args)
        vars(self).update({name: value for name, value in vars(ctx).items() if not name.startswith("_")})
        return result


class InplaceFunction(Function):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


def _by_position(function: type[Function], args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Gradients are matched to arguments by position. `setup_context` also expects those left to their defaults."""
    skipped = [None] if function.setup_context is None else []
    bound = inspect.signature(function.forward).bind(*skipped, *args, **kwargs)
    given = [place + 1 for place, name in enumerate(bound.signature.parameters) if name in kwargs]
    bound.apply_defaults()
    end = max([1 + len(args), *given]) if skipped else None
    return bound.args[len(skipped) : end], bound.kwargs


class FunctionNode(Node):
    __slots__ = ("ctx", "function", "is_tensor", "saved")

    def __init__(self, function: type[Function], ctx: FunctionCtx, edges: Sequence[Edge], args: Sequence[Any]) -> None:
        super().__init__(edges, ())
        self.function, self.ctx = function, ctx
        self.is_tensor = [isinstance(arg, Tensor) for arg in args]
        self.saved: list[tuple[Saved, int | None] | None] | None = []  # A result has its number beside it.
        ctx._owner = weakref.ref(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.ctx, name)  # In PyTorch, `grad_fn` is the context.

    def unpack(self) -> tuple[Tensor | None, ...]:
        if self.saved is None:
            raise already_freed(self)
        return tuple(None if entry is None else entry[0].unpack(self, entry[1]) for entry in self.saved)

    def release(self) -> None:
        if self.saved:
            self.saved = None

    def holdings(self) -> Sequence[object]:
        return [self.ctx, *(entry[0].item for entry in self.saved or () if entry is not None)]

    def backward(self, grads: Gradients, needs: tuple[bool, ...], spare: bool) -> Gradients:
        given = [self._for_user(grad, spec) for grad, spec in zip(grads, self.result_specs, strict=True)]
        backward = getattr(self.function, "backward", None) or getattr(self.function, "vjp", None)
        if backward is None:
            raise NotImplementedError(f"{self.function.__name__} must implement `backward` to be differentiated")
        found = backward(self.ctx, *given)
        found = list(found) if isinstance(found, tuple) else [found]
        if len(found) < len(needs) or any(grad is not None for grad in found[len(needs) :]):
            raise RuntimeError(
                f"function {self.name()} returned an incorrect number of gradients (expected {len(needs)}, "
                f"got {len(found)})"
            )
        for index, (grad, is_tensor) in enumerate(zip(found, self.is_tensor, strict=False)):
            if grad is not None and not is_tensor:
                raise RuntimeError(f"function {self.name()} returned a gradient for input {index}, which is no tensor")
            if grad is not None and not isinstance(grad, Tensor):
                raise RuntimeError(f"function {self.name()} must return tensors or None, not {type(grad).__name__}")
        return found[: len(needs)]

    def _for_user(self, grad: Tensor | None, spec: Any) -> Tensor | None:
        if grad is None:
            return uninitialized(spec.new()).zero_() if spec is not None and self.ctx._materialize_grads else None
        return aliasing.writable(grad)


def _call(function: type[Function], ctx: FunctionCtx, forward: Callable[[], Any], args: Sequence[Any]) -> Any:
    ctx.needs_input_grad = tuple(isinstance(arg, Tensor) and aliasing.requires_grad(arg) for arg in args)
    records = state.grad_enabled and any(ctx.needs_input_grad)
    edges = [edge_to(arg) if records and need else None for arg, need in zip(args, ctx.needs_input_grad, strict=True)]
    with no_grad():
        returned = forward()
    for tensor in ctx._dirty:
        tensor._counter.count(here())  # `forward` may have written to it unseen, through NumPy.
    if not records:
        items = returned if isinstance(returned, tuple) else (returned,)
        plain = [detached(x) if getattr(x, "requires_grad", False) and not _among(x, ctx._dirty) else x for x in items]
        return tuple(plain) if isinstance(returned, tuple) else plain[0]

    node = named(FunctionNode, f"{function.__name__}Backward")(function, ctx, edges, args)
    originals = returned if isinstance(returned, tuple) else (returned,)
    if not all(_among(tensor, originals) for tensor in ctx._dirty):
        raise RuntimeError(f"{function.__name__}: every tensor that is marked dirty must be returned")
    node.result_specs = [each._spec if isinstance(each, Tensor) else None for each in originals]
    results = [_attach(node, output, each, args) for output, each in enumerate(originals)]

    numbers = {id(each): output for output, each in enumerate(results) if getattr(each, "_node", None) is node}
    node.saved = [
        None if each is None else (Saved(each, id(each) in numbers), numbers.get(id(each))) for each in ctx._to_save
    ]
    if keeper.checkpoints or any(allocator.records for allocator in keeper.allocators.values()):
        with keeper.lock:
            made = [each._storage.value for each in (*results, *ctx._to_save) if isinstance(each, Tensor)]
            node.anchor = keeper.adopt(made, node)
    ctx._to_save = ctx._dirty = ctx._non_differentiable = ()
    return tuple(results) if isinstance(returned, tuple) else results[0]


def _attach(node: FunctionNode, output: int, result: Any, args: Sequence[Any]) -> Any:
    """What the caller gets for one of the things that `forward` returned."""
    if not isinstance(result, Tensor):
        return result
    if _among(result, node.ctx._non_differentiable) or not result._spec.dtype.is_differentiable:
        return detached(result) if result._requires_grad else result
    if _among(result, node.ctx._dirty):
        aliasing.check_writable(result, True)
        aliasing.record_write(result, node, True, node.name(), output)
        return result
    source = next((arg for arg in args if isinstance(arg, Tensor) and arg._storage is result._storage), None)
    if result._requires_grad or _among(result, args):
        result = detached(result)
    # A write through a view of an input would bypass this node, so it is refused. Other bases are out of reach.
    result._base, result._view_version = None if source is None else _root(source), DETACHED_VIEW
    set_history(result, node, output)
    return result


def _root(tensor: Tensor) -> Tensor:
    base = aliasing.base_of(tensor)
    return tensor if base is None else base


def _among(tensor: Tensor, items: Sequence[Any]) -> bool:
    return any(tensor is item for item in items)


class _Undifferentiable(Function):
    @staticmethod
    def forward(ctx: FunctionCtx, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return grads

    @staticmethod
    def backward(ctx: FunctionCtx, *grads: Tensor) -> None:
        raise RuntimeError("trying to differentiate twice a function that was marked with @once_differentiable")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that is not written in differentiable operations, so that a second derivative is an error."""

    @functools.wraps(backward)
    def wrapper(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            found = backward(ctx, *grads)
        if not state.grad_enabled or not any(grad is not None and grad.requires_grad for grad in grads):
            return found
        items = found if isinstance(found, tuple) else (found,)
        return _Undifferentiable.apply(*(None if each is None else each.detach().requires_grad_() for each in items))

    return wrapper
