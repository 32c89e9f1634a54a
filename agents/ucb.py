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
        legal = np.flatnonzero(self.legal_in(state))
        action = legal[counts[legal].argmin()]
        if counts[action] > 0:
            bonus = self.confidence * np.sqrt(np.log(counts.sum()) / counts[legal])
            action = legal[(self.q[state][legal] + bonus).argmax()]
        counts[action] += 1
        return int(action)
