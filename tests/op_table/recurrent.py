"""The layers of the LSTM and the GRU."""

from op_table.rows import Row, floats, raises, sample


def with_weights_in_graph(module, scale):
    """Multiply each weight by a slice of `scale`, so that the gradient of `scale` shows those of all the weights."""
    start = 0
    for name, weight in list(module.named_parameters()):
        factor = scale[start : start + weight.numel()].reshape(weight.shape)
        start += weight.numel()
        delattr(module, name)
        setattr(module, name, weight.detach() * factor)
    return module


def lstm(torch, x, state, scale, *sizes, **settings):
    return with_weights_in_graph(torch.nn.LSTM(*sizes, **settings, dtype=scale.dtype).to(scale.device), scale)(x, state)


def lstm_states_alone(torch, x, scale, *sizes):
    """No gradient reaches the cells."""
    return lstm(torch, x, None, scale, *sizes)[0].sum()


def lstm_last_cell_alone(torch, x, scale, *sizes):
    return lstm(torch, x, None, scale, *sizes)[1][1]


def lstm_cell(torch, steps, state, scale, *sizes, **settings):
    cell = with_weights_in_graph(torch.nn.LSTMCell(*sizes, **settings, dtype=scale.dtype).to(scale.device), scale)
    for x in steps:
        state = cell(x, state)
        state[0].mul_(0.5)
    return state


def gru(torch, x, state, scale, *sizes, **settings):
    return with_weights_in_graph(torch.nn.GRU(*sizes, **settings, dtype=scale.dtype).to(scale.device), scale)(x, state)


def gru_cell(torch, steps, state, scale, *sizes):
    cell = with_weights_in_graph(torch.nn.GRUCell(*sizes, dtype=scale.dtype).to(scale.device), scale)
    for x in steps:
        state = cell(x, state)
        state.mul_(0.5)
    return state


def scales(count=2000):
    return floats(count, low=0.5, high=1.5)


def states(*leading, hidden=4, state=None):
    return floats(*leading, state or hidden), floats(*leading, hidden)


ROWS = [
    Row(
        lstm,
        [
            sample(floats(1, 1, 1), None, scales(), 1, 1),
            sample(floats(5, 2, 3), states(1, 2), scales(), 3, 4),
            sample(floats(5, 3), states(2), scales(), 3, 4, num_layers=2, bias=False),
            sample(floats(2, 5, 3), states(4, 2), scales(), 3, 4, num_layers=2, batch_first=True, bidirectional=True),
            sample(floats(4, 2, 3), states(4, 2, state=2), scales(), 3, 4, 2, bidirectional=True, proj_size=2),
            sample(floats(3, 2, 3), None, scales(), 3, 4, num_layers=2, dropout=1.0),
            sample(floats(3, 104, 9), states(1, 104, hidden=75), scales(26_000), 9, 75),  # Several tasks each way.
        ],
        errors=[
            raises("2D or 3D, got 1D", sample(floats(3), None, scales(), 3, 4)),
            raises("Expected 3, got 5", sample(floats(2, 2, 5), None, scales(), 3, 4)),
            raises("sequence length", sample(floats(0, 2, 3), None, scales(), 3, 4)),
            raises("does not match", sample(floats(2, 2, 3, dtype="float64"), None, scales(), 3, 4)),
            raises(r"size \(1, 2, 4\), got \[1, 3, 4\]", sample(floats(5, 2, 3), states(1, 3), scales(), 3, 4)),
            raises(r"size \(1, 4\), got \[1, 1, 4\]", sample(floats(5, 3), states(1, 1), scales(), 3, 4)),
            raises("hidden_size must be greater", sample(floats(5, 3), None, scales(), 3, 0)),
            raises("hidden_size should be of type int", sample(floats(5, 3), None, scales(), 3, 4.0)),
            raises("proj_size must be", sample(floats(5, 3), None, scales(), 3, 4, proj_size=4)),
            raises("dropout should be", sample(floats(5, 3), None, scales(), 3, 4, dropout=2)),
        ],
    ),
    Row(lstm_states_alone, [sample(floats(4, 3, 2), scales(), 2, 17)]),
    Row(lstm_last_cell_alone, [sample(floats(4, 3, 2), scales(), 2, 17)]),
    Row(
        lstm_cell,
        [
            sample([floats(5, 3), floats(5, 3)], None, scales(), 3, 19),
            sample([floats(3)], states(), scales(), 3, 4, bias=False),
        ],
        errors=[
            raises("1D or 2D, got 3D", sample([floats(1, 1, 3)], None, scales(), 3, 4)),
            raises("1D or 2D, got 3D", sample([floats(1, 3)], states(1, 1), scales(), 3, 4)),
            raises(r"size \(1, 4\), got \[2, 4\]", sample([floats(1, 3)], states(2), scales(), 3, 4)),
        ],
    ),
    Row(
        gru,
        [
            sample(floats(1, 1, 1), None, scales(), 1, 1),
            sample(floats(4, 3), floats(2, 4), scales(), 3, 4, num_layers=2, bias=False),
            sample(floats(2, 3, 3), floats(2, 2, 4), scales(), 3, 4, batch_first=True, bidirectional=True),
            sample(floats(3, 104, 9), floats(1, 104, 75), scales(20_000), 9, 75),  # Several tasks each way.
        ],
        errors=[raises("sequence length", sample(floats(0, 2, 3), None, scales(), 3, 4))],
    ),
    Row(gru_cell, [sample([floats(5, 3), floats(5, 3)], None, scales(), 3, 19)]),
]
