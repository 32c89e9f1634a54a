"""Brings its own network."""

from torch import Tensor, nn

from rlsandbox.agents import DQN


class NormalisedMLP(nn.Module):
    def __init__(self, inputs: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in zip((inputs, *hidden), hidden, strict=False))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
            x = nn.functional.layer_norm(x, x.shape[1:]).relu()
        return x


class LayerNormDQN(DQN):
    """Normalises each hidden layer (Ba et al., 2016)."""

    def make_trunk(self, shape: tuple[int, ...]) -> nn.Module:
        return NormalisedMLP(shape[0], self.hidden)
