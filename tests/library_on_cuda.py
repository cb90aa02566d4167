"""The library on a CUDA device. test_emulated_cuda.py runs this on emulated ones, and benchmarks/gpu.py on a GPU."""

import copy
import io
import pickle
import tracemalloc

import numpy as np
import pytest
import test_distributions
import test_layers
import torch
from both import assert_same
from torch._subclasses import FakeTensorMode

import rushlight
from rushlight import nn
from rushlight.core import devices
from rushlight.core.plan import forget_plans
from rushlight.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OPTIMIZERS = ["SGD", "Adam", "AdamW", "Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop"]


def assert_near(ours, on_cpu, device):
    assert str(ours.device) == device
    rushlight.testing.assert_close(ours.cpu(), on_cpu, rtol=2e-3, atol=2e-3, equal_nan=True)


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.fixture
def reads(device, monkeypatch):
    """Gains an entry whenever the host takes data from the device, and so waits for it."""
    backend, seen = devices.cuda_device(rushlight.device(device)), []
    download, transfer = backend.download, backend.transfer
    monkeypatch.setattr(backend, "download", lambda array: seen.append(array.shape) or download(array))
    monkeypatch.setattr(backend, "transfer", lambda *pair: seen.append(pair[0].shape) or transfer(*pair))
    forget_plans()
    yield seen
    forget_plans()


# Layers, distributions and optimizers


@pytest.mark.parametrize(("name", "args", "kwargs", "on"), test_layers.CASES)
def test_layers(device, name, args, kwargs, on):
    rushlight.manual_seed(0)
    layer = getattr(nn, name)(*args, **kwargs).train("Dropout" not in name and name != "RReLU")
    inputs = [rushlight.randn(each) if isinstance(each, tuple) else rushlight.tensor(each) for each in on]

    def outcome(place):
        moved, given = copy.deepcopy(layer).to(place), [each.to(place, copy=True) for each in inputs]
        leaves = [each.requires_grad_() for each in (*given, *moved.parameters()) if each.is_floating_point()]
        result = first(moved(*(each.clone() for each in given)))
        gradients = rushlight.autograd.grad(result.sin().sum(), leaves, allow_unused=True)
        return [result, *(each for each in gradients if each is not None), *moved.buffers()]

    for ours, on_cpu in zip(outcome(device), outcome("cpu"), strict=True):
        if name.startswith("Fractional"):  # It draws its windows.
            assert (str(ours.device), ours.shape) == (device, on_cpu.shape)
        else:
            assert_near(ours, on_cpu, device)


@pytest.mark.parametrize("name", test_distributions.ALL)
def test_distributions_sample_and_score(device, name):
    rushlight.manual_seed(0)
    parameters = 0.1 + 0.8 * rushlight.rand(2, 2, 3, dtype=rushlight.float64)
    ours, on_cpu = (test_distributions.ALL[name](rushlight.distributions, *parameters.to(at)) for at in (device, "cpu"))
    drawn = ours.sample((3,))
    assert_near(ours.log_prob(drawn), on_cpu.log_prob(drawn.cpu()), device)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_lengths_stay_on_the_cpu(device, name):
    layer, x = getattr(nn, name)(3, 4, 2, bidirectional=True), rushlight.randn(5, 3, 3)

    def outcome(place):
        with rushlight.device(place):
            packed = nn.utils.rnn.pack_padded_sequence(x.to(place), [2, 5, 3], enforce_sorted=False)
        assert packed.batch_sizes.is_cpu
        return nn.utils.rnn.pad_packed_sequence(layer.to(place)(packed)[0])

    padded, lengths = outcome(device)
    assert lengths.is_cpu and lengths.tolist() == [2, 5, 3]
    assert_near(padded, outcome("cpu")[0], device)


