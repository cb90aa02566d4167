"""Recurrent layers: Elman's (1990), the LSTM (Hochreiter and Schmidhuber, 1997) and the GRU (Cho et al., 2014)."""

from __future__ import annotations

import functools
import math
import numbers
import warnings
from collections.abc import Callable
from typing import Any

from rushlight.core import devices, dtypes, modes
from rushlight.core.checks import tensor_spec
from rushlight.nn import functional as F, init
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils.rnn import PackedSequence as PackedSequence
from rushlight.ops.creation import empty
from rushlight.ops.joining import cat, stack
from rushlight.ops.recurrent import State, elman_layer, gru_layer, lstm_layer
from rushlight.tensor import Tensor

_Layer = Callable[..., tuple[Tensor, State]]

# For each mode, its number of gates and what runs one layer of it.
_MODES: dict[str, tuple[int, _Layer]] = {
    "LSTM": (4, lstm_layer),
    "GRU": (3, gru_layer),
    "RNN_TANH": (1, functools.partial(elman_layer, F.tanh)),
    "RNN_RELU": (1, functools.partial(elman_layer, F.relu)),
}
_DEFAULTS = {"proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False}


class _Recurrent(Module):
    """What a layer and a single cell share."""

    mode: str

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _shapes(self, gates: int, input_size: int, proj_size: int = 0) -> dict[str, tuple[int, ...]]:
        """Those of one layer's parameters, in the order in which they are initialised."""
        rows = gates * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (rows, input_size),
            "weight_hh": (rows, proj_size or self.hidden_size),
        }
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if proj_size:
            shapes["weight_hr"] = proj_size, self.hidden_size
        return shapes

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size) if self.hidden_size > 0 else 0
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _check_input(self, input: Tensor, batched_ndim: int) -> None:
        name = self._get_name()
        if tensor_spec(name, input).ndim not in (batched_ndim - 1, batched_ndim):
            raise ValueError(
                f"{name}: Expected input to be {batched_ndim - 1}D or {batched_ndim}D, got {input.ndim}D instead"
            )
        if input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{name}: input.size(-1) must be equal to input_size. Expected {self.input_size}, got {input.shape[-1]}"
            )

    def _as_state(self, hx: Any) -> State:
        if self.mode != "LSTM":
            return (hx,)
        if len(hx) != 2:
            raise RuntimeError(f"{self._get_name()}: expected two hidden states, (h, c), but got {len(hx)}")
        return tuple(hx)

    def _initial_state(self, input: Tensor, hx: Any, leading: tuple[int, ...], proj_size: int = 0) -> State:
        sizes = (proj_size or self.hidden_size, self.hidden_size) if self.mode == "LSTM" else (self.hidden_size,)
        shapes, name = [(*leading, size) for size in sizes], self._get_name()
        if hx is None:
            return tuple(map(input.new_zeros, shapes))
        state = self._as_state(hx)
        for index, (given, shape) in enumerate(zip(state, shapes, strict=True)):
            if tensor_spec(name, given).shape != shape:
                which = f"hidden[{index}]" if len(state) > 1 else "hidden"
                raise RuntimeError(f"{name}: Expected {which} size {shape}, got {list(given.shape)}")
        return state

    def extra_repr(self) -> str:
        changed = [name for name, default in _DEFAULTS.items() if getattr(self, name, default) != default]
        return ", ".join([str(self.input_size), str(self.hidden_size), *map(self._settings, changed)])


