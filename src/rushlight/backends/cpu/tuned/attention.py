"""Plans csrc/kernels/attention.cpp."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout

_WIDEST_HEAD = 1024  # Scratch grows with the width.


def _plan(
    library: Library,
    query: Layout,
    key: Layout,
    value: Layout,
    *,
    backward: bool,
    causal: bool,
    scale: float,
    dropout_p: float,
) -> Launch | None:
    width = max(key.shape[-1], value.shape[-1])
    if key.dtype not in FLOATS or width > _WIDEST_HEAD:
        return None
    heads = math.prod((key if backward else query).shape[:-2])
    scratch = library.attention_scratch(heads, query.shape[-2], key.shape[-2], width, backward, key.dtype.itemsize == 8)
    kernel = library.attention_backward if backward else library.attention
    return Launch(partial(kernel, causal, scale, dropout_p), scratch)


@tuned()
def attention(
    library: Library, query: Layout, key: Layout, value: Layout, *_: object, out: object, **settings: Any
) -> Launch | None:
    return _plan(library, query, key, value, backward=False, **settings)


@tuned()
def attention_backward(
    library: Library, grad: Layout, query: Layout, key: Layout, value: Layout, *_: object, out: object, **settings: Any
) -> Launch | None:
    return _plan(library, query, key, value, backward=True, **settings)
