"""An LSTM layer: for each step, a product on cuBLAS and a kernel of kernels/recurrent.cu."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rushlight.backends.cuda import cublas
from rushlight.backends.cuda.arrays import DeviceArray
from rushlight.backends.cuda.launching import C_TYPES, Ints, Parameter, kernel
from rushlight.backends.cuda.registry import FLOATS, tuned
from rushlight.backends.cuda.tuned._gemm import addressable, plan_gemm, transposed
from rushlight.backends.cuda.tuned._lines import all_contiguous
from rushlight.backends.cuda.tuned._staging import Scratch, dense
from rushlight.backends.cuda.tuned._walks import blocks_for, widened
from rushlight.backends.interface import Launch, Layout, Shape

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

_STRIDES = Ints(2)


def _one_step(sequence: Layout) -> Layout:
    return Layout(sequence.shape[1:], sequence.strides[1:], sequence.dtype)


def _step_strides(sequence: Layout | None) -> Shape:
    return (0, 0) if sequence is None else sequence.strides[1:]


def _at(sequence: DeviceArray | None, step: int) -> int:
    return 0 if sequence is None else sequence.address + step * sequence.strides[0]


@tuned()
def lstm(
    device: CudaDevice, inputs: Layout, h0: Layout, c0: Layout, weight: Layout, *, out: tuple[Layout, ...]
) -> Launch | None:
    t, w, (steps, batch, hidden) = inputs.dtype, widened(inputs.dtype), out[0].shape
    if t.name not in FLOATS or not all_contiguous(*out):
        return None
    handle, state, matrix = cublas.handle_of(device), dense(h0), addressable(weight)
    products = _one_step(out[2])._replace(dtype=w)
    gemm = plan_gemm(handle, state, transposed(matrix), products)
    if gemm is None:
        return None
    scratch, workspace_size = Scratch(), cublas.workspace_size(device, state.nbytes + matrix.nbytes + products.nbytes)
    to_workspace, to_products = scratch.reserve(workspace_size), scratch.reserve(products.nbytes)
    fetch_state, fetch_weight = scratch.stage(h0, state), scratch.stage(weight, matrix)
    update = kernel(
        "recurrent.cu", f"recurrent::lstm_step<{C_TYPES[t.name]}>", int, int, *[_STRIDES] * 2, t, t, w, t, t, t
    )
    head, first_strides = (blocks_for(batch * hidden), batch, hidden, _step_strides(inputs)), c0.strides

    def run(inputs: Any, h0: Any, c0: Any, weight: Any, states: Any, cells: Any, gates: Any, spare: Any) -> None:
        h, matrix = fetch_state(h0, spare.address), fetch_weight(weight, spare.address)
        c, c_strides, products = c0.address, first_strides, spare.address + to_products
        handle.prepare(spare.address + to_workspace, workspace_size)
        for step in range(steps):
            gemm.run(h, matrix, products)
            h, next_c = _at(states, step), _at(cells, step)
            update(*head, c_strides, _at(inputs, step), c, products, h, next_c, _at(gates, step))
            c, c_strides = next_c, (hidden, 1)

    return Launch(run, scratch.size)


@tuned()
def lstm_backward(
    device: CudaDevice,
    grad_out: Layout | None,
    grad_cells: Layout | None,
    c0: Layout,
    weight: Layout,
    cells: Layout,
    gates: Layout,
    *,
    out: tuple[Layout, ...],
) -> Launch | None:
    t, w, (steps, batch, hidden) = gates.dtype, widened(gates.dtype), cells.shape
    if t.name not in FLOATS or not all_contiguous(cells, gates, *out):
        return None
    handle, matrix, to_gates = cublas.handle_of(device), addressable(weight), _one_step(out[0])
    gemm = plan_gemm(handle, to_gates, matrix, out[1])
    if gemm is None:
        return None
    scratch, workspace_size = Scratch(), cublas.workspace_size(device, to_gates.nbytes + matrix.nbytes + out[1].nbytes)
    to_workspace, to_carried = scratch.reserve(workspace_size), scratch.reserve(batch * hidden * w.itemsize)
    fetch_weight = scratch.stage(weight, matrix)
    parameters: tuple[Parameter, ...] = int, int, *[_STRIDES] * 3, int, *[t] * 6, w, t, t
    update = kernel("recurrent.cu", f"recurrent::lstm_step_backward<{C_TYPES[t.name]}>", *parameters)
    head = blocks_for(batch * hidden), batch, hidden, _step_strides(grad_out), _step_strides(grad_cells)
    first_strides = c0.strides

    def run(grad_out: Any, grad_cells: Any, c0: Any, weight: Any, cells: Any, gates: Any, *rest: Any) -> None:
        grad_inputs, grad_h0, grad_c0, spare = rest
        matrix = fetch_weight(weight, spare.address)
        handle.prepare(spare.address + to_workspace, workspace_size)
        for step in reversed(range(steps)):
            last, last_strides = (_at(cells, step - 1), (hidden, 1)) if step else (c0, first_strides)
            given = _at(grad_out, step), _at(grad_cells, step), last, _at(cells, step), _at(gates, step)
            carried = grad_h0, spare.address + to_carried  # With several steps, every state has the shape of the first.
            update(*head, last_strides, step < steps - 1, *given, *carried, _at(grad_inputs, step), grad_c0)
            gemm.run(_at(grad_inputs, step), matrix, grad_h0.address)

    return Launch(run, scratch.size)