class RNNBase(_Recurrent):
    """A stack of layers over a whole sequence. Returns the last layer's states, and every layer's last state."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: devices.device | str | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.num_layers, self.batch_first, self.bidirectional = num_layers, batch_first, bidirectional
        self.mode, self.dropout, self.proj_size = mode, dropout, proj_size
        self._check_settings()
        self.dropout = float(dropout)

        self._all_weights: list[list[str]] = []  # The names of each layer's and direction's parameters.
        directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            width = len(directions) * (proj_size or hidden_size) if layer else input_size
            shapes = self._shapes(_MODES[mode][0], width, proj_size)
            for direction in directions:
                self._all_weights.append([f"{role}_l{layer}{direction}" for role in shapes])
                for name, shape in zip(self._all_weights[-1], shapes.values(), strict=True):
                    self.register_parameter(name, Parameter(empty(shape, device=device, dtype=dtype)))
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    def _check_settings(self) -> None:
        layer = self._get_name()
        if self.mode not in _MODES:
            raise ValueError(f"{layer}: Unrecognized RNN mode {self.mode!r}")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError(f"{layer}: proj_size argument is only supported for LSTM, but is {self.proj_size}")
        for name, kind in (("input_size", int), ("hidden_size", int), ("bias", bool), ("batch_first", bool)):
            if not isinstance(value := getattr(self, name), kind):
                raise TypeError(f"{layer}: {name} should be of type {kind.__name__}, got: {type(value).__name__}")
        for name in ("input_size", "hidden_size", "num_layers"):
            if (value := getattr(self, name)) <= 0:
                raise ValueError(f"{layer}: {name} must be greater than zero, but is {value}")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"{layer}: proj_size must be at least 0 and smaller than hidden_size, {self.hidden_size}, "
                f"but is {self.proj_size}"
            )
        dropout: object = self.dropout
        if isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= float(dropout) <= 1:
            raise ValueError(f"{layer}: dropout should be a number in range [0, 1], but is {dropout!r}")
        if dropout and self.num_layers == 1:
            warnings.warn(f"{layer}: dropout={dropout} acts between layers, so it does nothing with one", stacklevel=4)

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Does nothing: the kernels take the weights wherever they lie."""

    def __getstate__(self) -> dict[str, Any]:
        """PyTorch needs this list to open the pickle."""
        return vars(self) | {"_flat_weights": [self._parameters.get(name) for name in self._flat_weights_names]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"proj_size": 0} | {name: state[name] for name in state if name != "_flat_weights"})

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        out, state = self._run_packed(input, hx) if isinstance(input, PackedSequence) else self._run_padded(input, hx)
        return out, state if self.mode == "LSTM" else state[0]

    def _run_padded(self, input: Tensor, hx: Any) -> tuple[Tensor, State]:
        self._check_input(input, 3)
        batched = input.ndim == 3
        x = input.transpose(0, 1) if batched and self.batch_first else input
        state = self._initial_state(x, hx, (len(self._all_weights), *x.shape[1:-1]), self.proj_size)
        if not batched:
            (out,), state = self._run_layers([x.unsqueeze(1)], tuple(each.unsqueeze(1) for each in state))
            return out.squeeze(1), tuple(each.squeeze(1) for each in state)
        (out,), state = self._run_layers([x], state)
        return out.transpose(0, 1) if self.batch_first else out, state

    def _run_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, State]:
        if input.data.ndim != 2:
            raise RuntimeError(f"{self._get_name()}: packed input must have 2 dimensions, got {input.data.ndim}")
        self._check_input(input.data, 3)
        blocks = input._blocks()
        state = self._initial_state(input.data, hx, (len(self._all_weights), blocks[0].shape[1]), self.proj_size)
        blocks, state = self._run_layers(blocks, _reordered(state, input.sorted_indices))
        data = cat([block.flatten(0, 1) for block in blocks])
        return PackedSequence(data, *input[1:]), _reordered(state, input.unsorted_indices)

    def _run_layers(self, blocks: list[Tensor], start: State) -> tuple[list[Tensor], State]:
        """`blocks` are consecutive stretches of time, of shape (steps, batch, features), whose batches shrink."""
        dtype = getattr(self, self._all_weights[0][0]).dtype
        if blocks[0].dtype is not dtype and modes.state.autocast is None:
            raise ValueError(
                f"{self._get_name()}: input dtype ({blocks[0].dtype}) does not match weight dtype ({dtype})"
            )
        finals: list[State] = []

        def run_next(direction: Callable[..., tuple[list[Tensor], State]], blocks: list[Tensor]) -> list[Tensor]:
            index = len(finals)
            weights = {name.rpartition("_l")[0]: getattr(self, name) for name in self._all_weights[index]}
            layer = functools.partial(_MODES[self.mode][1], **weights)
            outs, final = direction(layer, blocks, tuple(each[index] for each in start))
            finals.append(final)
            return outs

        for depth in range(self.num_layers):
            if depth:
                blocks = [F.dropout(block, self.dropout, self.training) for block in blocks]
            outs = run_next(_forwards, blocks)
            if self.bidirectional:
                outs = [cat(pair, 2) for pair in zip(outs, run_next(_backwards, blocks), strict=True)]
            blocks = outs
        return blocks, tuple(map(stack, zip(*finals, strict=True)))


