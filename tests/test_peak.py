"""What keeps the peak down without replay: gradients added in place, logits written over, and ReLU's masks."""

import contextlib
import math
import sys

import pytest
from both import error_of, same_on_both

import rushlight
from rushlight import memory
from rushlight.core.tensor import origin_of
from rushlight.nn import functional as F
from rushlight.ops import relu_masks

MIB = 2**20


def leaves(torch, *shapes, dtype="float64"):
    return [torch.randn(shape).to(getattr(torch, dtype)).requires_grad_() for shape in shapes]


def rows(torch):
    return torch.tensor([1, 3, 1, 0])


# Ways to use a 6 x 6 weight whose rules can add in place.
USES = {
    "linear": lambda torch, w: torch.nn.functional.linear(torch.ones(2, 3, 6, dtype=w.dtype).cumsum(2), w),
    "left": lambda torch, w: w @ w.detach().cos(),
    "square": lambda torch, w: w @ w,
    "addend": lambda torch, w: torch.addmm(w, w, w),
    "scaled": lambda torch, w: torch.addmm(w[0], w, w, alpha=0.5, beta=2),
    "vector": lambda torch, w: w @ w[2] + w[1] @ w,
    "batch": lambda torch, w: w @ w.detach().expand(2, 6, 6),
    "select": lambda torch, w: w[:, -2],
    "slice": lambda torch, w: w[1::2],
    "empty": lambda torch, w: w[3:3],
    "index": lambda torch, w: w[rows(torch)] + w[rows(torch), rows(torch), None],
    "index_select": lambda torch, w: w.index_select(1, rows(torch)),
    "gather": lambda torch, w: w.gather(0, rows(torch).view(2, 2)),
    "embedding": lambda torch, w: torch.nn.functional.embedding(rows(torch), w),
    "padded": lambda torch, w: torch.nn.functional.embedding(rows(torch), w, padding_idx=-5),
    "by_frequency": lambda torch, w: torch.embedding(w, rows(torch), 3, True),
}


def all_uses(torch, w):
    return sum(use(torch, w).sin().sum() for use in USES.values())


@pytest.mark.parametrize("use", USES)
@same_on_both
def test_a_part_joins_the_waiting_gradient_or_the_stored_one(torch, use):
    (w,) = leaves(torch, (6, 6))
    found = []
    for _ in range(2):
        hidden = w.tanh()
        terms = [USES[use](torch, each).sin().sum() for each in (w, hidden, hidden, w)]
        (sum(terms) + hidden.mean()).backward()
        found.append(w.grad.clone())
    return found


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "complex128"])
@same_on_both
def test_other_dtypes_accumulate(torch, dtype):
    w = torch.randint(-1, 2, (6, 6)).to(getattr(torch, dtype))  # Small integers, so that every sum is exact.
    w = (w + 1j * w.t() if w.is_complex() else w).requires_grad_()
    for _ in range(2):
        sum(USES[use](torch, w).sum() for use in ("square", "slice", "index_select")).real.backward()
    return w.grad


@pytest.mark.filterwarnings("ignore:grad and param do not obey")
@pytest.mark.parametrize("layout", ["transposed", "sliced", "offset", "subclass", "numpy"])
@same_on_both
def test_a_given_grad_is_added_to_where_it_lies(torch, layout):
    class Marked(torch.Tensor):
        pass

    (w,) = leaves(torch, (6, 6))
    whole = torch.randn(12, 12).double()
    given = {
        "transposed": lambda: whole.view(4, 6, 6)[0].t(),
        "sliced": lambda: whole[::2, ::2],
        "offset": lambda: whole.view(4, 6, 6)[2],
        "subclass": lambda: whole.view(4, 6, 6)[1].as_subclass(Marked),
        "numpy": lambda: torch.from_numpy(whole.numpy().reshape(4, 6, 6)[3]),
    }[layout]()
    w.grad = given
    all_uses(torch, w).backward()
    return whole, w.grad is given, type(w.grad).__name__, given._version > 0


@same_on_both
def test_two_leaves_share_a_grad(torch):
    a, b = leaves(torch, (6, 6), (6, 6))
    a.grad = b.grad = torch.ones(6, 6).double()
    (a @ b).sin().sum().backward()
    return a.grad


