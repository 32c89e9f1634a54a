"""Runs any Python now and then, while the steps in between stay compiled."""

import torch

from rlsandbox.agents import DQN, Count, Probability, every


class ResettingDQN(DQN):
    """Shrinks and perturbs its weights at intervals, so that it stays able to learn (Ash and Adams, 2020)."""

    reset_interval: Count = 20_000
    shrink: Probability = 0.8

    @every("reset_interval")
    def shrink_and_perturb(self) -> None:
        for parameter in self.network.parameters():
            parameter.data.mul_(self.shrink).add_(0.01 * torch.randn_like(parameter))