class LSTM(RNNBase):
    """Takes the arguments of `RNNBase` after `mode`. Its state is the pair (h, c)."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    """Takes the arguments of `RNNBase` after `mode`, but for `proj_size`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNN(RNNBase):
    """`h = nonlinearity(linear(x) + linear(h))`. The further arguments are those of `RNNBase`, from `bias` on."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(_elman_mode(nonlinearity, ValueError), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class RNNCellBase(_Recurrent):
    """One step of a recurrent layer. Returns the next state."""

    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: devices.device | str | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        for name, shape in self._shapes(num_chunks, input_size).items():
            self.register_parameter(name, Parameter(empty(shape, device=device, dtype=dtype)))
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, 2)
        name = self._get_name()
        for index, given in enumerate(() if hx is None else self._as_state(hx)):
            if tensor_spec(name, given).ndim not in (1, 2):
                raise ValueError(f"{name}: Expected hx[{index}] to be 1D or 2D, got {given.ndim}D instead")
        state = self._initial_state(input, hx, input.shape[:-1])
        shape = state[0].shape
        if input.ndim == 1:
            input, state = input.unsqueeze(0), tuple(each.unsqueeze(0) for each in state)
        _, state = _MODES[self.mode][1](
            input.unsqueeze(0), state, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        )
        # Copies, since the backward pass reads the originals and callers reset states in place.
        state = tuple(each.view(shape).clone() for each in state)
        return state if self.mode == "LSTM" else state[0]


class LSTMCell(RNNCellBase):
    mode = "LSTM"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: devices.device | str | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)


class GRUCell(RNNCellBase):
    mode = "GRU"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: devices.device | str | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)


class RNNCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: devices.device | str | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    @property
    def mode(self) -> str:  # type: ignore[override]
        return _elman_mode(self.nonlinearity, RuntimeError)

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.nonlinearity == "tanh" else f", nonlinearity={self.nonlinearity}")


def _elman_mode(nonlinearity: str, error: type[Exception]) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise error(f"Unknown nonlinearity {nonlinearity!r}. Select from 'tanh' or 'relu'")
    return f"RNN_{nonlinearity.upper()}"


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else tuple(each.index_select(1, order) for each in state)


def _forwards(layer: _Layer, blocks: list[Tensor], state: State) -> tuple[list[Tensor], State]:
    """A sequence that has ended keeps its state."""
    outs, ended = [], []
    for block in blocks:
        if (batch := block.shape[1]) < len(state[0]):
            ended.append(tuple(each[batch:] for each in state))
            state = tuple(each[:batch] for each in state)
        out, state = layer(block, state)
        outs.append(out)
    return outs, tuple(map(cat, zip(state, *reversed(ended), strict=True))) if ended else state


def _backwards(layer: _Layer, blocks: list[Tensor], start: State) -> tuple[list[Tensor], State]:
    """Each sequence joins in at its own last step."""
    outs, state = [], tuple(each[: blocks[-1].shape[1]] for each in start)
    for block in reversed(blocks):
        if (running := len(state[0])) < block.shape[1]:
            state = tuple(cat([now, first[running : block.shape[1]]]) for now, first in zip(state, start, strict=True))
        out, state = layer(block.flip(0), state)
        outs.append(out.flip(0))
    return outs[::-1], state
