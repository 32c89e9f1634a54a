"""A loss that is no TD error, so it also says what prioritized replay should go by."""

import torch
from torch import Tensor, nn

from rlsandbox.agents import DQN, Batch, Count


class C51(DQN):
    """Learns the return's distribution on fixed atoms (Bellemare et al., 2017), which must span all returns."""

    atoms: Count = 51
    lowest_return: float = -100.0
    highest_return: float = 100.0

    def setup(self) -> None:
        super().setup()
        self.support = torch.linspace(self.lowest_return, self.highest_return, self.atoms, device=self.device)

    def make_head(self, features: int, actions: int) -> nn.Module:
        return nn.Sequential(nn.Linear(features, actions * self.atoms), nn.Unflatten(1, (actions, self.atoms)))

    def action_values(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(2) @ self.support

    def batch_loss(self, batch: Batch) -> Tensor:
        rows, support = torch.arange(len(batch.actions), device=self.device), self.support
        with torch.no_grad():
            following = self.target(batch.next_obs)
            chances = following[rows, self.mask_next(self.action_values(following)).argmax(1)].softmax(1)
            returns = (batch.returns[:, None] + batch.discounts[:, None] * support).clamp(support[0], support[-1])
            # Each return's chance is split between the two atoms around it.
            shares = (1 - (returns[:, :, None] - support).abs() / (support[1] - support[0])).clamp(min=0)
            targets = (chances[:, :, None] * shares).sum(1)
        logits = self.online(batch.obs)[rows, batch.actions]
        batch.errors = nn.functional.kl_div(logits.log_softmax(1), targets, reduction="none").sum(1)
        return batch.errors
