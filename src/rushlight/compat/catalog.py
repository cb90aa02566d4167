"""The modules of PyTorch's that only stand in: what each has, and why it has no more."""

from __future__ import annotations

import contextlib
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rushlight.compat.stand_ins import cuda_flags
from rushlight.compat.version import API_VERSION

TRACING = "tracing and TorchScript are out of scope, since programs run eagerly"
COMPILING = "compiling is out of scope, since programs run eagerly"
ONNX = "ONNX export is out of scope; save the state_dict, and export it from PyTorch"
QUANTIZATION = "quantization is out of scope"
SPARSE = "sparse tensors are out of scope"
SHARDING = "each process holds the whole model; DistributedDataParallel, ZeroRedundancyOptimizer and budgets do exist"
SHARDED_FILES = "each process holds the whole model, so one of them can save it with `torch.save`"
REMOTE_CALLS = "its processes communicate through collectives, `send` and `recv` only"
STORES = "its ranks are one MPI job of a fixed size, which needs no store and no agent"
AVERAGING = "ranks average their whole gradients, as they are or in 16 bits; `register_comm_hook` takes other ways"
OFFLOADING = "a budget spills what does not fit, and `autograd.graph.save_on_cpu` does so by hand"
DEVICES = "it runs on the CPU and on CUDA devices only"
COPIES = "`nn.parallel.scatter`, `gather` and `Tensor.to` copy between devices, with gradients"
OPERATORS = "it has neither PyTorch's registry of operators nor its C++ interface"
MATRIX_DISTRIBUTIONS = "it has distributions over numbers and vectors, and none over matrices"
DATA_PIPES = "an `IterableDataset` does what a DataPipe does"
SWAPPING = "a view knows its base as a Python object, which a swap would mislead; assign to `.data`"
PROFILING = "it has no profiler; cProfile and py-spy see its operations as Python calls"


class StandIn(NamedTuple):
    source: str | None = None  # A module in `stand_ins/`, whose `__all__` it has.
    names: Mapping[str, Any] = {}  # Or the names themselves. One that is a `property` can be read and set.
    lacks: str | None = None  # If given, any other name or submodule can be imported, and raises this when used.


