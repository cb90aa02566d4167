"""`Module`, the base class of all layers and models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from rushlight.core import devices, dtypes
from rushlight.core.modes import no_grad
from rushlight.nn.modules.hooks import (
    CallableTree,
    _global_backward_hooks as _global_backward_hooks,
    _global_backward_pre_hooks as _global_backward_pre_hooks,
    _global_forward_hooks as _global_forward_hooks,
    _global_forward_pre_hooks as _global_forward_pre_hooks,
    register_module_forward_hook as register_module_forward_hook,
    register_module_forward_pre_hook as register_module_forward_pre_hook,
    register_module_full_backward_hook as register_module_full_backward_hook,
    register_module_full_backward_pre_hook as register_module_full_backward_pre_hook,
)
from rushlight.nn.modules.state import IncompatibleKeys, StatefulTree, _WrappedHook as _WrappedHook
from rushlight.nn.modules.tree import (
    register_module_buffer_registration_hook as register_module_buffer_registration_hook,
    register_module_module_registration_hook as register_module_module_registration_hook,
    register_module_parameter_registration_hook as register_module_parameter_registration_hook,
)
from rushlight.nn.parameter import Parameter
from rushlight.ops.creation import empty_like
from rushlight.tensor import Tensor
from rushlight.tensor.gradients import clear_gradients

_IncompatibleKeys = IncompatibleKeys


class Module(CallableTree, StatefulTree):
    """A function with state. Assign parameters and other modules to it in `__init__`, and define `forward`."""

    training: bool

    def __init__(self) -> None:
        super().__init__()
        vars(self)["training"] = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The state may come from any version of PyTorch, and lack some of the tables."""
        Module.__init__(self)
        vars(self).update(state)
        self._adopt_hook_options()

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
            for name, parameter in self._parameters.items():
                if parameter is not None:
                    data, grad = fn(parameter), None if parameter.grad is None else fn(parameter.grad)
                    if (data.device.type == "meta") != (parameter.device.type == "meta"):
                        # As in PyTorch, whoever else holds the parameter does not see its data come or go.
                        parameter = self._parameters[name] = Parameter(data, parameter.requires_grad)
                    elif data is not parameter:
                        parameter.data = data
                    parameter.grad = grad
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Takes what `Tensor.to` takes. A dtype applies to floating-point and complex tensors only."""
        if args and isinstance(args[0], Tensor):
            args = (args[0].device, args[0].dtype, *args[1:])
        dtype = next((each for each in args if isinstance(each, dtypes.dtype | type)), kwargs.pop("dtype", None))
        if dtype is not None and not dtypes.parse(dtype).is_differentiable:
            raise TypeError(f"Module.to only accepts floating point or complex dtypes, but got {dtype}")
        device = args[0] if args and args[0] is not dtype else kwargs.pop("device", None)
        if args and isinstance(args[-1], bool):
            kwargs["non_blocking"] = args[-1]
        memory_format = kwargs.pop("memory_format", None)

        def convert(tensor: Tensor) -> Tensor:
            layout = {"memory_format": memory_format} if memory_format and tensor.ndim in (4, 5) else {}
            return tensor.to(device=device, dtype=dtype if tensor.dtype.is_differentiable else None, **layout, **kwargs)

        return self._apply(convert)

    def to_empty(self, *, device: devices.device | str | None, recurse: bool = True) -> Self:
        """Move to `device` without copying: the values are left unset."""
        return self._apply(lambda tensor: empty_like(tensor, device=device), recurse)

    def share_memory(self) -> Self:
        """Share the parameters and buffers with child processes. Gradients stay each process's own."""
        for tensor in (*self.parameters(), *self.buffers()):
            tensor.share_memory_()
        return self

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Like `rushlight.compile`, it leaves the module as it is."""

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: int | str | devices.device | None = None) -> Self:
        return self.to("cuda" if device is None else device)

    def type(self, dst_type: dtypes.dtype) -> Self:
        """Cast every tensor, integer buffers included."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def _cast_floats(self, dtype: dtypes.dtype) -> Self:
        return self._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)

    def bfloat16(self) -> Self:
        return self._cast_floats(dtypes.bfloat16)

    def half(self) -> Self:
        return self._cast_floats(dtypes.float16)

    def float(self) -> Self:
        return self._cast_floats(dtypes.float32)

    def double(self) -> Self:
        return self._cast_floats(dtypes.float64)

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
