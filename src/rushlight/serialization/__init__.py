"""`save` and `load`, in PyTorch's file formats. docs/saving.md describes them."""

from rushlight.serialization.allowed import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals
from rushlight.serialization.errors import UnreadableFileError
from rushlight.serialization.loading import default_restore_location, get_unsafe_globals_in_checkpoint, load
from rushlight.serialization.saving import DEFAULT_PROTOCOL, save

__all__ = [
    "DEFAULT_PROTOCOL",
    "SourceChangeWarning",
    "UnreadableFileError",
    "add_safe_globals",
    "clear_safe_globals",
    "default_restore_location",
    "get_safe_globals",
    "get_unsafe_globals_in_checkpoint",
    "load",
    "safe_globals",
    "save",
]


class SourceChangeWarning(Warning):
    """Programs name this to silence it. Rushlight does not compare a module's source with the file's."""
