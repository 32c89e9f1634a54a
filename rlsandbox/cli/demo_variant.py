"""The demo's own variants. They are apart so that the command line starts without importing the agents."""

import torch
from torch import Tensor

from rlsandbox.agents import DQN, QLearning


class Cautious(QLearning):
    caution: float = 0.1

    def next_value(self, state: int, action: int) -> float:
        values = self.q[state]
        return float((1 - self.caution) * values.max() + self.caution * values.min())


class SoftDQN(DQN):
    temperature: float = 0.1

    def next_value(self, next_obs: Tensor) -> Tensor:
        return self.temperature * torch.logsumexp(self.target(next_obs) / self.temperature, dim=1)
