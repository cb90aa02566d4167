"""Standing in for PyTorch."""

from rushlight.compat.alias import install as install
from rushlight.compat.serving import serve_stand_ins as serve_stand_ins
