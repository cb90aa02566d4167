"""`memory.record()`: what `rushlight run --report` does, for a stretch of a program or of a notebook."""

from __future__ import annotations

import atexit
import copy
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Self

from rushlight.diagnose.ending import Ending
from rushlight.diagnose.findings.finding import kinds_named
from rushlight.diagnose.findings.idle import Idle
from rushlight.diagnose.findings.watch import Watch
from rushlight.diagnose.report import assembly, files, page
from rushlight.diagnose.report.document import Report
from rushlight.diagnose.report.recorder import Recorder
from rushlight.diagnose.source import printable
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import here, ipython_shell
from rushlight.memory.sizes import format_size

_running: list[Recording] = []  # One at most, since a device has one journal.


class Recording:
    """It holds no tensor. Once it has stopped, it shows as the report's page in a notebook."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]], ignore: str | Iterable[str]) -> None:
        self._paths = list(map(files.checked_path, paths))
        # That a tensor is never read again is known only at the program's end.
        self._watch = Watch({Idle.kind, *kinds_named([ignore] if isinstance(ignore, str) else ignore)})
        self._recorder = Recorder(self._watch.inspector)
        self._report: Report | None = None
        self._start = str(here()[0])
        _stop_running()  # Running a cell again loses the variable that could have stopped it.
        if keeper.allocators["cpu"].journal is not None:
            raise RuntimeError("memory.record: `rushlight run --report` or `rushlight estimate` is already recording")
        if Watch.running:  # `rushlight run` tells each finding.
            self._watch.findings.announce = lambda finding: None
        _running.append(self)
        self._watch.start()
        self._recorder.start()
        self._watch.inspector.inspect()  # This gives what is there already its kinds and its holders.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._conclude(Ending("finished") if error is None else Ending.by(error))

    def stop(self) -> Self:
        """Tell the last findings, and write the files that `record` was given. Calling this again does nothing."""
        self._conclude(Ending("finished"))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report. The name's ending chooses the format: .html, .json, .dot or .pickle."""
        files.write(files.checked_path(path), self._recorder, self._finished("save"))

    def summary(self) -> Report:
        """What a .json report holds."""
        return copy.deepcopy(self._finished("summary"))

    def __repr__(self) -> str:
        if self._report is None:
            return printable(f"Recording since {self._start}. Its stop() gives the report.")
        report = self._report
        counts = f"{report['operations']:,} operations, a peak of {format_size(report['peak_bytes'])}"
        return "\n".join([printable(f"{report['stretch']}: {counts}"), *map(str, self._watch.findings.told)])

    def _repr_html_(self) -> str | None:
        return None if self._report is None else page.render_framed(assembly.page(self._recorder, self._report))

    def _finished(self, method: str) -> Report:
        if self._report is None:
            raise RuntimeError(
                f"Recording.{method}: it is still recording. Call stop() first, or leave its `with` block"
            )
        return self._report

    def _conclude(self, ending: Ending) -> None:
        if self not in _running:
            return
        try:
            self._watch.conclude(finished=ending.outcome == "finished")
        finally:
            self._abandon()
        command, end = sys.argv if ipython_shell() is None else [], here()[0]
        with keeper.lock:
            self._report = assembly.summary(self._recorder, self._watch.findings.told, list(command), ending)
        self._report["stretch"] = f"From {self._start}" + (f" to {end}" if end.line and str(end) != self._start else "")
        files.write_all(self._paths, self._recorder, self._report)

    def _abandon(self) -> None:
        _running.remove(self)
        self._watch.stop()
        self._recorder.stop()


@atexit.register
def _stop_running() -> None:
    for recording in list(_running):
        recording.stop()


def _abandon_running() -> None:
    for recording in list(_running):
        recording._abandon()


os.register_at_fork(after_in_child=_abandon_running)
