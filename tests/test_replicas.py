"""DistributedDataParallel, SyncBatchNorm and ZeroRedundancyOptimizer. One job runs all of `replica_checks.py`."""

import inspect
import re
from pathlib import Path

import pytest
import torch as pytorch
from processes import RUN, succeed

import rushlight
from rushlight.distributed.optim import ZeroRedundancyOptimizer
from rushlight.nn.parallel import DistributedDataParallel

pytest.importorskip("mpi4py")

CHECKS = Path(__file__).with_name("replica_checks.py")
EXAMPLE = CHECKS.parent.parent / "examples" / "distributed_training.py"


def run(*arguments):
    return succeed(*RUN, *arguments, timeout=300)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outcomes")
    run("--nproc", 2, "--budget", "off", "--spill", folder, "--emulate-cuda", "2x1GiB", CHECKS, folder)
    return folder


@pytest.mark.parametrize("name", re.findall(r"^def check_(\w+)", CHECKS.read_text(), re.MULTILINE))
def test_on_two_ranks(outcomes, name):
    for rank in range(2):
        outcome = (outcomes / f"{name}.{rank}").read_text()
        assert outcome == "passed", f"rank {rank}: {outcome}"


def test_the_example_learns_on_three_ranks_and_draws_no_finding(tmp_path):
    result = run("--nproc", 3, EXAMPLE, "--epochs", 4, "--save", tmp_path / "saved.pt")
    assert float(re.search(r"epoch 4: accuracy (\S+) on 3 ranks", result.stdout)[1]) > 0.9
    assert all("peak" in line for line in result.stderr.splitlines()), result.stderr
    saved = pytorch.load(tmp_path / "saved.pt")
    weights = [each for name, each in saved["model"].items() if name.endswith(("weight", "bias"))]
    optimizer = pytorch.optim.AdamW(weights)
    optimizer.load_state_dict(saved["optimizer"])
    assert all(optimizer.state[each]["exp_avg"].shape == each.shape for each in weights)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (DistributedDataParallel, pytorch.nn.parallel.DistributedDataParallel),
        (DistributedDataParallel.join, pytorch.nn.parallel.DistributedDataParallel.join),
    ],
)
def test_signatures(ours, theirs):
    def defaults(function):
        return [(name, each.default) for name, each in inspect.signature(function).parameters.items()]

    assert defaults(ours) == defaults(theirs)


def test_with_no_process_group():
    layer = rushlight.nn.Linear(2, 2)
    with pytest.raises(ValueError, match="init_process_group"):
        DistributedDataParallel(layer)
    with pytest.raises(ValueError, match="init_process_group"):
        ZeroRedundancyOptimizer(layer.parameters(), rushlight.optim.SGD)
    with pytest.raises(ValueError, match="init_process_group"):
        rushlight.utils.data.DistributedSampler(range(4))
    with pytest.raises(NotImplementedError, match="device_mesh"):
        DistributedDataParallel(layer, device_mesh=object())
