"""Recurrent layers. One product serves the inputs of all time steps, and a gated recurrence is one primitive."""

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
        _require_steps("lstm", inputs)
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
            grad_inputs, grad_h0, grad_c0 = _lstm_backward_in_steps(grad, c0, weight, cells, gates)
        else:
            grad_inputs, grad_h0, grad_c0 = apply_many(LstmBackward(), *grad[:2], c0, weight, cells, gates)
        return grad_inputs, grad_h0, grad_c0, _weight_gradient(grad_inputs, h0, out) if needs[3] else None


def _weight_gradient(grad: Tensor, h0: Tensor, out: Tensor) -> Tensor:
    """That of the recurrent weight, from that of its product with the state before each step."""
    first = grad[0].t() @ h0
    return addmm(first, grad[1:].flatten(0, 1).t(), out[:-1].flatten(0, 1)) if len(out) > 1 else first


def _steps_or_zeros(grad: Tensor | None, like: Tensor) -> tuple[Tensor, ...]:
    return (like.new_zeros(()).expand(like.shape) if grad is None else grad).unbind(0)


def _require_steps(name: str, inputs: Spec) -> None:
    if not inputs.shape[0]:
        raise RuntimeError(f"{name}: Expected sequence length to be larger than 0, but got shape {inputs.shape}")


@primitive
class LstmBackward(Op):
    results = ("grad_inputs", "grad_h0", "grad_c0")

    def infer(
        self, grad_out: Spec | None, grad_cells: Spec | None, c0: Spec, weight: Spec, cells: Spec, gates: Spec
    ) -> tuple[Spec, Spec, Spec]:
        return gates.new(), c0.with_size(1, weight.shape[1]), c0.new()


def _lstm_backward_in_steps(
    grads: _Gradients, c0: Tensor, weight: Tensor, cells: Tensor, gates: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`LstmBackward` in differentiable operations, and with a gradient for the gates."""
    grad_out, grad_cells, grad_gates = map(_steps_or_zeros, grads, (cells, cells, gates))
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


@primitive
class Gru(Op):
    """Steps through `inputs`, of shape (steps, batch, 3 * hidden). The state's shares are `linear(h, weight, bias)`.

    `gates` has the three activated gates, and then the state's share of the candidate. It is differentiable for the
    same reason as the LSTM's.
    """

    results = ("out", "gates")
    differentiable = 2

    def infer(self, inputs: Spec, h0: Spec, weight: Spec, bias: Spec | None) -> tuple[Spec, Spec]:
        require_same_dtype("gru", input=inputs, hidden=h0, weight=weight, bias=bias)
        require_floating("gru", inputs)
        _require_steps("gru", inputs)
        steps, (batch, hidden) = inputs.shape[0], h0.shape
        found = inputs.shape, weight.shape, (3 * hidden,) if bias is None else bias.shape
        if found != (wanted := ((steps, batch, 3 * hidden), (3 * hidden, hidden), (3 * hidden,))):
            raise RuntimeError(
                f"gru: for a state of shape {h0.shape}, expected projected inputs, a recurrent weight and its bias of "
                f"shapes {wanted}, but got {found}"
            )
        return inputs.new((steps, batch, hidden)), inputs.new((steps, batch, 4 * hidden))

    def flops(self, inputs: Spec, h0: Spec, weight: Spec, bias: Spec | None) -> int:
        return 2 * inputs.numel * weight.shape[1]

    def backward(
        self, grad: _Gradients, h0: Tensor, weight: Tensor, out: Tensor, gates: Tensor, needs: tuple[bool, ...]
    ) -> _Gradients:
        if is_grad_enabled() or grad[1] is not None:
            grad_inputs, grad_shares, grad_h0 = _gru_backward_in_steps(grad, h0, weight, out, gates)
        else:
            grad_inputs, grad_shares, grad_h0 = apply_many(GruBackward(), grad[0], h0, weight, out, gates)
        return grad_inputs, grad_h0, _weight_gradient(grad_shares, h0, out) if needs[2] else None, grad_shares


@primitive
class GruBackward(Op):
    results = ("grad_inputs", "grad_shares", "grad_h0")

    def infer(self, grad: Spec, h0: Spec, weight: Spec, states: Spec, gates: Spec) -> tuple[Spec, Spec, Spec]:
        sums = states.with_size(2, weight.shape[0])
        return sums, sums, h0.new()


def _gru_backward_in_steps(
    grads: _Gradients, h0: Tensor, weight: Tensor, out: Tensor, gates: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`GruBackward` in differentiable operations, and with a gradient for the gates."""
    grad_out, grad_gates = map(_steps_or_zeros, grads, (out, gates))
    states, gate_steps = (h0, *out.unbind(0)), gates.unbind(0)
    grad_h = h0.new_zeros(())
    grad_inputs, grad_shares = [], []
    for t in reversed(range(len(gate_steps))):
        reset, keep, candidate, share = gate_steps[t].chunk(4, 1)
        to_reset, to_keep, to_candidate, to_share = grad_gates[t].chunk(4, 1)
        grad_h = grad_h + grad_out[t]
        to_candidate = (to_candidate + grad_h * (1 - keep)) * (1 - candidate * candidate)
        to_reset = (to_reset + to_candidate * share) * (reset * (1 - reset))
        to_keep = (to_keep + grad_h * (states[t] - candidate)) * (keep * (1 - keep))
        grad_inputs.append(cat([to_reset, to_keep, to_candidate], 1))
        grad_shares.append(cat([to_reset, to_keep, to_share + to_candidate * reset], 1))
        grad_h = addmm(grad_h * keep, grad_shares[-1], weight)
    return stack(grad_inputs[::-1]), stack(grad_shares[::-1]), grad_h


def gru_layer(
    input: Tensor,
    state: State,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
) -> tuple[Tensor, State]:
    inputs = linear(input, weight_ih, bias_ih)
    # CUDA has no kernel for the primitive, but has one for each operation below. Under autocast, their dtypes differ.
    if input.device.type != "cuda" and inputs.dtype is weight_hh.dtype is state[0].dtype:
        out, _ = apply_many(Gru(), inputs, *state, weight_hh, bias_hh)
        return out.clone(), (out[-1],)  # Backward reads the original, and PyTorch lets its callers write to theirs.
    sizes = [2 * weight_hh.shape[1], weight_hh.shape[1]]

    def advance(step: Tensor, h: Tensor) -> Tensor:
        (gates, new), (recurrent_gates, recurrent_new) = (
            step.split(sizes, 1),
            linear(h, weight_hh, bias_hh).split(sizes, 1),
        )
        reset, keep = (gates + recurrent_gates).sigmoid().chunk(2, 1)
        candidate = new.addcmul(reset, recurrent_new).tanh()
        return candidate.addcmul(keep, h - candidate)

    return _scan(advance, inputs, *state)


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
