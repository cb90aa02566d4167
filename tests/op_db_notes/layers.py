"""Activations, losses, normalisation and dropout."""

from op_db_notes import Note

_PHILOX = "dropout masks come from Philox, and so differ from PyTorch's"
_ONE_ELEMENT = Note("over one element the gradient is a rounding error times 1 / sqrt(eps)", tolerance=3)

NOTES = {
    "nn.functional.scaled_dot_product_attention": Note(
        f"{_PHILOX}; and where the softmax saturates, the gradients cancel to rounding errors on both sides",
        call=lambda torch, op, *args, **kwargs: op(*args, **kwargs | {"dropout_p": 0.0}),
        tolerance=3,
    ),
    "nn.functional.multi_head_attention_forward": Note(
        _PHILOX, call=lambda torch, op, *args, **kwargs: op(*args[:10], 0.0, *args[11:], **kwargs)
    ),
    "nn.functional.silu.complex": Note("silu takes only real numbers", absent=True),
    "native_layer_norm": _ONE_ELEMENT,
    "nn.functional.layer_norm": _ONE_ELEMENT,
    "nn.functional.ctc_loss": Note(
        "PyTorch's recursion rounds to float32 at each step, and ours does not", tolerance=5
    ),
    "nn.functional.dropout": Note(_PHILOX, unless=lambda x, p=0.5, training=True, **_: training and 0 < p < 1),
    "nn.functional.rrelu": Note(
        "a slope is drawn for every element, and not just for the negative ones",
        unless=lambda x, training=False, **_: training,
    ),
}
