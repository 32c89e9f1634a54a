"""The one training loop in Numba, for any agent whose per-step methods compile, and any envs.

It mirrors `PythonLoop` line by line, and takes such a loop a stretch further.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import njit
from numba.extending import overload

from rlsandbox.agents.own_code import own_code
from rlsandbox.agents.schedules import interpolate
from rlsandbox.compiled.addresses import write_word
from rlsandbox.compiled.agent import CompiledAgent
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.lanes import LANE, CompiledLane, PythonLane, StepNeedsPython, reset, take_step
from rlsandbox.compiled.methods.kernels import kernel_for, types_of
from rlsandbox.compiled.methods.view import view_at
from rlsandbox.compiled.watch import Watch
from rlsandbox.core.inventory import Inventory
from rlsandbox.envs.resumable import StoredEnv
from rlsandbox.training.budget import Stop
from rlsandbox.training.python_loop import PythonLoop, TaskInProgress

if TYPE_CHECKING:
    from rlsandbox.compiled.tensors.calls import CompiledMethods

_EPISODES_PER_CALL = 20_000
_CURSOR = np.dtype([(name, "i8") for name in ("step", "episode", "stop_step", "stop_episode", "lane", "logged")])
_interpolate = njit(forceinline=True)(interpolate)


class CompiledSteps:
    def __init__(self, loop: PythonLoop, methods: "CompiledMethods | None") -> None:
        """An agent without `methods` is quick enough in Python that its envs must compile too."""
        self._loop, self._with_masks = loop, [env.has_masks for env in loop.envs]
        called = "act", "learn", "enter_episode", *["remember_mask"] * any(self._with_masks)
        self.agent = CompiledAgent(loop.agent, methods, *called)
        self._states = room_for_states([task.state for task in loop.tasks])
        self._rooms = [room_for(task.state, self._states, task.index) for task in loop.tasks]
        self._globals: Watch | None = None
        self.why_in_python: dict[int, str] = {}
        """For each simulator that does not compile, by its task."""
        self.lanes = [self._lane_for(task, may_use_python=methods is not None) for task in loop.tasks]
        self._rows, self._cursor = np.zeros(len(loop.tasks), LANE), np.zeros(1, _CURSOR)
        self._log = np.empty((_EPISODES_PER_CALL, 4))
        self._kernel = kernel_for(_make_kernel, [self.agent.layout], types_of(*self._arguments()))
        self.agent.on_eager_call = functools.partial(self._cursor["stop_step"].fill, 0)

    @property
    def steps_before_error(self) -> int:
        return int(self._cursor["step"][0])

    @property
    def python_has_raised(self) -> bool:
        """Whether the latest error came from an env or a method that ran in Python, and so has its traceback."""
        return self.agent.python_has_raised or any(getattr(lane, "has_raised", False) for lane in self.lanes)

    @property
    def env_has_changed_globals(self) -> bool:
        return self._globals is not None and not self._globals.is_unchanged()

    def holds(self) -> bool:
        """Whether it can go on, after Python has run."""
        if self.env_has_changed_globals:
            self._globals = self._watch_on_globals()
        return self.agent.holds() and self._with_masks == [env.has_masks for env in self._loop.envs]

    def run(self, stop: Stop) -> None:
        """To `stop`, or until the log is full or a step has needed Python."""
        loop, rest_of_step = self._loop, None
        self._cursor[0] = loop.step, loop.episode, *stop, 0, 0
        with contextlib.ExitStack() as stack:
            for task, lane, room in zip(loop.tasks, self.lanes, self._rooms, strict=True):
                room[...] = task.state
                stack.enter_context(lane.loaded(self._rows, task.index, task.episode_length))
            arguments = self._arguments()
            try:
                with self.agent.loaded():
                    self._kernel(*arguments)
            except StepNeedsPython as interruption:
                (rest_of_step,) = interruption.args
        for task, room, length in zip(loop.tasks, self._rooms, self._rows["length"].tolist(), strict=True):
            task.state, task.episode_length = state_in(room, like=task.state), length
        loop.step, loop.episode, _, _, lane, logged = self._cursor.item()
        loop.episodes.extend(*self._log[:logged].T)
        loop.agent.follow_schedules()
        if rest_of_step:
            self.lanes[lane].has_raised = True
            rest_of_step()
            loop.finish_step(loop.tasks[lane + 1 :])
            self.lanes[lane].has_raised = False

    def _lane_for(self, task: TaskInProgress, *, may_use_python: bool) -> Any:
        state, mask = self._rooms[task.index], self.agent.masks[task.index, : task.n_actions]
        if isinstance(task.env, StoredEnv):
            try:
                return CompiledLane(task.env, task.index, task.encode, state, mask)
            except NotCompilableError as error:
                if not may_use_python:
                    raise
                self.why_in_python[task.index] = str(error)
        if not isinstance(task.state, np.ndarray):
            raise NotCompilableError("its states are not arrays")
        if self._globals is None and own_code(self._loop.agent):
            self._globals = self._watch_on_globals()
        return PythonLane(self._loop, task, state, mask, lambda: not self.env_has_changed_globals)

    def _watch_on_globals(self) -> Watch:
        """An env that runs in Python cannot reach the agent, but the two may share a global."""
        return Watch(Inventory({"class": type(self._loop.agent)}))

    def _arguments(self) -> tuple[Any, ...]:
        agent, budget = self.agent, self._loop.budget
        envs = self._rows, self._states, agent.masks
        return (
            agent.slots.address,
            agent.schedules(),
            *envs,
            self._cursor,
            self._log,
            budget.total,
            budget.unit == "step",
        )


def room_for_states(states: list[Any]) -> np.ndarray:
    """[lanes, ...]. The states may differ in their first length alone."""
    arrays = list(map(np.asarray, states))
    if len({(each.dtype, each.shape[1:], each.ndim) for each in arrays}) > 1 or arrays[0].dtype.kind not in "biuf":
        raise NotCompilableError("its states are not all numbers or arrays of one kind")
    return np.zeros((len(arrays), *max(each.shape for each in arrays)), arrays[0].dtype)


def room_for(state: Any, states: np.ndarray, lane: int) -> np.ndarray:
    return states[lane, : len(state)] if isinstance(state, np.ndarray) else states[lane : lane + 1]


def state_in(room: np.ndarray, like: Any) -> Any:
    return room.copy() if isinstance(like, np.ndarray) else room.item()


def _make_kernel(key: str) -> Callable[..., None]:
    def train(
        slots: int,
        schedules: np.ndarray,
        lanes: np.ndarray,
        states: np.ndarray,
        masks: np.ndarray,
        cursors: np.ndarray,
        log: np.ndarray,
        budget: int,
        counts_steps: bool,
    ) -> None:
        agent: Any = view_at(slots, key)
        at = cursors[0]
        while at.step < at.stop_step and at.episode < at.stop_episode and at.logged + len(lanes) <= len(log):
            for lane in range(len(lanes)):
                env = lanes[lane]
                at.lane, agent.task, state = lane, env.task, own_state(states, lane, env)
                action = agent.act(state)
                _require_legal(agent, masks, env, action)
                reward, terminated, truncated = take_step(env, action)
                next_state = own_state(states, lane, env)
                _pass_on_mask(agent, masks, env, next_state, terminated)
                agent.learn(state, np.int64(action), reward, next_state, terminated, truncated)
                _put(states, lane, next_state)
                if terminated or truncated:
                    reset(env)
                    if not env.has_lives_left:
                        row = log[at.logged]
                        row[0], row[1], row[2], row[3] = env.task, at.step + 1, env.score, env.length
                        at.logged, at.episode, env.score, env.length = at.logged + 1, at.episode + 1, 0.0, 0
                    _pass_on_mask(agent, masks, env, own_state(states, lane, env), False)
                    agent.enter_episode()
            at.step += 1
            agent.progress = progress = (at.step if counts_steps else at.episode) / budget
            for index in range(len(schedules)):
                plan = schedules[index]
                value = _interpolate(plan.start, plan.end, plan.fraction, plan.geometric != 0, progress)
                write_word(plan.address, np.float64(value).view(np.int64))

    return train


def _either(is_needed: Callable[..., bool], otherwise: Callable[..., Any]) -> Callable[[Any], Any]:
    """Compiles a function only for the types that need it, and `otherwise` for the rest."""

    def decorate(function: Any) -> Any:
        choose = functools.wraps(function)(lambda *kinds: function if is_needed(*kinds) else otherwise)
        overload(function, jit_options={"forceinline": True}, strict=False)(choose)
        return function

    return decorate


def _is_masked(agent: Any, *_: Any) -> bool:
    return "remember_mask" in agent.methods.layout.methods


@_either(lambda states, *_: states.ndim > 1, lambda states, lane, env: states[lane])
def own_state(states: np.ndarray, lane: int, env: Any) -> Any:
    """As in Python, a hook may keep a state, or change it."""
    return states[lane][: env.state_length].copy()


@_either(lambda states, *_: states.ndim > 1, lambda states, lane, state: None)
def _put(states: np.ndarray, lane: int, state: np.ndarray) -> None:
    room = states[lane].flat
    for index, value in enumerate(state.flat):
        room[index] = value


@_either(_is_masked, lambda agent, masks, env, action: None)
def _require_legal(agent: Any, masks: np.ndarray, env: Any, action: int) -> None:
    if not (0 <= action < env.n_actions and masks[env.task, action]):
        raise IndexError("the action is illegal")


@_either(_is_masked, lambda agent, masks, env, state, terminated: None)
def _pass_on_mask(agent: Any, masks: np.ndarray, env: Any, state: Any, terminated: bool) -> None:
    mask = masks[env.task][: env.n_actions]
    if terminated:
        mask.fill(True)
    if env.has_masks:
        agent.remember_mask(state, mask, terminated)
