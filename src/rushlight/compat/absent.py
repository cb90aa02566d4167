"""Names that libraries import or subclass, for features that Rushlight lacks. Using one raises an error."""

from __future__ import annotations

from typing import Any, NoReturn


class _Absent(type):
    """A placeholder is a class, so that it can be a base, an annotation or the second argument of `isinstance`."""

    _path: str
    _reason: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"Rushlight lacks {cls._path}: {cls._reason}")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") or "_reason" not in vars(cls):  # A library's subclass has only what it defines.
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        setattr(cls, name, absent(f"{cls._path}.{name}", cls._reason))
        return vars(cls)[name]

    def __repr__(cls) -> str:
        return f"<{cls._path}, which Rushlight lacks>" if "_reason" in vars(cls) else super().__repr__()


def absent(path: str, reason: str) -> Any:
    bases = (Exception,) if path.endswith(("Error", "Exception")) else ()  # `except` takes no other class.
    return _Absent(path.rpartition(".")[2], bases, {"_path": path, "_reason": reason})
