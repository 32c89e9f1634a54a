"""Experience replay: uniform or prioritized, with n-step returns worked out when a batch is drawn."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from torch import Tensor

from rlsandbox.agents.base import Agent
from rlsandbox.agents.deep.seen_masks import SeenMasks
from rlsandbox.core.errors import InputError
from rlsandbox.records.snapshots import capture_attributes, is_state, restore_attributes

RUNNING, TERMINATED, TRUNCATED = range(3)

_MIN_ERROR = 1e-6
_BLOCK = 64
_BY_ROW = ("states", "next_states", "actions", "rewards", "endings")


class Batch(SimpleNamespace):
    """Rows of one task's replay, with any columns that were added. A row aims at `returns + discounts * value`."""

    obs: Tensor
    actions: Tensor
    returns: Tensor
    """The discounted rewards of up to `n_steps` steps."""
    discounts: Tensor
    """What is left of the discount after those steps: 0 where the episode terminated."""
    next_obs: Tensor
    weights: Tensor
    """Of each row in the loss. The library applies them."""
    rows: Tensor
    """Where each row lies in the replay."""
    action_mask: Tensor | None = None
    """[batch, actions], true for what is legal in `obs`. None until the env has given a mask."""
    next_action_mask: Tensor | None = None
    errors: Tensor | None = None
    """What prioritized replay goes by. Unless `batch_loss` sets it, it is the square root of each row's loss."""


class InHand:
    """Each task's batch that is being learned from. It is no learned state, so a copy starts blank."""

    __slots__ = ("batches",)

    def __init__(self) -> None:
        self.batches: dict[int, Batch] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return InHand, ()


class Replay:
    """The latest `capacity` steps of one env, with states kept in their own dtype.

    A subclass may draw in its own way and add columns. Whatever it keeps on `self` is checkpointed.
    """

    masks: np.ndarray | None = None
    """[capacity, 2, actions]: of the state and of the next one."""

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.capacity = capacity
        self.states = np.zeros((capacity, *shape), dtype)
        self.next_states = np.zeros((capacity, *shape), dtype)
        self.actions = np.zeros(capacity, np.int64)
        self.rewards = np.zeros(capacity, np.float32)
        self.endings = np.zeros(capacity, np.uint8)
        self.columns: dict[str, np.ndarray] = {}
        self.seen_masks = SeenMasks(capacity + 1)
        self.added = 0

    @staticmethod
    def bytes_needed(capacity: int, shape: tuple[int, ...], dtype: DTypeLike) -> int:
        return capacity * (2 * math.prod(shape) * np.dtype(dtype).itemsize + 13)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    @property
    def next_row(self) -> int:
        """The row that the next `add` fills."""
        return self.added % self.capacity

    def add_column(self, name: str, shape: tuple[int, ...] = (), dtype: DTypeLike = np.float32) -> None:
        """Write to it as `columns[name][row]`, and it reaches the loss as `batch.name`."""
        if name in Batch.__annotations__.keys() - {"action_mask", "next_action_mask"}:
            raise InputError(f"a column cannot be called {name!r}, as every batch has that. Rename it.")
        self.columns[name] = np.zeros((self.capacity, *shape), dtype)

    def add(
        self, state: np.ndarray, action: int, reward: float, next_state: np.ndarray, terminated: bool, truncated: bool
    ) -> None:
        row = self.next_row
        self.states[row], self.next_states[row] = state, next_state
        self.actions[row], self.rewards[row] = action, reward
        self.endings[row] = TERMINATED if terminated else TRUNCATED if truncated else RUNNING
        if self.seen_masks.count:
            if self.masks is None:
                self.masks = np.ones((self.capacity, 2, self.seen_masks.masks.shape[1]), bool)
            self.masks[row, 0], self.masks[row, 1] = self.seen_masks.of_step(state, next_state, terminated)
        elif self.masks is not None:
            self.masks[row] = True
        self.added += 1

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Which rows to learn from."""
        return (rng.random(count) * len(self)).astype(np.int64)

    def weights(self, rows: np.ndarray, correction: float) -> np.ndarray:
        """Each row's weight in the loss, to make up for drawing some more often than others."""
        return np.ones(len(rows), np.float32)

    def report_errors(self, rows: np.ndarray, errors: np.ndarray, exponent: float) -> None:
        """Called after each update, with the size of each row's error."""

    def sample(self, rows: np.ndarray, n_steps: int, gamma: float) -> dict[str, np.ndarray]:
        """The fields of a `Batch`. A return stops at the end of an episode and at the newest row."""
        last, newest = rows, (self.added - 1) % self.capacity
        returns, discounts = self.rewards[rows].astype(float), np.full(len(rows), gamma)
        for _ in range(n_steps - 1):
            goes_on = (self.endings[last] == RUNNING) & (last != newest)
            last = (last + goes_on) % self.capacity
            returns += goes_on * discounts * self.rewards[last]
            discounts[goes_on] *= gamma
        discounts[self.endings[last] == TERMINATED] = 0
        fields = {
            "obs": self.states.take(rows, 0).astype(np.float32, copy=False),
            "actions": self.actions[rows],
            "returns": returns.astype(np.float32),
            "discounts": discounts.astype(np.float32),
            "next_obs": self.next_states.take(last, 0).astype(np.float32, copy=False),
        } | {name: column.take(rows, 0) for name, column in self.columns.items()}
        if self.masks is not None:
            fields |= {"action_mask": self.masks[rows, 0], "next_action_mask": self.masks[last, 1]}
        return fields

    def close_episode(self) -> None:
        """Keep n-step returns from running out of an episode that was abandoned midway."""
        if self.added and self.endings[self.next_row - 1] == RUNNING:
            self.endings[self.next_row - 1] = TRUNCATED

    def state_dict(self) -> dict[str, Any]:
        return capture_attributes(self._filled_part(), type(self).__name__, exact=True)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        attributes = self._filled_part()  # its arrays are views, so they are filled in place
        restore_attributes(state, attributes)
        vars(self).update({name: value for name, value in attributes.items() if name not in _BY_ROW})

    def _filled_part(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if is_state(value) and not isinstance(value, Agent)}
        return own | {name: own[name][: len(self)] for name in _BY_ROW}


