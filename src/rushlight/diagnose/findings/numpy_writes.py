"""Catches a write through NumPy to memory that a node has saved, which no version counter can see."""

from __future__ import annotations

import weakref
import zlib

import numpy as np

from rushlight.core import events, sharing
from rushlight.core.node import Node
from rushlight.core.saved import Saved
from rushlight.core.tensor import Tensor, array_over
from rushlight.diagnose.findings.detector import Detector
from rushlight.diagnose.findings.finding import NUMPY_WRITE
from rushlight.diagnose.listening import Subscriptions
from rushlight.memory.allocator import lease_of

_WHOLLY_CHECKED = 16 << 20  # Of a larger tensor, this much is checked, in evenly spread pieces.
_SMALL = 16 << 10
_ROW = 509  # Words. A prime, so that shuffling the rows of a batch moves them to other columns.


class NumpyWrites(Detector):
    kind = NUMPY_WRITE

    def listen(self, subscriptions: Subscriptions) -> None:
        subscriptions.add_unguarded(events.saved, self._saved)
        subscriptions.add_unguarded(events.exported, self._exported)

    def _saved(self, saved: Saved, tensor: Tensor) -> None:
        tensor._storage.saver = weakref.ref(saved)
        value = tensor._storage.value
        if value.exposure is not None and value.is_exposed:
            self._guard(saved)

    def _exported(self, tensor: Tensor) -> None:
        saved = tensor._storage.saver() if tensor._storage.saver else None
        if saved is not None and saved.check is None:
            self._guard(saved)

    def _guard(self, saved: Saved) -> None:
        if sharing.is_shared(saved.item._storage):
            return  # Hogwild's processes write to each other's weights on purpose.
        writes, fingerprint = saved.item._storage.writes, _fingerprint(saved.item)
        storage = id(saved.item._storage)

        def check(tensor: Tensor, node: Node) -> None:
            # As in PyTorch, a write through `.data`, or an assignment to it, may change the gradient.
            if (
                id(tensor._storage) != storage
                or tensor._storage.writes != writes
                or _fingerprint(tensor) == fingerprint
            ):
                return
            if self.findings.wants(self.kind, node.origin[0]):
                raise _error(tensor, node)

        saved.check = check


def _error(tensor: Tensor, node: Node) -> RuntimeError:
    lease = lease_of(tensor._storage.buffer())
    shared = getattr(lease, "shared", tensor._storage.value.origin)[0]
    return RuntimeError(
        "one of the variables needed for gradient computation has been modified through NumPy, which would give a "
        f"wrong gradient: the {tensor._spec.dtype} tensor of shape {tensor._spec.shape} that {node.name()} saved at "
        f"{node.origin[0]} has shared its memory with an array since {shared}, and that array was written to before "
        "backward. Write to it after backward, or share a copy: torch.tensor(array), or tensor.numpy().copy()."
    )


def _fingerprint(tensor: Tensor) -> int:
    spec = tensor._spec
    if not spec.numel:
        return 0
    buffer, itemsize = tensor._storage.buffer(), spec.dtype.itemsize
    if not spec.is_dense:  # The gaps between its elements may be written to freely.
        array = array_over(buffer, spec, tensor._offset)
        array = array[tuple(slice(None) if stride else slice(1) for stride in spec.strides)]
        rows = array[:: -(-array.nbytes // _WHOLLY_CHECKED)].view(f"V{itemsize}")
        checksum = 0
        for piece in np.nditer(rows, ["external_loop", "buffered"], buffersize=1 << 16):
            checksum = zlib.crc32(np.ascontiguousarray(piece).view(np.uint8).data, checksum)
        return checksum
    data = buffer[tensor._offset * itemsize :][: spec.numel * itemsize]
    whole = 0 if len(data) < _SMALL else len(data) - len(data) % (8 * _ROW)
    rows = data[:whole].view(np.uint64).reshape(-1, _ROW)[:: -(-len(data) // _WHOLLY_CHECKED)]
    # Summing columns runs at the speed of memory, several times that of a CRC.
    return zlib.crc32(data[whole:].data, zlib.crc32(rows.sum(axis=0).data) if whole else 0)
