"""Brings observed numbers to a size that a network can learn from, by their bounds or by their spread in play."""

import math
from typing import NamedTuple

import numpy as np

from rlsandbox.envs.parts import Part

LARGE = 10.0
"""Bounds beyond it are wide. An input that no bounds hold in grows only logarithmically beyond it."""
UNBOUNDED = 1e30  # some envs write the largest float32 for infinity

_ORDINARY = 0.1, 3.0
"""The standard deviations at which numbers need no scaling. The second is also the largest mean."""


class Spread(NamedTuple):
    """Of each dimension of one part, over some observations."""

    mean: np.ndarray
    deviation: np.ndarray
    is_binary: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Spread":
        is_binary = np.asarray(np.isin(rows, (0, 1)).all(axis=0))
        return cls(rows.mean(axis=0), rows.std(axis=0), is_binary)


class Scaling(NamedTuple):
    """An input is `(value - centre) * scale`. Beyond `limit`, it is `limit + log1p(excess)`, with its sign."""

    centre: np.ndarray
    scale: np.ndarray
    limit: np.ndarray

    @classmethod
    def none(cls, size: int) -> "Scaling":
        return cls(np.zeros(size), np.ones(size), np.full(size, np.inf))

    @property
    def changes(self) -> np.ndarray:
        return np.asarray((self.centre != 0) | (self.scale != 1))

    @property
    def standardises(self) -> np.ndarray:
        return np.asarray(self.changes & np.isfinite(self.limit))

    def within(self, place: slice) -> "Scaling":
        return Scaling(*(each[place] for each in self))

    def limited(self, inputs: np.ndarray) -> np.ndarray:
        inside = inputs.clip(-self.limit, self.limit)
        return np.asarray(inside + np.sign(inputs) * np.log1p(np.abs(inputs - inside)))

    def __str__(self) -> str:
        counts = {"scaled by bounds": self.changes & ~self.standardises, "standardised": self.standardises}
        return "".join(
            f", {how}" if chosen.all() else f", {chosen.sum():,} {how}"
            for how, chosen in counts.items()
            if chosen.any()
        )


def is_scalable(part: Part) -> bool:
    """Pixels stay bytes, for a replay's sake, and the trunk divides them."""
    return not (has_pixels(part) and part.dtype in (np.uint8, np.bool_))


def has_pixels(part: Part) -> bool:
    """They are all scaled alike, as a convolution takes them to be."""
    return len(part.shape) >= 3


def is_wide(part: Part) -> bool:
    return bool(np.maximum(-part.low, part.high).max(initial=0) > LARGE)


def scaling_for(part: Part, seen: Spread | None, like: Scaling) -> Scaling:
    """Under wide bounds it goes by what was `seen`: `like` if that suits, or else the bounds, or else the spread."""
    low, high = part.low, part.high
    if has_pixels(part):
        low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
    scaling = _by_bounds(low, high)
    if seen is None:
        return scaling
    size = np.maximum(-low, high)
    fills_bounds = (size < UNBOUNDED) & (seen.deviation * scaling.scale >= _ORDINARY[0])
    measured, is_kept = _by_spread(seen, like, part.dtype)
    measured.limit[(size <= LARGE**2) & ~measured.changes] = math.inf  # such bounds hold it in well enough
    return Scaling(*np.where((size <= LARGE) | (fills_bounds & ~is_kept), scaling, measured))


def _by_bounds(low: np.ndarray, high: np.ndarray) -> Scaling:
    """Into [-1, 1]. Where the bounds hold 0, it stays 0, so that a sparse input stays sparse."""
    is_bounded = np.maximum(-low, high) < UNBOUNDED
    low, high = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
    holds_zero = (low <= 0) & (high >= 0)
    centre = np.where(holds_zero, 0, (low + high) / 2)
    size = np.maximum(centre - low, high - centre)
    stays = (size == 0) | (holds_zero & (size >= 1) & (size <= LARGE))
    scale = np.reciprocal(np.where(stays, 1, size)).astype(np.float32)  # a float32 input is then rounded only once
    return Scaling(centre, scale.astype(float), np.full(len(low), math.inf))


def _by_spread(seen: Spread, like: Scaling, dtype: np.dtype) -> tuple[Scaling, np.ndarray]:
    """Also tells which numbers need nothing new: those that `like` suits, and zeros and ones."""
    rounding = 1e-6 if dtype in (np.float16, np.float32) else 1e-13
    is_constant = seen.deviation <= rounding * np.abs(seen.mean)
    mean, deviation = (seen.mean - like.centre) * like.scale, seen.deviation * like.scale
    least, most = _ORDINARY
    is_ordinary = (np.abs(mean) <= most) & (is_constant | ((least <= deviation) & (deviation <= most)))
    centre = np.where(is_ordinary, like.centre, np.where(seen.is_binary, 0, seen.mean))
    scale = np.where(is_ordinary, like.scale, 1 / np.where(is_constant | seen.is_binary, 1, seen.deviation))
    return Scaling(centre, scale, np.full(len(centre), LARGE)), is_ordinary | seen.is_binary
