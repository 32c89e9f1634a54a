"""Adds a column to the replay, and acts in one way while it trains and in another when evaluated."""

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox import Linear
from rlsandbox.agents import DQN, Batch, Count, Probability, Replay


class BootstrappedDQN(DQN):
    """Each head learns from its own share of the steps, and one leads each episode (Osband et al., 2016)."""

    heads: Count = 5
    share: Probability = 0.8
    epsilon: Probability = Linear(1.0, 0.01, fraction=0.02)

    def make_head(self, features: int, actions: int) -> nn.Module:
        return nn.Sequential(nn.Linear(features, actions * self.heads), nn.Unflatten(1, (actions, self.heads)))

    def make_replay(self, shape: tuple[int, ...], dtype: np.dtype) -> Replay:
        replay = super().make_replay(shape, dtype)
        replay.add_column("mask", (self.heads,))
        return replay

    def begin_episode(self) -> None:
        self.leader = self.random_index(self.heads)

    def action_values(self, outputs: Tensor) -> Tensor:
        return outputs[:, :, self.leader] if self.network.training else outputs.mean(2)

    def learn(
        self, state: np.ndarray, action: int, reward: float, next_state: np.ndarray, terminated: bool, truncated: bool
    ) -> None:
        replay = self.replays[self.task]
        replay.columns["mask"][replay.next_row] = self.rng.random(self.heads) < self.share
        super().learn(state, action, reward, next_state, terminated, truncated)

    def batch_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            best = self.mask_next(self.target(batch.next_obs)).amax(1)
            targets = batch.returns[:, None] + batch.discounts[:, None] * best
        values = self.online(batch.obs)[torch.arange(len(batch.actions), device=self.device), batch.actions]
        return (self.td_loss(values, targets) * batch.mask).mean(1)  # type: ignore[no-any-return]
