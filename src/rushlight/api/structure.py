"""Making, reshaping, indexing and sorting tensors."""

from rushlight.ops.copying import clone as clone
from rushlight.ops.creation import (
    arange as arange,
    empty as empty,
    empty_like as empty_like,
    eye as eye,
    full as full,
    full_like as full_like,
    linspace as linspace,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from rushlight.ops.exchange import as_tensor as as_tensor, from_numpy as from_numpy, tensor as tensor
from rushlight.ops.indexing import (
    gather as gather,
    index_add as index_add,
    index_select as index_select,
    masked_select as masked_select,
    nonzero as nonzero,
    scatter as scatter,
    scatter_add as scatter_add,
)
from rushlight.ops.joining import cat as cat, chunk as chunk, split as split, stack as stack, unbind as unbind
from rushlight.ops.queries import (
    is_complex as is_complex,
    is_floating_point as is_floating_point,
    is_tensor as is_tensor,
    numel as numel,
)
from rushlight.ops.random import (
    bernoulli as bernoulli,
    multinomial as multinomial,
    normal as normal,
    rand as rand,
    rand_like as rand_like,
    randint as randint,
    randint_like as randint_like,
    randn as randn,
    randn_like as randn_like,
    randperm as randperm,
)
from rushlight.ops.rearranging import flip as flip, roll as roll, tile as tile, tril as tril, triu as triu
from rushlight.ops.sorting import argsort as argsort, sort as sort, topk as topk
from rushlight.ops.views import (
    as_strided as as_strided,
    broadcast_tensors as broadcast_tensors,
    broadcast_to as broadcast_to,
    diagonal as diagonal,
    flatten as flatten,
    movedim as movedim,
    narrow as narrow,
    permute as permute,
    ravel as ravel,
    reshape as reshape,
    select as select,
    squeeze as squeeze,
    t as t,
    transpose as transpose,
    unflatten as unflatten,
    unsqueeze as unsqueeze,
)

concat, concatenate, moveaxis, swapaxes = cat, cat, movedim, transpose
