"""Attention on cuDNN's fused kernels, in float16 and bfloat16.

It takes no dropout, since cuDNN's mask is not the one that a differentiable backward pass would draw. Nor does it take
a mask: that can hide a whole row, or add so much that a log-sum-exp in one part loses the sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.backends.cuda import cudnn
from rushlight.backends.cuda.arrays import DeviceArray
from rushlight.backends.cuda.launching import kernel
from rushlight.backends.cuda.tuned._staging import Scratch, dense, span
from rushlight.backends.cuda.tuned._walks import blocks_for
from rushlight.backends.interface import Launch, Layout

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

_FLOAT = np.dtype(np.float32)
_PACK = cudnn.ALIGNMENT // 2  # Its kernels load this many elements at once.


def forward(
    device: CudaDevice,
    query: Layout,
    key: Layout,
    value: Layout,
    result: Layout,
    *,
    causal: bool,
    scale: float,
    dropout_p: float,
) -> Launch | None:
    if not _is_suitable(query, key, [result], scale, dropout_p):
        return None
    given, sums = {"q": query, "k": key, "v": value}, _sums_of(query)
    wanted = {name: _readable(each) for name, each in given.items()}
    options = _options(causal, scale)
    engine = cudnn.find_engine(device, "sdpa", wanted, [_tidy(result), sums], generate_stats=True, **options)
    if engine is None:
        return None
    scratch = Scratch()
    workspace, whole = scratch.reserve(engine.workspace), scratch.reserve(sums.nbytes)
    fetches = [scratch.stage(each, wanted[name], cudnn.ALIGNMENT) for name, each in given.items()]
    split = kernel("attention.cu", "attention::split_log_sums", _FLOAT, _FLOAT, int)

    def run(*arguments: Any) -> None:
        *inputs, _, _, result, log_sums, spare = arguments
        base = spare.address
        addresses = [fetch(each, base) for fetch, each in zip(fetches, inputs, strict=True)]
        engine.run([*addresses, result.address, base + whole], base + workspace)
        split(blocks_for(sums.numel), base + whole, log_sums, sums.numel)

    return Launch(run, scratch.size)


def backward(
    device: CudaDevice,
    grad: Layout,
    query: Layout,
    key: Layout,
    value: Layout,
    result: Layout,
    out: Sequence[Layout],
    *,
    causal: bool,
    scale: float,
    dropout_p: float,
) -> Launch | None:
    if not _is_suitable(query, key, [result, *out], scale, dropout_p):
        return None
    sums = _sums_of(query)
    given = {"q": query, "k": key, "v": value, "o": result, "dO": grad}
    wanted = {name: _readable(each) for name, each in given.items()}
    wanted["dO"] = wanted["o"]  # Some versions of cuDNN assume that.
    options = {**_options(causal, scale), "use_deterministic_algorithm": True}
    engine = cudnn.find_engine(device, "sdpa_backward", {**wanted, "stats": sums}, list(map(_tidy, out)), **options)
    if engine is None:
        return None
    scratch = Scratch()
    workspace, whole = scratch.reserve(engine.workspace), scratch.reserve(sums.nbytes)
    fetches = [scratch.stage(each, wanted[name], cudnn.ALIGNMENT) for name, each in given.items()]
    join = kernel("attention.cu", "attention::join_log_sums", _FLOAT, _FLOAT, int)

    def run(grad: DeviceArray, *arguments: Any) -> None:
        query, key, value, _, _, result, log_sums, *grads, spare = arguments
        base = spare.address
        join(blocks_for(sums.numel), log_sums, base + whole, sums.numel)
        addresses = [fetch(each, base) for fetch, each in zip(fetches, (query, key, value, result, grad), strict=True)]
        engine.run([*addresses, base + whole, *(each.address for each in grads)], base + workspace)

    return Launch(run, scratch.size)


def _is_suitable(query: Layout, key: Layout, results: Sequence[Layout], scale: float, dropout_p: float) -> bool:
    """cuDNN refuses the other cases that it cannot do, but leaves these to its caller."""
    return (
        query.dtype.name in ("float16", "bfloat16")
        and query.ndim == 4
        and not dropout_p
        and scale > 0  # It may scale after finding the largest score.
        and min(query.shape[2], key.shape[2]) > 1  # PyTorch, too, keeps some of these from it.
        and query.shape[3] % _PACK == 0
        and all(_is_in_packs(each) and each.nbytes == span(each) for each in results)
        and cudnn.is_usable()
    )


def _tidy(layout: Layout) -> Layout:
    """The stride of a dimension of size 1 means nothing to us, but cuDNN checks it."""
    steps = zip(layout.shape, layout.strides, dense(layout).strides, strict=True)
    return layout._replace(strides=tuple(stride if size > 1 else usual for size, stride, usual in steps))


def _is_in_packs(layout: Layout) -> bool:
    """Whether its rows are contiguous, aligned and not broadcast."""
    *outer, last = _tidy(layout).strides
    return last == 1 and all(stride and stride % _PACK == 0 for stride in outer)


def _readable(layout: Layout) -> Layout:
    """Room to realign it has its gaps too. Those between a projection's queries, keys and values are worth that."""
    is_compact = layout.nbytes <= span(layout) <= 4 * layout.nbytes
    return _tidy(layout) if _is_in_packs(layout) and is_compact else dense(layout)


def _sums_of(query: Layout) -> Layout:
    return dense(Layout((*query.shape[:-1], 1), (), _FLOAT))


def _options(causal: bool, scale: float) -> dict[str, Any]:
    return {"attn_scale": scale, "use_causal_mask": causal}  # That mask starts at the top left, as PyTorch's does.
