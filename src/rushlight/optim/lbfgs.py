"""Limited-memory BFGS (Liu and Nocedal, 1989)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.modes import enable_grad, no_grad
from rushlight.ops.creation import zeros_like
from rushlight.ops.joining import cat
from rushlight.optim.fused import as_real
from rushlight.optim.line_search import Trial, strong_wolfe
from rushlight.optim.optimizer import Optimizer, ParamsT
from rushlight.tensor import Tensor

_LEAST_CURVATURE = 1e-10  # A pair with less would spoil the estimate of the Hessian.
_SHORTEST_MOVE = 1e-9  # In the line search.


class LBFGS(Optimizer):
    """A quasi-Newton method on all parameters as one vector, of which it keeps `2 * history_size` copies."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if not lr >= 0:
            raise ValueError(f"LBFGS: Invalid learning rate: {lr}. It must be 0 or more")
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS doesn't support parameter groups, but got {len(self.param_groups)}")

    @no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Run up to `max_iter` iterations, and return the loss from before them."""
        if closure is None:
            raise TypeError("LBFGS.step needs a closure that computes the loss and its gradients")
        (group,) = self.param_groups
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: only 'strong_wolfe' is supported, not {group['line_search_fn']!r}")
        state = self.state[group["params"][0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        last_eval, tolerance = state["func_evals"] + group["max_eval"], group["tolerance_change"]

        def evaluate() -> tuple[Any, Tensor]:
            state["func_evals"] += 1
            with enable_grad():
                loss = closure()
            return loss, self._flat_grad()

        first_loss, grad = evaluate()
        loss = float(first_loss)
        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            direction, size = _direction(state, grad, group["history_size"]), float(group["lr"])
            if state["n_iter"] == 1:
                size /= max(1.0, float(grad.abs().sum()))
            state.update(d=direction, t=size, prev_flat_grad=grad, prev_loss=loss)
            slope = float(grad.dot(direction))
            if slope > -tolerance:
                break
            if group["line_search_fn"]:
                origin = Trial(0.0, loss, grad, slope)
                state["t"], loss, grad, _ = self._search(
                    evaluate, origin, direction, size, last_eval - state["func_evals"]
                )
            self._move(direction, state["t"])
            if remaining and not group["line_search_fn"]:
                value, grad = evaluate()
                loss = float(value)
            change = min(abs(loss - state["prev_loss"]), _largest(direction) * abs(float(state["t"])))
            if state["func_evals"] >= last_eval or change < tolerance:
                break
        return first_loss

    def _flat_grad(self) -> Tensor:
        grads = (zeros_like(param) if param._grad is None else param._grad for param in self._all_params())
        return cat([as_real(grad).reshape(-1) for grad in grads])

    def _move(self, direction: Tensor, size: float) -> None:
        params = list(map(as_real, self._all_params()))
        for param, part in zip(params, direction.split([param.numel() for param in params]), strict=True):
            param.add_(part.view_as(param), alpha=size)

    def _search(
        self, evaluate: Callable[[], tuple[Any, Tensor]], origin: Trial, direction: Tensor, size: float, max_trials: int
    ) -> Trial:
        """It leaves the parameters where they were."""
        start = [param.clone() for param in self._all_params()]

        def try_step(step: float) -> Trial:
            self._move(direction, step)
            loss, grad = evaluate()
            for param, value in zip(self._all_params(), start, strict=True):
                param.copy_(value)
            return Trial(step, float(loss), grad, float(grad.dot(direction)))

        return strong_wolfe(try_step, origin, size, _SHORTEST_MOVE / _largest(direction), max_trials)


def _direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Learn from the last move, and apply the estimate of the inverse Hessian to `-grad` by the two-loop recursion."""
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    curvature = change.dot(move)
    if curvature > _LEAST_CURVATURE:
        for name, newest in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[name] = [*state[name], newest][-history_size:]
        state["H_diag"] = curvature / change.dot(change)
    history = list(zip(state["old_dirs"], state["old_stps"], map(float, state["ro"]), strict=True))
    direction, weights = -grad, []
    for change, move, rho in reversed(history):
        weights.append(float(move.dot(direction)) * rho)
        direction.add_(change, alpha=-weights[-1])
    direction.mul_(state["H_diag"])
    for change, move, rho in history:
        direction.add_(move, alpha=weights.pop() - float(change.dot(direction)) * rho)
    return direction


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())
