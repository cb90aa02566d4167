"""Answers the calls of turns.py, one line of JSON each, on whichever framework `import torch` gives."""

import ctypes
import gc
import importlib
import itertools
import json
import os
import sys
import time

if "--install" in sys.argv:
    import rushlight

    rushlight.install()

import torch

from timing.jobs import KINDS

_jobs, _keys = {}, itertools.count()


def prepare(kind, name, options):
    """The job's first run is part of this, since it plans, compiles and maps memory."""
    job, key = KINDS[kind](name, **options), next(_keys)
    job()
    _jobs[key] = job
    return key


def repeat(key, count):
    job = _jobs[key]
    if hasattr(job, "rewind"):
        job.rewind()
    start = time.perf_counter()
    for _ in range(count):
        job()
    return time.perf_counter() - start


def time_each(key, count):
    """Nothing is rewound, so a workload that never repeats itself does not do so here."""
    times = []
    for _ in range(count):
        start = time.perf_counter()
        _jobs[key]()
        times.append(time.perf_counter() - start)
    return times


def forget(key):
    """The memory goes back to the system, where the other workers need it."""
    _jobs.pop(key, None)
    release_memory()


def release_memory():
    gc.collect()
    if torch.__name__ == "rushlight":
        torch.memory.empty_cache()
    elif trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def flops(key):
    from timing.flops import ProductCounter

    with ProductCounter() as counter:
        repeat(key, 1)
    return counter.flops


def set_threads(count):
    """Returns the count before."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    return before


def set_budget(size):
    torch.memory.set_budget(size)


def evicted_bytes():
    return torch.memory.stats().evicted_bytes


def spilled_bytes():
    return torch.memory.stats().spilled_bytes if torch.__name__ == "rushlight" else 0


def tensor_bytes(key):
    return _jobs[key].tensor_bytes()


def finish_importing():
    """PyTorch's optimizers import its compiler's front end when first used. Returns the process's id."""
    if torch.__name__ != "rushlight":
        importlib.import_module("torch._dynamo")
    return os.getpid()


def ready():
    pass


def main():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What libraries print must not be taken for a reply.
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        try:
            reply = {"result": globals()[function](*arguments)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
