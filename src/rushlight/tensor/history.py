"""`Tensor`'s side of autograd: its flags, its gradient and its hooks."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, Self, cast

from rushlight.autograd import api
from rushlight.autograd.hook_calls import retain_gradient
from rushlight.core import aliasing, events
from rushlight.core.hooks import Hooks, RemovableHandle
from rushlight.core.node import Node
from rushlight.core.old import warn_once
from rushlight.core.plan import mixed_devices
from rushlight.core.storage import Counter
from rushlight.core.tensor import Tensor, TensorFields, as_class, new_tensor, subclasses
from rushlight.memory.origin import here


@functools.cache
def _volatile_form(cls: Any) -> Any:
    """A subclass, since that spreads to results as `volatile` did."""
    subclasses.in_use = True
    return type(cls.__name__, (cls,), {"_is_volatile": True, "__slots__": (), "__module__": cls.__module__})


class HistoryMethods(TensorFields):
    __slots__ = ()

    @property
    def requires_grad(self) -> bool:
        return aliasing.requires_grad(self)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if not isinstance(requires_grad, bool):
            raise TypeError(f"requires_grad must be a bool, not {type(requires_grad).__name__}")
        if requires_grad and not self._spec.dtype.is_differentiable:
            raise RuntimeError(f"only floating point or complex tensors can require gradients, not {self._spec.dtype}")
        if not requires_grad and not self.is_leaf:
            raise RuntimeError("you can only change requires_grad flags of leaf variables. Use detach() instead.")
        if requires_grad and self._is_volatile:
            self.volatile = False
        self._requires_grad = requires_grad
        return self

    @property
    def grad_fn(self) -> Node | None:
        return self._node if aliasing.requires_grad(self) else None

    @property
    def creator(self) -> Node | None:
        warn_once(".creator", ".grad_fn")
        return self.grad_fn

    @property
    def volatile(self) -> bool:
        warn_once(".volatile", "`torch.no_grad()` and `torch.is_grad_enabled()`")
        return self._is_volatile

    @volatile.setter
    def volatile(self, wanted: bool) -> None:
        if wanted != self.volatile:
            cls: Any = type(self)
            self.__class__ = _volatile_form(cls) if wanted else cls.__base__

    def _class_of_aliases(self) -> Any:
        return type(self) if self._spreads and not self._is_volatile else None

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def _version(self) -> int:
        return self._counter.version

    @property
    def grad(self) -> Tensor | None:
        if self._grad is None and self._node is not None and not self.retains_grad:
            warnings.warn(
                "The .grad attribute of a Tensor that is not a leaf Tensor is being accessed. Backward fills it only "
                "after .retain_grad().",
                stacklevel=2,
            )
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise TypeError(f"assigned grad expected to be a Tensor or None but got {type(grad).__name__}")
            ours, theirs = self._spec, grad._spec
            if grad is self:
                raise RuntimeError("can't assign a tensor as its own grad")
            if ours.device is not theirs.device:
                raise mixed_devices("assigning .grad", (self, grad), ours.device, theirs.device)
            if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
                raise RuntimeError(
                    f"attempting to assign a gradient of size {list(theirs.shape)} and {theirs.dtype} to a tensor of "
                    f"size {list(ours.shape)} and {ours.dtype}"
                )
        self._grad = grad

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    @property
    def data(self) -> Tensor:
        """The same elements, with no history. Backward does not notice writes through it."""
        alias = new_tensor(self._storage, self._spec, self._offset, Counter(), self._class_of_aliases())
        return self._announced(alias, ".data")

    @data.setter
    def data(self, data: Tensor) -> None:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable data has to be a tensor, but got {type(data).__name__}")
        if self._requires_grad and not data._spec.dtype.is_differentiable:
            raise RuntimeError(f"data set to a tensor that requires gradients must be floating point, not {data.dtype}")
        if self._counter is self._storage and data._storage is not self._storage:
            self._counter = self._counter.fork()  # Or it would keep the old memory alive.
        self._storage, self._spec, self._offset = data._storage, data._spec, data._offset

    def detach(self) -> Tensor:
        return self._announced(as_class(self, self._class_of_aliases()), "detach()")

    def _announced(self, alias: Tensor, how: str) -> Tensor:
        alias._origin = here()
        for listener in events.detached:
            listener(cast(Tensor, self), alias, how)
        return alias

    def detach_(self) -> Self:
        if self._base is not None:
            raise RuntimeError("Can't detach views in-place. Use detach() instead.")
        self._node, self._output, self._requires_grad = None, 0, False
        return self

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: api.Tensors | None = None,
    ) -> None:
        api.backward(cast(Tensor, self), gradient, retain_graph, create_graph, inputs=inputs)

    def retain_grad(self) -> None:
        self._require_history("retain_grad")
        retain_gradient(cast(Tensor, self))

    @property
    def retains_grad(self) -> bool:
        hooks = self._node.hooks if self._node else None
        return hooks is not None and self._output in hooks.retaining

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook(grad)` once the gradient is complete. It may return a replacement."""
        self._require_history("register_hook")
        hooks = self._node.ensure_hooks() if self._node else self._leaf_hooks()
        return RemovableHandle(hooks.on_gradient.setdefault(self._output, {}), hook)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Any], None]) -> RemovableHandle:
        """Call `hook(leaf)` once `.grad` has been updated."""
        self._require_history("register_post_accumulate_grad_hook")
        if self._node is not None:
            raise RuntimeError("post accumulate grad hooks cannot be registered on non-leaf tensors")
        return RemovableHandle(self._leaf_hooks().after_accumulation, hook)

    def _leaf_hooks(self) -> Hooks:
        if self._hooks is None:
            self._hooks = Hooks()
        return self._hooks

    def _require_history(self, name: str) -> None:
        if not self.requires_grad:
            raise RuntimeError(f"{name}: cannot be used on a tensor that doesn't require gradient")
