"""Layers, and what they are built from."""

from rushlight.nn import functional as functional, init as init, utils as utils
from rushlight.nn.modules import *  # noqa: F403
from rushlight.nn.modules.activation import (
    GELU as GELU,
    LeakyReLU as LeakyReLU,
    LogSoftmax as LogSoftmax,
    ReLU as ReLU,
    Sigmoid as Sigmoid,
    SiLU as SiLU,
    Softmax as Softmax,
    Softplus as Softplus,
    Tanh as Tanh,
)
from rushlight.nn.modules.batchnorm import (
    BatchNorm1d as BatchNorm1d,
    BatchNorm2d as BatchNorm2d,
    BatchNorm3d as BatchNorm3d,
)
from rushlight.nn.modules.container import (
    ModuleDict as ModuleDict,
    ModuleList as ModuleList,
    ParameterList as ParameterList,
    Sequential as Sequential,
)
from rushlight.nn.modules.conv import (
    Conv1d as Conv1d,
    Conv2d as Conv2d,
    ConvTranspose1d as ConvTranspose1d,
    ConvTranspose2d as ConvTranspose2d,
)
from rushlight.nn.modules.dropout import Dropout as Dropout
from rushlight.nn.modules.flatten import Flatten as Flatten, Unflatten as Unflatten
from rushlight.nn.modules.linear import Identity as Identity, Linear as Linear
from rushlight.nn.modules.loss import (
    BCELoss as BCELoss,
    BCEWithLogitsLoss as BCEWithLogitsLoss,
    CrossEntropyLoss as CrossEntropyLoss,
    L1Loss as L1Loss,
    MSELoss as MSELoss,
    NLLLoss as NLLLoss,
    PairwiseDistance as PairwiseDistance,
    SmoothL1Loss as SmoothL1Loss,
    TripletMarginLoss as TripletMarginLoss,
)
from rushlight.nn.modules.module import Module as Module
from rushlight.nn.modules.normalization import GroupNorm as GroupNorm, LayerNorm as LayerNorm, RMSNorm as RMSNorm
from rushlight.nn.modules.pooling import (
    AdaptiveAvgPool1d as AdaptiveAvgPool1d,
    AdaptiveAvgPool2d as AdaptiveAvgPool2d,
    AvgPool1d as AvgPool1d,
    AvgPool2d as AvgPool2d,
    MaxPool1d as MaxPool1d,
    MaxPool2d as MaxPool2d,
)
from rushlight.nn.modules.rnn import LSTM as LSTM, LSTMCell as LSTMCell
from rushlight.nn.modules.sparse import Embedding as Embedding
from rushlight.nn.parameter import Parameter as Parameter
