"""A simulator whose observation is a grid of zeros and ones."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from rlsandbox.envs import Simulator

ROWS, COLUMNS = 10, 5


class Catch(Simulator):
    """Move a paddle under a falling ball. A catch pays 1, and a miss -1."""

    observation_space, action_space = Box(0, 1, (ROWS, COLUMNS)), Discrete(3)

    def start(self) -> None:
        self.row, self.column, self.paddle = 0, self.rng.integers(COLUMNS), COLUMNS // 2

    def move(self, action: int) -> tuple[float, bool]:
        self.paddle = min(max(self.paddle + action - 1, 0), COLUMNS - 1)
        self.row += 1
        if self.row < ROWS - 1:
            return 0.0, False
        return 1.0 if self.paddle == self.column else -1.0, True

    def observe(self) -> np.ndarray:
        board = np.zeros((ROWS, COLUMNS))
        board[self.row, self.column] = board[ROWS - 1, self.paddle] = 1
        return board
