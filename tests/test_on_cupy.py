"""The kernels that run on CuPy, through the simulator's strict stand-in, against the CPU's."""

import itertools
import math

import numpy as np
import pytest
from cuda_simulator.isolation import on_simulator
from harness import assert_close, assert_same_bits, assert_same_distribution, flatten, run, to_array
from op_table import all_rows
from op_table.rows import Data
from real_cupy import require

import rushlight as torch
from rushlight.core.plan import forget_plans
from rushlight.nn import functional

ALWAYS_TUNED = {"bernoulli", "dropout", "integers", "normal", "uniform"}  # Their planners decline no real dtype.
LARGE = 400  # Elements. Of a row's samples above this, only the smallest are run.


@pytest.fixture
def ran(monkeypatch):
    """Turns the tuned kernels off, holds the others to their temporaries, and collects their names."""
    from cuda_simulator.arrays_cuda import current

    from rushlight.backends.cuda import on_cupy, on_host, registry
    from rushlight.backends.portable.registry import import_families

    names, resolve = set(), on_cupy.resolve

    def resolve_watched(device, name, *request):
        launch = resolve(device, name, *request)

        def watched(*arrays):
            before = current.peak = current.used
            launch.run(*arrays)
            names.add(name)
            assert current.peak - before <= launch.temporaries, f"{name} declared {launch.temporaries} bytes"

        return launch and launch._replace(run=watched)

    import_families("rushlight.backends.cuda.tuned")
    monkeypatch.setattr(registry, "planners", {name: registry.planners[name] for name in ALWAYS_TUNED})
    monkeypatch.setattr(on_cupy, "resolve", resolve_watched)
    monkeypatch.setattr(on_cupy, "_SLACK", 256)
    monkeypatch.setattr(on_host, "_warned", set())
    forget_plans()
    yield names
    forget_plans()


def on_cupy_kernels():
    from rushlight.backends.cuda import adapted, on_cupy
    from rushlight.backends.portable.registry import import_families

    import_families(adapted.__name__)
    return on_cupy.PORTABLE | adapted.planners.keys()


@on_simulator
def test_every_kernel_has_a_place():
    from rushlight.backends.cuda import on_cupy
    from rushlight.backends.portable import registry

    registry.import_families(registry.__package__)
    placed = [*on_cupy_kernels(), *on_cupy.COMPOSED, *on_cupy.HOST_ONLY, *ALWAYS_TUNED]
    assert sorted(placed) == sorted(registry._kernels)


def size_of(sample):
    arguments = flatten([sample.args, list(sample.kwargs.values())])
    return sum(math.prod(each.shape) for each in arguments if isinstance(each, Data))


@on_simulator
@pytest.mark.filterwarnings("ignore:.*runs on the host")
def test_the_table_reaches_every_kernel_and_agrees_with_the_cpu(ran):
    from rushlight.backends.cuda import on_cupy, on_host

    for row in all_rows():
        limit = max(LARGE, min(map(size_of, row.samples)))
        for sample in (each for each in row.samples if size_of(each) <= limit):
            try:
                expected, found = (run(torch, row, sample, device=device) for device in ("cpu", "cuda:0"))
                if found.is_random:
                    assert_same_distribution(found.arrays[: found.results], expected.arrays[: found.results])
                else:
                    assert_close(found.arrays, expected.arrays, row.tolerance)
            except Exception as error:
                error.add_note(f"in the row {row.name}")
                raise
    assert sorted(on_cupy_kernels() - ran) == []
    assert on_host._warned <= {*on_cupy.HOST_ONLY, "spectrum"}  # That is eigvals, beside eig.


def on_both(function, *tensors):
    """The arrays that it gives on the device, and on the CPU."""
    return [[to_array(each) for each in flatten(function(*(t.to(to) for t in tensors)))] for to in ("cuda", "cpu")]


