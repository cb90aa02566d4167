"""Layers that learn the size of their input at their first call, and then become ordinary ones."""

from __future__ import annotations

from typing import Any

from rushlight.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from rushlight.nn.modules.conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from rushlight.nn.modules.instancenorm import InstanceNorm1d, InstanceNorm2d, InstanceNorm3d
from rushlight.nn.modules.linear import Linear
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import UninitializedBuffer, UninitializedParameter, UninitializedTensorMixin, is_lazy
from rushlight.tensor import Tensor


class LazyModuleMixin(Module):
    """A subclass holds uninitialized parameters, and materializes them in `initialize_parameters(*inputs)`."""

    cls_to_become: type[Module] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self.register_load_state_dict_pre_hook(_take_saved_shapes)
        self._initialize_hook = self.register_forward_pre_hook(_finish, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{self._get_name()} does not define initialize_parameters")

    def _uninitialized(self) -> dict[str, UninitializedTensorMixin]:
        tensors = (*self._parameters.items(), *self._buffers.items())
        return {name: tensor for name, tensor in tensors if isinstance(tensor, UninitializedTensorMixin)}

    def has_uninitialized_params(self) -> bool:
        return bool(self._uninitialized())


def _take_saved_shapes(module: LazyModuleMixin, state_dict: dict[str, Any], prefix: str, *others: object) -> None:
    for name, tensor in module._uninitialized().items():
        if isinstance(saved := state_dict.get(prefix + name), Tensor) and not is_lazy(saved):
            tensor.materialize(saved.shape)


def _finish(module: LazyModuleMixin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{module._get_name()} has not initialized {', '.join(module._uninitialized())}")
    for handle in ("_load_hook", "_initialize_hook"):
        vars(module).pop(handle).remove()
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become  # type: ignore[assignment]


class _LazyLayer(LazyModuleMixin):
    """It takes the arguments of the layer that it becomes, without the first: the size, which is kept as `_size`."""

    _size: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._has_size = False
        super().__init__(0, *args, **kwargs)
        for name, parameter in self._parameters.items():
            if parameter is not None:
                self._parameters[name] = UninitializedParameter(True, parameter.device, parameter.dtype)
        for name, buffer in self._buffers.items():
            if buffer is not None and buffer.ndim:
                self._buffers[name] = UninitializedBuffer(False, buffer.device, buffer.dtype)
            elif buffer is not None:
                buffer.zero_()

    def reset_parameters(self) -> None:
        if self._has_size:
            super().reset_parameters()  # type: ignore[misc]

    def _size_of(self, input: Tensor) -> int:
        return input.shape[1]

    def _shape_of(self, name: str, size: int) -> tuple[int, ...]:
        return (size,)

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        size, missing = self._size_of(input), self._uninitialized()
        setattr(self, self._size, size)
        for name, tensor in missing.items():
            tensor.materialize(self._shape_of(name, size))
        self._has_size = True
        if missing:  # Else the values were loaded.
            self.reset_parameters()


class _LazyConv(_LazyLayer):
    _size = "in_channels"

    def _size_of(self, input: Tensor) -> int:
        dims = len(self.kernel_size)
        if input.ndim not in (dims + 1, dims + 2):
            raise RuntimeError(f"{self._get_name()}: expected {dims + 1}D or {dims + 2}D input, not {input.ndim}D")
        if (size := input.shape[-dims - 1]) % self.groups:
            raise ValueError(
                f"{self._get_name()}: in_channels must be divisible by groups, not {size} and {self.groups}"
            )
        return size

    def _shape_of(self, name: str, size: int) -> tuple[int, ...]:
        return (self.out_channels,) if name == "bias" else self._weight_shape()


class _LazyNorm(_LazyLayer):
    _size = "num_features"


class LazyLinear(_LazyLayer, Linear):
    cls_to_become, _size = Linear, "in_features"

    def _size_of(self, input: Tensor) -> int:
        return input.shape[-1]

    def _shape_of(self, name: str, size: int) -> tuple[int, ...]:
        return (self.out_features,) if name == "bias" else (self.out_features, size)


class LazyBatchNorm1d(_LazyNorm, BatchNorm1d):
    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNorm, BatchNorm2d):
    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNorm, BatchNorm3d):
    cls_to_become = BatchNorm3d


class LazyConv1d(_LazyConv, Conv1d):
    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConv, ConvTranspose1d):
    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, ConvTranspose2d):
    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, ConvTranspose3d):
    cls_to_become = ConvTranspose3d


class _LazyInstanceNorm(_LazyNorm):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Unlike those of the layer that it becomes, both switches are on by default."""
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)


class LazyInstanceNorm1d(_LazyInstanceNorm, InstanceNorm1d):
    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyInstanceNorm, InstanceNorm2d):
    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyInstanceNorm, InstanceNorm3d):
    cls_to_become = InstanceNorm3d
