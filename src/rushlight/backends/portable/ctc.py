"""Connectionist temporal classification, by the forward-backward recursion in log space, a sequence at a time."""

from __future__ import annotations

from collections.abc import Iterator

from rushlight.backends.interface import Array, Layout
from rushlight.backends.portable.registry import ArrayModule, kernel


def _sequences(
    xp: ArrayModule, x: Array, targets: Array, input_lengths: Array, target_lengths: Array, blank: int
) -> Iterator[tuple[Array, Array]]:
    """The scores of each sequence, and its states: its labels, with a blank before and after each."""
    needed = target_lengths.sum() if targets.ndim == 1 else target_lengths.max()
    if not 0 <= input_lengths.min() <= input_lengths.max() <= len(x):
        raise RuntimeError(f"ctc_loss: input_lengths must be from 0 to {len(x)}, but got {input_lengths}")
    if target_lengths.min() < 0 or needed > targets.shape[-1] or (targets.ndim == 1 and needed != len(targets)):
        raise RuntimeError(f"ctc_loss: target_lengths {target_lengths} do not fit targets of shape {targets.shape}")
    start = 0
    for sample, (steps, count) in enumerate(zip(input_lengths.tolist(), target_lengths.tolist(), strict=True)):
        states = xp.full(2 * count + 1, blank)
        states[1::2] = targets[start : start + count] if targets.ndim == 1 else targets[sample, :count]
        if not 0 <= states.min() <= states.max() < x.shape[2]:
            raise RuntimeError(f"ctc_loss: targets must be among {x.shape[2]} classes, but got {states[1::2]}")
        start += count
        yield x[:steps, sample], states


def _arrivals(xp: ArrayModule, scores: Array, states: Array) -> Array:
    """The log-probability of coming to each state at each step, before its score. One more step ends the sequence."""
    # A path may skip a blank, unless that would join two equal labels.
    skips = xp.where(states[2:] != states[:-2], 0, -xp.inf)
    arrivals: Array = xp.full((len(scores) + 1, len(states)), -xp.inf)
    arrivals[0, :2] = 0
    for step, emitted in enumerate(scores[:, states]):
        reached, following = arrivals[step] + emitted, arrivals[step + 1]
        following[0] = reached[0]
        xp.logaddexp(reached[1:], reached[:-1], out=following[1:])
        xp.logaddexp(following[2:], reached[:-2] + skips, out=following[2:])
    return arrivals


def _log_likelihood(xp: ArrayModule, arrivals: Array) -> float:
    steps, states = len(arrivals) - 1, arrivals.shape[1]
    return float(arrivals[-1, -1]) if steps or states == 1 else float(-xp.inf)


def _temporaries(*operands: Layout, **_: object) -> int:
    x, targets = operands[-4:-2]
    return 8 * (x.shape[0] + 4) * (5 * (2 * targets.shape[-1] + 1) + 2 * x.shape[2])


@kernel(temporaries=_temporaries)
def ctc_loss(
    xp: ArrayModule, x: Array, targets: Array, input_lengths: Array, target_lengths: Array, *, blank: int, out: Array
) -> None:
    for sample, (scores, states) in enumerate(_sequences(xp, x, targets, input_lengths, target_lengths, blank)):
        out[sample] = -_log_likelihood(xp, _arrivals(xp, scores, states))


@kernel(temporaries=_temporaries)
def ctc_loss_backward(
    xp: ArrayModule,
    grad: Array,
    x: Array,
    targets: Array,
    input_lengths: Array,
    target_lengths: Array,
    *,
    blank: int,
    out: Array,
) -> None:
    out[...] = 0
    for sample, (scores, states) in enumerate(_sequences(xp, x, targets, input_lengths, target_lengths, blank)):
        if not grad[sample]:
            continue  # Under `zero_infinity`, an impossible target must give zeros and not NaN.
        before, after = _arrivals(xp, scores, states), _arrivals(xp, scores[::-1], states[::-1])
        visits = xp.exp(before[:-1] + scores[:, states] + after[:-1][::-1, ::-1] - _log_likelihood(xp, before))
        # As in PyTorch, this is the gradient for the logits, which a log-softmax passes on unchanged.
        slopes = xp.exp(scores.astype(visits.dtype))
        xp.subtract.at(slopes.T, states, visits.T)
        slopes *= grad[sample]
        out[: len(scores), sample] = slopes
