"""Builds on another example, with a whole network of its own."""

import torch
from torch import Tensor, nn

from agents.bootstrapped_dqn import BootstrappedDQN
from rlsandbox.agents import NonNegative


class Ensemble(nn.Module):
    """Networks with one hidden layer that share no weight, run together: [batch, inputs] to [batch, actions, heads]."""

    def __init__(self, inputs: int, width: int, actions: int, heads: int) -> None:
        super().__init__()
        self.first, self.shape = nn.Linear(inputs, heads * width), (heads, 1, width)
        nn.init.normal_(self.first.weight)  # only one input is ever on
        self.last = nn.Parameter(torch.randn(heads, actions, width) / width)

    def forward(self, states: Tensor) -> Tensor:
        features = self.first(states).relu().unflatten(1, self.shape)
        return (features * self.last).sum(3).transpose(1, 2)  # type: ignore[no-any-return]


class WithPrior(nn.Module):
    def __init__(self, learned: nn.Module, prior: nn.Module, scale: float) -> None:
        super().__init__()
        self.learned, self.prior, self.scale = learned, prior.requires_grad_(False), scale

    def forward(self, states: Tensor) -> Tensor:
        return self.learned(states) + self.scale * self.prior(states)  # type: ignore[no-any-return]


class RandomisedPriors(BootstrappedDQN):
    """Each head adds a fixed random network, so heads disagree wherever there is no data (Osband et al., 2018)."""

    prior_scale: NonNegative = 3.0
    heads = 10
    hidden = (20,)
    epsilon = 0.0
    learning_rate = 5e-3
    learning_starts = target_update_interval = 100
    batch_size = 64
    buffer_size = 10_000

    def make_network(self, shapes: list[tuple[int, ...]], actions: list[int]) -> nn.Module:
        learned, prior = (Ensemble(shapes[0][0], self.hidden[0], actions[0], self.heads) for _ in range(2))
        return WithPrior(learned, prior, self.prior_scale)
