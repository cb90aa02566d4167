"""`Module`, the base class of all layers and models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from rushlight.core import devices, dtypes
from rushlight.core.modes import no_grad
from rushlight.nn.modules.hooks import CallableTree
from rushlight.nn.modules.state import StatefulTree
from rushlight.tensor import Tensor
from rushlight.tensor.gradients import clear_gradients


class Module(CallableTree, StatefulTree):
    """A function with state. Assign parameters and other modules to it in `__init__`, and define `forward`."""

    training: bool

    def __init__(self) -> None:
        super().__init__()
        vars(self)["training"] = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: training mode is expected to be boolean, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. Parameters stay the same objects, so optimizers and tied weights follow them."""
        if recurse:
            for child in self.children():
                child._apply(fn)
        with no_grad():
            for parameter in self._parameters.values():
                if parameter is not None:
                    data, grad = fn(parameter), None if parameter.grad is None else fn(parameter.grad)
                    if data is not parameter:
                        parameter.data = data
                    parameter.grad = grad
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Takes what `Tensor.to` takes. A dtype applies to floating-point tensors only."""
        if args and isinstance(args[0], Tensor):
            args = (args[0].device, args[0].dtype, *args[1:])
        dtype = next((each for each in args if isinstance(each, dtypes.dtype | type)), kwargs.pop("dtype", None))
        if dtype is not None and not dtypes.parse(dtype).is_floating_point:
            raise TypeError(f"Module.to only accepts floating point dtypes, but got {dtype}")
        device = args[0] if args and args[0] is not dtype else kwargs.pop("device", None)
        if args and isinstance(args[-1], bool):
            kwargs["non_blocking"] = args[-1]
        memory_format = kwargs.pop("memory_format", None)

        def convert(tensor: Tensor) -> Tensor:
            layout = {"memory_format": memory_format} if memory_format and tensor.ndim in (4, 5) else {}
            return tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None, **layout, **kwargs)

        return self._apply(convert)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: int | str | devices.device | None = None) -> Self:
        return self.to("cuda" if device is None else device)

    def type(self, dst_type: dtypes.dtype) -> Self:
        """Cast every tensor, integer buffers included."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def extra_repr(self) -> str:
        """What `repr` shows between the parentheses, before the children."""
        return ""

    def _settings(self, *names: str) -> str:
        """`name=value, ...` for `extra_repr`."""
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _describe_children(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._describe_children()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        body = "\n".join([extra, *children] if extra else children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"
