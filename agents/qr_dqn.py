"""Gives each action several outputs, with a head, a way to act on them and a loss."""

import torch
from torch import Tensor, nn

from rlsandbox.agents import DQN, Batch, Count


class QRDQN(DQN):
    """Learns quantiles of the return (Dabney et al., 2018)."""

    quantiles: Count = 32

    def make_head(self, features: int, actions: int) -> nn.Module:
        return nn.Sequential(nn.Linear(features, actions * self.quantiles), nn.Unflatten(1, (actions, self.quantiles)))

    def action_values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(2)

    def batch_loss(self, batch: Batch) -> Tensor:
        rows = torch.arange(len(batch.actions), device=self.device)
        with torch.no_grad():
            following = self.target(batch.next_obs)
            best = following[rows, self.mask_next(self.action_values(following)).argmax(1)]
            targets = batch.returns[:, None] + batch.discounts[:, None] * best
        errors = targets[:, :, None] - self.online(batch.obs)[rows, batch.actions][:, None, :]
        levels = (torch.arange(self.quantiles, device=self.device) + 0.5) / self.quantiles
        huber = nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
        return (torch.where(errors < 0, 1 - levels, levels) * huber).mean(1).sum(1)
