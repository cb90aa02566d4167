"""How `multiprocessing` pickles a tensor: as a handle of its memory, which is shared from then on."""

from __future__ import annotations

import multiprocessing
import threading
from multiprocessing import reduction
from typing import Any

from rushlight.backends.cpu import shared
from rushlight.core import devices, dtypes, events, sharing
from rushlight.core.spec import Spec
from rushlight.core.tensor import as_class, new_tensor
from rushlight.tensor.public import Tensor

__all__ = ["ForkingPickler", "init_reductions", "rebuild_tensor", "reduce_tensor"]

ForkingPickler = reduction.ForkingPickler


def reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    """Its gradient and its hooks stay behind."""
    if tensor.requires_grad and not tensor.is_leaf:
        raise RuntimeError(
            "Cowardly refusing to serialize non-leaf tensor which requires_grad: a graph cannot follow it to another "
            "process. Send tensor.detach()"
        )
    storage, spec = tensor._storage, tensor._spec
    if not spec.numel or not sharing.can_share(storage):
        return tensor.__reduce_ex__(None)
    sharing.share(storage, is_background=threading.current_thread().name == "QueueFeederThread")
    layout = spec.shape, spec.strides, spec.dtype, spec.device, tensor._offset
    fields = type(tensor), sharing.send(storage), *layout, tensor.requires_grad
    return rebuild_tensor, fields, tensor.__getstate__() or None


def rebuild_tensor(
    cls: type[Tensor],
    handle: sharing.Handle,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: dtypes.dtype,
    device: devices.device,
    offset: int,
    requires_grad: bool,
) -> Tensor:
    device = devices.parse(device)  # This opens it.
    tensor = new_tensor(sharing.receive(handle, device), Spec.of(shape, dtype, device, strides), offset)
    return as_class(tensor, cls).requires_grad_(requires_grad)


class _Family:
    """Each `Process` takes a copy of its parent's configuration. This entry takes the arena along."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _join_family, (reduction.DupFd(shared.family_descriptor()),)


def _join_family(descriptor: Any) -> _Family:
    shared.join_family(descriptor.detach())
    return _Family()


def _register(cls: type[Tensor]) -> None:
    """The pickler goes by exact type. A subclass that says how to pickle it keeps its way."""
    if cls.__reduce_ex__ is Tensor.__reduce_ex__:
        ForkingPickler.register(cls, reduce_tensor)
    for subclass in cls.__subclasses__():
        _register(subclass)


def init_reductions() -> None:
    """This runs once both Rushlight and `multiprocessing` have been imported."""
    _register(Tensor)
    if _register not in events.subclassed:
        events.subclassed.append(_register)
    multiprocessing.current_process()._config["rushlight"] = _Family()  # type: ignore[attr-defined]


init_reductions()
