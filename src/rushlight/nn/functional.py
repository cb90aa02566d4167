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
from rushlight.ops.attention import scaled_dot_product_attention as scaled_dot_product_attention
from rushlight.ops.convolution import (
    conv1d as conv1d,
    conv2d as conv2d,
    conv_transpose1d as conv_transpose1d,
    conv_transpose2d as conv_transpose2d,
)
from rushlight.ops.cross_entropy import cross_entropy as cross_entropy, nll_loss as nll_loss
from rushlight.ops.dropout import dropout as dropout
from rushlight.ops.indexing import embedding as embedding, one_hot as one_hot
from rushlight.ops.loss import (
    binary_cross_entropy as binary_cross_entropy,
    binary_cross_entropy_with_logits as binary_cross_entropy_with_logits,
    l1_loss as l1_loss,
    mse_loss as mse_loss,
    normalize as normalize,
    pairwise_distance as pairwise_distance,
    smooth_l1_loss as smooth_l1_loss,
    triplet_margin_loss as triplet_margin_loss,
)
from rushlight.ops.normalization import (
    batch_norm as batch_norm,
    group_norm as group_norm,
    layer_norm as layer_norm,
    rms_norm as rms_norm,
)
from rushlight.ops.pooling import (
    adaptive_avg_pool1d as adaptive_avg_pool1d,
    adaptive_avg_pool2d as adaptive_avg_pool2d,
    avg_pool1d as avg_pool1d,
    avg_pool2d as avg_pool2d,
    max_pool1d as max_pool1d,
    max_pool2d as max_pool2d,
)
from rushlight.ops.product import linear as linear
from rushlight.ops.rearranging import pad as pad
from rushlight.ops.softmax import functional_log_softmax, functional_softmax

log_softmax, softmax = functional_log_softmax, functional_softmax
