"""Measures on learning curves, paired by seed. Curves are [seeds, points]."""

import math
from typing import NamedTuple

import numpy as np

from rlsandbox.reports.statistics import ALPHA, Interval, holm, p_value_of_mean, t_interval

NOTHING = Interval(math.nan, math.nan, math.nan)
_OTHER_THRESHOLDS = 5


class Speedup(NamedTuple):
    ratio: Interval = NOTHING
    bound: str = "none"
    """A run that starts above the threshold counts as reaching it there, and one that never does as at the end.

    That makes the ratio an "upper" or a "lower" bound, or with both "none" at all. Otherwise it is "exact".
    """
    censored_arm: int = 0
    censored_baseline: int = 0
    """The runs that never reached the threshold."""
    least: float = math.nan
    most: float = math.nan
    """The range of the ratio over other thresholds, which both mean curves cross."""


def samples_to_threshold(positions: np.ndarray, curves: np.ndarray, threshold: float) -> np.ndarray:
    """Where each curve first reaches the threshold, between evaluations by a straight line; inf for never.

    It is at least the first position above 0, since nothing is known about fewer samples than that.
    """
    found = np.full(len(curves), np.inf)
    for seed, curve in enumerate(curves):
        if (reached := curve >= threshold).any():
            first = int(reached.argmax())
            span = slice(max(first - 1, 0), first + 1)
            found[seed] = np.interp(threshold, curve[span], positions[span])
    return found.clip(min=float(positions[positions > 0][0]))


def area(positions: np.ndarray, curves: np.ndarray, *, log_axis: bool = False) -> np.ndarray:
    """The mean score over the budget, for each curve along the last axis."""
    if len(positions) == 1:
        return curves[..., 0]
    axis = np.log(positions) if log_axis else positions
    return np.asarray(np.trapezoid(curves, axis) / (axis[-1] - axis[0]))


def speedup(positions: np.ndarray, arm: np.ndarray, baseline: np.ndarray, threshold: float) -> Speedup:
    """The geometric mean of the baseline's samples to the threshold over the arm's."""

    def log_ratios(level: float) -> np.ndarray:
        ours, theirs = (
            samples_to_threshold(positions, each, level).clip(max=positions[-1]) for each in (arm, baseline)
        )
        return np.asarray(np.log(theirs / ours))

    late = [int((curves.max(axis=1) < threshold).sum()) for curves in (arm, baseline)]
    early = [bool((curves[:, 0] >= threshold).any()) for curves in (arm, baseline)]
    too_high, too_low = late[0] or early[1], late[1] or early[0]
    bound = ("none" if too_low else "upper") if too_high else "lower" if too_low else "exact"
    bound = bound if len(positions) > 1 else "none"
    ratio = NOTHING if bound == "none" else Interval(*np.exp(t_interval(log_ratios(threshold))[:3]).tolist())
    means = np.array([arm.mean(axis=0), baseline.mean(axis=0)])
    start, peak = means[:, 0].max(), means.max(axis=1).min()
    levels = np.linspace(start, peak, _OTHER_THRESHOLDS + 2)[1:-1]
    others = [math.exp(log_ratios(level).mean()) for level in levels if start < peak] or [math.nan]
    return Speedup(ratio, bound, late[0], late[1], min(others), max(others))


def judged(gains: list[np.ndarray]) -> list[tuple[float, str]]:
    """For each gain over seeds: its p-value, Holm-corrected over all of them, and the verdict."""
    corrected = holm([p_value_of_mean(each) for each in gains]).tolist()
    return [
        (p_value, ("helped" if each.mean() > 0 else "hurt") if p_value < ALPHA else "not distinguishable")
        for each, p_value in zip(gains, corrected, strict=True)
    ]
