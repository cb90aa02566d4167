"""The CPU, behind the interface that the engine asks for."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from rushlight.backends.cpu import _runtime, limits, registry
from rushlight.backends.cpu.pages import HostPages
from rushlight.backends.cpu.shared import HostSharing
from rushlight.backends.interface import HostArrays, Launch, Layout, Pages, Viewer

MAX_THREADS = 1024


class CpuBackend(HostArrays):
    def __init__(self) -> None:
        self.pages: Pages = HostPages()
        self.sharing = HostSharing()
        self.instruction_sets = _runtime.instruction_sets()
        self.use(os.environ.get("RUSHLIGHT_ISA") or self.instruction_sets[0])
        self.set_threads(limits.default_threads())

    def use(self, instruction_set: str) -> None:
        """Resolve kernels from the library for this instruction set, or from none if it is "portable"."""
        choices = (*self.instruction_sets, "portable")
        if instruction_set not in choices:
            raise ValueError(f"RUSHLIGHT_ISA is {instruction_set!r}, but this processor offers {', '.join(choices)}")
        self.instruction_set = instruction_set
        self._library = None if instruction_set == "portable" else registry.load_library(instruction_set)

    def threads(self) -> int:
        return self._threads

    def set_threads(self, count: int) -> None:
        """No more run than there are CPUs for. The others would only take turns, and each would need scratch."""
        self._threads = min(count, MAX_THREADS)
        _runtime.set_threads(min(self._threads, limits.usable_cpus()))

    def resolve(
        self, kernel: str, operands: Sequence[object], results: Sequence[Layout], parameters: Mapping[str, Any]
    ) -> Launch:
        launch = registry.resolve(self._library, kernel, operands, results, parameters)
        if not launch.scratch or _runtime.get_threads() == 1:
            return launch
        try:
            _runtime.set_alone(True)
            alone = registry.resolve(self._library, kernel, operands, results, parameters)
        finally:
            _runtime.set_alone(False)
        return launch._replace(least_scratch=alone.scratch)

    def viewer(self, layout: Layout) -> Viewer:
        return _runtime.viewer(*layout)

    def capacity(self) -> int:
        return limits.total_memory()

    def available(self) -> int | None:
        return limits.available_memory()


cpu = CpuBackend()
