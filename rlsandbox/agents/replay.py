"""Experience replay: uniform or prioritized, with n-step returns worked out when a batch is drawn."""

import math
from typing import Any, NamedTuple

import numpy as np

from rlsandbox.agents import replay_kernels
from rlsandbox.agents.replay_kernels import RUNNING, TERMINATED, TRUNCATED

_MIN_PRIORITY = 1e-6


class Sample(NamedTuple):
    """The target of a row is `returns + discounts * value(next_states)`."""

    states: np.ndarray
    actions: np.ndarray
    returns: np.ndarray
    next_states: np.ndarray
    discounts: np.ndarray


class Replay:
    """The latest `capacity` steps of one env, with states kept in their own dtype."""

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.capacity, self.shape = capacity, shape
        self.states = np.zeros((capacity, *shape), dtype)
        self.next_states = np.zeros((capacity, *shape), dtype)
        self.actions = np.zeros(capacity, np.int64)
        self.rewards = np.zeros(capacity, np.float32)
        self.endings = np.zeros(capacity, np.uint8)
        self.added = 0

    @staticmethod
    def bytes_needed(capacity: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
        return capacity * (2 * math.prod(shape) * dtype.itemsize + 13)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(
        self, state: np.ndarray, action: int, reward: float, next_state: np.ndarray, terminated: bool, truncated: bool
    ) -> None:
        row = self.added % self.capacity
        self.states[row], self.next_states[row] = state, next_state
        self.actions[row], self.rewards[row] = action, reward
        self.endings[row] = TERMINATED if terminated else TRUNCATED if truncated else RUNNING
        self.added += 1

    def close_episode(self) -> None:
        """Keep n-step returns from running out of an episode that was abandoned midway."""
        newest = (self.added - 1) % self.capacity
        if self.added and self.endings[newest] == RUNNING:
            self.endings[newest] = TRUNCATED

    def draw(self, uniforms: np.ndarray, correction: float) -> tuple[np.ndarray, np.ndarray]:
        """A row for each number in [0, 1), and each row's weight in the loss."""
        return replay_kernels.draw_uniform(uniforms, len(self))

    def sample(self, rows: np.ndarray, n_steps: int, gamma: float) -> Sample:
        newest = (self.added - 1) % self.capacity
        last, returns, discounts = replay_kernels.n_step(self.rewards, self.endings, newest, rows, n_steps, gamma)
        return Sample(self.states.take(rows, 0), self.actions[rows], returns, self.next_states.take(last, 0), discounts)

    def report_errors(self, rows: np.ndarray, predictions: np.ndarray, targets: np.ndarray) -> None:
        """Uniform replay has no use for errors."""

    def state_dict(self) -> dict[str, Any]:
        columns = ("states", "next_states", "actions", "rewards", "endings")
        return {"added": self.added, "rows": {name: getattr(self, name)[: len(self)] for name in columns}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        for name, rows in state["rows"].items():
            getattr(self, name)[: len(rows)] = rows


class PrioritizedReplay(Replay):
    """Draws a row in proportion to its last error to the power `exponent` (Schaul et al., 2016)."""

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: np.dtype[Any], exponent: float) -> None:
        super().__init__(capacity, shape, dtype)
        self.exponent = exponent
        self.sum_tree = np.zeros(2 << (capacity - 1).bit_length())
        self.highest = 1.0

    def add(
        self, state: np.ndarray, action: int, reward: float, next_state: np.ndarray, terminated: bool, truncated: bool
    ) -> None:
        replay_kernels.set_priority(self.sum_tree, self.added % self.capacity, self.highest)
        super().add(state, action, reward, next_state, terminated, truncated)

    def draw(self, uniforms: np.ndarray, correction: float) -> tuple[np.ndarray, np.ndarray]:
        return replay_kernels.draw_prioritized(self.sum_tree, uniforms, correction)

    def report_errors(self, rows: np.ndarray, predictions: np.ndarray, targets: np.ndarray) -> None:
        priorities = (np.abs(predictions - targets, dtype=float) + _MIN_PRIORITY) ** self.exponent
        self.highest = max(self.highest, replay_kernels.set_priorities(self.sum_tree, rows, priorities))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"sum_tree": self.sum_tree, "highest": self.highest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.sum_tree, self.highest = state["sum_tree"], state["highest"]
