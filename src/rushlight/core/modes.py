"""Whether operations build a graph. Each thread has its own mode."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class _State(threading.local):
    grad_enabled = True
    inference = False
    plain_backward = False  # In a backward pass that builds no graph. No node will ever reach its results.
    spare: object = None  # The gradient that the running rule may write over.
    saved_hooks: tuple[Callable[[Any], Any], Callable[[Any], Any]] | None = None
    autocast: Callable[[Any, tuple[Any, ...]], tuple[Any, ...]] | None = None  # Casts the operands of an operation.


state = _State()


def is_grad_enabled() -> bool:
    return state.grad_enabled


def is_inference_mode_enabled() -> bool:
    return state.inference


class _GradMode:
    """Sets the mode inside a `with` block, or inside the function or generator that it decorates."""

    def __init__(self, grad_enabled: bool, inference: bool | None = None) -> None:
        self._mode = grad_enabled, inference
        self._outer: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        self._outer.append((state.grad_enabled, state.inference))
        grad_enabled, inference = self._mode
        if inference is not None:
            state.inference = inference
        state.grad_enabled = grad_enabled and not state.inference

    def __exit__(self, *exception: object) -> None:
        state.grad_enabled, state.inference = self._outer.pop()

    def __call__(self, function: Function) -> Function:
        def call(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with _GradMode(*self._mode):  # A new one each time, since threads may share the function.
                return run(*args, **kwargs)

        def steps(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            inner = function(*args, **kwargs)
            resume, sent = inner.send, None
            while True:
                try:
                    item = call(resume, sent)
                except StopIteration as end:
                    return end.value
                try:
                    resume, sent = inner.send, (yield item)
                except GeneratorExit:
                    call(inner.close)
                    raise
                except BaseException as error:
                    resume, sent = inner.throw, error

        def plain(*args: Any, **kwargs: Any) -> Any:
            return call(function, *args, **kwargs)

        return cast(Function, functools.wraps(function)(steps if inspect.isgeneratorfunction(function) else plain))


class _BareDecorator(_GradMode):
    """Also works as a decorator with no parentheses."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls()(args[0]) if args and callable(args[0]) else super().__new__(cls)


class no_grad(_BareDecorator):
    """Build no graph inside."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_BareDecorator):
    """Build a graph inside, even within `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_BareDecorator):
    """Build no graph inside, even within `enable_grad`."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode, inference=mode)


class set_grad_enabled(_GradMode):
    """Set the mode at once; as a context or a decorator, only for its extent."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: mode must be a bool, not {type(mode).__name__}")
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer:
            super().__enter__()

    def __call__(self, function: Function) -> Function:
        self.__exit__()
        return super().__call__(function)
