"""Layers that normalise each channel over the batch."""

from __future__ import annotations

from typing import Any, ClassVar

from rushlight.core import dtypes
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module
from rushlight.nn.modules.normalization import Device, _ScaleAndShift
from rushlight.ops.creation import empty
from rushlight.tensor import Tensor


class _NormBase(_ScaleAndShift):
    """The parameters and running statistics of batch and instance normalisation."""

    _version = 2  # The first had no `num_batches_tracked`.
    _input_dims: ClassVar[tuple[int, ...]]

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._create_parameters((num_features,), device, dtype, weight=affine, bias=affine and bias)
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, empty(num_features, device=device, dtype=dtype) if track_running_stats else None)
        count = empty((), device=device, dtype=dtypes.int64) if track_running_stats else None
        self.register_buffer("num_batches_tracked", count)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        for buffer, value in ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)):
            if self.track_running_stats and buffer is not None:
                buffer.fill_(value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._input_dims:
            expected = " or ".join(f"{ndim}D" for ndim in self._input_dims)
            raise ValueError(f"{self._get_name()}: expected {expected} input (got {input.ndim}D input)")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any, **keywords: Any
    ) -> None:
        if local_metadata.get("version", 1) < 2 and self.num_batches_tracked is not None:
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **keywords)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, {self._settings('eps', 'momentum', 'affine')}, bias={self.bias is not None}, "
            f"{self._settings('track_running_stats')}"
        )


class _BatchNorm(_NormBase):
    """Uses the batch's statistics in training, and running averages of them in evaluation.

    With `momentum=None`, all batches count equally in those averages.
    """

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        momentum, mean, variance = self.momentum or 0.0, self.running_mean, self.running_var
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and (count := self.num_batches_tracked) is not None:
            count.add_(1)
            if self.momentum is None:
                momentum = 1 / int(count)
        from_batch = self.training or (mean is None and variance is None)
        return self._normalize(input, mean, variance, from_batch, momentum)

    def _normalize(
        self, input: Tensor, mean: Tensor | None, variance: Tensor | None, from_batch: bool, momentum: float
    ) -> Tensor:
        return F.batch_norm(input, mean, variance, self.weight, self.bias, from_batch, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    _input_dims = (2, 3)


class BatchNorm2d(_BatchNorm):
    _input_dims = (4,)


class BatchNorm3d(_BatchNorm):
    _input_dims = (5,)


class SyncBatchNorm(_BatchNorm):
    """In training, uses the statistics of all the batches of `process_group`, which may differ in size or be empty."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"SyncBatchNorm: expected at least 2D input (got {input.ndim}D input)")

    def _normalize(
        self, input: Tensor, mean: Tensor | None, variance: Tensor | None, from_batch: bool, momentum: float
    ) -> Tensor:
        from rushlight import distributed as dist  # Here, since most programs that import `nn` never need it.
        from rushlight.nn.modules.sync_batchnorm import sync_batch_norm

        group = self.process_group
        if self.training and dist.is_initialized() and dist.get_world_size(group) > 1:
            return sync_batch_norm(input, mean, variance, self.weight, self.bias, float(momentum), self.eps, group)
        return super()._normalize(input, mean, variance, from_batch, momentum)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """Replace each batch normalisation in `module` with one of this class, which shares its tensors."""
        converted = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            converted = cls(module.num_features, *settings, process_group).train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(converted, name, getattr(module, name))
        for name, child in module.named_children():
            converted.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return converted
