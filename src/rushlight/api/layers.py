"""The layers' operations that PyTorch also offers at the top level."""

from rushlight.ops.adaptive_pooling import adaptive_avg_pool1d as adaptive_avg_pool1d
from rushlight.ops.bilinear import bilinear as bilinear
from rushlight.ops.convolution import (
    conv1d as conv1d,
    conv2d as conv2d,
    conv3d as conv3d,
    conv_transpose1d as conv_transpose1d,
    conv_transpose2d as conv_transpose2d,
    conv_transpose3d as conv_transpose3d,
    convolution as convolution,
)
from rushlight.ops.distances import (
    cosine_similarity as cosine_similarity,
    pairwise_distance as pairwise_distance,
    pdist as pdist,
)
from rushlight.ops.dropout import feature_dropout as feature_dropout
from rushlight.ops.lookup import embedding_renorm_ as embedding_renorm_
from rushlight.ops.native_layers import (
    alpha_dropout as alpha_dropout,
    batch_norm as batch_norm,
    dropout as dropout,
    dropout_ as dropout_,
    embedding as embedding,
    feature_alpha_dropout as feature_alpha_dropout,
    grid_sampler as grid_sampler,
    grid_sampler_2d as grid_sampler_2d,
    group_norm as group_norm,
    instance_norm as instance_norm,
    layer_norm as layer_norm,
    native_layer_norm as native_layer_norm,
)
from rushlight.ops.normalization import rms_norm as rms_norm
from rushlight.ops.patches import (
    channel_shuffle as channel_shuffle,
    pixel_shuffle as pixel_shuffle,
    pixel_unshuffle as pixel_unshuffle,
)
from rushlight.ops.pooling import (
    avg_pool1d as avg_pool1d,
    max_pool1d as max_pool1d,
    max_pool2d as max_pool2d,
    max_pool3d as max_pool3d,
)
from rushlight.ops.rectifiers import (
    celu as celu,
    celu_ as celu_,
    hardshrink as hardshrink,
    prelu as prelu,
    rrelu as rrelu,
    rrelu_ as rrelu_,
    selu as selu,
    selu_ as selu_,
    threshold as threshold,
    threshold_ as threshold_,
)
from rushlight.ops.softmax import log_softmax as log_softmax, softmax as softmax
