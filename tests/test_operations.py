"""Every check, on every row of the table in op_table/. With `--device cuda`, Rushlight runs them there."""

import contextlib
import re
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from harness import (
    TOLERANCES,
    assert_close,
    assert_same_bits,
    assert_same_distribution,
    build_arguments,
    call,
    forced_eviction,
    instruction_set,
    run,
    threads,
)
from op_table import all_rows

import rushlight
from rushlight.backends.cpu import _runtime
from rushlight.backends.cpu.backend import cpu
from rushlight.core import op, op_node
from rushlight.core.plan import forget_plans

ROWS = all_rows()
NUMPY_BUFFERS = 256 << 10  # NumPy casts and reduces through small buffers of its own.
BAD_INDEX = re.compile("out of (bounds|range)")
REFUSALS = RuntimeError, IndexError, ValueError, AssertionError


@pytest.fixture(scope="module", autouse=True)
def an_oracle_in_full_precision():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # Importing op_db forbids a plain assignment.
        yield


def each_row(*unless_skipped):
    rows = [row for row in ROWS if not row.skip.keys() & set(unless_skipped)]
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


@contextlib.contextmanager
def noting(number):
    try:
        yield
    except Exception as error:
        error.add_note(f"in sample {number}")
        raise


def on_pytorch(row, sample, **how):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return run(torch, row, sample, **how)


def assert_same_values(row, sample, ours, theirs, device, **how):
    """`theirs` is from PyTorch's CPU. Where its own devices disagree, as on ties, the answer of either will do."""
    if ours.is_random:
        assert_same_distribution(ours.arrays[: ours.results], theirs.arrays[: theirs.results])
        return
    if device != "cpu" and torch.cuda.is_available():
        with contextlib.suppress(*REFUSALS):
            assert_close(ours.arrays, on_pytorch(row, sample, device=device, **how).arrays, row.tolerance)
            return
    assert_close(ours.arrays, theirs.arrays, row.tolerance)


def compare_with_pytorch(row, device, check_strides=False, may_refuse=False, **how):
    for number, sample in enumerate(row.samples):
        with noting(number):
            try:
                theirs = on_pytorch(row, sample, **how)
            except REFUSALS:
                if not may_refuse:
                    raise
                with contextlib.suppress(*REFUSALS):
                    run(rushlight, row, sample, device=device, **how)  # It may accept more, but must not crash.
                continue
            ours = run(rushlight, row, sample, device=device, **how)
            assert_same_values(row, sample, ours, theirs, device, **how)
            assert ours.requires_grad == theirs.requires_grad
            if check_strides and "strides" not in row.skip:
                assert ours.strides == theirs.strides


@each_row("pytorch")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_and_gradients(row, dtype, device):
    compare_with_pytorch(row, device, check_strides=True, dtype=dtype)


@each_row("pytorch", "second")
def test_second_gradients(row, device):
    compare_with_pytorch(row, device, dtype="float64", order=2)


@each_row("pytorch")
def test_strided_inputs(row, device):
    compare_with_pytorch(row, device, check_strides=True, may_refuse=True, variant="strided")


@each_row("pytorch", "empty")
def test_empty_inputs(row, device):
    compare_with_pytorch(row, device, may_refuse=True, variant="empty")


@each_row("pytorch", "nonfinite")
def test_nan_and_infinity(row, device):
    compare_with_pytorch(row, device, may_refuse=True, variant="nonfinite", order=0)


def distances(narrow, wide):
    """For each array, its greatest error as a share of its greatest element."""
    for a, b in zip(narrow.arrays, wide.arrays, strict=True):
        a, b = (np.zeros(()) if each is None else each.astype("complex128") for each in (a, b))
        with np.errstate(all="ignore"):
            errors = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
        yield errors.max(initial=0) / np.abs(b[np.isfinite(b)]).max(initial=1)


