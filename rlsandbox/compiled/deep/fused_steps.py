"""`PythonLoop`'s steps for a `FusedDQN` on one env that does not compile. All but the env is one compiled call."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rlsandbox.compiled.deep import kernels
from rlsandbox.compiled.deep.fused_dqn import FusedDQN
from rlsandbox.compiled.encoding import mirror_of
from rlsandbox.compiled.methods.kernels import follow_schedules, kernel_for, schedule_table, types_of
from rlsandbox.compiled.methods.layout import Layout
from rlsandbox.compiled.methods.view import view_at
from rlsandbox.envs.driver import Step
from rlsandbox.training.budget import Stop
from rlsandbox.training.python_loop import PythonLoop

_NO_ACTION = -1
"""In place of the last one: there is nothing to learn from, only an action to choose."""


class StepsOnRealEnv:
    """For observations that are a vector of floats."""

    def __init__(self, loop: PythonLoop, layout: Layout) -> None:
        (self._task,) = loop.tasks
        self._part: Any = self._task.encode.float_vector  # type: ignore[attr-defined]
        self._states = np.zeros((2, len(self._task.state)), np.float32)
        self._mirror = mirror_of(self._task.encode, self._part.space, self._states[1])
        self._layouts = layout, Layout.of(self._mirror, "encode")

    def run(self, loop: PythonLoop, fused: FusedDQN, stop: Stop) -> tuple[int, Step] | None:
        """Or to the env's first mask, which only the agent's own methods heed. That step is returned unlearned."""
        layouts, state = self._layouts, self._states[0]
        state[:] = self._task.state
        with layouts[0].packed(fused) as slots, layouts[1].packed(self._mirror) as mirror:
            fixed = slots, mirror.ctypes.data, schedule_table(loop.agent, layouts[0]), self._states
            kernel = kernel_for(_make_kernel, layouts, types_of(*fixed, 0, 0.0, state, False, False, 0.0, False))
            masked_step = self._advance(loop, stop, functools.partial(kernel, *fixed), state)
        self._task.state = state.copy()
        loop.follow_progress()
        return masked_step

    def _advance(
        self, loop: PythonLoop, stop: Stop, learn_and_choose: Callable[..., int], state: np.ndarray
    ) -> tuple[int, Step] | None:
        """An action is chosen along with the step before it, unless a pause or a reset comes between them."""
        task, env = self._task, self._task.env
        total, counts_steps = loop.budget.total, loop.budget.unit == "step"
        action = None
        while loop.step < stop.step and loop.episode < stop.episode and not env.has_masks:
            if action is None:
                action = learn_and_choose(_NO_ACTION, 0.0, state, False, False, loop.position / total, True)
            observation, reward, terminated, truncated = taken = env.step(action + task.first_action)
            if env.has_masks:
                return action, taken
            step, has_ended = loop.step + 1, terminated or truncated
            goes_on = not has_ended and step < stop.step
            progress = (step if counts_steps else loop.episode) / total
            values = self._part.read(observation).astype(np.float32)
            action = learn_and_choose(action, reward, values, terminated, truncated, progress, goes_on)
            task.episode_length += 1
            if has_ended:
                loop.end_episode(task)
                state[:], action = task.state, None
            loop.step = step
        return None


def _make_kernel(agent_key: str, encoder_key: str) -> Callable[..., int]:
    def learn_and_choose(
        slots: np.ndarray,
        encoder_slots: int,
        schedules: np.ndarray,
        states: np.ndarray,
        action: int,
        reward: float,
        observation: np.ndarray,
        terminated: bool,
        truncated: bool,
        progress: float,
        choose: bool,
    ) -> int:
        agent: Any = view_at(slots.ctypes.data, agent_key)
        if action != _NO_ACTION:
            view_at(encoder_slots, encoder_key).encode(observation)
            agent.learn(states[0], action, reward, states[1], terminated, truncated)
            kernels.copy(states[1], states[0])
        follow_schedules(slots, schedules, progress)
        return int(agent.act(states[0])) if choose else 0

    return learn_and_choose
