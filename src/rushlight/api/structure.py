"""Making, reshaping, indexing and sorting tensors."""

from rushlight.ops.copying import clone as clone, fill as fill, fill_ as fill_, resize_as_ as resize_as_, zero_ as zero_
from rushlight.ops.counting import (
    bincount as bincount,
    histc as histc,
    histogram as histogram,
    repeat_interleave as repeat_interleave,
)
from rushlight.ops.creation import (
    arange as arange,
    closed_range as _closed_range,
    empty as empty,
    empty_like as empty_like,
    empty_permuted as empty_permuted,
    empty_strided as empty_strided,
    eye as eye,
    full as full,
    full_like as full_like,
    linspace as linspace,
    logspace as logspace,
    ones as ones,
    ones_like as ones_like,
    scalar_tensor as scalar_tensor,
    zeros as zeros,
    zeros_like as zeros_like,
)
from rushlight.ops.diagonals import (
    diag as diag,
    diag_embed as diag_embed,
    diagflat as diagflat,
    tril_indices as tril_indices,
    triu_indices as triu_indices,
)
from rushlight.ops.exchange import (
    as_tensor as as_tensor,
    asarray as asarray,
    from_numpy as from_numpy,
    frombuffer as frombuffer,
    tensor as tensor,
)
from rushlight.ops.indexing import (
    argwhere as argwhere,
    gather as gather,
    index_add as index_add,
    index_select as index_select,
    masked_select as masked_select,
    nonzero as nonzero,
    nonzero_static as nonzero_static,
    take as take,
    take_along_dim as take_along_dim,
    unravel_index as unravel_index,
)
from rushlight.ops.joining import (
    cat as cat,
    chunk as chunk,
    split as split,
    split_with_sizes as split_with_sizes,
    stack as stack,
    unbind as unbind,
)
from rushlight.ops.queries import (
    is_complex as is_complex,
    is_floating_point as is_floating_point,
    is_nonzero as is_nonzero,
    is_same_size as is_same_size,
    is_signed as is_signed,
    is_tensor as is_tensor,
    numel as numel,
    typename as typename,
)
from rushlight.ops.random import (
    bernoulli as bernoulli,
    multinomial as multinomial,
    normal as normal,
    poisson as poisson,
    rand as rand,
    rand_like as rand_like,
    randint as randint,
    randint_like as randint_like,
    randn as randn,
    randn_like as randn_like,
    randperm as randperm,
)
from rushlight.ops.ranking import (
    kthvalue as kthvalue,
    median as median,
    mode as mode,
    nanmedian as nanmedian,
    nanquantile as nanquantile,
    quantile as quantile,
)
from rushlight.ops.rearranging import (
    constant_pad_nd as constant_pad_nd,
    flip as flip,
    fliplr as fliplr,
    flipud as flipud,
    roll as roll,
    rot90 as rot90,
    tile as tile,
    tril as tril,
    triu as triu,
)
from rushlight.ops.scattering import (
    index_copy as index_copy,
    index_fill as index_fill,
    index_reduce as index_reduce,
    masked_scatter as masked_scatter,
    put as put,
    scatter as scatter,
    scatter_add as scatter_add,
    scatter_reduce as scatter_reduce,
)
from rushlight.ops.searching import (
    bucketize as bucketize,
    searchsorted as searchsorted,
    unique as unique,
    unique_consecutive as unique_consecutive,
)
from rushlight.ops.sorting import argsort as argsort, msort as msort, sort as sort, topk as topk
from rushlight.ops.stacking import (
    atleast_1d as atleast_1d,
    atleast_2d as atleast_2d,
    atleast_3d as atleast_3d,
    block_diag as block_diag,
    cartesian_prod as cartesian_prod,
    column_stack as column_stack,
    combinations as combinations,
    dsplit as dsplit,
    dstack as dstack,
    hsplit as hsplit,
    hstack as hstack,
    meshgrid as meshgrid,
    tensor_split as tensor_split,
    vsplit as vsplit,
    vstack as vstack,
)
from rushlight.ops.view_copies import (
    alias_copy as alias_copy,
    as_strided_copy as as_strided_copy,
    as_strided_scatter as as_strided_scatter,
    diagonal_copy as diagonal_copy,
    diagonal_scatter as diagonal_scatter,
    expand_copy as expand_copy,
    narrow_copy as narrow_copy,
    permute_copy as permute_copy,
    select_copy as select_copy,
    select_scatter as select_scatter,
    slice_copy as slice_copy,
    slice_scatter as slice_scatter,
    split_copy as split_copy,
    split_with_sizes_copy as split_with_sizes_copy,
    squeeze_copy as squeeze_copy,
    t_copy as t_copy,
    transpose_copy as transpose_copy,
    unbind_copy as unbind_copy,
    unfold_copy as unfold_copy,
    unsqueeze_copy as unsqueeze_copy,
    view_copy as view_copy,
)
from rushlight.ops.views import (
    as_strided as as_strided,
    as_strided_ as as_strided_,
    broadcast_sizes as _broadcast_sizes,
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
    swapaxes as swapaxes,
    t as t,
    transpose as transpose,
    unflatten as unflatten,
    unsqueeze as unsqueeze,
)
from rushlight.tensor.subscripts import index_put as index_put, index_put_ as index_put_

concat, concatenate, row_stack = cat, cat, vstack
moveaxis, swapdims = movedim, transpose
unsafe_chunk, unsafe_split = chunk, split
broadcast_shapes, range = _broadcast_sizes, _closed_range
