"""Subscriptions to the engine's events, which end together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from rushlight.diagnose.guard import Guard

Listener = TypeVar("Listener", bound=Callable[..., Any])
Member = TypeVar("Member")


class Subscriptions:
    def __init__(self, guard: Guard | None = None) -> None:
        self._guard = guard
        self._undo: list[Callable[[], None]] = []

    def __bool__(self) -> bool:
        return bool(self._undo)

    def add(self, listeners: list[Listener], listener: Listener) -> None:
        guarded: Any = self._guard.around(listener) if self._guard else listener
        self.add_unguarded(listeners, guarded)

    def add_unguarded(self, listeners: list[Listener], listener: Listener) -> None:
        """Cheaper. The event must come under the keeper's lock, or the listener bear several threads at once."""
        self.add_member(listeners, listener)

    def add_member(self, members: list[Member], member: Member) -> None:
        members.append(member)
        self._undo.append(lambda: members.remove(member) if member in members else None)

    def replace(self, owner: object, name: str, value: object) -> None:
        """Set an attribute until the end, or until the program sets it."""
        had, old = name in vars(owner), vars(owner).get(name)
        setattr(owner, name, value)

        def restore() -> None:
            if vars(owner).get(name) is value:
                setattr(owner, name, old) if had else delattr(owner, name)

        self._undo.append(restore)

    def nested(self) -> Subscriptions:
        """Others, which may come and go, and end with these at the latest."""
        others = Subscriptions(self._guard)
        self._undo.append(others.end)
        return others

    def end(self) -> None:
        while self._undo:
            self._undo.pop()()
