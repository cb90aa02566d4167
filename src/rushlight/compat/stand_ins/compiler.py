"""`torch.compiler` and `torch._dynamo`. Nothing is compiled, so hints to the compiler have nothing to change."""

from __future__ import annotations

from typing import Any, TypeVar

__all__ = [
    "allow_in_graph",
    "assume_constant_result",
    "compile",
    "cudagraph_mark_step_begin",
    "disable",
    "graph_break",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "mark_dynamic",
    "mark_static",
    "mark_static_address",
    "maybe_mark_dynamic",
    "reset",
]

Given = TypeVar("Given")


def allow_in_graph(fn: Given) -> Given:
    return fn


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: object = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
) -> Any:
    """Return `model` itself, or without one a decorator that does."""
    return allow_in_graph if model is None else model


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    return compile(fn)


def is_compiling() -> bool:
    return False


def reset() -> None:
    pass


def mark_static(t: object, *args: Any, **kwargs: Any) -> None:
    pass


assume_constant_result = allow_in_graph
is_dynamo_compiling = is_exporting = is_compiling
graph_break = cudagraph_mark_step_begin = reset
mark_dynamic = maybe_mark_dynamic = mark_static_address = mark_static
