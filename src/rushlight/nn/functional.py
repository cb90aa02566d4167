"""The layers' operations, as functions."""

from rushlight.ops.activation import (
    gelu as gelu,
    leaky_relu as leaky_relu,
    leaky_relu_ as leaky_relu_,
    relu as relu,
    relu_ as relu_,
    sigmoid as sigmoid,
    silu as silu,
    softplus as softplus,
    tanh as tanh,
)
from rushlight.ops.indexing import embedding as embedding, one_hot as one_hot
from rushlight.ops.rearranging import pad as pad
