"""The time that a real run would take, by a model of kernels, replays and transfers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core import plan
from rushlight.core.op import Op
from rushlight.diagnose.estimate.store import HollowStore
from rushlight.memory.keeper import keeper

# Fitted to the workloads of benchmarks/ on two cores. Eviction has a model of its own, which only has to rank.
_SECONDS_PER_CALL, _BYTES_PER_SECOND, _FLOPS_PER_SECOND = 15e-6, 15e9, 180e9
_CONVOLUTION_FLOPS_PER_SECOND = 400e9  # Winograd's algorithm leaves most of them out.
_SECONDS_PER_REPLAY = 40e-6  # Choosing a victim, and scheduling its return.
_GATHERED_BYTES_PER_SECOND = 10e9  # A full budget has only scattered pages for a replay's results.
_SECONDS_PER_TRANSFER = 60e-6
_MOVED_BYTES_PER_SECOND = 3e9  # What overlap does not hide, when the page cache has room.


class Clock:
    def __init__(self, device: str) -> None:
        self.device, self.kernels = device, 0
        self._kernel_seconds = 0.0
        self._store: HollowStore | None = None

    def start(self, store: HollowStore) -> None:
        """For the rest of this process."""
        clock, self._store = self, store

        class TimedPlan(plan.Plan):
            def __init__(self, op: Op, form: plan.Form, targets: int, specs: Sequence[Any]) -> None:
                super().__init__(op, form, targets, specs)
                run, seconds = self.run, _seconds(self, op.flops(*specs))

                def timed(*arguments: Any) -> None:
                    clock.kernels += 1
                    clock._kernel_seconds += seconds
                    run(*arguments)

                self.run = timed

        vars(plan)["Plan"] = TimedPlan
        plan.forget_plans()

    def now(self) -> float:
        books = keeper.allocators[self.device]
        upkeep = books.recomputed_operations * _SECONDS_PER_REPLAY + books.recomputed_bytes / _GATHERED_BYTES_PER_SECOND
        if (store := self._store) is not None:
            upkeep += store.transfers * _SECONDS_PER_TRANSFER + store.moved_bytes / _MOVED_BYTES_PER_SECOND
        return self._kernel_seconds + upkeep


def _seconds(kernel: plan.Plan, flops: float) -> float:
    speed = _CONVOLUTION_FLOPS_PER_SECOND if "convolution" in kernel.op.kernel else _FLOPS_PER_SECOND
    return _SECONDS_PER_CALL + kernel.traffic / _BYTES_PER_SECOND + flops / speed
