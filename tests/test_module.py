"""`nn.Module`, its containers and the simplest layers, against PyTorch."""

import copy
import gc
import pickle
import weakref
from collections import OrderedDict

import pytest
from both import error_of, same_on_both

import rushlight


def build(torch):
    """A model with nested, shared and absent members, and both kinds of buffer."""
    nn = torch.nn
    model = nn.Sequential(OrderedDict(first=nn.Linear(3, 3), inner=nn.Sequential(nn.Tanh(), nn.Linear(3, 3, False))))
    model.again = model.first
    model.inner[1].weight = model.first.weight
    model.register_buffer("count", torch.tensor(2))
    model.inner.register_buffer("scale", torch.ones(3))
    model.inner.register_buffer("cache", torch.zeros(2), persistent=False)
    model.register_buffer("absent", None)
    return model


def names(pairs):
    return [name for name, _ in pairs]


@same_on_both
def test_members_are_listed_in_order_and_once(torch):
    model = build(torch)
    options = [{}, {"remove_duplicate": False}, {"prefix": "top"}]
    return (
        [names(model.named_modules(**each)) for each in options],
        [dict(model.named_parameters(**each)) for each in [*options, {"recurse": False}]],
        [dict(model.named_buffers(**each)) for each in [*options, {"recurse": False}]],
        names(model.named_children()),
        [len(list(each)) for each in (model.children(), model.modules(), model.parameters(), model.buffers())],
        {"first", "count", "forward"} <= set(dir(model)),
    )


@same_on_both
def test_assignment_moves_a_name_between_kinds(torch):
    nn, module, seen = torch.nn, torch.nn.Module(), []
    module.a, module.b = 1, nn.Parameter(torch.ones(1))
    module.register_buffer("c", torch.ones(1), persistent=False)
    changes = [("c", torch.zeros(1)), ("a", nn.Parameter(torch.ones(2))), ("b", nn.Parameter(torch.ones(3)))]
    for name, value in [*changes, ("c", nn.Linear(1, 1)), ("c", None), ("c", nn.Parameter()), ("b", None)]:
        setattr(module, name, value)
        seen.append((getattr(module, name) is value, module.state_dict(), names(module.named_buffers())))
    del module.a
    return seen, hasattr(module, "a"), error_of(delattr, module, "a")


@same_on_both
def test_bad_members_are_refused(torch):
    nn, model = torch.nn, build(torch)
    unready = nn.Module.__new__(nn.Module)
    return [
        error_of(setattr, model.first, "weight", torch.ones(3, 3)),
        error_of(setattr, model, "first", 3),
        error_of(setattr, model, "count", 3),
        error_of(setattr, unready, "layer", nn.ReLU()),
        error_of(setattr, unready, "weight", nn.Parameter()),
        error_of(getattr, model, "nothing"),
        error_of(model.add_module, "a.b", nn.ReLU()),
        error_of(model.add_module, "", nn.ReLU()),
        error_of(model.add_module, 3, nn.ReLU()),
        error_of(model.add_module, "count", nn.ReLU()),
        error_of(model.register_buffer, "train", None),
        error_of(model.register_parameter, "p", torch.ones(1)),
        error_of(model.get_submodule, "first.weight"),
        error_of(model.get_parameter, "count"),
        error_of(model.get_buffer, "first.weight"),
        error_of(model.set_submodule, "inner.new", nn.ReLU(), strict=True),
        error_of(model.train, "eval"),
        error_of(model.to, torch.int64),
        error_of(nn.Module(), 1),
        error_of(nn.Parameter, torch.ones(1, dtype=torch.int64)),
    ]


@same_on_both
def test_paths_reach_members(torch):
    model = build(torch)
    model.set_submodule("inner.0", torch.nn.ReLU())
    return repr(model.get_submodule("inner")), model.get_parameter("inner.1.weight"), model.get_buffer("inner.scale")


@pytest.mark.parametrize("assign", [False, True])
@same_on_both
def test_a_state_dict_loads_into_another_model(torch, assign):
    source, target = build(torch), build(torch)
    state, before = source.state_dict(), target.first.bias
    metadata = copy.deepcopy(state._metadata)
    result = target.load_state_dict(state, assign=assign)
    state["first.bias"].zero_()
    kept = target.state_dict(keep_vars=True, prefix="x.")
    return state, source.first.bias, kept, target.first.bias is before, repr(result), metadata


@same_on_both
def test_loading_reports_every_mismatch(torch):
    model = build(torch)
    state = model.state_dict() | {"extra": 1, "inner.cache": torch.ones(2), "first.bias.x": 1, "inner.7.weight": 1}
    del state["first.bias"], state["inner.scale"]
    with pytest.raises(RuntimeError, match=r'(?s)Missing.*"first.bias".*Unexpected.*"extra"'):
        model.load_state_dict(state)
    with pytest.raises(RuntimeError, match=r"size mismatch for first.weight.*\[2, 2\].*\[3, 3\]"):
        model.load_state_dict({"first.weight": torch.ones(2, 2)}, strict=False)
    errors = error_of(model.load_state_dict, "a.pt"), error_of(model.load_state_dict, {"count": 1}, strict=False)
    return repr(model.load_state_dict(state, strict=False)), errors


