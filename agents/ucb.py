"""Counts in `choose`, which is called once for each step."""

import numpy as np

from rlsandbox.agents import Learned, NonNegative, QLearning


class UCB(QLearning):
    """Tries each action once, and then the one with the highest upper bound (Sutton and Barto, 2018, section 2.7)."""

    confidence: NonNegative = 1.0
    counts: Learned[np.ndarray]

    def setup(self) -> None:
        super().setup()
        self.counts = np.zeros_like(self.q)

    def choose(self, state: int) -> int:
        counts = self.counts[state]
        action = counts.argmin()
        if counts[action] > 0:
            action = (self.q[state] + self.confidence * np.sqrt(np.log(counts.sum()) / counts)).argmax()
        counts[action] += 1
        return int(action)
