"""What the engine announces, so that diagnosis can watch a program from above. With no listener, each costs nothing.

A listener must keep alive nothing that it is given.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec

if TYPE_CHECKING:
    from rushlight.core.node import Node, Pass
    from rushlight.core.saved import Saved
    from rushlight.core.storage import Storage
    from rushlight.core.tensor import Tensor
    from rushlight.optim.optimizer import Optimizer

Arguments = ParamSpec("Arguments")


class Event(list[Callable[Arguments, None]], Generic[Arguments]):
    """Its listeners. Hot paths loop over them directly, which spares a call."""

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        for listener in tuple(self):
            listener(*args, **kwargs)


# A kernel has run: its operands, and the tensors that it made or wrote to. The keeper's lock is free.
ran: Event[[Sequence[Any], Sequence[Tensor]]] = Event()
# A storage's bytes have been handed out, other than to a kernel.
opened: Event[[Storage]] = Event()

# A node is being made, and so far has only the fields of `Node`.
node_made: Event[[Node]] = Event()
saved: Event[[Saved, Tensor]] = Event()
# The pass, the tensors that it starts from, and its nodes but for the leaves, oldest first.
backward_began: Event[[Pass, Sequence[Tensor], Sequence[Node]]] = Event()
backward_ended: Event[[Pass]] = Event()
gradient_stored: Event[[Tensor]] = Event()  # A leaf's `.grad` has been set or added to.

# The second tensor is the first without its history. The text is how: "detach()", ".data" or "tensor(...)".
detached: Event[[Tensor, Tensor, str]] = Event()
read: Event[[Tensor]] = Event()  # Python has been given a copy of its elements, by `item` or `tolist`, say.
exported: Event[[Tensor]] = Event()  # NumPy is about to be given its memory.
imported: Event[[Tensor]] = Event()  # It has been made from NumPy's or Python's data.

subclassed: Event[[type[Tensor]]] = Event()
registered: Event[[Tensor]] = Event()  # A module has been given it, as a parameter or a buffer.
optimizer_made: Event[[Optimizer]] = Event()
step_began: Event[[Optimizer]] = Event()
step_ended: Event[[Optimizer]] = Event()
