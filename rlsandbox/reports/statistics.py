"""Intervals and tests over seeds. A seed is one observation, however many episodes stand behind it."""

import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # its stats take half a second to import, which a worker is spared
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

LEVEL = 0.95
ALPHA = 0.05
_RESAMPLES = 2_000
_ROUGH_BELOW = 10
"""With fewer seeds a bootstrap is too narrow: at 5, a 95% percentile interval covers about 83%."""

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)
NO_INTERVAL: Bounds = (math.nan, math.nan)
"""In place of bounds, for seeds that are no independent observations."""
Band = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each point on a curve: the estimate, and the low and the high end around it."""


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float
    rough: bool = False


class Difference(NamedTuple):
    first: str
    second: str
    difference: float
    low: float
    high: float
    p_value: float
    """Holm-corrected over all pairs. The interval is not."""


def is_tie(one: float, other: float) -> bool:
    """0.1 + 0.2 + 0.3 is not 0.3 + 0.2 + 0.1, but neither is ahead."""
    return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)


def with_ties(scores: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """Scores that differ only by rounding are given one value."""
    arrays = {name: np.asarray(values, dtype=float) for name, values in scores.items()}
    levels = np.unique(np.concatenate([np.empty(0), *arrays.values()]))
    merged = levels.copy()
    for index in range(1, len(levels)):
        if is_tie(levels[index], merged[index - 1]):
            merged[index] = merged[index - 1]
    return {name: merged[levels.searchsorted(values)] for name, values in arrays.items()}


def t_intervals(values: np.ndarray, bounds: Bounds = UNBOUNDED) -> Band:
    """The mean and its t interval for each column of [seeds, points], leaving out NaN. One seed gives none."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        count = np.count_nonzero(~np.isnan(values), axis=0)
        # Measured from the lowest value, identical scores give exactly that score and no width.
        lowest = np.nanmin(values, axis=0)
        mean = lowest + np.nanmean(values - lowest, axis=0)
        margin = stdtrit(count - 1, (1 + LEVEL) / 2) * np.nanstd(values - lowest, axis=0, ddof=1) / np.sqrt(count)
        # Seeds that lie beyond a bound, by luck or as it was not true of them, are believed.
        floor, ceiling = np.minimum(bounds[0], lowest), np.maximum(bounds[1], np.nanmax(values, axis=0))
    return mean, np.maximum(mean - margin, floor), np.minimum(mean + margin, ceiling)


