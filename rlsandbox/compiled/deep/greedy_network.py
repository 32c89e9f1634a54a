"""A stock DQN's greedy policy, for compiled evaluation."""

from typing import Any

import numpy as np

from rlsandbox.compiled.deep import kernels
from rlsandbox.compiled.deep.on_kernels import KernelValues


class GreedyNetwork:
    def __init__(self, layers: np.ndarray) -> None:
        self.layers = layers

    def greedy(self, state: np.ndarray) -> int:
        return int(kernels.values_of(self.layers, state).argmax())


def greedy_network(player: Any) -> GreedyNetwork | None:
    """For a player that has been sped up. None where any of the user's code runs when it acts."""
    values = vars(player).get("values")
    if isinstance(values, KernelValues) and not values.is_wary and values.is_ready() and values.gives_values:
        return GreedyNetwork(values.tables[player.task])
    return None
