"""Runs a sample of the table on either framework, and puts Rushlight under strain."""

import contextlib
import dataclasses
import functools
import gc
from unittest import mock

import numpy as np
from op_table.rows import Data, Named

import rushlight
from rushlight.backends.cpu import limits
from rushlight.backends.cpu.backend import cpu
from rushlight.core.plan import forget_plans
from rushlight.core.random import cuda_generators
from rushlight.memory.allocator import lease_of
from rushlight.memory.eviction import drop
from rushlight.memory.keeper import keeper

TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 2e-5, "float64": 1e-9}


@dataclasses.dataclass
class Outcome:
    arrays: list  # Results, then first gradients, then second ones. None where there is no gradient.
    strides: list
    requires_grad: list
    results: int  # How many of the arrays are results.
    is_random: bool  # Whether Rushlight drew from a CUDA device's generator, whose numbers are not the CPU's.


def flatten(result):
    return [leaf for item in result for leaf in flatten(item)] if isinstance(result, list | tuple) else [result]


def to_array(value):
    """A copy that does not expose the tensor's memory."""
    if isinstance(value, rushlight.Tensor):
        return value.detach().to("cpu", copy=True).numpy().copy()
    if str(getattr(value, "dtype", None)) == "torch.bfloat16":
        return to_array(value.float()).astype(rushlight.bfloat16.numpy)
    return value.numpy(force=True).copy() if hasattr(value, "detach") else None if value is None else np.asarray(value)


def place(torch, array, device):
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.astype("float32"), dtype=torch.bfloat16, device=device)
    return torch.tensor(array.copy(order="C"), device=device)


def rounded(array, dtype):
    return np.asarray(array).astype(getattr(rushlight, dtype).numpy) if dtype else array


def build_tensor(torch, data, rng, dtype, variant, leaves, device, precision):
    shape = data.shape
    if variant == "empty" and data.free and shape:
        shape = (0, *shape[1:])
    array = rounded(rounded(data.draw(rng, shape), None if data.dtype else precision), data.dtype or dtype)
    if variant == "nonfinite" and data.free and array.dtype.kind == "f" and array.size:
        array.flat[rng.integers(array.size, size=3)] = np.inf, -np.inf, np.nan
    if variant == "strided":  # Dimensions in reverse order, with gaps and an offset.
        array = np.stack([np.full_like(array.T, 77), array.T], -1)
    tensor = place(torch, array, device)
    if data.grad and leaves is not None:
        leaves.append(tensor.requires_grad_())
        tensor = tensor.clone()  # Not a leaf, so that the operation may write to it.
    return tensor[..., 1].permute(tuple(reversed(range(len(shape))))) if variant == "strided" else tensor


def build_arguments(torch, sample, dtype="float32", variant=None, leaves=None, device="cpu", precision=None):
    rng = np.random.default_rng(0)

    def build(item):
        if isinstance(item, Data):
            return build_tensor(torch, item, rng, dtype, variant, leaves, device, precision)
        if isinstance(item, Named):
            return functools.reduce(getattr, item.name.split("."), torch)
        return type(item)(map(build, item)) if type(item) in (list, tuple) else item

    return build(sample.args), {key: build(value) for key, value in sample.kwargs.items()}


def weighted_gradients(torch, outputs, leaves, rng, create_graph, precision=None):
    """Gradients of a random weighting of `outputs`. The weights become leaves too, for the next order."""
    outputs = [out for out in outputs if getattr(out, "requires_grad", False)]
    if not outputs:
        return [None] * len(leaves)
    weights = [
        place(torch, rounded(rng.standard_normal(tuple(out.shape)), precision), out.device).to(out.dtype)
        for out in outputs
    ]
    inputs = list(leaves)
    if create_graph:
        leaves += [weight.requires_grad_() for weight in weights]
    return list(torch.autograd.grad(outputs, inputs, weights, allow_unused=True, create_graph=create_graph))


def device_rng_state(device):
    return None if device == "cpu" else cuda_generators[rushlight.device(device).index].get_state().numpy().tobytes()


def call(torch, row, args, kwargs, device):
    """Only factories get a default device. For other rows it would hide helper tensors that are made on the CPU."""
    is_factory = not any(isinstance(each, torch.Tensor) for each in flatten([args, list(kwargs.values())]))
    try:
        with torch.device(device) if is_factory and device != "cpu" else contextlib.nullcontext():
            return row.bind(torch)(*args, **kwargs)
    finally:
        if device != "cpu":
            torch.cuda.synchronize(device)  # A real device reports a bad index only now.


