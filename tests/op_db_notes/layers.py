"""Activations, losses, normalisation and dropout."""

from op_db_notes import Note

_ONE_ELEMENT = Note("over one element the gradient is a rounding error times 1 / sqrt(eps)", tolerance=3)

NOTES = {
    "native_layer_norm": _ONE_ELEMENT,
    "nn.functional.layer_norm": _ONE_ELEMENT,
    "nn.functional.ctc_loss": Note(
        "PyTorch's recursion rounds to float32 at each step, and ours does not", tolerance=5
    ),
    "nn.functional.dropout": Note(
        "masks come from Philox", unless=lambda x, p=0.5, training=True, **_: training and 0 < p < 1
    ),
    "nn.functional.rrelu": Note(
        "a slope is drawn for every element, and not just for the negative ones",
        unless=lambda x, training=False, **_: training,
    ),
}