@each_row("pytorch", "narrow")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.not_on_cpu
def test_narrow_dtypes(row, dtype, device):
    """Against float32 on the same inputs, wherever PyTorch's own narrow result is near to that."""
    limit, compared = TOLERANCES[dtype] * row.tolerance, 0
    for number, sample in enumerate(row.samples):
        with noting(number):
            try:
                theirs = on_pytorch(row, sample, dtype=dtype, precision=dtype)
                wide = on_pytorch(row, sample, precision=dtype)
                allowed = list(distances(theirs, wide))
            except REFUSALS:
                continue
            ours = run(rushlight, row, sample, dtype=dtype, precision=dtype, device=device)
            compared += 1
            if ours.is_random:
                assert_same_distribution(ours.arrays[: ours.results], theirs.arrays[: theirs.results])
                continue
            for a, b in zip(ours.arrays, theirs.arrays, strict=True):
                assert a is None or b is None or (a.shape, a.dtype) == (b.shape, b.dtype)
            for place, (found, own) in enumerate(zip(distances(ours, wide), allowed, strict=True)):
                assert found <= 3 * limit or not own <= limit, f"array {place} is off by {found:.2g}"
    if not compared:
        pytest.skip(f"PyTorch has no {dtype} for this")


@pytest.mark.parametrize("row", [row for row in ROWS if row.errors], ids=lambda row: row.name)
def test_errors(row, device):
    for number, failure in enumerate(row.errors):
        with noting(number):
            args, kwargs = build_arguments(torch, failure.sample)
            with pytest.raises(Exception) as theirs:
                row.bind(torch)(*args, **kwargs)
            args, kwargs = build_arguments(rushlight, failure.sample, device=device)
            with pytest.raises(Exception) as ours:
                call(rushlight, row, args, kwargs, device)
            # A bad index is found by a device's kernel, which cannot know whose it was. PyTorch's would abort.
            if not (device != "cpu" and all(BAD_INDEX.search(str(each.value)) for each in (ours, theirs))):
                assert issubclass(ours.type, theirs.type), ours.value
                ours.match(failure.pattern)


def run_all(row, **how):
    """The arrays of each sample, contiguous and strided."""
    arrays = []
    for sample in row.samples:
        arrays += run(rushlight, row, sample, **how).arrays
        try:
            arrays += run(rushlight, row, sample, variant="strided", **how).arrays
        except RuntimeError as error:
            if "stride" not in str(error):
                raise
    return arrays


@each_row()
@pytest.mark.only_on_cpu
def test_tuned_kernels_match_portable_ones(row):
    with instruction_set("portable"):
        portable = run_all(row)
    for name in cpu.instruction_sets:
        with instruction_set(name):
            for ours, theirs in zip(run_all(row), portable, strict=True):
                assert_close([ours], [theirs], row.tolerance)


@each_row()
def test_no_bit_depends_on_threads_scratch_or_eviction(row, monkeypatch, device):
    with threads(1):
        alone = run_all(row, device=device)
    loops = _runtime.shared_loops()
    with threads(3), forced_eviction(device=device):
        assert_same_bits(run_all(row, device=device), alone)
        monkeypatch.setattr("rushlight.core.plan._SCRATCH_SHARE", 0)
        assert_same_bits(run_all(row, device=device), alone)
    if _runtime.shared_loops() > loops:  # Most samples are too small to be split. test_threads.py has large ones.
        for count in (2, 16):
            with threads(count):
                assert_same_bits(run_all(row, device=device), alone)


@each_row()
@pytest.mark.parametrize("library", ["portable", cpu.instruction_sets[0]])
@pytest.mark.only_on_cpu
def test_kernels_declare_their_temporaries(row, library, monkeypatch):
    resolve = cpu.resolve

    def resolve_watched(kernel, *arguments):
        launch = resolve(kernel, *arguments)

        def watched(*arrays):
            tracemalloc.start()
            try:
                launch.run(*arrays)
                used = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
            assert used <= launch.temporaries + NUMPY_BUFFERS, f"{kernel} declared {launch.temporaries} bytes"

        return launch._replace(run=watched)

    with instruction_set(library):
        run_all(row)  # Imports and tables that are made on first use are not temporaries.
        monkeypatch.setattr(cpu, "resolve", resolve_watched)
        forget_plans()
        run_all(row)


@pytest.mark.only_on_cpu
def test_every_primitive_has_a_row(monkeypatch):
    used, prepare = set(), op_node.Derivative.__init__

    def noting_use(self, primitive, *specs):
        used.add(type(primitive))
        prepare(self, primitive, *specs)

    monkeypatch.setattr(op_node.Derivative, "__init__", noting_use)
    forget_plans()
    for row in ROWS:
        for sample in row.samples:
            for order in (1,) if "second" in row.skip else (1, 2):
                run(rushlight, row, sample, order=order)
    assert sorted(each.__name__ for each in set(op.primitives) - used) == []
