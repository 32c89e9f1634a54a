"""Did sharing help? Measures on learning curves, paired by seed. Curves are [seeds, points]."""

import math
from typing import NamedTuple

import numpy as np

from rlsandbox.reports.statistics import ALPHA, Interval, holm, p_value_of_mean, t_interval


class Speedup(NamedTuple):
    """A run that never reaches the threshold counts as reaching it at the end, which makes the figure a bound."""

    ratio: Interval
    censored_arm: int
    censored_baseline: int

    @property
    def bound(self) -> str:
        if self.censored_arm and self.censored_baseline:
            return "none"
        return "upper" if self.censored_arm else "lower" if self.censored_baseline else "exact"


class Gain(NamedTuple):
    """An arm against its baseline. All but the speedup are differences in score."""

    speedup: Speedup
    area: Interval
    jumpstart: Interval
    final: Interval
    verdict: str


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


def area(positions: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """The mean score over the budget, for each curve along the last axis."""
    if len(positions) == 1:
        return curves[..., 0]
    return np.asarray(np.trapezoid(curves, positions) / (positions[-1] - positions[0]))


def gain(positions: np.ndarray, arm: np.ndarray, baseline: np.ndarray, threshold: float) -> Gain:
    """The verdict rests on one test: of the speedup where every run reached the threshold, or else of the area."""
    needed, baseline_needed = (samples_to_threshold(positions, curves, threshold) for curves in (arm, baseline))
    log_ratios = np.log(np.minimum(baseline_needed, positions[-1]) / np.minimum(needed, positions[-1]))
    ratio = Interval(*np.exp(t_interval(log_ratios)[:3]).tolist())
    speedup = Speedup(ratio, int(np.isinf(needed).sum()), int(np.isinf(baseline_needed).sum()))
    if speedup.bound == "none":
        speedup = speedup._replace(ratio=Interval(math.nan, math.nan, math.nan))
    ahead = arm - baseline
    areas = area(positions, ahead)
    tested = log_ratios if speedup.bound == "exact" and log_ratios.any() else areas
    verdict = verdict_of(float(tested.mean()), p_value_of_mean(tested))
    return Gain(speedup, t_interval(areas), t_interval(ahead[:, 0]), t_interval(ahead[:, -1]), verdict)


def task_gains(positions: np.ndarray, arm: np.ndarray, baseline: np.ndarray) -> list[tuple[Interval, float, str]]:
    """From [tasks, seeds, points]: each task's gain in area, its Holm-corrected p-value, and its verdict."""
    areas = area(positions, arm - baseline)
    corrected = holm([p_value_of_mean(task) for task in areas])
    return [(t_interval(task), p, verdict_of(task.mean(), p)) for task, p in zip(areas, corrected, strict=True)]


def verdict_of(effect: float, p_value: float) -> str:
    if p_value < ALPHA:
        return "helped" if effect > 0 else "hurt"
    return "not distinguishable"
