"""A line search for the strong Wolfe conditions (Nocedal and Wright, 2006, section 3.5)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from rushlight.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9
_MARGIN = 0.1  # The share of a bracket, at each end, in which a trial makes too little progress.


class Trial(NamedTuple):
    step: float
    loss: float
    grad: Tensor
    slope: float  # Of the loss along the line.


def strong_wolfe(
    evaluate: Callable[[float], Trial], origin: Trial, step: float, resolution: float, max_trials: int
) -> Trial:
    """Try `step`, and then at most `max_trials` others. Steps closer than `resolution` are not told apart."""

    def is_too_high(trial: Trial) -> bool:
        return trial.loss > origin.loss + _DECREASE * trial.step * origin.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * origin.slope

    # Go further until a minimum lies between two trials.
    previous, trial = origin, evaluate(step)
    for used in range(max_trials):
        if is_too_high(trial) or (used > 1 and trial.loss >= previous.loss):
            break
        if is_flat(trial):
            return trial
        if trial.slope >= 0:
            break
        nearest = trial.step + 0.01 * (trial.step - previous.step)
        previous, trial = trial, evaluate(_cubic_minimum(previous, trial, nearest, 10 * trial.step))
    else:
        return origin if origin.loss <= trial.loss else trial

    # Narrow that bracket.
    best, other = (previous, trial) if previous.loss <= trial.loss else (trial, previous)
    stalled = False
    for _ in range(used, max_trials):
        left, right = sorted((best.step, other.step))
        if right - left < resolution:
            break
        step, margin = _cubic_minimum(best, other, left, right), _MARGIN * (right - left)
        near_an_end = min(step - left, right - step) < margin
        if near_an_end and (stalled or not left < step < right):
            step, near_an_end = right - margin if right - step < step - left else left + margin, False
        stalled, trial = near_an_end, evaluate(step)
        if is_too_high(trial) or trial.loss >= best.loss:
            best, other = (best, trial) if best.loss <= trial.loss else (trial, best)
        elif is_flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.step - best.step) >= 0 else other
    return best


def _cubic_minimum(a: Trial, b: Trial, least: float, most: float) -> float:
    """Where, within the bounds, the cubic through both trials is lowest; or the middle, if it has no minimum."""
    if a.step > b.step:
        a, b = b, a
    try:
        mean = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        root = math.sqrt(mean * mean - a.slope * b.slope)
        step = b.step - (b.step - a.step) * (b.slope + root - mean) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        step = math.nan
    return (least + most) / 2 if math.isnan(step) else min(max(step, least), most)
