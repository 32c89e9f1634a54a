"""Temporal-difference control on a table. The same method bodies run on both engines."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from rlsandbox.agents.base import Agent
from rlsandbox.agents.schedules import Linear
from rlsandbox.agents.settings import Count, Learned, Probability
from rlsandbox.core.errors import NonFiniteError, require_memory
from rlsandbox.envs.spaces import IndexEncoder

NO_ACTION = -1


class TabularAgent(Agent):
    """Moves `q[state, action]` toward `reward + gamma * next_value(...)` after every step."""

    learning_rate: Probability = Linear(0.5, 0.0)
    gamma: Probability = 0.99
    epsilon: Probability = Linear(1.0, 0.0)
    initial_value: float = 0.0
    bins: Count | tuple[Count, ...] = 10
    """For Box observations: how many bins in every dimension, or in each."""
    bounds: tuple[tuple[float, float], ...] | None = None
    """For Box observations: a (low, high) for each dimension, in place of the env's own."""

    on_policy: ClassVar[bool] = True
    """Whether the action that `next_value` was shown is the one then taken."""
    tables: ClassVar[int] = 1
    """How many arrays the size of `q` the agent keeps, for the memory check."""
    setting_hooks: ClassVar[dict[str, str]] = {"epsilon": "choose", "learning_rate": "update", "gamma": "learn"}
    built_in_setup = frozenset({"initial_value", "bins", "bounds"})

    q: Learned[np.ndarray]
    next_action: Learned[int] = NO_ACTION
    squared_errors: Learned[float] = 0.0
    backups: Learned[int] = 0

    @property
    def n_states(self) -> int:
        return self.encoders[0].size  # type: ignore[attr-defined, no-any-return]

    def make_encoder(self, observations: Space[Any]) -> Callable[[Any], int]:
        return IndexEncoder(observations, self.bins, self.bounds)

    def setup(self) -> None:
        require_memory(
            min(8 * self.tables * self.n_states * self.n_actions, 10**300),
            f"a Q-table for {_written(self.n_states)} states and {self.n_actions} actions",
            "Lower bins, or use dqn.",
        )
        self.q = np.full((self.n_states, self.n_actions), self.initial_value)

    def next_value(self, state: int, action: int) -> float:
        """What the next `state` is worth. `action` was drawn there by `choose`, before the update."""
        raise NotImplementedError(f"{self.name} must define next_value.")

    def choose(self, state: int) -> int:
        """Epsilon-greedy, with ties broken at random."""
        q, n_actions = self.q, self.q.shape[1]
        if self.rng.random() < self.epsilon:
            return self.random_index(n_actions)
        best, ties = self.best_value(state), 0
        for action in range(n_actions):
            ties += 1 if q[state, action] == best else 0
        skip = self.random_index(ties) if ties > 1 else 0
        for action in range(n_actions):
            if q[state, action] == best:
                if skip == 0:
                    return action
                skip -= 1
        raise NonFiniteError("an action value is NaN")

    def update(self, state: int, action: int, target: float) -> None:
        self.q[state, action] += self.learning_rate * (target - self.q[state, action])

    def learn(self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool) -> None:
        next_action = self.backup(state, action, reward, next_state, terminated)
        if self.on_policy and not truncated:
            self.next_action = next_action

    def backup(self, state: int, action: int, reward: float, next_state: int, terminated: bool) -> int:
        """One update from one transition, real or imagined. Returns the action drawn in `next_state`."""
        target, next_action = reward, NO_ACTION
        if not terminated:
            next_action = self.choose(next_state)
            target = reward + self.gamma * self.next_value(next_state, next_action)
        if not math.isfinite(target):
            raise NonFiniteError("the update's target is not finite")
        error = target - self.q[state, action]
        self.squared_errors += error * error
        self.backups += 1
        self.update(state, action, target)
        if not math.isfinite(self.q[state, action]):
            raise NonFiniteError("an updated action value is not finite")
        return next_action

    def best_value(self, state: int) -> float:
        """The same as `self.q[state].max()`, and quicker on both engines."""
        best: float = self.q[state, 0]
        for action in range(1, self.q.shape[1]):
            value = self.q[state, action]
            best = value if value > best else best
        return best

    def act(self, state: int) -> int:
        action, self.next_action = self.next_action, NO_ACTION
        return self.choose(state) if action == NO_ACTION else action

    def greedy(self, state: int) -> int:
        return int(self.q[state].argmax())

    def start_training(self, engine: str) -> None:
        self.next_action = NO_ACTION

    def diagnostics(self) -> dict[str, float]:
        values = {"epsilon": self.epsilon, "learning_rate": self.learning_rate}
        values["q_value"] = self.q[:: max(1, len(self.q) // 10_000)].max(axis=1).mean()
        if self.backups:
            values["loss"] = self.squared_errors / self.backups
        self.squared_errors, self.backups = 0.0, 0
        return values


def _written(count: int) -> str:
    return f"{count:,}" if count < 10**15 else f"10^{math.log10(count):.0f}"
