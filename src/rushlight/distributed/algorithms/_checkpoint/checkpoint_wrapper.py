"""A wrapper that runs a module inside `checkpoint`, and leaves its `state_dict` keys as they were."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import Any

from rushlight.nn.modules.module import Module
from rushlight.utils.checkpoint import checkpoint

__all__ = ["CheckpointImpl", "CheckpointWrapper", "apply_activation_checkpointing", "checkpoint_wrapper"]

_CHECKPOINT_WRAPPED_MODULE = "_checkpoint_wrapped_module"
_CHECKPOINT_PREFIX = f"{_CHECKPOINT_WRAPPED_MODULE}."


class CheckpointImpl(enum.Enum):
    """They are the same here, since `checkpoint` never calls its function again."""

    REENTRANT = 1
    NO_REENTRANT = 2


class CheckpointWrapper(Module):
    def __init__(
        self,
        mod: Module,
        checkpoint_impl: CheckpointImpl = CheckpointImpl.NO_REENTRANT,
        checkpoint_fn: Callable[..., Any] | None = None,
        **checkpoint_fn_kwargs: Any,
    ) -> None:
        super().__init__()
        self._checkpoint_wrapped_module, self.checkpoint_impl = mod, checkpoint_impl
        self.checkpoint_fn, self._options = checkpoint_fn or checkpoint, checkpoint_fn_kwargs
        self.register_state_dict_post_hook(_hide_wrapper)
        self.register_load_state_dict_pre_hook(_reveal_wrapper)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.checkpoint_fn(self._checkpoint_wrapped_module, *args, **self._options, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == _CHECKPOINT_WRAPPED_MODULE or name.startswith("__"):
                raise
            return getattr(self._checkpoint_wrapped_module, name)

    def __getitem__(self, key: Any) -> Any:
        return self._checkpoint_wrapped_module[key]  # type: ignore[index]

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
        for name, parameter in super().named_parameters(*args, **kwargs):
            yield name.replace(_CHECKPOINT_PREFIX, ""), parameter


def _rename(state: dict[str, Any], old: str, new: str) -> None:
    state.update({new + key.removeprefix(old): state.pop(key) for key in list(state) if key.startswith(old)})


def _hide_wrapper(module: Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    _rename(state, prefix + _CHECKPOINT_PREFIX, prefix)


def _reveal_wrapper(module: Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    _rename(state, prefix, prefix + _CHECKPOINT_PREFIX)


def checkpoint_wrapper(
    module: Module,
    checkpoint_impl: CheckpointImpl = CheckpointImpl.NO_REENTRANT,
    checkpoint_fn: Callable[..., Any] | None = None,
    **checkpoint_fn_kwargs: Any,
) -> Module:
    return CheckpointWrapper(module, checkpoint_impl, checkpoint_fn, **checkpoint_fn_kwargs)


def apply_activation_checkpointing(
    model: Module,
    checkpoint_wrapper_fn: Callable[[Module], Module] = checkpoint_wrapper,
    check_fn: Callable[[Module], bool] = lambda _: True,
    auto_wrap_policy: Callable[..., bool] | None = None,
) -> None:
    """Wrap, in place, each module below `model` that passes `check_fn`. Inner ones come first."""
    if auto_wrap_policy is not None:
        raise NotImplementedError("apply_activation_checkpointing: Rushlight has no auto_wrap_policy; use check_fn")
    for name, child in list(model.named_children()):
        apply_activation_checkpointing(child, checkpoint_wrapper_fn, check_fn)
        if check_fn(child):
            setattr(model, name, checkpoint_wrapper_fn(child))
