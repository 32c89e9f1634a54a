"""Tile coding (Sutton and Barto, 2018, section 9.5.4): several coarse grids, each shifted by a part of a tile."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsandbox.envs.encoders import LEFT_BOUNDS, Bins, Bounds, cuts, expected_range
from rlsandbox.envs.parts import parts_of, require_finite

_PRIME_TILING_SIZE = 65_521
"""A tiling with more tiles is hashed to so many. Few of them are ever visited, so few collide."""


class TileEncoder:
    """Observations as the numbers of their tiles, one in each tiling. A discrete part has a tile for each value."""

    dtype = np.dtype(np.int64)

    def __init__(self, space: Space[Any], tilings: int, tiles: Bins, bounds: Bounds) -> None:
        self.parts = parts_of(space)
        boxes = [part for part in self.parts if isinstance(part.space, spaces.Box)]
        box_cuts, rows = iter(cuts(boxes, "tiles", tiles, bounds)), []
        for part in self.parts:
            for low, high in zip(part.low.tolist(), part.high.tolist(), strict=True):
                cut = next(box_cuts) if part in boxes else (low, high, high - low)
                rows.append((*cut, *expected_range(low, high, bounds), part in boxes))
        self.low, self.high, counts, self.lowest, self.highest, is_shifted = np.array(rows, float).T.copy()
        self.scale = counts / np.where(self.high > self.low, self.high - self.low, 1)
        # By 1, 3, 5, ... steps, as equal shifts would leave artefacts along the diagonal (Miller and Glanz, 1996).
        shifts = np.outer(np.arange(tilings), 2 * is_shifted.cumsum() - 1) % tilings
        self.offsets = is_shifted * shifts / tilings
        self._sides = [int(count) + 1 for count in counts]
        self.is_hashed = math.prod(self._sides) > _PRIME_TILING_SIZE
        self.tiling_size = min(math.prod(self._sides), _PRIME_TILING_SIZE)
        if self.is_hashed:
            self.strides = np.random.default_rng(0).integers(1, self.tiling_size, self.offsets.shape)
        else:
            self.strides = np.tile(np.cumprod([1, *self._sides[:-1]]), (tilings, 1))
        self.shape, self.size = (tilings,), tilings * self.tiling_size
        self.firsts = np.arange(tilings) * self.tiling_size
        self.is_plain, self.note = not (boxes or self.is_hashed), ""

    def __call__(self, observation: Any) -> np.ndarray:
        values = np.concatenate([part.read(observation) for part in self.parts], dtype=float)
        require_finite(values)
        if (values < self.lowest).any() or (values > self.highest).any():
            self.note = LEFT_BOUNDS
        cells = ((values.clip(self.low, self.high) - self.low) * self.scale + self.offsets).astype(np.int64)
        return np.asarray(self.firsts + (cells * self.strides).sum(axis=1) % self.tiling_size)

    def __str__(self) -> str:
        grid = f"{self.shape[0]} tilings of {' x '.join(map(str, self._sides))} tiles"
        return f"{grid}, each hashed to {self.tiling_size:,}" if self.is_hashed else grid
