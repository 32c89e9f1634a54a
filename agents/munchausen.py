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
            values = self.target(batch.obs)
            if batch.action_mask is not None:
                values = values.masked_fill(~batch.action_mask, -torch.inf)
            log_policy = self.tau * (values / self.tau).log_softmax(1)
            bonus = self.alpha * log_policy.gather(1, batch.actions[:, None])[:, 0].clamp(-1, 0)
            soft_value = self.tau * (self.mask_next(self.target(batch.next_obs)) / self.tau).logsumexp(1)
            targets = batch.returns + bonus + batch.discounts * soft_value
        return self.td_loss(self.online(batch.obs).gather(1, batch.actions[:, None])[:, 0], targets)
