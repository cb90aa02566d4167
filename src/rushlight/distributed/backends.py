"""The names of back ends, and which of them this installation can run."""

from __future__ import annotations

import importlib.util

from rushlight.backends.cuda import discovery


class Backend(str):
    """`Backend("GLOO")` is `"gloo"`. That and "mpi" both run on MPI, and so does "nccl" on emulated devices."""

    UNDEFINED, GLOO, NCCL, MPI, UCC, XCCL = "undefined", "gloo", "nccl", "mpi", "ucc", "xccl"

    def __new__(cls, name: str) -> str:  # type: ignore[misc]
        if not isinstance(name, str):
            raise ValueError(f"Backend constructor parameter must be string-ish, but got {name!r}")
        return name.lower()


_DEVICE_TYPES = {Backend.GLOO: ("cpu", "cuda"), Backend.MPI: ("cpu", "cuda"), Backend.NCCL: ("cuda",)}


def is_mpi_available() -> bool:
    return importlib.util.find_spec("mpi4py") is not None


def is_gloo_available() -> bool:
    return is_mpi_available()


def is_nccl_available() -> bool:
    from rushlight.cuda import nccl

    return is_mpi_available() and nccl.is_available([])


def is_ucc_available() -> bool:
    return False


def is_xccl_available() -> bool:
    return False


def is_backend_available(backend: str) -> bool:
    names = [part.rpartition(":")[2].strip() for part in Backend(backend).split(",")]
    return all(
        is_nccl_available() if name == "nccl" else name in _DEVICE_TYPES and is_mpi_available() for name in names
    )


def get_default_backend_for_device(device: object) -> str:
    kind = str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise ValueError(f"Default backend not registered for device : {device}")
    return Backend.NCCL if kind == "cuda" else Backend.GLOO


def by_device_type(backend: str) -> dict[str, str]:
    """Read a `backend=` argument, such as "gloo" or "cpu:gloo,cuda:nccl"."""
    if backend == Backend.UNDEFINED:
        if not discovery.count():
            return {"cpu": Backend.GLOO}
        return {"cpu": Backend.GLOO, "cuda": Backend.NCCL if is_nccl_available() else Backend.GLOO}
    chosen: dict[str, str] = {}
    for part in backend.split(","):
        kind, _, name = part.strip().rpartition(":")
        if name in (Backend.UCC, Backend.XCCL):
            raise RuntimeError(f"Rushlight lacks the backend {name!r}; it has 'gloo', 'mpi' and 'nccl'")
        if name not in _DEVICE_TYPES:
            raise AssertionError(f"Unknown backend type {name}; Rushlight has 'gloo', 'mpi' and 'nccl'")
        if kind in chosen or (kind not in _DEVICE_TYPES[name] and (kind or "," in backend)):
            raise ValueError(f"Invalid backend {backend!r}: name each device type once, as in 'cpu:gloo,cuda:nccl'")
        chosen |= dict.fromkeys([kind] if kind else _DEVICE_TYPES[name], name)
    return chosen
