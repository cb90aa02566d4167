"""Ranks on two "machines": sets of namespaces that share only a file system and a veth cable."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

PROGRAMS = str(Path(__file__).with_name("rank_programs.py"))
CHECKS = str(Path(__file__).with_name("collective_checks.py"))
MPIEXEC = shutil.which("mpiexec.hydra", path=sysconfig.get_path("scripts"))
ADDRESSES = "10.0.0.1", "10.0.0.2"

NAMESPACES = "--net", "--ipc", "--uts", "--mount"
# The namespaces have no names. They last until this shell's input ends, so even SIGKILL leaves none behind.
BOOT = "mount -t sysfs none /sys && mount -t tmpfs -o size=1m none /dev/shm && hostname $0 && echo up && read -r line"


def enter(machine):
    return ["nsenter", f"--target={machine.pid}", *NAMESPACES, f"--wd={os.getcwd()}"]


@pytest.fixture
def machines():
    if MPIEXEC is None or not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("needs MPICH, util-linux and iproute2")
    with contextlib.ExitStack() as stack:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        boot = "unshare", *NAMESPACES, "sh", "-c", BOOT
        pair = [stack.enter_context(subprocess.Popen([*boot, name], **pipes)) for name in "ab"]
        for machine in pair:
            if machine.stdout.readline() != b"up\n":
                pytest.skip(f"may not make namespaces: {machine.stderr.read().decode()}")
        cable = f"ip link add cable type veth peer name cable netns {pair[1].pid}"
        made = subprocess.run([*enter(pair[0]), *cable.split()], capture_output=True)
        if made.returncode:
            pytest.skip(f"may not make a veth pair: {made.stderr.decode()}")
        for machine, address in zip(pair, ADDRESSES, strict=True):
            commands = f"link set lo up\naddress add {address}/24 dev cable\nlink set cable up\n"
            subprocess.run([*enter(machine), "ip", "-batch", "-"], input=commands.encode(), check=True)
        for machine in pair:  # MPI passes over an interface that has no carrier yet.
            wait = "until ip link show cable | grep -q 'state UP'; do sleep 0.05; done"
            subprocess.run([*enter(machine), "sh", "-c", wait], check=True, timeout=60)
        yield pair


def bytes_received(machine):
    lines = Path(f"/proc/{machine.pid}/net/dev").read_text().splitlines()
    return next(int(line.partition(":")[2].split()[0]) for line in lines if line.strip().startswith("cable:"))


@pytest.fixture
def mpiexec(machines, tmp_path):
    (ssh := tmp_path / "ssh").write_text(f'#!/bin/sh\nshift 2\nexec {shlex.join(enter(machines[1]))} sh -c "$*"\n')
    ssh.chmod(0o700)

    def run(*arguments, ranks=(1, 1)):
        hosts = ",".join(f"{address}:{count}" for address, count in zip(ADDRESSES, ranks, strict=True))
        launcher = MPIEXEC, "-launcher", "ssh", "-launcher-exec", ssh, "-iface", "cable", "-hosts", hosts
        command = *enter(machines[0]), *launcher, "-n", str(sum(ranks)), sys.executable, "-m", "rushlight", "run"
        return subprocess.run([*command, *arguments], input="", capture_output=True, text=True, timeout=90)

    return run


def test_ranks_reach_the_weights_of_one_process(machines, mpiexec):
    done = mpiexec(PROGRAMS, "here", "train_in_parallel")
    assert done.returncode == 0, done.stdout + done.stderr
    ranks = sorted(map(json.loads, done.stdout.splitlines()), key=lambda facts: facts["rank"])
    for facts, machine in zip(ranks, machines, strict=True):
        assert facts["network"] == os.readlink(f"/proc/{machine.pid}/ns/net")
        assert facts["machine_ranks"] == "1"
        assert facts["error"] < 1e-5 < 0.01 < facts["moved"]
        assert bytes_received(machine) > facts["gradient_bytes"]


@pytest.mark.parametrize(("how", "words"), [("raise", "ValueError: planted"), ("vanish", "on b) has died")])
def test_a_failure_ends_the_ranks_of_the_other_machine(mpiexec, how, words):
    done = mpiexec(PROGRAMS, "here", "fail", how)
    assert time.monotonic() - json.loads(done.stdout.splitlines()[0])["time"] < 10
    assert done.returncode and words in done.stderr and "rushlight: rank 1 " in done.stderr


def test_a_rank_receives_from_any_other_near_or_far(mpiexec, tmp_path):
    done = mpiexec(CHECKS, tmp_path, "messages_from_any_rank", ranks=(2, 1))
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(list(tmp_path.glob("messages_from_any_rank.*"))) == 3
