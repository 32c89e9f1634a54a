"""An env as a compiled loop holds it: a lane, with the address of one function that steps it and encodes its state.

A simulator is compiled into that function. For any other env, the function calls back into Python.
"""

import array
import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import njit
from numba.np.numpy_support import carray

from rlsandbox.agents.base import Agent
from rlsandbox.compiled.addresses import STEP, address_of, call_python, call_step, pointer_to
from rlsandbox.compiled.audits import NotCompilableError, Outcome, audit
from rlsandbox.compiled.caches import cached_njit
from rlsandbox.compiled.encoding import Masked, mirror_of
from rlsandbox.compiled.methods.kernels import kernel_for
from rlsandbox.compiled.methods.layout import Layout
from rlsandbox.compiled.methods.slots import Slots
from rlsandbox.compiled.methods.view import view_at
from rlsandbox.compiled.watch import KeptInventory
from rlsandbox.core.errors import EnginesDisagreeError, NonFiniteError
from rlsandbox.core.snapshot import Snapshot
from rlsandbox.core.stock import is_stock
from rlsandbox.envs import trust
from rlsandbox.envs.driver import Step
from rlsandbox.envs.encoders import LEFT_BOUNDS
from rlsandbox.envs.finite import FiniteMDP
from rlsandbox.envs.resumable import StoredEnv
from rlsandbox.envs.sources import EnvSource
from rlsandbox.envs.twins import Twin
from rlsandbox.training.python_loop import PythonLoop, TaskInProgress

NEW_EPISODE = -(2**63)
"""In place of an action."""
_ADDRESSES = ("function", "simulator", "encoder")
_COUNTS = ("task", "state_length", "first_action", "n_actions", "time_limit", "has_masks", "has_lives_left", "length")
LANE = np.dtype([*((name, "i8") for name in (*_ADDRESSES, *_COUNTS)), ("score", "f8")])
"""All that a loop knows of one env. Several may be of one task."""


class CompiledLane:
    """The real env stays the one that counts: it is read before compiled steps, and brought up to date after them."""

    def __init__(self, driver: StoredEnv, task: int, encoder: Any, state: np.ndarray, mask: np.ndarray) -> None:
        """Each observation is encoded into `state`, and its mask goes into `mask`. The env must have been reset."""
        self.driver, self._encoder, self._mask = driver, encoder, mask
        env, simulator = driver.env, driver.simulator
        self._twin = simulator if isinstance(simulator, Twin) else None
        if not self._twin and (driver.has_masks or _mentions_masks(simulator)):
            raise NotCompilableError(f"{type(simulator).__name__} has its own action masks")
        self._mirror = mirror_of(encoder, env.observation_space, state)
        if driver.has_masks:
            assert driver.table
            self._mirror = Masked(self._mirror, driver.table.legal, mask)
        actions: Any = env.action_space
        time_limit = trust.time_limit(env) if trust.clocks(env) else 0
        self._counts = task, len(state), int(actions.start), int(actions.n), time_limit, driver.has_masks, 0
        if self._twin:
            self._twin.read()
        try:
            layouts = Layout.of(simulator, "_begin", "_advance", "observe"), Layout.of(self._mirror, "encode")
            self._function = address_of(kernel_for(_make_step, layouts, STEP))
        except NotCompilableError as error:
            raise NotCompilableError(f"in {type(env.unwrapped).__name__}, {error}") from None
        self.has_users_code, self._reads = layouts[0].has_users_code, layouts[0].reads()
        self._parts = KeptInventory()
        self._slots = Slots(layouts[0], simulator), Slots(layouts[1], self._mirror)

    @contextlib.contextmanager
    def loaded(self, lanes: np.ndarray, index: int, length: int) -> Iterator[None]:
        """Fills in its row of `lanes` for a block."""
        driver, (simulator, mirror) = self.driver, self._slots
        if self._twin:
            self._twin.read()
        if driver.has_masks:
            self._mask[:] = driver.latest.mask
        with simulator.loaded(), mirror.loaded():
            lanes[index] = self._function, simulator.address, mirror.address, *self._counts, length, driver.score
            yield
        *_, driver.elapsed, driver.score = lanes[index].item()
        if self._twin:
            self._twin.write_state()
        driver.record_simulators_info()
        if self._mirror.has_left_bounds:
            self._encoder.note = LEFT_BOUNDS

    def snapshot(self) -> "EnvSnapshot":
        """Of all that its steps can change."""
        roots = {"encoder": self._encoder, "mirror": self._mirror} | (
            {} if self._twin else {"env": self.driver.simulator}
        )
        reads = self._reads | {type(self._encoder): {"note"}, type(self._mirror): {"has_left_bounds"}}
        return EnvSnapshot(self.driver, self._twin, Snapshot(self._parts.of(roots, reads), draws=False))


