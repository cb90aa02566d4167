"""The CPU back end: NumPy holds the arrays, and the C++ library fills them."""

import importlib.util as _util
import sys as _sys

if _util.find_spec(f"{__name__}._runtime") is None:
    raise ImportError(
        f"Rushlight's C++ kernels have not been built for Python {_sys.version_info[0]}.{_sys.version_info[1]} in "
        f"{__path__[0]}. If that is a checkout, run `pip install .` at its top and keep its src/ off the import path, "
        "or run `pip install -e .` to work on it"
    )


def get_cpu_capability() -> str:
    """`torch.backends.cpu`'s one function: the instruction set that the kernels use, by PyTorch's name for it."""
    from rushlight.backends.cpu.backend import cpu

    return cpu.instruction_set.upper() if cpu.instruction_set.startswith("avx") else "DEFAULT"
