"""Matrix products, on cuBLAS.

It chooses its kernel by the sizes, the workspace's size and the alignment of the addresses. A replay has all three the
same, since buffers and scratch start at multiples of 256 bytes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from rushlight.backends.cuda import cublas
from rushlight.backends.cuda.arrays import DeviceArray
from rushlight.backends.cuda.registry import FLOATS, tuned
from rushlight.backends.cuda.tuned._gemm import is_addressable, plan_gemm, transposed
from rushlight.backends.cuda.tuned._staging import Scratch, dense, without_repeats
from rushlight.backends.cuda.tuned._walks import spread
from rushlight.backends.cuda.tuned.copy import plan_copy
from rushlight.backends.interface import Launch, Layout, Shape

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

# A batch that takes more calls than this, each of fewer multiplications than that, is copied so that it takes fewer.
_FEW_CALLS, _WORTH_A_CALL = 4, 1 << 27


@tuned()
def product(
    device: CudaDevice,
    left: Layout,
    right: Layout,
    addend: Layout | None,
    *,
    transpose_left: bool,
    transpose_right: bool,
    alpha: float,
    beta: float,
    out: Layout,
) -> Launch | None:
    if out.dtype.name not in FLOATS:
        return None
    a, b, c = _as_batches(left, right, out, transpose_left, transpose_right)
    handle, beta = cublas.handle_of(device), 0 if addend is None else beta
    wanted = _addressable(a), _addressable(b)
    if (gemm := plan_gemm(handle, *wanted, c, alpha, beta)) is None:
        return None
    if gemm.calls > _FEW_CALLS and c.numel * a.shape[-1] < gemm.calls * _WORTH_A_CALL:
        for copies in (dense(a), wanted[1]), (wanted[0], dense(b)), (dense(a), dense(b)):
            if (other := plan_gemm(handle, *copies, c, alpha, beta)) and other.calls < gemm.calls:
                wanted, gemm = copies, other

    scratch, multiply = Scratch(), gemm.run
    workspace_size = cublas.workspace_size(device, sum(without_repeats(each).nbytes for each in (a, b, c)))
    workspace = scratch.reserve(workspace_size)
    fetch_left, fetch_right = scratch.stage(a, wanted[0]), scratch.stage(b, wanted[1])
    start_from = plan_copy(addend, out) if addend is not None and beta else None
    may_be_out = addend == out

    def run(left: DeviceArray, right: DeviceArray, addend: DeviceArray, out: DeviceArray, spare: DeviceArray) -> None:
        if start_from and not (may_be_out and addend.address == out.address):
            start_from(addend, out)
        handle.prepare(spare.address + workspace, workspace_size)
        multiply(fetch_left(left, spare.address), fetch_right(right, spare.address), out.address)

    return Launch(run, scratch.size)


def _as_batches(
    left: Layout, right: Layout, out: Layout, transpose_left: bool, transpose_right: bool
) -> tuple[Layout, Layout, Layout]:
    """All three as matrices, in batches of one shape."""
    if right.ndim == 1:
        right, out = _with_unit_dim(right, 1), _with_unit_dim(out, out.ndim)
    elif transpose_right:
        right = transposed(right)
    if left.ndim == 1:
        left, out = _with_unit_dim(left, 0), _with_unit_dim(out, out.ndim - 1)
    elif transpose_left:
        left = transposed(left)
    return _broadcast(left, out.shape[:-2]), _broadcast(right, out.shape[:-2]), out


def _with_unit_dim(layout: Layout, dim: int) -> Layout:
    shape, strides, dtype = layout
    return Layout((*shape[:dim], 1, *shape[dim:]), (*strides[:dim], 0, *strides[dim:]), dtype)


def _broadcast(matrices: Layout, batch: Shape) -> Layout:
    shape = (*batch, *matrices.shape[-2:])
    return Layout(shape, spread(matrices, shape), matrices.dtype)


def _addressable(matrices: Layout) -> Layout:
    """These, or a copy that holds each distinct matrix once."""
    if is_addressable(matrices):
        return matrices
    distinct = (*without_repeats(matrices).shape[:-2], *matrices.shape[-2:])
    return _broadcast(dense(matrices._replace(shape=distinct)), matrices.shape[:-2])
