"""`typo`: an assignment, such as `p.requres_grad = False`, that only makes a new attribute.

A `__setattr__` on tensors would slow every operation. So the user's files are searched for doubtful names, and a
descriptor for each of just those waits on the class for the assignment.
"""

from __future__ import annotations

import difflib
import itertools
import linecache
import re
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

from rushlight.core import events
from rushlight.diagnose.findings.detector import Detector
from rushlight.diagnose.findings.finding import Finding
from rushlight.diagnose.findings.training import Trainer
from rushlight.diagnose.heap.reflection import globals_of, is_users_module, name_of
from rushlight.diagnose.listening import Subscriptions
from rushlight.memory.origin import Site, here, is_users
from rushlight.nn.modules.module import Module
from rushlight.optim.optimizer import Optimizer
from rushlight.tensor import Tensor

_ASSIGNED = re.compile(r"""\.(\w+)\s*=(?!=)|setattr\([^()'"]*['"](\w+)['"]""")
_MENTIONED = re.compile(r"""[.'"](\w+)""")
_FLAG = "requires_grad"
_OTHER_NAMES_OF_THE_FLAG = ("trainable", "needs_grad", "requires_gradient", "require_gradient", "stop_gradient")
_OPTIONS = {"lr": "lr", "learning_rate": "lr", "momentum": "momentum", "weight_decay": "weight_decay"}
_ABSENT = object()


class _Trap:
    """Behaves as the plain attribute would, and calls `sprung` after each assignment."""

    def __init__(self, name: str, shadowed: Any, sprung: Callable[[Any, str, object], None]) -> None:
        self._name, self._shadowed, self._sprung = name, shadowed, sprung

    def __get__(self, instance: object, cls: type | None = None) -> Any:
        if instance is not None and self._name in vars(instance):
            return vars(instance)[self._name]
        if self._shadowed is not _ABSENT:
            return self._shadowed.__get__(instance, cls)
        if (inherited := self._inherited(cls or type(instance))) is not _ABSENT:
            return inherited.__get__(instance, cls) if hasattr(type(inherited), "__get__") else inherited
        raise AttributeError(f"{name_of(cls or type(instance))!r} object has no attribute {self._name!r}")

    def __set__(self, instance: object, value: object) -> None:
        inherited = self._inherited(type(instance))
        if hasattr(type(inherited), "__set__"):
            inherited.__set__(instance, value)
            return
        vars(instance)[self._name] = value
        if inherited is _ABSENT and is_users(_assigning_file()):
            self._sprung(instance, self._name, value)

    def __delete__(self, instance: object) -> None:
        if hasattr(type(inherited := self._inherited(type(instance))), "__delete__"):
            inherited.__delete__(instance)
        elif vars(instance).pop(self._name, _ABSENT) is _ABSENT:
            raise AttributeError(self._name)

    def _inherited(self, cls: type) -> Any:
        """What this hides: the attribute of a mixin that comes after Rushlight's class."""
        found = (vars(base)[self._name] for base in cls.__mro__ if self._name in vars(base))
        after = itertools.dropwhile(lambda each: each is not self, found)
        return _ABSENT if self._shadowed is not _ABSENT else next(itertools.islice(after, 1, None), _ABSENT)


def _assigning_file() -> str:
    frame = sys._getframe(2)
    while frame.f_code.co_name == "__setattr__" and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code.co_filename


