"""Pointwise operations and reductions."""

from rushlight.ops.activation import relu as relu, relu_ as relu_, sigmoid as sigmoid, tanh as tanh
from rushlight.ops.arithmetic import (
    add as add,
    addcdiv as addcdiv,
    addcmul as addcmul,
    div as div,
    float_power as float_power,
    floor_divide as floor_divide,
    fmod as fmod,
    gcd as gcd,
    lcm as lcm,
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
    isin as isin,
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
from rushlight.ops.distances import dist as dist
from rushlight.ops.elementary import (
    abs as abs,
    ceil as ceil,
    erf as erf,
    exp as exp,
    exp2 as exp2,
    expm1 as expm1,
    floor as floor,
    frac as frac,
    heaviside as heaviside,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    logaddexp2 as logaddexp2,
    reciprocal as reciprocal,
    round as round,
    rsqrt as rsqrt,
    sgn as sgn,
    sign as sign,
    sqrt as sqrt,
    trunc as trunc,
)
from rushlight.ops.extrema import (
    amax as amax,
    amin as amin,
    aminmax as aminmax,
    argmax as argmax,
    argmin as argmin,
    max as max,
    min as min,
)
from rushlight.ops.floats import (
    copysign as copysign,
    frexp as frexp,
    isneginf as isneginf,
    isposinf as isposinf,
    isreal as isreal,
    ldexp as ldexp,
    nan_to_num as nan_to_num,
    nextafter as nextafter,
    signbit as signbit,
)
from rushlight.ops.moments import (
    corrcoef as corrcoef,
    cov as cov,
    nanmean as nanmean,
    nansum as nansum,
    renorm as renorm,
    std_mean as std_mean,
    var_mean as var_mean,
)
from rushlight.ops.promotion import result_type as result_type
from rushlight.ops.reduction import (
    all as all,
    any as any,
    count_nonzero as count_nonzero,
    logsumexp as logsumexp,
    mean as mean,
    norm as norm,
    prod as prod,
    std as std,
    sum as sum,
    var as var,
)
from rushlight.ops.scans import (
    cummax as cummax,
    cummin as cummin,
    cumprod as cumprod,
    cumsum as cumsum,
    cumulative_trapezoid as cumulative_trapezoid,
    diff as diff,
    logcumsumexp as logcumsumexp,
    trapezoid as trapezoid,
)
from rushlight.ops.selection import (
    clamp as clamp,
    clamp_max as clamp_max,
    clamp_min as clamp_min,
    fmax as fmax,
    fmin as fmin,
    masked_fill as masked_fill,
    maximum as maximum,
    minimum as minimum,
    where as where,
)
from rushlight.ops.special import (
    digamma as digamma,
    erfc as erfc,
    erfinv as erfinv,
    i0 as i0,
    igamma as igamma,
    igammac as igammac,
    lgamma as lgamma,
    logit as logit,
    mvlgamma as mvlgamma,
    polygamma as polygamma,
    sinc as sinc,
    xlogy as xlogy,
)
from rushlight.ops.trigonometry import (
    acos as acos,
    acosh as acosh,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    cos as cos,
    cosh as cosh,
    deg2rad as deg2rad,
    hypot as hypot,
    rad2deg as rad2deg,
    sin as sin,
    sinh as sinh,
    tan as tan,
)
from rushlight.tensor import Tensor as _Tensor

abs_ = _Tensor.abs_
acos_ = _Tensor.acos_
acosh_ = _Tensor.acosh_
asin_ = _Tensor.asin_
asinh_ = _Tensor.asinh_
atan_ = _Tensor.atan_
atanh_ = _Tensor.atanh_
ceil_ = _Tensor.ceil_
clamp_ = _Tensor.clamp_
clamp_max_ = _Tensor.clamp_max_
clamp_min_ = _Tensor.clamp_min_
cos_ = _Tensor.cos_
cosh_ = _Tensor.cosh_
deg2rad_ = _Tensor.deg2rad_
erf_ = _Tensor.erf_
erfc_ = _Tensor.erfc_
exp_ = _Tensor.exp_
exp2_ = _Tensor.exp2_
expm1_ = _Tensor.expm1_
floor_ = _Tensor.floor_
frac_ = _Tensor.frac_
gcd_ = _Tensor.gcd_
i0_ = _Tensor.i0_
lcm_ = _Tensor.lcm_
ldexp_ = _Tensor.ldexp_
log_ = _Tensor.log_
log10_ = _Tensor.log10_
log1p_ = _Tensor.log1p_
log2_ = _Tensor.log2_
logit_ = _Tensor.logit_
nan_to_num_ = _Tensor.nan_to_num_
neg_ = _Tensor.neg_
rad2deg_ = _Tensor.rad2deg_
reciprocal_ = _Tensor.reciprocal_
round_ = _Tensor.round_
rsqrt_ = _Tensor.rsqrt_
sigmoid_ = _Tensor.sigmoid_
sin_ = _Tensor.sin_
sinc_ = _Tensor.sinc_
sinh_ = _Tensor.sinh_
sqrt_ = _Tensor.sqrt_
square_ = _Tensor.square_
tan_ = _Tensor.tan_
tanh_ = _Tensor.tanh_
trunc_ = _Tensor.trunc_
xlogy_ = _Tensor.xlogy_

absolute, clip, divide, fix, multiply, negative, subtract, trapz = abs, clamp, div, trunc, mul, neg, sub, trapezoid
greater, greater_equal, less, less_equal, not_equal = gt, ge, lt, le, ne
arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh = acos, acosh, asin, asinh, atan, atan2, atanh
arccos_, arccosh_, arcsin_, arcsinh_, arctan_, arctanh_ = acos_, acosh_, asin_, asinh_, atan_, atanh_
clip_, fix_, negative_ = clamp_, trunc_, neg_