@on_simulator
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.bool, torch.complex128])
def test_duplicate_indices_are_taken_in_order(ran, dtype):
    torch.manual_seed(0)
    x, source = ((3 * torch.randn(rows, 7)).round(decimals=1).to(dtype) for rows in (5, 300))
    if dtype is torch.bfloat16:  # The CPU rounds each partial sum, so these must be exact.
        x, source = x.sign(), source.sign()

    def write(x, source, rows, each):
        return (
            x.index_add(0, rows.int(), source),
            x.scatter_add(0, each, source),
            x.scatter_add(0, rows[:, None].expand(-1, 7), source),
            x.scatter(0, each, source),
            x.t().index_put((each, each.flip(0) - 5), source, accumulate=True),
            x.index_put((rows,), source[0]),
            x.gather(0, each),
        )

    assert_same_bits(*on_both(write, x, source, torch.randint(5, (300,)), torch.randint(5, (300, 7))))


@on_simulator
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, at: x[:, at], IndexError, "index 9 is out of bounds for dimension 1 with size 3"),
        (lambda x, at: x[at - 13, at % 3], IndexError, "index -(4|13) is out of bounds for dimension 0 with size 2"),
        (lambda x, at: x.index_select(1, at % 2 - 1), IndexError, "index -1 is out of bounds"),
        (lambda x, at: x.gather(1, at[None]), RuntimeError, "index 9 is out of bounds for dimension 1"),
        (lambda x, at: x.scatter_(1, at[None], 1), RuntimeError, "index 9 is out of bounds for dimension 1"),
        (lambda x, at: x.index_add_(0, at, x * 0), IndexError, "index 9 is out of bounds for dimension 0"),
        (lambda x, at: at // at, RuntimeError, "ZeroDivisionError"),
        (lambda x, at: functional.binary_cross_entropy(x + 1, x), RuntimeError, "input should be between 0 and 1"),
        (lambda x, at: (x * 0).multinomial(1), RuntimeError, "sum of probabilities <= 0"),
        (lambda x, at: torch.normal(x, -x), RuntimeError, "std >= 0.0, but found -1.0"),
        (lambda x, at: torch.linalg.inv(x[:, :2]), torch.linalg.LinAlgError, "singular"),
        (lambda x, at: torch.linalg.cholesky(-x[:, :2]), torch.linalg.LinAlgError, "not positive-definite"),
    ],
)
def test_bad_values_raise_and_harm_nothing(ran, call, error, message):
    x = torch.ones(2, 3, device="cuda")
    with pytest.raises(error, match=message):
        call(x, torch.tensor([0, 9], device="cuda"))
        torch.cuda.synchronize()
    torch.cuda.synchronize()
    assert x.tolist() == [[1, 1, 1]] * 2


