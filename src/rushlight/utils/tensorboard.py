"""`SummaryWriter`: PyTorch's signatures over tensorboardX, which writes the files."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn, Self

from rushlight.core import dtypes
from rushlight.core.tensor import read
from rushlight.tensor import Tensor


def _import_library() -> Any:
    # It would import any PyTorch that is installed, just to name a type.
    hide_pytorch = "torch" not in sys.modules
    if hide_pytorch:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("tensorboardX")
    except ModuleNotFoundError as error:
        if error.name != "tensorboardX":
            raise
        message = "SummaryWriter needs tensorboardX to write its files: pip install 'rushlight[tensorboard]'"
        raise ModuleNotFoundError(message, name=error.name) from None
    finally:
        if hide_pytorch:
            del sys.modules["torch"]


_library = _import_library()


def _plain(value: Any) -> Any:
    """`value` with arrays for its tensors. They are copies, so that no tensor's memory is exposed."""
    if isinstance(value, Tensor):
        return read(value).astype((dtypes.float32 if value.dtype is dtypes.bfloat16 else value.dtype).numpy)
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list) else value


def _forward(name: str) -> Callable[..., None]:
    """A method that has the same parameters in both libraries."""

    @functools.wraps(getattr(_library.SummaryWriter, name))
    def method(self: SummaryWriter, *args: Any, **kwargs: Any) -> None:
        getattr(self._writer, name)(*map(_plain, args), **_plain(kwargs))

    return method


def _refuse(method: str, **given: object) -> None:
    for name, is_given in given.items():
        if is_given:
            raise NotImplementedError(f"SummaryWriter.{method}: tensorboardX does not support {name}")


class SummaryWriter:
    """Writes event files for TensorBoard into `log_dir`, by default a new folder under `runs/`."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        folder = os.fspath(log_dir) if log_dir else None
        self._writer = _library.SummaryWriter(folder, comment, purge_step, max_queue, flush_secs, filename_suffix)
        self.log_dir: str = self._writer.logdir

    def get_logdir(self) -> str:
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        _refuse("add_scalar", new_style=new_style, double_precision=double_precision)
        self._writer.add_scalar(tag, _plain(scalar_value), global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        _refuse("add_hparams", hparam_domain_discrete=hparam_domain_discrete)
        settings = {name: each.item() if isinstance(each, Tensor) else each for name, each in hparam_dict.items()}
        self._writer.add_hparams(settings, _plain(metric_dict), run_name, global_step)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: list[str] | None = None,
    ) -> None:
        image, boxes = _plain(img_tensor), _plain(box_tensor)
        self._writer.add_image_with_boxes(
            tag, image, boxes, global_step, walltime, dataformats, labels, rescale=rescale
        )

    def add_graph(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("SummaryWriter.add_graph: needs tracing, which is out of Rushlight's scope")

    add_audio = _forward("add_audio")
    add_custom_scalars = _forward("add_custom_scalars")
    add_custom_scalars_marginchart = _forward("add_custom_scalars_marginchart")
    add_custom_scalars_multilinechart = _forward("add_custom_scalars_multilinechart")
    add_embedding = _forward("add_embedding")
    add_figure = _forward("add_figure")
    add_histogram = _forward("add_histogram")
    add_histogram_raw = _forward("add_histogram_raw")
    add_image = _forward("add_image")
    add_images = _forward("add_images")
    add_mesh = _forward("add_mesh")
    add_pr_curve = _forward("add_pr_curve")
    add_pr_curve_raw = _forward("add_pr_curve_raw")
    add_scalars = _forward("add_scalars")
    add_text = _forward("add_text")
    add_video = _forward("add_video")
    close = _forward("close")
    flush = _forward("flush")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
