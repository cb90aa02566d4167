"""Averages gradients over the ranks, in `.grad` itself, as backward makes them.

Each synchronised pass has the same collectives on every rank, whatever its graph and its budget: the buckets in
order, and then a *tally* of who had which gradient. A bucket that lacks one waits for the end of the pass, and then
takes zeros. So no rank is left waiting for another, and all raise the same errors.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight import distributed as dist
from rushlight.core import dtypes
from rushlight.core.devices import allocator_of
from rushlight.core.modes import no_grad
from rushlight.core.node import Node
from rushlight.core.spec import Spec
from rushlight.core.tensor import detached, from_host, read, uninitialized
from rushlight.distributed.algorithms.packing import GradBucket, dense_layout, pack, plan_packs, unpack
from rushlight.nn.parallel import passes
from rushlight.tensor import Tensor

# What is in flight cannot be evicted. Waiting for it sooner changes no collective and no bit.
_SHARE_OF_BUDGET = 16
_WIDE = dtypes.float32, dtypes.float64
_MOST_NAMES = 20
_MOST_OUTPUTS = 4096


class Options(NamedTuple):
    caps: Sequence[int]  # The most bytes in each pack. The last also bounds what is in flight.
    allows_unused: bool
    skips_unused: bool  # All ranks leave the same parameters unused, so a bucket of those need not travel.
    is_static: bool
    shares_group: bool  # Whether the module's own layers have collectives in backward.


class _Flight(NamedTuple):
    pending: Any  # A `Work`, or a hook's future.
    packed: Tensor
    grads: list[Tensor]


class Reducer:
    def __init__(self, parameters: dict[str, Tensor], group: dist.ProcessGroup, options: Options) -> None:
        self._names, self._parameters = list(parameters), list(parameters.values())
        self._indices = {id(parameter): index for index, parameter in enumerate(self._parameters)}
        self._group, self.options, self._device = group, options, self._parameters[0].device
        self.hook: Callable[[GradBucket], Any] | None = None
        self.contributors = self.divisor = group.size()  # They differ from that only inside `join`.
        self.is_armed = False  # Whether a forward pass has asked for the next backward pass to be synchronised.

        self._outputs: set[int] = set()  # The `sequence` of the nodes that made the results of those forward passes.
        self._used = bytearray(len(parameters))  # Since the last reduction, so passes under `no_sync` count.
        self._lacking: set[int] = set()  # What some rank has had no gradient for, since the last forward pass.
        self._flights: deque[_Flight] = deque()
        self._bytes_in_flight = 0

        self._has_learned = False
        self._expected = [1] * len(parameters)  # How many times a pass stores each gradient.
        self._arrange(reversed(range(len(parameters))))
        self.begin(())
        passes.watch(self)

    def _arrange(self, order: Iterable[int]) -> None:
        self._buckets = plan_packs(self._parameters, order, self.options.caps)
        self._bucket_of = {index: number for number, members in enumerate(self._buckets) for index in members}

    def check_last_iteration(self) -> None:
        """Until the next forward pass, another backward pass could still have supplied what was lacking."""
        while self._flights:  # An exception has cut a pass short.
            self._land()
        if self._lacking:
            lacking, self._lacking, self.is_armed = self._lacking, set(), False
            raise RuntimeError(
                "Expected to have finished reduction in the prior iteration before starting a new one: on at least "
                f"one rank, the loss gave no gradient to {self._list(lacking)}. If that is meant, pass "
                "find_unused_parameters=True to DistributedDataParallel, or freeze them before wrapping the module"
            )

    def arm(self, outputs: Iterable[Tensor]) -> None:
        if not self.is_armed or len(self._outputs) > _MOST_OUTPUTS:
            self._outputs.clear()
        self.is_armed = True
        self._outputs.update(output._node.sequence for output in outputs if output._node is not None)

    def begin(self, nodes: Sequence[Node]) -> None:
        """A backward pass is about to run `nodes`."""
        self._counts = [0] * len(self._parameters)
        self._arrivals: list[int] = []
        self._late: set[int] = set()
        self._held_back: int | None = None
        self._awaited = [len(members) for members in self._buckets]
        self._sent = 0
        # A rank whose outputs depend on no parameter this time still owes the others its part.
        self._is_reached = any(node.sequence in self._outputs for node in reversed(nodes)) and any(
            parameter._requires_grad for parameter in self._parameters
        )

    def receive(self, leaf: Tensor) -> None:
        """Backward has stored the gradient of `leaf`."""
        index = self._indices.get(id(leaf))
        if index is None:
            return
        self._used[index] = 1
        if not self.is_armed:
            return
        self._arrivals.append(index)
        self._counts[index] += 1
        if self.options.is_static and not self._has_learned:
            return
        if self._bucket_of.get(index, -1) < self._sent:
            self._late.add(index)
            return
        if self._held_back is not None:
            self._awaited[self._bucket_of[self._held_back]] -= 1
            self._held_back = None
        if self._counts[index] == self._expected[index]:
            if leaf._hooks is None:
                self._awaited[self._bucket_of[index]] -= 1
            else:  # They have yet to run, and may read or change this rank's own gradient.
                self._held_back = index
        if self._may_cross_others():
            return
        while self._sent < len(self._buckets) and not self._awaited[self._sent]:
            with no_grad():
                self._send()

    def _may_cross_others(self) -> bool:
        """If ranks make different gradients, their buckets would fall between different collectives of the layers."""
        options = self.options
        return options.shares_group and not (self._has_learned and (options.is_static or not options.allows_unused))

    def finish(self) -> None:
        if self._arrivals or self._is_reached:
            self._complete()

    def shadow(self) -> None:
        """Answer the other ranks' pass with zeros. The averages replace the gradients here."""
        for parameter in self._parameters:
            parameter._grad = None
        self._used = bytearray(len(self._parameters))
        self.begin(())
        self._complete()

    def _complete(self) -> None:
        bare = [index for index, parameter in enumerate(self._parameters) if parameter._grad is None]
        with no_grad():
            while self._sent < len(self._buckets):
                self._send()
            users, late = self._tally()
        for index in bare:
            if not users[index]:
                self._parameters[index]._grad = None
        if not any(users):  # The pass went through an output that depends on no parameter.
            return
        if not (self.options.allows_unused or self.options.is_static):
            lacking = {index for index, count in enumerate(users) if count < self.contributors}
            self._lacking = self._lacking & lacking if self._lacking else lacking
        self._used = bytearray(len(self._parameters))
        self.is_armed = bool(self._lacking)
        if late:
            raise RuntimeError(self._explain_late(late))
        if not self._has_learned:
            self._learn(users)

    def _send(self) -> None:
        number, members = self._sent, self._buckets[self._sent]
        self._sent += 1
        if self.options.skips_unused and not any(self._used[index] for index in members):
            return
        parameters = [self._parameters[index] for index in members]
        grads = [_dense_gradient(parameter) for parameter in parameters]
        packed = pack(grads)
        if self.hook is None and packed.dtype in _WIDE and self.divisor == self._group.size():
            pending = dist.all_reduce(packed, dist.ReduceOp.AVG, self._group, async_op=True)  # It spares a pass.
        elif self.hook is None:
            # Dividing comes first, so that a sum in 16 bits cannot overflow.
            pending = dist.all_reduce(packed.div_(self.divisor), group=self._group, async_op=True)
        else:
            pending = self.hook(GradBucket(number, packed, parameters, self._sent == len(self._buckets)))
            if not hasattr(pending, "wait"):
                raise RuntimeError(f"a communication hook must return a Future, not {type(pending).__name__}")
        self._flights.append(_Flight(pending, packed, grads))
        self._bytes_in_flight += packed.nbytes
        room, budget = self.options.caps[-1], allocator_of(packed.device).limit
        while self._bytes_in_flight > (room if budget is None else min(room, budget // _SHARE_OF_BUDGET)):
            self._land()

    def _land(self) -> None:
        pending, packed, grads = self._flights.popleft()
        self._bytes_in_flight -= packed.nbytes
        result = pending.wait()
        with no_grad():
            unpack(packed if self.hook is None else _from_hook(result, packed), grads)

    def _tally(self) -> tuple[list[int], list[int]]:
        """How many ranks had each gradient; and those that came too late on any."""
        flags = np.zeros((2, len(self._parameters)), np.int32)
        flags[0], flags[1, list(self._late)] = np.frombuffer(self._used, np.uint8), 1
        tally = self._on_device(flags)
        dist.all_reduce(tally, group=self._group)
        while self._flights:
            self._land()
        users, late = read(tally)
        return users.tolist(), np.flatnonzero(late).tolist()

    def _learn(self, users: list[int]) -> None:
        """Put the buckets in the order in which the first pass made the gradients, on whichever rank was latest."""
        places = np.zeros(len(self._parameters), np.int32)
        places[self._arrivals] = np.arange(len(self._arrivals))
        places[np.array(users) < self.contributors] = np.iinfo(np.int32).max
        latest = self._on_device(places)
        dist.all_reduce(latest, dist.ReduceOp.MAX, self._group)
        order = np.argsort(read(latest), kind="stable").tolist()
        if self.options.is_static:
            order = [index for index in order if users[index]]
            self._expected = self._counts
        self._arrange(order)
        self._has_learned = True

    def _on_device(self, numbers: np.ndarray[Any, Any]) -> Tensor:
        return from_host(numbers, Spec.of(numbers.shape, dtypes.int32, self._device))

    def _explain_late(self, late: list[int]) -> str:
        if self.options.is_static:
            return (
                f"Your training graph has changed in this iteration: {self._list(late)} got more gradients than in "
                "the first. With static_graph=True that must not happen; use find_unused_parameters=True instead"
            )
        return (
            f"Expected to mark a variable ready only once, but {self._list(late)} got another gradient after the "
            "first had been sent, from a backward pass inside a backward pass. Pass static_graph=True to "
            "DistributedDataParallel, or use utils.checkpoint, which starts no such pass"
        )

    def _list(self, indices: Iterable[int]) -> str:
        names = [self._names[index] for index in sorted(indices)]
        rest = len(names) - _MOST_NAMES
        return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def _dense_gradient(parameter: Tensor) -> Tensor:
    """`.grad`, in the layout that all ranks have, and with no graph for the write to spoil."""
    grad, layout = parameter._grad, dense_layout(parameter)
    if grad is None:
        grad = parameter._grad = uninitialized(layout).zero_()
    elif grad._requires_grad or not (grad._spec is layout or grad._spec.lies_like(layout)):
        grad = parameter._grad = uninitialized(layout).copy_(detached(grad))
    return grad


def _from_hook(result: object, packed: Tensor) -> Tensor:
    if isinstance(result, list) and len(result) == 1:
        (result,) = result
    if not isinstance(result, Tensor) or result.numel() != packed.numel():
        found = f"a tensor of shape {tuple(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
        raise RuntimeError(
            f"the future of a communication hook must give a tensor of the bucket's {packed.numel()} elements, "
            f"but gave {found}"
        )
    return result.to(packed.device, packed.dtype).contiguous()
