"""Temporal-difference control, however the values are stored. The same method bodies run on both engines."""

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from rlsandbox.agents.base import Agent, TaskSpaces
from rlsandbox.agents.readings import Fixed, Reading
from rlsandbox.agents.scalers import Scaler
from rlsandbox.agents.schedules import Linear
from rlsandbox.agents.settings import Learned, Probability
from rlsandbox.core.errors import InputError, NonFiniteError

NO_ACTION = -1


class UndrawnActionError(InputError):
    """A `next_value` has used an action that was not drawn."""


class Undrawn:
    """Stands for an action that was not drawn. It can be handed on, and any use of it raises."""

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UndrawnActionError(
            "next_value uses its action, which an off-policy agent draws only if asked. "
            "Declare next_value_uses_action = True on the class."
        )

    __index__ = __int__ = __float__ = __bool__ = __hash__ = __array__ = __neg__ = __abs__ = __invert__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __sub__ = __rsub__ = _refuse
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse
    __pow__ = __rpow__ = __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __divmod__ = _refuse
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __deepcopy__ = _refuse


UNDRAWN: Any = Undrawn()


class TDAgent(Agent):
    """Moves an action's value toward `reward + gamma * next_value(...)` after every step."""

    learning_rate: Probability = Linear(0.5, 0.0)
    gamma: Probability = 0.99
    epsilon: Probability = Linear(1.0, 0.0)
    initial_value: float = 0.0

    on_policy: ClassVar[bool] = True
    """Whether the action that `next_value` was shown is the one then taken."""
    next_value_uses_action: ClassVar[bool] = False
    """Whether an off-policy `next_value` needs its `action`. That costs a second call of `choose` in each step."""
    mask_hint = "self.legal_in(state)"

    next_action: Learned[int] = NO_ACTION
    """Set it in `learn`, and the loop takes that action next instead of choosing, unless the episode ends."""
    _imagining_rng: np.random.Generator
    _has_masks = False
    _legal: np.ndarray
    """Rows of masks. Until the env gives one, a single row that allows all."""
    _backups_made = 0
    _backups_logged = 0
    _unlogged_squared_errors = 0.0

    @Reading
    def backups(self) -> int:
        return self._backups_made

    @Fixed
    def _draws_next_action(self) -> bool:
        """Only where it is needed, or a `choose` that counts would count twice."""
        return bool(self.on_policy or self.next_value_uses_action)

    # What depends on how the values are stored

    @abstractmethod
    def update(self, state: Any, action: int, target: float) -> None:
        """Move the action's value toward the target."""

    @abstractmethod
    def _value(self, state: Any, action: int) -> float: ...

    @abstractmethod
    def _is_legal(self, state: Any, action: int) -> bool: ...

    @abstractmethod
    def _action_count(self) -> int:
        """`n_actions`, from the shape of an array: compiled code then needs no check of an action's bounds."""

    # Hooks

    def setup(self) -> None:
        self._imagining_rng = self.rng.spawn(1)[0]

    def next_value(self, state: Any, action: int) -> float:
        """What the next `state` is worth. `choose` draws `action` there before the update, if it is needed."""
        raise NotImplementedError(f"{self.name} must define next_value.")

    def choose(self, state: Any) -> int:
        """Epsilon-greedy, with ties broken at random."""
        n_actions = self._action_count()
        if self.rng.random() < self.epsilon:
            return self._random_legal_action(state)
        best, ties = self.best_value(state), 0
        for action in range(n_actions):
            ties += 1 if self._value(state, action) == best and self._is_legal(state, action) else 0
        skip = self.random_index(ties) if ties > 1 else 0
        for action in range(n_actions):
            if self._value(state, action) == best and self._is_legal(state, action):
                if skip == 0:
                    return action
                skip -= 1
        raise NonFiniteError("an action value is NaN")

    def learn(self, state: Any, action: int, reward: float, next_state: Any, terminated: bool, truncated: bool) -> None:
        next_action = self.backup(state, action, reward, next_state, terminated)
        if self.on_policy:
            self.next_action = next_action

    def backup(self, state: Any, action: int, reward: float, next_state: Any, terminated: bool) -> int:
        """One update from one transition, real or imagined. Returns the action drawn in `next_state`, if any."""
        target, next_action = reward, NO_ACTION
        if not terminated:
            if self._draws_next_action:
                next_action = self.choose(next_state) if self.on_policy else self._imagine_action(next_state)
                target = reward + self.gamma * self.next_value(next_state, next_action)
            else:  # compiled code has no type that holds both an action and UNDRAWN, so the call is written twice
                target = reward + self.gamma * self.next_value(next_state, UNDRAWN)
        if not math.isfinite(target):
            raise NonFiniteError("the update's target is not finite")
        error = target - self._value(state, action)
        self._backups_made += 1
        self._unlogged_squared_errors += error * error
        self.update(state, action, target)
        if not math.isfinite(self._value(state, action)):
            raise NonFiniteError("an updated action value is not finite")
        return next_action

    def best_value(self, state: Any) -> float:
        """The highest value of a legal action."""
        best: float = self._value(state, 0) if self._is_legal(state, 0) else -math.inf
        for action in range(1, self._action_count()):
            value = self._value(state, action)
            best = value if value > best and self._is_legal(state, action) else best
        return best

    def _random_legal_action(self, state: Any) -> int:
        if not self._has_masks:
            return self.random_index(self._action_count())
        count = 0
        for action in range(self._action_count()):
            count += 1 if self._is_legal(state, action) else 0
        skip = self.random_index(count)
        for action in range(self._action_count()):
            skip -= 1 if self._is_legal(state, action) else 0
            if skip < 0:
                break
        return action

    def _imagine_action(self, state: Any) -> int:
        """From a stream of its own, so that to look at it changes none of the actions that are taken."""
        self.rng, self._imagining_rng = self._imagining_rng, self.rng
        action = self.choose(state)
        self.rng, self._imagining_rng = self._imagining_rng, self.rng
        return action

    def attach(self, spaces: Sequence[TaskSpaces], rng: np.random.Generator, scaler: Scaler | None = None) -> None:
        super().attach(spaces, rng, scaler)
        self._legal = np.ones((1, self.n_actions), bool)

    def mask_caveat(self, reads: Collection[str]) -> str:
        hook = "next_value" if "learn: next_value" in reads else "learn"
        if not reads or any(f"{hook}: {name}" in reads for name in ("_legal", "action_mask")):
            return ""
        return f"its {hook} ignores the action masks, so illegal actions may count. Use best_value or legal_in."

    def start_training(self) -> None:
        self._imagining_rng = self.rng.spawn(1)[0]

    def act(self, state: Any) -> int:
        action, self.next_action = self.next_action, NO_ACTION
        return self.choose(state) if action == NO_ACTION else action

    def enter_episode(self) -> None:
        self.next_action = NO_ACTION
        self.begin_episode()

    def diagnostics(self) -> dict[str, float]:
        values = {"epsilon": self.epsilon, "learning_rate": self.learning_rate}
        if unlogged := self._backups_made - self._backups_logged:
            values["loss"] = self._unlogged_squared_errors / unlogged
        self._backups_logged, self._unlogged_squared_errors = self._backups_made, 0.0
        return values
