"""A layer that draws while the agent trains, and not when it is evaluated."""

import torch
from torch import Tensor, nn

from rlsandbox.agents import DQN, NonNegative


class NoisyLinear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, noise: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_noise = nn.Parameter(torch.full_like(self.weight, noise / inputs**0.5))
        self.bias_noise = nn.Parameter(torch.full_like(self.bias, noise / inputs**0.5))

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        draws = torch.randn(self.out_features + self.in_features, device=input.device)
        rows, columns = (draws.sign() * draws.abs().sqrt()).split([self.out_features, self.in_features])
        weight = self.weight + self.weight_noise * rows.outer(columns)
        return nn.functional.linear(input, weight, self.bias + self.bias_noise * rows)


class NoisyDQN(DQN):
    """Explores by learned noise in its weights, not by epsilon (Fortunato et al., 2018). Here only the head has it."""

    noise: NonNegative = 0.5
    epsilon = 0.0

    def make_head(self, features: int, actions: int) -> nn.Module:
        return NoisyLinear(features, actions, self.noise)
