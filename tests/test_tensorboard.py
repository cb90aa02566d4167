import importlib
import struct
import subprocess
import sys

import pytest

import rushlight


def events_in(folder):
    from tensorboardX.proto.event_pb2 import Event

    (path,) = folder.glob("events.*")
    data = path.read_bytes()
    while data:  # A length and its checksum, then the record and its checksum.
        (length,) = struct.unpack_from("<Q", data)
        yield Event.FromString(data[12 : 12 + length])
        data = data[16 + length :]


def test_tensors_reach_the_event_file(tmp_path):
    weight = rushlight.arange(4.0, requires_grad=True)
    with rushlight.utils.tensorboard.SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", weight.sum(), 3)
        writer.add_scalar("half", rushlight.tensor(1.5).bfloat16(), global_step=4)
        writer.add_histogram("weight", values=weight, global_step=5)
        with pytest.raises(NotImplementedError, match="tracing"):
            writer.add_graph(rushlight.nn.ReLU(), weight)
    found = [
        (value.tag, event.step, value.simple_value or value.histo.sum_squares)
        for event in events_in(tmp_path)
        for value in event.summary.value
    ]
    assert found == [("loss", 3, 6), ("half", 4, 1.5), ("weight", 5, 14)]


def test_it_does_not_import_pytorch():
    script = "import sys, rushlight.utils.tensorboard; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    monkeypatch.delitem(sys.modules, "rushlight.utils.tensorboard", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'rushlight\[tensorboard\]'"):
        importlib.import_module("rushlight.utils.tensorboard")
