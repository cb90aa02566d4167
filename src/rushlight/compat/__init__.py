"""Standing in for PyTorch."""

from rushlight.compat.alias import install as install
