"""Set chosen elements of a parameter to zero with a mask. `{name}` becomes `{name}_orig * {name}_mask`."""

from __future__ import annotations

import abc
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar

from rushlight.core.modes import no_grad
from rushlight.nn.modules.module import Module
from rushlight.nn.utils.convert_parameters import parameters_to_vector
from rushlight.nn.utils.recomputed import Recomputed
from rushlight.ops.creation import ones_like
from rushlight.tensor import Tensor

Layer = TypeVar("Layer", bound=Module)


class BasePruningMethod(Recomputed, abc.ABC):
    """A subclass defines `compute_mask`, and `PRUNING_TYPE`: "unstructured", "structured" (along `dim`) or "global"."""

    PRUNING_TYPE: str
    dim: int
    _tensor_name: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._tensor_name

    @abc.abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask`, with zeros where the scores `t` call for pruning."""

    def apply_mask(self, module: Module) -> Tensor:
        original: Tensor = getattr(module, f"{self.name}_orig")
        mask: Tensor = getattr(module, f"{self.name}_mask")
        return mask.to(original.dtype) * original

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.apply_mask(module))

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> Self:
        """Prune `module.<name>`, or what is left of it."""
        method, tensor = cls(*args, **kwargs), getattr(module, name)
        method._tensor_name = name
        scores = _scores(tensor, importance_scores)
        if BasePruningMethod._find(module, name) is None:
            with no_grad():
                mask = method.compute_mask(scores, ones_like(tensor))
            module.register_parameter(f"{name}_orig", method._take_parameter(module))
        else:
            mask = method._prune_further(scores, getattr(module, f"{name}_mask"))
            BasePruningMethod._unhook(module, name)
        module.register_buffer(f"{name}_mask", mask)
        method(module, None)
        module.register_forward_pre_hook(method)
        return method

    @no_grad()
    def _prune_further(self, scores: Tensor, mask: Tensor) -> Tensor:
        """The method sees only the elements, or the slices, that are left."""
        left: Any = ...
        if self.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif self.PRUNING_TYPE == "structured":
            left = (*[slice(None)] * (self.dim % mask.ndim), _slices(mask, self.dim).sum(1) != 0)
        mask = mask.to(scores.dtype, copy=True)
        mask[left] = self.compute_mask(scores[left], mask[left])
        return mask

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """A pruned copy of `t`."""
        return t * self.compute_mask(
            _scores(t, importance_scores), ones_like(t) if default_mask is None else default_mask
        )

    def remove(self, module: Module) -> None:
        original = getattr(module, f"{self.name}_orig")
        original.data = self.apply_mask(module).detach()
        self._replace(module, original, "orig", "mask")


class Identity(BasePruningMethod):
    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class CustomFromMask(BasePruningMethod):
    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * _scores(default_mask, self.mask).to(default_mask.dtype)


class _ByAmount(BasePruningMethod):
    """`amount` is a count if it is an integer, and a share if it is a float."""

    PRUNING_TYPE = "unstructured"
    amount: float

    def __init__(self, amount: float) -> None:
        if not isinstance(amount, numbers.Real):
            raise TypeError(f"prune: amount must be an int or a float, not {type(amount).__name__}")
        if amount < 0 or (amount > 1 and not isinstance(amount, numbers.Integral)):
            raise ValueError(f"prune: amount={amount} should be a float in [0, 1] or a non-negative integer")
        self.amount = amount

    def _keep(self, scores: Tensor, largest_go: bool = False) -> Tensor:
        """A mask over `scores` with a zero for each of the lowest."""
        count = int(self.amount) if isinstance(self.amount, numbers.Integral) else round(self.amount * scores.numel())
        if count > scores.numel():
            raise ValueError(f"prune: amount={count} is more than the {scores.numel()} that there are to prune")
        mask = scores.new_ones(scores.numel())
        mask[scores.flatten().topk(count, largest=largest_go).indices] = 0
        return mask.view(scores.shape)


class L1Unstructured(_ByAmount):
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * self._keep(t.abs())


class RandomUnstructured(_ByAmount):
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * self._keep(t.new_empty(t.shape).uniform_(), largest_go=True)


class _Structured(_ByAmount):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def _score(self, slices: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if t.ndim < 2:
            raise ValueError(f"Structured pruning needs a tensor of several dimensions, not shape {tuple(t.shape)}")
        keep = self._keep(self._score(_slices(t, self.dim)))
        return default_mask * keep.view(-1, *[1] * (t.ndim - 1 - self.dim % t.ndim))


class RandomStructured(_Structured):
    def _score(self, slices: Tensor) -> Tensor:
        return slices.new_empty(len(slices)).uniform_()


class LnStructured(_Structured):
    def __init__(self, amount: float, n: float, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def _score(self, slices: Tensor) -> Tensor:
        return slices.norm(self.n, 1)


def identity(module: Layer, name: str) -> Layer:
    Identity.apply(module, name)
    return module


def custom_from_mask(module: Layer, name: str, mask: Tensor) -> Layer:
    CustomFromMask.apply(module, name, mask)
    return module


def random_unstructured(module: Layer, name: str, amount: float) -> Layer:
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: Layer, name: str, amount: float, importance_scores: Tensor | None = None) -> Layer:
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: Layer, name: str, amount: float, dim: int) -> Layer:
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: Layer, name: str, amount: float, n: float, dim: int, importance_scores: Tensor | None = None
) -> Layer:
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune several `(module, name)` as if they were one tensor."""
    method, places = pruning_method(**kwargs), list(parameters)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f'global_unstructured: the method must be "unstructured", but is "{method.PRUNING_TYPE}"')
    scores = [_scores(getattr(*place), (importance_scores or {}).get(place)) for place in places]
    masks = [getattr(module, f"{name}_mask", ones_like(getattr(module, name))) for module, name in places]
    mask = method._prune_further(parameters_to_vector(scores), parameters_to_vector(masks))
    for place, like, part in zip(places, scores, mask.split([each.numel() for each in scores]), strict=True):
        custom_from_mask(*place, part.view_as(like))


def remove(module: Layer, name: str) -> Layer:
    """Make the pruning permanent, and drop the mask."""
    BasePruningMethod._unhook(module, name).remove(module)
    return module


def is_pruned(module: Module) -> bool:
    return any(
        isinstance(hook, BasePruningMethod) for each in module.modules() for hook in each._forward_pre_hooks.values()
    )


def _scores(tensor: Tensor, given: Tensor | None) -> Tensor:
    if given is not None and given.shape != tensor.shape:
        raise AssertionError(f"prune: scores or a mask need the shape {tuple(tensor.shape)}, not {tuple(given.shape)}")
    return tensor if given is None else given


def _slices(tensor: Tensor, dim: int) -> Tensor:
    return tensor.movedim(dim, 0).flatten(1)