@pytest.mark.parametrize("role", ["operand", "older operand", "seed", "waiting seed"])
@same_on_both
def test_a_grad_that_the_pass_reads_keeps_its_value_until_then(torch, role):
    w, x = leaves(torch, (6, 6), (6, 6))
    w.grad = torch.randn(6, 6).double()
    if role == "operand":
        (w @ w.grad).sum().backward()
    elif role == "older operand":
        ((w * w.grad).sum() + (x @ w).sum()).backward()
    elif role == "seed":
        (w @ w).backward(w.grad)
    else:
        torch.autograd.backward([w.sin(), x @ w], [w.grad, torch.ones_like(w)])
    return w.grad


@same_on_both
def test_a_saved_grad_is_known_to_have_changed(torch):
    w, x = leaves(torch, (6, 6), (6, 6))
    w.grad = torch.ones(6, 6).double()
    later = (x * w.grad).sum()
    (x @ w).sum().backward()
    return error_of(later.backward)


@pytest.mark.parametrize("where", ["leaf", "accumulated", "accumulator", "hidden", "node"])
@same_on_both
def test_hooks_see_what_they_see_in_pytorch(torch, where):
    w, x = leaves(torch, (6, 6), (6, 6))
    w.grad, seen = torch.ones(6, 6).double(), []
    hidden = w.tanh()
    first = hidden @ w
    accumulator = hidden.grad_fn.next_functions[0][0]
    {
        "leaf": lambda: w.register_hook(lambda grad: seen.append(grad.clone()) or 2 * grad),
        "accumulated": lambda: w.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.clone())),
        "accumulator": lambda: accumulator.register_prehook(lambda grads: seen.append(grads[0].clone())),
        "hidden": lambda: hidden.register_hook(seen.append),
        "node": lambda: first.grad_fn.register_hook(lambda made, given: seen.extend(made[:2])),
    }[where]()
    (first.sin() + x @ hidden + x @ w + w[0]).sum().backward()
    return seen, w.grad


@pytest.mark.parametrize("act", ["clear", "read", "add a hook"])
@pytest.mark.parametrize("where", ["hook", "Function", "other leaf"])
@same_on_both
def test_code_between_two_uses_meets_no_part_of_the_gradient(torch, where, act):
    w, bias = leaves(torch, (6, 6), (6,))
    w.grad, seen = torch.ones(6, 6).double(), []

    def between(_):
        if act == "clear":
            w.grad = None
        elif act == "read":
            seen.append(w.grad.clone())
        else:
            w.register_hook(lambda grad: seen.append(grad.clone()))

    class Between(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: between(grad) or grad)

    hidden = w.tanh() + bias
    if where == "hook":
        hidden.register_hook(between)
    elif where == "Function":
        hidden = Between.apply(hidden)
    else:
        bias.register_post_accumulate_grad_hook(between)
    (hidden @ w).sum().backward()
    return seen, w.grad


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("use", ["embedding", "padded", "index", "gather"])
@same_on_both
def test_a_narrow_grad_does_not_swallow_small_terms(torch, dtype, use):
    w, index = torch.zeros(2, 1, dtype=getattr(torch, dtype), requires_grad=True), torch.zeros(128).long()
    w.grad = torch.full_like(w, 2048)
    {
        "embedding": lambda: torch.nn.functional.embedding(index, w),
        "padded": lambda: torch.nn.functional.embedding(index, w, padding_idx=1),
        "index": lambda: w[index],
        "gather": lambda: w.gather(0, index[:, None]),
    }[use]().sum().backward()
    return w.grad


@same_on_both
def test_a_gradient_that_others_hold_is_not_added_to(torch):
    w, seed = leaves(torch, (6, 6))[0], torch.randn(6, 6).double()
    hidden = w.tanh()
    (hidden @ hidden + hidden[0] + hidden).backward(seed)
    return seed, w.grad


@same_on_both
def test_retained_graphs_and_chosen_inputs(torch):
    w, x = leaves(torch, (6, 6), (6, 6))
    loss = all_uses(torch, w) + (x @ w).sin().sum() + (w @ x).cos().sum()
    loss.backward(retain_graph=True)
    found = [w.grad.clone(), x.grad.clone()]
    loss.backward(retain_graph=True, inputs=[x])
    found += [w.grad.clone(), x.grad.clone(), *torch.autograd.grad(loss, [w, x], retain_graph=True)]
    found += [w.grad.clone(), x.grad.clone()]
    loss.backward()
    return [*found, w.grad, x.grad]