class Typos(Detector):
    kind = "typo"

    def listen(self, subscriptions: Subscriptions) -> None:
        self._subscriptions = subscriptions
        self._files: set[str] = set()
        self._reads: Counter[str] = Counter()  # How often each name is mentioned, other than to assign to it.
        self._trapped: set[tuple[type, str]] = set()
        self._fields: set[tuple[int, str]] = set()  # Names that a class of module, by its id, sets on `self`.
        self._options: list[tuple[weakref.ref[Optimizer], str, object, Finding]] = []
        # There is nothing to assign to before one of these, or an operation.
        subscriptions.add_unguarded(events.imported, self.inspector.note_imports)
        subscriptions.add_unguarded(events.registered, self.inspector.note_imports)
        subscriptions.add(self.inspector.imported, self._look_for_files)
        subscriptions.add_unguarded(self.training.stepped, self._stepped)

    def _look_for_files(self) -> None:
        for module in filter(is_users_module, list(sys.modules.values())):
            file = globals_of(module).get("__file__")
            if isinstance(file, str) and file not in self._files and not file.endswith((".so", ".pyc")):
                self._files.add(file)
                self._search("".join(linecache.getlines(file)))

    def _search(self, source: str) -> None:
        assigned = Counter(dotted or quoted for dotted, quoted in _ASSIGNED.findall(source))
        self._reads += Counter(_MENTIONED.findall(source)) - assigned
        for name in assigned:
            if _meant_on_tensor(name):
                self._trap(Tensor, name, self._set_on_tensor)
            if _meant_on_module(name):
                self._trap(Module, name, self._set_on_module)
            if name in _OPTIONS:
                self._trap(Optimizer, name, self._set_on_optimizer)

    def _trap(self, cls: type, name: str, sprung: Callable[[Any, str, object], None]) -> None:
        shadowed = getattr(cls, name, _ABSENT)
        if (cls, name) not in self._trapped and (shadowed is _ABSENT or name == f"{_FLAG}_"):
            self._trapped.add((cls, name))
            self._subscriptions.replace(cls, name, _Trap(name, shadowed, self.inspector.guard.around(sprung)))

    def _is_the_users_own(self, name: str) -> bool:
        """A name that the program also reads is an attribute of its own, unless it can be nothing but a slip."""
        return self._reads[name] > 0 and _likeness(name, _FLAG) < 0.9

    def _set_on_tensor(self, tensor: Tensor, name: str, value: object) -> None:
        meant = _meant_on_tensor(name)
        if not self._is_the_users_own(name) and (meant != _FLAG or isinstance(value, int)):
            message = f"assigning to `{name}` changes nothing: the attribute of a tensor is `{meant}`"
            self.findings.tell(Finding(self.kind, here()[0], "", 0, message, f"assign to `.{meant}`"))

    def _set_on_module(self, module: Module, name: str, value: object) -> None:
        site, meant = here()[0], _meant_on_module(name)
        field = id(type(module)), name
        if _is_on_self(site, name):
            self._fields.add(field)
        if self._is_the_users_own(name) or not isinstance(value, int) or field in self._fields:
            return
        if meant != _FLAG:
            message = f"assigning to `{name}` changes nothing: the attribute of a module is `{meant}`"
            self.findings.tell(Finding(self.kind, site, "", 0, message, f"call .train({bool(value)})"))
        elif any(each._requires_grad != bool(value) for each in Module.parameters(module)):
            message = f"assigning to `{name}` of a module changes nothing: `{_FLAG}` belongs to its parameters"
            self.findings.tell(Finding(self.kind, site, "", 0, message, f"call .{_FLAG}_({bool(value)})"))

    def _set_on_optimizer(self, optimizer: Optimizer, name: str, value: object) -> None:
        site, option = here()[0], _OPTIONS[name]
        if type(optimizer).__module__.startswith("rushlight.") and isinstance(value, int | float):
            message = (
                f"assigning to `{name}` of an optimizer changes nothing: it reads `{option}` from its param_groups"
            )
            fix = f'for group in optimizer.param_groups: group["{option}"] = ...'
            self._options = [each for each in self._options if each[0]() not in (None, optimizer) or each[1] != option]
            self._options.append((weakref.ref(optimizer), option, value, Finding(self.kind, site, "", 0, message, fix)))

    def _stepped(self, trainer: Trainer) -> None:
        """The program may set the groups as well, and keep the attribute for its own use. So the step decides."""
        optimizer = trainer.optimizer() if self._options else None
        for each in [each for each in self._options if optimizer is not None and each[0]() is optimizer]:
            assert optimizer is not None
            self._options.remove(each)
            _, option, value, finding = each
            if trainer.steps and all(group.get(option, value) != value for group in optimizer.param_groups):
                self.findings.tell(finding)


def _is_on_self(site: Site, name: str) -> bool:
    return re.search(rf"\bself\.{name}\b", linecache.getline(*site)) is not None


def _likeness(name: str, meant: str) -> float:
    return difflib.SequenceMatcher(None, name.lower().replace("_", ""), meant.replace("_", "")).ratio()


def _is_like_the_flag(name: str) -> bool:
    is_compound = _FLAG in name and len(name) > len(_FLAG) + 1  # As in `old_requires_grad`.
    return name in _OTHER_NAMES_OF_THE_FLAG or (not is_compound and _likeness(name, _FLAG) >= 0.85)


def _is_slip_of(name: str, word: str) -> bool:
    """Two letters swapped, one missed or one doubled. Any other change could give another word."""
    slips = set()
    for place in range(len(word)):
        before, letter, after = word[:place], word[place], word[place + 1 :]
        slips |= {before + after, before + letter * 2 + after, before + after[:1] + letter + after[1:]}
    return name != word and name in slips


def _meant_on_tensor(name: str) -> str:
    if name != _FLAG and _is_like_the_flag(name):
        return _FLAG
    return next((word for word in ("grad", "data") if _is_slip_of(name, word)), "")


def _meant_on_module(name: str) -> str:
    return _FLAG if _is_like_the_flag(name) else "training" if _is_slip_of(name, "training") else ""
