"""The real CUDA back end, on the simulator, which raises wherever memory or streams are misused."""

import contextlib
import gc
import os
import sys
import threading
import warnings
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
from cuda_simulator import nvrtc, runtime
from cuda_simulator.isolation import on_simulator
from cuda_simulator.machine import machine
from processes import succeed

import rushlight as torch
from rushlight import memory, nn

MIB = 1 << 20


@pytest.fixture(autouse=True)
def no_violation():
    """Even one that was raised in a finalizer or another thread."""
    known = len(machine.violations)
    yield
    assert machine.violations[known:] == []


def held(device):
    gc.collect()
    torch.empty(0, device=device)
    return memory.stats(device).allocated


def train(devices, room=None, streams=(None,)):
    """Return the bits of every loss and weight, the bytes recomputed, and how often the host waited meanwhile."""
    torch.manual_seed(0)
    places = [devices[place * len(devices) // 12] for place in range(12)]
    blocks = [nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU(), nn.Dropout(0.1)).to(at) for at in places]
    parameters = [each for block in blocks for each in block.parameters()]
    optimizer = torch.optim.AdamW(parameters)
    inputs, labels = torch.randn(256, 32).to(places[0]), torch.randint(32, (256,)).to(places[-1])
    losses, recomputed = [], -sum(memory.stats(each).recomputed_bytes for each in devices)

    def on_stream(turn):
        return torch.cuda.stream(streams[turn % len(streams)])

    with contextlib.ExitStack() as stack:
        for device in devices if room else ():
            stack.enter_context(memory.budget(held(device) + room, device))
        waits = machine.waits
        for step in range(2):
            x = inputs
            for turn, (block, place) in enumerate(zip(blocks, places, strict=True)):
                with on_stream(turn):
                    x = block(x.to(place))
            loss = nn.functional.cross_entropy(x, labels)
            with on_stream(step + 1):
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
        waits = machine.waits - waits
    recomputed += sum(memory.stats(each).recomputed_bytes for each in devices)
    return [each.detach().cpu().numpy().tobytes() for each in (*losses, *parameters)], recomputed, waits


@on_simulator
@pytest.mark.filterwarnings("error:.*runs on the host")
@pytest.mark.parametrize("devices", [["cuda:0"], ["cuda:0", "cuda:1"]], ids=["one", "two"])
@pytest.mark.parametrize("side_streams", [0, 2])
def test_a_budget_changes_no_bit_and_never_waits(devices, side_streams):
    expected, recomputed, _ = train(devices)
    assert not recomputed and np.isfinite(np.frombuffer(b"".join(expected), np.float32)).all()
    streams = [None, *(torch.cuda.Stream(device) for device in devices for _ in range(side_streams))]
    found, recomputed, waits = train(devices, room=(1000 if len(devices) == 1 else 680) << 10, streams=streams)
    assert recomputed > 0 and waits == 0
    assert found == expected


@on_simulator
def test_threads_share_a_tensor_on_streams_of_their_own():
    shared, sums = torch.ones(1000, device="cuda:1"), {}

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream("cuda:1")):
            sums[number] = sum((shared * number).to("cuda:0").sum().item() for _ in range(20))

    threads = [threading.Thread(target=work, args=(float(number),)) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == {0: 0, 1: 20_000, 2: 40_000}


@on_simulator
def test_pinned_copies_do_not_wait_and_outlive_their_tensors():
    torch.cuda.synchronize()
    waits = machine.waits
    copies = [torch.full((1000,), float(number)).pin_memory().cuda(non_blocking=True) for number in range(4)]
    landing = torch.zeros(1000).pin_memory()
    landing.copy_(copies[3], non_blocking=True)
    torch.zeros(1000).pin_memory().copy_(copies[2], non_blocking=True)
    gc.collect()
    assert machine.waits == waits
    torch.cuda.synchronize()
    assert landing.eq(3).all() and [each.cpu()[-1] for each in copies] == [0, 1, 2, 3]
    assert landing.copy_(copies[1]).eq(1).all()  # Without `non_blocking`, it has arrived.


@on_simulator
def test_a_read_waits_for_the_device_without_the_lock(monkeypatch):
    from rushlight.backends.cuda.backend import CudaDevice, runtime

    x, waited = torch.ones(3, device="cuda:0") + 1, []

    def copy(*arguments, real=runtime.memcpyAsync):
        assert waited == [False]  # A copy to pageable memory blocks until the stream has caught up.
        real(*arguments)

    def wait(stream, real=runtime.streamSynchronize):
        waited.append(CudaDevice.lock._is_owned())
        real(stream)

    monkeypatch.setattr(runtime, "memcpyAsync", copy)
    monkeypatch.setattr(runtime, "streamSynchronize", wait)
    assert x.tolist() == [2, 2, 2] and not any(waited)


@on_simulator
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_pageable_source_is_waited_for_only_if_the_device_reads_it_in_place(monkeypatch, is_shared):
    from rushlight.backends.cuda import discovery

    monkeypatch.setattr(discovery.device(0), "_shares_host_pages", is_shared)
    waits = machine.waits
    torch.ones(3).to("cuda:0")
    assert machine.waits - waits == is_shared


@on_simulator
def test_memory_returns_to_the_driver():
    gpu = machine.gpus[2]
    held("cuda:2")
    memory.empty_cache("cuda:2")
    before = gpu.used, gpu.reserved
    with torch.cuda.stream(torch.cuda.Stream("cuda:2")):
        x = torch.empty(8 * MIB, dtype=torch.uint8, device="cuda:2")
    assert gpu.used == before[0] + 8 * MIB
    del x
    assert torch.cuda.memory_reserved(2) >= 8 * MIB
    memory.empty_cache("cuda:2")
    assert (gpu.used, gpu.reserved) == before


@pytest.fixture
def crowded():
    """A device of which other programs leave 8 MiB, though the books say that there is far more."""
    gpu = machine.gpus[0]
    held("cuda:0")
    memory.empty_cache("cuda:0")
    gpu.taken_by_others = gpu.size - gpu.reserved - 8 * MIB
    yield
    gpu.taken_by_others = 0


def gradient_of_a_chain():
    """It saves 16 MiB."""
    y = x = torch.ones(MIB // 4, device="cuda:0", requires_grad=True)
    for _ in range(16):
        y = y.tanh()
    y.sum().backward()
    return x.grad.cpu()


@on_simulator
def test_when_the_driver_refuses_a_budget_evicts(crowded):
    with memory.budget("512MiB", "cuda:0"):
        found = gradient_of_a_chain()
        assert memory.stats("cuda:0").budget == 512 * MIB
    machine.gpus[0].taken_by_others = 0
    assert torch.equal(found, gradient_of_a_chain())


@on_simulator
def test_when_the_driver_refuses_and_nothing_can_go(crowded):
    before = held("cuda:0")
    with pytest.raises(torch.cuda.OutOfMemoryError, match="out of memory"):
        gradient_of_a_chain()
    with memory.budget("512MiB", "cuda:0"), pytest.raises(torch.cuda.OutOfMemoryError, match="out of memory"):
        torch.empty(16 * MIB, device="cuda:0")
    assert held("cuda:0") == before
    machine.gpus[0].taken_by_others = 0
    assert torch.empty(4 * MIB, device="cuda:0").numel()


@on_simulator
def test_a_bad_index_leaves_the_process_usable():
    table = torch.arange(12.0).reshape(4, 3).to("cuda:1")
    with pytest.raises(IndexError, match="out of") as caught:
        nn.functional.embedding(torch.tensor([1, 4]).to("cuda:1"), table).cpu()
    assert "cuda:1" in caught.value.__notes__[0]
    assert nn.functional.embedding(torch.tensor([3]).to("cuda:1"), table).tolist() == [[9, 10, 11]]


@on_simulator
def test_the_host_fallback_says_so_once(monkeypatch):
    from rushlight.backends.cuda import on_host

    monkeypatch.setattr(on_host, "_warned", set())
    x = torch.arange(12.0).reshape(3, 4)
    with pytest.warns(on_host.HostFallbackWarning, match="nextafter .* float32 .* on the host") as caught:
        found = torch.nextafter(x.cuda().t()[::2], -x.cuda().t()[1::2])
    assert caught[0].filename == __file__
    assert found.is_cuda and torch.equal(found.cpu(), torch.nextafter(x.t()[::2], -x.t()[1::2]))
    with warnings.catch_warnings(action="error"):
        torch.nextafter(x.cuda(), x.cuda())


@on_simulator
def test_the_kernel_cache_survives_damage(monkeypatch, tmp_path):
    from rushlight.backends.cuda.compiler import cached_image

    def compilations():
        before = nvrtc.compilations
        assert cached_image("int answer = 42;", 80).startswith(b"\x7fELF")
        return nvrtc.compilations - before

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [compilations(), compilations()] == [1, 0]
    (stored,) = (tmp_path / "rushlight" / "cuda").iterdir()
    for damaged in b"", stored.read_bytes()[:-1], stored.read_bytes().replace(b"ELF", b"FLE"):
        stored.write_bytes(damaged)
        assert [compilations(), compilations()] == [1, 0]
    monkeypatch.setenv("XDG_CACHE_HOME", str(stored))  # No folder can be made there.
    assert [compilations(), compilations()] == [1, 1]
    with pytest.raises(RuntimeError, match=r"(?s)cannot compile.*nonsense"):
        cached_image("nonsense", 80)
    with pytest.raises(RuntimeError, match="sm_52"):
        cached_image("", 52)


@on_simulator
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_child_keeps_off_the_device():
    x, pinned, event = torch.ones(3).cuda(), torch.ones(3).pin_memory(), torch.cuda.current_stream().record_event()
    if not (child := os.fork()):
        status = 1
        try:
            machine.require = lambda *arguments: os._exit(2)  # Every use of a stream or of memory comes through this.
            for use in x.cpu, x.neg, pinned.cuda, torch.cuda.synchronize, event.synchronize, event.query:
                with pytest.raises(RuntimeError, match="forked subprocess"):
                    use()
            del x, event, use
            gc.collect()
            status = 0 if (pinned + 1).sum() == 6 and not pinned.is_pinned() else 3
        finally:
            os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert x.tolist() == [1, 1, 1]


def test_the_contract():
    contract = Path(__file__).with_name("contract")
    succeed(
        *(sys.executable, "-m", "cuda_simulator", "-m", "rushlight", "run", "-m", "pytest", "-q", "-m", "cuda"),
        *("-p", "no:cacheprovider", f"--confcutdir={contract}", contract),
        # The first is too large for the simulator; see `train` above. The second needs a device that two processes
        # see, so test_contract.py runs it on an emulated one.
        *("-k", "not test_a_budget_changes_no_bit and not test_a_queue_shares_the_buffer"),
        PYTHONPATH=os.pathsep.join(sys.path),
    )


@on_simulator
def test_a_shared_tensor_lasts_until_its_last_holder_lets_go():
    from rushlight.backends.cuda import discovery
    from rushlight.backends.cuda.ipc import IpcSharing

    device, tensor, before = discovery.device(0), torch.tensor([1.0, 2.0], device="cuda:0"), held("cuda:0")
    message = ForkingPickler.dumps(tensor)
    stream, time = machine.find(tensor.data_ptr()).last_use
    assert machine.has_finished({stream: time}) and held("cuda:0") == before

    stranger = IpcSharing(device)  # As in another process.
    theirs = stranger.open(device.sharing.locate(tensor._storage.buffer())[0])
    device.transfer(np.float32([3, 4]).view(np.uint8), theirs)
    assert tensor.tolist() == [3, 4] and runtime.imported
    del theirs, tensor
    stranger.collect()
    torch.cuda.ipc_collect()
    assert runtime.exported and not runtime.imported
    assert ForkingPickler.loads(message).tolist() == [3, 4]
    torch.cuda.ipc_collect()
    assert not runtime.exported