@same_on_both
def test_extra_state_is_saved(torch):
    class Tagged(torch.nn.Module):
        def get_extra_state(self):
            return "saved"

        def set_extra_state(self, state):
            self.tag = state

    model = torch.nn.Sequential(Tagged())
    model.load_state_dict(model.state_dict())
    return model.state_dict(), model[0].tag, model.load_state_dict({}, strict=False)


@pytest.mark.parametrize(
    "convert",
    [
        lambda torch, model: model.double(),
        lambda torch, model: model.half().float(),
        lambda torch, model: model.cpu().to("cpu", torch.float64, True),
        lambda torch, model: model.to(torch.float64, non_blocking=True),
        lambda torch, model: model.to(device=torch.device("cpu"), dtype=torch.float64),
        lambda torch, model: model.to(torch.ones(1, dtype=torch.float64)),
        lambda torch, model: model.type(torch.float64),
    ],
)
@same_on_both
def test_conversion_keeps_parameters_and_gradients(torch, convert):
    model = build(torch)
    weight = model.first.weight
    weight.grad = torch.ones(3, 3)
    assert convert(torch, model) is model and model.first.weight is weight
    return [str(tensor.dtype) for tensor in (*model.parameters(), *model.buffers(), weight.grad)], weight.is_leaf


def test_a_device_without_a_back_end_is_named():
    with pytest.raises(NotImplementedError, match="xpu:1"):
        build(rushlight).to("xpu:1")


@same_on_both
def test_modes_and_gradients_reach_every_child(torch):
    model, visited = build(torch), []
    model.eval().inner.train()
    model.apply(lambda module: visited.append((type(module).__name__, module.training)))
    model(torch.ones(3)).sum().backward()
    grad = model.first.bias.grad
    model.zero_grad(set_to_none=False)
    zeroed = model.first.bias.grad is grad, grad
    model.zero_grad()
    return visited, zeroed, [(p.grad, p.requires_grad) for p in model.requires_grad_(False).parameters()]


@same_on_both
def test_hooks_change_arguments_and_results(torch):
    class Join(torch.nn.Module):
        def forward(self, text, end="."):
            return text + end

    module = Join()
    module.register_forward_pre_hook(lambda _, args: args[0] + "a")
    module.register_forward_pre_hook(lambda _, args: (args[0] + "b",), prepend=True)
    module.register_forward_pre_hook(lambda _, args, kwargs: (args, {"end": "!"}), with_kwargs=True)
    module.register_forward_hook(lambda _, args, kwargs, output: output + kwargs["end"], with_kwargs=True)
    once = module.register_forward_hook(lambda _, args, output: once.remove() or output + "c", prepend=True)
    with module.register_forward_hook(lambda *_: "replaced"):
        results = [copy.deepcopy(module)._forward_hooks.keys() == module._forward_hooks.keys()]
    return [*results, module("x"), module("x"), module.forward("x")]


@same_on_both
def test_a_hook_can_ask_to_run_after_an_error(torch):
    module, calls = torch.nn.Linear(2, 2), []
    module.register_forward_hook(lambda *_: calls.append("plain"))
    module.register_forward_hook(lambda _, args, output: calls.append(output), always_call=True)
    return error_of(module, torch.ones(3)), calls


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@same_on_both
def test_a_copy_keeps_ties_and_shares_nothing(torch, duplicate):
    model = build(torch).eval()
    model.first.bias.requires_grad_(False)
    twin = duplicate(model)
    torch.nn.init.zeros_(model.first.weight)
    ties = twin.first is twin.again, twin.inner[1].weight is twin.first.weight
    return ties, twin.training, type(twin.first.weight).__name__, twin.state_dict(keep_vars=True), twin(torch.ones(3))


def test_a_model_is_freed_without_the_collector():
    gc.disable()
    try:
        model = build(rushlight)
        model.register_forward_hook(print)
        weight = weakref.ref(model.first.weight)
        del model
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
@same_on_both
def test_sequences_edit_like_lists(torch, kind):
    nn = torch.nn
    layers = [nn.Linear(1, size) for size in range(1, 6)]
    modules = nn.Sequential(*layers) if kind == "Sequential" else nn.ModuleList(iter(layers))
    seen = [repr(modules[1:4]), repr(modules[::-2]), repr(modules[-1]), repr(modules + modules[:1])]
    modules[-2] = nn.ReLU()
    del modules[0]
    modules.insert(1, nn.ReLU())
    modules.append(nn.Tanh()).extend([nn.Tanh(), nn.Tanh()])
    modules += modules[:1]
    seen += [repr(modules.pop(2)), repr(modules), len(modules), [repr(each) for each in reversed(modules)]]
    del modules[1:3]
    return seen, list(modules.state_dict()), error_of(modules.__getitem__, 9), error_of(modules.append, 3)