def _gives(answer: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _as_given(function: Any) -> Any:
    return function


_no, _nothing, _block = _gives(False), _gives(None), _gives(contextlib.nullcontext())


def _missing_library(**flags: Any) -> StandIn:
    """The flags choose among a library's kernels. They can be set, and mean nothing without it, as in PyTorch."""
    return StandIn(names={"is_available": _no, "is_built": _no, "version": _nothing, "flags": _block, **flags})


_MISSING_DEVICE = StandIn(
    names={"is_available": _no, "is_initialized": _no, "device_count": _gives(0)}
    | dict.fromkeys(("manual_seed", "manual_seed_all", "empty_cache"), _nothing),
    lacks=DEVICES,
)
_COMPILER = StandIn("compiler", lacks=COMPILING)
_PROFILER = StandIn("profiler", lacks=PROFILING)
_SHARDED_TENSORS = StandIn("placements", lacks=SHARDING)
_SHARDING_MODULES = "_composable", "_functional_collectives", "_shard", "device_mesh", "fsdp", "pipelining"

CATALOG: dict[str, StandIn] = {
    "_C": StandIn("native"),
    "_C._nn": StandIn("native_nn"),
    "_custom_ops": StandIn(lacks=OPERATORS),
    "_dynamo": _COMPILER,
    "_dynamo.config": StandIn(names={"cache_size_limit": 8, "recompile_limit": 8, "suppress_errors": False}),
    "_dynamo.utils": StandIn(names={"is_compile_supported": _no}, lacks=COMPILING),
    "_inductor": StandIn(lacks=COMPILING),
    "ao": StandIn(lacks=QUANTIZATION),
    "autograd.profiler": _PROFILER,
    "backends.cudnn": StandIn("cudnn"),
    "backends.mkl": _missing_library(),
    "backends.mkldnn": _missing_library(enabled=True, deterministic=False),
    "backends.mps": _missing_library(),
    "backends.openmp": _missing_library(),
    "backends.opt_einsum": StandIn(names={"is_available": _gives(True), "enabled": True, "strategy": "auto"}),
    "backends.quantized": StandIn(names={"engine": "none", "supported_engines": ["none"]}),
    "classes": StandIn(lacks=OPERATORS),
    "compiler": _COMPILER,
    "cpu": StandIn(
        names={"is_available": _gives(True), "device_count": _gives(1), "current_device": _gives("cpu")}
        | dict.fromkeys(("synchronize", "set_device"), _nothing)
    ),
    **dict.fromkeys((f"distributed.{name}" for name in _SHARDING_MODULES), StandIn(lacks=SHARDING)),
    "distributed._tensor": _SHARDED_TENSORS,
    **{
        f"distributed.algorithms.{name}": StandIn(lacks=AVERAGING)
        for name in ("ddp_comm_hooks.powerSGD_hook", "ddp_comm_hooks.post_localSGD_hook", "model_averaging")
    },
    "distributed.autograd": StandIn(names={"is_available": _no}, lacks=REMOTE_CALLS),
    "distributed.checkpoint": StandIn(lacks=SHARDED_FILES),
    "distributed.elastic": StandIn(lacks=STORES),
    "distributed.launcher": StandIn(lacks=STORES),
    "distributed.rpc": StandIn(names={"is_available": _no}, lacks=REMOTE_CALLS),
    "distributed.tensor": _SHARDED_TENSORS,
    "distributed.tensor.placement_types": _SHARDED_TENSORS,
    "distributions.wishart": StandIn(lacks=MATRIX_DISTRIBUTIONS),
    "export": StandIn(lacks=TRACING),
    "fx": StandIn(names={"wrap": _as_given}, lacks=TRACING),
    "fx._symbolic_trace": StandIn(names={"is_fx_tracing": _no}, lacks=TRACING),
    "jit": StandIn("jit", lacks=TRACING),
    "jit.annotations": StandIn(
        names={name: getattr(typing, name) for name in ("Any", "Dict", "List", "Optional", "Tuple", "Union")}
        | {f"BroadcastingList{length}": list for length in range(1, 7)}
    ),
    "library": StandIn("library", lacks=OPERATORS),
    "mps": _MISSING_DEVICE,
    "nn.attention.flex_attention": StandIn(lacks=COMPILING),
    "nn.intrinsic": StandIn(lacks=QUANTIZATION),
    "nn.parallel._functions": StandIn(lacks=COPIES),
    "nn.parallel.comm": StandIn(lacks=COPIES),
    "nn.quantized": StandIn(lacks=QUANTIZATION),
    "onnx": StandIn(names={"is_in_onnx_export": _no, "register_custom_op_symbolic": _nothing}, lacks=ONNX),
    "onnx.symbolic_helper": StandIn(names={"parse_args": _gives(_as_given)}, lacks=ONNX),
    "overrides": StandIn("overrides"),
    "profiler": _PROFILER,
    "quantization": StandIn(lacks=QUANTIZATION),
    "sparse": StandIn(lacks=SPARSE),
    "types": StandIn("annotations"),
    "utils._pytree": StandIn("pytree"),
    "utils.cpp_extension": StandIn(names={"CUDA_HOME": None, "ROCM_HOME": None}, lacks=OPERATORS),
    "utils.data.datapipes": StandIn(lacks=DATA_PIPES),
    "utils.mobile_optimizer": StandIn(lacks=TRACING),
    "version": StandIn(
        names={"__version__": API_VERSION, "debug": False, "hip": None, "xpu": None}
        | {"cuda": property(lambda module: cuda_flags.version())}
    ),
    "xpu": _MISSING_DEVICE,
}

# Names that raise when used, inside Rushlight's own modules, by the module's name below the package.
ABSENT: dict[str, dict[str, str]] = {
    "": {
        **dict.fromkeys(("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"), SPARSE),
        **dict.fromkeys(("sparse_coo_tensor", "sparse_csr_tensor", "sparse_csc_tensor", "spmm", "smm"), SPARSE),
        **dict.fromkeys(("quantize_per_tensor", "quantize_per_channel", "dequantize"), QUANTIZATION),
        **dict.fromkeys(("qint8", "quint8", "qint32", "per_tensor_affine", "per_channel_affine"), QUANTIZATION),
        **dict.fromkeys(("SymInt", "SymFloat", "SymBool"), TRACING),
    },
    "cuda.nccl": dict.fromkeys(("all_reduce", "all_gather", "broadcast", "reduce", "reduce_scatter"), COPIES),
    "distributed": {
        **dict.fromkeys(("DeviceMesh", "init_device_mesh"), SHARDING),
        **dict.fromkeys(("Store", "FileStore", "HashStore", "PrefixStore", "TCPStore"), STORES),
    },
    "distributed.algorithms._checkpoint.checkpoint_wrapper": {"offload_wrapper": OFFLOADING},
    "distributed.optim": {"DistributedOptimizer": REMOTE_CALLS, "PostLocalSGDOptimizer": AVERAGING},
    "ops": dict.fromkeys(("aten", "higher_order", "prims", "profiler", "quantized", "torchvision"), OPERATORS),
    "utils": {"swap_tensors": SWAPPING},
}

ABSENT_METHODS = dict.fromkeys(("to_sparse", "to_sparse_coo", "to_sparse_csr", "sparse_mask"), SPARSE)

# Names that work, inside Rushlight's own modules.
ADDED = {
    "": StandIn("top_level"),
    "backends": StandIn(names={"fp32_precision": cuda_flags.every_precision}),
    "backends.cuda": StandIn("cuda_flags"),
    "nn.modules.module": StandIn(names={"_EXTRA_STATE_KEY_SUFFIX": "_extra_state"}),
    "ops": StandIn("extensions"),
}
