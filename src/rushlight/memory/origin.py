"""Provenance: the user's line behind each value and node, and the module that was running."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import weakref
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias

_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep
_BUNDLED_SCRIPTS = os.path.join(_PACKAGE, "cli", "scripts", "")  # Users' kind of programs, such as the demo's.
# Rushlight, the standard library, and the commands that pip puts beside the interpreter.
_INSTALLED = (_PACKAGE, *(os.path.realpath(os.path.dirname(file)) + os.sep for file in (os.__file__, sys.executable)))
_CELL = "Cell "
_MAX_CODES = 50_000  # A program that compiles code without end must not leak it here.


class Site(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return place(source_name(self.file), self.line) if self.line else "a line outside the program"


NOWHERE = Site("", 0)


class Turn:
    """One call of a module from outside any other: a forward pass."""

    __slots__ = ("site",)

    def __init__(self, site: Site) -> None:
        self.site = site


Call: TypeAlias = "tuple[weakref.ref[Any], Turn]"  # The innermost module that is running, and the pass that it is in.
Origin: TypeAlias = "tuple[Site, Call | None]"  # A plain tuple, since each operation makes one.

UNKNOWN: Origin = (NOWHERE, None)
SPILLED: Origin = (Site("<spilled>", 0), None)  # Of host memory that holds what a CUDA device has spilled.


class _Running(threading.local):
    call: Call | None = None
    # Set while the engine runs a node. That spares a search through its frames for the line that called `backward`.
    fixed: Origin | None = None
    home = NOWHERE  # The line that this thread works for, when none of the user's is on its own stack.


running = _Running()

# By the id of a code object, since hashing one is slow: its sites by instruction, or None if it is not the user's.
_sites: dict[int, dict[int, Site] | None] = {}
_codes: list[CodeType] = []  # Held so that no other takes their ids.
_claimed: list[str] = [_BUNDLED_SCRIPTS]


def here(own_frames: int = 1) -> Origin:
    """The origin of what is being made now. Frames that the caller knows to be Rushlight's cost nothing to pass."""
    fixed = running.fixed
    if fixed is not None:
        return fixed
    frame: FrameType | None = sys._getframe(own_frames)
    while frame is not None:
        try:
            sites = _sites[id(frame.f_code)]
        except KeyError:
            sites = _classify(frame.f_code)
        if sites is not None:
            try:
                return sites[frame.f_lasti], running.call
            except KeyError:  # Finding the line of an instruction scans the whole function.
                site = sites[frame.f_lasti] = Site(frame.f_code.co_filename, frame.f_lineno or 0)
                return site, running.call
        frame = frame.f_back
    if running.home is NOWHERE and is_pool_worker(threading.current_thread()):
        return _main_threads_site(), running.call
    return running.home, running.call


def is_pool_worker(thread: threading.Thread) -> bool:
    """Whether it is one of `concurrent.futures`."""
    return thread.name.startswith("ThreadPoolExecutor") or type(thread).__module__.startswith("concurrent.")


def _main_threads_site() -> Site:
    """A library's pool works for the line that waits for it, as when transformers loads weights."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return NOWHERE if frame is None else Site(frame.f_code.co_filename, frame.f_lineno or 0)


def _classify(code: CodeType) -> dict[int, Site] | None:
    if len(_codes) >= _MAX_CODES:
        _forget_codes()
    _codes.append(code)
    sites = _sites[id(code)] = {} if is_users(code.co_filename) else None
    return sites


def _forget_codes() -> None:
    _sites.clear()
    _codes.clear()


@functools.lru_cache(maxsize=1 << 14)
def is_users(file: str) -> bool:
    """Whether code from `file` is the user's: not Rushlight's, Python's or an installed library's."""
    if file.startswith("<"):  # `python -c`, a prompt or a notebook. Libraries generate code under other such names.
        typed = ("<stdin", "<console>", "<ipython-input", "<python-input")
        return file.startswith(typed) or (file == "<string>" and sys.argv[:1] == ["-c"])
    path = _real(file)
    if path.startswith(tuple(_claimed)):
        return True
    if path.startswith(_INSTALLED) or {"site-packages", "dist-packages"}.intersection(path.split(os.sep)):
        return False
    folders = [os.path.join(_real(folder), "") for folder in sys.path if isinstance(folder, str)]
    inside = [folder for folder in folders if path.startswith(folder)]
    return not any(path[len(folder) :].partition(os.sep)[0] in _installed_in(folder) for folder in inside)


def is_rushlights(module: object) -> bool:
    return type(module) is str and module.partition(".")[0] == "rushlight"


def _real(path: str) -> str:
    try:
        return os.path.realpath(path)
    except OSError:  # It is relative, and the working directory has been deleted.
        return path


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    """The top-level names that `pip install --target` has put there."""
    names: set[str] = set()
    with contextlib.suppress(OSError):
        for entry in os.listdir(folder):
            if entry.endswith(".dist-info"):
                with open(os.path.join(folder, entry, "RECORD"), encoding="utf-8", errors="replace") as record:
                    names.update(line.partition(",")[0].partition("/")[0] for line in record)
    return frozenset(names)


def claim(path: str) -> None:
    """Count a file, or a folder that ends in a separator, as the user's wherever it is installed."""
    _claimed.append(os.path.realpath(path) + (os.sep if path.endswith(os.sep) else ""))
    is_users.cache_clear()
    _forget_codes()


def ipython_shell() -> Any:
    """The one that runs this process's cells, or None. Asking imports nothing."""
    module = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(module, "InteractiveShell", None), "_instance", None)


def cell_name(file: str) -> str | None:
    """Such as "Cell In[3]", if IPython made up the name `file` for a cell's code."""
    describe = getattr(getattr(ipython_shell(), "compile", None), "format_code_name", None)
    words = describe(file) if describe else None
    return " ".join(words) if words else None


def source_name(file: str) -> str:
    return cell_name(file) or short_path(file)


def place(name: str, line: int) -> str:
    """A line of a file or of a cell, as editors and IPython write them."""
    return f"{name}, line {line}" if name.startswith(_CELL) and name.endswith("]") else f"{name}:{line}"


def short_path(file: str) -> str:
    """`file`, relative to the working directory if it lies under that."""
    try:
        return file.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:
        return file
