"""Temporal-difference control on a table. The same method bodies run on both engines."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from rlsandbox.agents.base import Agent, TaskSpaces
from rlsandbox.agents.hooks import names_reached, reads_second_argument
from rlsandbox.agents.readings import Reading
from rlsandbox.agents.schedules import Linear
from rlsandbox.agents.settings import Learned, Probability, Size
from rlsandbox.core.errors import InputError, NonFiniteError, require_memory
from rlsandbox.envs.encoders import IndexEncoder

NO_ACTION = -1


class TabularAgent(Agent):
    """Moves `q[state, action]` toward `reward + gamma * next_value(...)` after every step."""

    learning_rate: Probability = Linear(0.5, 0.0)
    gamma: Probability = 0.99
    epsilon: Probability = Linear(1.0, 0.0)
    initial_value: float = 0.0
    bins: Size | tuple[Size, ...] = 10
    """For Box observations: how many bins in every dimension, or in each."""
    bounds: tuple[tuple[float, float], ...] | None = None
    """For Box observations: a (low, high) for each dimension, in place of the env's own."""

    on_policy: ClassVar[bool] = True
    """Whether the action that `next_value` was shown is the one then taken."""
    tables: ClassVar[int] = 1
    """How many arrays the size of `q` the agent keeps, for the memory check."""
    fixed_after_setup = frozenset({"initial_value", "bins", "bounds"})
    way_to_masks = "self.legal_in(state)"

    q: Learned[np.ndarray]
    next_action: Learned[int] = NO_ACTION
    """Set it in `learn`, and the loop takes that action next instead of choosing, unless the episode ends."""
    _imagining_rng: np.random.Generator
    _has_masks = False
    _legal: np.ndarray
    """Each state's mask when it was last seen. Until there is one, a single row that allows all."""
    _backups_made = 0
    _backups_logged = 0
    _unlogged_squared_errors = 0.0

    @Reading
    def backups(self) -> int:
        return self._backups_made

    @property
    def next_value_reads_action(self) -> bool:
        return reads_second_argument(self, "next_value")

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
        self._imagining_rng = self.rng.spawn(1)[0]
        self.q = np.full((self.n_states, self.n_actions), self.initial_value)

    def next_value(self, state: int, action: int) -> float:
        """What the next `state` is worth. `choose` draws `action` there before the update, if it is needed."""
        raise NotImplementedError(f"{self.name} must define next_value.")

    def choose(self, state: int) -> int:
        """Epsilon-greedy, with ties broken at random."""
        q, n_actions = self.q, self.q.shape[1]
        if self.rng.random() < self.epsilon:
            return self._random_legal_action(state)
        best, ties = self.best_value(state), 0
        for action in range(n_actions):
            ties += 1 if q[state, action] == best and self._is_legal(state, action) else 0
        skip = self.random_index(ties) if ties > 1 else 0
        for action in range(n_actions):
            if q[state, action] == best and self._is_legal(state, action):
                if skip == 0:
                    return action
                skip -= 1
        raise NonFiniteError("an action value is NaN")

    def update(self, state: int, action: int, target: float) -> None:
        self.q[state, action] += self.learning_rate * (target - self.q[state, action])

    def learn(self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool) -> None:
        next_action = self.backup(state, action, reward, next_state, terminated)
        if self.on_policy:
            self.next_action = next_action

    def backup(self, state: int, action: int, reward: float, next_state: int, terminated: bool) -> int:
        """One update from one transition, real or imagined. Returns the action drawn in `next_state`, if any."""
        target, next_action = reward, NO_ACTION
        if not terminated:
            if self.on_policy:
                next_action = self.choose(next_state)
            elif self.next_value_reads_action:  # only then, or a `choose` that counts would count twice
                next_action = self._imagine_action(next_state)
            target = reward + self.gamma * self.next_value(next_state, next_action)
        if not math.isfinite(target):
            raise NonFiniteError("the update's target is not finite")
        error = target - self.q[state, action]
        self._backups_made += 1
        self._unlogged_squared_errors += error * error
        self.update(state, action, target)
        if not math.isfinite(self.q[state, action]):
            raise NonFiniteError("an updated action value is not finite")
        return next_action

    def best_value(self, state: int) -> float:
        """The highest value of a legal action. On both engines it is quicker than `self.q[state].max()`."""
        best: float = self.q[state, 0] if self._is_legal(state, 0) else -math.inf
        for action in range(1, self.q.shape[1]):
            value = self.q[state, action]
            best = value if value > best and self._is_legal(state, action) else best
        return best

    def legal_in(self, state: int) -> np.ndarray:
        """True for each action that was legal when the state was last seen."""
        mask: np.ndarray = self._legal[state if self._has_masks else 0]
        return mask

    def _is_legal(self, state: int, action: int) -> bool:
        return not self._has_masks or self._legal[state, action]

    def _random_legal_action(self, state: int) -> int:
        if not self._has_masks:
            return self.random_index(self.q.shape[1])
        count = 0
        for action in range(self.q.shape[1]):
            count += 1 if self._legal[state, action] else 0
        skip = self.random_index(count)
        for action in range(self.q.shape[1]):
            skip -= 1 if self._legal[state, action] else 0
            if skip < 0:
                break
        return action

    def _imagine_action(self, state: int) -> int:
        """From a stream of its own, so that to look at it changes none of the actions that are taken."""
        self.rng, self._imagining_rng = self._imagining_rng, self.rng
        action = self.choose(state)
        self.rng, self._imagining_rng = self._imagining_rng, self.rng
        return action

    def attach(self, spaces: Sequence[TaskSpaces], rng: np.random.Generator) -> None:
        super().attach(spaces, rng)
        self._legal = np.ones((1, self.n_actions), bool)

    def forget_masks(self) -> None:
        if self._has_masks:
            self._legal, self._has_masks = np.ones((1, self.n_actions), bool), False

    def remember_mask(self, state: int, mask: np.ndarray | None) -> None:
        if not self._has_masks:
            self._legal, self._has_masks = np.ones(self.q.shape, bool), True
        self._legal[state] = True if mask is None else mask

    def greedy_among(self, state: int, mask: np.ndarray) -> int:
        table, had_masks, row = self._legal, self._has_masks, self.legal_in(state).copy()
        self.remember_mask(state, mask)
        try:
            return super().greedy_among(state, mask)
        finally:  # to predict is not to learn
            self._legal[state] = row
            self._legal, self._has_masks = table, had_masks

    def mask_caveat(self) -> str:
        hook = "next_value" if "next_value" in names_reached(self, "learn") else "learn"
        heeds = {"_legal", "action_mask"} & names_reached(self, hook)
        if heeds or (hook == "next_value" and self.next_value_reads_action):
            return ""
        return f"its {hook} ignores the action masks, so illegal actions may count. Use best_value or legal_in."

    def start_training(self) -> None:
        if isinstance(table := vars(self).get("q"), np.ndarray) and table.dtype.kind != "f":
            raise InputError(f"{self.name}: q holds {table.dtype}, which would cut off every update. Make it float.")
        self._imagining_rng = self.rng.spawn(1)[0]

    def act(self, state: int) -> int:
        action, self.next_action = self.next_action, NO_ACTION
        return self.choose(state) if action == NO_ACTION else action

    def greedy(self, state: int) -> int:
        return int(np.where(self.legal_in(state), self.q[state], -np.inf).argmax())

    def legal_values(self, states: Any = slice(None)) -> np.ndarray:
        """Rows of `q`, with -inf for each action that was illegal."""
        return np.where(self._legal[states], self.q[states], -np.inf) if self._has_masks else self.q[states]

    def enter_episode(self) -> None:
        self.next_action = NO_ACTION
        self.begin_episode()

    def diagnostics(self) -> dict[str, float]:
        values = {"epsilon": self.epsilon, "learning_rate": self.learning_rate}
        some = slice(None, None, max(1, len(self.q) // 10_000))
        values["q_value"] = self.legal_values(some).max(axis=1).mean()
        if unlogged := self._backups_made - self._backups_logged:
            values["loss"] = self._unlogged_squared_errors / unlogged
        self._backups_logged, self._unlogged_squared_errors = self._backups_made, 0.0
        return values


def _written(count: int) -> str:
    return f"{count:,}" if count < 10**15 else f"10^{math.log10(count):.0f}"
