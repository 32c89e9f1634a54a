"""Experience replay: uniform or prioritized, with n-step returns worked out when a batch is drawn."""

import contextlib
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from rlsandbox.agents.base import Agent
from rlsandbox.agents.deep.priorities import importance_weights, prioritize, rows_by_priority
from rlsandbox.core.errors import InputError
from rlsandbox.envs.attributes import Digests
from rlsandbox.records.snapshots import capture_attributes, is_state, restore_attributes

RUNNING, TERMINATED, TRUNCATED = range(3)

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


class CurrentBatches:
    """Each task's batch that is being learned from. It is no learned state, so a copy starts blank."""

    __slots__ = ("batches",)

    def __init__(self) -> None:
        self.batches: dict[int, Batch] = {}

    @contextlib.contextmanager
    def holding(self, task: int, batch: Batch) -> Iterator[None]:
        earlier, self.batches = self.batches, {task: batch}
        try:
            yield
        finally:
            self.batches = earlier

    def __reduce__(self) -> tuple[Any, ...]:
        return CurrentBatches, ()


class LatestStep:
    """The two states that the env gave last, and their masks."""

    def __init__(self, state: np.ndarray, n_actions: int) -> None:
        self.states, self.masks = np.stack([state, state]), np.ones((2, n_actions), bool)
        self.states_since_add = 0

    def advance(self, state: np.ndarray, mask: np.ndarray) -> None:
        self.states[0] = self.states[1]
        self.masks[0] = self.masks[1]
        self.states[1] = state
        self.masks[1] = mask
        self.states_since_add += 1

    def masks_for(self, state: np.ndarray, next_state: np.ndarray) -> np.ndarray:
        """A hook may have altered the states, as long as it stores one step for each that the env takes."""
        is_in_step = 1 <= self.states_since_add <= 2  # a reset gives one more
        if not (is_in_step or (np.array_equal(state, self.states[0]) and np.array_equal(next_state, self.states[1]))):
            raise InputError(
                "a step that is stored late or more than once needs its action masks. In learn, keep "
                "self.step_masks with the step, and pass them to the replay's add as masks=."
            )
        self.states_since_add = 0
        return self.masks

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class Replay:
    """The latest `capacity` steps of one env, with states kept in their own dtype.

    A subclass may draw in its own way and add columns. Whatever it keeps on `self` is checkpointed.
    """

    masks: np.ndarray | None = None
    """[capacity, 2, actions]: of the state and of the next one."""
    latest: "LatestStep | None" = None
    """While an env gives masks."""
    env_constants: Digests | None = None
    """Tells the env that its rows came from, once `train` has finished."""

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.capacity = capacity
        self.states = np.zeros((capacity, *shape), dtype)
        self.next_states = np.zeros((capacity, *shape), dtype)
        self.actions = np.zeros(capacity, np.int64)
        self.rewards = np.zeros(capacity, np.float32)
        self.endings = np.zeros(capacity, np.uint8)
        self.columns: dict[str, np.ndarray] = {}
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
        self,
        state: np.ndarray,
        action: int,
        reward: float,
        next_state: np.ndarray,
        terminated: bool,
        truncated: bool,
        masks: np.ndarray | None = None,
    ) -> None:
        """`masks` are those of the two states. By default they are the env's latest."""
        row = self.next_row
        if masks is not None:
            self._store_masks(row, np.asarray(masks))
        elif self.latest is not None:
            self._store_masks(row, self.latest.masks_for(state, next_state))
        elif self.masks is not None:
            self.masks[row] = True
        self.states[row] = state
        if np.count_nonzero(self.states[row] != self.next_states[row - 1]):  # far quicker than array_equal
            self.close_episode()
        self.next_states[row] = next_state
        self.actions[row], self.rewards[row] = action, reward
        self.endings[row] = TERMINATED if terminated else TRUNCATED if truncated else RUNNING
        self.added += 1

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Which rows to learn from."""
        return (rng.random(count) * len(self)).astype(np.int64)

    def weights(self, rows: np.ndarray, correction: float) -> np.ndarray:
        """Each row's weight in the loss, to make up for drawing some more often than others."""
        return np.ones(len(rows), np.float32)

    def report_errors(self, rows: np.ndarray, errors: np.ndarray, exponent: float) -> None:
        """Called after each update, with the size of each row's error."""

    def sample(self, rows: Tensor, n_steps: int, gamma: float) -> dict[str, Tensor]:
        """The fields of a `Batch`. A return stops at the end of an episode and at the newest row."""
        last, newest = rows, (self.added - 1) % self.capacity
        returns, discounts = _take(self.rewards, rows).double(), gamma * torch.ones(len(rows), dtype=torch.float64)
        for _ in range(n_steps - 1):
            goes_on = (_take(self.endings, last) == RUNNING) & (last != newest)
            last = last + goes_on
            last = torch.where(last == self.capacity, 0, last)
            returns = returns + goes_on * discounts * _take(self.rewards, last)
            discounts = torch.where(goes_on, discounts * gamma, discounts)
        fields = {
            "obs": _take(self.states, rows).float(),
            "actions": _take(self.actions, rows),
            "returns": returns.float(),
            "discounts": (discounts * (_take(self.endings, last) != TERMINATED)).float(),
            "next_obs": _take(self.next_states, last).float(),
        } | {name: _take(column, rows) for name, column in self.columns.items()}
        if self.masks is not None:
            fields |= {"action_mask": _take(self.masks, rows)[:, 0], "next_action_mask": _take(self.masks, last)[:, 1]}
        return fields

    def clear(self) -> None:
        self.added = 0

    def close_episode(self) -> None:
        """Keep n-step returns from running on from the newest row, as the next one will not follow from it."""
        if self.added > 0 and self.endings[self.next_row - 1] == RUNNING:
            self.endings[self.next_row - 1] = TRUNCATED

    def remember_mask(self, state: np.ndarray, mask: np.ndarray) -> None:
        """What the agent calls with each new state, once the env has given a mask."""
        if self.latest is None:
            self.latest = LatestStep(state, len(mask))
        if self.masks is None:
            self.masks = np.ones((self.capacity, 2, len(mask)), bool)
        self.latest.advance(state, mask)

    def _store_masks(self, row: int, masks: np.ndarray) -> None:
        if self.masks is None:
            self.masks = np.ones((self.capacity, *masks.shape), bool)
        self.masks[row] = masks

    def state_dict(self) -> dict[str, Any]:
        return capture_attributes(self._filled_part(), type(self).__name__, exact=True)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        if state.get("latest"):
            self.latest = LatestStep(self.states[0], 0)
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
        self,
        state: np.ndarray,
        action: int,
        reward: float,
        next_state: np.ndarray,
        terminated: bool,
        truncated: bool,
        masks: np.ndarray | None = None,
    ) -> None:
        row = self.next_row
        super().add(state, action, reward, next_state, terminated, truncated, masks)
        block, place = divmod(row, _BLOCK)
        self.block_sums[block] += self.highest - self.priorities[block, place]
        self.priorities[block, place] = self.highest

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """One row from each equal slice of the total priority."""
        return rows_by_priority(self.priorities, self.block_sums, rng.random(count), len(self))

    def weights(self, rows: np.ndarray, correction: float) -> np.ndarray:
        """Importance weights, scaled to at most 1."""
        return importance_weights(self.priorities, rows, correction)

    def report_errors(self, rows: np.ndarray, errors: np.ndarray, exponent: float) -> None:
        self.highest = max(self.highest, prioritize(self.priorities, self.block_sums, rows, errors, exponent))

    def clear(self) -> None:
        super().clear()
        self.priorities[:], self.block_sums[:], self.highest = 0, 0, 1.0


def _take(array: np.ndarray, rows: Tensor) -> Tensor:
    return torch.from_numpy(array).index_select(0, rows)
