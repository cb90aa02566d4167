"""Autograd's interface. Each scenario runs on both frameworks, and must give the same answer or the same error."""

import copy
import pickle
import threading

import numpy as np
import pytest
import torch as pytorch
from both import same_on_both

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def agrees(scenario):
    return same_on_both(lambda torch: scenario(torch, start(torch)))


def start(torch):
    return torch.tensor([1.0, 2.0, 3.0], requires_grad=True)


@agrees
def test_hooks_run_in_order_and_may_replace_the_gradient(torch, x):
    y, seen = x * 2, []
    y.retain_grad()
    y.register_hook(lambda grad: grad * 10)
    y.register_hook(seen.append)
    y.register_hook(lambda grad: grad * 0).remove()
    x.register_hook(lambda grad: grad + 1)
    x.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.clone()))
    (y + y * x).sum().backward()
    return x.grad, y.grad, y.retains_grad, seen


@agrees
def test_node_hooks(torch, x):
    y, seen = x * x, []
    y.grad_fn.register_prehook(lambda grads: (grads[0] * 2,))
    y.grad_fn.register_hook(lambda inputs, outputs: seen.append((inputs, outputs)) or (inputs[0], inputs[1] * 0))
    y.sum().backward()
    return x.grad, seen


@agrees
def test_a_retained_gradient_follows_a_write(torch, x):
    y = x * 1
    y.retain_grad()
    y.mul_(3).sum().backward()
    return y.grad, x.grad


@agrees
def test_grad_reaches_inner_tensors_and_touches_no_leaf(torch, x):
    unused, y = torch.ones(1, requires_grad=True), x * 2
    found = torch.autograd.grad([(y * y).sum(), y], [y, x, unused], [None, torch.ones(3)], allow_unused=True)
    return found, x.grad, torch.autograd.grad(x.sum(), unused, materialize_grads=True)


@agrees
def test_backward_to_chosen_inputs(torch, x):
    other = torch.ones(3, requires_grad=True)
    y = x * other
    (y * y).sum().backward(inputs=[other, y])
    return x.grad, other.grad, y.grad


@agrees
def test_gradients_accumulate_in_place_and_never_alias(torch, x):
    other = torch.ones(3, requires_grad=True)
    ((x + other) * 2).sum().backward()
    first = x.grad
    x.backward(torch.ones(3))
    return x.grad is first, x.grad, other.grad


@agrees
def test_a_gradient_has_its_leafs_dtype_and_strides(torch, x):
    weight = torch.ones(2, 3).t().requires_grad_()
    (weight.double().contiguous() * x[:, None]).sum().backward()
    return weight.grad, weight.grad.stride(), x.grad


@agrees
def test_third_derivatives(torch, x):
    y = x**4
    for _ in range(2):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    y.sum().backward(create_graph=True)
    return x.grad


@agrees
def test_backward_inside_a_hook(torch, x):
    other = torch.ones(1, requires_grad=True)
    inner, y = (other * 5).sum(), x * 2
    y.register_hook(lambda grad: inner.backward())
    (y * 3).sum().backward()
    return x.grad, other.grad


@agrees
def test_a_view_gains_a_history_when_its_base_does(torch, x):
    base = torch.zeros(2, 3)
    row = base[1]
    base[:, 1:] = x[:2] * 2
    (row * row).sum().backward()
    return x.grad, type(base.grad_fn).__name__, type(row.grad_fn).__name__, row._base is base


@agrees
def test_data_shares_memory_but_not_the_version(torch, x):
    loss = (x * x).sum()
    x.data.mul_(2)
    loss.backward()
    versions = [x._version]
    x.detach().add_(1)
    x.data = torch.zeros(2, dtype=torch.float64)
    return x, versions, x._version


@agrees
def test_grad_modes(torch, x):
    seen = []

    @torch.no_grad()
    def steps():
        seen.append((yield torch.is_grad_enabled()))
        yield torch.is_grad_enabled()

    generator = steps()
    seen += [next(generator), torch.is_grad_enabled(), generator.send("sent"), torch.no_grad(lambda: x * 1)()]
    with torch.no_grad(), torch.enable_grad():
        seen.append(x * 1)
    with torch.inference_mode():
        seen += [x * 1, torch.is_inference_mode_enabled()]
    with torch.set_grad_enabled(False):
        thread = threading.Thread(target=lambda: seen.append(torch.is_grad_enabled()))
        thread.start()
        thread.join()
    torch.set_grad_enabled(False)
    seen.append(x * 1)
    torch.set_grad_enabled(True)
    return seen


