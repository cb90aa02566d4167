"""`torch.ops`, which shares its name with Rushlight's own operations."""

__all__ = ["load_library"]


def load_library(path: str) -> None:
    """torchvision takes an OSError to mean that it must do without its compiled operators."""
    raise OSError(f"Rushlight cannot load {path}, which is compiled against PyTorch")
