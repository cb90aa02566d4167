"""Watching a run for findings."""

from __future__ import annotations

from collections.abc import Collection
from typing import ClassVar

from rushlight.diagnose.findings.cuts import Cuts
from rushlight.diagnose.findings.cycles import Cycles
from rushlight.diagnose.findings.finding import Findings
from rushlight.diagnose.findings.idle import Idle
from rushlight.diagnose.findings.leaks import Leaks
from rushlight.diagnose.findings.numpy_writes import NumpyWrites
from rushlight.diagnose.findings.training import Training
from rushlight.diagnose.findings.typos import Typos
from rushlight.diagnose.findings.untrained import Untrained
from rushlight.diagnose.findings.views import Views
from rushlight.diagnose.inspector import Inspector, Occasion
from rushlight.diagnose.listening import Subscriptions

_DETECTORS = (Leaks, Views, Cycles, Idle, Cuts, Untrained, Typos, NumpyWrites)


class Watch:
    running: ClassVar[list[Watch]] = []

    def __init__(self, ignored: Collection[str] = ()) -> None:
        self.findings, self.inspector, self._training = Findings(ignored), Inspector(), Training()
        shared = self.findings, self.inspector, self._training
        self._detectors = [detector(*shared) for detector in _DETECTORS if detector.kind not in ignored]
        self._subscriptions = Subscriptions(self.inspector.guard)

    @property
    def has_detectors(self) -> bool:
        return bool(self._detectors)

    def start(self) -> None:
        self._subscriptions.add_member(Watch.running, self)
        for listener in (self.inspector, self._training, *self._detectors):
            listener.listen(self._subscriptions)

    def conclude(self, finished: bool) -> None:
        """Tell what only the end can show, and stop. `finished` is False if the program failed or was interrupted."""
        if not self._subscriptions:
            return
        try:
            self.inspector.inspect(Occasion.END)
            for detector in self._detectors:
                self.inspector.guard.around(detector.conclude)(finished)
        finally:
            self.stop()

    def stop(self) -> None:
        self._subscriptions.end()
