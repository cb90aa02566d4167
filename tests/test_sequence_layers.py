"""Attention, Transformer and recurrent layers, and packed sequences, against PyTorch. In float64, for a tight match."""

import pytest
from both import error_of, same_on_both

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")


def outcome(module, inputs, results):
    """The results, all the gradients, and the module's description."""
    sum(result.sin().sum() for result in results if result is not None).backward()
    return results, [x.grad for x in (*inputs, *module.parameters())], module.state_dict(), repr(module)


def built(layer, *args, **kwargs):
    """Weights from one seed agree only to float32's rounding, so they are rounded further."""
    module = layer(*args, **kwargs).double()
    for parameter in module.parameters():
        parameter.data = (parameter.data * 64).round() / 64 + 1 / 128
    return module


def data(torch, *shape):
    return ((torch.rand(shape) * 64).round() / 32 - 1).double().requires_grad_()


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_first": True, "bias": False}, {"kdim": 3, "vdim": 5}, {"add_bias_kv": True, "add_zero_attn": True}],
)
@same_on_both
def test_multihead_attention(torch, options, need_weights):
    layer = built(torch.nn.MultiheadAttention, 8, 2, **options)
    inputs = [data(torch, 4, 3, 8), data(torch, 5, 3, layer.kdim), data(torch, 5, 3, layer.vdim)]
    batched = [x.transpose(0, 1).contiguous() if layer.batch_first else x for x in inputs]
    padding, hidden = torch.arange(5) >= torch.tensor([[5], [2], [3]]), torch.ones(4, 5).triu(1).bool()
    results = [
        *layer(*batched, padding, need_weights, hidden),
        *layer(*batched, None, need_weights, data(torch, 6, 4, 5), average_attn_weights=False),
        *layer(*(x[:, 1] for x in inputs), padding[1], need_weights),
    ]
    return outcome(layer, inputs, results)


@same_on_both
def test_attention_errors(torch):
    layer, x = torch.nn.MultiheadAttention(8, 2), torch.ones(4, 3, 8)
    return [
        error_of(torch.nn.MultiheadAttention, 8, 3),
        error_of(layer, x[..., :4], x, x),
        error_of(layer, x, x[0], x[0]),
        error_of(layer, x, x, x, attn_mask=torch.ones(3, 3)),
        error_of(layer, x, x, x, attn_mask=torch.ones(4, 4).long()),
        error_of(layer, x, x, x, key_padding_mask=torch.ones(4, 3)),
        error_of(layer, x, x, x, is_causal=True),
        error_of(torch.nn.TransformerEncoderLayer, 8, 2, activation="swish"),
    ]


@pytest.mark.parametrize(
    "options", [{}, {"norm_first": True, "activation": "gelu", "batch_first": True, "bias": False}]
)
@same_on_both
def test_transformer(torch, options):
    model = built(torch.nn.Transformer, 8, 2, 2, 2, 12, 0.0, **options)
    src, tgt = data(torch, 3, 3, 8), data(torch, 3, 3, 8)
    mask = model.generate_square_subsequent_mask(3, dtype=torch.float64)
    padding = torch.arange(3) >= torch.tensor([[3], [1], [2]])
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        results = [
            model(src, tgt, tgt_mask=mask, src_key_padding_mask=padding, memory_key_padding_mask=padding),
            model(src, tgt, src_mask=mask, src_is_causal=True),
        ]
    return outcome(model, [src, tgt], results)


LAYERS = [("RNN", {}), ("RNN", {"nonlinearity": "relu", "bias": False}), ("GRU", {}), ("LSTM", {})]


def flat(state):
    return list(state) if isinstance(state, tuple) else [state]


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("name, options", [*LAYERS, ("LSTM", {"proj_size": 2})])
@same_on_both
def test_recurrent_layers_on_padded_and_packed_input(torch, name, options, bidirectional):
    layer = built(getattr(torch.nn, name), 3, 4, 2, batch_first=True, bidirectional=bidirectional, **options)
    x, rnn = data(torch, 4, 6, 3), torch.nn.utils.rnn
    out, state = layer(x)
    packed, last = layer(rnn.pack_padded_sequence(x, [3, 6, 1, 3], True, enforce_sorted=False), state)
    alone, _ = layer(x[0])
    return outcome(layer, [x], [out, alone, packed.data, rnn.pad_packed_sequence(packed)[0], *flat(state), *flat(last)])


@pytest.mark.parametrize("name, options", LAYERS)
@same_on_both
def test_cells(torch, name, options):
    cell, x = built(getattr(torch.nn, f"{name}Cell"), 3, 4, **options), data(torch, 2, 3)
    return outcome(cell, [x], flat(cell(x, cell(x))) + flat(cell(x[0]))), error_of(cell, x, cell(x[:1]))


@same_on_both
def test_packing_and_padding(torch):
    rnn, sequences = torch.nn.utils.rnn, [data(torch, length, 2) for length in (2, 4, 1)]
    packed, padded = rnn.pack_sequence(sequences, enforce_sorted=False), rnn.pad_sequence(sequences)
    return [
        tuple(packed.float()),
        padded,
        rnn.pad_sequence(sequences, True, -1, "left"),
        rnn.pad_sequence([torch.arange(2), torch.arange(3)], padding_value=9.0),
        rnn.pad_packed_sequence(packed, True, 7.0, total_length=5),
        rnn.unpack_sequence(packed),
        error_of(rnn.pack_padded_sequence, padded, [2, 4, 1]),
        error_of(rnn.pack_padded_sequence, padded, [4, 2, 0]),
        error_of(rnn.pad_packed_sequence, packed, total_length=3),
        error_of(rnn.pad_sequence, []),
    ]


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM", "TransformerEncoderLayer"])
def test_layers_train_under_autocast(name):
    rushlight.manual_seed(0)
    first, layer = rushlight.nn.Linear(4, 4), getattr(rushlight.nn, name)(4, 2).eval()
    x = rushlight.randn(3, 2, 4)
    with rushlight.autocast("cpu"):
        out = flat(layer(first(x)))[0]
    out.sum().backward()
    assert (out - flat(layer(first(x)))[0]).abs().max() < 0.05
    assert all(parameter.grad.dtype is rushlight.float32 for parameter in layer.parameters())


def test_a_budget_changes_no_bit_of_a_packed_and_hooked_model():
    def gradients():
        rushlight.manual_seed(0)
        nn, lengths = rushlight.nn, [12 - index // 8 for index in range(64)]
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 256), 4)
        encoder.layers[1].register_full_backward_hook(lambda *grads: None)
        gru = nn.GRU(32, 16, 2, dropout=0.1, bidirectional=True)
        out, _ = gru(nn.utils.rnn.pack_padded_sequence(encoder(rushlight.randn(12, 64, 32)), lengths))
        nn.utils.rnn.pad_packed_sequence(out)[0].square().mean().backward()
        return [parameter.grad.tolist() for parameter in encoder.parameters()]

    expected, before = gradients(), rushlight.memory.stats()
    with rushlight.memory.budget(before.allocated + 7 * 2**20):
        assert gradients() == expected
    assert rushlight.memory.stats().recomputed_bytes > before.recomputed_bytes
