"""Writes the whole loss."""

import torch
from torch import Tensor

from rlsandbox.agents import DQN, Batch, Positive, Probability


class Munchausen(DQN):
    """Adds the scaled log-policy to the reward of a soft backup (Vieillard et al., 2020)."""

    tau: Positive = 0.03
    alpha: Probability = 0.9

    def batch_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            log_policy = self.tau * (self.target(batch.obs) / self.tau).log_softmax(1)
            bonus = self.alpha * log_policy.gather(1, batch.actions[:, None])[:, 0].clamp(-1, 0)
            soft_value = self.tau * (self.target(batch.next_obs) / self.tau).logsumexp(1)
            targets = batch.returns + bonus + batch.discounts * soft_value
        return self.td_loss(self.online(batch.obs).gather(1, batch.actions[:, None])[:, 0], targets)
