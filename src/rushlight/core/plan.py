"""Plans: all that follows from an operation and its operands' specs, worked out once."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from types import NoneType
from typing import Any

from rushlight.backends.interface import SCRATCH_PADDING, Array, Launch, Viewer, do_nothing
from rushlight.core.devices import CPU, META, allocator_of, cuda_device, device
from rushlight.core.op import Op
from rushlight.core.op_node import Derivative
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, origin_of
from rushlight.memory.errors import refused, tolerated

# The model of time by which eviction prices a replay. It is fixed, so that runs repeat.
_SECONDS_PER_CALL, _BYTES_PER_SECOND, _FLOPS_PER_SECOND = 15e-6, 15e9, 180e9

_SCRATCH_SHARE = 1 / 8  # Of a budget.
_MAX_PLANS = 4096


class Form(enum.IntEnum):
    """Where an operation's results go. Targets are the leading operands."""

    NEW = enum.auto()  # Into new memory.
    UPDATE = enum.auto()  # Into one target, which the kernel also reads as its first operand.
    OVERWRITE = enum.auto()  # Into targets that the kernel gets only as `out`.


class _MixedDevices(Exception):
    """Its arguments are two devices. Whoever has the tensors turns it into the error that users see."""


class Plan:
    """A resolved kernel, with the specs of its arguments. A recipe keeps its plan, whatever settings change later."""

    def __init__(self, op: Op, form: Form, targets: int, specs: Sequence[Any]) -> None:
        try:
            inferred = op.infer(*_on_one_device(op, specs, targets))
        except AttributeError as error:
            # Rules read the fields of a `Spec`, and are given the type of anything that is not a tensor.
            if not any(error.obj is spec for spec in specs if not isinstance(spec, Spec)):
                raise
            given = getattr(error.obj, "__name__", "None")
            raise TypeError(f"{op.kernel}: expected a Tensor, but got {given}") from None
        if form is not Form.NEW:
            inferred = tuple(specs[:targets])
        self.results: tuple[Spec, ...] = inferred if isinstance(inferred, tuple) else (inferred,)
        self.skipped = targets if form is Form.OVERWRITE else 0
        self.operands = specs[self.skipped :]
        self.op, self.derivative = op, Derivative(op, specs, self.results)

        tensors = [spec for spec in (*self.operands, *self.results) if isinstance(spec, Spec)]
        self.allocator = allocator_of(self.results[0].device)
        # For each tensor that the kernel reads, its place among the arguments and its viewer.
        self.reads = [(place, _viewer(spec)) for place, spec in enumerate(self.operands) if isinstance(spec, Spec)]
        # For each result, its bytes and its viewer. Where it is a target, its place is after the operands.
        self.makes = [(spec, spec.span * spec.dtype.itemsize, _viewer(spec)) for spec in self.results]
        self.reads_and_writes = self.reads + [(len(self.operands) + n, each[2]) for n, each in enumerate(self.makes)]

        launch = Launch(do_nothing)
        if any(spec.numel for spec in self.results):
            launch = self._resolve(op)
        self.run, self.scratch, self.temporaries = launch.run, launch.scratch, launch.temporaries
        self.has_extras = bool(launch.scratch or launch.temporaries)
        self._least_scratch = launch.least_scratch or launch.scratch

        self.traffic = sum(min(spec.numel, spec.span) * spec.dtype.itemsize for spec in tensors) + self.temporaries
        self.cost = _SECONDS_PER_CALL + self.traffic / _BYTES_PER_SECOND + op.flops(*specs) / _FLOPS_PER_SECOND

    def _resolve(self, op: Op) -> Launch:
        place = self.results[0].device
        foreign = {
            index: each
            for index, each in enumerate(self.operands)
            if isinstance(each, Spec) and each.device is not place
        }
        if foreign and op.kernel == "copy" and place is not META:
            source, target = foreign[0], self.results[0]
            assert source.is_dense and (source.shape, source.dtype) == (target.shape, target.dtype)
            assert source.lies_like(target), "ops/copying.py gives both sides of a transfer one layout"
            return Launch(cuda_device(source.device if place is CPU else place).transfer)
        layouts = [spec.layout if isinstance(spec, Spec) else spec for spec in self.operands]
        results = [spec.layout for spec in self.results]
        launch = self.allocator.backend.resolve(op.kernel, layouts, results, op.parameters())
        if place.type != "cuda" or not (foreign or launch.temporaries):
            return launch
        allocator, run = self.allocator, launch.run

        def run_on_device(*given: Any) -> None:
            """Host scalars go over first. Like the kernel's temporaries, they are set aside in the books."""
            arguments, backend = list(given), allocator.backend
            try:
                for index, spec in foreign.items():
                    buffer = backend.pages.small(spec.dtype.itemsize)
                    arguments[index] = backend.view((), spec.dtype.numpy, buffer, 0, ())
                    backend.upload(given[index], arguments[index])
                run(*arguments)
            except MemoryError:
                raise refused(allocator.device, launch.temporaries, allocator.allocated) from None

        unit = allocator.backend.pages.small_unit
        return launch._replace(run=run_on_device, temporaries=launch.temporaries + len(foreign) * unit)

    def reserve_extras(self, arguments: list[Any]) -> object:
        """Append the scratch to `arguments`. Hold the result while the kernel runs."""
        if self.scratch:
            arguments.append(self._reserve_scratch())
        return self.allocator.set_aside(self.temporaries) if self.temporaries else None

    def _reserve_scratch(self) -> Array:
        """Scratch grows with the thread count. So that a budget works on any machine, threads give way to it."""
        budget, least = self.allocator.budget, self._least_scratch
        size = self.scratch if budget is None else min(self.scratch, int(budget * _SCRATCH_SHARE))
        if not self.allocator.is_busy and self.allocator.ceiling is None and size >= least:
            return self.allocator.allocate(size + SCRATCH_PADDING)
        if size > least:
            with tolerated:
                return self.allocator.scratch(size + SCRATCH_PADDING)
        return self.allocator.scratch(least + SCRATCH_PADDING)

    def replay(self, places: Sequence[Any], target: tuple[int, bool] | None, inputs: list[Array], spare: bool) -> Any:
        """Run again, as a recipe's `remake`.

        `places` has the offset of each tensor operand, and any other operand as it is. For a write, `target` has
        its offset, and whether the first of `inputs` is the value that it was applied to.
        """
        offset, updates = target or (0, False)
        if updates:
            outputs = [inputs[0] if spare else self.allocator.allocate(len(inputs[0]))]
            if not spare:
                outputs[0][:] = inputs[0]
            # Operands in the written storage read from the output, just as they did the first time.
            sources = iter([outputs[0] if buffer is inputs[0] else buffer for buffer in inputs[1:]])
        else:
            outputs = [self.allocator.allocate(nbytes) for _, nbytes, _ in self.makes]
            sources = iter(inputs)
        arguments = list(places)
        for place, view in self.reads:
            arguments[place] = view(next(sources), places[place])
        arguments += [view(buffer, offset) for buffer, (_, _, view) in zip(outputs, self.makes, strict=True)]
        token = self.reserve_extras(arguments)
        self.run(*arguments)
        del token
        return outputs