@contextlib.contextmanager
def rise(into):
    """Note how far the peak passes what was allocated on entry."""
    memory.reset_peak_stats()
    start = memory.stats().allocated
    yield
    into.append(memory.stats().peak_allocated - start)


LARGE_USES = {
    "linear": lambda w: F.linear(rushlight.ones(2, 8, 1024), w),
    "left": lambda w: w @ rushlight.ones(1024, 8),
    "embedding": lambda w: F.embedding(rows(rushlight), w, padding_idx=0),
    "index": lambda w: w[rows(rushlight)],
    "index_select": lambda w: w.index_select(1, rows(rushlight)),
    "gather": lambda w: w.gather(1, rows(rushlight)[None]),
    "select": lambda w: w[5],
    "slice": lambda w: w[:, :8],
}


@pytest.mark.parametrize("use", LARGE_USES)
def test_a_weight_has_one_dense_gradient(books, use):
    """However often it is used, tied to an output layer, and over micro-batches."""
    w, rises = rushlight.zeros(4096, 1024, requires_grad=True), []
    for _ in range(2):
        with rise(rises):
            (LARGE_USES[use](w).sum() + LARGE_USES[use](w).sum() + LARGE_USES["linear"](w).sum()).backward()
    assert w.nbytes <= rises[0] < 1.5 * w.nbytes
    assert rises[1] < w.nbytes / 2


def test_logits_become_their_gradient(books):
    x, w, rises = rushlight.randn(4, 256, 8), rushlight.randn(4096, 8, requires_grad=True), []
    with rise(rises):
        F.cross_entropy(F.linear(x, w).view(-1, 4096), rushlight.randint(4096, (1024,))).backward()
    assert 16 * MIB <= rises[0] < 24 * MIB


@pytest.mark.parametrize("shape", [(5, 19), (2, 5, 19)])
@pytest.mark.parametrize("options", [{}, {"reduction": "none", "label_smoothing": 0.2, "ignore_index": 1}])
@same_on_both
def test_spent_logits_give_the_right_gradient(torch, shape, options):
    (x,) = leaves(torch, shape)
    target, weight = torch.randint(5, (shape[0], *shape[2:])), torch.rand(shape[1]).double()
    loss = torch.nn.functional.cross_entropy(x * 2, target, weight, **options).sum()
    loss.backward()
    return x.grad, error_of(loss.backward)


HOLDERS = {
    "itself": lambda logits: logits,
    "view": lambda logits: logits[1:],
    "detached": lambda logits: logits.detach(),
    "data": lambda logits: logits.data,
    "numpy": lambda logits: logits.detach().numpy(),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("viewed", [False, True])
@same_on_both
def test_logits_that_the_user_holds_are_left_alone(torch, holder, viewed):
    (x,) = leaves(torch, (4, 6))
    logits = x * 2
    held = HOLDERS[holder](logits)
    loss = torch.nn.functional.cross_entropy(logits.view(4, 6) if viewed else logits, rows(torch))
    del logits
    loss.backward()
    return torch.tensor(held.tolist()), x.grad


@same_on_both
def test_logits_that_the_graph_needs_again_are_left_alone(torch):
    (x,) = leaves(torch, (4, 6))
    loss_of = lambda logits: torch.nn.functional.cross_entropy(logits, rows(torch))  # noqa: E731
    loss_of(x).backward()
    loss_of(x.tanh()).backward()
    (lambda logits: loss_of(logits) + loss_of(logits))(x * 2).backward()
    retained = loss_of(x * 3)
    retained.backward(retain_graph=True)
    retained.backward()
    return x, x.grad


@pytest.fixture
def small_masks(monkeypatch):
    monkeypatch.setattr(relu_masks, "LEAST_ELEMENTS", 1)


def look_back(torch):
    torch.zeros(()).relu()


@pytest.mark.parametrize("inplace", [False, True])
def test_relu_keeps_a_mask_only_of_a_result_that_nothing_else_holds(books, inplace):
    x = rushlight.randn(1024, 1024, requires_grad=True)
    result = F.relu(x * 1, inplace)
    loss, product = result.sum(), (result * x).sum()
    del result
    look_back(rushlight)
    assert books.allocated == pytest.approx(2 * x.nbytes, abs=4096)
    del product
    look_back(rushlight)
    assert books.allocated == pytest.approx(x.nbytes * 33 / 32, abs=4096)
    loss.backward()
    assert rushlight.equal(x.grad, (x > 0).float())


def test_a_mask_has_the_line_of_its_own_relu():
    x = rushlight.randn(1024, 1024, requires_grad=True)
    loss, line = x.relu().sum(), sys._getframe().f_lineno
    look_back(rushlight)
    (mask,) = loss.grad_fn.next_functions[0][0].holdings()
    assert (mask.dtype, origin_of(mask)[0].line) == (rushlight.int32, line)


@pytest.mark.usefixtures("small_masks")
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@same_on_both
def test_a_mask_gives_the_gradients_of_the_result(torch, dtype):
    edges = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.5, -0.5])
    x = edges.repeat(11, 1).to(getattr(torch, dtype)).t().requires_grad_()
    seed = edges.repeat(11).view(7, 11).to(x.dtype).requires_grad_()
    y = x.relu() * 2
    look_back(torch)
    (plain,) = torch.autograd.grad(y, x, seed, retain_graph=True)
    (first,) = torch.autograd.grad(y, x, seed, create_graph=True)
    return plain, plain.stride(), first, torch.autograd.grad(first.sum(), [x, seed])


