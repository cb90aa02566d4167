"""Downloading pretrained weights, into the cache that PyTorch uses."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import urllib.request
from typing import Any, NoReturn, Self
from urllib.parse import urlparse as urlparse

from rushlight import serialization
from rushlight.serialization import atomic

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # As in resnet18-f37072fd.pth: the start of the file's SHA-256.
ENV_TORCH_HOME, ENV_XDG_CACHE_HOME, DEFAULT_CACHE_DIR = "TORCH_HOME", "XDG_CACHE_HOME", "~/.cache"

_CHUNK = 1 << 17
_PATIENCE = 60  # Seconds of silence from the server.
_hub_dir: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get(ENV_XDG_CACHE_HOME) or DEFAULT_CACHE_DIR
    return os.path.expanduser(os.environ.get(ENV_TORCH_HOME) or os.path.join(cache, "torch"))


def get_dir() -> str:
    """What `set_dir` has set, or else `$TORCH_HOME/hub`, which is `~/.cache/torch/hub` by default."""
    return os.path.join(_get_torch_home(), "hub") if _hub_dir is None else _hub_dir


def set_dir(d: str | os.PathLike[str]) -> None:
    global _hub_dir
    _hub_dir = os.path.expanduser(d)


class tqdm:
    """A progress bar on stderr, with the part of tqdm's interface that torchvision's downloads use."""

    def __init__(self, total: int | None = None, disable: bool = False, unit: str = "it", **style: Any) -> None:
        from rich import console, progress

        self.total, self.n, self.disable = total, 0, disable
        in_bytes = progress.DownloadColumn(), progress.TransferSpeedColumn()
        self._display = progress.Progress(
            progress.BarColumn(),
            *(in_bytes if unit == "B" else [progress.MofNCompleteColumn()]),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            redirect_stdout=False,  # It would move the program's output to stderr.
        )
        self._task = self._display.add_task("", total=total)
        if not disable:
            self._display.start()

    def update(self, n: int = 1) -> None:
        self.n += n
        self._display.update(self._task, completed=self.n, total=self.total)

    def close(self) -> None:
        if not self.disable:
            self._display.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """`dst` appears only once the file is whole, and its SHA-256 starts with `hash_prefix`."""
    request = urllib.request.Request(url, headers={"User-Agent": "rushlight.hub"})
    digest = hashlib.sha256()
    with (
        urllib.request.urlopen(request, timeout=_PATIENCE) as response,
        atomic.replacing(os.path.expanduser(dst)) as file,
    ):
        length = response.headers.get("Content-Length", "")
        total = int(length) if length.isdecimal() else None
        with tqdm(total=total, disable=not progress, unit="B") as bar:
            while chunk := response.read(_CHUNK):
                digest.update(chunk)
                bar.update(file.write(chunk))
        if total is not None and bar.n < total:
            raise RuntimeError(f"download_url_to_file: {url} stopped after {bar.n} of {total} bytes. Try again")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f'download_url_to_file: invalid hash value (expected "{hash_prefix}", got "{digest.hexdigest()}") '
                f"for {url}"
            )


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Load the file at `url`, which is downloaded into `model_dir` unless it is there already.

    With `check_hash`, a file that is named like `name-f37072fd.pth` must have a SHA-256 that starts with those digits.
    """
    name = os.path.basename(urlparse(url).path) if file_name is None else file_name
    if name in ("", ".", ".."):
        raise ValueError(f"load_state_dict_from_url: {url} names no file, so pass file_name")
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    path = os.path.join(folder, name)
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        print(f'Downloading: "{url}" to {path}', file=sys.stderr)
        promised = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, promised[1] if promised else None, progress=progress)
    try:
        return serialization.load(path, map_location, weights_only=weights_only)
    except serialization.UnreadableFileError as error:
        error.add_note(f"That file is the cached copy of {url}. Delete it to download it again.")
        raise


def load(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        "hub.load, hub.list and hub.help are not supported: Rushlight does not fetch and run a repository's code. "
        "Install or clone the repository, import its model, and get its weights with hub.load_state_dict_from_url"
    )


list = help = load
