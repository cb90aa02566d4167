"""One run of the script, in a process of its own, with hollow devices and no power over files."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple, NoReturn

from rushlight import memory
from rushlight.core import events
from rushlight.core.tensor import Tensor
from rushlight.diagnose.estimate import processes
from rushlight.diagnose.estimate.checkpoints import hollow_out_checkpoints
from rushlight.diagnose.estimate.clock import Clock
from rushlight.diagnose.estimate.confinement import confine
from rushlight.diagnose.estimate.dependence import Dependences
from rushlight.diagnose.estimate.hollow import hollow_out_devices
from rushlight.diagnose.estimate.loaders import do_without_workers
from rushlight.diagnose.estimate.overlay import Overlay
from rushlight.diagnose.estimate.redirection import Redirection
from rushlight.diagnose.estimate.results import CannotStart, Ending, Outcome, Progress, Trial
from rushlight.diagnose.estimate.steps import Steps
from rushlight.diagnose.estimate.store import HollowStore
from rushlight.diagnose.report.recorder import Recorder
from rushlight.memory import errors
from rushlight.memory.allocator import lease_of
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import here, is_pool_worker, is_users
from rushlight.memory.sizes import LARGEST
from rushlight.memory.spill.settings import settings
from rushlight.memory.spill.spiller import Spiller


class Setting(NamedTuple):
    start: Callable[[], None]  # Runs the script.
    steps: int | None
    device: str  # The one that is sized: "cpu" or "cuda:0".
    scratch: str  # A folder for all that the script writes.

    @property
    def stderr(self) -> str:
        return os.path.join(self.scratch, "stderr")


class Rehearsal:
    """It ends by leaving the process at once, so no `except` or `finally` of the script's can carry on."""

    def __init__(self, setting: Setting, connection: Connection) -> None:
        self._setting, self._connection = setting, connection
        self._pid = os.getpid()
        self._clock = Clock(setting.device)
        self._steps = Steps(setting.steps, self._clock, lambda: self._end(Ending.STOPPED))
        self._dependences = Dependences(lambda site: self._end(Ending.STUCK, str(site)))
        self._files = Redirection(Overlay(setting.scratch, _download_caches()))
        self._recorder: Recorder | None = None  # A trial has none.
        self._requests: Connection | None = None
        self._floor: int | None = None
        self._store: HollowStore | None = None
        self._needed = 0

    def measure(self, requests: Connection) -> NoReturn:
        """Run with room to spare. If it can, leave a process that answers `requests` for trials."""
        self._requests = requests
        self._run(Trial(LARGEST, spills=True), self._setting.stderr)

    def try_budget(self, trial: Trial, free: Progress) -> NoReturn:
        self._steps.repeat(free)
        self._run(trial, os.devnull)

    def _run(self, trial: Trial, stderr: str) -> NoReturn:
        try:
            self._prepare(trial, stderr)
            self._setting.start()
            for thread in threading.enumerate():  # Python would wait for them, and one of them may be training.
                # A pool's worker waits for work until the interpreter shuts down.
                if not thread.daemon and thread is not threading.current_thread() and not is_pool_worker(thread):
                    thread.join()
            self._end(Ending.FINISHED)
        except CannotStart as error:
            self._end(Ending.NOT_STARTED, str(error))
        except SystemExit as error:
            if not error.code:
                self._end(Ending.FINISHED)
            self._end(Ending.FAILED, f"SystemExit: {error.code}\n")
        except BaseException as error:
            self._end(Ending.FAILED, _traceback_from_script(error))
        finally:
            os._exit(1)

    def _prepare(self, trial: Trial, stderr: str) -> None:
        processes.point(1, os.devnull, os.O_WRONLY)  # What it prints is made from stand-ins.
        processes.point(2, stderr, os.O_WRONLY | os.O_CREAT)
        if self._requests is None or os.isatty(0):
            processes.point(0, os.devnull, os.O_RDONLY)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(processes.TIME_IS_UP, lambda *_: self._end(Ending.OUT_OF_TIME, str(here()[0])))
        sys.dont_write_bytecode = True
        os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=self._setting.scratch)
        confine(self._files.overlay.open_folders)
        self._files.install()

        self._store = hollow_out_devices(with_cuda=self._setting.device != "cpu")
        hollow_out_checkpoints()
        do_without_workers()
        self._clock.start(self._store)
        self._steps.start()
        self._dependences.start()
        if self._requests is None:
            self._become_trial(trial)
            return
        memory.set_budget(LARGEST, self._setting.device)  # Under any budget, recipes are recorded, as in a real run.
        self._recorder = Recorder()
        self._recorder.start()
        events.node_made.append(self._on_node)
        events.ran.append(self._on_operation)

    def _on_operation(self, operands: Sequence[object], results: Sequence[Tensor]) -> None:
        """Trials do not see those before the first node."""
        if self._floor is None:
            values = {each._storage.value for each in (*operands, *results) if isinstance(each, Tensor)}
            ours = [value for value in values if value.allocator.device == self._setting.device]
            size = sum(value.nbytes for value in ours if value.buffer is not None and lease_of(value.buffer))
            self._needed = max(self._needed, size)

    def _become_trial(self, trial: Trial) -> None:
        # The script must not be given the error: it might catch it, and go on to do less.
        errors.explainers[:], self._needed = [self._ran_out], 0
        if not trial.spills:
            self._spiller().store = None  # Unlike the setting, the script cannot undo this.
        memory.set_budget(trial.budget, self._setting.device)

    def _spiller(self) -> Spiller:
        return keeper.stewards[keeper.allocators[self._setting.device]].spiller

    def _ran_out(self, device: str, requested: int) -> NoReturn:
        allocator, spiller = keeper.allocators[self._setting.device], self._spiller()
        if device == allocator.device and spiller.is_on and spiller.fault is None:
            has_evicted_all = requested <= (allocator.limit or 0)
            self._needed = requested + (allocator.allocated if has_evicted_all else 0)
        self._end(Ending.OUT_OF_MEMORY)

    def _on_node(self, _: object) -> None:
        """Until the first node nothing can be recomputed, so trials start from here."""
        if self._floor is not None or self._requests is None or os.getpid() != self._pid:
            return
        self._floor = memory.stats(self._setting.device).peak_allocated
        with self._files.suspended():
            offsets = processes.file_offsets()
            if processes.can_be_copied() and not processes.fork():
                self._serve(self._requests, offsets)
            self._requests.close()
            self._files.overlay.start_afresh()

    def _serve(self, requests: Connection, offsets: dict[int, int]) -> None:
        """Fork a trial for each request. This returns only in those."""
        try:
            self._connection.close()
            if self._recorder is not None:
                self._recorder.stop()
            self._recorder = None
            processes.point(2, os.devnull, os.O_WRONLY)
            gc.collect()
            gc.freeze()  # Or each trial's collections would copy every page of the heap.
            while True:
                trial, free, seconds = requests.recv()
                pid, self._connection = processes.fork_runner()
                if not pid:
                    break
                requests.send(processes.wait_for(pid, self._connection, seconds, requests))
            self._pid = os.getpid()
            for descriptor, offset in offsets.items():  # Forked processes share these.
                os.lseek(descriptor, offset, os.SEEK_SET)
            self._steps.repeat(free)
            self._become_trial(trial)
        except BaseException:
            os._exit(0)

    def _end(self, ending: Ending, detail: str = "") -> NoReturn:
        try:
            if os.getpid() == self._pid:  # It is not one that the script has forked.
                try:
                    outcome = self._outcome(ending, detail)
                except Exception:
                    outcome = Outcome(Ending.FAILED, traceback.format_exc())
                self._connection.send(outcome)
        finally:
            os._exit(0)

    def _outcome(self, ending: Ending, detail: str) -> Outcome:
        if self._recorder is None:
            stored = 0 if self._store is None else self._store.peak_size
            return Outcome(ending, detail, self._steps.progress(), stored=stored, needed=self._needed)
        with contextlib.suppress(Exception):
            sys.stderr.flush()
        stats = memory.stats(self._setting.device)
        with self._files.suspended():
            unwritten = self._files.overlay.changed_paths()
        return Outcome(
            ending,
            detail,
            self._steps.progress(),
            stats.peak_allocated,
            tuple(self._recorder.peak_by_kind(self._setting.device).items()),
            stats.peak_allocated if self._floor is None else self._floor,
            tuple(self._dependences.found()),
            tuple(unwritten),
            stats.budget != LARGEST,
            settings.is_on,
            needed=self._needed,
        )


def _download_caches() -> list[str]:
    """Where libraries keep pretrained models. What they download is real, and compiled code must be able to read it."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    hugging_face = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
    folders = (
        os.environ.get("HF_HUB_CACHE") or os.path.join(hugging_face, "hub"),
        os.path.join(hugging_face, "xet"),
        os.path.join(os.environ.get("TORCH_HOME") or os.path.join(cache, "torch"), "hub"),
    )
    return [os.path.realpath(folder) for folder in folders if os.path.isdir(folder)]


def _traceback_from_script(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    start = next((place for place, frame in enumerate(report.stack) if is_users(frame.filename)), None)
    if start is not None or isinstance(error, SyntaxError):
        del report.stack[:start]
    return "".join(report.format())
