"""Sends Python's file functions through an `Overlay`, so that a script can write, and read back, and change nothing."""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import gc
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeAlias

from rushlight._imports import when_imported
from rushlight.diagnose.estimate.checkpoints import write_sparse_safetensors
from rushlight.diagnose.estimate.entries import Entries, Entry
from rushlight.diagnose.estimate.overlay import Overlay

Function: TypeAlias = Callable[..., Any]

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_FLAGS = {"w": os.O_CREAT | os.O_TRUNC, "a": os.O_CREAT, "x": os.O_CREAT | os.O_EXCL, "+": os.O_RDWR}
_PATH_KEYWORDS = "file", "path", "src", "database", "filename"


class _Inside(threading.local):
    depth = 0


class Redirection:
    def __init__(self, overlay: Overlay) -> None:
        self.overlay = overlay
        self._inside = _Inside()
        self._lock = threading.RLock()
        self._made_up_cwd: str | None = None
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release
        )

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Inside, this thread has the real functions."""
        self._inside.depth += 1
        try:
            yield
        finally:
            self._inside.depth -= 1

    def install(self) -> None:
        """For the rest of this process."""
        overlay = self.overlay
        handlers: dict[Function, Function] = {
            builtins.open: self._open,
            os.open: self._open_descriptor,
            os.truncate: self._truncate,
            os.listdir: self._listdir,
            os.scandir: self._scandir,
            os.chdir: self._chdir,
            os.mkdir: functools.partial(self._change, overlay.make_folder),
            os.remove: functools.partial(self._change, overlay.remove_file),
            os.unlink: functools.partial(self._change, overlay.remove_file),
            os.rmdir: functools.partial(self._change, overlay.remove_empty_folder),
            shutil.rmtree: self._rmtree,
            os.rename: self._rename,
            os.replace: self._rename,
            os.link: self._link,
            os.symlink: self._symlink,
        }
        for names, handler in (
            (("stat", "access", "statvfs", "listxattr", "getxattr"), self._read),
            (("lstat", "readlink"), functools.partial(self._read, follow_symlinks_=False)),
            (("chmod", "chown", "lchown", "utime", "setxattr", "removexattr"), self._set_attribute),
        ):
            handlers.update({getattr(os, name): handler for name in names if hasattr(os, name)})
        substitutes = {id(real): self._substitute(real, handler) for real, handler in handlers.items()}
        substitutes[id(os.getcwd)] = functools.partial(self._getcwd, os.getcwd)
        _replace_everywhere(substitutes)
        when_imported("safetensors", self._redirect_safetensors)
        when_imported("sqlite3", self._redirect_sqlite)

    def _redirect_safetensors(self, module: Any) -> None:
        module.safe_open = self._substitute(module.safe_open, self._read)
        if hasattr(module, "TensorSpec"):
            module.serialize_file = write_sparse_safetensors
        else:  # Older versions pass the data itself.
            module.serialize_file = lambda tensors, filename, metadata=None: Path(filename).write_bytes(
                module.serialize(tensors, metadata)
            )

    def _redirect_sqlite(self, module: Any) -> None:
        module.connect = module.dbapi2.connect = self._substitute(module.connect, self._connect)

    def _substitute(self, real: Function, handler: Function) -> Function:
        """A handler is given the real function and the arguments, and returns the call to make, if there is one."""

        def redirected(*args: Any, **kwargs: Any) -> Any:
            if not args:
                args = tuple(kwargs.pop(name) for name in _PATH_KEYWORDS if name in kwargs)
            is_plain = not any(name.endswith("dir_fd") and value is not None for name, value in kwargs.items())
            if self._inside.depth or not is_plain or (args and not isinstance(args[0], str | bytes | os.PathLike)):
                return real(*args, **kwargs)
            with self._lock, self.suspended():
                call = handler(real, *args, **kwargs)
            return None if call is None else call()  # It may block, as opening a pipe does.

        # A plain function would turn into a method where a class keeps it, which a built-in does not.
        return functools.update_wrapper(functools.partial(redirected), real, updated=())

    def _absolute(self, path: Any, follow: bool = True) -> str:
        joined = os.path.join(self._made_up_cwd or "", os.fsdecode(path))
        if not joined:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        folder, name = os.path.split(joined.rstrip(os.sep))
        if follow or name in ("", os.curdir, os.pardir):
            return os.path.realpath(joined)
        return os.path.join(os.path.realpath(folder), name)

    def _to_read(self, path: Any, follow: bool = True) -> Any:
        if self.overlay.is_untouched:
            return path
        own = self._absolute(path, follow=False)
        located = self.overlay.locate(own)
        if located == own and follow and os.path.islink(own):
            own = self._absolute(path)
            located = self.overlay.locate(own)
        return path if located == own and self._made_up_cwd is None else located

    def _to_open(self, path: Any, flags: int) -> Any:
        if not flags & WRITING:
            return self._to_read(path)
        if os.fsdecode(path).startswith(("/dev/std", "/dev/fd/", "/proc/")):
            return path
        own = self._absolute(path, follow=False)
        if self.overlay.exists(own) and self.overlay.locate(own) == own:
            own = self._absolute(path)
        return own if self.overlay.is_open(own) else self.overlay.writable(own, flags)

    def _read(self, real: Function, path: Any, *args: Any, follow_symlinks_: bool = True, **kwargs: Any) -> Function:
        follow = follow_symlinks_ and kwargs.get("follow_symlinks", True)
        return functools.partial(real, self._to_read(path, follow), *args, **kwargs)

    def _open(self, real: Function, path: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Function:
        if kwargs.get("opener") is not None:  # It decides what is opened, through `os.open`.
            return functools.partial(real, path, mode, *args, **kwargs)
        flags = functools.reduce(int.__or__, (_FLAGS.get(letter, 0) for letter in mode), 0)
        located = self._to_open(path, flags)
        if located is path:
            return functools.partial(real, path, mode, *args, **kwargs)
        # Through an opener, so that the file keeps the name that the script gave.
        return functools.partial(real, path, mode, *args, **kwargs | {"opener": self._opener(located)})

    def _opener(self, located: str) -> Function:
        def opener(_: object, flags: int) -> int:
            with self.suspended():
                return os.open(located, flags, 0o666)

        return opener

    def _open_descriptor(self, real: Function, path: Any, flags: int, *args: Any, **kwargs: Any) -> Function:
        return functools.partial(real, self._to_open(path, flags), flags, *args, **kwargs)

    def _truncate(self, real: Function, path: Any, length: int) -> None:
        real(self._to_open(path, os.O_RDWR), length)

    def _connect(self, real: Function, database: Any, *args: Any, **kwargs: Any) -> Function:
        if os.fsdecode(database) not in ("", ":memory:") and not kwargs.get("uri"):
            database = self._to_open(database, os.O_CREAT)
        return functools.partial(real, database, *args, **kwargs)

    def _set_attribute(self, real: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        if self.overlay.is_open(self._absolute(path)):
            real(path, *args, **kwargs)
        else:
            os.lstat(self._to_read(path))

    def _change(self, change: Callable[[str], None], real: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        own = self._absolute(path, follow=False)
        if self.overlay.is_open(os.path.dirname(own)):
            real(own, *args, **kwargs)
        else:
            change(own)

    def _rmtree(self, real: Function, path: Any, ignore_errors: bool = False, *args: Any, **kwargs: Any) -> None:
        with contextlib.suppress(*[OSError] if ignore_errors else []):
            self._change(self.overlay.remove_tree, real, path, ignore_errors, *args, **kwargs)

    def _rename(self, real: Function, source: Any, dst: Any, **kwargs: Any) -> None:
        paths = self._absolute(source, follow=False), self._absolute(dst, follow=False)
        real_ends = [self.overlay.is_open(os.path.dirname(path)) for path in paths]
        if all(real_ends) and self.overlay.locate(paths[0]) == paths[0]:
            real(*paths)
        else:
            self.overlay.rename(*paths)

    def _link(self, real: Function, source: Any, dst: Any, **kwargs: Any) -> None:
        self.overlay.link(self._absolute(source), self._absolute(dst, follow=False))

    def _symlink(self, real: Function, source: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        target = self._absolute(dst, follow=False)
        if self.overlay.is_open(os.path.dirname(target)):
            real(source, target)
        else:
            self.overlay.link(self._absolute(os.path.join(os.path.dirname(target), os.fsdecode(source))), target)

    def _listdir(self, real: Function, path: Any = os.curdir) -> Function:
        if self.overlay.is_untouched:
            return functools.partial(real, path)
        names = self.overlay.names_in(self._absolute(path))
        return functools.partial(list, map(os.fsencode, names) if isinstance(path, bytes) else names)

    def _scandir(self, real: Function, path: Any = os.curdir) -> Function:
        if self.overlay.is_untouched or isinstance(path, bytes):
            return functools.partial(real, path)
        names = self.overlay.names_in(self._absolute(path))
        return functools.partial(Entries, [Entry(os.path.join(path, name)) for name in names])

    def _chdir(self, real: Function, path: Any) -> None:
        own = self._absolute(path)
        real(located := self.overlay.locate(own))
        self._made_up_cwd = None if located == own else own

    def _getcwd(self, real: Callable[[], str]) -> str:
        return self._made_up_cwd or real()


def _replace_everywhere(substitutes: Mapping[int, Function]) -> None:
    """They are given by the `id` of what they replace, which modules also keep under other names, and as defaults."""
    for holder in gc.get_objects():
        if type(holder) is ModuleType and holder.__name__ not in ("posix", "_io"):
            variables = vars(holder)
            variables.update(
                {name: substitutes[id(each)] for name, each in variables.items() if id(each) in substitutes}
            )
        elif type(holder) is FunctionType and holder.__defaults__:
            holder.__defaults__ = tuple(substitutes.get(id(each), each) for each in holder.__defaults__)
