"""An env whose dynamics are a few NumPy methods, which compile together with the agent."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from rlsandbox.core.errors import EnvError, InputError
from rlsandbox.envs.copying import deep_copy
from rlsandbox.records.snapshots import capture_attributes, is_state, restore_attributes

# Gymnasium's own, and the methods that a run may listen to.
_NOT_STATE = {"observation_space", "action_space", "spec", "metadata", "render_mode", "step", "reset"}


class Simulator(gymnasium.Env[Any, Any], ABC):
    """Subclass it, set the two spaces, and write `start`, `move` and `observe`. Keep the state on `self`."""

    time_limit: int | None = None
    elapsed = 0
    """The steps that this episode has taken."""
    _is_set_up = False
    _is_held_still = False

    # Hooks

    def setup(self) -> None:
        """Begin a run: draw or reset what lasts from one episode to the next."""

    @abstractmethod
    def start(self) -> None:
        """Begin an episode."""

    @abstractmethod
    def move(self, action: int) -> tuple[float, bool]:
        """Take one step. Returns the reward, and whether the episode terminated."""

    @abstractmethod
    def observe(self) -> Any:
        """What the agent sees now: a number, a tuple of numbers, or an array."""

    def drift(self) -> None:
        """Change the world after a step of training. In an evaluation it stands still."""

    def info(self) -> dict[str, Any]:
        """What comes with each observation. It must change nothing."""
        return {}

    @property
    def rng(self) -> np.random.Generator:
        return self.np_random

    @rng.setter
    def rng(self, _: object) -> None:
        raise InputError("a Simulator has self.rng already, which each run seeds. Draw from it, and do not assign it.")

    # Gymnasium's side

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        _require_hooks(self)
        if options:
            raise InputError(f"a Simulator's reset takes no options, such as {options}. Pass them to its constructor.")
        if not self._is_set_up or (seed is not None and not self._is_held_still):
            self.setup()
            self._is_set_up = True
        self._begin()
        return self._observation(), self.info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, terminated, truncated = self._advance(int(action))
        if isinstance(terminated, float | np.floating):
            raise EnvError(
                f"{type(self).__name__}.move gave {terminated} for terminated", "Return (reward, terminated)."
            )
        return self._observation(), reward, bool(terminated), truncated, self.info()

    def _observation(self) -> Any:
        """An array is copied, so `observe` may return the state itself."""
        observation, dtype = self.observe(), self.observation_space.dtype
        if observation is None:
            raise EnvError(f"{type(self).__name__}.observe returned None", "It must return the observation.")
        if not isinstance(self.observation_space, _ARRAYS):
            return observation
        values = np.array(observation, ndmin=len(self.observation_space.shape))
        cast = values.astype(dtype)
        # What an integer cannot hold is left for the agent's encoder to name.
        return cast if cast.dtype.kind == "f" or np.array_equal(cast, values) else values

    # Both engines call these two.

    def _begin(self) -> None:
        self.elapsed = 0
        self.start()

    def _advance(self, action: int) -> tuple[float, bool, bool]:
        reward, terminated = self.move(action)
        self.elapsed += 1
        if not self._is_held_still:
            self.drift()
        return reward, terminated, self.elapsed == self.time_limit

    # For checkpoints

    def state_dict(self) -> dict[str, Any]:
        state = {name: value for name, value in _attributes(self).items() if is_state(value)}
        return capture_attributes(state, type(self).__name__, exact=True)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restore_attributes(state, vars(self))


_ARRAYS = (gymnasium.spaces.Box, gymnasium.spaces.MultiDiscrete, gymnasium.spaces.MultiBinary)


def _require_hooks(simulator: Simulator) -> None:
    for hook in ("setup", "start", "move", "observe", "drift", "info"):
        if not callable(getattr(simulator, hook)):
            raise InputError(f"a Simulator's {hook} is a method, so self.{hook} cannot hold a value. Rename it.")


def _attributes(simulator: Simulator) -> dict[str, Any]:
    return {name: value for name, value in vars(simulator).items() if name not in _NOT_STATE}


@contextlib.contextmanager
def held_still(simulator: Simulator) -> Iterator[None]:
    """For a block its world neither drifts nor is set up anew. Afterwards it is as it was."""
    own = dict(vars(simulator))
    vars(simulator).update(deep_copy(_attributes(simulator), {id(simulator): simulator}), _is_held_still=True)
    try:
        yield
    finally:
        vars(simulator).clear()
        vars(simulator).update(own)
