"""`torch.ops`, which shares its name with Rushlight's own operations."""

from pathlib import Path

from rushlight.compat.stand_ins import image

__all__ = ["image", "load_library"]


def load_library(path: str) -> None:
    """torchvision takes an OSError to mean that it must do without a library. For its codecs we have our own."""
    if (Path(path).parent.name, Path(path).stem) != ("torchvision", "image"):
        raise OSError(f"Rushlight cannot load {path}, which is compiled against PyTorch")