@agrees
def test_the_names_of_nodes(torch, x):
    m = x * x[:, None]
    made = [
        x[0],
        x[1:],
        m.t(),
        m.view(-1),
        x.clone(),
        x.double(),
        x.expand(2, 3),
        torch.cat([x, x]),
        m[[0]],
        x.unbind()[0],
    ]
    return [type(each.grad_fn).__name__ for each in made], [
        number for _, number in (x.chunk(3)[2] + 1).grad_fn.next_functions
    ]


@agrees
def test_shapes_change_in_place(torch, x):
    y = x * x[:2, None]
    y.unsqueeze_(0).transpose_(1, 2).squeeze_().t_()[0].sum().backward()
    grown = torch.arange(4.0).resize_(2, 3)
    return x.grad, y.shape, grown.view(-1)[:4], torch.arange(4.0).resize_(3)


@agrees
def test_tensors_from_python_and_numpy(torch, x):
    data = [
        1,
        2.5,
        True,
        [],
        [[1, 2], [3, 4.0]],
        [True, 2],
        np.float64(1),
        [np.ones(2), np.zeros(2)],
        range(3),
        [x[0], 2],
    ]
    made = [torch.tensor(each) for each in data] + [torch.tensor([1.7, -1.7], dtype=torch.int32), x.new_tensor([1])]
    made += [
        torch.Tensor([1, 2]),
        torch.LongTensor([1, 2]),
        torch.as_tensor(np.ones(2, np.uint8)),
        x.type("torch.IntTensor"),
    ]
    return made, torch.Tensor(2, 3).shape, isinstance(x, torch.FloatTensor), isinstance(x, torch.LongTensor), x.type()


@agrees
def test_numpy_shares_memory_both_ways(torch, x):
    array = np.zeros((4, 6), np.float32)[1:, ::2].T
    tensor = torch.from_numpy(array)
    tensor[0] += 1
    tensor[:, 1].numpy()[...] = 5
    return (
        array.tolist(),
        tensor.stride(),
        np.asarray(tensor).tolist(),
        torch.as_tensor(array).data_ptr() == tensor.data_ptr(),
    )


@agrees
def test_copies_keep_what_is_shared(torch, x):
    base = torch.arange(6.0)
    whole, part, leaf = copy.deepcopy((base, base[::2], x))
    part.zero_()
    return base, whole, leaf, pickle.loads(pickle.dumps([x, base[1::2], x.dtype, x.device]))[:2]


@agrees
def test_pythons_protocols(torch, x):
    one = torch.tensor(2)
    return len(x), list(x.detach()), 2 in x, bool(one), [5, 6, 7][one], f"{x[0].detach():.2f}", repr(x.shape[:1])


@agrees
def test_the_gradient_of_a_mean_can_be_written_to(torch, x):
    (grad,) = torch.autograd.grad(x[:2].mean() + x.mean() * 0, x)
    x.register_hook(lambda grad: grad.clamp_(-0.25, 0.25))
    x.mean().backward()
    return grad, x.grad, torch.autograd.grad(x.mean(), {"x": x})["x"].mul_(2)


@agrees
def test_arrays_as_operands_and_indices(torch, x):
    x = x.detach()
    return x == np.array([1, 5, 3]), x + np.ones(3, np.float32), x[np.array([2, 0], np.int16)]


@agrees
def test_writes_that_overlap_harmlessly(torch, x):
    square, short = torch.arange(4.0).view(2, 2), torch.ones(3)
    square[:] = square[0]
    head = short[:2]
    short.resize_(8)[0] = 9
    return square, torch.ones(1).expand(3).fill_(2), head


@pytest.mark.parametrize("shape", [(1, 64), (4096,), (128, 64)])
def test_replacing_the_data_of_a_saved_tensor_by_another_shape_is_an_error(shape):
    x = rushlight.randn(64, 64, requires_grad=True)
    loss = rushlight.nn.functional.cross_entropy(x, rushlight.zeros(64, dtype=rushlight.long))
    x.data = rushlight.randn(shape)
    with pytest.raises(RuntimeError, match=r"shape \(64, 64\).*replaced"):
        loss.backward()


