"""Kernels in C, compiled on first use and cached."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from rushlight.backends.interface import Array
from rushlight.core import dtypes

_FLAGS = "-O3", "-shared", "-fPIC"


class CKernel:
    """The function `name` in the C text `source`, as a kernel for `primitive`.

    It takes, in order: a `const T*` for each tensor, a `double` for each float and an `int64_t` for each int; then
    `T* out`, and the number of elements in `out` as an `int64_t`. `T` is the C type of `dtype`.
    """

    def __init__(self, source: str, name: str, dtype: dtypes.dtype = dtypes.float32) -> None:
        self.source, self.name, self.dtype = source, name, dtype

    def __call__(self, *operands: Any, out: Array) -> None:
        self._function(*map(self._argument, (*operands, out, out.size)))

    def _argument(self, operand: Any) -> object:
        if isinstance(operand, int | float):
            return ctypes.c_int64(operand) if isinstance(operand, int) else ctypes.c_double(operand)
        if operand.dtype != self.dtype.numpy:
            raise RuntimeError(f"{self.name}: this C kernel takes {self.dtype}, but got {operand.dtype}")
        return ctypes.c_void_p(operand.ctypes.data)

    @functools.cached_property
    def _function(self) -> Any:
        try:
            function = ctypes.CDLL(str(_compiled(self.source)))[self.name]
        except AttributeError:
            raise RuntimeError(f"the C source defines no function {self.name!r} that is not static") from None
        function.restype = None
        return function


def _compiled(source: str) -> Path:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    key = hashlib.sha256(repr((source, compiler, _FLAGS, platform.system(), platform.machine())).encode()).hexdigest()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rushlight", "kernels")
    library = folder / f"{key}.so"
    if library.exists():
        return library
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, "kernel.c").write_text(source, encoding="utf-8")
        command = [*compiler, *_FLAGS, "kernel.c", "-o", "kernel.so", "-lm"]
        try:
            built = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise RuntimeError(f"a C kernel needs a compiler, but {compiler[0]!r}: {error.strerror}. Set CC") from None
        if built.returncode:
            raise RuntimeError(f"the C kernel did not compile:\n{built.stderr}")
        Path(scratch, "kernel.so").replace(library)  # At once, so that no other process loads half of it.
    return library
