"""Counts a script's training steps, and says when enough have been seen."""

from __future__ import annotations

import itertools
import sys
import time
import weakref
from collections.abc import Callable

from rushlight.core import events
from rushlight.core.node import Pass
from rushlight.diagnose.estimate.clock import Clock
from rushlight.diagnose.estimate.results import Progress
from rushlight.memory.allocator import Allocator
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import here
from rushlight.optim.optimizer import Optimizer

_LEAST_STEPS = 3
# Unless a number of steps is asked for, the script goes on while that costs little. A short one then shows its end.
_MOST_STEPS, _MOST_KERNELS, _MOST_SECONDS = 20, 5000, 2.0

_PATIENCE = 5  # A critic may take this many steps for each of its generator's.
_PASSES_PER_STEP = 4  # For a script that takes gradients with `autograd.grad` alone, several times in a step.
_MOST_PASSES = 512  # For each step that is wanted, if there is an optimizer that does not step.


class Steps:
    """A step is an optimizer's, or a backward pass while no optimizer exists."""

    def __init__(self, wanted: int | None, clock: Clock, stop: Callable[[], None]) -> None:
        self._wanted, self._clock, self._stop = wanted or _LEAST_STEPS, clock, stop
        self._extensions = 0
        self._allowed_extensions = None if wanted is None else 0
        self._first_backward: tuple[int, float] | None = None  # The count of kernels, and the real time.
        self._optimizers: list[_Count] = []
        self._open_steps: list[BaseException | None] = []  # For each, the exception that its caller was handling.
        self._open_passes = self._passes = self._filling_passes = 0
        self._has_stored = False
        self._marks: list[tuple[float, int, int]] = []  # As each step ended: the time, the bytes in use, those spilled.

    def start(self) -> None:
        events.optimizer_made.append(self._on_optimizer)
        events.step_began.append(lambda _: self._open_steps.append(sys.exception()))
        events.step_ended.append(self._on_step)
        events.backward_began.append(self._on_backward_began)
        events.backward_ended.append(self._on_backward_ended)
        events.gradient_stored.append(self._on_gradient)

    def repeat(self, earlier: Progress) -> None:
        """Stop where that run did."""
        self._allowed_extensions = earlier.extensions

    def progress(self) -> Progress:
        steps = self._most_steps()
        times = [seconds for seconds, _, _ in self._marks]
        spilled = [size for _, _, size in self._marks]
        sizes = [size for _, size, _ in self._marks[-3:]]
        growths = [after - before for before, after in itertools.pairwise(sizes)]
        return Progress(
            steps or self._passes,
            "optimizer step" if steps else "backward pass",
            times[-1] - times[0] if len(times) > 1 else self._clock.now(),
            max(min(growths), 0) if len(growths) == 2 else 0,
            tuple(count.name for count in self._live() if not count.steps and not count.is_inner),
            self._extensions,
            (spilled[-1] - spilled[0]) // (len(spilled) - 1) if len(spilled) > 1 else self._books().spilled_bytes,
        )

    def _on_optimizer(self, optimizer: Optimizer) -> None:
        self._count_of(optimizer)

    def _count_of(self, optimizer: Optimizer) -> _Count:
        count = next((each for each in self._optimizers if each.optimizer() is optimizer), None)
        if count is None:
            self._optimizers.append(count := _Count(optimizer))
        return count

    def _live(self) -> list[_Count]:
        return [count for count in self._optimizers if count.optimizer() is not None]

    def _most_steps(self) -> int:
        return max((count.steps for count in self._optimizers), default=0)

    def _on_step(self, optimizer: Optimizer) -> None:
        if sys.exception() is not self._open_steps.pop():
            return  # It has failed.
        count, before = self._count_of(optimizer), self._most_steps()
        if self._open_steps:  # It is part of another optimizer's step, or of its subclass's.
            count.is_inner = True
            return
        count.steps += 1
        if not before:
            self._marks.clear()
        if count.steps > before:
            self._mark()
        # The second step is the first that begins with the optimizer's state in memory.
        all_seen = all(each.is_inner or each.steps >= min(self._wanted, 2) for each in self._live())
        most, total = self._most_steps(), sum(each.steps for each in self._optimizers)
        if (most >= self._wanted and all_seen) or max(most, total // len(self._live())) >= self._wanted * _PATIENCE:
            self._on_enough()

    def _on_backward_began(self, *_: object) -> None:
        self._open_passes += 1
        self._first_backward = self._first_backward or (self._clock.kernels, time.monotonic())

    def _on_gradient(self, _: object) -> None:
        self._has_stored = True

    def _on_backward_ended(self, _: Pass) -> None:
        self._open_passes -= 1
        if self._open_passes:
            return
        self._passes += 1
        self._filling_passes += self._has_stored
        if self._has_stored and not self._most_steps():
            self._mark()
        self._has_stored = False
        if self._optimizers:
            is_enough = self._passes >= self._wanted * _MOST_PASSES
        else:
            is_enough = max(self._filling_passes, self._passes // _PASSES_PER_STEP) >= self._wanted
        if is_enough:
            self._on_enough()

    def _on_enough(self) -> None:
        if self._extensions == self._allowed_extensions or (self._allowed_extensions is None and not self._is_cheap()):
            self._stop()
        self._extensions += 1

    def _is_cheap(self) -> bool:
        kernels, start = self._first_backward or (0, 0)
        is_quick = self._clock.kernels - kernels < _MOST_KERNELS and time.monotonic() - start < _MOST_SECONDS
        return is_quick and self._wanted + self._extensions < _MOST_STEPS

    def _mark(self) -> None:
        allocator = self._books()
        with keeper.lock:
            allocator.collect()
            self._marks.append((self._clock.now(), allocator.allocated, allocator.spilled_bytes))

    def _books(self) -> Allocator:
        return keeper.allocators[self._clock.device]


class _Count:
    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = weakref.ref(optimizer)
        self.name = f"the {type(optimizer).__name__} of {here()[0]}"
        self.steps = 0
        self.is_inner = False
