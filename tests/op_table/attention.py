"""Scaled dot-product attention."""

import math

from op_table.rows import Row, bools, exactly, floats, ints, raises, sample

ATTENTION = "nn.functional.scaled_dot_product_attention"
HIDDEN_ROW = [[True, False, True], [False, False, False]]


def heads(*batch, queries=5, keys=7, width=8, value_width=None, key_batch=None):
    key_batch = key_batch or batch
    return (
        floats(*batch, queries, width),
        floats(*key_batch, keys, width),
        floats(*key_batch, keys, value_width or width),
    )


def attention_on_split_heads(torch, x, count):
    q, k, v = (part.unflatten(-1, (count, -1)).transpose(1, 2) for part in x.chunk(3, -1))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def summed_attention(torch, *args):
    """Its gradient arrives with strides of zero."""
    return torch.nn.functional.scaled_dot_product_attention(*args).sum()


EMPTY = {"empty": "given an empty operand, PyTorch neither checks nor broadcasts the others"}
FUSED = EMPTY | {
    "second": "PyTorch's fused kernel has no second derivative",
    "nonfinite": "what PyTorch's fused kernel makes of NaN depends on the length of a row",
}

ROWS = [
    # With four dimensions, PyTorch has a fused kernel of its own.
    Row(
        ATTENTION,
        [
            sample(*heads(2, 3)),
            sample(*heads(2, 4, queries=590, keys=590, width=4), is_causal=True),
            sample(*heads(1, 2, queries=60, keys=300, width=20), bools(60, 300), scale=0.1),
            sample(*heads(1, 2, queries=197, keys=197, width=12), bools(1, 1, 1, 197)),
            sample(*heads(2, 3), floats(2, 1, 1, 7, grad=False)),
            sample(*heads(2, 3), floats(5, 7, grad=False), is_causal=True),
            sample(*heads(2, 6, key_batch=(2, 2), queries=50, keys=270), enable_gqa=True),
            sample(*heads(1, 1, queries=2, keys=3), exactly(HIDDEN_ROW)),
        ],
        name="attention_on_four_dimensions",
        skip=FUSED,
    ),
    Row(attention_on_split_heads, [sample(floats(2, 70, 3 * 3 * 16), 3)], skip=FUSED),
    Row(summed_attention, [sample(*heads(2, queries=50, width=20))]),
    Row(
        ATTENTION,
        [
            sample(*heads(queries=1, keys=1, width=1)),
            sample(*heads(2, queries=101, keys=531, width=19, value_width=70)),
            sample(*heads(2, 1, 3)),
            sample(*heads(2, 3, key_batch=(1, 1))),
            sample(*heads(key_batch=(3,))),
            sample(*heads(4, key_batch=(2,)), enable_gqa=True),
            sample(floats(4, 5, 8), floats(2, 7, 8), floats(1, 7, 8), enable_gqa=True),
            sample(*heads(2), bools(7)),
            sample(*heads(2), floats(5, 7)),
            sample(*heads(2), floats(2, 1, 7, dtype="float32", grad=False), scale=-0.5),
            sample(*heads(2, queries=2, keys=3), exactly(HIDDEN_ROW)),
            sample(*heads(2, queries=1, keys=300), exactly([[-math.inf] * 280 + [0.0] * 20], grad=False)),
            sample(*heads(2, queries=2, keys=3), exactly([[0.0, -1e30, 0.0], [-1e30] * 3], grad=False)),
            sample(*heads(2), dropout_p=1.0),
            sample(*(floats(2, 9, 8, dtype="float16") for _ in range(3))),
        ],
        errors=[
            raises("at least 2D", sample(floats(8), floats(7, 8), floats(7, 8))),
            raises(r"\(5, 8\), \(7, 8\) and \(6, 8\)", sample(floats(5, 8), floats(7, 8), floats(6, 8))),
            raises(r"\(5, 4\), \(7, 8\) and \(7, 8\)", sample(floats(5, 4), floats(7, 8), floats(7, 8))),
            raises("same dtype", sample(floats(5, 8), floats(7, 8), floats(7, 8, dtype="float64"))),
            raises("floating-point", sample(ints(5, 8), ints(7, 8), ints(7, 8))),
            raises("do not broadcast", sample(*heads(4, key_batch=(2,)))),
            raises("must divide", sample(*heads(4, key_batch=(3,)), enable_gqa=True)),
            raises("out of range", sample(*heads(), enable_gqa=True)),
            raises("doesn't broadcast", sample(*heads(), bools(2, 5, 7))),
            raises("attn_mask must be", sample(*heads(), ints(5, 7))),
            raises("between 0 and 1", sample(*heads(), dropout_p=1.5)),
        ],
        skip=EMPTY,
    ),
    Row(
        ATTENTION,
        [
            sample(*heads(0, 3)),
            sample(*heads(2, queries=0)),
            sample(*heads(2, keys=0)),
            sample(*heads(width=0, value_width=3)),
        ],
        name="attention_on_empty_operands",
        skip={"nonfinite": "with no keys, PyTorch multiplies the queries' sum by zero"},
    ),
    Row(
        ATTENTION,
        [sample(*heads(2, queries=queries, keys=keys), is_causal=True) for queries, keys in [(300, 40), (40, 300)]],
        name="causal_attention",
        skip={"nonfinite": "hidden keys are not read, so their NaNs do not spread as they do in PyTorch"},
    ),
    Row(
        ATTENTION,
        [
            sample(*heads(2, 3), dropout_p=0.5),
            sample(*heads(4, key_batch=(2,), queries=270, keys=301), dropout_p=0.2, is_causal=True, enable_gqa=True),
        ],
        name="attention_with_dropout",
        skip={"pytorch": "the masks differ; test_attention.py compares with the formula"},
    ),
]
