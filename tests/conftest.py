import gc
import os
import signal
import zlib

import pytest

import rushlight
from rushlight import memory

if "PYTEST_XDIST_WORKER" in os.environ and "OMP_NUM_THREADS" not in os.environ:
    # Thread pools that share cores spin against each other. The tests of threads set their own counts.
    os.environ["OMP_NUM_THREADS"] = "1"
    rushlight.set_num_threads(1)

# Many tests want a budget to fail. Those of spilling turn it on, with the fixture below.
os.environ["RUSHLIGHT_SPILL"] = "off"
memory.set_spill("off")

# A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["cuda_simulator.isolation"]

# These start first, in this order, so that no worker is left alone with one at the end.
SLOW_GROUPS = [
    *("simulator", "operations", "op_db", "workloads", "cuda_kernels_compile", "contract", "trainer", "notebooks"),
    *("libraries", "random_programs", "ranks", "replicas", "sharing", "collectives", "two_machines", "loader_workers"),
    *("demo", "estimate", "findings", "report_page", "threads", "spill_processes"),
]


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the table, op_db and the random programs run: cuda, cuda:1")
    parser.addoption("--shard", metavar="I/N", help="of the table's and op_db's tests, run the I-th of N fixed parts")


def pytest_configure(config):
    config.addinivalue_line("markers", "only_on_cpu: left out with --device cuda")
    config.addinivalue_line("markers", "not_on_cpu: left out without --device cuda")
    config.option.loadscopereorder = False  # pytest-xdist would start with the groups that have the most tests.


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing PyTorch and the tables makes little garbage, and looking for it would take a quarter of the time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


def group_of(item):
    """A file's tests share costly fixtures, and those on the simulator share one process."""
    return "simulator" if item.get_closest_marker("on_simulator") else item.path.stem.removeprefix("test_")


@pytest.hookimpl(tryfirst=True)  # Before pytest-xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    other = "not_on_cpu" if config.getoption("--device") == "cpu" else "only_on_cpu"
    items[:] = [item for item in items if not item.get_closest_marker(other)]
    if config.getoption("loadgroup", False):
        places = {group: place for place, group in enumerate(SLOW_GROUPS)}
        items.sort(key=lambda item: places.get(group_of(item), len(places)))
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group_of(item)))
    if shard := config.getoption("--shard"):
        number, count = map(int, shard.split("/"))
        if not 1 <= number <= count:
            raise pytest.UsageError(f"--shard counts from 1/{count} to {count}/{count}, so it cannot be {shard}")
        items[:] = [
            item
            for item in items
            if not {"row", "entry"} & set(item.fixturenames) or zlib.crc32(item.name.encode()) % count == number - 1
        ]


@pytest.fixture(scope="session")
def device(request):
    """The name of the device under test, with its index."""
    return str(rushlight.empty(0, device=request.config.getoption("--device")).device)


@pytest.fixture(scope="session", autouse=True)
def quick_collections():
    """Running out of memory starts a collection, which need not walk all that PyTorch imports."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def spilling(tmp_path, monkeypatch):
    """Spilling is on, here and in child processes, to the directory that this gives."""
    directory = tmp_path / "spill"
    directory.mkdir()
    monkeypatch.setenv("RUSHLIGHT_SPILL", str(directory))
    memory.set_spill(directory)
    yield directory
    memory.set_spill("off")


@pytest.fixture
def books():
    """The statistics, counted from a clean start."""
    gc.collect()
    memory.empty_cache()
    memory.reset_peak_stats()
    start = memory.stats()

    class Books:
        def cap(self, size):
            return memory.budget(start.allocated + size)

        def __getattr__(self, name):
            return getattr(memory.stats(), name) - getattr(start, name)

    yield Books()
    memory.set_budget(None)
