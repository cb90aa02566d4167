"""Plans csrc/kernels/layer_norm.cpp, group_norm.cpp and batch_norm.cpp."""

from __future__ import annotations

import math
from functools import partial

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.cpu.tuned._layouts import contiguous_floats, has_channels_last
from rushlight.backends.interface import SCRATCH_PADDING, Launch, Layout, Shape

_TASK_ELEMENTS = 1 << 14
_MAX_TASKS = 64
_MAX_SCRATCH = 4 << 20


def _summing_tasks(x: Layout, width: int, scratch_each: int) -> int:
    """How many tasks share a sum of rows. Each keeps a partial sum, so it should have several rows to add."""
    return max(1, min(x.numel // _TASK_ELEMENTS, x.numel // width // 8, _MAX_TASKS, _MAX_SCRATCH // scratch_each))


@tuned(bfloat16=True)
def layer_norm(
    library: Library, *operands: Layout | None, shape: Shape, eps: float, centered: bool, out: Layout
) -> Launch | None:
    if not contiguous_floats(*operands, out):
        return None
    return Launch(partial(library.layer_norm, math.prod(shape), eps, centered))


@tuned(bfloat16=True)
def layer_norm_backward(
    library: Library, *operands: Layout | None, shape: Shape, eps: float, centered: bool, out: tuple[Layout, ...]
) -> Launch | None:
    grad_x, grad_weight, grad_bias = out
    if not (contiguous_floats(*operands, grad_x) and contiguous_floats(grad_weight, grad_bias)):
        return None
    sums = 2 * grad_weight.nbytes
    tasks = _summing_tasks(grad_x, grad_weight.numel, sums)
    return Launch(partial(library.layer_norm_backward, tasks, eps, centered), (tasks - 1) * sums + SCRATCH_PADDING)


@tuned()
def group_norm(library: Library, *operands: Layout | None, groups: int, eps: float, out: Layout) -> Launch | None:
    return Launch(partial(library.group_norm, groups, eps)) if contiguous_floats(*operands, out) else None


@tuned()
def group_norm_backward(
    library: Library, *operands: Layout | None, groups: int, eps: float, out: tuple[Layout, ...]
) -> Launch | None:
    return Launch(partial(library.group_norm_backward, groups, eps)) if contiguous_floats(*operands, *out) else None


def _suits_batch_norm(*layouts: Layout | None) -> bool:
    batches = [each for each in layouts if each is not None and each.ndim > 1]
    vectors = [each for each in layouts if each is not None and each.ndim == 1]
    alike = all(each.is_contiguous for each in batches) or all(map(has_channels_last, batches))
    return alike and batches[0].dtype in FLOATS and contiguous_floats(*vectors)


@tuned()
def batch_norm_eval(library: Library, *operands: Layout | None, eps: float, out: Layout) -> Launch | None:
    return Launch(partial(library.batch_norm_eval, eps)) if _suits_batch_norm(*operands, out) else None


@tuned()
def batch_norm_backward(library: Library, *operands: Layout | None, eps: float, out: Layout) -> Launch | None:
    return Launch(partial(library.batch_norm_backward, eps)) if _suits_batch_norm(*operands, out) else None


def _plan_channel_sums(
    kernel: str, library: Library, batch: Layout, *others: Layout | None, eps: float, out: tuple[Layout, ...]
) -> Launch | None:
    if not _suits_batch_norm(batch, *others, *out):
        return None
    sums = 2 * -(-out[-1].nbytes // 64) * 64
    tasks = _summing_tasks(batch, batch.shape[1], sums) if has_channels_last(batch) else 0
    return Launch(partial(getattr(library, kernel), tasks, eps), tasks * sums + SCRATCH_PADDING)


for _kernel in ("batch_norm", "batch_norm_affine_backward"):
    tuned(name=_kernel)(partial(_plan_channel_sums, _kernel))


@tuned()
def update_running_statistics(
    library: Library, mean: Layout, variance: Layout, momentum: type, correction: type, *, out: tuple[Layout, ...]
) -> Launch | None:
    return Launch(library.update_running_statistics) if contiguous_floats(mean, variance, *out) else None