def run(torch, row, sample, dtype="float32", variant=None, order=1, device="cpu", precision=None):
    """`precision` is a narrow dtype that inputs are first rounded to."""
    torch.manual_seed(0)
    seeded = device_rng_state(device)
    leaves = [] if order else None
    args, kwargs = build_arguments(torch, sample, dtype, variant, leaves, device, precision)
    results = flatten(call(torch, row, args, kwargs, device))
    del args, kwargs
    tensors = [result for result in results if isinstance(result, torch.Tensor)]
    found = list(results)
    if leaves:
        first = weighted_gradients(torch, results, leaves, np.random.default_rng(1), order > 1, precision)
        found += first
        if order > 1:
            # Sine makes every first gradient count, even one that a framework knows to be constant.
            joined = sum(grad.double().sin().sum() for grad in first if grad is not None)
            found += weighted_gradients(torch, [joined], leaves, np.random.default_rng(2), create_graph=False)
    strides = [[step for n, step in zip(t.shape, t.stride(), strict=True) if n > 1] for t in tensors if t.numel()]
    if not any(each == "cpu" for each in sample.args if isinstance(each, str)):
        assert {str(item.device) for item in found if isinstance(item, torch.Tensor)} <= {device}
    is_random = device_rng_state(device) != seeded
    arrays = [to_array(item) for item in found]
    return Outcome(arrays, strides, [t.requires_grad for t in tensors], len(results), is_random)


def assert_close(ours, theirs, tolerance=1):
    assert len(ours) == len(theirs)
    for place, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if a is None or b is None:  # No gradient at all is a gradient of zeros.
            assert not np.any(b if a is None else a), f"array {place} is missing on one side"
            continue
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"array {place}"
        if a.dtype.kind != "f":
            np.testing.assert_array_equal(a, b, err_msg=f"array {place}")
            continue
        coarsest = max(TOLERANCES.get(each.dtype.name, 0) for each in theirs if each is not None)
        scale = max(float(np.abs(b[np.isfinite(b)]).max(initial=0)), 1)
        limit = coarsest * tolerance
        np.testing.assert_allclose(a, b, rtol=limit, atol=limit * scale / 4, err_msg=f"array {place}")


def assert_same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test, at a level that equal distributions fail once in a million."""
    for place, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"array {place}"
        if a.size:
            a, b = np.sort(a.astype("float64"), None), np.sort(b.astype("float64"), None)
            points = np.concatenate([a, b])
            gap = np.abs(np.searchsorted(a, points, "right") - np.searchsorted(b, points, "right")).max() / a.size
            assert gap <= np.sqrt(np.log(2e6) / a.size), f"array {place} has another distribution"


def assert_same_bits(ours, theirs):
    assert len(ours) == len(theirs)
    for place, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        assert (a is None) == (b is None), f"array {place}"
        assert a is None or a.dtype == object or a.tobytes() == b.tobytes(), f"array {place} differs:\n{a}\n{b}"


@contextlib.contextmanager
def instruction_set(name):
    before = cpu.instruction_set
    try:
        cpu.use(name)
        forget_plans()
        yield
    finally:
        cpu.use(before)
        forget_plans()


@contextlib.contextmanager
def threads(count):
    """That many run, however few CPUs there are."""
    before = rushlight.get_num_threads()
    try:
        with mock.patch.object(limits, "usable_cpus", return_value=count):
            rushlight.set_num_threads(count)
        yield
    finally:
        rushlight.set_num_threads(before)


@contextlib.contextmanager
def forced_eviction(chance=1.0, seed=0, budget="16GiB", device="cpu"):
    """Before an allocation, evict each value that can be with this chance. New buffers start as garbage.

    If spilling is on, half of them are spilled, constants and tiny values too.
    """
    allocator, rng = keeper.allocators[device], np.random.default_rng(seed)
    allocate, least_listed, steward = allocator.allocate, allocator.least_listed, keeper.stewards[allocator]

    def evict_then_allocate(nbytes, *origin):
        for value in steward.evictor.candidates() if steward.spiller.is_on else ():
            if rng.random() < chance / 2 and not value.is_pinned() and lease_of(value.buffer):
                steward.spiller.spill(value)
        if rng.random() < 0.5:
            steward.spiller.settle_oldest()
        if (due := steward.spiller.next_due(keeper.itinerary.now)) and allocator.fits(nbytes + (1 << 20)):
            del allocator.allocate
            try:
                steward.spiller.prefetch(due)
            finally:
                allocator.allocate = evict_then_allocate
        for value in list(keeper.history.evictable):
            if value not in keeper._replayer.wanted and rng.random() < chance:
                drop(keeper.history, value)
        buffer = allocate(nbytes, *origin)
        buffer[:] = 0xFF if isinstance(buffer, np.ndarray) else np.full(len(buffer), 0xFF, np.uint8)
        return buffer

    with rushlight.memory.budget(budget, device):
        allocator.allocate, allocator.least_listed, allocator.is_busy = evict_then_allocate, 1, True
        try:
            yield
        finally:
            del allocator.allocate
            allocator.least_listed = least_listed


def _books(device):
    allocated, history = rushlight.memory.stats(device).allocated, keeper.history
    return (
        allocated,
        len(history.evictable),
        len(history.stranded),
        len(history.held),
        len(history.anchors),
        len(history.recipes),
    )


@contextlib.contextmanager
def nothing_left(device="cpu"):
    """The block must leave no byte allocated, and no value or recipe in the history."""
    before = _books(device)
    yield
    for _ in range(3):
        if all(now <= then for now, then in zip(_books(device), before, strict=True)):
            return
        gc.collect()  # Overwriting a saved tensor can tie a graph in a cycle, as in PyTorch.
    raise AssertionError(f"the books went from {before} to {_books(device)}")
