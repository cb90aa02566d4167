"""Dropout. Its mask follows from a key, so nothing is saved; masks differ from PyTorch's."""

from __future__ import annotations

import warnings

from rushlight.core.checks import require_floating, tensor_spec
from rushlight.core.dispatch import apply, apply_inplace, consume
from rushlight.core.op import Op, primitive
from rushlight.core.random import philox_key
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.rectifiers import SELU_ALPHA, SELU_SCALE


@primitive
class Dropout(Op):
    node_name = "MulBackward0"
    lists = ("x", "key")  # The key stands for PyTorch's mask.

    def infer(self, x: Spec, key: type, p: type) -> Spec:
        require_floating("dropout", x)
        return x.like()

    def grad_x(self, grad: Tensor, key: int, p: float) -> Tensor:
        return consume(self, grad, key, p)


_DROPOUT = Dropout()


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    check_probability(p)
    if not tensor_spec("dropout", input).numel or not training or not p:
        return input
    key = philox_key(input) if p < 1 else 0
    return apply_inplace(_DROPOUT, input, key, float(p)) if inplace else apply(_DROPOUT, input, key, float(p))


def _kept(name: str, input: Tensor, p: float, training: bool, whole_from: int | None) -> Tensor | None:
    """Ones and zeros, shared along the dimensions from `whole_from` on. None if nothing can be dropped."""
    check_probability(p)
    x = tensor_spec(name, input)
    if not x.numel or not training or not p:
        return None
    require_floating(name, x)
    if whole_from is not None and x.ndim < whole_from:
        raise RuntimeError(f"{name}: needs a batch and channels, but the input has shape {x.shape}")
    drawn = x.shape[:whole_from]
    mask = input.new_zeros(drawn + (1,) * (x.ndim - len(drawn)))
    return mask.bernoulli_(1 - p) if p < 1 else mask


def _drop_channels(name: str, input: Tensor, p: float, training: bool, inplace: bool, batched: bool) -> Tensor:
    kept = _kept(name, input, p, training, 1 + batched)
    if kept is None:
        return input
    factors = kept / (1 - p) if p < 1 else kept
    return input.mul_(factors) if inplace else input * factors


def _warn_unless_rank(name: str, input: Tensor, *ranks: int) -> None:
    if tensor_spec(name, input).ndim not in ranks:
        warnings.warn(
            f"{name}: Received a {input.ndim}-D input, which is deprecated. Use dropout, or the one of dropout1d, "
            "dropout2d and dropout3d that has the input's number of spatial dimensions.",
            stacklevel=3,
        )


def feature_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return _drop_channels("feature_dropout", input, p, train, inplace=False, batched=True)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if tensor_spec("dropout1d", input).ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected a 2D (unbatched) or 3D input, but got shape {input._spec.shape}")
    return _drop_channels("dropout1d", input, p, training, inplace, batched=input.ndim == 3)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    _warn_unless_rank("dropout2d", input, 4)  # A 3D input is a batch of sequences here, as in PyTorch.
    return _drop_channels("dropout2d", input, p, training, inplace, batched=True)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    _warn_unless_rank("dropout3d", input, 4, 5)
    return _drop_channels("dropout3d", input, p, training, inplace, batched=input.ndim == 5)


def _saturate(input: Tensor, kept: Tensor | None, p: float, inplace: bool) -> Tensor:
    """Set what is dropped to SELU's lower limit, and then restore a mean of 0 and a variance of 1."""
    if kept is None:
        return input
    limit = SELU_ALPHA * SELU_SCALE
    scale = ((limit**2 * p + 1) * (1 - p)) ** -0.5 if p < 1 else 0.0
    scaled = input.mul_(kept * scale) if inplace else input * (kept * scale)
    return scaled.add_((kept + (p - 1)) * (limit * scale))


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    return _saturate(input, _kept("alpha_dropout", input, p, training, None), p, inplace)


def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    return _saturate(input, _kept("feature_alpha_dropout", input, p, training, 2), p, inplace)