@pytest.mark.usefixtures("small_masks")
@pytest.mark.parametrize("write", ["before", "after", "no_grad"])
@same_on_both
def test_a_write_to_the_result_of_relu_is_still_an_error(torch, write):
    result = leaves(torch, (9,))[0].relu()
    loss = result.sum()
    if write == "after":
        look_back(torch)
    with torch.set_grad_enabled(write != "no_grad"):
        result.relu_() if write == "no_grad" else result.mul_(2)
    del result
    look_back(torch)
    return error_of(loss.backward)


@pytest.mark.usefixtures("small_masks")
@same_on_both
def test_masks_and_other_ways_to_reach_the_result(torch):
    (x,) = leaves(torch, (9,))
    result, other, base = x.relu(), x.sin(), x * 1
    array = result.detach().numpy()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor.detach()], lambda packed: packed[0]):
        loss = x.relu().sum()
    with torch.no_grad():
        other.relu_()
    base[2:].relu_()
    loss = loss + result.sum() + other.sum() + base.sum()
    del result, other, base
    look_back(torch)
    array[:] = 1
    loss.backward()
    return x.grad


def tied_training(limit):
    """Gradients after three micro-batches through a shared layer and tied weights."""
    rushlight.manual_seed(0)
    table, w = ((rushlight.randn(size, 128) / 16).requires_grad_() for size in (512, 128))
    with limit():
        for text in rushlight.randint(512, (3, 513)):
            x = F.embedding(text[:-1], table)
            for _ in range(16):
                x = F.linear(x, w).relu() + x[:, :1]
            F.cross_entropy(F.linear(x, table), text[1:]).backward()
            del x
    return table.grad.tolist(), w.grad.tolist()


@pytest.mark.usefixtures("small_masks")
@pytest.mark.parametrize("spills", [False, True])
def test_a_budget_changes_no_bit(books, request, spills):
    if spills:
        request.getfixturevalue("spilling")
    expected = tied_training(contextlib.nullcontext)
    assert tied_training(lambda: books.cap(int((3 if spills else 4) * MIB))) == expected
    assert books.spilled_bytes if spills else books.recomputed_bytes


def test_addresses_change_no_bit_of_a_grad_that_is_made_during_the_pass():
    """Its storage may get the `id` of an operand that the pass has freed."""

    def gradients(frees_operands):
        rushlight.manual_seed(0)
        *weights, last = leaves(rushlight, *[(6, 6)] * 21)
        starts, index = [rushlight.randn_like(w) for w in weights], rushlight.randint(6, (64,))
        last.grad, x = rushlight.zeros_like(last), sum(w[index] for w in weights)

        def give_grads(_):
            for w, start in zip(weights, starts, strict=True):
                w.grad = start.clone()

        x.register_hook(give_grads)
        for _ in range(200):
            x = x + x.sin() / 256
        (x @ last).sum().backward(retain_graph=not frees_operands)
        return [w.grad.tolist() for w in weights]

    assert gradients(frees_operands=True) == gradients(frees_operands=False)
