"""Keeps extra state, which is checkpointed and saved with no further code."""

import numpy as np

from rlsandbox.agents import Learned, NonNegative, QLearning


class CountBonus(QLearning):
    """Adds a reward for trying what has rarely been tried (Strehl and Littman, 2008)."""

    bonus: NonNegative = 0.1
    visits: Learned[np.ndarray]

    def setup(self) -> None:
        super().setup()
        self.visits = np.zeros_like(self.q)

    def update(self, state: int, action: int, target: float) -> None:
        self.visits[state, action] += 1
        target += self.bonus / np.sqrt(self.visits[state, action])
        self.q[state, action] += self.learning_rate * (target - self.q[state, action])

    def metrics(self) -> dict[str, float]:
        return {"pairs_tried": float((self.visits > 0).mean())}
