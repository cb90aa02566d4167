"""Operations that are also methods of `Tensor`. Each is defined in `ops`, with the tensor as its first parameter."""

from __future__ import annotations

from rushlight.ops import (
    copying,
    counting,
    creation,
    diagonals,
    exchange,
    indexing,
    joining,
    queries,
    random,
    ranking,
    rearranging,
    scattering,
    searching,
    sorting,
    stacking,
    view_copies,
    views,
)
from rushlight.ops.softmax import log_softmax, softmax
from rushlight.tensor import subscripts


class OperationMethods:
    __slots__ = ()

    __getitem__ = subscripts.get_item
    __setitem__ = subscripts.set_item
    index_put = subscripts.index_put
    index_put_ = subscripts.index_put_

    as_strided = views.as_strided
    as_strided_ = views.as_strided_
    broadcast_to = views.broadcast_to
    diagonal = views.diagonal
    expand = views.expand
    expand_as = views.expand_as
    flatten = views.flatten
    movedim = moveaxis = views.movedim
    narrow = views.narrow
    permute = views.permute
    ravel = views.ravel
    reshape = resize = views.reshape
    reshape_as = resize_as = views.reshape_as
    select = views.select
    squeeze = views.squeeze
    sum_to_size = views.sum_to_size
    swapaxes = views.swapaxes
    swapaxes_ = views.swapaxes_
    swapdims_ = views.swapdims_
    t = views.t
    transpose = swapdims = views.transpose
    unflatten = views.unflatten
    unfold = views.unfold
    unsqueeze = views.unsqueeze
    view = views.view
    view_as = views.view_as

    chunk = unsafe_chunk = joining.chunk
    split = unsafe_split = joining.split
    split_with_sizes = unsafe_split_with_sizes = joining.split_with_sizes
    unbind = joining.unbind

    clone = copying.clone
    contiguous = copying.contiguous
    copy_ = copying.copy_
    fill_ = copying.fill_
    resize_as_ = copying.resize_as_
    to = copying.to
    zero_ = copying.zero_

    apply_ = exchange.apply_
    item = exchange.item
    map_ = exchange.map_
    new_tensor = exchange.new_tensor_like
    numpy = exchange.numpy
    tolist = exchange.tolist

    new_empty = creation.new_empty
    new_empty_strided = creation.new_empty_strided
    new_full = creation.new_full
    new_ones = creation.new_ones
    new_zeros = creation.new_zeros

    flip = rearranging.flip
    fliplr = rearranging.fliplr
    flipud = rearranging.flipud
    repeat = rearranging.repeat
    roll = rearranging.roll
    rot90 = rearranging.rot90
    tile = rearranging.tile
    tril = rearranging.tril
    tril_ = rearranging.tril_
    triu = rearranging.triu
    triu_ = rearranging.triu_

    argwhere = indexing.argwhere
    gather = indexing.gather
    index_add = indexing.index_add
    index_add_ = indexing.index_add_
    index_select = indexing.index_select
    masked_select = indexing.masked_select
    nonzero = indexing.nonzero
    nonzero_static = indexing.nonzero_static
    take = indexing.take
    take_along_dim = indexing.take_along_dim

    bernoulli = random.bernoulli
    bernoulli_ = random.bernoulli_
    cauchy_ = random.cauchy_
    exponential_ = random.exponential_
    geometric_ = random.geometric_
    log_normal_ = random.log_normal_
    multinomial = random.multinomial
    normal_ = random.normal_
    random_ = random.random_
    uniform_ = random.uniform_

    log_softmax = log_softmax
    softmax = softmax

    argsort = sorting.argsort
    msort = sorting.msort
    sort = sorting.sort
    topk = sorting.topk

    as_strided_scatter = view_copies.as_strided_scatter
    diagonal_scatter = view_copies.diagonal_scatter
    narrow_copy = view_copies.narrow_copy
    select_scatter = view_copies.select_scatter
    slice_scatter = view_copies.slice_scatter

    dsplit = stacking.dsplit
    hsplit = stacking.hsplit
    tensor_split = stacking.tensor_split
    vsplit = stacking.vsplit

    diag = diagonals.diag
    diag_embed = diagonals.diag_embed
    diagflat = diagonals.diagflat
    fill_diagonal_ = diagonals.fill_diagonal_

    index_copy = scattering.index_copy
    index_copy_ = scattering.index_copy_
    index_fill = scattering.index_fill
    index_fill_ = scattering.index_fill_
    index_reduce = scattering.index_reduce
    index_reduce_ = scattering.index_reduce_
    masked_scatter = scattering.masked_scatter
    masked_scatter_ = scattering.masked_scatter_
    put = scattering.put
    put_ = scattering.put_
    scatter = scattering.scatter
    scatter_ = scattering.scatter_
    scatter_add = scattering.scatter_add
    scatter_add_ = scattering.scatter_add_
    scatter_reduce = scattering.scatter_reduce
    scatter_reduce_ = scattering.scatter_reduce_

    kthvalue = ranking.kthvalue
    median = ranking.median
    mode = ranking.mode
    nanmedian = ranking.nanmedian
    nanquantile = ranking.nanquantile
    quantile = ranking.quantile

    unique = searching.unique
    unique_consecutive = searching.unique_consecutive

    bincount = counting.bincount
    histc = counting.histc
    histogram = counting.histogram
    repeat_interleave = counting.repeat_interleave

    is_nonzero = queries.is_nonzero
    is_same_size = queries.is_same_size
    is_signed = queries.is_signed
