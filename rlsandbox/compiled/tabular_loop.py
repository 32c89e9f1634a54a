"""Drives the compiled tabular kernel, and hands any step that fails there to the Python loop."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.compiled.kernel_parts import schedule_table
from rlsandbox.compiled.layout import Layout
from rlsandbox.compiled.tabular_kernel import CURSOR, OUTCOME, kernel_for
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.envs.table import TransitionTable
from rlsandbox.records.snapshots import UnsavableError
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.loop import Loop

_STEPS_PER_CALL = 200_000  # Ctrl-C is only noticed between calls
_EPISODES_PER_CALL = 20_000


class CompiledLoop(Loop):
    """`make_python_loop` builds the same run on the reference engine. Without it, errors are raised as they are."""

    def __init__(
        self,
        agent: Agent,
        table: TransitionTable,
        env_seed: int,
        budget: Budget,
        make_python_loop: Callable[[], Loop] | None = None,
    ) -> None:
        super().__init__(agent, budget)
        self._env_rng = np.random.default_rng(env_seed)
        self._starts, self._time_limit = table.start.cumsum(), table.time_limit
        self._outcomes = np.empty(table.probability.shape, OUTCOME)
        for name in OUTCOME.names or ():
            self._outcomes[name] = table.probability.cumsum(axis=2) if name == "cumulative" else getattr(table, name)
        self._cursor = np.zeros(1, CURSOR)
        self._cursor["state"] = (self._starts > self._env_rng.random()).argmax()
        self._log = np.empty((_EPISODES_PER_CALL, 3))
        agent.begin_episode()
        self.layout = Layout.of(agent)
        self._schedules = schedule_table(agent, self.layout)
        self._kernel = kernel_for(self.layout, self._arguments(self.layout.pack(agent), Stop(0)))
        self._make_python_loop = make_python_loop if self.layout.has_user_code else None
        self._known_good: dict[str, Any] | None = None

    def run(self, stops: Iterable[Stop]) -> None:
        for stop in stops:
            if self._make_python_loop and self._known_good is None:
                try:
                    self._known_good = copy.deepcopy(self.state_dict())
                except UnsavableError:  # then there is no going back, and an error is raised as Numba words it
                    self._make_python_loop = None
            while not self.reached(stop):
                try:
                    self._advance(stop)
                except Exception as error:
                    if isinstance(error, NonFiniteError):
                        raise NonFiniteError(f"{error} at step {self._cursor['step'].item() + 1:,}") from None
                    if self._make_python_loop is None:
                        raise
                else:
                    continue
                self._redo_in_python(self._cursor["step"].item())

    def _advance(self, stop: Stop) -> None:
        slots = self.layout.pack(self.agent)
        self._cursor["logged"] = 0
        self._kernel(*self._arguments(slots, stop))
        self.layout.unpack(slots, self.agent)
        self.step, self.episode, *_, logged = self._cursor.item()
        self.episodes.extend(np.zeros(logged), *self._log[:logged].T)
        self.agent.progress = self.position / self.budget.total
        self.agent.follow_schedules()

    def _arguments(self, slots: np.ndarray, stop: Stop) -> tuple[Any, ...]:
        env = self._outcomes, self._starts, self._time_limit, self._env_rng
        limits = min(stop.step, self.step + _STEPS_PER_CALL), stop.episode
        budget = self.budget.total, self.budget.unit == "step"
        return slots, self._schedules, *env, self._cursor, self._log, *limits, *budget

    def _redo_in_python(self, steps_before_error: int) -> None:
        """Compiled code has no traceback. Go back to just before the error, and take that step in Python.

        There it either fails on the user's own line, or succeeds, as NumPy's 1 / 0 does, and the run goes on.
        """
        assert self._make_python_loop is not None
        assert self._known_good is not None
        python_loop = self._make_python_loop()
        self.load_state_dict(self._known_good)
        while self.step < steps_before_error:
            self._advance(Stop(steps_before_error))
        python_loop.load_state_dict(copy.deepcopy(self.state_dict()))
        python_loop.run([Stop(steps_before_error + 1)])
        self._known_good = copy.deepcopy(python_loop.state_dict())
        self.load_state_dict(self._known_good)

    def state_dict(self) -> dict[str, Any]:
        _, _, state, length, total, _ = self._cursor.item()
        env = {"state": state, "elapsed": length, "generator": self._env_rng.bit_generator.state}
        return super().state_dict() | {"tasks": [{"env": env, "state": state, "return": total, "length": length}]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        (task,) = state["tasks"]
        self._cursor[0] = self.step, self.episode, task["state"], task["length"], task["return"], 0
        self._env_rng.bit_generator.state = task["env"]["generator"]
