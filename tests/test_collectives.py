"""`rushlight.distributed` on three ranks: against PyTorch's gloo, by checks of its own, and on simulated NCCL."""

import inspect
import pickle
import re
import sys
from pathlib import Path

import pytest
import torch as pytorch
from both import error_of, same_on_both
from processes import succeed

import rushlight

TESTS = Path(__file__).parent
CHECKS = TESTS / "collective_checks.py"
RANKS = range(3)


def python(*arguments, **variables):
    succeed(sys.executable, *arguments, timeout=300, **variables)


def on_three_ranks(*arguments, **variables):
    pytest.importorskip("mpi4py")
    python("-m", "rushlight", "run", "--nproc", 3, "--budget", "off", *arguments, **variables)


def test_three_ranks_pass_the_checks_and_see_what_pytorchs_see(tmp_path, tmp_path_factory):
    on_three_ranks("--spill", tmp_path, "--emulate-cuda", "3x1GiB", CHECKS, tmp_path)
    names = re.findall(r"^def check_(\w+)", CHECKS.read_text(), re.MULTILINE)
    assert names and all((tmp_path / f"{name}.{rank}").exists() for name in names for rank in RANKS)

    oracle = tmp_path_factory.mktemp("pytorch")
    python(TESTS / "collective_programs.py", oracle)
    for rank in RANKS:
        ours, theirs = (pickle.loads((folder / f"{rank}.pickle").read_bytes()) for folder in (tmp_path, oracle))
        assert ours == theirs and len(ours) > 100


def test_nccl_and_staging_through_the_host_on_the_simulator(tmp_path):
    names = "cuda_tensors", "nccl_refuses_a_shared_gpu_but_gloo_does_not"
    on_three_ranks("-m", "cuda_simulator", CHECKS, tmp_path, *names, PYTHONPATH=str(TESTS))
    assert all((tmp_path / f"{name}.{rank}").exists() for name in names for rank in RANKS)


def test_it_is_imported_without_mpi_and_says_what_to_install():
    program = """if True:
        import sys, rushlight.distributed as dist
        assert dist.is_available() and not dist.is_initialized() and "mpi4py" not in sys.modules
        sys.modules["mpi4py"] = None
        assert not dist.is_gloo_available() and not dist.is_backend_available("nccl")
        try:
            dist.init_process_group()
        except RuntimeError as error:
            sys.exit("rushlight[distributed]" not in str(error))
        sys.exit("no error")
    """
    python("-c", program)


@pytest.mark.parametrize("name", rushlight.distributed.distributed_c10d.__all__)
def test_parameters_are_pytorchs(name):
    ours, theirs = getattr(rushlight.distributed, name), getattr(pytorch.distributed, name)
    if inspect.isfunction(ours):
        expected = [each for each in inspect.signature(theirs).parameters if not each.startswith("_")]
        assert list(inspect.signature(ours).parameters) == expected


@same_on_both
def test_futures(torch):
    first, second, calls = torch.futures.Future(), torch.futures.Future(), []
    chained = first.then(lambda done: done.value() + 1).then(lambda done: done.wait() * 2)
    first.add_done_callback(lambda done: calls.append(done.value()))
    both = torch.futures.collect_all([chained, second])
    states = [first.done(), both.done()]
    first.set_result(3)
    states += [chained.done(), both.done()]
    second.set_result("second")
    failed = torch.futures.Future()
    failed.set_exception(ValueError("failed"))
    errors = [error_of(use) for use in (failed.wait, lambda: first.set_result(4), failed.then(lambda f: f.wait()).wait)]
    return states, calls, [each.value() for each in both.wait()], torch.futures.wait_all([first, chained]), errors
