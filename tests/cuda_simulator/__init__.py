"""A stand-in for CuPy on host memory, so that the real CUDA back end runs, unchanged, with no GPU.

    pytest -p cuda_simulator ...
    PYTHONPATH=tests python -m cuda_simulator SCRIPT [ARGS]        # or -m MODULE

Kernels are compiled with the host's C++ compiler. What hardware would get wrong in silence raises `Violation`.
It says nothing of speed, nor of the last bits of CUDA's math functions.
"""

import atexit
import importlib
import importlib.machinery
import importlib.util
import os
import shutil
import sys
import tempfile

# Each real module, and the modules here whose `__all__` make up its stand-in. They are imported when first asked for.
# test_cuda_signatures.py holds all those names to the real ones.
STAND_INS = {
    "cupy": ["arrays"],
    "cupy.cuda": ["pinned", "arrays_cuda"],
    "cupy.cuda.cufft": ["arrays_cufft"],
    "cupy.cuda.nccl": ["nccl"],
    "cupy.fft": ["arrays_fft"],
    "cupy.linalg": ["arrays_linalg"],
    "cupyx": ["arrays_errors"],
    "cupy_backends": [],
    "cupy_backends.cuda": [],
    "cupy_backends.cuda.api": [],
    "cupy_backends.cuda.api.driver": ["driver"],
    "cupy_backends.cuda.api.runtime": ["runtime"],
    "cupy_backends.cuda.libs": [],
    "cupy_backends.cuda.libs.nvrtc": ["nvrtc"],
    "cudnn": ["cudnn"],
}


def parts_of(name):
    for part in STAND_INS[name]:
        if importlib.util.find_spec(f"{__name__}.{part}"):
            yield importlib.import_module(f"{__name__}.{part}")


def is_installed():
    return getattr(sys.modules.get("cupy"), "is_stand_in", False)


def _stand_in(name):
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))

    def find(attribute):
        if not attribute.startswith("__") or attribute == "__version__":
            for part in parts_of(name):
                if attribute in part.__all__:
                    setattr(module, attribute, getattr(part, attribute))
                    return getattr(part, attribute)
        raise AttributeError(f"the simulator's {name} has no {attribute!r}")

    module.__getattr__, module.is_stand_in = find, True
    return module


def _load_library(name):
    """The back end calls cuBLAS through ctypes, and only loads the runtime, for cuDNN."""
    return {"cublas": importlib.import_module(f"{__name__}.cublas").load, "cudart": object}[name]()


def install():
    """Call this before anything asks for CUDA. Child processes are not affected."""
    from rushlight.backends.cuda import discovery, libraries

    assert "cupy" not in sys.modules, "CuPy, or its stand-in, has been imported already"
    for name in STAND_INS:
        sys.modules[name] = _stand_in(name)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, sys.modules[name])
    discovery.has_driver = discovery.is_likely = lambda: True
    libraries.load = _load_library
    os.environ.pop(discovery.EMULATION, None)
    os.environ["XDG_CACHE_HOME"] = cache = tempfile.mkdtemp(prefix="rushlight-simulated-cache-")
    owner = os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(cache, ignore_errors=True))


def pytest_load_initial_conftests():
    install()