@on_simulator
def test_a_step_on_another_stream_never_waits(ran):
    from cuda_simulator.machine import machine

    x, at = torch.rand(4, 6, device="cuda:1", requires_grad=True), torch.tensor([[1, 1, 3]] * 4, device="cuda:1")
    stream, waits = torch.cuda.Stream("cuda:1"), machine.waits
    with torch.cuda.stream(stream):
        picked = x.gather(1, at) + x[at, at] + x.topk(3).values + x.cumsum(1).tril()[:, :3]
        (picked * (at // at + x.multinomial(3) % 1)).sum().backward()
    assert machine.waits == waits
    assert x.grad.sum().item() == 3 * 12 + (1 + 3 + 6 + 6)


@on_simulator
def test_arithmetic_that_cupy_does_otherwise(ran):
    floats = torch.tensor([1, -1, 0, 1e30, math.inf, -math.nan, 0.1, -0.1, -3])
    integers = torch.tensor([2**62 + 1, -(2**62) - 1, 7, -7, 64, 1])

    def calls(a, b):
        first, second = a[:, None], b[:, None]
        return (
            *(torch.remainder(first, a), first // a, a.sinc(), a.sort().indices, torch.isin(a, a)),
            *(a.repeat(2).argmax(), a[:3].to(torch.uint8), torch.full_like(a, -0.0).signbit(), (a * 1j).logical_not()),
            *(second.fmod(b), second.div(b, rounding_mode="trunc"), second << b, second >> b),
            *(torch.searchsorted(a.sort().values.expand(2, -1), a.expand(2, -1), right=side) for side in (False, True)),
        )

    assert_close(*on_both(calls, floats, integers))


@on_simulator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_round_once(ran, dtype):
    def calls(x):
        return [each.float() for each in (x.cumsum(0), x.mean(), x.softmax(0), x.exp(), x > 0.1, x.clone().relu_())]

    assert_close(*on_both(calls, torch.linspace(-1, 2, 5000).to(dtype)), tolerance=400)


@on_simulator
def test_large_arrays_go_in_blocks(ran, monkeypatch):
    from rushlight.backends.cuda import adapted
    from rushlight.backends.cuda.adapted import attention, sorting

    monkeypatch.setattr(adapted, "BLOCK", 50)
    monkeypatch.setattr(sorting, "_SORTED_AT_ONCE", 50)

    def calls(query, key):
        query, key = query.detach().requires_grad_(), key.detach().requires_grad_()
        mixed = functional.scaled_dot_product_attention(query, key, key, is_causal=True, enable_gqa=True)
        gradients = torch.autograd.grad(mixed.sin().sum(), (query, key))
        return mixed, *gradients, query.argsort(2), functional.conv2d(query, query[:, :, :2, :2])

    torch.manual_seed(0)
    for rows in 2, 7, 12, 25:  # Parts of a head, of a group, of a batch's heads, and of the batch.
        monkeypatch.setattr(attention, "_TILE", 6 * rows)
        forget_plans()
        assert_close(*on_both(calls, torch.randn(2, 4, 5, 3), torch.randn(2, 2, 6, 3)))


@on_simulator
def test_what_runs_on_the_host_says_so(ran):
    with pytest.warns(UserWarning, match="eig has no CUDA kernel"):
        values = torch.linalg.eig(torch.tensor([[2.0, 1], [0, 3]], device="cuda")).eigenvalues
    assert values.real.tolist() == [2, 3]


@on_simulator
@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda cupy, x: x + np.ones(3), "cannot take"),
        (lambda cupy, x: np.asarray(x), "Implicit conversion"),
        (lambda cupy, x: x.max(initial=0), "initial"),
        (lambda cupy, x: cupy.add.at, "at"),
        (lambda cupy, x: cupy.cumsum(x, None, float), "timing"),
        (lambda cupy, x: x[cupy.asarray([3])], "wrap"),
        (lambda cupy, x: x.__setitem__(cupy.asarray([1, 1]), x[:2]), "race"),
    ],
)
def test_the_stand_in_is_strict(misuse, complaint):
    import cupy
    from cuda_simulator.machine import Violation, machine

    from rushlight import extend

    with pytest.raises((TypeError, AttributeError, Violation), match=complaint):
        extend.primitive("Misuse", lambda x, out: misuse(cupy, x))(torch.ones(3, device="cuda"))
    machine.violations.clear()


def real_result_dtypes(ufunc, operands):
    """As `guess_routine` in CuPy's _kernel.pyx, which takes arrays. Numbers are weak unless their kind is higher."""
    ranks = {False: [], True: []}
    for each in operands:
        ranks[isinstance(each, type)].append({"b": 0, "i": 1, "u": 1}.get(np.dtype(each).kind, 2))
    are_weak = ranks[False] and ranks[True] and max(ranks[False]) >= max(ranks[True])
    weaks = tuple(each if are_weak and isinstance(each, type) else False for each in operands)
    loop = ufunc._ops._guess_routine_from_in_types(tuple(map(np.dtype, operands)), weaks)
    return loop and not loop.error_func and loop.out_types


def test_cupy_has_every_loop_that_the_stand_in_accepts():
    cupy = require("cupy")
    from cuda_simulator.arrays import UFUNCS
    from cuda_simulator.arrays_core import result_dtypes

    for name in UFUNCS:
        ufunc = getattr(cupy, name)
        for operands in itertools.product([*map(np.dtype, "?BbhilLefdFD"), int, float, complex], repeat=ufunc.nin):
            try:
                expected = result_dtypes(name, operands)
            except TypeError:
                continue
            assert real_result_dtypes(ufunc, operands) == expected, (name, operands)
