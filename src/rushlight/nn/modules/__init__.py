"""Layers, by family. `rushlight.nn` exports them."""

import sys
from typing import Any

from rushlight.nn.modules.attention import MultiheadAttention
from rushlight.nn.modules.container import ParameterDict
from rushlight.nn.modules.rnn import GRU, RNN, GRUCell, RNNBase, RNNCell, RNNCellBase
from rushlight.nn.modules.transformer import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)

__all__ = [
    "GRU",
    "RNN",
    "GRUCell",
    "MultiheadAttention",
    "ParameterDict",
    "RNNBase",
    "RNNCell",
    "RNNCellBase",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]


def __getattr__(name: str) -> Any:
    """In PyTorch, every layer of `nn` is here too."""
    if name[0].isupper():
        return getattr(sys.modules["rushlight.nn"], name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
