"""A simulator that only deep exploration solves."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from rlsandbox.envs import Simulator


class DeepSea(Simulator):
    """Osband et al. (2018). Each step sinks one row, to the left for free or to the right at a small cost.

    Going right every time finds the treasure, for a return of 0.99. Random play does so once in 2^size episodes.
    """

    action_space = Discrete(2)

    def __init__(self, size: int = 10) -> None:
        self.size = size
        self.observation_space = Box(0, 1, (size, size))

    def setup(self) -> None:
        # Each cell has its own action for going right, so that no bias toward one action finds the treasure.
        self.rightward = self.rng.integers(0, 2, (self.size, self.size))

    def start(self) -> None:
        self.row = self.column = 0

    def move(self, action: int) -> tuple[float, bool]:
        goes_right = action == self.rightward[self.row, self.column]
        self.row += 1
        self.column = self.column + 1 if goes_right else max(self.column - 1, 0)
        treasure = 1.0 if self.column == self.size else 0.0
        return treasure - goes_right * 0.01 / self.size, self.row == self.size

    def observe(self) -> np.ndarray:
        sea = np.zeros((self.size, self.size))
        if self.row < self.size:
            sea[self.row, self.column] = 1
        return sea
