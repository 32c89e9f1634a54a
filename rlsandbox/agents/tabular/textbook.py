"""The tabular family of Sutton and Barto (2018), chapters 6, 8 and 12."""

from collections.abc import Callable, Collection
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium import Space

from rlsandbox.agents.settings import Learned, Probability, SizeFromZero, settings_of
from rlsandbox.agents.tabular.table import TabularAgent
from rlsandbox.agents.tabular.traces import Traces
from rlsandbox.envs.encoders import IndexEncoder
from rlsandbox.envs.parts import is_countable

_NEGLIGIBLE_TRACE = 1e-12


class Sarsa(TabularAgent):
    """On-policy TD control (Rummery and Niranjan, 1994)."""

    def next_value(self, state: int, action: int) -> float:
        return float(self.q[state, action])


class QLearning(TabularAgent):
    """Off-policy TD control (Watkins, 1989)."""

    on_policy = False

    def next_value(self, state: int, action: int) -> float:
        return self.best_value(state)


class ExpectedSarsa(TabularAgent):
    """Backs up the epsilon-greedy policy's expected value (van Seijen et al., 2009)."""

    on_policy = False

    def next_value(self, state: int, action: int) -> float:
        total, count = 0.0, 0
        for other in range(self.q.shape[1]):  # in a fixed order, which `sum` does not promise
            if self._is_legal(state, other):
                total, count = total + self.q[state, other], count + 1
        return (1 - self.epsilon) * self.best_value(state) + self.epsilon * total / count


class DoubleQLearning(TabularAgent):
    """One estimate picks the best action and the other values it (van Hasselt, 2010). `q` is their mean."""

    on_policy = False
    tables = 3
    estimates: Learned[np.ndarray]
    side: Learned[int] = 0
    """Which estimate learns next."""

    def setup(self) -> None:
        super().setup()
        self.estimates = np.stack([self.q, self.q])
        self.side = self.random_index(2)

    def next_value(self, state: int, action: int) -> float:
        picker, best, ties = self.estimates[self.side, state], 0, 0
        for other in range(len(picker)):
            if not self._is_legal(state, other):
                continue
            if ties == 0 or picker[other] > picker[best]:
                best, ties = other, 1
            elif picker[other] == picker[best]:
                ties += 1
                best = other if self.random_index(ties) == 0 else best
        return float(self.estimates[1 - self.side, state, best])

    def update(self, state: int, action: int, target: float) -> None:
        pair = self.estimates[:, state, action]
        pair[self.side] += self.learning_rate * (target - pair[self.side])
        self.q[state, action] = (pair[0] + pair[1]) / 2
        self.side = self.random_index(2)


class SarsaLambda(Sarsa, Traces):
    """SARSA with replacing eligibility traces (Singh and Sutton, 1996)."""

    trace_decay: Probability = 0.5
    """Lambda. At 0 this is SARSA."""

    tables = 4

    def setup(self) -> None:
        super().setup()
        self.traces = np.zeros_like(self.q)
        self.trail = np.zeros((self.q.size, 2), dtype=np.int64)

    def begin_episode(self) -> None:
        self._clear_traces()

    def update(self, state: int, action: int, target: float) -> None:
        change = self.learning_rate * (target - self.q[state, action])
        self._renew_trace(state, action)
        self._spread(change, self.q, self.gamma * self.trace_decay, _NEGLIGIBLE_TRACE)


class DynaQ(QLearning):
    """Q-learning that also replays what last followed each pair it has tried (Sutton, 1990)."""

    planning_steps: SizeFromZero = 10

    tables = 7
    rehearsal_caps = MappingProxyType({"planning_steps": 2})
    model: Learned[np.ndarray]
    """A row for each pair tried: state, action, reward, next state, terminated."""
    model_rows: Learned[np.ndarray]
    model_size: Learned[int] = 0

    def setup(self) -> None:
        super().setup()
        self.model = np.zeros((self.q.size, 5))
        self.model_rows = np.full(self.q.shape, -1)

    def learn(self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool) -> None:
        self.backup(state, action, reward, next_state, terminated)
        if self.model_rows[state, action] < 0:
            self.model_rows[state, action] = self.model_size
            self.model_size += 1
        row = self.model[self.model_rows[state, action]]
        row[0], row[1], row[2], row[3], row[4] = state, action, reward, next_state, terminated
        for _ in range(self.planning_steps):
            row = self.model[self.random_index(self.model_size)]
            self.backup(int(row[0]), int(row[1]), row[2], int(row[3]), row[4] != 0)


_MOST_STATES_OF_RANDOM_PLAY = 10**7
"""It tells states apart only so that it can be compiled and evaluated exactly."""


class RandomAgent(TabularAgent):
    """Acts uniformly at random, when evaluated too: the floor that a learner must beat."""

    declared_used = tuple(settings_of(TabularAgent))  # it takes them so that it can stand beside agents that read them

    def make_encoder(self, observations: Space[Any]) -> Callable[[Any], int]:
        table = IndexEncoder(observations, self.bins, self.bounds) if is_countable(observations) else OneState()
        return table if table.size <= _MOST_STATES_OF_RANDOM_PLAY else OneState()

    def choose(self, state: int) -> int:
        return self._random_legal_action(state)

    def learn(self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool) -> None:
        pass

    def greedy(self, state: int) -> int:
        return self.choose(state)

    def diagnostics(self) -> dict[str, float]:
        return {}

    def mask_caveat(self, reads: Collection[str]) -> str:
        return ""


class OneState:
    size = 1

    def __call__(self, observation: Any) -> int:
        return 0
