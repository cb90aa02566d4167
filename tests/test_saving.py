"""`save` and `load`, between Rushlight and PyTorch in both directions."""

import argparse
import collections
import gzip
import importlib
import io
import os
import pickle
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch as pytorch
from both import same_on_both

import rushlight
from rushlight.core import dtypes

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
directions = pytest.mark.parametrize(
    ("writer", "reader"),
    [(rushlight, pytorch), (pytorch, rushlight), (rushlight, rushlight)],
    ids=["to PyTorch", "from PyTorch", "own"],
)
formats = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "older"])
FIXTURE = Path(__file__).with_name("fixtures") / "model_and_optimizer_0.1.0.pt"


def saved(torch, obj, is_zip=True, **options):
    file = io.BytesIO()
    torch.save(obj, file, _use_new_zipfile_serialization=is_zip, **options)
    file.seek(0)
    return file


def rezipped(file, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    result = io.BytesIO()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(result, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    result.seek(0)
    return result


def variety(torch):
    grid, tagged = torch.arange(12.0).reshape(3, 4), torch.ones(2)
    tagged.note = "kept"
    return {
        "dtypes": [torch.arange(5).to(getattr(torch, dtype.name)) for dtype in dtypes.ALL],
        "views": [grid, grid.t(), grid[1:, ::2], grid[2, 3], grid[0].expand(2, 4), grid[:0], torch.empty(0, 2)],
        "flags": [torch.nn.Parameter(grid + 1), torch.nn.Parameter(grid + 2, False), grid.clone().requires_grad_()],
        "conjugated": torch.tensor([1 + 2j, 3j, 4]).conj()[1:],
        "tagged": tagged,
        "torch": (torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1), torch.device("cpu"), torch.strided),
        "python": [None, True, -(2**70), 0.5, 2j, "é", b"\xff", bytearray(b"a"), {(1, 2)}, collections.Counter("aab")],
    }


def described(objects):
    def describe(tensor):
        facts = type(tensor).__name__, str(tensor.dtype), tensor.requires_grad, vars(tensor)
        return *facts, tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.tolist()

    tensors = *objects["dtypes"], *objects["views"], *objects["flags"], objects["tagged"]
    return [*map(describe, tensors), objects["conjugated"].tolist(), repr(objects["torch"]), objects["python"]]


@directions
@formats
def test_tensors_and_containers_pass_with_their_sharing(writer, reader, is_zip):
    loaded = reader.load(saved(writer, variety(writer), is_zip))
    assert described(loaded) == described(variety(reader))
    loaded["views"][1].zero_()
    assert not any(view.any() for view in loaded["views"])


@pytest.mark.parametrize("writer", [rushlight, pytorch])
@pytest.mark.parametrize("protocol", [1, 3, 4, 5])
@formats
def test_other_protocols(writer, protocol, is_zip):
    objects = variety(writer) | {"python": [b"", "a", {1}, frozenset([2]), (1, 2, 3, 4), bytearray(b"x")]}
    assert described(rushlight.load(saved(writer, objects, is_zip, pickle_protocol=protocol))) == described(objects)


def network(torch):
    nn = torch.nn
    torch.manual_seed(0)
    convolution = nn.Conv1d(2, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU(), nn.MaxPool1d(2)
    return nn.Sequential(
        *convolution, nn.TransformerEncoderLayer(4, 2, 8, 0, "gelu", batch_first=True), nn.Linear(4, 3), nn.LSTM(3, 2)
    )


@directions
@formats
def test_a_whole_module(writer, reader, is_zip):
    loaded = reader.load(saved(writer, network(writer), is_zip), weights_only=False)
    inputs = np.random.default_rng(0).random((3, 2, 8), np.float32)
    assert type(loaded) is reader.nn.Sequential
    expected, _ = network(pytorch).eval()(pytorch.tensor(inputs))
    np.testing.assert_allclose(loaded.eval()(reader.tensor(inputs))[0].tolist(), expected.tolist(), atol=1e-5)


def test_every_layer_and_optimizer_is_written_by_pytorchs_name():
    for path in "nn", "optim", "optim.lr_scheduler", "utils.data":
        ours, theirs = (importlib.import_module(f"{name}.{path}") for name in ("rushlight", "torch"))
        classes = {name: each for name, each in vars(ours).items() if isinstance(each, type) and name in vars(theirs)}
        classes = {name: each for name, each in classes.items() if not name.startswith("Lazy")}
        loaded = pytorch.load(saved(rushlight, classes), weights_only=False)
        assert loaded and loaded == {name: getattr(theirs, name) for name in classes}


def trainee(torch):
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
    return model, torch.optim.AdamW(model.parameters(), 0.05)


def train(torch, model, optimizer, steps):
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (model(torch.arange(15.0).reshape(5, 3).sin()) - 1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def checkpoint_after_three_steps(torch):
    """Version 0.1.0 wrote the fixture from this. Never write it again: add a file for a new version."""
    model, optimizer = trainee(torch)
    train(torch, model, optimizer, 3)
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def assert_resumes(torch, state):
    model, optimizer = trainee(torch)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    assert train(torch, model, optimizer, 3) == pytest.approx(train(pytorch, *trainee(pytorch), 6)[3:], rel=1e-4)


@directions
def test_training_resumes(writer, reader):
    assert_resumes(reader, reader.load(saved(writer, checkpoint_after_three_steps(writer))))


def test_a_file_from_the_first_version_resumes():
    assert_resumes(rushlight, rushlight.load(FIXTURE))


@directions
def test_a_mapped_file_is_not_changed_by_writes_or_by_saving_over_it(writer, reader, tmp_path):
    path = tmp_path / "a.pt"
    writer.save(variety(writer), path)
    before, loaded = path.read_bytes(), reader.load(path, mmap=True)
    assert described(loaded) == described(variety(reader))
    loaded["views"][0].add_(1)
    assert path.read_bytes() == before
    rushlight.save(None, path)
    assert loaded["views"][3].item() == 12 and loaded["tagged"].tolist() == [1, 1]


@pytest.mark.parametrize(("options", "copies"), [({}, 1), ({"mmap": True}, 0), ({"map_location": "meta"}, 0)])
def test_loading_takes_no_more_than_the_tensors(tmp_path, books, options, copies):
    pytorch.save(pytorch.ones(1 << 18), tmp_path / "a.pt")
    assert rushlight.load(tmp_path / "a.pt", **options).shape == (1 << 18,)
    assert books.peak_allocated == copies << 20


@formats
def test_evicted_tensors_are_restored_in_turn_and_stay_evictable(books, is_zip):
    with books.cap(4 << 20):
        chain = [rushlight.zeros(1 << 18, requires_grad=True)]
        for _ in range(10):
            chain.append(chain[-1] + 1)
        file = saved(rushlight, chain, is_zip)
        assert books.recomputed_bytes and books.peak_allocated <= 4 << 20
        rushlight.empty(5 << 17)  # There is room only if nothing has stayed pinned.
    assert [each[-1].item() for each in rushlight.load(file)] == list(range(11))


def test_map_location():
    def on_a_gpu():
        return rezipped(
            saved(pytorch, pytorch.ones(2)), lambda _, data: data.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:7")
        )

    seen = []
    for place in "cpu", rushlight.device("cpu"), {"cuda:7": "cpu"}, lambda storage, at: seen.append(at) or storage:
        assert rushlight.load(on_a_gpu(), place).tolist() == [1, 1]
    assert seen == ["cuda:7"]
    for place in None, lambda storage, at: None:
        with pytest.raises(RuntimeError, match=r"'cuda:7'.*map_location='cpu'"):
            rushlight.load(on_a_gpu(), place)


@directions
def test_meta_tensors_and_bare_storages(writer, reader):
    objects = writer.empty(2, 3, device="meta").t(), writer.arange(3).storage(), writer.UntypedStorage([1, 2])
    meta, *storages = reader.load(saved(writer, objects))
    assert (meta.device.type, meta.stride()) == ("meta", (1, 3))
    assert [each.tolist() for each in storages] == [[0, 1, 2], [1, 2]]


def test_a_file_that_was_compressed_or_is_big_endian():
    def swap(name, data):
        return b"big" if name.endswith("byteorder") else np.array([1 + 2j], ">c8").tobytes() if "/0" in name else data

    file = saved(pytorch, pytorch.tensor([1 + 2j]))
    for changed in rezipped(file, compression=zipfile.ZIP_DEFLATED), rezipped(file, swap):
        assert rushlight.load(changed).tolist() == [1 + 2j]


@formats
def test_file_objects_that_compress_or_start_midway(tmp_path, is_zip):
    with gzip.open(tmp_path / "a.gz", "wb") as file:
        file.write(b"header")
        rushlight.save(rushlight.arange(3), file, _use_new_zipfile_serialization=is_zip)
    with gzip.open(tmp_path / "a.gz") as file:
        file.read(6)
        assert rushlight.load(file).tolist() == [0, 1, 2]


def test_objects_in_the_older_format_can_follow_one_another():
    file = io.BytesIO(b"".join(saved(pytorch, pytorch.arange(n), is_zip=False).getvalue() for n in (1, 2)))
    assert [rushlight.load(file).tolist() for _ in range(2)] == [[0], [0, 1]]


def test_a_parameter_as_pytorch_pickled_it_before_0_4():
    class Old:
        def __init__(self, kind, state):
            self.reduced = kind, (), state

        def __reduce__(self):
            return self.reduced

    data = Old(pytorch.Tensor, (pytorch.arange(4.0).storage(), 1, (2,), (2,)))
    file = saved(pytorch, Old(pytorch.nn.Parameter, (data, None, None, True, False)), is_zip=False).getvalue()
    for weights_only in True, False:
        loaded = rushlight.load(io.BytesIO(file), weights_only=weights_only)
        assert (type(loaded), loaded.requires_grad, loaded.tolist()) == (rushlight.nn.Parameter, True, [1, 3])


class Tagged(rushlight.Tensor):
    __slots__ = ("slot",)


def test_a_subclass_keeps_its_class_and_attributes():
    tensor = rushlight.Tensor._make_subclass(Tagged, rushlight.ones(2))
    tensor.note, tensor.slot = 1, 2
    with rushlight.serialization.safe_globals([Tagged]):
        loaded = rushlight.load(saved(rushlight, tensor))
    assert (type(loaded), vars(loaded), loaded.slot, loaded.tolist()) == (Tagged, {"note": 1}, 2, [1, 1])


@same_on_both
def test_other_classes_need_permission(torch):
    objects = [argparse.Namespace(rate=0.1), torch.nn.Linear(1, 1), np.float64(2)]
    needed = [argparse.Namespace, torch.nn.Linear, np._core.multiarray.scalar, np.dtype, np.dtypes.Float64DType]
    with torch.serialization.safe_globals(needed):
        settings, layer, number = torch.load(saved(torch, objects))
    with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Namespace"):
        torch.load(saved(torch, objects))
    unsafe = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(saved(torch, objects)))
    return settings, layer.weight, number, unsafe


@pytest.mark.parametrize("alias", ["", "rushlight.install()"])
def test_neither_direction_imports_pytorch(tmp_path, alias):
    layer = pytorch.nn.Linear(2, 2)
    pytorch.save(layer, tmp_path / "a.pt")
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(layer.weight))
    script = f"""if True:
        import pickle, sys, rushlight
        {alias}
        weight = pickle.load(open("a.pkl", "rb")) if {bool(alias)} else None
        rushlight.save([rushlight.load("a.pt", weights_only=False), rushlight.__version__, weight], "b.pt")
        assert sys.modules.get("torch", rushlight) is rushlight
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    loaded, version, weight = pytorch.load(tmp_path / "b.pt", weights_only=False)
    assert loaded.weight.equal(layer.weight) and type(version) is str and (not alias or weight.equal(layer.weight))


def test_a_library_that_extends_pickle_does_not_change_the_file(monkeypatch):
    monkeypatch.setitem(pickle._Pickler.dispatch, dict, lambda pickler, obj: pickler.save("replaced"))
    assert rushlight.load(saved(rushlight, {"a": 1})) == {"a": 1}


@pytest.fixture
def old_file(tmp_path):
    path = tmp_path / "a.pt"
    rushlight.save("old", path)
    return path


def test_a_failed_save_keeps_the_old_file(old_file, monkeypatch):
    with pytest.raises(TypeError):
        rushlight.save([rushlight.ones(2), (each for each in "")], old_file)

    def full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        rushlight.save(rushlight.ones(2), old_file)
    assert rushlight.load(old_file) == "old" and os.listdir(old_file.parent) == ["a.pt"]


def test_a_killed_save_keeps_the_old_file(old_file):
    script = """if True:
        import resource, signal, sys, rushlight
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # The system now kills a process whose file grows too large.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))
        rushlight.save(rushlight.ones(1 << 18), sys.argv[1])
    """
    assert subprocess.run([sys.executable, "-c", script, old_file]).returncode == -signal.SIGXFSZ
    assert rushlight.load(old_file) == "old"


def test_saving_keeps_links_modes_and_pipes(old_file, tmp_path):
    link, pipe = tmp_path / "link", tmp_path / "pipe"
    link.symlink_to(old_file)
    old_file.chmod(0o600)
    rushlight.save("new", link)
    assert link.is_symlink() and old_file.stat().st_mode & 0o777 == 0o600 and rushlight.load(old_file) == "new"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as other_end:
        rushlight.save("new", pipe)
        assert other_end.read() == old_file.read_bytes() and pipe.is_fifo()


@same_on_both
def test_mistaken_calls(torch, tmp_path):
    floats = torch.ones(2)
    calls = [
        (RuntimeError, lambda: torch.save(1, str(tmp_path / "no" / "a.pt"))),
        (AttributeError, lambda: torch.save("a.pt", {})),
        (RuntimeError, lambda: saved(torch, [floats, floats.view(torch.int32)])),
        (FileNotFoundError, lambda: torch.load(tmp_path / "none.pt")),
        (AttributeError, lambda: torch.load(b"bytes")),
        (ValueError, lambda: torch.load(saved(torch, 1), mmap=True)),
        (RuntimeError, lambda: torch.load(saved(torch, 1), pickle_module=pickle, weights_only=True)),
    ]
    for error, call in calls:
        with pytest.raises(error):
            call()
    return torch.load(saved(torch, argparse.Namespace(a=1)), pickle_module=pickle)
