"""The tabular training loop in Numba, on a transition table in place of the env's `step`.

It mirrors `PythonLoop` line by line, and draws from the env's generator exactly as the env does.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.core.errors import NumbaWarning

from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.kernel_parts import cached_kernel, follow_schedules
from rlsandbox.compiled.layout import Layout
from rlsandbox.compiled.view import Program, view_of

CURSOR = np.dtype(
    [("step", "i8"), ("episode", "i8"), ("state", "i8"), ("length", "i8"), ("total", "f8"), ("logged", "i8")]
)
"""Where the loop stands. It is kept current, so that after an error it tells the step."""
OUTCOME = np.dtype(
    [("cumulative", "f8"), ("next_state", "i8"), ("reward", "f8"), ("reward_std", "f8"), ("terminated", "i8")]
)

_kernels: dict[str, Callable[..., None] | str] = {}


def kernel_for(layout: Layout, example_arguments: tuple[Any, ...]) -> Callable[..., None]:
    """Compiled once per layout, and kept on disk. `example_arguments` must ask for no steps."""
    if layout.key not in _kernels:
        program, kernel = Program(layout), _make_kernel(layout.key)
        try:
            with warnings.catch_warnings(action="ignore", category=NumbaWarning):
                kernel(*example_arguments)
            _kernels[layout.key] = kernel
        except OSError:
            raise
        except Exception as error:  # Numba raises more than its own errors at code that it does not know
            _kernels[layout.key] = program.failure or f"Numba cannot compile it ({str(error).splitlines()[0]})"
    if isinstance(found := _kernels[layout.key], str):
        raise NotCompilableError(found)
    return found


def _make_kernel(key: str) -> Callable[..., None]:
    def train(
        slots: np.ndarray,
        schedules: np.ndarray,
        outcomes: np.ndarray,
        legal: np.ndarray,
        starts: np.ndarray,
        time_limit: int,
        env_rng: np.random.Generator,
        cursors: np.ndarray,
        log: np.ndarray,
        stop_step: int,
        stop_episode: int,
        budget: int,
        counts_steps: bool,
    ) -> None:
        agent: Any = view_of(slots, key)  # type: ignore[call-arg]
        at = cursors[0]
        n_actions, n_outcomes = outcomes.shape[1:]
        while at.step < stop_step and at.episode < stop_episode and at.logged < len(log):
            state = at.state
            action = agent.act(state)
            if not 0 <= action < n_actions:
                raise IndexError("the action is out of range")
            if agent._has_masks and not legal[state, action]:
                raise IndexError("the action is illegal")
            draw, index = env_rng.random(), 0
            for other in range(n_outcomes):
                index += outcomes[state, action, other].cumulative <= draw
            outcome = outcomes[state, action, index if index < n_outcomes else 0]
            reward, terminated = outcome.reward, outcome.terminated != 0
            if outcome.reward_std > 0:
                reward += outcome.reward_std * env_rng.standard_normal()
            truncated = at.length + 1 == time_limit
            if not terminated:
                _remember_mask(agent, legal, outcome.next_state)
            agent.learn(state, np.int64(action), reward, outcome.next_state, terminated, truncated)
            at.state = outcome.next_state
            at.total += reward
            at.length += 1
            if terminated or truncated:
                log[at.logged, 0], log[at.logged, 1], log[at.logged, 2] = at.step + 1, at.total, at.length
                at.logged += 1
                at.episode += 1
                at.state, at.total, at.length = _first_above(starts, env_rng.random()), 0.0, 0
                _remember_mask(agent, legal, at.state)
                agent.enter_episode()
            at.step += 1
            agent.progress = progress = (at.step if counts_steps else at.episode) / budget
            follow_schedules(slots, schedules, progress)

    return cached_kernel(train, key)


@njit(inline="always")
def _remember_mask(agent: Any, legal: np.ndarray, state: int) -> None:
    if agent._has_masks:
        for action in range(legal.shape[1]):
            agent._legal[state, action] = legal[state, action]


@njit(forceinline=True)
def _first_above(cumulative: np.ndarray, draw: float) -> int:
    low, high = 0, len(cumulative)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if cumulative[middle] > draw else (middle + 1, high)
    return low if low < len(cumulative) else 0