def in_no_grad(torch, function):
    with torch.no_grad():
        return function()


MISTAKES = {
    "leaf": lambda torch, x: x.add_(1),
    "view of a leaf": lambda torch, x: x[:2].zero_(),
    "no_grad mode": lambda torch, x: in_no_grad(torch, lambda: x[:2]).mul_(2),
    "single memory location": lambda torch, x: torch.ones(1).expand(3).add_(1),
    "clone": lambda torch, x: (y := x * 1)[1:].add_(y[:2]),
    "broadcast shape": lambda torch, x: torch.ones(1).add_(x),
    "floating point": lambda torch, x: torch.ones(1, dtype=torch.int64, requires_grad=True),
    "leaf variables": lambda torch, x: (x * 1).requires_grad_(False),
    "Mismatch in shape": lambda torch, x: x.backward(torch.ones(2)),
    "not have been used": lambda torch, x: torch.autograd.grad(x.sum(), start(torch)),
    "does not require grad": lambda torch, x: torch.autograd.grad(x.sum(), torch.ones(1)),
    "hook has changed": lambda torch, x: (x.register_hook(lambda grad: grad[:1]), x.sum().backward()),
    "assign a gradient": lambda torch, x: setattr(x, "grad", torch.ones(2)),
    "3 elements": lambda torch, x: x.item(),
    "ambiguous": lambda torch, x: bool(x),
    "reshape": lambda torch, x: torch.ones(2, 3).t().view(6),
    "equal length": lambda torch, x: torch.tensor([[1], [1, 2]]),
    "NoneType": lambda torch, x: torch.tensor([None]),
    "overflow": lambda torch, x: torch.tensor([2**70]),
    "too many dimensions": lambda torch, x: torch.tensor((nested := [], nested.append(nested))[0]),
    "not negative": lambda torch, x: torch.from_numpy(np.ones(3)[::-1]),
    "supported types": lambda torch, x: torch.from_numpy(np.array(["a"])),
    "gpu": lambda torch, x: torch.device("gpu"),
    "expected a Tensor": lambda torch, x: torch.tril([[1.0]]),
}


@pytest.mark.parametrize("pattern", MISTAKES)
def test_mistakes_raise_pytorchs_exception(pattern):
    with pytest.raises(Exception) as theirs:
        MISTAKES[pattern](pytorch, start(pytorch))
    with pytest.raises(theirs.type, match=pattern):
        MISTAKES[pattern](rushlight, start(rushlight))


def test_a_read_only_array_is_never_written():
    tensor = rushlight.from_numpy(np.frombuffer(data := bytes(16), np.float32))
    with pytest.raises(RuntimeError, match="read-only"):
        tensor.add_(1)
    assert data == bytes(16) and tensor.sum().item() == 0


@same_on_both
def test_a_write_to_a_bad_index_spoils_no_graph(torch):
    w, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (w * x).sum()
    with pytest.raises(IndexError):
        x[torch.tensor([5])] = 2
    loss.backward()
    return w.grad, x._version


LISTED = {
    "mm": lambda torch, x: x.mm(x),
    "addmm": lambda torch, x: torch.addmm(x, x.detach(), 3 * x),
    "broadcast": lambda torch, x: x + x[0],
    "number": lambda torch, x: x * 2,
    "rsub": lambda torch, x: 1 - x,
    "power": lambda torch, x: 2**x,
    "settings": lambda torch, x: torch.nn.functional.softplus(x),
    "indices": lambda torch, x: x.index_add(0, torch.tensor([1, 0]), x),
    "where": lambda torch, x: torch.where(x > 0, 0, x),
    "no_bias": lambda torch, x: torch.nn.functional.layer_norm(x, [2], x[0]),
}


@pytest.mark.parametrize("name", LISTED)
@same_on_both
def test_a_node_lists_the_operands_that_pytorchs_does(torch, name):
    x, seen = torch.randn(2, 2, requires_grad=True), []

    def scale_by_place(inputs, outputs):
        seen.append([None if each is None else each.clone() for each in inputs])
        return tuple(None if each is None else each * (place + 2) for place, each in enumerate(inputs))

    y = LISTED[name](torch, x)
    y.grad_fn.register_hook(scale_by_place)
    y.backward(torch.randn(2, 2))
    return [node is None for node, _ in y.grad_fn.next_functions], seen, x.grad
