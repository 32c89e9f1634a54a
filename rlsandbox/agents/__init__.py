"""The agents. Those that need torch are imported on first use, because that takes seconds."""

import importlib
from typing import TYPE_CHECKING, Any

from rlsandbox.agents.base import Agent
from rlsandbox.agents.schedules import Exponential, Linear
from rlsandbox.agents.settings import Count, Learned, NonNegative, Positive, Probability
from rlsandbox.agents.tabular import TabularAgent
from rlsandbox.agents.textbook import DoubleQLearning, DynaQ, ExpectedSarsa, QLearning, RandomAgent, Sarsa, SarsaLambda

if TYPE_CHECKING:
    from rlsandbox.agents.dqn import DQN, DQNPlus
    from rlsandbox.agents.sb3 import SB3

__all__ = [
    "DQN",
    "SB3",
    "Agent",
    "Count",
    "DQNPlus",
    "DoubleQLearning",
    "DynaQ",
    "ExpectedSarsa",
    "Exponential",
    "Learned",
    "Linear",
    "NonNegative",
    "Positive",
    "Probability",
    "QLearning",
    "RandomAgent",
    "Sarsa",
    "SarsaLambda",
    "TabularAgent",
]

_LAZY = {"DQN": "dqn", "DQNPlus": "dqn", "SB3": "sb3"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
