"""The layers' operations that PyTorch also offers at the top level."""

from rushlight.ops.convolution import (
    conv1d as conv1d,
    conv2d as conv2d,
    conv_transpose1d as conv_transpose1d,
    conv_transpose2d as conv_transpose2d,
)
from rushlight.ops.loss import pairwise_distance as pairwise_distance
from rushlight.ops.pooling import (
    adaptive_avg_pool1d as adaptive_avg_pool1d,
    avg_pool1d as avg_pool1d,
    max_pool1d as max_pool1d,
    max_pool2d as max_pool2d,
)
from rushlight.ops.softmax import log_softmax as log_softmax, softmax as softmax