def bootstrap_intervals(values: np.ndarray) -> Band:
    """Like `t_intervals`, by the percentiles of resampled seeds."""
    seeds, is_there = len(values), ~np.isnan(values)
    draws = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _RESAMPLES)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        means = draws @ np.where(is_there, values, 0) / (draws @ is_there)
        ends = np.nanquantile(means, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
        low, high = np.where(is_there.sum(axis=0) > 1, ends, np.nan)
        return np.nanmean(values, axis=0), low, high


def quartiles(values: np.ndarray) -> Band:
    """The median of each column, and the range of the middle half."""
    median, low, high = np.nanquantile(values, [0.5, 0.25, 0.75], axis=0)
    return median, low, high


def t_interval(values: ArrayLike, bounds: Bounds = UNBOUNDED) -> Interval:
    column = np.asarray(values, dtype=float).reshape(-1, 1)
    if not column.size:
        return Interval(math.nan, math.nan, math.nan)
    mean, low, high = t_intervals(column, bounds)
    return Interval(float(mean[0]), float(low[0]), float(high[0]))


def interquartile_mean(scores_by_env: Sequence[ArrayLike]) -> Interval:
    """Of all scores together, with a bootstrap that resamples each env's seeds apart (Agarwal et al., 2021)."""

    def statistic(*samples: np.ndarray, axis: int) -> Any:
        return scipy.stats.trim_mean(np.concatenate(samples, axis=axis), 0.25, axis=axis)

    return _bootstrap(statistic, scores_by_env)


def probability_of_improvement(first_by_env: Sequence[ArrayLike], second_by_env: Sequence[ArrayLike]) -> Interval:
    """The chance that a run of the first beats a run of the second on a random env. A tie counts half."""

    def statistic(*samples: np.ndarray, axis: int) -> Any:
        half = len(samples) // 2
        chances = []
        for first, second in zip(samples[:half], samples[half:], strict=True):
            n, m = first.shape[axis], second.shape[axis]
            ranks = scipy.stats.rankdata(np.concatenate([first, second], axis=axis), axis=axis)
            chances.append((ranks[..., :n].sum(axis=axis) - n * (n + 1) / 2) / (n * m))  # Mann and Whitney's U
        return np.mean(chances, axis=0)

    return _bootstrap(statistic, [*first_by_env, *second_by_env])


def _bootstrap(statistic: Callable[..., Any], samples: Sequence[ArrayLike]) -> Interval:
    arrays = [np.asarray(sample, dtype=float) for sample in samples]
    estimate, fewest = float(statistic(*arrays, axis=-1)), min(map(len, arrays))
    if fewest < 2:
        return Interval(estimate, math.nan, math.nan, rough=True)
    with warnings.catch_warnings(action="ignore"):
        low, high = scipy.stats.bootstrap(
            arrays, statistic, n_resamples=_RESAMPLES, batch=200, method="percentile", confidence_level=LEVEL, rng=0
        ).confidence_interval
    return Interval(estimate, float(low), float(high), rough=fewest < _ROUGH_BELOW)


def holm(p_values: ArrayLike) -> np.ndarray:
    """P-values corrected for their number (Holm, 1979). NaN stands for a test that could not be made."""
    raw = np.asarray(p_values, dtype=float)
    order = np.argsort(raw)[: np.count_nonzero(~np.isnan(raw))]
    corrected = np.full_like(raw, np.nan)
    corrected[order] = np.minimum(1, np.maximum.accumulate(raw[order] * np.arange(len(order), 0, -1)))
    return corrected


def p_value_of_mean(differences: ArrayLike) -> float:
    """A paired t-test of whether `differences` are 0 on average."""
    values = np.asarray(differences, dtype=float)
    if len(values) < 2:
        return math.nan
    if is_tie(values.min(), values.max()):
        return _p_value_without_spread(values[0], arrangements=2 ** len(values))
    with warnings.catch_warnings(action="ignore"):
        return float(scipy.stats.ttest_1samp(values, 0).pvalue)


def pairwise_differences(scores: Mapping[str, ArrayLike]) -> list[Difference]:
    """Welch's t-test for every pair. All are made at once, as 200 agents have 19,900 pairs."""
    arrays = with_ties(scores)
    names, pairs = list(arrays), np.triu_indices(len(arrays), 1)
    count, mean, spread = np.array([(len(x), x.mean(), np.var(x - x.min())) for x in arrays.values()]).reshape(-1, 3).T
    count, mean, spread = (each[np.array(pairs)] for each in (count, mean, spread))  # [2, pairs]
    difference = mean[0] - mean[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        squared_errors = spread / (count - 1)
        error = np.sqrt(squared_errors.sum(axis=0))
        freedom = error**4 / (squared_errors**2 / (count - 1)).sum(axis=0)
        p_values = 2 * stdtr(freedom, -abs(difference) / error)
        margin = np.where(error == 0, 0, stdtrit(freedom, (1 + LEVEL) / 2) * error)
    for pair in np.flatnonzero(error == 0):
        first, second = (arrays[names[side[pair]]] for side in pairs)
        difference[pair] = first[0] - second[0]
        p_values[pair] = _p_value_without_spread(difference[pair], math.comb(len(first) + len(second), len(first)))
    rows = np.transpose([difference, difference - margin, difference + margin, holm(p_values)]).tolist()
    return [Difference(*pair, *row) for pair, row in zip(itertools.combinations(names, 2), rows, strict=True)]


def _p_value_without_spread(difference: float, arrangements: int) -> float:
    """A t-test would call two seeds that happen to agree certain. The permutation test's value stands in."""
    return 1.0 if is_tie(difference, 0) else 2 / arrangements
