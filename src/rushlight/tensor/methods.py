"""Operations that are also methods of `Tensor`. Each is defined in `ops`, with the tensor as its first parameter."""

from __future__ import annotations

from rushlight.ops import copying, creation, exchange, indexing, joining, product, random, rearranging, sorting, views
from rushlight.ops.softmax import log_softmax, softmax
from rushlight.tensor import subscripts


class OperationMethods:
    __slots__ = ()

    __getitem__ = subscripts.get_item
    __setitem__ = subscripts.set_item

    as_strided = views.as_strided
    broadcast_to = views.broadcast_to
    diagonal = views.diagonal
    expand = views.expand
    expand_as = views.expand_as
    flatten = views.flatten
    movedim = moveaxis = views.movedim
    narrow = views.narrow
    permute = views.permute
    ravel = views.ravel
    reshape = views.reshape
    reshape_as = views.reshape_as
    select = views.select
    squeeze = views.squeeze
    sum_to_size = views.sum_to_size
    t = views.t
    transpose = swapaxes = views.transpose
    unflatten = views.unflatten
    unsqueeze = views.unsqueeze
    view = views.view
    view_as = views.view_as

    chunk = joining.chunk
    split = joining.split
    unbind = joining.unbind

    clone = copying.clone
    contiguous = copying.contiguous
    copy_ = copying.copy_
    fill_ = copying.fill_
    to = copying.to
    zero_ = copying.zero_

    item = exchange.item
    new_tensor = exchange.new_tensor_like
    numpy = exchange.numpy
    tolist = exchange.tolist

    new_empty = creation.new_empty
    new_full = creation.new_full
    new_ones = creation.new_ones
    new_zeros = creation.new_zeros

    flip = rearranging.flip
    repeat = rearranging.repeat
    roll = rearranging.roll
    tile = rearranging.tile
    tril = rearranging.tril
    tril_ = rearranging.tril_
    triu = rearranging.triu
    triu_ = rearranging.triu_

    gather = indexing.gather
    index_add = indexing.index_add
    index_add_ = indexing.index_add_
    index_select = indexing.index_select
    masked_select = indexing.masked_select
    nonzero = indexing.nonzero
    scatter = indexing.scatter
    scatter_ = indexing.scatter_
    scatter_add = indexing.scatter_add
    scatter_add_ = indexing.scatter_add_

    bernoulli = random.bernoulli
    bernoulli_ = random.bernoulli_
    exponential_ = random.exponential_
    multinomial = random.multinomial
    normal_ = random.normal_
    random_ = random.random_
    uniform_ = random.uniform_

    log_softmax = log_softmax
    softmax = softmax

    addmm = product.addmm
    addmv = product.addmv
    baddbmm = product.baddbmm
    bmm = product.bmm
    dot = product.dot
    matmul = product.matmul
    mm = product.mm
    mv = product.mv
    outer = product.outer

    argsort = sorting.argsort
    sort = sorting.sort
    topk = sorting.topk
