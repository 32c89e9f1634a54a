"""`PythonLoop`'s steps for a `FusedDQN`: the env is still the real one, and all else is one compiled call."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rlsandbox.agents.replay import RUNNING, TERMINATED, TRUNCATED, Replay
from rlsandbox.compiled.deep.crew import Crew
from rlsandbox.compiled.deep.fused_dqn import FusedDQN
from rlsandbox.compiled.deep.gathering import KernelDraw
from rlsandbox.compiled.deep.kernels import INPUTS
from rlsandbox.compiled.deep.on_kernels import KernelBackward, KernelStep, KernelValues
from rlsandbox.compiled.kernel_parts import cached_kernel, follow_schedules, schedule_table
from rlsandbox.compiled.layout import Layout
from rlsandbox.compiled.view import Program, view_of
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.driver import Step
from rlsandbox.training.budget import Stop
from rlsandbox.training.python_loop import PythonLoop

_NO_STEP = -1
"""In place of an ending: there is nothing to learn from, only an action to choose."""


def fused_steps(loop: PythonLoop, crew: Crew) -> "FusedSteps | None":
    """None unless `FusedDQN` does all that the agent's own methods would, as the agent is now."""
    match crew.members:
        case [KernelBackward() as backward, KernelValues(), KernelStep() as step, KernelDraw()]:
            if crew.runs_users_code() or not _is_mirrored(loop, crew.agent):
                return None
            with crew.at_work():
                if not (backward.is_ready() and backward.has_stock_next_value and backward.holds_only_layers):
                    return None
                backward.gradients.hand_out()
                has_like_target = np.array_equal(backward.online[0][:, INPUTS:], backward.target[0][:, INPUTS:])
                return FusedSteps(loop, crew, backward, step) if has_like_target and step.is_ready() else None
    return None


def _is_mirrored(loop: PythonLoop, agent: Any) -> bool:
    (replay, *other_replays), encoder = agent.replays, agent.encoders[0]
    if other_replays or type(replay) is not Replay or replay.columns or not encoder.float_vector:
        return False
    if replay.masks is not None or loop.envs[0].has_masks:
        return False
    return (
        is_stock(loop, "PythonLoop._take_step", "PythonLoop.learn_from")
        and is_stock(encoder, "ArrayEncoder.__call__")
        and is_stock(agent._tally, "Tally.add_update")
        and (replay.states.dtype, replay.states.shape[1:]) == (encoder.dtype, encoder.shape)
    )


class FusedSteps:
    """Good for one stretch, as the agent is in others' hands during a pause."""

    def __init__(self, loop: PythonLoop, crew: Crew, backward: KernelBackward, step: KernelStep) -> None:
        self._loop, self._crew, (self._task,) = loop, crew, loop.tasks
        self._fused = FusedDQN(loop.agent, self._task.state, backward, step)

    def run_to(self, stop: Stop) -> None:
        """Or to the env's first mask, which only the agent's own methods heed."""
        agent, fused = self._loop.agent, self._fused
        layout, kernel = _compiled(fused)
        slots = layout.pack(fused)
        masked_step = self._advance(stop, functools.partial(kernel, slots, schedule_table(agent, layout)), fused.state)
        layout.unpack(slots, fused)
        fused.write_back(agent)
        self._loop.follow_progress()
        if masked_step:
            with self._crew.at_work():
                self._loop.learn_from(self._task, *masked_step)
            self._loop.step += 1
            self._loop.follow_progress()

    def _advance(self, stop: Stop, learn_and_choose: Callable[..., int], state: np.ndarray) -> tuple[int, Step] | None:
        """An action is chosen along with the step before it, unless a pause or a reset comes between them."""
        loop, task, env = self._loop, self._task, self._task.env
        total, counts_steps = loop.budget.total, loop.budget.unit == "step"
        part: Any = task.encode.float_vector  # type: ignore[attr-defined]
        action = None
        while loop.step < stop.step and loop.episode < stop.episode and not env.has_masks:
            if action is None:
                action = learn_and_choose(0, 0.0, state, _NO_STEP, loop.position / total, True)
            observation, reward, terminated, truncated = taken = env.step(action + task.first_action)
            if env.has_masks:
                return action, taken
            ending = TERMINATED if terminated else TRUNCATED if truncated else RUNNING
            step = loop.step + 1
            goes_on = ending == RUNNING and step < stop.step
            progress = (step if counts_steps else loop.episode) / total
            values = np.asarray(part.read(observation), np.float32)
            action = learn_and_choose(action, reward, values, ending, progress, goes_on)
            task.episode_length += 1
            if ending != RUNNING:
                loop.end_episode(task)
                state[:], task.state, action = task.state, state, None
            loop.step = step
        return None


_layout_and_kernel: list[tuple[Layout, Callable[..., int]]] = []


def _compiled(fused: FusedDQN) -> tuple[Layout, Callable[..., int]]:
    """Every `FusedDQN` has attributes of the same types, so the first one's layout serves all."""
    if not _layout_and_kernel:
        layout = Layout.of(fused, "choose", "learn")
        Program(layout)
        _layout_and_kernel.append((layout, _make_kernel(layout.key)))
    return _layout_and_kernel[0]


def _make_kernel(key: str) -> Callable[..., int]:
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

    return cached_kernel(learn_and_choose, key)
