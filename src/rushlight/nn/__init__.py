"""Layers, and what they are built from."""

from rushlight.nn import functional as functional
from rushlight.nn import init as init
from rushlight.nn import utils as utils
from rushlight.nn.modules.activation import GELU as GELU
from rushlight.nn.modules.activation import LeakyReLU as LeakyReLU
from rushlight.nn.modules.activation import LogSoftmax as LogSoftmax
from rushlight.nn.modules.activation import ReLU as ReLU
from rushlight.nn.modules.activation import Sigmoid as Sigmoid
from rushlight.nn.modules.activation import SiLU as SiLU
from rushlight.nn.modules.activation import Softmax as Softmax
from rushlight.nn.modules.activation import Softplus as Softplus
from rushlight.nn.modules.activation import Tanh as Tanh
from rushlight.nn.modules.container import ModuleDict as ModuleDict
from rushlight.nn.modules.container import ModuleList as ModuleList
from rushlight.nn.modules.container import ParameterList as ParameterList
from rushlight.nn.modules.container import Sequential as Sequential
from rushlight.nn.modules.flatten import Flatten as Flatten
from rushlight.nn.modules.flatten import Unflatten as Unflatten
from rushlight.nn.modules.linear import Identity as Identity
from rushlight.nn.modules.linear import Linear as Linear
from rushlight.nn.modules.module import Module as Module
from rushlight.nn.modules.sparse import Embedding as Embedding
from rushlight.nn.parameter import Parameter as Parameter
