"""The parts of `Module` that libraries lean on, against PyTorch."""

import copy
import io

import pytest
import torch as oracle
from both import assert_same, error_of, same_on_both

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook is firing", "ignore:Using a non-full backward hook")


def small(torch):
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))


@pytest.mark.parametrize("input_needs_grad", [True, False])
@same_on_both
def test_full_backward_hooks_see_and_replace_gradients(torch, input_needs_grad):
    model, seen = small(torch), []
    for layer in model:
        layer.register_full_backward_hook(lambda module, inputs, outputs: seen.append((repr(module), inputs, outputs)))
    model[2].register_full_backward_pre_hook(lambda module, outputs: (outputs[0] * 2,))
    model[1].register_full_backward_hook(lambda module, inputs, outputs: (inputs[0].clamp(min=0),), prepend=True)
    x = torch.randn(5, 3, requires_grad=input_needs_grad)
    model(x).sum().backward()
    with torch.no_grad():
        model(x)
    return seen, x.grad, [p.grad for p in model.parameters()], error_of(model[0].register_backward_hook, print)


@same_on_both
def test_backward_hooks_with_several_arguments_and_results(torch):
    class Mixed(torch.nn.Module):
        def forward(self, a, number, b):
            return a * b * number, "text", a + 1

    module, seen = Mixed(), []
    module.register_full_backward_hook(lambda module, *grads: seen.append(grads))
    module(torch.randn(2, requires_grad=True), 3, torch.randn(2))[0].sum().backward()
    old = torch.nn.Tanh()
    old.register_backward_hook(lambda module, *grads: seen.append(grads))
    old(torch.randn(2, requires_grad=True)).sum().backward()
    in_place = torch.nn.ReLU(inplace=True)
    in_place.register_full_backward_hook(print)
    return seen, error_of(in_place, torch.randn(2, requires_grad=True) * 1)


@same_on_both
def test_global_hooks_run_first_until_removed(torch):
    module, log = torch.nn.modules.module, []
    with (
        module.register_module_forward_pre_hook(lambda m, args: log.append("global pre")),
        module.register_module_forward_hook(lambda m, args, out: out + 1),
        module.register_module_full_backward_hook(lambda m, *grads: log.append(grads)),
        module.register_module_parameter_registration_hook(lambda m, name, p: log.append(name)),
    ):
        layer = torch.nn.Linear(2, 2)
        layer.register_forward_pre_hook(lambda m, args: log.append("own pre"))
        out = layer(torch.ones(2, requires_grad=True))
        out.sum().backward()
    return log, out, layer(torch.ones(2))


@same_on_both
def test_state_dict_hooks_rename_and_forgive(torch):
    model, log = small(torch), []

    def rename(module, state, prefix, metadata):
        state[prefix + "kernel"] = state.pop(prefix + "weight")

    def rename_back(module, state, prefix, *others):
        state[prefix + "weight"] = state.pop(prefix + "kernel") * 2

    model[0].register_state_dict_pre_hook(lambda module, prefix, keep_vars: log.append(prefix))
    model[0].register_state_dict_post_hook(rename)
    model[0].register_load_state_dict_pre_hook(rename_back)
    model._register_load_state_dict_pre_hook(lambda state, prefix, *others: log.append(list(state)))
    model.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.clear())
    state, twin = model.state_dict(), copy.deepcopy(model)
    del state["2.bias"]
    return repr(twin.load_state_dict(state)), log, dict(state._metadata), twin[0].weight, model[0].weight


@same_on_both
def test_meta_device_and_back(torch):
    model = small(torch)
    state, weight = model.state_dict(), model[0].weight
    model.to("meta")
    on_meta = [str(p.device) for p in model.parameters()]
    with pytest.warns(UserWarning, match="no-op"):
        model.load_state_dict(state)
    assigned = copy.deepcopy(model)
    assigned.load_state_dict(state, assign=True)
    model.to_empty(device="cpu").load_state_dict(state)
    skipped = torch.nn.utils.skip_init(torch.nn.Linear, 2, 3)
    shown = str(skipped.weight.device), torch.rand(2), str(small(torch).bfloat16()[0].bias.dtype)
    return on_meta, weight, list(model.parameters()), list(assigned.parameters()), shown


@same_on_both
def test_buffer_and_parameter_dict(torch):
    nn, module = torch.nn, torch.nn.Module()
    module.kept, module.passing = nn.Buffer(torch.ones(2)), nn.Buffer(torch.ones(1), persistent=False)
    module.table = table = nn.ParameterDict({"b": torch.ones(2, 3), "a": nn.Parameter(torch.zeros(1)), "n": 3})
    table.update([("z", torch.ones(1)), ("c", torch.ones(1))])
    popped = table.pop("z"), table.popitem(), table.get("z", 7), table.setdefault("d", torch.ones(1))
    kinds = isinstance(module.kept, nn.Buffer), isinstance(torch.ones(1), nn.Buffer)
    return module.state_dict(), dict(module.named_buffers()), repr(module), popped, list(table | table), kinds


def halve_with_kwargs(module, args, kwargs, output):
    return (output[0] / 2,)


@pytest.mark.parametrize("writer, reader", [(oracle, rushlight), (rushlight, oracle)])
@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.GRU(4, 4, 2),
        lambda nn: nn.utils.spectral_norm(nn.Linear(4, 4)),
        lambda nn: nn.RNNCell(4, 4, nonlinearity="relu"),
        lambda nn: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0.0), 2, enable_nested_tensor=False),
    ],
)
def test_whole_modules_pass_both_ways(make, writer, reader):
    writer.manual_seed(0)
    saved, file, x = make(writer.nn), io.BytesIO(), writer.arange(12.0).view(3, 4) / 12
    if writer is oracle:
        saved.register_forward_hook(halve_with_kwargs, with_kwargs=True)
    writer.save(saved, file)
    loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=False)
    loaded.load_state_dict(loaded.state_dict())
    results = {writer: saved(x)[0], reader: loaded(reader.tensor(x.tolist()))[0]}
    assert repr(loaded) == repr(saved)
    assert_same(results[rushlight], results[oracle])


def test_old_init_names_work_and_warn_once(recwarn, monkeypatch):
    monkeypatch.setattr("rushlight.core.old._warned", set())
    for value in (2, 3):
        assert rushlight.nn.init.constant(rushlight.empty(1), value).item() == value
    assert [str(warning.message).split()[-1] for warning in recwarn] == ["nn.init.constant_."]


@same_on_both
def test_sparse_init(torch):
    return torch.nn.init.sparse_(torch.empty(6, 4), 0.4)
