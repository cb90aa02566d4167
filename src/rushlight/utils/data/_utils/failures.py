"""An exception on its way from a worker. Whatever of it cannot be pickled or rebuilt, its type and traceback arrive."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple


class _Kind(NamedTuple):
    module: str
    name: str
    address: int  # The same in a forked worker, which tells local classes of one name apart.
    pickled: bytes | None


class _Text(str):
    def __repr__(self) -> str:
        return str(self)  # A KeyError shows the repr of its argument, which would put the traceback on one line.


class Failure:
    """It holds only text and bytes, so that it can always be sent and read."""

    def __init__(self, error: BaseException, worker: int) -> None:
        story = "".join(traceback.format_exception(error))
        self._message = f"Caught {type(error).__name__} in DataLoader worker process {worker}.\nOriginal {story}"
        self._kinds = [
            _Kind(each.__module__, each.__qualname__, id(each), _dumps(each))
            for each in type(error).__mro__
            if issubclass(each, BaseException)
        ]
        self._whole = _dumps(error)
        fields = vars(error) | ({"errno": error.errno} if isinstance(error, OSError) else {})
        self._fields = {name: _dumps(value) for name, value in fields.items() if name != "__notes__"}

    def rebuilt(self) -> BaseException:
        known = [kind for kind in map(_find, self._kinds) if kind is not None]
        own = _find(self._kinds[0])
        if own is not None:
            with contextlib.suppress(Exception):
                if self._message in str(error := self._instance(own)):
                    return error
            if type(whole := _loads(self._whole)) is own:  # Its text is its own affair.
                whole.add_note(self._message)
                return whole
        for base in known:
            with contextlib.suppress(Exception):
                return self._instance(self._stand_in(base))
        return RuntimeError(self._message)

    def _instance(self, kind: type[BaseException]) -> BaseException:
        """Its constructor is passed over, since that may want anything."""
        error = kind.__new__(kind)
        error.args = (_Text(self._message),)
        for name, pickled in self._fields.items():
            with contextlib.suppress(Exception):
                setattr(error, name, pickle.loads(pickled or b""))
        return error

    def _stand_in(self, base: type[BaseException]) -> type[BaseException]:
        module, name = self._kinds[0][:2]
        members = {"__module__": module, "__qualname__": name, "__str__": BaseException.__str__}
        return type(name.rpartition(".")[2], (base,), members)


def _find(kind: _Kind) -> type[BaseException] | None:
    found: type[BaseException] | None = _loads(kind.pickled)
    same = (each for each in _descendants(BaseException) if (id(each), each.__qualname__) == (kind.address, kind.name))
    return found or next(same, None)


def _descendants(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    for each in type.__subclasses__(kind):
        yield each
        yield from _descendants(each)


def _dumps(value: object) -> bytes | None:
    with contextlib.suppress(Exception):
        return pickle.dumps(value)
    return None


def _loads(pickled: bytes | None) -> Any:
    with contextlib.suppress(Exception):
        return pickle.loads(pickled or b"")
    return None