@same_on_both
def test_a_slice_of_a_sequential_keeps_its_class_and_its_names(torch):
    class Stack(torch.nn.Sequential):
        pass

    stack = Stack(OrderedDict(a=torch.nn.Linear(2, 3), b=torch.nn.ReLU(), c=torch.nn.Linear(3, 1)))
    return repr(stack[1:]), repr(2 * stack[:1]), stack[:2](torch.ones(2)), stack[0] is stack.a


@same_on_both
def test_module_dict(torch):
    nn = torch.nn
    modules = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Linear(1, 1)})
    modules.update([("c", nn.Tanh()), ("d", nn.Tanh())])
    modules.update(nn.ModuleDict({"e": nn.GELU()}))
    del modules["d"]
    popped = modules.pop("b")
    return repr(popped), repr(modules), list(modules), "a" in modules, len(modules), modules.state_dict()


@same_on_both
def test_parameter_list(torch):
    values = torch.nn.ParameterList([torch.ones(2), torch.nn.Parameter(torch.ones(3, 4)), "note"])
    values.append(torch.zeros(1))
    values[0] = torch.zeros(5)
    return repr(values), list(values[1:]), dict(values.named_parameters()), error_of(values.__getitem__, 4)


LAYERS = [
    ("Identity", (3,), {"unused": 1}),
    ("Linear", (4, 5), {}),
    ("Linear", (4, 5), {"bias": False, "device": "cpu"}),
    ("Flatten", (), {}),
    ("Flatten", (0, 1), {}),
    ("Unflatten", (2, (2, 2)), {}),
    *((name, (), {}) for name in ("ReLU", "LeakyReLU", "GELU", "SiLU", "Softplus", "Tanh", "Sigmoid")),
    *((name, (), {"inplace": True}) for name in ("ReLU", "LeakyReLU", "SiLU")),
    ("LeakyReLU", (0.3,), {}),
    ("GELU", ("tanh",), {}),
    ("Softplus", (2, 1), {}),
    ("Softmax", (1,), {}),
    ("LogSoftmax", (-1,), {}),
]


@pytest.mark.parametrize(("name", "args", "kwargs"), LAYERS)
@same_on_both
def test_layers(torch, name, args, kwargs):
    layer, x = getattr(torch.nn, name)(*args, **kwargs), torch.randn(2, 3, 4, requires_grad=True)
    given = x * 1
    y = layer(given)
    (y * torch.rand(y.shape)).sum().backward()
    return repr(layer), y, y is given, x.grad, [(p, p.grad) for p in layer.parameters()]


@pytest.mark.parametrize("kwargs", [{}, {"padding_idx": -2}])
@same_on_both
def test_embedding(torch, kwargs):
    layer = torch.nn.Embedding(6, 3, **kwargs)
    y = layer(torch.tensor([[4, 0], [0, 5]]))
    y.sum().backward()
    frozen = torch.nn.Embedding.from_pretrained(torch.ones(6, 3), **kwargs)
    return repr(layer), layer.weight, y, layer.weight.grad, frozen.weight, error_of(torch.nn.Embedding, 2, 2, 2)


@same_on_both
def test_repr(torch):
    class Noted(torch.nn.Module):
        def extra_repr(self):
            return "one\ntwo"

    nn, parent = torch.nn, Noted()
    parent.child = build(torch)
    parent.add_module("absent", None)
    return repr(parent), repr(Noted()), repr(nn.ModuleList()), repr(nn.Embedding(3, 2, 0, 1.0, 1.0, True, True))


@pytest.mark.parametrize("norm_type", [1, 2, 3.5, "inf"])
@pytest.mark.parametrize("max_norm", [0.5, 1000])
@same_on_both
def test_clip_grad_norm(torch, max_norm, norm_type):
    model = build(torch)
    model.unused = torch.nn.Parameter(torch.ones(1))
    model(torch.randn(4, 3)).square().sum().backward()
    total = torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm, norm_type)
    return total, [p.grad for p in model.parameters()]


@same_on_both
def test_clipping_one_tensor_or_none(torch):
    utils, weight = torch.nn.utils, torch.nn.Parameter(torch.ones(3))
    nothing = utils.clip_grad_norm_(weight, 1)
    weight.grad = torch.tensor([-3, 0.5, float("nan")])
    utils.clip_grad_value_(weight, 1)
    clamped = weight.grad.clone()
    error = error_of(utils.clip_grad_norm_, weight, 1, error_if_nonfinite=True)
    return nothing, clamped, error, utils.clip_grad_norm_(weight, 1), weight.grad


def test_a_star_import_from_modules_gives_every_layer():
    found = {}
    exec("from rushlight.nn.modules import *", found)
    nn = rushlight.nn
    layers = {name for name, each in vars(nn).items() if isinstance(each, type) and issubclass(each, nn.Module)}
    assert layers - found.keys() == {"DataParallel"}
