"""Temporal-difference control with a linear function of tiles (Sutton and Barto, 2018, sections 10.1 and 12.7)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space

from rlsandbox.agents.schedules import Linear
from rlsandbox.agents.settings import Learned, Probability, Size
from rlsandbox.agents.tabular.td import NO_ACTION, TDAgent
from rlsandbox.agents.tabular.traces import Traces
from rlsandbox.core.errors import NonFiniteError, require_memory
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.tiles import TileEncoder

_NEGLIGIBLE_TRACE = 1e-6


class TileSarsa(TDAgent, Traces):
    """Semi-gradient SARSA. A state is its tiles, one in each tiling, and an action's value the sum of their weights."""

    epsilon = Linear(0.5, 0.0)
    tilings: Size = 8
    tiles: Size | tuple[Size, ...] = 8
    """How many tiles span each Box dimension. A tiling has one more, as it is shifted."""
    bounds: tuple[tuple[float, float], ...] | None = None
    """A (low, high) for each Box dimension, in place of the env's own."""
    trace_decay: Probability = 0.0
    """Lambda, for replacing traces. At 0 there are none."""

    fixed_after_setup = frozenset({"initial_value", "tilings", "tiles", "bounds"})

    weights: Learned[np.ndarray]
    """[tiles, actions]"""

    def make_encoder(self, observations: Space[Any]) -> Callable[[Any], np.ndarray]:
        return TileEncoder(observations, self.tilings, self.tiles, self.bounds)

    def setup(self) -> None:
        super().setup()
        shape = self.encoders[0].size, self.n_actions  # type: ignore[attr-defined]
        require_memory(16 * shape[0] * shape[1], f"the weights of {shape[0]:,} tiles", "Lower tilings.")
        self.weights, self.traces = np.full(shape, self.initial_value / self.tilings), np.zeros(shape)
        self.trail = np.zeros((self.tilings, 2), np.int64)

    def value(self, state: np.ndarray, action: int) -> float:
        total = 0.0
        for tile in state:  # in a fixed order, which `sum` does not promise
            total += self.weights[tile, action]
        return total

    def values(self, state: np.ndarray) -> np.ndarray:
        """`value` for each action."""
        return np.array([self.value(state, action) for action in range(self._action_count())])

    def next_value(self, state: np.ndarray, action: int) -> float:
        return self.value(state, action)

    def update(self, state: np.ndarray, action: int, target: float) -> None:
        change = self.learning_rate / len(state) * (target - self.value(state, action))
        if self.trace_decay > 0:
            for tile in state:
                self._renew_trace(tile, action)
            self._spread(change, self.weights, self.gamma * self.trace_decay, _NEGLIGIBLE_TRACE)
        else:
            for tile in state:
                self.weights[tile, action] += change

    def greedy(self, state: np.ndarray) -> int:
        best = self.best_value(state)
        for action in range(self._action_count()):
            if self.value(state, action) == best and self._is_legal(state, action):
                return action
        raise NonFiniteError("an action value is NaN")

    def legal_in(self, state: np.ndarray) -> np.ndarray:
        """The mask that came with the latest observation."""
        return self._legal[0]  # type: ignore[no-any-return]

    # For loops and studies

    def required_reads(self) -> dict[str, str]:
        refusal = "its own values would do nothing. Override value(state, action)."
        return {} if is_stock(self, "TileSarsa.values") else {"values": refusal}

    def enter_episode(self) -> None:
        self._clear_traces()
        self.next_action = NO_ACTION
        self.begin_episode()

    def remember_mask(self, state: np.ndarray, mask: np.ndarray, terminated: bool) -> None:
        if not terminated:
            self._legal[0], self._has_masks = mask, True

    def forget_masks(self) -> None:
        self._legal[0], self._has_masks = True, False

    def greedy_among(self, state: np.ndarray, mask: np.ndarray) -> int:
        latest, had_masks = self._legal[0].copy(), self._has_masks
        self.remember_mask(state, mask, False)
        try:
            return super().greedy_among(state, mask)
        finally:  # to predict is not to learn
            self._legal[0], self._has_masks = latest, had_masks

    def stop_training(self) -> None:
        self.forget_masks()

    def _value(self, state: np.ndarray, action: int) -> float:
        return self.value(state, action)

    def _is_legal(self, state: np.ndarray, action: int) -> bool:
        return not self._has_masks or self._legal[0, action]

    def _action_count(self) -> int:
        return self.weights.shape[1]  # type: ignore[no-any-return]