class LaneForPython:
    """Stands in for a driver and its encoder where an agent's steps run in Python, so that the env's need not."""

    has_masks = False

    def __init__(self, task: TaskInProgress) -> None:
        env: Any = task.env
        is_plain = (
            isinstance(env, StoredEnv)
            and not (env.table or env.has_masks)
            and is_stock(env.simulator, "Simulator.info")
        )
        if not (is_plain and isinstance(task.state, np.ndarray)):
            raise NotCompilableError("hooks may read what only the env itself gives")
        self.latest, self._encode, self._first_action = env.latest, task.encode, task.first_action
        self._state, self._rows, self._n_actions = task.state.copy(), np.zeros(1, LANE), task.n_actions
        self._lane = CompiledLane(env, task.index, task.encode, self._state, np.ones(0, bool))
        self.has_users_code = self._lane.has_users_code

    def loaded(self) -> contextlib.AbstractContextManager[None]:
        return self._lane.loaded(self._rows, 0, self._lane.driver.elapsed)

    def step(self, action: int) -> Step:
        try:
            return None, *_take_step(self._rows, action - self._first_action)
        except NonFiniteError:
            raise
        except Exception as error:  # compiled code has no traceback
            raise EnginesDisagreeError(f"the compiled env raises {type(error).__name__} ({error})") from None

    def reset(self) -> tuple[None, float]:
        score = self._rows["score"].item()
        self.step(NEW_EPISODE + self._first_action)
        return None, score

    def encode(self, _: None) -> np.ndarray:
        return self._state.copy()

    def audit(self, steps: int, seed: int) -> None:
        """Takes random actions on both engines, one at a time, and comes back."""

        def outcome(env: Any, encode: Callable[[Any], Any], action: int) -> Outcome:
            with self.loaded() if env is self else contextlib.nullcontext():
                observation, *rest = env.step(action)
                return {
                    "loop.state": encode(env.reset()[0] if any(rest[1:]) else observation),
                    "reward or ending": np.array(rest),
                }

        start = self._lane.snapshot()
        for action in (np.random.default_rng(seed).integers(self._n_actions, size=steps) + self._first_action).tolist():
            in_python = functools.partial(outcome, self._lane.driver, self._encode, action)
            if difference := audit(
                self._lane.snapshot, functools.partial(outcome, self, self.encode, action), in_python
            ):
                raise EnginesDisagreeError(difference)
            in_python()
        start.restore()


class EnvSnapshot:
    """A twin's state lies in the real env, as do any simulator's generator and clocks."""

    def __init__(self, driver: StoredEnv, twin: Twin | None, rest: Snapshot) -> None:
        self._driver, self._twin, self._rest = driver, twin, rest
        self._state, self._around = twin.state_dict() if twin else {}, driver.around_the_simulator()

    def values(self) -> Outcome:
        own = {name.removeprefix("env."): each for name, each in self._rest.values().items() if name.startswith("env.")}
        named = {f"self.{name} in the env": value for name, value in (own | self._state).items()}
        return named | {"score": self._around["score"], "random draw in the env": self._around["generator"]}

    def restore(self) -> None:
        self._rest.restore()
        if self._twin:
            self._twin.load_state_dict(self._state)
        self._driver.put_around_the_simulator(self._around)


class StepNeedsPython(Exception):
    """The env has taken a step or been reset, and its argument does the rest of that in Python."""


