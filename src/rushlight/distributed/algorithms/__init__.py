"""What is built on the collectives: uneven inputs, and hooks that change how gradients travel."""

from rushlight.distributed.algorithms import ddp_comm_hooks
from rushlight.distributed.algorithms.join import Join, Joinable, JoinHook

__all__ = ["Join", "JoinHook", "Joinable", "ddp_comm_hooks"]
