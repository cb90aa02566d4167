"""Layers, and what they are built from."""

from rushlight.nn import (
    attention as attention,
    common_types as common_types,
    functional as functional,
    init as init,
    parallel as parallel,
    utils as utils,
)
from rushlight.nn.modules import *  # noqa: F403
from rushlight.nn.parallel import DataParallel as DataParallel
from rushlight.nn.parameter import (
    Buffer as Buffer,
    Parameter as Parameter,
    UninitializedBuffer as UninitializedBuffer,
    UninitializedParameter as UninitializedParameter,
)
