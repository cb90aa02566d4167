"""`GradScaler`: multiply the loss, so that small float16 gradients do not round to zero."""

from __future__ import annotations

import warnings
from collections import defaultdict
from typing import Any

from rushlight.amp.autocast_mode import has_devices
from rushlight.core import devices, dtypes
from rushlight.core.modes import no_grad
from rushlight.ops.joining import stack
from rushlight.tensor import Tensor

__all__ = ["GradScaler"]


class GradScaler:
    def __init__(
        self,
        device: str | devices.device = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and has_devices(devices.device(device).type)
        if enabled and not self._enabled:
            warnings.warn(f"GradScaler is enabled, but there is no {device} device. Disabling.", stacklevel=2)
        if self._enabled and not backoff_factor < 1 < growth_factor:
            raise AssertionError(f"expected backoff_factor < 1 < growth_factor, not {backoff_factor}, {growth_factor}")
        self._state: dict[str, Any] = {
            "scale": float(init_scale),
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        # Since the last update, by the optimizer's id.
        self._finite: dict[int, list[Tensor]] = {}  # A flag on each device, so that `unscale_` waits for none.
        self._stepped: set[int] = set()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The records of a step are keyed by ids, which mean nothing in a copy. Version 0.1 kept others."""
        vars(self).update(state, _finite={}, _stepped=set())

    def scale(self, outputs: Any) -> Any:
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            # A float32 tensor, not a number, so that a float16 loss does not overflow.
            return outputs * outputs.new_full((), self._state["scale"], dtype=dtypes.float32)
        return (
            type(outputs)(map(self.scale, outputs)) if isinstance(outputs, list | tuple) else map(self.scale, outputs)
        )

    def unscale_(self, optimizer: Any) -> None:
        """Divide the gradients by the scale, as `step` does unless this has been called."""
        if not self._enabled:
            return
        if id(optimizer) in self._finite:
            raise RuntimeError("unscale_() has already been called on this optimizer since the last update().")
        grads = [each.grad for group in optimizer.param_groups for each in group["params"] if each.grad is not None]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError("Attempting to unscale FP16 gradients. Keep the parameters in float32, and use autocast.")
        flags = defaultdict(list)
        with no_grad():
            for grad in grads:
                flags[grad.device].append(grad.mul_(1 / self._state["scale"]).isfinite().all())
            self._finite[id(optimizer)] = [stack(each).all() for each in flags.values()]

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Step, unless a gradient has overflowed."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("Closure use is not supported if GradScaler is enabled.")
        if id(optimizer) in self._stepped:
            raise RuntimeError("step() has already been called since the last update().")
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        return optimizer.step(*args, **kwargs) if self._is_finite(id(optimizer)) else None

    def _is_finite(self, key: int) -> bool:
        flags = self._finite[key] = [flag.cpu() for flag in self._finite[key]]  # So `update` does not wait again.
        return all(flags)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if not self._enabled:
            return
        state = self._state
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not self._finite:
            raise AssertionError("No inf checks were recorded prior to update. Call step() first.")
        elif not all(map(self._is_finite, list(self._finite))):
            state["scale"], state["_growth_tracker"] = state["scale"] * state["backoff_factor"], 0
        else:
            state["_growth_tracker"] += 1
            if state["_growth_tracker"] >= state["growth_interval"]:
                state["scale"], state["_growth_tracker"] = state["scale"] * state["growth_factor"], 0
        self._finite, self._stepped = {}, set()

    def get_scale(self) -> float:
        return float(self._state["scale"]) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return float(self._state["growth_factor"])

    def set_growth_factor(self, new_factor: float) -> None:
        self._state["growth_factor"] = new_factor

    def get_backoff_factor(self) -> float:
        return float(self._state["backoff_factor"])

    def set_backoff_factor(self, new_factor: float) -> None:
        self._state["backoff_factor"] = new_factor

    def get_growth_interval(self) -> int:
        return int(self._state["growth_interval"])

    def set_growth_interval(self, new_interval: int) -> None:
        self._state["growth_interval"] = new_interval

    def is_enabled(self) -> bool:
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError(
                "The source state dict is empty, possibly because it was saved from a disabled GradScaler."
            )
        self._state = {key: state_dict[key] for key in self._state}
