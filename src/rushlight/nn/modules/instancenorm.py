"""Layers that normalise each channel of each sample by itself."""

from __future__ import annotations

import warnings

from rushlight.core import dtypes
from rushlight.nn import functional as F
from rushlight.nn.modules.batchnorm import _NormBase
from rushlight.nn.modules.normalization import Device
from rushlight.tensor import Tensor


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        single = input.ndim == self._input_dims[0]
        batch = input.unsqueeze(0) if single else input
        if batch.shape[1] != self.num_features:
            problem = f"{self._get_name()}: num_features is {self.num_features}, but the input has {batch.shape[1]}"
            if self.affine:
                raise ValueError(problem)
            warnings.warn(f"{problem}. It is not used, since affine=False.", stacklevel=2)
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        from_input = self.training or not self.track_running_stats
        result = F.instance_norm(batch, *tensors, from_input, self.momentum or 0.0, self.eps)
        return result.squeeze(0) if single else result


class InstanceNorm1d(_InstanceNorm):
    _input_dims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    _input_dims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    _input_dims = (4, 5)
