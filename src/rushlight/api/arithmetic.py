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
from rushlight.ops.destination import in_place as _in_place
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
    dist as dist,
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

abs_ = _in_place(abs)
acos_ = _in_place(acos)
acosh_ = _in_place(acosh)
asin_ = _in_place(asin)
asinh_ = _in_place(asinh)
atan_ = _in_place(atan)
atanh_ = _in_place(atanh)
ceil_ = _in_place(ceil)
clamp_ = _in_place(clamp)
clamp_max_ = _in_place(clamp_max)
clamp_min_ = _in_place(clamp_min)
cos_ = _in_place(cos)
cosh_ = _in_place(cosh)
deg2rad_ = _in_place(deg2rad)
erf_ = _in_place(erf)
erfc_ = _in_place(erfc)
exp_ = _in_place(exp)
exp2_ = _in_place(exp2)
expm1_ = _in_place(expm1)
floor_ = _in_place(floor)
frac_ = _in_place(frac)
gcd_ = _in_place(gcd)
i0_ = _in_place(i0)
lcm_ = _in_place(lcm)
ldexp_ = _in_place(ldexp)
log_ = _in_place(log)
log10_ = _in_place(log10)
log1p_ = _in_place(log1p)
log2_ = _in_place(log2)
logit_ = _in_place(logit)
nan_to_num_ = _in_place(nan_to_num)
neg_ = _in_place(neg)
rad2deg_ = _in_place(rad2deg)
reciprocal_ = _in_place(reciprocal)
round_ = _in_place(round)
rsqrt_ = _in_place(rsqrt)
sigmoid_ = _in_place(sigmoid)
sin_ = _in_place(sin)
sinc_ = _in_place(sinc)
sinh_ = _in_place(sinh)
sqrt_ = _in_place(sqrt)
square_ = _in_place(square)
tan_ = _in_place(tan)
tanh_ = _in_place(tanh)
trunc_ = _in_place(trunc)
xlogy_ = _in_place(xlogy)

absolute, clip, divide, fix, multiply, negative, subtract, trapz = abs, clamp, div, trunc, mul, neg, sub, trapezoid
greater, greater_equal, less, less_equal, not_equal = gt, ge, lt, le, ne
arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh = acos, acosh, asin, asinh, atan, atan2, atanh
arccos_, arccosh_, arcsin_, arcsinh_, arctan_, arctanh_ = acos_, acosh_, asin_, asinh_, atan_, atanh_
clip_, fix_, negative_ = clamp_, trunc_, neg_