def _viewer(spec: Spec) -> Viewer:
    return allocator_of(spec.device).backend.viewer(spec.layout)


def _on_one_device(op: Op, specs: Sequence[Any], targets: int) -> Sequence[Any]:
    """The specs that `infer` sees. As in PyTorch, a CPU tensor of no dimensions goes with any device."""
    tensors = [spec for spec in specs if isinstance(spec, Spec)]
    if len({spec.device for spec in tensors}) <= 1:
        return specs
    if op.kernel == "copy":
        if tensors[-1].device is META:
            raise NotImplementedError("Cannot copy out of meta tensor; no data!")
        return specs
    fixed = [*specs[:targets], *(spec for spec in tensors if spec.ndim or spec.device is not CPU)]
    first, *others = dict.fromkeys(spec.device for spec in fixed)
    if others:
        raise _MixedDevices(first, others[0])
    return [spec.on(first) if isinstance(spec, Spec) else spec for spec in specs]


_plans: dict[tuple[Any, ...], Any] = {}


def plan_for(op: Op, operands: Sequence[Any], form: Form = Form.NEW, targets: int = 0) -> Plan:
    key = [op, form]
    for operand in operands:
        key.append(operand._spec if isinstance(operand, Tensor) else type(operand))
    plan: Plan | None = _plans.get(tuple(key))
    return plan or _new_plan(tuple(key), operands, targets)


def _new_plan(key: tuple[Any, ...], operands: Sequence[Any], targets: int) -> Plan:
    op, form, *specs = key
    try:
        plan = Plan(op, form, targets, [None if spec is NoneType else spec for spec in specs])
    except _MixedDevices as mixed:
        raise mixed_devices(op.kernel, operands, *mixed.args) from None
    _remember(key, plan)
    return plan


def mixed_devices(name: str, operands: Sequence[Any], *places: device) -> RuntimeError:
    tensors = sorted((each for each in operands if isinstance(each, Tensor)), key=lambda each: not each._spec.ndim)
    first, second = (next(each for each in tensors if each._spec.device is place) for place in places)
    found = (
        f"one of shape {each._spec.shape} on {each._spec.device}, made at {origin_of(each)[0]}"
        for each in (first, second)
    )
    return RuntimeError(
        f"Expected all tensors to be on the same device, but found at least two devices, {places[0]} and {places[1]}: "
        f"{name} got {', and '.join(found)}. Move one of them with .to(device)."
    )


def view_plan_for(op: Op, spec: Spec) -> tuple[list[tuple[Spec, int]], Derivative]:
    plan: tuple[list[tuple[Spec, int]], Derivative] | None = _plans.get((op, spec))
    if plan is None:
        views = op.infer(spec)
        plan = views, Derivative(op, (spec,), [view for view, _ in views])
        _remember((op, spec), plan)
    return plan


def _remember(key: tuple[Any, ...], plan: object) -> None:
    if len(_plans) >= _MAX_PLANS:
        forget_plans()
    _plans[key] = plan


def forget_plans() -> None:
    """Call this when a setting that kernels are resolved by has changed."""
    _plans.clear()
