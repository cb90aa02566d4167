"""`--emulate-cuda` as a user meets it, and a machine with no CUDA. contract/ has the API of the devices."""

import os
import pickle
import re
import sys
import textwrap
from pathlib import Path

import processes
import pytest
from processes import RUN

import rushlight
from rushlight.backends.cuda import discovery
from rushlight.backends.cuda.settings import Settings, settings
from rushlight.cli.devices import emulate_cuda
from rushlight.cli.errors import UsageError
from rushlight.core import plan

without_a_driver = pytest.mark.skipif(discovery.has_driver(), reason="this machine has NVIDIA's driver")


@pytest.fixture
def launch(tmp_path):
    def launch(command, code, **environment):
        (tmp_path / "main.py").write_text(textwrap.dedent(code).lstrip())
        return processes.launch(*command, "main.py", cwd=tmp_path, **environment)

    return launch


@pytest.fixture
def environment(monkeypatch):
    """This process's, which is read afresh. Counting devices opens none."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(discovery, "_find", discovery._search)
    return os.environ


@pytest.mark.parametrize(
    ("option", "meaning"), [("8GiB", (1, 8 << 30)), ("3x1GiB", (3, 1 << 30)), (" 2 X 1.5 gb", (2, 1_500_000_000))]
)
def test_counts_and_sizes(environment, option, meaning):
    emulate_cuda(option)
    assert (rushlight.cuda.device_count(), discovery._find().emulated_size) == meaning


@pytest.mark.parametrize(
    "option", ["", "2", "2x", "x1GiB", "0x1GiB", "65x1GiB", "-1x1GiB", "2x0GiB", "2x3x1GiB", "big"]
)
def test_bad_counts_and_sizes(environment, option):
    with pytest.raises(UsageError, match="--emulate-cuda: "):
        emulate_cuda(option)
    assert discovery.EMULATION not in environment


@pytest.mark.parametrize(("listed", "count"), [("2,0", 2), ("1", 1), ("0,7,1", 1), ("", 0), ("-1", 0), ("1,1", 0)])
def test_visible_devices(environment, listed, count):
    emulate_cuda("3x1GiB")
    environment["CUDA_VISIBLE_DEVICES"] = listed
    assert rushlight.cuda.device_count() == count
    with pytest.raises(RuntimeError, match="invalid device ordinal" if count else "CUDA_VISIBLE_DEVICES hides"):
        rushlight.ones(1).cuda(count)


def test_a_script_on_emulated_devices(launch):
    result = launch(
        [*RUN, "--emulate-cuda", "2x256MiB", "--budget", "cuda:1=32MiB"],
        """
        import subprocess, sys, torch
        weight = torch.ones(2).cuda()
        batch = torch.ones(2, device="cuda:1")
        try:
            weight + batch
        except RuntimeError as error:
            print(repr(str(error)))
        print(torch.cuda.get_device_name(1), torch.cuda.get_device_properties(1).total_memory >> 20)
        torch.empty(10 << 20, device=0)
        try:
            torch.empty(10 << 20, device=1)
        except torch.cuda.OutOfMemoryError as error:
            print(repr(str(error)), flush=True)
        subprocess.run([sys.executable, "-c", "import torch; print(torch.ones(1).cuda(torch.cuda.device_count() - 1))"])
        """,
    )
    mixed, name, shortage, child = result.stdout.splitlines()
    assert re.search(r"same device.*cuda:0.*main.py:2.*cuda:1.*main.py:3", mixed)
    assert re.fullmatch("Emulated .* 256", name)
    assert re.search("CUDA out of memory. On cuda:1.*budget of 32.0 MiB", shortage)
    assert child == "tensor([1.], device='cuda:1')"
    assert re.search(r"cuda:1 \(emulated\): peak .*, budget 32.0 MiB", result.stderr)


def test_a_budget_for_a_device_that_is_not_there(launch):
    result = launch([*RUN, "--emulate-cuda", "2x1GiB", "--budget", "cuda:2=1MiB"], "print('ran')")
    assert (result.returncode, result.stdout) == (2, "") and "cuda:2 was asked for, of 2" in result.stderr


def test_a_small_device_as_a_script_meets_it(launch):
    code = """
        import gc, io, os
        os.environ["CUDA_VISIBLE_DEVICES"] = "1,2"
        import torch
        from torch import cuda, memory
        assert [memory.stats(index).budget >> 17 for index in range(cuda.device_count())] == [30, 8]

        for dtype in torch.float16, torch.bfloat16:  # These would not fit beside copies in float32.
            x = torch.ones(1 << 19, dtype=dtype, device="cuda")
            assert (x + x).sigmoid().dtype == dtype

        gc.disable()
        file, before = io.BytesIO(), cuda.memory_allocated()
        torch.save(x, file)
        torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        assert cuda.memory_allocated() == before

        try:
            [x.new_empty(5 << 17) for _ in range(9)]
        except cuda.OutOfMemoryError as error:
            assert "raise the budget" not in str(error) and "of the 4.0 MiB" in str(error), error
            x.grad = x.cpu()
    """
    done = launch([*RUN, "--emulate-cuda=3x4MiB", "--budget=cuda:01=1MiB"], code)
    assert "cuda:0 and cpu: assigning .grad" in done.stderr, done.stderr


def test_a_copy_on_the_host_is_named_when_the_device_fills(launch):
    code = Path(__file__).with_name("mistakes").joinpath("copy_to_host.py").read_text()
    result = launch([*RUN, "--emulate-cuda", "64MiB", "--budget", "off"], code)
    error = result.stderr.partition("OutOfMemoryError: CUDA out of memory")[2].partition("\nrushlight:")[0]
    assert result.returncode == 1 and "`memory`" in error and "detach" in error


def test_replicas_draw_no_finding_and_work_for_the_users_line(launch):
    result = launch(
        [*RUN, "--emulate-cuda", "2x256MiB"],
        """
        import torch
        from torch import nn
        model = nn.DataParallel(nn.Sequential(nn.Linear(8, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 1))).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(30):
            optimizer.zero_grad()
            model(torch.randn(16, 8)).square().mean().backward()
            optimizer.step()
            with torch.no_grad():
                model.eval()(torch.randn(16, 8))
            model.train()
        out = model(torch.randn(4096, 8))
        print(torch.memory.explain(1))
        out.sum().backward()
        """,
    )
    assert result.returncode == 0 and all(": peak " in line for line in result.stderr.splitlines()), result.stderr
    assert "main.py:12" in result.stdout and "outside the program" not in result.stdout


@pytest.mark.parametrize("emulation", ["", "2x1000000"])
def test_importing_seeding_and_asking_start_nothing(launch, emulation):
    result = launch(
        [sys.executable],
        """
        import sys, rushlight as torch
        torch.manual_seed(1), torch.cuda.manual_seed(2), torch.cuda.manual_seed_all(3), torch.cuda.seed_all()
        torch.cuda.empty_cache()
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        print(torch.cuda.memory_allocated(), torch.cuda.max_memory_reserved(0), dict(torch.cuda.memory_stats()))
        print(torch.cuda.is_initialized(), "cupy" in sys.modules, torch.backends.cuda.discovery._found)
        """,
        RUSHLIGHT_EMULATE_CUDA=emulation,
    )
    assert result.stdout == "0 0 {}\nFalse False None\n", result.stderr


@without_a_driver
def test_what_needs_a_device_says_what_is_missing():
    cuda, x = rushlight.cuda, rushlight.ones(1)
    uses = [x.cuda, x.pin_memory, cuda.FloatTensor, cuda.Stream, cuda.Event, cuda.mem_get_info, cuda.get_device_name]
    for use in *uses, lambda: rushlight.set_default_tensor_type(cuda.DoubleTensor):
        with pytest.raises(AssertionError, match=r"no NVIDIA driver.*--emulate-cuda"):
            use()
    assert not cuda.is_available() and rushlight.ones(1).type() == "torch.FloatTensor"
    with pytest.warns(UserWarning, match="no accelerator is found"):
        assert not next(iter(rushlight.utils.data.DataLoader([x], pin_memory=True))).is_pinned()


@without_a_driver
def test_data_parallel_from_other_machines_and_releases():
    model = rushlight.nn.DataParallel(rushlight.nn.Identity())
    model.device_ids = [0, 1]
    saved = pickle.dumps(model, 0)
    older = saved.replace(b"rushlight.nn.parallel.data_parallel", b"rushlight.compat.stand_ins.parallel")
    assert older != saved and pickle.loads(older)(3) == pickle.loads(saved)(3) == 3


@without_a_driver
@pytest.mark.parametrize("name", ["Stream", "Event"])
def test_streams_and_events_fail_as_in_the_first_version(name):
    for module, kind in (rushlight, NotImplementedError), (rushlight.cuda, AssertionError):
        with pytest.raises(kind, match="not available"):
            getattr(module, name)()


def test_mixed_precision_that_the_first_version_pickled():
    scaler, autocast = rushlight.load(Path(__file__).with_name("fixtures") / "amp_0.1.0.pt", weights_only=False)
    layer = rushlight.nn.Linear(2, 1)
    with autocast:
        loss = layer(rushlight.ones(2))
    scaler.scale(loss.float()).backward()
    scaler.step(rushlight.optim.SGD(layer.parameters()))
    assert loss.dtype is rushlight.bfloat16 and layer.bias.grad.item() == 1


def test_flags_reach_the_back_end():
    backends, initial = rushlight.backends, Settings()
    matmul, cudnn = backends.cuda.matmul, backends.cudnn
    try:
        rushlight.ones(1).neg()
        rushlight.set_float32_matmul_precision("medium")
        assert settings == Settings(matmul_tf32=True) and not plan._plans
        assert (matmul.allow_tf32, matmul.fp32_precision) == (True, "tf32")
        matmul.allow_tf32 = False
        assert settings == initial and rushlight.get_float32_matmul_precision() == "highest"
        with cudnn.flags(benchmark=True, allow_tf32=False):
            assert settings == Settings(use_cudnn=False, convolution_tf32=False) and cudnn.benchmark
        assert settings == initial and cudnn.enabled and not cudnn.benchmark
        cudnn.conv.fp32_precision = "ieee"
        assert not cudnn.allow_tf32
        backends.fp32_precision = "tf32"
        assert settings == Settings(matmul_tf32=True)
    finally:
        matmul.allow_tf32, cudnn.allow_tf32, cudnn.enabled = False, True, True