def train(model, optimizer, x, labels):
    optimizer.zero_grad()
    F.nll_loss(model(x).log_softmax(1), labels).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_never_waits_and_its_state_moves_between_devices(device, name, reads):
    rushlight.manual_seed(0)
    on_cpu = nn.Sequential(nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3))
    batch, kind = (rushlight.randn(8, 4), rushlight.randint(3, (8,))), getattr(rushlight.optim, name)
    theirs = kind(on_cpu.parameters(), lr=0.05)
    train(on_cpu, theirs, *batch)
    model, moved = copy.deepcopy(on_cpu).to(device), [each.to(device) for each in batch]
    ours = kind(model.parameters())
    ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
    reads.clear()
    train(model, ours, *moved)
    assert reads == []
    train(on_cpu, theirs, *batch)
    for pair in zip(model.parameters(), on_cpu.parameters(), strict=True):
        assert_near(*pair, device)
    assert reads, "the comparison has read them"


# Mixing devices


def test_indices_and_single_numbers_may_be_on_the_cpu(device):
    def outcome(framework, place):
        x = framework.arange(12.0, device=place).view(3, 4).requires_grad_()
        scalar, rows = framework.tensor(0.5, requires_grad=True), framework.tensor([2, 0])
        mask, y = framework.arange(12).view(3, 4) % 5 == 0, x.clone()
        y[rows, [1, 3]], y[mask], y[np.array([1])] = scalar, scalar * 2, 7
        results = [x[rows], x[mask], x[:, [1, 1]], y, scalar**x, framework.where(x > 3, scalar, x)]
        assert {str(each.device) for each in results} == {place}
        sum(each.sum() for each in results).backward()
        assert scalar.grad.device.type == "cpu"
        return results, x.grad, scalar.grad

    assert_same(outcome(rushlight, device), outcome(torch, "cpu"))


def test_what_may_not_be_mixed(device):
    x, index = rushlight.ones(3, device=device), rushlight.tensor([0], device=device)
    with pytest.raises(RuntimeError, match="indices should be either on cpu or on the same device"):
        x.cpu()[index]
    with pytest.raises(RuntimeError, match="Expected out tensor to have device"):
        rushlight.add(x, x, out=x.cpu())
    with pytest.raises(TypeError, match=r"Use Tensor\.cpu"):
        x.numpy()
    with pytest.raises(BufferError, match=r"Use Tensor\.cpu"):
        np.from_dlpack(x)
    with pytest.raises(RuntimeError, match="out of bounds"):
        F.nll_loss(x.view(1, 3), index + 3).item()
    with pytest.raises(RuntimeError, match="out of bounds"):
        F.nll_loss(x.view(1, 3), index - 1).item()


def test_reading_copying_and_checking(device):
    x = rushlight.arange(6.0, device=device).view(2, 3).t()[1:]
    assert repr(x) == f"tensor([[1., 4.],\n        [2., 5.]], device='{device}')"
    assert x.numpy(force=True).tolist() == x.tolist() == [[1, 4], [2, 5]]
    assert x.storage().tolist() == list(range(6))
    for twin in copy.deepcopy(x), pickle.loads(pickle.dumps(x)), x.untyped_storage().cpu().cuda(device).as_tensor():
        assert twin.device == x.device and twin.data_ptr() != x.data_ptr()
    assert pickle.loads(pickle.dumps(x)).tolist() == copy.deepcopy(x).tolist() == x.tolist()
    assert rushlight.autograd.gradgradcheck(rushlight.sin, x.double().requires_grad_())


# Files


def saved(framework, thing, **options):
    file = io.BytesIO()
    framework.save(thing, file, **options)
    return file.getvalue()


