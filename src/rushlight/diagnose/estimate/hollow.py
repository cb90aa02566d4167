"""Devices whose large tensors have addresses and books, but no data.

Kernels are resolved by the real back end, so scratch and temporaries are the true ones. They run only on light data,
which keeps samplers, lengths and masks working. All other results are stand-ins.
"""

from __future__ import annotations

import contextlib
import mmap
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.backends.cpu.backend import cpu
from rushlight.backends.cuda import discovery
from rushlight.backends.cuda.emulated import EmulatedDevice
from rushlight.backends.cuda.interface import ALLOCATION_UNIT
from rushlight.backends.interface import Array, HostArrays, Launch, Layout, Pages
from rushlight.backends.meta import ImaginaryPages
from rushlight.core.plan import forget_plans
from rushlight.core.tensor import Tensor
from rushlight.diagnose.estimate.buffers import MOST_READ, Buffer, holds_guess, is_light, mark_as_guess
from rushlight.diagnose.estimate.stand_ins import ALWAYS_GUESSED, is_discrete, make_finite, stand_in_for
from rushlight.diagnose.estimate.store import HollowStore
from rushlight.memory.keeper import keeper
from rushlight.memory.spill.files import BLOCK, FileStore
from rushlight.memory.spill.pinned import PinnedStore

_PICKERS = frozenset({"gather", "index", "index_select"})  # They read no more than they write.
_CUDA_SIZE = 2**50
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # Python names it only from 3.13 on.


def is_guess(tensor: Tensor) -> bool:
    return holds_guess(tensor._storage.buffer())


def is_blank(tensor: Tensor) -> bool:
    """Whether it has not even stand-ins, and reads as zeros."""
    return _is_blank(tensor._storage.buffer(), tensor._spec.dtype.numpy)


def _is_blank(buffer: Array, dtype: np.dtype[Any]) -> bool:
    return holds_guess(buffer) and not is_light(buffer.nbytes, dtype, guessed=True)


class _UntouchedPages(ImaginaryPages):
    """The cache deals in imaginary addresses. Each buffer is a new mapping, which reads as zeros and costs nothing."""

    page_size = mmap.PAGESIZE

    def wrap(self, address: int, size: int) -> Array:
        try:
            pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANON | _MAP_NORESERVE)
        except OSError as error:
            raise MemoryError(f"the operating system refused {size} bytes of addresses") from error
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # The kernel may have no huge pages.
                pages.madvise(mmap.MADV_NOHUGEPAGE)
        return Buffer(size, np.uint8, pages)

    def small(self, size: int) -> Array:
        return Buffer(size, np.uint8)


class _Kernel:
    """Runs a real kernel, or fills its light results with stand-ins."""

    def __init__(
        self, name: str, launch: Launch, operands: Sequence[Any], results: Sequence[Layout], parameters: Any
    ) -> None:
        self._run = launch.run
        self._places = [place for place, operand in enumerate(operands) if isinstance(operand, Layout)]
        self._results = slice(len(operands), len(operands) + len(results))
        self._stand_in = stand_in_for(name, operands, parameters)
        layouts = [operands[place] for place in self._places]
        self._is_cheap = name in _PICKERS or all(layout.nbytes <= MOST_READ for layout in layouts)
        # Arithmetic on many equal stand-ins means nothing, and breeds NaNs.
        self._meaningless = [
            place
            for place in self._places
            if name in ALWAYS_GUESSED or (operands[place].numel > 1 and not is_discrete(operands[place].dtype))
        ]

    def __call__(self, *arguments: Any) -> None:
        results = arguments[self._results]
        guessed = any(holds_guess(arguments[place]) for place in self._places) or any(map(holds_guess, results))
        runs = self._is_cheap and all(is_light(each.base.nbytes, each.dtype, guessed) for each in results)
        if runs and not guessed:
            self._run(*arguments)
            return
        ran = runs and self._try_on_guesses(arguments)
        for result in results:
            mark_as_guess(result.base)
            if ran:
                make_finite(result)
            elif is_light(result.base.nbytes, result.dtype, guessed=True):
                self._stand_in(result)

    def _try_on_guesses(self, arguments: Sequence[Any]) -> bool:
        for place in self._places:
            operand = arguments[place]
            if holds_guess(operand) and (place in self._meaningless or _is_blank(operand.base, operand.dtype)):
                return False
        try:
            self._run(*arguments)
        except Exception:  # A complaint about made-up data is not the script's fault.
            return False
        return True


class _HollowBackend(HostArrays):
    def __init__(self) -> None:
        self.pages: Pages = _UntouchedPages()

    def resolve(
        self, kernel: str, operands: Sequence[object], results: Sequence[Layout], parameters: Mapping[str, Any]
    ) -> Launch:
        launch = cpu.resolve(kernel, operands, results, parameters)
        return launch._replace(run=_Kernel(kernel, launch, operands, results, parameters))

    def capacity(self) -> int:
        return cpu.capacity()

    def available(self) -> int | None:
        return None


class _HollowCudaPages(_UntouchedPages):
    small_unit = ALLOCATION_UNIT


class _HollowCuda(EmulatedDevice):
    def __init__(self) -> None:
        super().__init__(0, _CUDA_SIZE)
        self.pages, self.sharing = _HollowCudaPages(), None

    def resolve(
        self, kernel: str, operands: Sequence[object], results: Sequence[Layout], parameters: Mapping[str, Any]
    ) -> Launch:
        launch = super().resolve(kernel, operands, results, parameters)
        return launch._replace(run=_Kernel(kernel, launch, operands, results, parameters))

    def transfer(self, source: Array, target: Array) -> None:
        layout = Layout(source.shape, tuple(stride // source.itemsize for stride in source.strides), source.dtype)
        _Kernel("copy", Launch(super().transfer), [layout], [layout], {})(source, target)


def hollow_out_devices(with_cuda: bool) -> HollowStore:
    """For the rest of this process, which then has one hollow CUDA device or none, and never reaches a real one.

    Return the store of the device that is to be sized.
    """
    store, cuda = HollowStore(FileStore().seconds_per_byte, BLOCK), _HollowCuda() if with_cuda else None
    keeper.add_device("cpu", _HollowBackend(), store)
    discovery.substitute(cuda, "an estimate has it only with `--device cuda`")
    if cuda is not None:
        store = HollowStore(PinnedStore.seconds_per_byte, ALLOCATION_UNIT)
        keeper.add_device("cuda:0", cuda, store).set_limits(None, cuda.capacity())
    forget_plans()
    return store
