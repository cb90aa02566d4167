import gc

import pytest

from rushlight import memory


@pytest.fixture(scope="session", autouse=True)
def quick_collections():
    """Running out of memory starts a collection, which need not walk all that PyTorch imports."""
    gc.collect()
    gc.freeze()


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
