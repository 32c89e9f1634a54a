"""The training loop in Numba, for any agent whose methods compile and any compiled envs.

It mirrors `PythonLoop` line by line, and takes such a loop a stretch further.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload

from rlsandbox.compiled.compiled_env import LANE, CompiledEnv, begin_episode, take_step
from rlsandbox.compiled.methods.kernels import follow_schedules, kernel_for, schedule_table, types_of
from rlsandbox.compiled.methods.layout import Layout
from rlsandbox.compiled.methods.view import view_at
from rlsandbox.training.budget import Stop
from rlsandbox.training.python_loop import PythonLoop

_EPISODES_PER_CALL = 20_000
_CURSOR = np.dtype([("step", "i8"), ("episode", "i8"), ("logged", "i8")])
_NO_MASKS = np.ones((0, 0), bool)


class CompiledSteps:
    def __init__(self, loop: PythonLoop, layout: Layout, states: np.ndarray, legal: np.ndarray | None = None) -> None:
        """For agents of this layout. `states` has room for each task's. `legal` is a table's masks, where they hold."""
        self._layout, self._states, self._legal = layout, states, _NO_MASKS if legal is None else legal
        self._rooms = [room_for(task.state, states, task.index) for task in loop.tasks]
        drivers: list[Any] = loop.envs
        self.envs = list(map(CompiledEnv, drivers, loop.agent.encoders, self._rooms))
        self._lanes, self._cursor = np.zeros(len(loop.tasks), LANE), np.zeros(1, _CURSOR)
        self._log = np.empty((_EPISODES_PER_CALL, 4))
        self._kernel = kernel_for(_make_kernel, [layout], types_of(*self._arguments(loop, np.zeros(0, int), Stop(0))))

    @property
    def steps_before_error(self) -> int:
        return int(self._cursor["step"][0])

    def run(self, loop: PythonLoop, agent: Any, stop: Stop) -> None:
        """To `stop`, or until the log is full. `agent` is the loop's own, or stands in for it."""
        self._cursor[0] = loop.step, loop.episode, 0
        with contextlib.ExitStack() as stack:
            for task, env, room in zip(loop.tasks, self.envs, self._rooms, strict=True):
                room[...] = task.state
                stack.enter_context(env.lane(self._lanes, task.index, task.episode_length))
            self._kernel(*self._arguments(loop, stack.enter_context(self._layout.packed(agent)), stop))
        for task, room, length in zip(loop.tasks, self._rooms, self._lanes["length"].tolist(), strict=True):
            task.state, task.episode_length = state_in(room, like=task.state), length
        loop.step, loop.episode, logged = self._cursor.item()
        loop.episodes.extend(*self._log[:logged].T)
        loop.follow_progress()

    def _arguments(self, loop: PythonLoop, slots: np.ndarray, stop: Stop) -> tuple[Any, ...]:
        envs, budget = (self._lanes, self._states, self._legal), (loop.budget.total, loop.budget.unit == "step")
        return slots, schedule_table(loop.agent, self._layout), *envs, self._cursor, self._log, *stop, *budget


def room_for(state: Any, states: np.ndarray, task: int) -> np.ndarray:
    """The part of `states` that holds a state like this one. The tasks' may differ in length."""
    return states[task, : len(state)] if isinstance(state, np.ndarray) else states[task : task + 1]


def state_in(room: np.ndarray, like: Any) -> Any:
    return room.astype(like.dtype) if isinstance(like, np.ndarray) else room.item()


def _make_kernel(key: str) -> Callable[..., None]:
    def train(
        slots: np.ndarray,
        schedules: np.ndarray,
        lanes: np.ndarray,
        states: np.ndarray,
        legal: np.ndarray,
        cursors: np.ndarray,
        log: np.ndarray,
        stop_step: int,
        stop_episode: int,
        budget: int,
        counts_steps: bool,
    ) -> None:
        agent: Any = view_at(slots.ctypes.data, key)
        at = cursors[0]
        while at.step < stop_step and at.episode < stop_episode and at.logged + len(lanes) <= len(log):
            for task in range(len(lanes)):
                env, agent.task, state = lanes[task], task, own_copy(states[task])
                action = agent.act(state)
                _require_legal(agent, legal, state, action)
                reward, terminated, truncated = take_step(env, action)
                next_state = own_copy(states[task])
                if not terminated:
                    _remember_mask(agent, legal, next_state)
                agent.learn(state, np.int64(action), reward, next_state, terminated, truncated)
                _put(states, task, next_state)
                if terminated or truncated:
                    row = log[at.logged]
                    row[0], row[1], row[2], row[3] = task, at.step + 1, env.score, env.length
                    at.logged += 1
                    at.episode += 1
                    begin_episode(env)
                    _remember_mask(agent, legal, states[task])
                    agent.enter_episode()
            at.step += 1
            agent.progress = progress = (at.step if counts_steps else at.episode) / budget
            follow_schedules(slots, schedules, progress)

    return train


def _either(is_needed: Callable[..., bool], otherwise: Callable[..., Any]) -> Callable[[Any], Any]:
    """Compiles a function only for the types that need it, and `otherwise` for the rest."""

    def decorate(function: Any) -> Any:
        choose = functools.wraps(function)(lambda *kinds: function if is_needed(*kinds) else otherwise)
        overload(function, jit_options={"forceinline": True}, strict=False)(choose)
        return function

    return decorate


def _is_masked(agent: Any, *_: Any) -> bool:
    return bool(agent.program.layout.constants.get("_has_masks"))


@_either(lambda state: isinstance(state, types.Array), lambda state: state)
def own_copy(state: Any) -> Any:
    """As in Python, a hook may keep a state, or change it."""
    return state.copy()


@_either(lambda states, *_: states.ndim > 1, lambda states, task, state: None)
def _put(states: np.ndarray, task: int, state: np.ndarray) -> None:
    row = states[task].reshape(-1)
    for index, value in enumerate(state.flat):
        row[index] = value


@_either(_is_masked, lambda agent, legal, state, action: None)
def _require_legal(agent: Any, legal: np.ndarray, state: int, action: int) -> None:
    if not (0 <= action < legal.shape[1] and legal[state, action]):
        raise IndexError("the action is illegal")


@_either(_is_masked, lambda agent, legal, state: None)
def _remember_mask(agent: Any, legal: np.ndarray, state: int) -> None:
    for action in range(legal.shape[1]):
        agent._legal[state, action] = legal[state, action]
