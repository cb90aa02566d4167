"""Functions, hooks on saved tensors, subclasses, old spellings, and primitives that users add."""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from both import error_of, same_on_both
from harness import forced_eviction, nothing_left

import rushlight
from rushlight import extend
from rushlight.core import old

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def function(torch, forward, backward, **more):
    methods = {"forward": forward, "backward": backward, **more}
    return type("Mine", (torch.autograd.Function,), {name: staticmethod(each) for name, each in methods.items()}).apply


def exponential(torch):
    def forward(ctx, x):
        result = (x * 1).exp()
        ctx.save_for_backward(result)
        return result

    return function(torch, forward, lambda ctx, grad: grad * ctx.saved_tensors[0])


@same_on_both
def test_a_saved_result_is_differentiated_twice(torch):
    x = torch.randn(3, requires_grad=True)
    y = exponential(torch)(x)
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return type(y.grad_fn).__name__, first, torch.autograd.grad(first.sum(), x), error_of(y.sum().backward)


@same_on_both
def test_several_results_and_operands_that_are_not_tensors(torch):
    seen = []

    def setup_context(ctx, inputs, output):
        ctx.name = ctx.edges = inputs[1]
        ctx.mark_non_differentiable(output[2])

    def backward(ctx, same, doubled, order, text):
        seen.extend([ctx.needs_input_grad, same, doubled, text])
        return -same * ctx.edges + doubled, None

    x = torch.randn(3, requires_grad=True)
    run = function(torch, lambda x, gain: (x, x * 2, x * 3, "text"), backward, setup_context=setup_context)
    results = run(x, 5)
    results[0].mean().backward()
    return results, x.grad, seen, error_of(results[0].mul_, 2)


@same_on_both
def test_a_function_that_writes_in_place(torch):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    x, double = torch.randn(4, requires_grad=True), function(torch, forward, lambda ctx, grad: grad * 7)
    y = x * 1
    double(y[1:3])
    same = double(y) is y
    y.sum().backward()
    return y, x.grad, same


@same_on_both
def test_mistakes_in_a_function(torch):
    x = torch.randn(3, requires_grad=True)
    once = torch.autograd.function.once_differentiable(lambda ctx, grad: grad * 2)
    (first,) = torch.autograd.grad(function(torch, lambda ctx, x: x * 2, once)(x).square().sum(), x, create_graph=True)
    wrong = [lambda ctx, grad: (grad, grad), lambda ctx, grad: grad[:2], lambda ctx, grad: 1.0]
    failures = [error_of(function(torch, lambda ctx, x: x * 2, each)(x).sum().backward) for each in wrong]
    return failures, error_of(first.sum().backward)


@same_on_both
def test_keywords_and_defaults_of_a_function(torch):
    def setup_context(ctx, inputs, output):
        _, ctx.gain = inputs

    x, w = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    scale = function(torch, lambda x, k=2.0: x * k, lambda ctx, g: (g * ctx.gain, None), setup_context=setup_context)
    add = function(torch, lambda ctx, x, w: x + w, lambda ctx, grad: (grad, grad * 5))
    (scale(x) + scale(x, k=3.0) + add(x, w=w)).sum().backward()
    return x.grad, w.grad


@same_on_both
def test_a_function_that_records_nothing_still_counts_its_writes(torch):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        x.numpy()[:] = 5
        return x

    x, constant = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (x * constant).sum()
    function(torch, forward, lambda ctx, grad: grad)(constant)
    with torch.no_grad():
        same = function(torch, lambda ctx, x: x, lambda ctx, grad: grad)(x)
    return error_of(loss.backward), same is x


@same_on_both
def test_volatile_targets_do_not_stop_training(torch):
    layer, x = torch.nn.Linear(2, 2), torch.ones(2)
    target = layer(torch.autograd.Variable(x * 2, volatile=True))
    torch.nn.functional.mse_loss(layer(x), target.data + target.detach()).backward()
    target.volatile = False
    return layer.weight.grad, (target * layer.bias).requires_grad, torch.typename(x), torch.autograd.Variable()


def test_the_inside_of_a_function_is_replayed_and_its_forward_is_not(books):
    calls, x = [], rushlight.full((4,), 0.5, requires_grad=True)

    def forward(ctx, x):
        calls.append(1)
        ctx.save_for_backward(x.cos())
        return x.sin()

    with nothing_left(), forced_eviction():
        y = function(rushlight, forward, lambda ctx, grad: grad * ctx.saved_tensors[0])(x)
        assert rushlight.equal(rushlight.autograd.grad((y * y).sum(), x)[0], 2 * x.sin() * x.cos())
        del y
    assert calls == [1] and books.recomputed_operations >= 2


@same_on_both
def test_hooks_on_saved_tensors(torch):
    x, packed = torch.randn(3, requires_grad=True), []

    def pack(tensor):
        packed.append(tensor.tolist())
        return tensor.tolist()

    with torch.autograd.graph.saved_tensors_hooks(pack, torch.tensor):
        y = exponential(torch)(x.sin().tanh())
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return torch.tensor(packed), first, torch.autograd.grad(first.sum(), x)


