"""Overrides action choice."""

import numpy as np

from rlsandbox import Exponential
from rlsandbox.agents import Positive, QLearning


class Boltzmann(QLearning):
    """Explores by a softmax over action values (Sutton and Barto, 2018, section 2.8)."""

    temperature: Positive = Exponential(1.0, 0.01)

    def choose(self, state: int) -> int:
        values = np.where(self.legal_in(state), self.q[state], -np.inf)
        weights = np.cumsum(np.exp((values - values.max()) / self.temperature))
        return int(np.searchsorted(weights, self.rng.random() * weights[-1], side="right"))
