"""A simulator with a reward at every step, where a return over several steps adds the noise of exploring."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from rlsandbox.envs import Simulator

SIDE = 20
MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


class ShapedGrid(Simulator):
    """Walk to one goal after another. A step toward the goal pays 1, a step away -1, and the goal 10 more."""

    observation_space, action_space, time_limit = Box(0, 1, (4,)), Discrete(4), 500

    def start(self) -> None:
        self.place, self.goal = self.rng.integers(0, SIDE, 2), self.rng.integers(0, SIDE, 2)

    def distance(self) -> int:
        return int(np.abs(self.place - self.goal).sum())

    def move(self, action: int) -> tuple[float, bool]:
        before = self.distance()
        self.place = np.clip(self.place + MOVES[action], 0, SIDE - 1)
        reward = float(before - self.distance())
        if self.distance() == 0:
            reward, self.goal = reward + 10, self.rng.integers(0, SIDE, 2)
        return reward, False

    def observe(self) -> np.ndarray:
        return np.concatenate((self.place, self.goal)) / (SIDE - 1)