def test_anomaly_mode_names_the_line_of_the_forward_pass():
    x = rushlight.zeros(1, requires_grad=True)
    with rushlight.autograd.detect_anomaly():
        loss = x.sqrt() * 0
        with pytest.warns(match=r"x.sqrt\(\) \* 0"), pytest.raises(RuntimeError, match=r"SqrtBackward0.*nan"):
            loss.backward()
    assert not rushlight.is_anomaly_enabled()


@same_on_both
def test_derivatives_of_functions(torch):
    functional, inputs = torch.autograd.functional, (torch.randn(2), torch.randn(2, 2))
    vectors = torch.randn(2), torch.randn(2, 2)

    def pair(a, b):
        return (b @ a).sin(), a[0] * b

    def scalar(a, b):
        return (b @ a).sin().sum()

    products = [each(pair, inputs, vectors) for each in (functional.vjp, functional.jvp)]
    products += [each(scalar, inputs, vectors) for each in (functional.vhp, functional.hvp)]
    unused = error_of(functional.jacobian, lambda a, b: a * 2, inputs, strict=True)
    return products, functional.jacobian(pair, inputs), functional.hessian(scalar, inputs), unused


@same_on_both
def test_a_subclass_spreads_to_results_but_a_parameter_does_not(torch):
    class Tagged(torch.Tensor):
        pass

    x = torch.ones(2, requires_grad=True)
    tagged = x.as_subclass(Tagged)
    results = [tagged + 1, x * tagged, tagged[0], torch.cat([x, tagged]), tagged.detach(), torch.nn.Parameter(x) * 2]
    results[1].sum().backward()
    return [type(each).__name__ for each in results], x.grad


def test_torch_function_takes_over_calls():
    # In a process of its own, since the first such tensor wraps the public functions for good.
    script = """
import torch
calls = []
class Logged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func in handled:
            calls.append(handled[func])
        return super().__torch_function__(func, types, args, kwargs)
handled = {torch.cat: "cat", torch.Tensor.clone: "clone", torch.nn.functional.linear: "linear"}
handled |= {torch.abs_: "abs_", torch.index_put: "index_put", torch._foreach_neg: "_foreach_neg"}
x = torch.ones(2, 2).as_subclass(Logged)
torch.abs_(x), torch.index_put(x, [torch.tensor([0])], torch.ones(2)), torch._foreach_neg([x])
results = torch.cat([torch.ones(1, 2), x]), x.clone(), torch.nn.Linear(2, 2)(x), 2 * x, torch.ones(2).clone()
print(calls, [type(each).__name__ for each in results])
"""
    ours, theirs = (
        subprocess.run(
            [sys.executable, *launcher, "-"], input=script, text=True, capture_output=True, check=True
        ).stdout
        for launcher in (["-m", "rushlight", "run"], [])
    )
    assert ours == theirs and "linear" in ours


@same_on_both
def test_the_old_order_of_factors_in_a_product(torch):
    x = torch.randn(3, 3)
    return torch.ones(3, 3).addmm_(1, -2, x, x.t())


def test_old_spellings_work_and_warn_once(monkeypatch):
    monkeypatch.setattr(old, "_warned", set())
    loss = rushlight.ones(2, requires_grad=True).sum()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [loss.data[0], loss.data[0], loss.creator] == [2.0, 2.0, loss.grad_fn]
    assert [str(each.message).split()[-1] for each in caught] == ["loss.item().", ".grad_fn."]
    assert {each.filename for each in caught} == {__file__}


def test_the_example_of_a_c_kernel_is_compiled_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    command = [sys.executable, Path(__file__).parents[1] / "examples/custom_primitive.py"]
    assert re.fullmatch(
        r"same gradient: True; operations replayed: [1-9]\d+\n", subprocess.check_output(command, text=True)
    )
    (library,) = tmp_path.rglob("*.so")
    made = library.stat().st_mtime_ns
    subprocess.check_output(command)
    assert library.stat().st_mtime_ns == made


@pytest.mark.parametrize(
    ("source", "compiler", "dtype", "message"),
    [
        ("void f( {", "cc", "float32", "(?s)did not compile.*kernel.c"),
        ("void g(void) {}", "cc", "float32", "no function 'f'"),
        ("void f(void) {}", "cc", "float64", "takes torch.float32, but got float64"),
        ("void f(void) {}", "no-such-compiler", "float32", "needs a compiler"),
    ],
)
def test_a_c_kernel_that_cannot_run_says_why(tmp_path, monkeypatch, source, compiler, dtype, message):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(RuntimeError, match=message):
        extend.primitive("F", extend.CKernel(source, "f"))(rushlight.ones(2, dtype=getattr(rushlight, dtype)))


def test_a_numpy_kernel_has_its_own_shape_and_cannot_write_to_its_operands():
    rows = extend.primitive("Rows", lambda x, *, out: x.max(1, out=out), result=lambda x: (x.shape[:1], x.dtype))
    assert rows(rushlight.arange(6.0).view(3, 2).t()).tolist() == [4, 5]
    with pytest.raises(ValueError, match="read-only"):
        extend.primitive("Vandal", lambda x, *, out: x.fill(0))(rushlight.ones(2))
