"""Collectives that gradients flow through."""

from rushlight.distributed.nn import functional as functional
from rushlight.distributed.nn.functional import *  # noqa: F403
