"""Spilling when things go wrong: disks that are full or lie, forks, leaks and bad settings."""

import contextlib
import errno
import gc
import io
import itertools
import os
import resource
import signal
import stat
import sys
import types

import numpy as np
import pytest
from faults import failing_writes, is_interrupted
from spills import KIB, MIB, Training, are_intact, is_intact, is_spilled, numbered, on_linux, open_files, room

import rushlight as torch
from rushlight import memory
from rushlight.memory.keeper import keeper
from rushlight.memory.spill import files, settings

pytestmark = [pytest.mark.usefixtures("spilling"), pytest.mark.filterwarnings("ignore:.*multi-threaded")]
either_size = pytest.mark.parametrize("size", [128 * KIB, MIB], ids=["moved at once", "moved by threads"])


def fill(tensors, size=128 * KIB):
    for number in range(len(tensors), 100):
        tensors += numbered([number], size)


def saved(tensors):
    torch.save(tensors, file := io.BytesIO())
    file.seek(0)
    return file


def push_out(*tensors):
    """Spill these, by asking for all the room that there is."""
    stats = memory.stats()
    while not all(map(is_spilled, tensors)):
        torch.empty(stats.budget - stats.allocated + 64 * KIB, dtype=torch.uint8)
        stats = memory.stats()


# Writes that fail


