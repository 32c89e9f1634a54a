"""Families of related tasks, for transfer studies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Literal

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TimeLimit

from rlsandbox.core.randomness import Stream, derive_seed
from rlsandbox.envs.sources import EnvSource

Role = Literal["training", "unrelated", "held-out"]
"""The unrelated tasks are the training tasks with what they share taken away."""


@dataclass(frozen=True)
class Task:
    """An env and how to score an agent on it: by `score`, or else by its return, scaled from `score_range`."""

    name: str
    env: EnvSource
    score_range: tuple[float, float] = (0.0, 1.0)
    score: Callable[[Callable[[np.ndarray], np.ndarray]], float] | None = None
    """Is given the greedy policy, as a function from a batch of observations to actions."""


class Family(ABC):
    """What every family has, whether its tasks are envs or data sets."""

    name: str
    threshold: float
    """The mean score over tasks that counts as learned."""
    score_bounds: tuple[float | None, float | None] = (None, None)
    """The least and the most that a score can be, for the ends of intervals."""
    roles: tuple[Role, ...] = ("training", "unrelated", "held-out")
    settings: ClassVar[Mapping[str, Any]] = {}
    """For the learner, wherever the user has not chosen otherwise."""
    candidate_rates: tuple[float, ...] = (1e-3, 3e-3, 1e-2)
    """Where a search begins."""
    rates: ClassVar[Mapping[str, float]] = {}
    """For each arm, as found by `rlsandbox transfer NAME --search-rates` with the family's own settings."""
    account: Sequence[str] = ()
    """What was read, and how it became tasks."""
    encoders: Mapping[str, Any] = MappingProxyType({})
    """For the manifest: the pretrained model that has embedded each column of its table."""
    remarks: Sequence[str] = ()
    """What a reader of the results must know, such as that tasks were left out."""

    def shipped_rates(self) -> Mapping[str, float]:
        """A subclass has other tasks, so it does not inherit them."""
        return self.rates if "rates" in vars(type(self)) else {}

    def fingerprint(self) -> object:
        """What decides the tasks, so that a changed family is noticed."""
        return self


class EnvFamily(Family):
    steps: int
    held_out_steps: int | None = None
    """For each held-out task, where that differs from `steps`."""
    evaluations: int = 40

    @abstractmethod
    def tasks(self, role: Role, seed: int) -> Sequence[Task]:
        """The same tasks for the same seed, so that arms are paired."""


class CartPoles(EnvFamily):
    """CartPole with varied pole length, pole mass and force. A score of 1 is 200 steps upright."""

    name = "cartpole"
    score_bounds = (0, 1)
    threshold = 0.8
    steps = 15_000
    evaluations = 30
    roles = ("training", "held-out")
    settings: ClassVar[Mapping[str, Any]] = {
        "learning_rate": 1e-3,
        "batch_size": 32,
        "train_freq": 2,
        "learning_starts": 200,
        "target_update_interval": 100,
    }
    rates: ClassVar[Mapping[str, float]] = {
        "separate": 0.003,
        "shared": 0.001,
        "pooled": 0.001,
        "conditioned": 0.001,
        "scratch": 0.001,
        "one-task": 0.003,
        "fine-tuned": 0.0003,
        "frozen": 0.0003,
        "one-task-fine-tuned": 0.001,
    }

    def tasks(self, role: Role, seed: int) -> list[Task]:
        factors = 2 ** np.random.default_rng(derive_seed(seed, Stream.TASKS)).uniform(-1, 1, (6, 3))
        numbers = range(4, 6) if role == "held-out" else range(4)
        return [
            Task(f"pole {number + 1}", EnvSource(_cart_pole, factors=factors[number].tolist()), (0, 200))
            for number in numbers
        ]


def _cart_pole(factors: list[float]) -> TimeLimit[Any, Any]:
    env = CartPoleEnv()
    env.length, env.masspole, env.force_mag = np.multiply((env.length, env.masspole, env.force_mag), factors).tolist()
    env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length
    return TimeLimit(env, 200)
