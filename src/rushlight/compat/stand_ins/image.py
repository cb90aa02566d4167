"""`torch.ops.image`: the codecs behind `torchvision.io`, on Pillow, which torchvision requires anyway."""

from __future__ import annotations

import importlib
import io
from pathlib import Path
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor, read
from rushlight.ops.exchange import from_numpy

_MODES = (None, "L", "LA", "RGB", "RGBA")  # By the value of torchvision's ImageReadMode.


def read_file(path: str) -> Tensor:
    return from_numpy(np.fromfile(path, np.uint8)).clone()


def write_file(path: str, data: Tensor) -> None:
    Path(path).write_bytes(_bytes_of("write_file", data, ndim=1).tobytes())


def decode_image(data: Tensor, mode: int = 0, apply_exif_orientation: bool = False) -> Tensor:
    stream = io.BytesIO(_bytes_of("decode_image", data, ndim=1).tobytes())
    try:
        picture = _pillow("Image").open(stream, formats=("JPEG", "PNG", "GIF", "WEBP"))
        picture.load()
    except OSError as error:
        raise RuntimeError(f"decode_image: the data is not a whole JPEG, PNG, GIF or WebP image: {error}") from None
    if picture.mode.startswith("I") or (picture.format != "MPO" and getattr(picture, "is_animated", False)):
        raise NotImplementedError("decode_image: Rushlight lacks animations, and images of 16 bits")
    wanted = "RGB" if picture.format == "GIF" else _MODES[mode] or ("L" if picture.mode == "1" else picture.mode)
    if apply_exif_orientation:
        picture = _pillow("ImageOps").exif_transpose(picture)
    return from_numpy(np.atleast_3d(np.array(picture.convert(wanted)))).clone().permute(2, 0, 1)


decode_gif = decode_jpeg = decode_png = decode_webp = decode_image


def encode_png(image: Tensor, compression_level: int) -> Tensor:
    return _encode("encode_png", image, format="PNG", compress_level=compression_level)


def encode_jpeg(image: Tensor, quality: int) -> Tensor:
    return _encode("encode_jpeg", image, format="JPEG", quality=quality)


def _encode(name: str, image: Tensor, **options: Any) -> Tensor:
    pixels, stream = _bytes_of(name, image, ndim=3), io.BytesIO()
    if len(pixels) not in (1, 3):
        raise RuntimeError(f"{name}: the image must have 1 or 3 channels, but has shape {pixels.shape}")
    _pillow("Image").fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)).save(stream, **options)
    return from_numpy(np.frombuffer(stream.getbuffer(), np.uint8)).clone()


def _bytes_of(name: str, tensor: Tensor, ndim: int) -> np.ndarray[Any, Any]:
    if tensor.dtype is not dtypes.uint8 or tensor.ndim != ndim:
        raise RuntimeError(f"{name}: expected uint8 in {ndim} dimensions, but got {tensor.dtype} in {tensor.ndim}")
    return read(tensor)


def _pillow(module: str) -> Any:
    return importlib.import_module(f"PIL.{module}")
