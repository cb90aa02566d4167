"""The recurrence of an LSTM. csrc/kernels/recurrent.cpp describes the arrays."""

from __future__ import annotations

from typing import Any

from rushlight.backends.interface import Array, Layout
from rushlight.backends.portable._half import working_dtype
from rushlight.backends.portable.registry import ArrayModule, kernel


def _temporaries(weight: Layout, c0: Layout) -> int:
    """A copy of the weights, and a few of one step's gates and state."""
    return (weight.numel + 4 * c0.shape[0] * sum(weight.shape)) * working_dtype(weight.dtype).itemsize


@kernel(temporaries=lambda inputs, h0, c0, weight, out: _temporaries(weight, c0))
def lstm(
    xp: ArrayModule, inputs: Array, h0: Array, c0: Array, weight: Array, *, out: tuple[Array, Array, Array]
) -> None:
    states, cells, gates = out
    weight = xp.ascontiguousarray(weight, working_dtype(weight.dtype))
    h, c = h0, c0
    for t, given in enumerate(inputs):
        sums = h @ weight.T + given
        active = 1 / (1 + xp.exp(-sums))
        input, forget, candidate, output = xp.split(active, 4, axis=1)
        candidate[...] = xp.tanh(xp.split(sums, 4, axis=1)[2])
        gates[t], cells[t] = active, forget * c + input * candidate
        states[t] = output * xp.tanh(cells[t])
        h, c = states[t], cells[t]


@kernel(temporaries=lambda grad_out, grad_cells, c0, weight, cells, gates, out: _temporaries(weight, c0))
def lstm_backward(
    xp: ArrayModule,
    grad_out: Array | None,
    grad_cells: Array | None,
    c0: Array,
    weight: Array,
    cells: Array,
    gates: Array,
    *,
    out: tuple[Array, Array, Array],
) -> None:
    grad_inputs, grad_h0, grad_c0 = out
    weight = xp.ascontiguousarray(weight, working_dtype(weight.dtype))
    grad_h: Any = 0
    grad_c: Any = 0
    for t in reversed(range(len(cells))):
        input, forget, candidate, output = xp.split(gates[t].astype(weight.dtype, copy=False), 4, axis=1)
        squashed = xp.tanh(cells[t], dtype=weight.dtype)
        if grad_out is not None:
            grad_h = grad_h + grad_out[t]
        if grad_cells is not None:
            grad_c = grad_c + grad_cells[t]
        grad_c = grad_c + grad_h * output * (1 - squashed * squashed)
        to_input, to_forget, to_candidate, to_output = xp.split(grad_inputs[t], 4, axis=1)
        to_input[...] = grad_c * candidate * (input * (1 - input))
        to_forget[...] = grad_c * (cells[t - 1] if t else c0) * (forget * (1 - forget))
        to_candidate[...] = grad_c * input * (1 - candidate * candidate)
        to_output[...] = grad_h * squashed * (output * (1 - output))
        grad_h, grad_c = grad_inputs[t] @ weight, grad_c * forget
    grad_h0[...], grad_c0[...] = grad_h, grad_c
