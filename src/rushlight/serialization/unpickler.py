"""A pickle machine that runs no code from the file.

Overriding `find_class` is not enough. Python's own machine allocates whatever size a pickle claims, sets attributes on
any object that it can name, and overflows the C stack when it hashes a deep tuple.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from typing import IO, Any

from rushlight.core import devices
from rushlight.core.spec import Size
from rushlight.memory import OutOfMemoryError
from rushlight.nn.parameter import Parameter
from rushlight.serialization import allowed
from rushlight.serialization.errors import UnreadableFileError, damaged
from rushlight.serialization.scanning import GETS, OLD_STRINGS, PUTS, TEXTS, Source
from rushlight.tensor import Tensor

MAX_BYTES, MAX_INSTRUCTIONS = 256 << 20, 16 << 20
MAX_DEPTH = 100  # Of what can be hashed. Python frees deep lists and dicts without recursion.
_WORK_PER_BYTE, _FREE_WORK = 32, 1 << 20  # Elements hashed or copied. A short pickle can use one object many times.

_NUMBERS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
_LITERALS = _NUMBERS | TEXTS | {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"}
_FRESH: dict[str, Callable[[], Any]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_SET": set,
}


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise _unaccepted(f"takes more than {MAX_BYTES >> 20} MiB, not counting tensors")


def _unaccepted(what: str) -> UnreadableFileError:
    return UnreadableFileError(
        f"its pickle {what}, which weights_only does not accept. If you trust the file, pass `weights_only=False`"
    )


class Unpickler:
    def __init__(
        self, file: IO[bytes], size: int, persistent_load: Callable[[Any], Any], encoding: str, errors: str = "strict"
    ) -> None:
        self._source, self._persistent_load = Source(file, size), persistent_load
        self._encoding, self._errors = encoding, errors
        self._added = allowed.added()
        self._trusted = set(map(id, self._added.values()))
        self._callable = self._trusted | set(map(id, allowed.CALLABLES.values()))
        self._stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []  # One for each open MARK.
        self._memo: dict[int, Any] = {}
        self._tuples: dict[int, tuple[int, int, object]] = {}  # By id: its depth, the work to hash it, and itself.
        self._work = 0

    def load(self) -> Any:
        try:
            for count, (opcode, argument) in enumerate(self._source.instructions()):
                if count == MAX_INSTRUCTIONS:
                    raise _unaccepted(f"has more than {MAX_INSTRUCTIONS} instructions")
                self._step(opcode, argument)
            return self._stack.pop()
        except (UnreadableFileError, OutOfMemoryError, MemoryError, OSError):
            raise
        except Exception as error:
            raise damaged(f"its pickle makes no sense at byte {self._source.consumed}: {error}") from error

    def _step(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        if opcode in _LITERALS:
            stack.append(argument)
        elif opcode in PUTS:
            self._memo[argument] = stack[-1]
        elif opcode in GETS:
            stack.append(self._memo[argument])
        elif opcode in _FRESH:
            stack.append(_FRESH[opcode]())
        elif opcode == "MARK":
            self._outer_stacks.append(stack)
            self._stack = []
        elif opcode in ("TUPLE", "LIST", "DICT", "FROZENSET", "APPENDS", "SETITEMS", "ADDITEMS", "POP_MARK"):
            self._stack = self._outer_stacks.pop()
            self._gather(opcode, stack)
        else:
            self._operate(opcode, argument)

    def _operate(self, opcode: str, argument: Any) -> None:
        push = self._stack.append
        match opcode:
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self._gather("TUPLE", self._take(int(opcode[-1])))
            case "APPEND":
                self._gather("APPENDS", self._take(1))
            case "SETITEM":
                self._gather("SETITEMS", self._take(2))
            case "MEMOIZE":
                self._memo[len(self._memo)] = self._stack[-1]
            case _ if opcode in OLD_STRINGS:
                raw = argument.encode("latin1")
                push(raw if self._encoding == "bytes" else raw.decode(self._encoding, self._errors))
            case "GLOBAL":
                push(self._find(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                push(self._find(*self._take(2)))
            case "BINPERSID":
                push(self._persistent_load(*self._take(1)))
            case "REDUCE":
                function, args = self._take(2)
                self._check_call(function, args)
                push(self._measured(function(*args)))
            case "NEWOBJ":
                cls, args = self._take(2)
                self._check_call(cls, args)
                push(self._measured(cls.__new__(cls, *args)))
            case "BUILD":
                (state,) = self._take(1)
                self._build(self._stack[-1], state)
            case "POP":
                self._take(1)
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise _unaccepted(f"uses the instruction {opcode}")

    def _take(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _gather(self, opcode: str, items: list[Any]) -> None:
        match opcode:
            case "TUPLE":
                self._stack.append(self._measured(tuple(items)))
            case "FROZENSET":
                self._charge(items)
                self._stack.append(self._measured(frozenset(items)))
            case "LIST":
                self._stack.append(items)
            case "DICT":
                self._stack.append({})
                self._gather("SETITEMS", items)
            case "APPENDS":
                self._target(list).extend(items)
            case "ADDITEMS":
                self._charge(items)
                self._target(set).update(items)
            case "SETITEMS":
                self._charge(items[::2])
                target = self._target(dict, OrderedDict, Counter)
                for key, value in zip(items[::2], items[1::2], strict=True):
                    target[key] = value

    def _target(self, *kinds: type) -> Any:
        """The top of the stack, which is about to be changed. It must be one of `kinds`, or of an allowed class."""
        target = self._stack[-1]
        if type(target) not in kinds and id(type(target)) not in self._trusted:
            raise allowed.refusal(f"{type(target).__module__}.{type(target).__qualname__}")
        return target

    def _measured(self, made: Any) -> Any:
        if not isinstance(made, tuple | frozenset):
            return made
        inner = [self._tuples[id(each)] for each in made if id(each) in self._tuples]
        depth = 1 + max((each[0] for each in inner), default=0)
        if depth > MAX_DEPTH:
            raise _unaccepted(f"has tuples nested more than {MAX_DEPTH} deep")
        self._tuples[id(made)] = depth, len(made) + sum(each[1] for each in inner), made
        return made

    def _charge(self, items: Iterable[Any]) -> None:
        """Count the work of hashing `items`, or of hashing their keys if they are pairs, before it is done."""
        for item in items:
            key = item[0] if type(item) is list and item else item
            self._spend(self._tuples[id(key)][1] if id(key) in self._tuples else 1)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _FREE_WORK + _WORK_PER_BYTE * self._source.consumed:
            raise _unaccepted("uses the same objects so often that it would expand without bound")

    def _find(self, module: object, name: object) -> Any:
        if not isinstance(module, str) or not isinstance(name, str):
            raise TypeError("a global must be named by strings")
        full = allowed.full_name(module, name)
        for table in allowed.CALLABLES, allowed.CONSTANTS, self._added:
            if full in table:
                return table[full]
        raise allowed.refusal(full)

    def _check_call(self, function: object, args: Any) -> None:
        if id(function) not in self._callable or type(args) is not tuple:
            raise TypeError(f"a {type(function).__name__} cannot be called")
        self._charge_contents(args)
        if id(function) not in self._trusted and not _accepts(function, args):
            raise TypeError("a constructor is given arguments that save never writes")

    def _charge_contents(self, values: Iterable[Any]) -> None:
        for value in values:
            if isinstance(value, str | bytes | bytearray):
                self._spend(len(value))
            elif isinstance(value, list | tuple | dict | set | frozenset):
                self._charge(value)

    def _build(self, target: Any, state: Any) -> None:
        self._target(OrderedDict, Tensor, Parameter)
        self._charge_contents(state if type(state) is tuple else [state])
        if hasattr(type(target), "__setstate__"):
            type(target).__setstate__(target, state)
            return
        attributes, slots = state if type(state) is tuple and type(target) is not OrderedDict else (state, {})
        if attributes is not None:
            vars(target).update(dict.items(attributes))
        for name, value in dict.items(slots):
            setattr(target, name, value)


def _accepts(function: object, args: tuple[Any, ...]) -> bool:
    """Some constructors would allocate a size that they are given, or iterate over a tensor of any length."""
    if function is Tensor:
        return not args
    if function is devices.device:
        return all(type(each) in (str, int, type(None)) for each in args)
    if function is Size:
        return all(type(each) in (tuple, list) and all(type(size) is int for size in each) for each in args)
    if function is OrderedDict:
        return all(type(each) is list and all(type(pair) in (tuple, list) for pair in each) for each in args)
    if function in (set, frozenset, Counter):
        return all(type(each) in (list, tuple, dict) for each in args)
    return True
