"""Has its own `learn`, and tells the loop to take the action that it backed up."""

import numpy as np

from rlsandbox.agents import Count, Sarsa


class NStepSarsa(Sarsa):
    """Backs up the next n rewards (Sutton and Barto, 2018, section 7.2)."""

    n: Count = 4

    def setup(self) -> None:
        super().setup()
        self.pairs, self.rewards = np.zeros((self.n, 2), np.int64), np.zeros(self.n)

    def begin_episode(self) -> None:
        self.taken = self.updated = 0

    def learn(self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool) -> None:
        slot = self.taken % self.n
        self.pairs[slot, 0], self.pairs[slot, 1], self.rewards[slot] = state, action, reward
        self.taken += 1
        if not terminated:
            self.next_action = self.choose(next_state)
        while self.taken - self.updated >= (1 if terminated or truncated else self.n):
            target = 0.0 if terminated else self.next_value(next_state, self.next_action)
            for step in range(self.taken - 1, self.updated - 1, -1):
                target = self.rewards[step % self.n] + self.gamma * target
            self.update(self.pairs[self.updated % self.n, 0], self.pairs[self.updated % self.n, 1], target)
            self.updated += 1