@pytest.mark.parametrize("is_zip", [True, False])
def test_saving_and_every_map_location(device, is_zip):
    x = rushlight.arange(700_000.0, device=device)
    thing = {"x": x, "view": x[5:9], "half": nn.Parameter(x[:3].half()), "none": x[:0].clone(), "host": x[:2].cpu()}
    data = saved(rushlight, thing, _use_new_zipfile_serialization=is_zip)
    for map_location, places in [
        (None, (device, "cpu")),
        ("cpu", ("cpu", "cpu")),
        ("cuda", ("cuda:0", "cuda:0")),
        (rushlight.device(device), (device, device)),
        ({device: "cpu", "cpu": device}, ("cpu", device)),
        (lambda storage, location: storage, ("cpu", "cpu")),
        (lambda storage, location: None, (device, "cpu")),
        (lambda storage, location: storage.cuda(0), ("cuda:0", "cuda:0")),
    ]:
        loaded = rushlight.load(io.BytesIO(data), map_location)
        assert (str(loaded["x"].device), str(loaded["host"].device)) == places
        assert loaded["view"].untyped_storage() is loaded["x"].untyped_storage()
        rushlight.testing.assert_close(loaded, thing, rtol=0, atol=0, check_device=False)

    locations = set()
    theirs = torch.load(io.BytesIO(data), lambda storage, location: locations.add(location) or storage)
    assert locations == {device, "cpu"} and torch.equal(theirs["x"], torch.arange(700_000.0))
    assert torch.load(io.BytesIO(data), map_location="cpu")["view"].tolist() == [5, 6, 7, 8]
    with pytest.raises(RuntimeError, match=r"not available: 'cuda:99'.*map_location"):
        rushlight.load(io.BytesIO(data), {device: "cuda:99"})


def test_the_host_holds_only_part_of_a_file(device, tmp_path):
    size = 8 << 20
    parts = [rushlight.ones(size, dtype=rushlight.uint8, device=device) for _ in range(4)]
    rushlight.memory.reset_peak_stats()
    before = rushlight.memory.stats().allocated
    tracemalloc.start()
    try:
        rushlight.save(parts, tmp_path / "parts.pt")
        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()
    assert rushlight.memory.stats().peak_allocated == before
    for mmap in False, True:
        assert [str(each.device) for each in rushlight.load(tmp_path / "parts.pt", mmap=mmap)] == [device] * 4
    assert rushlight.memory.stats().peak_allocated - before < 2 * size


# Mixed precision

# `t` is the framework. The matrix `h` and the vector `u` are narrow; `f` and `v` are float32.
CALLS = [
    *(f"h.{name}()" for name in ("exp", "log", "rsqrt", "sum", "prod", "norm", "mean", "sqrt", "square", "nansum")),
    *(f"F.{name}(h)" for name in ("softplus", "logsigmoid", "gelu", "normalize", "pdist")),
    *(f"t.{name}(h, 1)" for name in ("softmax", "log_softmax", "cumsum", "logsumexp", "amax", "var", "pow")),
    *(f"F.{name}(h, 1)" for name in ("softmax", "log_softmax", "softmin")),
    *(f"F.{name}(h, f)" for name in ("linear", "mse_loss", "cosine_similarity", "binary_cross_entropy_with_logits")),
    *("f @ h", "v @ v", "f.mv(v)", "u.dot(v)", "u.dot(u)", "f.addr(v, v)", "h.atan2(f)"),
    *("h.addcmul(h, f)", "t.einsum('ij,jk->k', [f, f])", "t.tensordot(h, h)", "h + f", "t.cat([h, f])", "h.exp_()"),
    *("h.sum(dtype=h.dtype)", "f.double() @ f.double()", "F.layer_norm(h, [4], v)", "F.group_norm(h, 2)"),
    *(
        "F.conv1d(f, f.unsqueeze(2))",
        "F.interpolate(h.unsqueeze(0), 8)",
        "F.interpolate(h.unsqueeze(0), 2, mode='area')",
    ),
    *("F.cross_entropy(h, f.argmax(1))", "F.batch_norm(h, v, v)", "F.avg_pool1d(h, 2)", "h.trace()"),
]


def operands(framework, dtype, device):
    def ones(name, *shape):
        return framework.ones(shape, dtype=getattr(framework, name), device=device)

    tensors = {"h": ones(dtype, 4, 4), "u": ones(dtype, 4), "f": ones("float32", 4, 4), "v": ones("float32", 4)}
    return {"t": framework, "F": framework.nn.functional, **tensors}


def dtype_on_pytorch(call, dtype):
    """Its fake tensors follow CUDA's rules with no GPU."""
    with FakeTensorMode():
        given = operands(torch, dtype, "cuda")
        torch.set_autocast_enabled("cuda", True)
        torch.set_autocast_dtype("cuda", given["h"].dtype)
        try:
            return str(eval(call, given).dtype)
        finally:
            torch.set_autocast_enabled("cuda", False)
            torch.set_autocast_dtype("cuda", torch.float16)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("call", CALLS)
