"""The allocator against a simple model, and the limits that it reads from the system."""

import resource
import sys

import pytest
from hypothesis import given, settings, strategies as st

import rushlight as torch
from rushlight.backends.cpu import limits
from rushlight.backends.cpu.backend import cpu
from rushlight.memory.allocator import Allocator

MIB = 2**20


def refuse(allocator, size):
    raise torch.OutOfMemoryError


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 60_000) | st.integers(60_000, 5 * MIB)), min_size=30))
def test_buffers_never_overlap_and_fragmentation_never_fails_a_request(steps):
    allocator, live = Allocator("test", cpu, refuse), {}
    allocator.set_limits(12 * MIB, None)
    for mark, size in steps:
        live.pop(mark, None)
        while sum(len(buffer) + 4096 for buffer in live.values()) + size + 4096 > allocator.budget:
            del live[list(live)[mark % len(live)]]
        live[mark] = allocator.allocate(size)
        live[mark][:] = mark
        assert allocator.reserved <= allocator.budget
        assert all((buffer[::509] == each).all() for each, buffer in live.items())
    live.clear()
    allocator.empty_cache()
    assert allocator.reserved == 0


def test_a_view_keeps_its_buffer_from_being_reused():
    allocator = Allocator("test", cpu, refuse)
    view = allocator.allocate(MIB)[100:].view("float32")[::2]
    view[:] = 7
    allocator.allocate(MIB)[:] = 0
    assert (view == 7).all()


@pytest.mark.skipif(sys.platform != "linux", reason="needs mremap")
def test_scattered_free_blocks_become_one_without_page_faults():
    allocator = Allocator("test", cpu, refuse)
    blocks = [allocator.allocate(MIB) for _ in range(32)]
    for block in blocks:
        block[:] = 1
    del blocks[::2], block
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    joined = allocator.allocate(16 * MIB)
    assert joined.min() == 1  # Fresh pages would hold zeros.
    assert allocator.peak_reserved == 32 * MIB and resource.getrusage(resource.RUSAGE_SELF).ru_minflt < faults + 500


def test_an_interrupt_inside_the_allocator_leaves_the_books_right(monkeypatch):
    allocator = Allocator("test", cpu, refuse)
    kept, _ = allocator.allocate(MIB), allocator.allocate(MIB)
    del _

    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("bisect.insort", interrupt)
        allocator.allocate(MIB // 2)
    assert (allocator.allocated, allocator.reserved) == (len(kept), 2 * MIB)
    assert len(allocator.allocate(MIB)) == MIB and allocator.reserved == 2 * MIB


def system(root, files):
    meminfo = "MemTotal: 16777216 kB\nMemAvailable: 8388608 kB\n"
    for name, text in {"proc/meminfo": meminfo, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


VERSION_2 = {
    "proc/self/cgroup": "0::/jobs/ours\n",
    "sys/fs/cgroup/jobs/ours/memory.max": "max\n",
    "sys/fs/cgroup/jobs/ours/cpu.max": "max 100000\n",
    "sys/fs/cgroup/jobs/memory.max": f"{1000 * MIB}\n",
    "sys/fs/cgroup/jobs/memory.current": f"{500 * MIB}\n",
    "sys/fs/cgroup/jobs/memory.stat": f"anon 1\ninactive_file {150 * MIB}\nactive_file {50 * MIB}\n",
    "sys/fs/cgroup/jobs/cpu.max": "250000 100000\n",
}
VERSION_1_IN_A_CONTAINER = {
    "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{1000 * MIB}\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{500 * MIB}\n",
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {200 * MIB}\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "250000\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
}


@pytest.fixture
def sixteen_cpus(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(16)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1_IN_A_CONTAINER])
def test_control_groups_limit_memory_and_threads(tmp_path, sixteen_cpus, files):
    root = system(tmp_path, files)
    assert (limits.total_memory(root), limits.available_memory(root)) == (1000 * MIB, 700 * MIB)
    assert limits.default_threads(root) == 3


def test_without_limits_the_machine_decides(tmp_path, sixteen_cpus):
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    root = system(tmp_path, {siblings.format(n): f"{n % 8},{n % 8 + 8}\n" for n in range(16)})
    assert (limits.total_memory(root), limits.available_memory(root)) == (16384 * MIB, 8192 * MIB)
    assert limits.default_threads(root) == 8


@pytest.mark.parametrize(("setting", "threads"), [("5", 5), ("4,2", 4), ("", 3), ("0", 3), ("many", 3)])
def test_omp_num_threads_is_respected(tmp_path, sixteen_cpus, monkeypatch, setting, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert limits.default_threads(system(tmp_path, VERSION_2)) == threads


def test_an_automatic_budget_follows_what_is_free(monkeypatch):
    allocator, free = Allocator("test", cpu, refuse), 700 * MIB
    monkeypatch.setattr(cpu, "capacity", lambda: 1000 * MIB)
    monkeypatch.setattr(cpu, "available", lambda: free)
    allocator.automatic = True
    allocator.measure_automatic_budget()
    assert allocator.budget == (700 - 64) * MIB
    free = 300 * MIB  # The Python heap has grown.
    with pytest.raises(torch.OutOfMemoryError):
        allocator.allocate(400 * MIB)
