"""Learns only when an episode ends, from an array that grows as it must."""

import numpy as np

from rlsandbox.agents import TabularAgent


class MonteCarlo(TabularAgent):
    """Averages every visit's return, and explores by a random first action (Sutton and Barto, 2018, section 5.3)."""

    gamma = 1.0

    def setup(self) -> None:
        super().setup()
        self.visits, self.episode = np.zeros_like(self.q), np.zeros((8, 3))

    def begin_episode(self) -> None:
        self.length = 0

    def choose(self, state: int) -> int:
        options = np.flatnonzero(self.legal_in(state))
        if self.length > 0:
            options = options[self.q[state][options] == self.best_value(state)]
        return int(options[self.random_index(len(options))])

    def learn(self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool) -> None:
        if self.length == len(self.episode):
            self.episode = np.concatenate((self.episode, self.episode))
        row = self.episode[self.length]
        row[0], row[1], row[2] = state, action, reward
        self.length += 1
        if terminated or truncated:
            total = 0.0 if terminated else self.best_value(next_state)
            for row in self.episode[: self.length][::-1]:
                total = row[2] + self.gamma * total
                self.update(int(row[0]), int(row[1]), total)

    def update(self, state: int, action: int, target: float) -> None:
        self.visits[state, action] += 1
        self.q[state, action] += (target - self.q[state, action]) / self.visits[state, action]