@contextlib.contextmanager
def largest_file(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@either_size
@pytest.mark.parametrize("fault", [pytest.param(errno.ENOSPC, marks=on_linux), errno.EFBIG], ids=errno.errorcode.get)
def test_a_write_that_fails_loses_nothing(spilling, size, fault):
    with room(4 * size):
        tensors = numbered(range(6), size)
        with failing_writes() if fault == errno.ENOSPC else largest_file(int(5.5 * size)):
            with pytest.raises(torch.OutOfMemoryError, match=f"{spilling} has stopped.*{os.strerror(fault)}"):
                fill(tensors, size)
            count, file = len(tensors), saved(tensors)
        tensors += numbered(range(count, count + 4), size)  # The disk has room again.
        assert are_intact(tensors)
    loaded = torch.load(file)
    assert len(loaded) == count and are_intact(loaded)


def test_training_goes_on_by_recomputing_when_no_write_succeeds():
    free = Training()
    free.step(512)
    expected, size = free.bits(), free.state + 2 * MIB
    del free
    with room(size), failing_writes():
        run = Training()
        run.step(512)
        assert run.bits() == expected


def test_half_of_the_disk_is_left_to_others(monkeypatch):
    def disk(descriptor):
        return types.SimpleNamespace(f_frsize=1, f_blocks=1, f_bavail=2 * MIB - os.fstat(descriptor).st_size)

    monkeypatch.setattr(os, "fstatvfs", disk)
    tensors = []
    with room(512 * KIB), pytest.raises(torch.OutOfMemoryError, match=r"the disk has 1\.0 MiB free"):
        fill(tensors)
    assert len(tensors) == 4 + 8 and are_intact(tensors)


def test_a_directory_that_has_gone(spilling):
    spilling.rmdir()
    with room(512 * KIB), pytest.raises(torch.OutOfMemoryError, match=f"{spilling} has stopped.*No such file"):
        fill([])


# Reads that fail


def start_of(tensor):
    return tensor._storage.value.copy.slot.pieces[0][0]


@contextlib.contextmanager
def damaged(directory, start, length, change):
    (path,) = open_files(directory)
    with open(path, "r+b", buffering=0) as file:
        original = os.pread(file.fileno(), length, start)
        os.pwrite(file.fileno(), change(original), start)
        yield
        os.pwrite(file.fileno(), original, start)


DAMAGE = {
    "one bit": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "lost": lambda data: bytes(len(data)),
    "blocks out of order": lambda data: data[4096:] + data[:4096],
}


@on_linux
@either_size
@pytest.mark.parametrize("change", DAMAGE.values(), ids=DAMAGE)
def test_damaged_bytes_are_refused(spilling, size, change):
    with room(4 * size):
        # The low bits of such numbers are zero, so that a plain sum of their words overflows to nothing.
        victim = torch.tensor(np.arange(size // 8) // 512 % 2 + 1.0)
        others = numbered(range(6), size)
        push_out(victim)
        with damaged(spilling, start_of(victim), size, change):
            for use in victim.sum, victim.tolist, lambda: saved(victim):
                with pytest.raises(OSError, match=rf"cannot read back .*faults.py:\d+.*{spilling}.* other bytes"):
                    use()
            assert are_intact(others)
            file = saved(others)
        assert victim.mean().item() == 1.5
    assert are_intact(torch.load(file))


@on_linux
def test_a_read_that_fails(spilling):
    with room(512 * KIB):
        tensors = numbered(range(8))
        push_out(*tensors)
        victim = max(range(8), key=lambda number: start_of(tensors[number]))
        os.truncate(*open_files(spilling), start_of(tensors[victim]) + 100)
        with pytest.raises(OSError, match=f"cannot read back 128.0 KiB.*{os.strerror(errno.EIO)}"):
            tensors[victim].sum()
        assert all(is_intact(tensors[number], number) for number in range(8) if number != victim)


@on_linux
def test_damage_is_explained_when_there_is_no_room_to_read_into(spilling):
    with room(256 * KIB):
        (victim,) = numbered([0])
        push_out(victim)
        pins = [each.numpy() for each in numbered([1, 2])]
        with (
            damaged(spilling, start_of(victim), 8, DAMAGE["one bit"]),
            pytest.raises(OSError, match="cannot read back"),
        ):
            saved(victim)
        del pins


@on_linux
def test_a_damaged_value_that_has_a_recipe_is_recomputed(spilling):
    with room(2 * MIB):
        x = torch.randn(128, 2048, requires_grad=True)
        product = x @ x.t()
        expected = product.tolist()
        keeper.stewards[keeper.allocators["cpu"]].spiller.spill(product._storage.value)
        assert is_spilled(product)
        with damaged(spilling, start_of(product), 8, DAMAGE["one bit"]):
            assert product.tolist() == expected


@on_linux
def test_a_lost_input_of_an_evicted_value_stops_no_other_operation(spilling):
    with room(MIB):
        x = torch.tensor(np.ones(32 * KIB, np.float32), requires_grad=True)
        y = x + 1
        loss = y.sum()
        torch.empty(MIB - 64 * KIB, dtype=torch.uint8)
        assert is_spilled(x) and y._storage.value.is_missing
        with damaged(spilling, start_of(x), 8, DAMAGE["one bit"]):
            del loss
            y.detach_()  # Its graph has gone, so the next operation would restore it.
            assert (torch.ones(3) + 1).tolist() == [2, 2, 2]
            with pytest.raises(OSError, match="cannot read back"):
                y.sum()
        assert y.mean().item() == 2


# Limits and leaks


def test_the_limit_stops_a_leak(spilling):
    memory.set_spill(spilling, "1MiB")
    tensors = []
    with room(512 * KIB):
        with pytest.raises(torch.OutOfMemoryError, match=r"limit of 1\.0 MiB, which --spill-limit sets"):
            fill(tensors)
        assert len(tensors) == 4 + 8
        file = saved(tensors)
        del tensors[4:]
        tensors += numbered(range(4, 8))
        assert are_intact(tensors)
    assert are_intact(torch.load(file))


def test_the_default_limit():
    for budget, limit in (MIB, 4 << 30), (1 << 30, 16 << 30):
        settings.settings.require_room(limit, budget)
        with pytest.raises(OSError, match="its limit"):
            settings.settings.require_room(limit + 1, budget)


def test_dead_cycles_do_not_use_up_the_limit(spilling):
    memory.set_spill(spilling, "512KiB")
    gc.disable()
    try:
        with room(MIB):
            cycle = numbered(range(4))
            push_out(*cycle)
            cycle.append(cycle)
            del cycle
            assert len(numbered(range(12))) == 12
    finally:
        gc.enable()


def fork_and_wait():
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)


@on_linux
@pytest.mark.parametrize("between", [int, memory.empty_cache, fork_and_wait], ids=["nothing", "empty_cache", "fork"])
def test_the_disk_holds_little_more_than_what_is_alive(spilling, between):
    """Each epoch keeps one result, and its loader may fork."""
    kept, descriptors = [], len(os.listdir("/proc/self/fd"))
    with room(512 * KIB):
        for epoch in range(8):
            kept += numbered([epoch])
            passing = numbered(range(12))
            between()
            del passing
        assert sum(map(os.path.getsize, open_files(spilling))) <= (8 + 12) * 128 * KIB
        assert len(os.listdir("/proc/self/fd")) <= descriptors + 2
        assert are_intact(kept)
        del kept
        memory.empty_cache()
        assert not open_files(spilling)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # As Python does in a finalizer.
def test_ctrl_c_anywhere_in_emptying_the_cache():
    with room(512 * KIB):
        tensors = numbered(range(6))
        for after in itertools.count(1):
            torch.empty(448 * KIB, dtype=torch.uint8)  # Its pages stay in the cache.
            if not is_interrupted(memory.empty_cache, after):
                break
            torch.empty(512 * KIB, dtype=torch.uint8)
            assert are_intact(tensors)
    assert after > 20


# Forks


@either_size
@pytest.mark.parametrize("writer", ["parent", "child", "grandchild's parent"])
def test_a_fork_cannot_damage_what_the_other_side_has_spilled(size, writer):
    def overwrite():
        for _ in range(2):
            for tensor in tensors:
                tensor.add_(50)
        return are_intact(tensors, first=100)

    def take_turns(is_writer):
        if is_writer:
            is_right = overwrite()
            os.write(done, b".")
            return is_right
        os.close(done)
        return os.read(wait, 1) == b"." and are_intact(tensors) and overwrite()

    (wait, done), (verdict, tell) = os.pipe(), os.pipe()
    with room(3 * size):
        tensors = numbered(range(8), size)
        if not (child := os.fork()):
            try:
                if writer != "grandchild's parent" or not os.fork():
                    os.write(tell, b"%d" % take_turns(writer == "child"))
            finally:
                os._exit(0)
        os.close(tell)
        if writer == "grandchild's parent":
            os.waitpid(child, 0)
        assert take_turns(writer != "child")
        assert os.read(verdict, 1) == b"1"
    for descriptor in (wait, verdict) if writer == "child" else (wait, verdict, done):
        os.close(descriptor)
    if writer != "grandchild's parent":
        os.waitpid(child, 0)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Python forks all the same.
@pytest.mark.parametrize(
    "where", ["Spiller.settle", "FileStore._before_fork", "_File.bequeath", "FileStore._after_fork"]
)
def test_ctrl_c_during_a_fork(where):
    def interrupt(frame, event, argument):
        if frame.f_code.co_qualname == where:
            raise KeyboardInterrupt  # This also ends the profiling.

    with room(3 * MIB):
        tensors = numbered(range(6), MIB)
        sys.setprofile(interrupt)
        child = os.fork()
        was_interrupted = sys.getprofile() is None
        sys.setprofile(None)
        if not child:
            try:
                signal.alarm(30)
                for tensor in tensors:
                    tensor.add_(1)
                os._exit(not are_intact(tensors, first=1))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0 and was_interrupted and are_intact(tensors)


# The file, and where it goes


@on_linux
def test_the_file_is_private_and_has_no_name(spilling):
    with room(256 * KIB):
        tensors = numbered(range(4))
    (path,) = open_files(spilling)
    status = os.stat(path)
    assert status.st_size >= 256 * KIB and status.st_nlink == 0 and stat.S_IMODE(status.st_mode) == 0o600
    assert not os.listdir(spilling) and not os.get_inheritable(int(os.path.basename(path)))
    assert are_intact(tensors)


def test_a_new_directory_takes_effect_at_once(spilling, tmp_path):
    with room(256 * KIB):
        tensors = numbered(range(4))
        memory.set_spill(tmp_path)
        tensors += numbered(range(4, 8))
        assert are_intact(tensors)
    assert not os.path.isdir("/proc/self/fd") or len(open_files(tmp_path)) == 1


@pytest.mark.parametrize(
    ("mounted", "is_in_memory"),
    [("tmpfs tmpfs", True), ("ramfs none", True), ("ext4 /dev/zram1", True), ("ext4 /dev/sda1", False)],
)
def test_file_systems_in_memory_are_known(tmp_path, mounted, is_in_memory):
    device, mounts = tmp_path.stat().st_dev, tmp_path / "mountinfo"
    mounts.write_text(
        "21 1 999:9 / /run rw - tmpfs tmpfs rw\n"
        f"22 1 {os.major(device)}:{os.minor(device)} / /a\\040b rw shared:1 - {mounted} rw\n"
    )
    assert settings.is_in_memory(str(tmp_path), mounts) == is_in_memory


@pytest.mark.skipif(not os.path.ismount("/dev/shm"), reason="needs a file system in memory")
@pytest.mark.parametrize("unfit", ["/dev/shm", "/dev/null/nowhere"])
def test_the_default_passes_over_what_is_in_memory_or_absent(monkeypatch, unfit):
    monkeypatch.setenv("TMPDIR", unfit)
    assert settings.default_directory.__wrapped__() != unfit


def test_with_no_disk_at_all(monkeypatch):
    monkeypatch.setattr(files, "default_directory", lambda: None)
    memory.set_spill("auto")
    with room(512 * KIB), pytest.raises(torch.OutOfMemoryError, match="Name one with --spill"):
        fill([])


@pytest.mark.parametrize(
    ("place", "limit", "error", "message"),
    [
        ("", None, ValueError, "empty name"),
        ("/dev/null/nowhere", None, ValueError, "cannot spill to '/dev/null/nowhere'"),
        (__file__, None, ValueError, "Not a directory"),
        (True, None, TypeError, "not True"),
        ("off", "lots", ValueError, "cannot read 'lots'"),
        ("off", "50%", ValueError, "not a share"),
        ("off", 0, ValueError, "a limit on spilling must be between"),
        ("off", float("nan"), ValueError, "a limit on spilling must be between"),
        ("off", [1], TypeError, "a limit on spilling is a number"),
    ],
    ids=lambda each: "file" if each == __file__ else None,
)
def test_a_bad_setting_changes_nothing(place, limit, error, message):
    before = vars(settings.settings).copy()
    with pytest.raises(error, match=message):
        memory.set_spill(place, limit)
    assert vars(settings.settings) == before


@pytest.mark.parametrize(("word", "is_on"), [("off", False), ("OFF", False), ("Auto", True), ("", True)])
def test_the_variable_reads_as_the_option_does(monkeypatch, word, is_on):
    monkeypatch.setenv(settings.PLACE, word)
    assert (settings.Settings().is_on, settings.Settings().directory) == (is_on, None)


@pytest.mark.parametrize("limit", ["lots", "50%", "0"])
def test_a_limit_that_cannot_be_read_is_not_taken_for_none(monkeypatch, limit):
    monkeypatch.setenv(settings.LIMIT, limit)
    monkeypatch.setattr(files, "settings", settings.Settings())
    with room(512 * KIB), pytest.raises(torch.OutOfMemoryError, match=f"{settings.LIMIT}.*{limit}"):
        fill([])
