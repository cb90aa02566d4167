"""Planners for csrc/kernels/convolution.cpp, depthwise.cpp and winograd.cpp."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from rushlight.backends.cpu import settings
from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.cpu.tuned._layouts import LEAST_BANDED_CHANNELS
from rushlight.backends.cpu.tuned._one_tap import plan_one_tap
from rushlight.backends.interface import Launch, Layout, Shape


class _Problem(NamedTuple):
    """A convolution from `source` to `target`, its transpose, or the gradient of its weight."""

    library: Library
    source: Layout
    weight: Layout
    target: Layout
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int
    transposed: bool = False
    for_weight: bool = False

    def plan(self) -> Launch | None:
        if self.source.dtype not in FLOATS:
            return None
        direct = self._one_tap() or self._depthwise() or self._general()
        fast = self._winograd()
        return _unless_nonfinite(fast, direct) if fast and direct else direct

    def _launch(self, family: str, *window: object) -> Launch | None:
        """Each family has three functions. The first gives no scratch for shapes that the others should not get."""
        measure, convolve, weight_gradient = (
            getattr(self.library, f"{family}_{role}") for role in ("scratch", "convolve", "weight_gradient")
        )
        shapes = self.source.shape, self.weight.shape, self.target.shape
        scratch = measure(*window, self.transposed, self.for_weight, self.source.dtype.itemsize, *shapes)
        run = partial(weight_gradient, *window) if self.for_weight else partial(convolve, *window, self.transposed)
        return Launch(run, scratch) if scratch else None

    def _general(self) -> Launch | None:
        return self._launch("general", self.stride, self.padding, self.dilation, self.groups)

    def _one_tap(self) -> Launch | None:
        suits = {*self.weight.shape[2:], *self.stride, self.groups} == {1} and not any(self.padding)
        if not suits or self.source.shape[2:] != self.target.shape[2:]:
            return None
        return plan_one_tap(self.library, self.source, self.weight, self.target, self.transposed, self.for_weight)

    def _depthwise(self) -> Launch | None:
        suits = self.source.shape[1] == self.target.shape[1] == self.groups >= LEAST_BANDED_CHANNELS
        if not suits or len(self.stride) > 2:
            return None
        return self._launch("depthwise", self.stride, self.padding, self.dilation)

    def _winograd(self) -> Launch | None:
        suits = self.weight.shape[2:][-2:] == (3, 3) and {*self.stride, *self.dilation, self.groups} == {1}
        return self._launch("winograd", self.padding) if suits and settings.winograd else None


def _unless_nonfinite(fast: Launch, direct: Launch) -> Launch:
    """`fast` returns whether its results are all finite. If they are not, only `direct` gets them right."""

    def run(*arrays: Any) -> None:
        if not fast.run(*arrays):
            direct.run(*arrays)

    return Launch(run, max(fast.scratch, direct.scratch))


@tuned()
def convolution(
    library: Library, x: Layout, weight: Layout, bias: Layout | None, *, out: Layout, **window: Any
) -> Launch | None:
    return _Problem(library, x, weight, out, **window).plan()


@tuned()
def transposed_convolution(
    library: Library, x: Layout, weight: Layout, bias: Layout | None, *, out: Layout, **window: Any
) -> Launch | None:
    return _Problem(library, x, weight, out, transposed=True, **window).plan()


@tuned()
def convolution_weight_gradient(
    library: Library, x: Layout, grad: Layout, *, out: Layout, **window: Any
) -> Launch | None:
    return _Problem(library, x, out, grad, for_weight=True, **window).plan()
