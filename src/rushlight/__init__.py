"""Train PyTorch programs in the memory that you have."""

from math import e as e, inf as inf, nan as nan, pi as pi

from rushlight import autograd as autograd, memory as memory, nn as nn, optim as optim, utils as utils
from rushlight.compat import install as install
from rushlight.core.devices import device as device
from rushlight.core.dtypes import (
    bool as bool,
    can_cast as can_cast,
    dtype as dtype,
    finfo as finfo,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    get_default_dtype as get_default_dtype,
    iinfo as iinfo,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    promote_types as promote_types,
    set_default_dtype as set_default_dtype,
    uint8 as uint8,
)
from rushlight.core.formats import (
    channels_last as channels_last,
    channels_last_3d as channels_last_3d,
    contiguous_format as contiguous_format,
    layout as layout,
    memory_format as memory_format,
    preserve_format as preserve_format,
    strided as strided,
)
from rushlight.core.modes import (
    enable_grad as enable_grad,
    inference_mode as inference_mode,
    is_grad_enabled as is_grad_enabled,
    is_inference_mode_enabled as is_inference_mode_enabled,
    no_grad as no_grad,
    set_grad_enabled as set_grad_enabled,
)
from rushlight.core.random import (
    Generator as Generator,
    default_generator as default_generator,
    get_rng_state as get_rng_state,
    initial_seed as initial_seed,
    manual_seed as manual_seed,
    seed as seed,
    set_rng_state as set_rng_state,
)
from rushlight.core.spec import Size as Size, broadcast_shapes as broadcast_shapes
from rushlight.core.threads import get_num_threads as get_num_threads, set_num_threads as set_num_threads
from rushlight.memory import OutOfMemoryError as OutOfMemoryError
from rushlight.ops.activation import relu as relu, relu_ as relu_, sigmoid as sigmoid, tanh as tanh
from rushlight.ops.arithmetic import (
    add as add,
    addcdiv as addcdiv,
    addcmul as addcmul,
    div as div,
    floor_divide as floor_divide,
    fmod as fmod,
    lerp as lerp,
    mul as mul,
    neg as neg,
    positive as positive,
    pow as pow,
    remainder as remainder,
    rsub as rsub,
    square as square,
    sub as sub,
    true_divide as true_divide,
)
from rushlight.ops.comparison import (
    allclose as allclose,
    bitwise_and as bitwise_and,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_not as bitwise_not,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
    eq as eq,
    equal as equal,
    ge as ge,
    gt as gt,
    isclose as isclose,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    le as le,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    lt as lt,
    ne as ne,
)
from rushlight.ops.convolution import (
    conv1d as conv1d,
    conv2d as conv2d,
    conv_transpose1d as conv_transpose1d,
    conv_transpose2d as conv_transpose2d,
)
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
from rushlight.ops.elementary import (
    abs as abs,
    ceil as ceil,
    cos as cos,
    erf as erf,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    reciprocal as reciprocal,
    round as round,
    rsqrt as rsqrt,
    sign as sign,
    sin as sin,
    sqrt as sqrt,
    tan as tan,
    trunc as trunc,
)
from rushlight.ops.exchange import as_tensor as as_tensor, from_numpy as from_numpy, tensor as tensor
from rushlight.ops.extrema import amax as amax, amin as amin, argmax as argmax, argmin as argmin, max as max, min as min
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
from rushlight.ops.loss import pairwise_distance as pairwise_distance
from rushlight.ops.pooling import (
    adaptive_avg_pool1d as adaptive_avg_pool1d,
    avg_pool1d as avg_pool1d,
    max_pool1d as max_pool1d,
    max_pool2d as max_pool2d,
)
from rushlight.ops.product import (
    addmm as addmm,
    addmv as addmv,
    baddbmm as baddbmm,
    bmm as bmm,
    dot as dot,
    matmul as matmul,
    mm as mm,
    mv as mv,
    outer as outer,
)
from rushlight.ops.promotion import result_type as result_type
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
from rushlight.ops.reduction import (
    all as all,
    any as any,
    cumsum as cumsum,
    logsumexp as logsumexp,
    mean as mean,
    norm as norm,
    prod as prod,
    std as std,
    sum as sum,
    var as var,
)
from rushlight.ops.selection import (
    clamp as clamp,
    clamp_max as clamp_max,
    clamp_min as clamp_min,
    masked_fill as masked_fill,
    maximum as maximum,
    minimum as minimum,
    where as where,
)
from rushlight.ops.softmax import log_softmax as log_softmax, softmax as softmax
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
from rushlight.tensor import Tensor as Tensor
from rushlight.tensor.legacy import (
    BoolTensor as BoolTensor,
    ByteTensor as ByteTensor,
    CharTensor as CharTensor,
    DoubleTensor as DoubleTensor,
    FloatTensor as FloatTensor,
    HalfTensor as HalfTensor,
    IntTensor as IntTensor,
    LongTensor as LongTensor,
    ShortTensor as ShortTensor,
)
from rushlight.tensor.printing import set_printoptions as set_printoptions

__version__ = "0.1.0"

half, float, double = float16, float32, float64
short, int, long = int16, int32, int64
absolute, clip, concat, concatenate, moveaxis, swapaxes = abs, clamp, cat, cat, movedim, transpose
divide, multiply, negative, subtract = div, mul, neg, sub

_INTERNAL = {"backends", "cli", "compat", "core", "ops"}
__all__ = [name for name in dir() if not name.startswith("_") and name not in _INTERNAL]
