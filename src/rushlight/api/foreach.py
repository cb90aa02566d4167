"""The `_foreach_` functions, with which third-party optimizers apply one operation to lists of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight._naming import name_functions
from rushlight.core import dtypes
from rushlight.ops.arithmetic import pow
from rushlight.tensor import Tensor

_OverLists = Callable[..., Sequence[Tensor]]


def _rows(name: str, arguments: Sequence[Any]) -> list[tuple[Any, ...]]:
    """The arguments of each call. Lists go element by element, and anything else goes to every call."""
    lengths = [len(each) for each in arguments if isinstance(each, list | tuple)]
    if not lengths:
        raise TypeError(f"_foreach_{name}: expected a list of tensors")
    if not lengths[0]:
        raise RuntimeError(f"_foreach_{name}: Tensor list must have at least one tensor")
    if len(set(lengths)) > 1:
        raise RuntimeError(f"_foreach_{name}: the lists must have the same number of elements, but have {lengths}")
    columns = (each if isinstance(each, list | tuple) else [each] * lengths[0] for each in arguments)
    return list(zip(*columns, strict=True))


def _over_lists(function: Callable[..., Tensor]) -> _OverLists:
    name = function.__name__

    def foreach(self: Any, *operands: Any, **options: Any) -> Sequence[Tensor]:
        # The last operand has a keyword for each of its overloads.
        named = [options.pop(key) for key in ("other", "scalar", "scalars", "exponent", "weight") if key in options]
        results = tuple(function(*row, **options) for row in _rows(name, (self, *operands, *named)))
        return self if name.endswith("_") else results

    return foreach


def _with_values(method: Callable[..., Tensor]) -> _OverLists:
    """For `addcmul` and `addcdiv`, whose factors may also come as one vector."""

    def foreach(
        self: Sequence[Tensor],
        tensor1: Sequence[Tensor],
        tensor2: Sequence[Tensor],
        value: Any = 1,
        *,
        scalars: Any = None,
    ) -> Sequence[Tensor]:
        values = value if scalars is None else scalars
        rows = _rows(
            method.__name__, (self, tensor1, tensor2, values.tolist() if isinstance(values, Tensor) else values)
        )
        results = tuple(method(*tensors, value=factor) for *tensors, factor in rows)
        return self if method.__name__.endswith("_") else results

    return foreach


def _foreach_norm(self: Sequence[Tensor], ord: float = 2, dtype: dtypes.dtype | None = None) -> tuple[Tensor, ...]:
    return tuple(tensor.norm(ord, dtype=dtype) for (tensor,) in _rows("norm", [self]))


_foreach_abs, _foreach_abs_ = _over_lists(Tensor.abs), _over_lists(Tensor.abs_)
_foreach_acos, _foreach_acos_ = _over_lists(Tensor.acos), _over_lists(Tensor.acos_)
_foreach_asin, _foreach_asin_ = _over_lists(Tensor.asin), _over_lists(Tensor.asin_)
_foreach_atan, _foreach_atan_ = _over_lists(Tensor.atan), _over_lists(Tensor.atan_)
_foreach_ceil, _foreach_ceil_ = _over_lists(Tensor.ceil), _over_lists(Tensor.ceil_)
_foreach_cos, _foreach_cos_ = _over_lists(Tensor.cos), _over_lists(Tensor.cos_)
_foreach_cosh, _foreach_cosh_ = _over_lists(Tensor.cosh), _over_lists(Tensor.cosh_)
_foreach_erf, _foreach_erf_ = _over_lists(Tensor.erf), _over_lists(Tensor.erf_)
_foreach_erfc, _foreach_erfc_ = _over_lists(Tensor.erfc), _over_lists(Tensor.erfc_)
_foreach_exp, _foreach_exp_ = _over_lists(Tensor.exp), _over_lists(Tensor.exp_)
_foreach_expm1, _foreach_expm1_ = _over_lists(Tensor.expm1), _over_lists(Tensor.expm1_)
_foreach_floor, _foreach_floor_ = _over_lists(Tensor.floor), _over_lists(Tensor.floor_)
_foreach_frac, _foreach_frac_ = _over_lists(Tensor.frac), _over_lists(Tensor.frac_)
_foreach_lgamma, _foreach_lgamma_ = _over_lists(Tensor.lgamma), _over_lists(Tensor.lgamma_)
_foreach_log, _foreach_log_ = _over_lists(Tensor.log), _over_lists(Tensor.log_)
_foreach_log10, _foreach_log10_ = _over_lists(Tensor.log10), _over_lists(Tensor.log10_)
_foreach_log1p, _foreach_log1p_ = _over_lists(Tensor.log1p), _over_lists(Tensor.log1p_)
_foreach_log2, _foreach_log2_ = _over_lists(Tensor.log2), _over_lists(Tensor.log2_)
_foreach_neg, _foreach_neg_ = _over_lists(Tensor.neg), _over_lists(Tensor.neg_)
_foreach_reciprocal, _foreach_reciprocal_ = _over_lists(Tensor.reciprocal), _over_lists(Tensor.reciprocal_)
_foreach_round, _foreach_round_ = _over_lists(Tensor.round), _over_lists(Tensor.round_)
_foreach_rsqrt, _foreach_rsqrt_ = _over_lists(Tensor.rsqrt), _over_lists(Tensor.rsqrt_)
_foreach_sigmoid, _foreach_sigmoid_ = _over_lists(Tensor.sigmoid), _over_lists(Tensor.sigmoid_)
_foreach_sign, _foreach_sign_ = _over_lists(Tensor.sign), _over_lists(Tensor.sign_)
_foreach_sin, _foreach_sin_ = _over_lists(Tensor.sin), _over_lists(Tensor.sin_)
_foreach_sinh, _foreach_sinh_ = _over_lists(Tensor.sinh), _over_lists(Tensor.sinh_)
_foreach_sqrt, _foreach_sqrt_ = _over_lists(Tensor.sqrt), _over_lists(Tensor.sqrt_)
_foreach_tan, _foreach_tan_ = _over_lists(Tensor.tan), _over_lists(Tensor.tan_)
_foreach_tanh, _foreach_tanh_ = _over_lists(Tensor.tanh), _over_lists(Tensor.tanh_)
_foreach_trunc, _foreach_trunc_ = _over_lists(Tensor.trunc), _over_lists(Tensor.trunc_)
_foreach_add, _foreach_add_ = _over_lists(Tensor.add), _over_lists(Tensor.add_)
_foreach_sub, _foreach_sub_ = _over_lists(Tensor.sub), _over_lists(Tensor.sub_)
_foreach_mul, _foreach_mul_ = _over_lists(Tensor.mul), _over_lists(Tensor.mul_)
_foreach_div, _foreach_div_ = _over_lists(Tensor.div), _over_lists(Tensor.div_)
_foreach_clamp_min, _foreach_clamp_min_ = _over_lists(Tensor.clamp_min), _over_lists(Tensor.clamp_min_)
_foreach_clamp_max, _foreach_clamp_max_ = _over_lists(Tensor.clamp_max), _over_lists(Tensor.clamp_max_)
_foreach_lerp, _foreach_lerp_ = _over_lists(Tensor.lerp), _over_lists(Tensor.lerp_)
_foreach_maximum, _foreach_maximum_ = _over_lists(Tensor.clamp_min), _over_lists(Tensor.clamp_min_)
_foreach_minimum, _foreach_minimum_ = _over_lists(Tensor.clamp_max), _over_lists(Tensor.clamp_max_)
_foreach_pow, _foreach_pow_ = _over_lists(pow), _over_lists(Tensor.pow_)
_foreach_addcmul, _foreach_addcmul_ = _with_values(Tensor.addcmul), _with_values(Tensor.addcmul_)
_foreach_addcdiv, _foreach_addcdiv_ = _with_values(Tensor.addcdiv), _with_values(Tensor.addcdiv_)
_foreach_clone, _foreach_copy_ = _over_lists(Tensor.clone), _over_lists(Tensor.copy_)
_foreach_max, _foreach_zero_ = _over_lists(Tensor.max), _over_lists(Tensor.zero_)

name_functions(globals())
__all__ = [name for name in dir() if name.startswith("_foreach_")]
