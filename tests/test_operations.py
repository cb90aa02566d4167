"""Every check, on every row of the table in op_table/."""

import contextlib
import tracemalloc
import warnings

import pytest
import torch
from harness import assert_close, assert_same_bits, build_arguments, forced_eviction, instruction_set, run, threads
from op_table import all_rows

import rushlight
from rushlight.backends.cpu.backend import cpu
from rushlight.core import op, op_node
from rushlight.core.plan import forget_plans

ROWS = all_rows()
NUMPY_BUFFERS = 256 << 10  # NumPy casts and reduces through small buffers of its own.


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


def compare_with_pytorch(row, check_strides=False, may_refuse=False, **how):
    for number, sample in enumerate(row.samples):
        with noting(number):
            try:
                theirs = on_pytorch(row, sample, **how)
            except (RuntimeError, IndexError, ValueError, AssertionError):
                if not may_refuse:
                    raise
                with contextlib.suppress(RuntimeError, IndexError, ValueError, AssertionError):
                    run(rushlight, row, sample, **how)  # It may accept more, but must not crash.
                continue
            ours = run(rushlight, row, sample, **how)
            assert_close(ours.arrays, theirs.arrays, row.tolerance)
            assert ours.requires_grad == theirs.requires_grad
            if check_strides and "strides" not in row.skip:
                assert ours.strides == theirs.strides


@each_row("pytorch")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_and_gradients(row, dtype):
    compare_with_pytorch(row, check_strides=True, dtype=dtype)


@each_row("pytorch", "second")
def test_second_gradients(row):
    compare_with_pytorch(row, dtype="float64", order=2)


@each_row("pytorch")
def test_strided_inputs(row):
    compare_with_pytorch(row, check_strides=True, may_refuse=True, variant="strided")


@each_row("pytorch", "empty")
def test_empty_inputs(row):
    compare_with_pytorch(row, may_refuse=True, variant="empty")


@each_row("pytorch", "nonfinite")
def test_nan_and_infinity(row):
    compare_with_pytorch(row, may_refuse=True, variant="nonfinite", order=0)


@pytest.mark.parametrize("row", [row for row in ROWS if row.errors], ids=lambda row: row.name)
def test_errors(row):
    for number, failure in enumerate(row.errors):
        with noting(number):
            args, kwargs = build_arguments(torch, failure.sample)
            with pytest.raises(Exception) as theirs:
                row.bind(torch)(*args, **kwargs)
            args, kwargs = build_arguments(rushlight, failure.sample)
            with pytest.raises(theirs.type, match=failure.pattern):
                row.bind(rushlight)(*args, **kwargs)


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
def test_tuned_kernels_match_portable_ones(row):
    with instruction_set("portable"):
        portable = run_all(row)
    for name in cpu.instruction_sets:
        with instruction_set(name):
            for ours, theirs in zip(run_all(row), portable, strict=True):
                assert_close([ours], [theirs], row.tolerance)


@each_row()
def test_no_bit_depends_on_threads_scratch_or_eviction(row, monkeypatch):
    with threads(1):
        alone = run_all(row)
    with threads(3), forced_eviction():
        assert_same_bits(run_all(row), alone)
        monkeypatch.setattr("rushlight.core.plan._SCRATCH_SHARE", 0)
        assert_same_bits(run_all(row), alone)


@each_row()
@pytest.mark.parametrize("library", ["portable", cpu.instruction_sets[0]])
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
