"""Plans with a model of its own."""

import math

import numpy as np

from rlsandbox.agents import DynaQ, NonNegative


class DynaQPlus(DynaQ):
    """Plans as if what has long been left untried paid a little more (Sutton and Barto, 2018, section 8.3)."""

    bonus: NonNegative = 1e-3

    def setup(self) -> None:
        super().setup()
        self.clock, self.last_tried = 0, np.zeros_like(self.q)

    def learn(self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool) -> None:
        self.backup(state, action, reward, next_state, terminated)
        self.clock += 1
        self.last_tried[state, action] = self.clock
        for other in range(self.n_actions):
            if self.model_rows[state, other] < 0 and self.legal_in(state)[other]:
                self.model_rows[state, other] = self.model_size
                self.model_size += 1
                self.remember(state, other, 0.0, state, False)  # until it is tried, it is taken to do nothing
        self.remember(state, action, reward, next_state, terminated)
        for _ in range(self.planning_steps):
            row = self.model[self.random_index(self.model_size)]
            neglect = self.clock - self.last_tried[int(row[0]), int(row[1])]
            self.backup(int(row[0]), int(row[1]), row[2] + self.bonus * math.sqrt(neglect), int(row[3]), row[4] != 0)

    def remember(self, state: int, action: int, reward: float, next_state: int, terminated: bool) -> None:
        row = self.model[self.model_rows[state, action]]
        row[0], row[1], row[2], row[3], row[4] = state, action, reward, next_state, terminated
