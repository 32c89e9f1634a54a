"""`PythonLoop` for a `FusedDQN`: the env is still the real one, and all else in a step is one compiled call."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rlsandbox.agents.replay_kernels import RUNNING, TERMINATED, TRUNCATED
from rlsandbox.compiled.fused_dqn import FusedDQN
from rlsandbox.compiled.kernel_parts import cached_kernel, follow_schedules, schedule_table
from rlsandbox.compiled.layout import Layout
from rlsandbox.compiled.view import Program, view_of
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.training.budget import Stop
from rlsandbox.training.python_loop import PythonLoop

_NO_STEP = -1
"""In place of an ending: there is nothing to learn from, only an action to choose."""


class FusedLoop(PythonLoop):
    def run(self, stops: Iterable[Stop]) -> None:
        (task,) = self._tasks
        layout = Layout.of(FusedDQN(self.agent, task.state), ("choose", "learn"))
        for stop in stops:
            fused = FusedDQN(self.agent, task.state)  # anew, as the agent is in others' hands during a pause
            slots = layout.pack(fused)
            call = functools.partial(_kernel_for(layout), slots, schedule_table(self.agent, layout))
            try:
                self._advance(stop, call, fused.state)
            except NonFiniteError as error:
                raise NonFiniteError(f"{error} at step {self.step + 1:,}") from None
            layout.unpack(slots, fused)
            fused.write_back(self.agent)
            self.agent.progress = self.position / self.budget.total
            self.agent.follow_schedules()

    def _advance(self, stop: Stop, learn_and_choose: Callable[..., int], state: np.ndarray) -> None:
        """An action is chosen along with the step before it, unless a pause or a reset comes between them."""
        (task,), total, counts_steps = self._tasks, self.budget.total, self.budget.unit == "step"
        action = None
        while self.step < stop.step and self.episode < stop.episode:
            if action is None:
                action = learn_and_choose(0, 0.0, state, _NO_STEP, self.position / total, True)
            observation, reward, terminated, truncated, _ = task.env.step(action + task.first_action)
            if not math.isfinite(reward := float(reward)):
                raise NonFiniteError(f"the reward is {reward}")
            ending = TERMINATED if terminated else TRUNCATED if truncated else RUNNING
            step = self.step + 1
            goes_on = ending == RUNNING and step < stop.step
            progress = (step if counts_steps else self.episode) / total
            action = learn_and_choose(
                action, reward, np.asarray(observation, np.float32).ravel(), ending, progress, goes_on
            )
            task.episode_return += reward
            task.episode_length += 1
            if ending != RUNNING:
                self._end_episode(task)
                state[:], task.state, action = task.state, state, None
            self.step = step


_kernels: dict[str, Callable[..., int]] = {}


def _kernel_for(layout: Layout) -> Callable[..., int]:
    key = layout.key

    def learn_and_choose(
        slots: np.ndarray,
        schedules: np.ndarray,
        action: int,
        reward: float,
        observation: np.ndarray,
        ending: int,
        progress: float,
        choose: bool,
    ) -> int:
        agent: Any = view_of(slots, key)  # type: ignore[call-arg]
        if ending != _NO_STEP:
            agent.learn(action, reward, observation, ending)
        follow_schedules(slots, schedules, progress)
        return int(agent.choose()) if choose else 0

    if key not in _kernels:
        Program(layout)
        _kernels[key] = cached_kernel(learn_and_choose, key)
    return _kernels[key]
