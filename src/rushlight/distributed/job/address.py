"""What `init_method` and the environment say about the job."""

from __future__ import annotations

import ipaddress
import os
import shlex
import socket
import sys
import urllib.parse
from typing import NamedTuple

from rushlight.backends import placement


class Address(NamedTuple):
    """Nothing is opened there. It only tells one job from another."""

    name: str
    host: str | None = None


def parse(init_method: str | None) -> tuple[urllib.parse.SplitResult, int | None, int | None]:
    """The URL, and the rank and the world's size if its query gives them."""
    url = urllib.parse.urlsplit(init_method or "env://")
    if url.scheme not in ("env", "tcp", "file"):
        raise RuntimeError(f"init_process_group: init_method must be env://, tcp:// or file://, not {init_method!r}")
    query = dict(urllib.parse.parse_qsl(url.query))
    rank, size = (_whole(name, query[name]) if name in query else None for name in ("rank", "world_size"))
    return url, rank, size


def variable(name: str) -> int | None:
    return _whole(name, os.environ[name]) if os.environ.get(name) else None


def missing(name: str) -> ValueError:
    return ValueError(
        f"init_process_group: the environment variable {name} is expected, but not set. "
        "Start the script with `rushlight run --nproc N`, or pass init_method, rank and world_size"
    )


def of(url: urllib.parse.SplitResult) -> Address:
    if url.scheme == "file":
        if not url.path:
            raise ValueError("init_process_group: file:// needs a path, as in file:///tmp/job")
        return Address(os.path.realpath(url.path))
    if url.scheme == "tcp":
        if url.port is None:
            raise ValueError("init_process_group: tcp:// needs a port number, as in tcp://127.0.0.1:29500")
        return Address(f"port {url.port}", url.hostname)
    if not os.environ.get("MASTER_ADDR"):
        raise missing("MASTER_ADDR")
    if (port := variable("MASTER_PORT")) is None:
        raise missing("MASTER_PORT")
    return Address(f"port {port}", os.environ["MASTER_ADDR"].strip("[]"))


def require_one_machine(address: Address, size: int) -> None:
    place = placement.from_launcher()
    if place is not None and place.local_size < place.size == size:
        here = place.local_size
    elif address.host is not None and _is_loopback(address.host):
        return
    else:
        here = placement.number("LOCAL_WORLD_SIZE") or size
    if here < size:
        reason = f"only {here} of the {size} ranks are on this machine"
    elif address.host is not None and not _is_ours(address.host):
        reason = f"{address.host!r} is not an address of this machine"
    else:
        return
    raise RuntimeError(f"init_process_group: {reason}. {how_to_span(size)}")


def how_to_span(size: int) -> str:
    script = shlex.join(sys.argv)
    return (
        "Ranks on several machines must be started as one MPI job: "
        f"`mpiexec -n {size} -hosts HOST1,HOST2 rushlight run {script}`, or `srun --mpi=pmi2 rushlight run {script}`"
    )


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_ours(host: str) -> bool:
    if host in (socket.gethostname(), socket.gethostname().partition(".")[0]):
        return True
    try:
        candidates = socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError):
        return False
    for family, kind, _, _, candidate in candidates:
        try:
            with socket.socket(family, kind) as probe:
                probe.bind(candidate)  # Only a machine's own addresses can be bound. Nothing is sent.
            return True
        except OSError:
            continue
    return False


def _whole(name: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"init_process_group: {name} must be a whole number, not {text!r}") from None
