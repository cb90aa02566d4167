"""Recurrent layers. One product serves the inputs of all time steps, and the LSTM's recurrence is one primitive."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.core.checks import require_floating, require_same_dtype
from rushlight.core.dispatch import apply_many
from rushlight.core.modes import is_grad_enabled
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.joining import cat, stack
from rushlight.ops.product import addmm, linear

State = tuple[Tensor, ...]  # (h,), or an LSTM's (h, c).
_Gradients = tuple[Tensor | None, ...]


@primitive
class Lstm(Op):
    """Steps through `inputs`, of shape (steps, batch, 4 * hidden), which the gates add to `h @ weight.T`.

    The results are each step's state, cell and activated gates. The last two are differentiable so that the gradient
    rule, which reads them, is too. With a single step, `h0` may have another size than the cells, as a projected
    state has.
    """

    results = ("out", "cells", "gates")
    differentiable = 3

    def infer(self, inputs: Spec, h0: Spec, c0: Spec, weight: Spec) -> tuple[Spec, Spec, Spec]:
        require_same_dtype("lstm", input=inputs, hidden=h0, cell=c0, weight=weight)
        require_floating("lstm", inputs)
        if (inputs.ndim, weight.ndim) != (3, 2) or inputs.shape[2] != weight.shape[0] or weight.shape[0] % 4:
            raise RuntimeError(
                f"lstm: expected projected inputs of shape (steps, batch, 4 * hidden) and a recurrent weight of shape "
                f"(4 * hidden, state), but got {inputs.shape} and {weight.shape}"
            )
        (steps, batch, _), hidden = inputs.shape, weight.shape[0] // 4
        if not steps:
            raise RuntimeError(f"lstm: Expected sequence length to be larger than 0, but got shape {inputs.shape}")
        wanted = (batch, weight.shape[1]), (batch, hidden)
        if (h0.shape, c0.shape) != wanted or (steps > 1 and h0.shape != c0.shape):
            raise RuntimeError(
                f"lstm: expected a state and a cell of shapes {wanted[0]} and {wanted[1]}, the same if there are "
                f"several steps, but got {h0.shape} and {c0.shape}"
            )
        return inputs.new((steps, batch, hidden)), inputs.new((steps, batch, hidden)), inputs.new()

    def flops(self, inputs: Spec, h0: Spec, c0: Spec, weight: Spec) -> int:
        return 2 * inputs.numel * weight.shape[1]

    def backward(
        self,
        grad: _Gradients,
        h0: Tensor,
        c0: Tensor,
        weight: Tensor,
        out: Tensor,
        cells: Tensor,
        gates: Tensor,
        needs: tuple[bool, ...],
    ) -> _Gradients:
        if is_grad_enabled() or grad[2] is not None:
            grad_inputs, grad_h0, grad_c0 = _backward_in_steps(grad, c0, weight, cells, gates)
        else:
            grad_inputs, grad_h0, grad_c0 = apply_many(LstmBackward(), *grad[:2], c0, weight, cells, gates)
        grad_weight = None
        if needs[3]:
            grad_weight = grad_inputs[0].t() @ h0
            if len(out) > 1:
                grad_weight = addmm(grad_weight, grad_inputs[1:].flatten(0, 1).t(), out[:-1].flatten(0, 1))
        return grad_inputs, grad_h0, grad_c0, grad_weight


@primitive
class LstmBackward(Op):
    results = ("grad_inputs", "grad_h0", "grad_c0")

    def infer(
        self, grad_out: Spec | None, grad_cells: Spec | None, c0: Spec, weight: Spec, cells: Spec, gates: Spec
    ) -> tuple[Spec, Spec, Spec]:
        return gates.new(), c0.with_size(1, weight.shape[1]), c0.new()


def _backward_in_steps(
    grads: _Gradients, c0: Tensor, weight: Tensor, cells: Tensor, gates: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`LstmBackward` in differentiable operations, and with a gradient for the gates."""
    grad_out, grad_cells, grad_gates = (
        (like.new_zeros(()).expand(like.shape) if grad is None else grad).unbind(0)
        for grad, like in zip(grads, (cells, cells, gates), strict=True)
    )
    cell_steps, gate_steps = (c0, *cells.unbind(0)), gates.unbind(0)
    grad_h = grad_c = c0.new_zeros(())
    grad_inputs = []
    for t in reversed(range(len(gate_steps))):
        input, forget, candidate, output = gate_steps[t].chunk(4, 1)
        squashed = cell_steps[t + 1].tanh()
        grad_h = grad_h + grad_out[t]
        grad_c = grad_c + grad_cells[t] + grad_h * output * (1 - squashed * squashed)
        to_gates = cat([grad_c * candidate, grad_c * cell_steps[t], grad_c * input, grad_h * squashed], 1)
        slopes = cat([input * (1 - input), forget * (1 - forget), 1 - candidate * candidate, output * (1 - output)], 1)
        grad_inputs.append((to_gates + grad_gates[t]) * slopes)
        grad_h, grad_c = grad_inputs[-1] @ weight, grad_c * forget
    return stack(grad_inputs[::-1]), grad_h, grad_c


def lstm_layer(
    input: Tensor,
    state: State,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
    weight_hr: Tensor | None = None,
) -> tuple[Tensor, State]:
    """One layer over `input` of shape (steps, batch, features). Returns each step's state, and the last (h, c)."""
    bias = bias_hh if bias_ih is None else bias_ih if bias_hh is None else bias_ih + bias_hh
    inputs = linear(input, weight_ih, bias)
    if weight_hr is None:
        out, cells, _ = apply_many(Lstm(), inputs, *state, weight_hh)
        return out, (out[-1], cells[-1])
    states = []
    for step in inputs.split(1):
        out, cells, _ = apply_many(Lstm(), step, *state, weight_hh)
        state = linear(out.squeeze(0), weight_hr), cells.squeeze(0)
        states.append(state[0])
    return stack(states), state


def gru_layer(
    input: Tensor,
    state: State,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
) -> tuple[Tensor, State]:
    sizes = [2 * weight_hh.shape[1], weight_hh.shape[1]]

    def advance(step: Tensor, h: Tensor) -> Tensor:
        (gates, new), (recurrent_gates, recurrent_new) = (
            step.split(sizes, 1),
            linear(h, weight_hh, bias_hh).split(sizes, 1),
        )
        reset, keep = (gates + recurrent_gates).sigmoid().chunk(2, 1)
        candidate = new.addcmul(reset, recurrent_new).tanh()
        return candidate.addcmul(keep, h - candidate)

    return _scan(advance, linear(input, weight_ih, bias_ih), *state)


def elman_layer(
    activation: Callable[[Tensor], Tensor],
    input: Tensor,
    state: State,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
) -> tuple[Tensor, State]:
    return _scan(
        lambda step, h: activation(step + linear(h, weight_hh, bias_hh)), linear(input, weight_ih, bias_ih), *state
    )


def _scan(advance: Callable[[Tensor, Tensor], Tensor], inputs: Tensor, h: Tensor) -> tuple[Tensor, State]:
    if not len(inputs):
        raise RuntimeError(f"Expected sequence length to be larger than 0 in RNN, but got shape {tuple(inputs.shape)}")
    states = []
    for step in inputs.unbind(0):
        h = advance(step, h)
        states.append(h)
    return stack(states), (h,)
