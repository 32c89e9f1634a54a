"""An env's simulator and an agent's encoder, compiled into one function that any loop can call."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import njit

from rlsandbox.agents.base import Agent
from rlsandbox.compiled.addresses import STEP, address_of, call_step
from rlsandbox.compiled.audits import NotCompilableError, first_difference
from rlsandbox.compiled.caches import cached_njit
from rlsandbox.compiled.encoding import mirror_of
from rlsandbox.compiled.methods.kernels import kernel_for
from rlsandbox.compiled.methods.layout import Layout
from rlsandbox.compiled.methods.view import view_at
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.envs import trust
from rlsandbox.envs.encoders import LEFT_BOUNDS
from rlsandbox.envs.finite import FiniteMDP
from rlsandbox.envs.resumable import StoredEnv
from rlsandbox.envs.sources import EnvSource
from rlsandbox.envs.twins import Twin

NEW_EPISODE = -(2**63)
"""In place of an action."""
_WHOLE = ("function", "simulator", "encoder", "first_action", "n_actions", "time_limit", "length")
LANE = np.dtype([*((name, "i8") for name in _WHOLE), ("score", "f8")])
"""All that a loop knows of one env: three addresses, its actions, its wrappers' time limit, and its episode so far."""


class CompiledEnv:
    """The real env stays the one that counts: it is read before compiled steps, and brought up to date after them."""

    def __init__(self, driver: StoredEnv, encoder: Any, state: np.ndarray) -> None:
        """Each observation is encoded into `state`. The env must have been reset."""
        self.driver, self._encoder, self._simulator, self._state = driver, encoder, driver.simulator, state
        env, self._twin = driver.env, driver.simulator if isinstance(driver.simulator, Twin) else None
        self._mirror = mirror_of(encoder, env.observation_space, state)
        actions: Any = env.action_space
        self._fixed = int(actions.start), int(actions.n), trust.time_limit(env) if trust.clocks(env) else 0
        if self._twin:
            self._twin.read()
        with self._naming_the_env():
            self._layouts = (
                Layout.of(self._simulator, "_begin", "_advance", "observe"),
                Layout.of(self._mirror, "encode"),
            )
            self._function = address_of(kernel_for(_make_step, self._layouts, STEP))

    @contextlib.contextmanager
    def lane(self, lanes: np.ndarray, index: int, length: int) -> Iterator[None]:
        """Fills in its row of `lanes` for a block."""
        driver = self.driver
        if self._twin:
            self._twin.read()
        with self._layouts[0].packed(self._simulator) as simulator, self._layouts[1].packed(self._mirror) as mirror:
            lanes[index] = self._function, simulator.ctypes.data, mirror.ctypes.data, *self._fixed, length, driver.score
            yield
        *_, driver.elapsed, driver.score = lanes[index].item()
        if self._twin:
            self._twin.write_state()
        driver.record_simulators_info()
        if self._mirror.has_left_bounds:
            self._encoder.note = LEFT_BOUNDS

    def values(self) -> dict[str, Any]:
        """All that its steps can change."""
        own = self._twin.state_dict() if self._twin else self._layouts[0].values(self._simulator)
        around = self.driver.around_the_simulator()
        return {f"self.{name} in the env": value for name, value in own.items()} | {
            "score": around["score"],
            "random draw in the env": around["generator"],
        }

    def bookmark(self) -> Callable[[], None]:
        """A function that takes the env back to now."""
        driver, encoder, around = self.driver, self._encoder, self.driver.around_the_simulator()
        note, has_left_bounds = getattr(encoder, "note", ""), self._mirror.has_left_bounds
        restore: Callable[[], None]
        if self._twin:
            restore = functools.partial(self._twin.load_state_dict, self._twin.state_dict())
        else:
            restore = self._layouts[0].bookmark(self._simulator)

        def come_back() -> None:
            restore()
            driver.put_around_the_simulator(around)
            self._mirror.has_left_bounds = has_left_bounds
            if hasattr(encoder, "note"):
                encoder.note = note

        return come_back

    def audit(self, steps: int, seed: int) -> str | None:
        """Take random actions on both engines, come back, and say how they differed. It expects array states."""
        actions, come_back = np.random.default_rng(seed).integers(self._fixed[1], size=steps), self.bookmark()
        with warnings.catch_warnings(action="ignore"):
            difference = self._difference(actions)
            come_back()
            if difference:  # a last bit may have grown, so only a single step's difference counts
                difference = next(filter(None, map(self._difference, actions[:, None])), None)
                come_back()
        return difference

    def _difference(self, actions: np.ndarray) -> str | None:
        """Leaves the env where Python's steps lead."""
        driver, come_back = self.driver, self.bookmark()
        lanes, outcomes = np.zeros(1, LANE), np.zeros((2, len(actions), 3))
        try:
            with self.lane(lanes, 0, driver.elapsed):
                _take_steps(lanes, actions, outcomes[0])
            compiled = self.values() | {"reward or ending": outcomes[0], "state": self._state.copy()}
            come_back()
            for action, outcome in zip(actions.tolist(), outcomes[1], strict=True):
                observation, *outcome[:] = driver.step(action + self._fixed[0])
                state = self._encoder(driver.reset()[0] if outcome[1:].any() else observation)
        except Exception as error:
            return f"{type(error).__name__} is raised in a step of the env ({error})"
        if driver.has_masks:
            return "the env gives an action mask"
        return first_difference(compiled, self.values() | {"reward or ending": outcomes[1], "state": state})

    @contextlib.contextmanager
    def _naming_the_env(self) -> Iterator[None]:
        try:
            yield
        except NotCompilableError as error:
            raise NotCompilableError(f"in {type(self.driver.env.unwrapped).__name__}, {error}") from None


@contextlib.contextmanager
def driver_on_trial(agent: Agent, source: EnvSource, task: int = 0) -> Iterator[StoredEnv]:
    with contextlib.closing((driver := spare_driver(agent, source, 0, task)).env), contextlib.ExitStack() as stack:
        stack.callback(driver.release)
        yield driver


def spare_driver(agent: Agent, source: EnvSource, seed: int, task: int = 0) -> StoredEnv:
    """Of a copy of the env. From a table it is made far sooner than Gymnasium makes Taxi."""
    env = FiniteMDP.from_table(source.table) if source.table else source.spare_copy()
    masks = source.may_give_masks(agent.action_masks)
    return StoredEnv(env, seed, agent.latest_by_task[task], masks=masks, table=source.table)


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


@njit(forceinline=True)
def take_step(env: Any, action: int) -> tuple[float, bool, bool]:
    if not 0 <= action < env.n_actions:
        raise IndexError("the action is out of range")
    reward, terminated, truncated = call_step(env.function, env.simulator, env.encoder, action + env.first_action)
    env.score += reward
    env.length += 1
    return reward, terminated, truncated or env.length == env.time_limit


@njit(forceinline=True)
def begin_episode(env: Any) -> None:
    call_step(env.function, env.simulator, env.encoder, NEW_EPISODE)
    env.score, env.length = 0.0, 0


@cached_njit()
def _take_steps(lanes: np.ndarray, actions: np.ndarray, outcomes: np.ndarray) -> None:
    for index, action in enumerate(actions):
        reward, terminated, truncated = take_step(lanes[0], action)
        row = outcomes[index]
        row[0], row[1], row[2] = reward, terminated, truncated
        if terminated or truncated:
            begin_episode(lanes[0])
