"""`torch.cuda`, for real and emulated devices. With none, questions get true answers, and the rest says why."""

from rushlight.backends.cuda import discovery as _discovery
from rushlight.core import dtypes as _dtypes
from rushlight.cuda import (
    amp as amp,
    memory as memory,
    nccl as nccl,
    nvtx as nvtx,
    random as random,
    streams as streams,
)
from rushlight.cuda.graphs import (
    CUDAGraph as CUDAGraph,
    MemPool as MemPool,
    graph as graph,
    is_current_stream_capturing as is_current_stream_capturing,
)
from rushlight.cuda.memory import *  # noqa: F403
from rushlight.cuda.random import *  # noqa: F403
from rushlight.cuda.random import default_generators as default_generators
from rushlight.cuda.selection import (
    Device as Device,
    current_device as current_device,
    device as device,
    device_count as device_count,
    device_of as device_of,
    get_arch_list as get_arch_list,
    get_device_capability as get_device_capability,
    get_device_name as get_device_name,
    get_device_properties as get_device_properties,
    init as init,
    is_available as is_available,
    is_bf16_supported as is_bf16_supported,
    is_initialized as is_initialized,
    is_tf32_supported as is_tf32_supported,
    set_device as set_device,
    synchronize as synchronize,
)
from rushlight.cuda.streams import *  # noqa: F403
from rushlight.memory import OutOfMemoryError as OutOfMemoryError
from rushlight.tensor.legacy import type_for as _type_for

BoolTensor = _type_for(_dtypes.bool, is_cuda=True)
ByteTensor = _type_for(_dtypes.uint8, is_cuda=True)
CharTensor = _type_for(_dtypes.int8, is_cuda=True)
ShortTensor = _type_for(_dtypes.int16, is_cuda=True)
IntTensor = _type_for(_dtypes.int32, is_cuda=True)
LongTensor = _type_for(_dtypes.int64, is_cuda=True)
HalfTensor = _type_for(_dtypes.float16, is_cuda=True)
BFloat16Tensor = _type_for(_dtypes.bfloat16, is_cuda=True)
FloatTensor = _type_for(_dtypes.float32, is_cuda=True)
DoubleTensor = _type_for(_dtypes.float64, is_cuda=True)


def ipc_collect() -> None:
    """Free the shared memory that no process holds any more."""
    for each in _discovery.opened():
        if each.sharing is not None:
            each.sharing.collect()
