"""Training in several processes, on MPI and NCCL. Neither is imported before `init_process_group`."""

import importlib as _importlib
from typing import Any as _Any

from rushlight.distributed.distributed_c10d import *  # noqa: F403
from rushlight.distributed.distributed_c10d import (
    _all_gather_base as _all_gather_base,
    _reduce_scatter_base as _reduce_scatter_base,
)

_ON_FIRST_USE = "algorithms", "nn", "optim"


def is_available() -> bool:
    """The API is always there. `is_mpi_available` says whether a group can be made."""
    return True


def __getattr__(name: str) -> _Any:
    if name == "GradBucket":
        return _importlib.import_module(f"{__name__}.algorithms.packing").GradBucket
    if name in _ON_FIRST_USE:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}: Rushlight lacks torch.distributed.{name}")
