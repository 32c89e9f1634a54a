"""A stock DQN's greedy policy, for compiled evaluation."""

import contextlib

import numpy as np

from rlsandbox.agents.deep.dqn import DQN
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.deep import kernels
from rlsandbox.compiled.deep.crew import PLAYING
from rlsandbox.compiled.deep.on_kernels import value_tables
from rlsandbox.core.stock import is_stock


class GreedyNetwork:
    def __init__(self, layers: np.ndarray) -> None:
        self.layers = layers

    def greedy(self, state: np.ndarray) -> int:
        return int(kernels.values_of(self.layers, state).argmax())


def greedy_networks(agent: DQN) -> list[GreedyNetwork]:
    """One for each task, on the agent's own weights. There are none where acting runs any of the user's code."""
    if agent.device == "cpu" and is_stock(agent, *PLAYING):
        with contextlib.suppress(NotCompilableError):
            tables, gives_values = value_tables(agent)
            return list(map(GreedyNetwork, tables)) if gives_values else []
    return []
