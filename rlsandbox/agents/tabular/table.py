"""Temporal-difference control on a table."""

import math
from collections.abc import Callable, Collection
from typing import Any, ClassVar, Literal

import numpy as np
from gymnasium import Space

from rlsandbox.agents.settings import Learned, Size
from rlsandbox.agents.tabular.td import TDAgent
from rlsandbox.core.errors import InputError, require_memory
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.encoders import IndexEncoder


class TabularAgent(TDAgent):
    """Moves `q[state, action]` toward `reward + gamma * next_value(...)` after every step."""

    bins: Size | tuple[Size, ...] | Literal["auto"] = "auto"
    """For Box observations: how many bins in every dimension, or in each. "auto" is 10, or one per whole number."""
    bounds: tuple[tuple[float, float], ...] | None = None
    """For Box observations: a (low, high) for each dimension, in place of the env's own."""

    tables: ClassVar[int] = 1
    """How many arrays the size of `q` the agent keeps, for the memory check."""
    fixed_after_setup = frozenset({"initial_value", "bins", "bounds"})

    q: Learned[np.ndarray]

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
        super().setup()
        self.q = np.full((self.n_states, self.n_actions), self.initial_value)

    def update(self, state: int, action: int, target: float) -> None:
        self.q[state, action] += self.learning_rate * (target - self.q[state, action])

    def legal_in(self, state: int) -> np.ndarray:
        """True for each action that was legal when the state was last seen."""
        mask: np.ndarray = self._legal[state if self._has_masks else 0]
        return mask

    def _value(self, state: int, action: int) -> float:
        return self.q[state, action]  # type: ignore[no-any-return]

    def _action_count(self) -> int:
        return self.q.shape[1]  # type: ignore[no-any-return]

    def _is_legal(self, state: int, action: int) -> bool:
        return not self._has_masks or self._legal[state, action]

    def forget_masks(self) -> None:
        if self._has_masks:
            self._legal, self._has_masks = np.ones((1, self.n_actions), bool), False

    def remember_mask(self, state: int, mask: np.ndarray, terminated: bool) -> None:
        if not self._has_masks:
            self._make_room_for_masks()
        if not terminated:
            for action in range(len(mask)):
                self._legal[state, action] = mask[action]

    def _make_room_for_masks(self) -> None:
        self._legal, self._has_masks = np.ones(self.q.shape, bool), True

    def greedy_among(self, state: int, mask: np.ndarray) -> int:
        table, had_masks, row = self._legal, self._has_masks, self.legal_in(state).copy()
        self.remember_mask(state, mask, False)
        try:
            return super().greedy_among(state, mask)
        finally:  # to predict is not to learn
            self._legal[state] = row
            self._legal, self._has_masks = table, had_masks

    def start_training(self) -> None:
        if isinstance(table := vars(self).get("q"), np.ndarray) and table.dtype.kind != "f":
            raise InputError(f"{self.name}: q holds {table.dtype}, which would cut off every update. Make it float.")
        super().start_training()

    def greedy(self, state: int) -> int:
        return int(np.where(self.legal_in(state), self.q[state], -np.inf).argmax())

    def untouched_by_acting(self) -> Collection[str]:
        is_look_up = is_stock(self, "TabularAgent.legal_in", "TabularAgent.make_encoder")
        return vars(self).keys() - {"encoders", "_legal"} if is_look_up else ()

    def legal_values(self, states: Any = slice(None)) -> np.ndarray:
        """Rows of `q`, with -inf for each action that was illegal."""
        return np.where(self._legal[states], self.q[states], -np.inf) if self._has_masks else self.q[states]

    def diagnostics(self) -> dict[str, float]:
        some = slice(None, None, max(1, len(self.q) // 10_000))
        return super().diagnostics() | {"q_value": self.legal_values(some).max(axis=1).mean()}


def _written(count: int) -> str:
    return f"{count:,}" if count < 10**15 else f"10^{math.log10(count):.0f}"
