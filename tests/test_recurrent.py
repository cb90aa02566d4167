"""The LSTM's layers as modules. The table of operations checks their arithmetic."""

import pytest
from both import same_on_both

import rushlight
from rushlight import nn


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bias": False, "batch_first": True},
        {"num_layers": 2, "dropout": 0.5, "bidirectional": True, "proj_size": 2},
    ],
)
@same_on_both
def test_lstm_parameters(torch, settings):
    lstm = torch.nn.LSTM(3, 5, **settings)
    return repr(lstm), dict(lstm.state_dict()), lstm.all_weights


@pytest.mark.parametrize("bias", [True, False])
@same_on_both
def test_cell_parameters(torch, bias):
    cell = torch.nn.LSTMCell(3, 5, bias)
    return repr(cell), dict(cell.state_dict()), cell.bias_ih


@same_on_both
def test_weights_too_large_to_pack_at_once(torch):
    x = torch.linspace(-1, 1, 6, dtype=torch.float64).view(3, 2, 1).requires_grad_()
    out, _ = torch.nn.LSTM(1, 530).double()(x)
    return out, torch.autograd.grad(out.sum(), x)


def test_dropout_acts_between_layers_and_only_in_training():
    lstm, x = nn.LSTM(3, 20, num_layers=2, dropout=0.5), rushlight.randn(4, 2, 3)
    (out, (h, _)), (_, (plain_h, _)) = lstm(x), lstm.eval()(x)
    assert out.ne(0).all()
    assert h[0].equal(plain_h[0]) and not h[1].equal(plain_h[1])
    assert lstm(x)[1][0].equal(plain_h)


def test_dropout_with_one_layer_warns():
    with pytest.warns(UserWarning, match="between layers"):
        nn.LSTM(3, 4, dropout=0.5)
