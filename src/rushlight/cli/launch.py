"""What `python` does with a script or a module, with Rushlight as `torch`."""

from __future__ import annotations

import builtins
import importlib.util
import io
import linecache
import os
import pkgutil
import re
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType, TracebackType
from typing import Any, NamedTuple

from rushlight.cli.errors import UsageError
from rushlight.compat.alias import install, install_in_children
from rushlight.memory.origin import claim


class _Program(NamedTuple):
    code: CodeType
    variables: dict[str, Any]  # What `__main__` starts with.


def launch(command: list[str]) -> None:
    """`command` is what would follow `python`. Whatever the program raises is left for the interpreter to handle."""
    install()
    if sys.flags.safe_path:
        sys.path.insert(0, "")  # A place for the program's directory, which is otherwise this command's.
    install_in_children()
    try:
        program = _load(command)
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(program.variables, __builtins__=builtins)
        exec(program.code, vars(main))
    except UsageError:
        raise
    except BaseException as error:
        if isinstance(error, SyntaxError) and re.search(r"\basync\s*=", error.text or ""):
            # Not a note: early releases of Python 3.11 print none for a SyntaxError.
            error.msg += "\nrushlight: `async` became a keyword in Python 3.7. Write `non_blocking=` in its place"
        _hide_launcher_frames()
        raise


def _load(command: list[str]) -> _Program:
    """Find the program, and set `sys.argv` and `sys.path` for it."""
    if command in ([], ["-m"]):
        raise UsageError("run needs a script, or -m and a module (see `rushlight run --help`)")
    first, *rest = command
    if first.startswith("-m"):
        name = first.removeprefix("-m") or rest.pop(0)
        sys.argv = ["-m", *rest]
        _set_program_directory(os.getcwd())
        program = _load_module(name)
        sys.argv[0] = program.variables["__file__"]
        return program

    sys.argv = command
    if first == "-":
        _set_program_directory("")
        source = sys.stdin.buffer.read()
        code = _compile(source, "<stdin>")
        # Findings quote their lines, and this source cannot be read again.
        lines = io.StringIO(importlib.util.decode_source(source)).readlines()
        linecache.cache["<stdin>"] = len(source), None, lines, "<stdin>"
        return _Program(code, {"__file__": "<stdin>"})
    path = os.path.join(os.getcwd(), first)
    if finder := pkgutil.get_importer(path):  # A directory or a zip file.
        sys.path[0] = path
        return _from_spec(finder.find_spec("__main__"), f"cannot run {first!r}: it holds no __main__.py")
    _set_program_directory(os.path.dirname(os.path.realpath(path)))
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise UsageError(f"cannot open script {first!r}: {error.strerror}") from None
    claim(path)
    variables = {"__file__": path, "__cached__": None, "__loader__": SourceFileLoader("__main__", path)}
    return _Program(_compile(source, path), variables)


def _set_program_directory(directory: str) -> None:
    sys.path[:1] = [] if sys.flags.safe_path else [directory]


def _compile(source: bytes, path: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)  # From bytes, so Python reads the BOM or the coding line.


def _load_module(name: str) -> _Program:
    missing = f"cannot run module {name!r}: there is no such module"
    if not all(name.split(".")):
        raise UsageError(missing)
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # A package above the module exists, and one of its own imports failed.
        raise UsageError(missing) from None
    if spec is not None and spec.submodule_search_locations is not None:
        spec, missing = importlib.util.find_spec(f"{name}.__main__"), f"cannot run package {name!r}: it has no __main__"
    return _from_spec(spec, missing)


def _from_spec(spec: ModuleSpec | None, missing: str) -> _Program:
    if spec is None:
        raise UsageError(missing)
    loader: Any = spec.loader
    code = loader.get_code(spec.name)
    if code is None:
        raise UsageError(f"cannot run module {spec.name!r}: it has no Python code")
    variables = {"__file__": spec.origin, "__cached__": spec.cached, "__package__": spec.parent}
    return _Program(code, variables | {"__spec__": spec, "__loader__": loader})


def _hide_launcher_frames() -> None:
    """Make the traceback that the interpreter is about to print start in the program."""
    report, (_, _, start) = sys.excepthook, sys.exc_info()
    while start and (name := start.tb_frame.f_code.co_filename) and (name == __file__ or name.startswith("<frozen ")):
        start = start.tb_next

    def report_from_start(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        report(kind, error.with_traceback(start), start)

    sys.excepthook = report_from_start
