"""The modules at the edges of PyTorch's API: devices that are not there, compilers, and what is out of scope."""

import collections
import functools
import importlib
import types

import pytest
import torch
from both import error_of, same_on_both

import rushlight
from rushlight.compat.catalog import ABSENT, CATALOG


def module_of(framework, path):
    return importlib.import_module(f"{framework.__name__}.{path}".rstrip("."))


@pytest.mark.parametrize("path", CATALOG)
def test_a_stand_in_is_reached_as_an_attribute_and_by_import(path):
    assert functools.reduce(getattr, path.split("."), rushlight) is module_of(rushlight, path)


def test_no_absent_name_hides_a_real_one():
    for host, names in ABSENT.items():
        for name in names:
            assert "which Rushlight lacks" in repr(getattr(module_of(rushlight, host), name))


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("jit.trace", "out of scope"),
        ("jit.save", "out of scope"),
        ("fx.symbolic_trace", "out of scope"),
        ("export.export", "out of scope"),
        ("onnx.export", "out of scope"),
        ("ao.quantization.quantize_dynamic", "out of scope"),
        ("quantize_per_tensor", "out of scope"),
        ("sparse_coo_tensor", "out of scope"),
        ("Tensor.to_sparse", "out of scope"),
        ("sparse.mm", "out of scope"),
        ("distributed.fsdp.FullyShardedDataParallel", "whole model"),
        ("distributed.algorithms.ddp_comm_hooks.powerSGD_hook.PowerSGDState", "register_comm_hook"),
        ("distributed.optim.DistributedOptimizer", "collectives"),
        ("distributed.TCPStore", "one MPI job"),
        ("ops.aten.add.Tensor", "registry"),
        ("profiler.profile", "no profiler"),
        ("distributions.wishart.Wishart", "none over matrices"),
        ("utils.data.datapipes.iter.IterableWrapper", "IterableDataset"),
        ("utils.swap_tensors", "assign to `.data`"),
    ],
)
def test_using_what_is_absent_names_it_and_the_reason(path, reason):
    with pytest.raises(NotImplementedError, match=f"lacks torch.{path}: .*{reason}"):
        functools.reduce(getattr, path.split("."), rushlight)()


def test_what_is_absent_can_be_imported_and_subclassed():
    from rushlight.distributed.tensor import DTensor
    from rushlight.fx import Tracer

    class Leaves(Tracer):
        pass

    assert not isinstance(rushlight.ones(1), DTensor | Leaves) and not hasattr(Leaves, "anything")
    with pytest.raises(NotImplementedError, match="Tracer"):
        Leaves()


def test_an_absent_error_catches_nothing():
    from rushlight.distributed.elastic.multiprocessing.api import SignalException

    with pytest.raises(KeyError):
        try:
            raise KeyError
        except SignalException:
            pass


@same_on_both
def test_parsing_the_arguments_of_to(torch):
    calls = (), ("meta",), (torch.half, True), ("cpu", torch.int8), (torch.ones(1).double(),), (None, float)
    parsed = [torch._C._nn._parse_to(*call) for call in calls]
    return str([*parsed, torch._C._nn._parse_to(device="cuda:1", memory_format=torch.channels_last)])


@same_on_both
def test_a_custom_operator(torch):
    def scaled(x, y, factor=3.0):
        return x * y * factor

    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[1] * inputs[2])

    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] * (ctx.needs_input_grad[:2] == (True, False)), None, None

    schema = "(Tensor x, Tensor y, float factor=3.0) -> Tensor"
    operator = torch.library.custom_op("mine::scaled", mutates_args=(), schema=schema)(scaled)
    operator.register_fake(lambda x, y, factor=3.0: x)
    x, y = torch.rand(3, requires_grad=True), torch.rand(3)
    error = error_of(operator(x, y).sum().backward)
    torch.library.register_autograd("mine::scaled", backward, setup_context=setup_context)
    result = torch.ops.mine.scaled(x, y)
    return error, result, torch.autograd.grad(result.sum(), x)


@pytest.mark.parametrize("name", ["uint16", "float8_e4m3fn"])
def test_no_tensor_has_a_dtype_that_is_only_described(name):
    dtype = getattr(rushlight, name)
    assert (str(dtype), dtype.itemsize) == (f"torch.{name}", getattr(torch, name).itemsize)
    for make in rushlight.zeros, rushlight.empty, lambda _, dtype: rushlight.ones(2).to(dtype):
        with pytest.raises(NotImplementedError, match=name):
            make(2, dtype=dtype)


