"""Overrides only the backup."""

import torch
from torch import Tensor

from rlsandbox.agents import DQN, Positive


class SoftDQN(DQN):
    """Backs up a soft maximum (Haarnoja et al., 2017)."""

    temperature: Positive = 0.1

    def next_value(self, next_obs: Tensor) -> Tensor:
        return self.temperature * torch.logsumexp(self.mask_next(self.target(next_obs)) / self.temperature, dim=1)
