"""Runs Stable-Baselines3's own loop in one piece, and pauses it from inside the env.

Calling `learn` once for each pause would restart its schedules. A pause comes just before the next env
step, so it sees every update that the steps so far have earned, and the budget is never overshot.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
from stable_baselines3.her import HerReplayBuffer

from rlsandbox.agents.sb3 import SB3
from rlsandbox.agents.sb3_views import SpacesOnly
from rlsandbox.core.errors import NonFiniteError, saying_when
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.masks import mask_size
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.loop import Loop


class _BudgetSpentError(Exception):
    pass


class SB3Loop(Loop):
    agent: SB3

    def __init__(self, agent: SB3, env: Driver, budget: Budget) -> None:
        super().__init__(agent, budget)
        self.envs = [env]

    def run(self, stops: Iterable[Stop]) -> None:
        remaining, model = iter(stops), self.agent.model
        model.set_env(_PausingEnv(self, remaining))
        if isinstance(replay := getattr(model, "replay_buffer", None), HerReplayBuffer):
            replay.env = model.env  # it asks the env for the rewards of its made-up goals
        model.set_random_seed(self.agent.random_index(2**31))
        with saying_when(lambda: f" at step {min(self.step + 1, self.budget.total):,}"):
            with contextlib.suppress(_BudgetSpentError):
                model.learn(self.budget.total, log_interval=None)
            self.check_losses()
        for _ in remaining:  # lets a generator of stops record the end
            pass

    def check_losses(self) -> None:
        for name, loss in self.agent.losses().items():
            if not math.isfinite(loss):
                raise NonFiniteError(f"the {name} is {loss}")

    def state_dict(self) -> NoReturn:
        raise TypeError("Stable-Baselines3 cannot resume exactly")

    def load_state_dict(self, state: dict[str, Any]) -> NoReturn:
        raise TypeError("Stable-Baselines3 cannot resume exactly")


class _PausingEnv(SpacesOnly):
    def __init__(self, loop: SB3Loop, stops: Iterator[Stop]) -> None:
        self._loop, (self._env,), (self._encode,) = loop, loop.envs, loop.agent.encoders
        super().__init__(self._encode, loop.agent.spaces[0].actions)
        self._stops, self._stop = stops, Stop(0)
        self._has_started, self._has_ended, self._length = False, False, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """The env gets the run's seed, as it would with any other agent, and not the library's."""
        loop = self._loop
        if self._has_ended:
            observation, score = self._env.reset()
            if score is not None:
                loop.episodes.add(0, loop.step, score, self._length)
                loop.episode, self._length = loop.episode + 1, 0
        else:  # ARS resets before each of its trials, which ends no episode
            observation, self._length = self._env.restart() if self._has_started else self._env.start(), 0
        self._has_started, self._has_ended = True, False
        return self._encode(observation), dict(self._env.latest.info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        loop = self._loop
        loop.check_losses()
        while loop.reached(self._stop):
            if (stop := next(self._stops, None)) is None:
                raise _BudgetSpentError
            self._stop = stop
        observation, reward, terminated, truncated = self._env.step(loop.agent.to_env_action(action))
        state = self._encode(observation)
        loop.step += 1
        loop.agent.progress = loop.step / loop.budget.total
        self._length, self._has_ended = self._length + 1, terminated or truncated
        # The library keeps its own record of episodes under that name.
        info = {name: value for name, value in self._env.latest.info.items() if name != "episode"}
        return state, reward, terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        mask = self._env.latest.mask
        return np.ones(mask_size(self.action_space), bool) if mask is None else mask

    def compute_reward(self, *goals_and_infos: Any) -> Any:
        return self._env.env.get_wrapper_attr("compute_reward")(*goals_and_infos)
