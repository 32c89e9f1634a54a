"""A simulator whose world drifts."""

import numpy as np
from gymnasium.spaces import Discrete

from rlsandbox.envs import Simulator

ROWS, COLUMNS, WALL_ROW = 6, 9, 3
START, GOAL = 5 * COLUMNS + 3, COLUMNS - 1
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


class BlockingMaze(Simulator):
    """Sutton and Barto (2018), example 8.2. The wall's gap moves, and the way grows from 10 steps to 16."""

    observation_space, action_space = Discrete(ROWS * COLUMNS), Discrete(4)

    def __init__(self, change_after: int = 1_000) -> None:
        self.change_after = change_after

    def setup(self) -> None:
        self.steps, self.gap = 0, COLUMNS - 1

    def start(self) -> None:
        self.cell = START

    def move(self, action: int) -> tuple[float, bool]:
        row, column = self.cell // COLUMNS + MOVES[action, 0], self.cell % COLUMNS + MOVES[action, 1]
        if 0 <= row < ROWS and 0 <= column < COLUMNS and (row != WALL_ROW or column == self.gap):
            self.cell = row * COLUMNS + column
        return 1.0 if self.cell == GOAL else 0.0, self.cell == GOAL

    def observe(self) -> int:
        return self.cell

    def drift(self) -> None:
        self.steps += 1
        if self.steps == self.change_after:
            self.gap = 0
