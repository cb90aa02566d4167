"""The CPU back end: NumPy holds the arrays, and the C++ library fills them."""


def get_cpu_capability() -> str:
    """`torch.backends.cpu`'s one function: the instruction set that the kernels use, by PyTorch's name for it."""
    from rushlight.backends.cpu.backend import cpu

    return cpu.instruction_set.upper() if cpu.instruction_set.startswith("avx") else "DEFAULT"
