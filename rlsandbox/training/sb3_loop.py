"""Runs Stable-Baselines3's own loop in one piece, and pauses it from inside the env.

Calling `learn` once for each pause would restart its schedules. A pause comes just before the next env
step, so it sees every update that the steps so far have earned, and the budget is never overshot.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from rlsandbox.agents.sb3 import SB3, SpacesOnly
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.envs.protocol import first_observation
from rlsandbox.envs.trust import Env
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.loop import Loop


class _BudgetSpentError(Exception):
    pass


class SB3Loop(Loop):
    agent: SB3

    def __init__(self, agent: SB3, env: Env, env_seed: int, budget: Budget) -> None:
        super().__init__(agent, budget)
        self.envs, self._env_seed = [env], env_seed

    def run(self, stops: Iterable[Stop]) -> None:
        remaining, model = iter(stops), self.agent.model
        model.set_env(_PausingEnv(self, remaining, self._env_seed))
        model.set_random_seed(self.agent.random_index(2**31))
        try:
            with contextlib.suppress(_BudgetSpentError):
                model.learn(self.budget.total, log_interval=None)
            self.check_losses()
        except NonFiniteError as error:
            error.args = (f"{error} at step {min(self.step + 1, self.budget.total):,}",)
            raise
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
    def __init__(self, loop: SB3Loop, stops: Iterator[Stop], seed: int) -> None:
        super().__init__(loop.agent)
        self._loop, self._env, self._encode = loop, loop.envs[0], loop.agent.encoders[0]
        self._stops, self._stop = stops, Stop(0)
        self._seed: int | None = seed
        self._return, self._length = 0.0, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """The env gets the run's seed, as it would with any other agent, and not the library's."""
        observation = self._env.reset()[0] if self._seed is None else first_observation(self._env, self._seed)
        self._seed, self._return, self._length = None, 0.0, 0
        return self._encode(observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        loop = self._loop
        loop.check_losses()
        while loop.reached(self._stop):
            if (stop := next(self._stops, None)) is None:
                raise _BudgetSpentError
            self._stop = stop
        observation, reward, terminated, truncated, _ = self._env.step(loop.agent.to_env_action(action))
        if not math.isfinite(reward):
            raise NonFiniteError(f"the reward is {reward}")
        state = self._encode(observation)
        loop.step += 1
        loop.agent.progress = loop.step / loop.budget.total
        self._return += float(reward)
        self._length += 1
        if terminated or truncated:
            loop.episodes.add(0, loop.step, self._return, self._length)
            loop.episode += 1
        return state, float(reward), bool(terminated), bool(truncated), {}