def test_compiling_and_scripting_return_what_they_were_given():
    model = rushlight.nn.Linear(1, 1)
    for wrap in rushlight.compile, rushlight.compile(mode="max-autotune"), rushlight.jit.script:
        assert wrap(model) is model


@same_on_both
def test_a_machine_without_accelerators(torch):
    cuda, accelerator, backends = torch.cuda, torch.accelerator, torch.backends
    questions = [cuda.is_available, cuda.device_count, cuda.empty_cache, cuda.memory_allocated, cuda.get_rng_state_all]
    questions += [cuda.max_memory_reserved, accelerator.is_available, accelerator.current_accelerator]
    questions += [
        backends.mps.is_available,
        backends.cudnn.is_available,
        backends.cudnn.version,
        torch.xpu.is_available,
    ]
    questions += [torch.jit.is_scripting, torch.compiler.is_compiling, torch.distributed.is_initialized]
    with cuda.device(-1), torch.profiler.record_function("region"):
        answers = [ask() for ask in questions]
    errors = [error_of(use) for use in (cuda.current_device, cuda.synchronize, accelerator.current_device_index)]
    return answers, errors, cuda.manual_seed_all(1), torch.version.cuda, backends.cudnn.benchmark


@pytest.mark.filterwarnings("ignore")
@same_on_both
def test_cuda_autocast_and_scaling_turn_themselves_off(torch):
    scaler, x = torch.cuda.amp.GradScaler(), torch.ones(2, 2)
    with torch.cuda.amp.autocast():
        return scaler.is_enabled(), scaler.scale(x @ x)


@pytest.mark.parametrize("cast", [False, True])
@same_on_both
def test_a_function_says_how_it_runs_under_autocast(torch, cast):
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32 if cast else None)
        def forward(ctx, x):
            seen.append((str(x.dtype), torch.is_autocast_enabled("cpu")))
            return x * x

        @staticmethod
        @torch.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(torch.is_autocast_enabled("cpu"))
            return grad

    with torch.autocast("cpu"):
        result = Square.apply(torch.ones(1, dtype=torch.bfloat16, requires_grad=True))
    result.backward()
    return seen


@same_on_both
def test_cast_inputs_looks_inside_containers(torch):
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, *args, **kwargs):
        return args, kwargs

    x = torch.ones(1, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        return forward(types.SimpleNamespace(), [x, (x, "text")], {"a": x, "b": [x.long()]}, named={"c": x})


@same_on_both
def test_jit_isinstance_looks_inside(torch):
    values = [1], ["a"], {"a": 1}, {"a": "b"}, (1, "a"), (1, 2), 1, None
    kinds = list[int], dict[str, int], tuple[int, str], int
    return [torch.jit.isinstance(value, kind) for value in values for kind in kinds]


@same_on_both
def test_data_parallel_calls_its_module(torch):
    model = torch.nn.DataParallel(torch.nn.Linear(2, 3))
    return model.state_dict(), model(torch.ones(2))


@same_on_both
def test_foreach(torch):
    a, b = ([torch.rand(2), torch.rand(3)] for _ in "ab")
    torch._foreach_add_(a, b, alpha=2)
    torch._foreach_addcdiv_(a, b, a, [0.5, 2.0])
    torch._foreach_lerp_(a, b, weight=0.25)
    torch._foreach_maximum_(b, 0.5)
    results = torch._foreach_mul(a, [2, 3]), torch._foreach_norm(a), torch._foreach_pow(0.5, b)
    return a, b, results, error_of(torch._foreach_add, a, b[:1])


@same_on_both
def test_pytree(torch):
    pytree, point = module_of(torch, "utils._pytree"), collections.namedtuple("point", "x y")

    class Box(types.SimpleNamespace):
        pass

    pytree.register_pytree_node(Box, lambda box: ([box.item], None), lambda items, _: Box(item=items[0]))
    tree = {"b": [1, (None, "text")], "a": point(2, collections.OrderedDict(c=Box(item=3))), "d": torch.Size([4])}
    leaves, spec = pytree.tree_flatten(tree)
    sums = pytree.tree_map(lambda a, b: a + b, {"x": 1, "y": [2]}, {"y": [10], "x": 20})
    errors = error_of(pytree.tree_unflatten, leaves[1:], spec), error_of(pytree.tree_map, max, [1], [1, 2])
    doubled = pytree.tree_map_only(int, lambda number: 2 * number, tree)
    return leaves, pytree.tree_unflatten(leaves, spec) == tree, doubled["a"].y["c"].item, sums, errors
