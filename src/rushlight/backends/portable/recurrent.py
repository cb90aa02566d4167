"""The recurrences of an LSTM and a GRU. csrc/kernels/lstm.cpp and gru.cpp describe the arrays."""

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


@kernel(temporaries=lambda inputs, h0, weight, bias, out: _temporaries(weight, h0))
def gru(
    xp: ArrayModule, inputs: Array, h0: Array, weight: Array, bias: Array | None, *, out: tuple[Array, Array]
) -> None:
    states, gates = out
    weight = xp.ascontiguousarray(weight, working_dtype(weight.dtype))
    h, cut = h0, 2 * h0.shape[1]
    for t, given in enumerate(inputs):
        shares = h @ weight.T + (0 if bias is None else bias)
        reset, keep = xp.split(1 / (1 + xp.exp(-(shares[:, :cut] + given[:, :cut]))), 2, axis=1)
        candidate = xp.tanh(given[:, cut:] + reset * shares[:, cut:])
        gates[t] = xp.concatenate([reset, keep, candidate, shares[:, cut:]], axis=1)
        states[t] = candidate + keep * (h - candidate)
        h = states[t]


@kernel(temporaries=lambda grad, h0, weight, states, gates, out: _temporaries(weight, h0))
def gru_backward(
    xp: ArrayModule,
    grad: Array,
    h0: Array,
    weight: Array,
    states: Array,
    gates: Array,
    *,
    out: tuple[Array, Array, Array],
) -> None:
    grad_inputs, grad_shares, grad_h0 = out
    weight = xp.ascontiguousarray(weight, working_dtype(weight.dtype))
    grad_h: Any = 0
    for t in reversed(range(len(states))):
        reset, keep, candidate, share = xp.split(gates[t].astype(weight.dtype, copy=False), 4, axis=1)
        grad_h = grad_h + grad[t]
        to_candidate = grad_h * (1 - keep) * (1 - candidate * candidate)
        to_reset = to_candidate * share * (reset * (1 - reset))
        to_keep = grad_h * ((states[t - 1] if t else h0) - candidate) * (keep * (1 - keep))
        grad_inputs[t] = xp.concatenate([to_reset, to_keep, to_candidate], axis=1)
        grad_shares[t] = xp.concatenate([to_reset, to_keep, to_candidate * reset], axis=1)
        grad_h = grad_h * keep + grad_shares[t] @ weight
    grad_h0[...] = grad_h
