"""Paths from a variable to an object, as the user would type them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

# How a step is written: {0} is the path so far, and {1} the key.
ATTRIBUTE, ITEM = "{0}.{1}", "{0}[{1!r}]"
VALUE_AT, MEMBER_AT = "list({0}.values())[{1}]", "list({0})[{1}]"  # For keys that cannot be typed, and for sets.
REFERENT = "gc.get_referents({0})[{1}]"

_END_STEPS = 12  # A long path shows this many at each end.


class Path:
    """The last step of a path. It holds only text and numbers, so it keeps nothing alive."""

    __slots__ = ("_depth", "_stem", "form", "is_caught", "is_typeable", "key", "parent", "pattern", "varies")

    def __init__(self, parent: Path | None, form: str, key: object, varies: bool = False) -> None:
        self.parent, self.form, self.key = parent, form, key
        self.varies = varies  # Whether the key is a mere index, so that its siblings are more of the same.
        self.is_typeable: bool = parent is None or parent.is_typeable
        self.is_caught: bool = parent is not None and (parent.is_caught or key == "tb_frame")  # It is in a traceback.
        self.pattern: int | None = None
        # A long path knows where its first steps end, or a linked list would take quadratic time.
        self._depth: int = 0 if parent is None else parent._depth + 1
        self._stem: Path | None = parent._stem or parent if parent and self._depth > _END_STEPS else None

    def lineage(self) -> list[Path]:
        """Its steps, from the root on."""
        steps = [self]
        while steps[-1].parent is not None:
            steps.append(steps[-1].parent)
        return steps[::-1]

    @property
    def root(self) -> Root:
        root = (self._stem or self).lineage()[0]
        assert isinstance(root, Root)
        return root

    def __str__(self) -> str:
        last: list[Path] = []
        step = self
        while step.parent is not None and step is not self._stem and len(last) < _END_STEPS:
            last.append(step)
            step = step.parent
        text = str(step.key) if self._stem is None else f"{self._stem}{'' if step is self._stem else '...'}"
        for step in reversed(last):
            text = step.form.format(text, step.key)
        return text

    def describe(self) -> str:
        """The path in back quotes, with the function whose variable it starts at."""
        root = self.root
        return f"`{self}`{f' in {root.scope}' if root.scope else ''}" if self.is_typeable else str(root.key)


class Root(Path):
    """A variable; or a phrase, for a holder that has no name."""

    __slots__ = ("is_users", "scope")

    def __init__(self, name: str, scope: str = "", is_typeable: bool = True, is_users: bool = False) -> None:
        super().__init__(None, "", name)
        self.scope, self.is_typeable, self.is_users = scope, is_typeable, is_users


Roots: TypeAlias = list[tuple[Path, object]]


def phrase(text: str) -> Root:
    return Root(text, is_typeable=False)


class Patterns:
    """Numbers paths, so that those which differ only in their indices have one number."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[object, ...], int] = {}

    def of(self, path: Path) -> int:
        unnumbered, step = [], path
        while step.pattern is None:
            unnumbered.append(step)
            if step.parent is None:
                break
            step = step.parent
        for step in reversed(unnumbered):
            step.pattern = self._number(step)
        assert path.pattern is not None
        return path.pattern

    def _number(self, step: Path) -> int | None:
        parent = step.parent
        if isinstance(step, Root):
            return self._numbers.setdefault((step.key, step.scope), len(self._numbers))
        assert parent is not None
        if step.form == parent.form == ATTRIBUTE and step.key == parent.key:  # A linked list.
            return parent.pattern
        return self._numbers.setdefault((parent.pattern, step.form, step.varies or step.key), len(self._numbers))


def common_ancestor(paths: Iterable[Path]) -> Path:
    """The longest path that all of `paths`, which have one root, start with."""
    first, *others = paths
    shared = first.lineage()
    places, end = {id(step): place for place, step in enumerate(shared)}, len(shared) - 1
    for path in others:
        climbed, step = [], path
        while id(step) not in places and step.parent is not None:
            climbed.append(id(step))
            step = step.parent
        place = places.get(id(step), 0)
        places.update(dict.fromkeys(climbed, place))
        end = min(end, place)
    return shared[end]
