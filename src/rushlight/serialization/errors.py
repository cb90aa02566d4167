"""Why a file cannot be loaded."""

from __future__ import annotations

import pickle


class UnreadableFileError(RuntimeError, pickle.UnpicklingError):
    """A file is damaged, is of another format, or needs code to be run. PyTorch raises one base or the other."""


class EmptyFileError(UnreadableFileError, EOFError):
    pass


def damaged(reason: str) -> UnreadableFileError:
    return UnreadableFileError(f"it is damaged: {reason}")


def truncated(reason: str) -> UnreadableFileError:
    return UnreadableFileError(f"it is truncated: {reason}. The download, copy or save that made it was cut short")


def lacking(name: str) -> UnreadableFileError:
    return UnreadableFileError(f"it needs {name}, which Rushlight lacks")


HEAD = 512  # The bytes that `foreign` needs.

_UNPACK = "Unpack it first"
_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer, and not the file that it stands for. Run `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer, and not the file that it stands for. Run `git annex get`",
    b"\x93NUMPY": "a NumPy array. Use numpy.load",
    b"\x89HDF": "an HDF5 file, as Keras writes. Use h5py",
    b"GGUF": "a GGUF file. Use the gguf package",
    b"\x1f\x8b": f"compressed with gzip. {_UNPACK}",
    b"BZh": f"compressed with bzip2. {_UNPACK}",
    b"\xfd7zXZ": f"compressed with xz. {_UNPACK}",
    b"\x28\xb5\x2f\xfd": f"compressed with zstd. {_UNPACK}",
}


def foreign(head: bytes) -> UnreadableFileError:
    """The error for a file that starts with `head`, which is the start of neither of PyTorch's formats."""
    if not head:
        return EmptyFileError("it is empty. The download, copy or save that made it wrote nothing")
    return UnreadableFileError(f"it is {_identify(head)}")


def _identify(head: bytes) -> str:
    for signature, meaning in _SIGNATURES.items():
        if head.startswith(signature):
            return meaning
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if head[4:9] == b"\0\0\0\0{":  # The length of a header, and then the header.
        return "a safetensors file. Use safetensors.torch.load_file"
    if text.startswith(b"<") and text[1:2] in b"!?hHbB":
        return "an HTML or XML page. The download probably fetched an error, a login or a preview page"
    if text.startswith((b"{", b"[")):
        return f"JSON text, perhaps a server's error, which starts {text[:60]!r}"
    if head[257:262] == b"ustar":
        return f"a tar archive. {_UNPACK}; or, if PyTorch wrote it before version 0.1.10, save it again with PyTorch"
    if len(head) < 16:
        return f"truncated, or not a file that save wrote: all that it holds is {head!r}"
    if head[0] == pickle.PROTO[0] and head[1] <= pickle.HIGHEST_PROTOCOL:
        return "a plain pickle, which save did not write. If you trust it, use pickle.load"
    if not any(head):
        return "filled with zeros at its start, as after an unfinished download or a crash"
    return f"not a file that save wrote: it starts with {head[:32]!r}"
