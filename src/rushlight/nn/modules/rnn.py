"""Long short-term memory (Hochreiter and Schmidhuber, 1997)."""

from __future__ import annotations

import math
import numbers
import warnings

from rushlight.core import devices, dtypes
from rushlight.core.checks import tensor_spec
from rushlight.nn import functional as F, init
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.ops.creation import empty
from rushlight.ops.joining import cat, stack
from rushlight.ops.recurrent import lstm_layer
from rushlight.tensor import Tensor

State = tuple[Tensor, Tensor]

_DEFAULTS = {"proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False}


class _Recurrent(Module):
    """What a layer and a single cell share."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _shapes(self, input_size: int, proj_size: int = 0) -> dict[str, tuple[int, ...]]:
        """Those of one layer's parameters, in the order in which they are initialised."""
        gates = 4 * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (gates, input_size),
            "weight_hh": (gates, proj_size or self.hidden_size),
        }
        if self.bias:
            shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)}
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

    def _initial_state(self, input: Tensor, hx: State | None, *shapes: tuple[int, ...]) -> State:
        if hx is None:
            return input.new_zeros(shapes[0]), input.new_zeros(shapes[1])
        name = self._get_name()
        if len(hx) != 2:
            raise RuntimeError(f"{name}: expected two hidden states, (h, c), but got {len(hx)}")
        for index, (given, shape) in enumerate(zip(hx, shapes, strict=True)):
            if tensor_spec(name, given).shape != shape:
                raise RuntimeError(f"{name}: Expected hidden[{index}] size {shape}, got {list(given.shape)}")
        return hx[0], hx[1]

    def extra_repr(self) -> str:
        changed = [name for name, default in _DEFAULTS.items() if getattr(self, name, default) != default]
        return ", ".join([str(self.input_size), str(self.hidden_size), *map(self._settings, changed)])


class LSTM(_Recurrent):
    """A stack of LSTM layers over a whole sequence. Returns the last layer's states, and every layer's last (h, c)."""

    def __init__(
        self,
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
        self.dropout, self.proj_size = dropout, proj_size
        self._check_settings()
        self.dropout = float(dropout)

        # For each layer and direction, the attribute that holds each argument of `lstm_layer`.
        self._weight_names: list[dict[str, str]] = []
        directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            shapes = self._shapes(len(directions) * (proj_size or hidden_size) if layer else input_size, proj_size)
            for direction in directions:
                names = {role: f"{role}_l{layer}{direction}" for role in shapes}
                for role, shape in shapes.items():
                    self.register_parameter(names[role], Parameter(empty(shape, device=device, dtype=dtype)))
                self._weight_names.append(names)
        self.reset_parameters()

    def _check_settings(self) -> None:
        for name, kind in (("input_size", int), ("hidden_size", int), ("bias", bool), ("batch_first", bool)):
            if not isinstance(value := getattr(self, name), kind):
                raise TypeError(f"LSTM: {name} should be of type {kind.__name__}, got: {type(value).__name__}")
        for name in ("input_size", "hidden_size", "num_layers"):
            if (value := getattr(self, name)) <= 0:
                raise ValueError(f"LSTM: {name} must be greater than zero, but is {value}")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"LSTM: proj_size must be at least 0 and smaller than hidden_size, {self.hidden_size}, "
                f"but is {self.proj_size}"
            )
        dropout: object = self.dropout
        if isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= float(dropout) <= 1:
            raise ValueError(f"LSTM: dropout should be a number in range [0, 1], but is {dropout!r}")
        if dropout and self.num_layers == 1:
            warnings.warn(f"LSTM: dropout={dropout} acts between layers, so it does nothing with one", stacklevel=3)

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in names.values()] for names in self._weight_names]

    def flatten_parameters(self) -> None:
        """Does nothing: the kernels take the weights wherever they lie."""

    def forward(self, input: Tensor, hx: State | None = None) -> tuple[Tensor, State]:
        self._check_input(input, 3)
        if input.dtype is not (dtype := self.all_weights[0][0].dtype):
            raise ValueError(f"LSTM: input dtype ({input.dtype}) does not match weight dtype ({dtype})")
        batched = input.ndim == 3
        x = input.transpose(0, 1) if batched and self.batch_first else input
        leading = (len(self._weight_names), *x.shape[1:-1])
        h0, c0 = self._initial_state(
            x, hx, (*leading, self.proj_size or self.hidden_size), (*leading, self.hidden_size)
        )
        if not batched:
            out, (h, c) = self._run_layers(x.unsqueeze(1), h0.unsqueeze(1), c0.unsqueeze(1))
            return out.squeeze(1), (h.squeeze(1), c.squeeze(1))
        out, state = self._run_layers(x, h0, c0)
        return out.transpose(0, 1) if self.batch_first else out, state

    def _run_layers(self, x: Tensor, h0: Tensor, c0: Tensor) -> tuple[Tensor, State]:
        finals: list[State] = []

        def run_next(sequence: Tensor) -> Tensor:
            index = len(finals)
            weights = {role: getattr(self, name) for role, name in self._weight_names[index].items()}
            out, final = lstm_layer(sequence, (h0[index], c0[index]), **weights)
            finals.append(final)
            return out

        for layer in range(self.num_layers):
            if layer:
                x = F.dropout(x, self.dropout, self.training)
            x = cat([run_next(x), run_next(x.flip(0)).flip(0)], 2) if self.bidirectional else run_next(x)
        return x, (stack([h for h, _ in finals]), stack([c for _, c in finals]))


class LSTMCell(_Recurrent):
    """One step of an LSTM. Returns the next (h, c)."""

    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: devices.device | str | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        for name, shape in self._shapes(input_size).items():
            self.register_parameter(name, Parameter(empty(shape, device=device, dtype=dtype)))
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: State | None = None) -> State:
        self._check_input(input, 2)
        for index, given in enumerate(() if hx is None else hx):
            if tensor_spec("LSTMCell", given).ndim not in (1, 2):
                raise ValueError(f"LSTMCell: Expected hx[{index}] to be 1D or 2D, got {given.ndim}D instead")
        shape = (*input.shape[:-1], self.hidden_size)
        h, c = self._initial_state(input, hx, shape, shape)
        if input.ndim == 1:
            input, h, c = input.unsqueeze(0), h.unsqueeze(0), c.unsqueeze(0)
        _, (h, c) = lstm_layer(input.unsqueeze(0), (h, c), self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        # Copies, since the backward pass reads the originals and callers reset states in place.
        return h.view(shape).clone(), c.view(shape).clone()