def test_autocast_gives_pytorchs_dtypes(device, call, dtype):
    with rushlight.autocast("cuda", getattr(rushlight, dtype)):
        assert str(eval(call, operands(rushlight, dtype, device)).dtype) == dtype_on_pytorch(call, dtype)


def test_each_kind_of_device_has_its_own_autocast(device):
    x = rushlight.ones(2, 2, device=device)

    def dtypes():
        return [str((each @ each).dtype).removeprefix("torch.") for each in (x, x.cpu())]

    with rushlight.cuda.amp.autocast():
        assert dtypes() == ["float16", "float32"]
        assert rushlight.is_autocast_enabled() and not rushlight.is_autocast_enabled("cpu")
        with rushlight.autocast("cpu"):
            assert dtypes() == ["float16", "bfloat16"]
            assert (x.half().exp().dtype, x.cpu().half().exp().dtype) == (rushlight.float32, rushlight.float16)
            with rushlight.autocast("cuda", enabled=False):
                assert dtypes() == ["float32", "bfloat16"]
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(x, x)
        assert dtypes() == ["float16", "float32"]
    assert dtypes() == ["float32", "float32"]


MODELS = {
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16, 0.0),
    "convolution": lambda: nn.Sequential(nn.Conv1d(6, 6, 3), nn.BatchNorm1d(6), nn.MaxPool1d(2), nn.GroupNorm(2, 6)),
    **{name: lambda name=name: getattr(nn, name)(8, 8, 2) for name in ("RNN", "GRU", "LSTM")},
}


@pytest.mark.parametrize("dtype", [rushlight.float16, rushlight.bfloat16], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_training_in_mixed_precision(device, name, dtype):
    def losses(enabled):
        rushlight.manual_seed(0)
        model, x = MODELS[name]().to(device), rushlight.randn(4, 6, 8).to(device)
        optimizer = rushlight.optim.SGD(model.parameters(), lr=0.2)
        scaler = rushlight.amp.GradScaler(init_scale=256.0, enabled=enabled)
        for _ in range(4):
            optimizer.zero_grad()
            with rushlight.autocast("cuda", dtype, enabled):
                loss = (first(model(x)) - 1).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            yield loss.item()

    mixed, plain = list(losses(True)), list(losses(False))
    assert mixed == pytest.approx(plain, rel=0.03) and mixed != plain and mixed[-1] < 0.97 * mixed[0]


def test_the_scaler_waits_once_a_step_and_skips_an_overflow(device, reads):
    weights = [rushlight.ones(2, device=device, requires_grad=True) for _ in range(3)]
    optimizer, scaler = rushlight.optim.SGD(weights, lr=0.25), rushlight.cuda.amp.GradScaler()
    for scale, weight in (2.0**15, 1), (2.0**15, 0.75):  # The first scale is too much for float16.
        optimizer.zero_grad()
        reads.clear()
        scaler.scale(rushlight.cat(weights).half().float().sum()).backward()
        scaler.unscale_(optimizer)
        assert reads == []
        scaler.step(optimizer)
        scaler.update()
        assert len(reads) == 1
        assert (scaler.get_scale(), weights[2].tolist()) == (scale, [weight] * 2)


@pytest.mark.parametrize("kind", [None, "cpu", "cuda"])
def test_data_is_shuffled_whatever_the_default_device(device, kind):
    data = rushlight.utils.data

    def orders():
        rushlight.manual_seed(0)
        own = {"generator": rushlight.Generator(device if kind == "cuda" else kind).manual_seed(1)} if kind else {}
        samplers = (
            data.RandomSampler(range(9), **own),
            data.RandomSampler(range(9), replacement=True, **own),
            data.SubsetRandomSampler(range(9), **own),
            data.DistributedSampler(range(9), num_replicas=1, rank=0),
            data.random_split(range(9), [5, 4], **own)[0],
            data.DataLoader(range(9), batch_size=None, shuffle=True, **own),
            data.WeightedRandomSampler([1, 2, 3], 9, **own) if own else (),
        )
        return [list(each) for each in samplers]

    expected = orders()
    with rushlight.device(device):
        assert orders() == expected
