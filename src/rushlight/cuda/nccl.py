"""Whether NCCL can be used. `rushlight.distributed` is what uses it."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.backends.cuda import discovery
from rushlight.tensor import Tensor

__all__ = ["is_available", "version"]


def is_available(tensors: Sequence[Tensor] = ()) -> bool:
    """True on emulated devices too. Any `tensors` have to be contiguous, and each on a device of its own."""
    if len({tensor.device for tensor in tensors if tensor.is_cuda and tensor.is_contiguous()}) != len(tensors):
        return False
    if not discovery.count() or discovery.is_emulated():
        return bool(discovery.count())
    from rushlight.backends.cuda.nccl import library

    return library() is not None


def version() -> tuple[int, int, int]:
    """Zeros on emulated devices, where MPI stands in for it."""
    if not is_available():
        raise RuntimeError("cuda.nccl.version: there is no CUDA device, or NVIDIA's NCCL library is not installed")
    if discovery.is_emulated():
        return 0, 0, 0
    from rushlight.backends.cuda.nccl import library

    code = library().get_version()
    return code // 10000, code // 100 % 100, code % 100
