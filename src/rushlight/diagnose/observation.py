"""One run under observation, from its start to its reports."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rushlight.diagnose.ending import Ending
from rushlight.diagnose.findings.watch import Watch
from rushlight.memory.keeper import keeper


class Observation:
    def __init__(self, command: Sequence[str], reports: Sequence[str], ignored: Collection[str]) -> None:
        """`reports` are paths that `files.checked_path` has passed."""
        self._command, self._reports = list(command), reports
        self._watch = Watch(ignored)
        self.findings = self._watch.findings
        self._recorder = None
        if reports:  # Only a run with reports waits for their code.
            from rushlight.diagnose.report.recorder import Recorder

            self._recorder = Recorder(self._watch.inspector)

    def start(self) -> None:
        if self._watch.has_detectors or self._recorder is not None:
            self._watch.start()
        if self._recorder is not None:
            self._recorder.start()

    def stop(self) -> None:
        self._watch.stop()
        if self._recorder is not None:
            self._recorder.stop()

    def conclude(self, ending: Ending) -> list[str]:
        """Tell the last findings, and write the reports. Return the paths of those that could be written."""
        self._watch.conclude(finished=ending.outcome == "finished")
        if self._recorder is None:
            return []
        from rushlight.diagnose.report import assembly, files

        with keeper.lock:  # Threads of the program may still be running.
            self.stop()
            report = assembly.summary(self._recorder, self._watch.findings.told, self._command, ending)
            return files.write_all(self._reports, self._recorder, report)
