"""Anomaly mode: find the line of the forward pass whose gradient fails, or is NaN."""

from __future__ import annotations

import contextlib
import traceback
import warnings
from collections.abc import Iterator

from rushlight.core.node import Gradients, Node, anomaly

__all__ = ["detect_anomaly", "set_detect_anomaly"]


class set_detect_anomaly:
    """Set the mode at once, for all threads; as a context, only for its extent."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._outer = anomaly.enabled, anomaly.check_nan
        anomaly.enabled, anomaly.check_nan = mode, check_nan

    def __enter__(self) -> None:
        """The mode is already set."""

    def __exit__(self, *exception: object) -> None:
        anomaly.enabled, anomaly.check_nan = self._outer


@contextlib.contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    with set_detect_anomaly(True, check_nan):
        yield


def is_anomaly_enabled() -> bool:
    return anomaly.enabled


def checked_backward(node: Node, grads: Gradients, needs: tuple[bool, ...], spare: bool) -> Gradients:
    try:
        found = node.backward(grads, needs, spare)
        for index, grad in enumerate(found if anomaly.check_nan else ()):
            if grad is not None and needs[index] and grad.isnan().any():
                raise RuntimeError(f"Function '{node.name()}' returned nan values in its {index}th output.")
        return found
    except Exception:
        where = "It was made before anomaly mode was on."
        if node.trace is not None:
            where = "Traceback of forward call that caused the error:\n" + "".join(traceback.format_list(node.trace))
        warnings.warn(f"Error detected in {node.name()}. {where}", stacklevel=1)
        raise
