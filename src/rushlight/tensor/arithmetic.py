"""`Tensor`'s pointwise and reducing methods."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.ops import (
    activation,
    arithmetic,
    comparison,
    distances,
    elementary,
    extrema,
    floats,
    moments,
    reduction,
    scans,
    selection,
    special,
    trigonometry,
)
from rushlight.ops.destination import in_place, written_back
from rushlight.ops.promotion import Operand


class ArithmeticMethods:
    __slots__ = ()

    add = arithmetic.add
    add_ = in_place(arithmetic.add)
    sub = subtract = arithmetic.sub
    sub_ = subtract_ = in_place(arithmetic.sub)
    mul = multiply = arithmetic.mul
    mul_ = multiply_ = in_place(arithmetic.mul)
    div = divide = arithmetic.div
    div_ = divide_ = in_place(arithmetic.div)
    true_divide = arithmetic.true_divide
    true_divide_ = in_place(arithmetic.true_divide)
    floor_divide = arithmetic.floor_divide
    floor_divide_ = in_place(arithmetic.floor_divide)
    remainder = arithmetic.remainder
    remainder_ = in_place(arithmetic.remainder)
    fmod = arithmetic.fmod
    fmod_ = in_place(arithmetic.fmod)
    pow = arithmetic.pow
    pow_ = in_place(arithmetic.pow)
    square = arithmetic.square
    square_ = in_place(arithmetic.square)
    neg = negative = arithmetic.neg
    neg_ = negative_ = in_place(arithmetic.neg)
    lerp = arithmetic.lerp
    lerp_ = in_place(arithmetic.lerp)
    addcmul = arithmetic.addcmul
    addcmul_ = in_place(arithmetic.addcmul)
    addcdiv = arithmetic.addcdiv
    addcdiv_ = in_place(arithmetic.addcdiv)
    gcd = arithmetic.gcd
    gcd_ = in_place(arithmetic.gcd)
    lcm = arithmetic.lcm
    lcm_ = in_place(arithmetic.lcm)
    float_power = arithmetic.float_power
    float_power_ = arithmetic.float_power_
    positive = arithmetic.positive

    abs = absolute = elementary.abs
    abs_ = absolute_ = in_place(elementary.abs)
    sign = elementary.sign
    sign_ = in_place(elementary.sign)
    reciprocal = elementary.reciprocal
    reciprocal_ = in_place(elementary.reciprocal)
    sqrt = elementary.sqrt
    sqrt_ = in_place(elementary.sqrt)
    rsqrt = elementary.rsqrt
    rsqrt_ = in_place(elementary.rsqrt)
    exp = elementary.exp
    exp_ = in_place(elementary.exp)
    expm1 = elementary.expm1
    expm1_ = in_place(elementary.expm1)
    log = elementary.log
    log_ = in_place(elementary.log)
    log1p = elementary.log1p
    log1p_ = in_place(elementary.log1p)
    log2 = elementary.log2
    log2_ = in_place(elementary.log2)
    log10 = elementary.log10
    log10_ = in_place(elementary.log10)
    exp2 = elementary.exp2
    exp2_ = in_place(elementary.exp2)
    sgn = elementary.sgn
    sgn_ = in_place(elementary.sgn)
    heaviside = elementary.heaviside
    heaviside_ = in_place(elementary.heaviside)
    frac = elementary.frac
    frac_ = in_place(elementary.frac)
    logaddexp = elementary.logaddexp
    logaddexp2 = elementary.logaddexp2
    erf = elementary.erf
    erf_ = in_place(elementary.erf)
    floor = elementary.floor
    floor_ = in_place(elementary.floor)
    ceil = elementary.ceil
    ceil_ = in_place(elementary.ceil)
    round = elementary.round
    round_ = in_place(elementary.round)
    trunc = fix = elementary.trunc
    trunc_ = fix_ = in_place(elementary.trunc)

    sin = trigonometry.sin
    sin_ = in_place(trigonometry.sin)
    cos = trigonometry.cos
    cos_ = in_place(trigonometry.cos)
    tan = trigonometry.tan
    tan_ = in_place(trigonometry.tan)
    asin = arcsin = trigonometry.asin
    asin_ = arcsin_ = in_place(trigonometry.asin)
    acos = arccos = trigonometry.acos
    acos_ = arccos_ = in_place(trigonometry.acos)
    atan = arctan = trigonometry.atan
    atan_ = arctan_ = in_place(trigonometry.atan)
    atan2 = arctan2 = trigonometry.atan2
    atan2_ = arctan2_ = in_place(trigonometry.atan2)
    sinh = trigonometry.sinh
    sinh_ = in_place(trigonometry.sinh)
    cosh = trigonometry.cosh
    cosh_ = in_place(trigonometry.cosh)
    asinh = arcsinh = trigonometry.asinh
    asinh_ = arcsinh_ = in_place(trigonometry.asinh)
    acosh = arccosh = trigonometry.acosh
    acosh_ = arccosh_ = in_place(trigonometry.acosh)
    atanh = arctanh = trigonometry.atanh
    atanh_ = arctanh_ = in_place(trigonometry.atanh)
    hypot = trigonometry.hypot
    hypot_ = in_place(trigonometry.hypot)
    deg2rad = trigonometry.deg2rad
    deg2rad_ = in_place(trigonometry.deg2rad)
    rad2deg = trigonometry.rad2deg
    rad2deg_ = in_place(trigonometry.rad2deg)

    erfc = special.erfc
    erfc_ = in_place(special.erfc)
    erfinv = special.erfinv
    erfinv_ = in_place(special.erfinv)
    lgamma = special.lgamma
    lgamma_ = in_place(special.lgamma)
    digamma = special.digamma
    digamma_ = in_place(special.digamma)
    i0 = special.i0
    i0_ = in_place(special.i0)
    igamma = special.igamma
    igamma_ = in_place(special.igamma)
    igammac = special.igammac
    igammac_ = in_place(special.igammac)
    sinc = special.sinc
    sinc_ = in_place(special.sinc)
    logit = special.logit
    logit_ = in_place(special.logit)
    xlogy = special.xlogy
    xlogy_ = in_place(special.xlogy)
    mvlgamma = special.mvlgamma
    mvlgamma_ = written_back(special.mvlgamma)

    def polygamma(self: Any, n: int) -> Tensor:
        return special.polygamma(n, self)

    polygamma_ = written_back(polygamma)

    copysign = floats.copysign
    copysign_ = in_place(floats.copysign)
    nextafter = floats.nextafter
    nextafter_ = in_place(floats.nextafter)
    nan_to_num = floats.nan_to_num
    nan_to_num_ = in_place(floats.nan_to_num)
    ldexp = floats.ldexp
    ldexp_ = in_place(floats.ldexp)
    frexp = floats.frexp
    signbit = floats.signbit
    isposinf = floats.isposinf
    isneginf = floats.isneginf
    isreal = floats.isreal

    tanh = activation.tanh
    tanh_ = in_place(activation.tanh)
    sigmoid = activation.sigmoid
    sigmoid_ = in_place(activation.sigmoid)
    relu = activation.relu
    relu_ = activation.relu_

    masked_fill = selection.masked_fill
    masked_fill_ = in_place(selection.masked_fill)
    clamp = clip = selection.clamp
    clamp_ = clip_ = in_place(selection.clamp)
    clamp_min = selection.clamp_min
    clamp_min_ = in_place(selection.clamp_min)
    clamp_max = selection.clamp_max
    clamp_max_ = in_place(selection.clamp_max)
    maximum = selection.maximum
    minimum = selection.minimum
    fmax = selection.fmax
    fmin = selection.fmin

    def where(self: Any, condition: Tensor, other: Operand) -> Tensor:
        return selection.where(condition, self, other)

    eq = comparison.eq
    eq_ = in_place(comparison.eq)
    ne = not_equal = comparison.ne
    ne_ = not_equal_ = in_place(comparison.ne)
    lt = less = comparison.lt
    lt_ = less_ = in_place(comparison.lt)
    le = less_equal = comparison.le
    le_ = less_equal_ = in_place(comparison.le)
    gt = greater = comparison.gt
    gt_ = greater_ = in_place(comparison.gt)
    ge = greater_equal = comparison.ge
    ge_ = greater_equal_ = in_place(comparison.ge)
    logical_and = comparison.logical_and
    logical_and_ = in_place(comparison.logical_and)
    logical_or = comparison.logical_or
    logical_or_ = in_place(comparison.logical_or)
    logical_xor = comparison.logical_xor
    logical_xor_ = in_place(comparison.logical_xor)
    logical_not = comparison.logical_not
    logical_not_ = in_place(comparison.logical_not)
    bitwise_and = comparison.bitwise_and
    bitwise_and_ = in_place(comparison.bitwise_and)
    bitwise_or = comparison.bitwise_or
    bitwise_or_ = in_place(comparison.bitwise_or)
    bitwise_xor = comparison.bitwise_xor
    bitwise_xor_ = in_place(comparison.bitwise_xor)
    bitwise_not = comparison.bitwise_not
    bitwise_not_ = in_place(comparison.bitwise_not)
    bitwise_left_shift = comparison.bitwise_left_shift
    bitwise_left_shift_ = in_place(comparison.bitwise_left_shift)
    bitwise_right_shift = comparison.bitwise_right_shift
    bitwise_right_shift_ = in_place(comparison.bitwise_right_shift)
    isnan = comparison.isnan
    isinf = comparison.isinf
    isfinite = comparison.isfinite
    isclose = comparison.isclose
    allclose = comparison.allclose
    equal = comparison.equal

    sum = reduction.sum
    mean = reduction.mean
    prod = reduction.prod
    count_nonzero = reduction.count_nonzero
    var = reduction.var
    std = reduction.std
    norm = reduction.norm
    logsumexp = reduction.logsumexp
    any = reduction.any
    all = reduction.all

    nansum = moments.nansum
    nanmean = moments.nanmean
    dist = distances.dist
    cov = moments.cov
    corrcoef = moments.corrcoef
    renorm = moments.renorm
    renorm_ = written_back(moments.renorm)

    cumsum = scans.cumsum
    cumsum_ = written_back(scans.cumsum)
    cumprod = scans.cumprod
    cumprod_ = written_back(scans.cumprod)
    logcumsumexp = scans.logcumsumexp
    cummax = scans.cummax
    cummin = scans.cummin
    diff = scans.diff

    aminmax = extrema.aminmax
    amax = extrema.amax
    amin = extrema.amin
    argmax = extrema.argmax
    argmin = extrema.argmin
    max = extrema.max
    min = extrema.min