class PythonLane:
    """It mirrors what `PythonLoop` does between an agent's calls."""

    has_users_code = False

    def __init__(
        self, loop: PythonLoop, task: TaskInProgress, state: np.ndarray, mask: np.ndarray, may_go_on: Callable[[], bool]
    ) -> None:
        """`may_go_on` tells whether the env's code has left alone what compiled code takes for granted."""
        self._loop, self._task, self._state, self._mask, self._may_go_on = loop, task, state, mask, may_go_on
        self._has_masks, self._mailbox = task.env.has_masks, array.array("d", [0] * 3)
        self._function = address_of(kernel_for(_make_step_in_python, [], STEP))
        self.has_raised = False

    @contextlib.contextmanager
    def loaded(self, lanes: np.ndarray, index: int, length: int) -> Iterator[None]:
        task, self._lane = self._task, lanes[index]
        counts = task.index, len(self._state), task.first_action, task.n_actions, 0, self._has_masks, 0
        lanes[index] = self._function, id(self), self._mailbox.buffer_info()[0], *counts, length, 0.0
        self._show_mask()
        yield

    def __call__(self) -> None:
        task, mailbox, self.has_raised = self._task, self._mailbox, True
        if (action := int(mailbox[0])) == NEW_EPISODE:
            observation, score = task.env.reset()
            self._lane["score"], self._lane["has_lives_left"] = score or 0.0, score is None
        else:
            observation, mailbox[0], mailbox[1], mailbox[2] = step = task.env.step(action)
        if task.env.has_masks != self._has_masks or not self._may_go_on():
            if action == NEW_EPISODE:
                raise StepNeedsPython(functools.partial(self._loop.go_on_after_reset, task, observation, score))
            raise StepNeedsPython(functools.partial(self._loop.learn_from, task, action - task.first_action, step))
        state = task.encode(observation)
        if state.shape != self._state.shape or state.dtype != self._state.dtype:
            raise NotCompilableError("its states change their shape or their dtype")
        self._state[...] = state
        if self._has_masks:
            self._show_mask()
        self.has_raised = False

    def _show_mask(self) -> None:
        self._mask[:] = True if (mask := self._task.env.latest.mask) is None else mask


@contextlib.contextmanager
def driver_on_trial(agent: Agent, source: EnvSource, task: int = 0) -> Iterator[StoredEnv]:
    with spare_driver(agent, source, 0, task) as driver, contextlib.closing(driver.env):
        yield driver


def spare_driver(agent: Agent, source: EnvSource, seed: int, task: int = 0) -> StoredEnv:
    """Of a copy of the env. From a table it is made far sooner than Gymnasium makes Taxi."""
    env = FiniteMDP.from_table(source.table) if source.table else source.spare_copy()
    masks = source.may_give_masks(agent.action_masks)
    return StoredEnv(env, seed, agent.latest_by_task[task], masks=masks, table=source.table)


def _mentions_masks(simulator: Any) -> bool:
    """Its info may give one only in some states, where compiled steps would miss it."""
    return "action_mask" in repr(getattr(getattr(simulator.info, "__code__", None), "co_consts", None))


def _make_step(simulator_key: str, encoder_key: str) -> Callable[..., Any]:
    def step(simulator_slots: int, encoder_slots: int, action: int) -> tuple[float, bool, bool]:
        simulator: Any = view_at(simulator_slots, simulator_key)
        encoder: Any = view_at(encoder_slots, encoder_key)
        result = 0.0, False, False
        if action == NEW_EPISODE:
            simulator._begin()
        else:
            reward, terminated, truncated = simulator._advance(action)
            if not math.isfinite(reward):
                raise NonFiniteError("the reward is not finite")
            result = np.float64(reward), bool(terminated), truncated
        encoder.encode(simulator.observe())
        return result

    return step


def _make_step_in_python() -> Callable[..., Any]:
    def step(lane: int, mailbox_address: int, action: int) -> tuple[float, bool, bool]:
        mailbox = carray(pointer_to(mailbox_address), 3, np.float64)
        mailbox[0] = action
        call_python(lane)
        return mailbox[0], mailbox[1] != 0, mailbox[2] != 0

    return step


@njit(forceinline=True)
def take_step(env: Any, action: int) -> tuple[float, bool, bool]:
    if not 0 <= action < env.n_actions:
        raise IndexError("the action is out of range")
    reward, terminated, truncated = call_step(env.function, env.simulator, env.encoder, action + env.first_action)
    env.score += reward
    env.length += 1
    return reward, terminated, truncated or env.length == env.time_limit


@njit(forceinline=True)
def reset(env: Any) -> None:
    """It leaves the last episode's score and length for the loop to log."""
    call_step(env.function, env.simulator, env.encoder, NEW_EPISODE)


@cached_njit()
def _take_step(lanes: np.ndarray, action: int) -> tuple[float, bool, bool]:
    env = lanes[0]
    if action != NEW_EPISODE:
        return take_step(env, action)
    reset(env)
    env.score, env.length = 0.0, 0
    return 0.0, False, False
