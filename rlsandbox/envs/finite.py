"""A Gymnasium env from a table of transitions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from rlsandbox.core.errors import InputError, whole_number
from rlsandbox.envs import exact
from rlsandbox.envs.table import Outcome, TransitionTable

__all__ = ["FiniteMDP", "Outcome"]

_Outcomes = Iterable[Sequence[float]]
_Row = Sequence[_Outcomes] | Mapping[int, _Outcomes]


class FiniteMDP(gymnasium.Env[int, int]):
    """A finite MDP: it trains on the compiled engine, and is evaluated exactly.

    `transitions[state][action]` lists what can follow, as `Outcome`s or as tuples of
    (probability, next state, reward, terminated). `start` is a state, or a probability for each.
    """

    def __init__(
        self,
        transitions: Sequence[_Row] | Mapping[int, _Row],
        start: int | Sequence[float] = 0,
        *,
        time_limit: int | None = None,
    ) -> None:
        try:
            n_states, n_actions = len(transitions), max(len(transitions[s]) for s in range(len(transitions)))
            outcomes = [[transitions[s][a] for a in range(n_actions)] for s in range(n_states)]
        except (LookupError, ValueError) as error:
            raise InputError("transitions must list every state from 0 on, each with the same actions.") from error
        if isinstance(start, int | np.integer):
            start = [float(state == start) for state in range(n_states)]
        limit = 0 if time_limit is None else whole_number("time_limit", time_limit)
        table = TransitionTable.from_outcomes(outcomes, start, limit)
        table.check()
        self._adopt(table)

    @staticmethod
    def from_table(table: TransitionTable) -> "FiniteMDP":
        env = FiniteMDP.__new__(FiniteMDP)
        env._adopt(table)
        return env

    def optimal_q(self, gamma: float, horizon: int | None = None) -> np.ndarray:
        """[states, actions]: the best return after each action. The time limit counts only if given as `horizon`."""
        return exact.optimal_q(self.table, gamma, horizon)

    def optimal_values(self, gamma: float, horizon: int | None = None) -> np.ndarray:
        """The best return from each state."""
        return np.asarray(self.optimal_q(gamma, horizon).max(axis=1))

    def _adopt(self, table: TransitionTable) -> None:
        self.table, (n_states, n_actions, _) = table, table.probability.shape
        self.observation_space = gymnasium.spaces.Discrete(n_states)  # type: ignore[assignment]
        self.action_space = gymnasium.spaces.Discrete(n_actions)  # type: ignore[assignment]
        self.s = 0  # the toy-text envs' name for the current state
        self.elapsed = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.s, self.elapsed = self._draw(self.table.start), 0
        return self.s, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        table = self.table
        outcome = self.s, action, self._draw(table.probability[self.s, action])
        reward = float(table.reward[outcome])
        if table.reward_std[outcome] > 0:
            reward += float(table.reward_std[outcome]) * self.np_random.standard_normal()
        self.s = int(table.next_state[outcome])
        self.elapsed += 1
        return self.s, reward, bool(table.terminated[outcome]), self.elapsed == table.time_limit, self._info()

    def _info(self) -> dict[str, Any]:
        return {} if self.table.legal is None else {"action_mask": self.table.legal[self.s]}

    def _draw(self, probabilities: np.ndarray) -> int:
        # The toy-text envs draw the same way, so one compiled loop serves them and this class.
        return int((probabilities.cumsum() > self.np_random.random()).argmax())
