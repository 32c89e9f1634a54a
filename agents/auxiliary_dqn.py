"""Adds to the stock loss, with a module that is trained along with the network."""

import torch
from torch import Tensor, nn

from rlsandbox.agents import DQN, Batch, NonNegative


class AuxiliaryDQN(DQN):
    """The features must also predict how the observation changes. For one env, with vector observations."""

    prediction_weight: NonNegative = 1.0

    def setup(self) -> None:
        super().setup()
        self.predictor = nn.Linear(self.hidden[-1] + self.n_actions, self.state_shape[0], device=self.device)

    def batch_loss(self, batch: Batch) -> Tensor:
        features = self.network.get_submodule("trunk")(batch.obs)
        actions = torch.eye(self.n_actions, device=self.device)[batch.actions]
        change = self.predictor(torch.cat([features, actions], dim=1))
        errors: Tensor = batch.obs + change - batch.next_obs
        return super().batch_loss(batch) + self.prediction_weight * errors.square().mean(1)