class PrioritizedReplay(Replay):
    """Draws a row in proportion to its last error to some power (Schaul et al., 2016).

    Priorities lie in blocks whose sums are kept, so that a draw picks a block and then a row in it.
    """

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        super().__init__(capacity, shape, dtype)
        self.priorities = np.zeros((math.ceil(capacity / _BLOCK), _BLOCK))
        self.block_sums = np.zeros(len(self.priorities))
        self.highest = 1.0

    def add(
        self, state: np.ndarray, action: int, reward: float, next_state: np.ndarray, terminated: bool, truncated: bool
    ) -> None:
        self._set_priorities(self.next_row, self.highest)
        super().add(state, action, reward, next_state, terminated, truncated)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """One row from each equal slice of the total priority."""
        ends = self.block_sums.cumsum()
        masses = (np.arange(count) + rng.random(count)) / count * ends[-1]
        blocks = ends[:-1].searchsorted(masses, side="right")
        masses -= ends[blocks] - self.block_sums[blocks]
        places = (self.priorities[blocks].cumsum(axis=1) <= masses[:, None]).sum(axis=1)
        return np.asarray(np.minimum(blocks * _BLOCK + places, len(self) - 1))  # rounding may lead past the last row

    def weights(self, rows: np.ndarray, correction: float) -> np.ndarray:
        """Importance weights, scaled to at most 1."""
        priorities = self.priorities.take(rows)
        return np.asarray((priorities.min() / priorities) ** correction, np.float32)

    def report_errors(self, rows: np.ndarray, errors: np.ndarray, exponent: float) -> None:
        priorities = (errors.astype(float) + _MIN_ERROR) ** exponent
        self._set_priorities(rows, priorities)
        self.highest = max(self.highest, float(priorities.max()))

    def _set_priorities(self, rows: int | np.ndarray, priorities: float | np.ndarray) -> None:
        blocks, places = divmod(rows, _BLOCK)
        self.priorities[blocks, places] = priorities
        self.block_sums[blocks] = self.priorities[blocks].sum(axis=-1)
