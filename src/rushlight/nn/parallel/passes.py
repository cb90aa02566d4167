"""Tells each reducer of the backward passes that concern it.

It listens to the engine's events, and puts no hook on the parameters: with one, a gradient would have to be whole
before it could be added to `.grad`, which is a second copy.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rushlight.autograd.hook_calls import queue_callback
from rushlight.core import events
from rushlight.core.node import Node, Pass
from rushlight.tensor import Tensor

if TYPE_CHECKING:
    from rushlight.nn.parallel.reducer import Reducer


class _Current(threading.local):
    reducers: Sequence[Reducer] = ()  # Oldest first, so that all ranks finish them in one order.


_current = _Current()
_reducers: list[weakref.ref[Reducer]] = []


def watch(reducer: Reducer) -> None:
    """For as long as it lives."""
    if _began not in events.backward_began:
        events.backward_began.append(_began)
        events.backward_ended.append(_ended)
        events.gradient_stored.append(_stored)
    _reducers[:] = [*(each for each in _reducers if each() is not None), weakref.ref(reducer)]


def _began(backward: Pass, outputs: Sequence[Tensor], nodes: Sequence[Node]) -> None:
    if not backward.is_nested:  # One that is counts as part of the outer one.
        _current.reducers = [reducer for each in _reducers if (reducer := each()) is not None]
        for reducer in _current.reducers:
            if reducer.is_armed:
                reducer.begin(nodes if backward.fills_every_grad else ())
                queue_callback(reducer.finish)


def _stored(leaf: Tensor) -> None:
    for reducer in _current.reducers:
        reducer.receive(leaf)


def _ended(backward: Pass) -> None:
    if not backward.is_nested:
        _current.reducers = ()
