"""The adaptive softmax of Grave et al. (2017), for many classes of which few are common."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rushlight.core import devices, dtypes
from rushlight.nn.modules.container import ModuleList, Sequential
from rushlight.nn.modules.linear import Linear
from rushlight.nn.modules.module import Module
from rushlight.ops.joining import cat
from rushlight.tensor import Tensor


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """The head scores the classes below the first cutoff, and each later cluster as a whole.

    A cluster's own classes are scored from a narrower projection, and only for the samples whose target is there.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: devices.device | str | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if len(self.cutoffs) < 2 or any(low >= high or int(high) != high for low, high in pairwise([0, *self.cutoffs])):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: cutoffs must be rising integers from 1 to {n_classes - 1}, not {cutoffs}"
            )
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head, self.tail = Linear(in_features, self.head_size, head_bias, device, dtype), ModuleList()
        for number, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            sizes = in_features, int(in_features // div_value**number), high - low
            self.tail.append(Sequential(*(Linear(*pair, False, device, dtype) for pair in pairwise(sizes))))

    def reset_parameters(self) -> None:
        for module in self.modules():
            if isinstance(module, Linear):
                module.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """The log-probability of each target, and their negated mean."""
        name = self._get_name()
        if target_.ndim > 1 or input_.ndim == 0 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(f"{name}: needs a target for each row of {input_.shape}, but got {target_.shape}")
        input, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        if ((target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(f"{name}: targets must be from 0 to {self.n_classes - 1}, but got {target}")
        in_head, output = target.clone(), input.new_zeros(len(input))
        for number, (low, high) in enumerate(pairwise(self.cutoffs)):
            (rows,) = ((target >= low) & (target < high)).nonzero(as_tuple=True)
            if len(rows):
                in_head[rows] = self.shortlist_size + number
                output[rows] = _log_probabilities(self.tail[number](input[rows]), target[rows] - low)
        output = output + _log_probabilities(self.head(input), in_head)
        return _ASMoutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        shortlist, *clusters = self.head(input).log_softmax(1).split([self.shortlist_size] + [1] * self.n_clusters, 1)
        rest = [cluster + tail(input).log_softmax(1) for cluster, tail in zip(clusters, self.tail, strict=True)]
        return cat([shortlist, *rest], 1)

    def predict(self, input: Tensor) -> Tensor:
        best: Tensor = self.head(input).argmax(1)
        beyond = best >= self.shortlist_size
        if beyond.any():
            best[beyond] = self.log_prob(input[beyond]).argmax(1)
        return best


def _log_probabilities(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.log_softmax(1).gather(1, classes.unsqueeze(1)).squeeze(1)
