"""Drives the tabular kernel, audits it against the Python loop, and hands any step that fails in it to that loop."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rlsandbox.agents.tabular import TabularAgent
from rlsandbox.compiled.audits import NotCompilableError, earliest, next_audit
from rlsandbox.compiled.kernel_parts import schedule_table
from rlsandbox.compiled.layout import Layout
from rlsandbox.compiled.tabular_kernel import CURSOR, OUTCOME, kernel_for
from rlsandbox.envs.driver import Latest
from rlsandbox.envs.finite import FiniteMDP
from rlsandbox.envs.resumable import StoredEnv
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.loop import EnginesDisagreeError, Loop
from rlsandbox.training.python_loop import PythonLoop

_STEPS_PER_CALL = 200_000  # Ctrl-C is only noticed between calls
_EPISODES_PER_CALL = 20_000
_TRIAL_STEPS = 300
_AUDIT_STEPS = 20
_TOLERANCE = 1e-9  # exp and log differ in their last bit between NumPy and Numba


def put_on_trial(agent: TabularAgent, source: EnvSource) -> None:
    if source.table is None:
        raise NotCompilableError(source.why_no_table)
    if [agent.encoders[0](state) for state in range(len(source.table.start))] != list(range(len(agent.q))):
        raise NotCompilableError("it has its own encoding of states")
    agent.start_training()
    try:
        loop = TabularLoop(agent, source, 0, Budget.of(_TRIAL_STEPS, None))
        # Its first values show how ties and zeros are handled, and random ones show wrong arithmetic.
        loop.audit(_TRIAL_STEPS, loop.advance_compiled)
        agent.q[...] = np.random.default_rng(0).uniform(-1, 1, agent.q.shape)
        loop.audit(_TRIAL_STEPS, loop.advance_compiled)
    except (NotCompilableError, EnginesDisagreeError):
        raise
    except Exception as error:
        raise NotCompilableError(f"a compiled trial raised {type(error).__name__}: {error}") from error


class TabularLoop(Loop):
    def __init__(self, agent: TabularAgent, source: EnvSource, env_seed: int, budget: Budget) -> None:
        super().__init__(agent, budget)
        assert source.table is not None
        table = source.table
        self._is_masked = source.may_give_masks(agent.action_masks)
        self._legal = table.legal if table.legal is not None and self._is_masked else np.ones(agent.q.shape, bool)
        self._table, self._env_rng = table, np.random.default_rng(env_seed)
        self._starts = table.start.cumsum()
        self._outcomes = np.empty(table.probability.shape, OUTCOME)
        for name in OUTCOME.names or ():
            self._outcomes[name] = table.probability.cumsum(axis=2) if name == "cumulative" else getattr(table, name)
        self._cursor = np.zeros(1, CURSOR)
        self._cursor["state"] = (self._starts > self._env_rng.random()).argmax()
        self._log = np.empty((_EPISODES_PER_CALL, 3))
        if self._is_masked:
            agent.remember_mask(first := self._cursor["state"].item(), self._legal[first])
        else:
            agent.forget_masks()
        agent.enter_episode()
        self._layout = Layout.of(agent, "act", "learn", "enter_episode")
        self._kernel = kernel_for(self._layout, self._arguments(self._layout.pack(agent), Stop(0)))

    def run(self, stops: Iterable[Stop]) -> None:
        for stop in stops:
            while not self.reached(stop):
                audit = next_audit(self, _AUDIT_STEPS)
                self._advance(earliest(stop, audit))
                if self.reached(audit):
                    self.audit(_AUDIT_STEPS, self._advance)

    @property
    def met_masks(self) -> bool:
        return self._table.legal is not None

    def audit(self, steps: int, advance: Callable[[Stop], None]) -> None:
        """Take some steps with `advance` and in Python, compare where they lead, and come back."""
        end = earliest(Stop(self.step + steps), self.budget.stop_at(self.budget.total))
        come_back = self._bookmark()
        with warnings.catch_warnings(action="ignore"):
            # A last bit can break a tie, and the engines then part. So only a single step's difference counts.
            while self._difference(end, advance):
                if difference := self._difference(Stop(self.step + 1), advance):
                    raise EnginesDisagreeError(f"at step {self.step + 1:,}, {difference}")
                advance(Stop(self.step + 1))
        come_back()

    def advance_compiled(self, stop: Stop) -> None:
        while not self.reached(stop):
            slots = self._layout.pack(self.agent)
            self._cursor["logged"] = 0
            self._kernel(*self._arguments(slots, stop))
            self._layout.unpack(slots, self.agent)
            self.step, self.episode, *_, logged = self._cursor.item()
            self.episodes.extend(np.zeros(logged), *self._log[:logged].T)
            self.follow_progress()

    def _advance(self, stop: Stop) -> None:
        """Compiled code has no traceback. After an error, go back to just before it, and take that step in Python.

        There it either fails on the user's own line, or succeeds, as NumPy's 1 / 0 does, and the run goes on.
        """
        while not self.reached(stop):
            come_back = self._bookmark()
            with contextlib.suppress(Exception):
                self.advance_compiled(earliest(stop, Stop(self.step + _STEPS_PER_CALL)))
                continue
            steps_before_error = self._cursor["step"].item()
            come_back()
            self.advance_compiled(Stop(steps_before_error))
            self._advance_in_python(Stop(steps_before_error + 1))

    def _advance_in_python(self, stop: Stop) -> None:
        loop = self._python_loop
        loop.step, loop.episode, loop.episodes = self.step, self.episode, self.episodes
        loop.load_task_states(self._task_states())
        loop.run([stop])
        self.step, self.episode = loop.step, loop.episode
        self._load_task_states(loop.task_states())

    @functools.cached_property
    def _python_loop(self) -> PythonLoop:
        come_back = self._bookmark()  # a new loop begins an episode
        env = StoredEnv(FiniteMDP.from_table(self._table), 0, Latest(), masks=self._is_masked)
        loop = PythonLoop(self.agent, [env], self.budget)
        come_back()
        return loop

    def _difference(self, stop: Stop, advance: Callable[[Stop], None]) -> str | None:
        come_back = self._bookmark()
        try:
            advance(stop)
            compiled = self._layout.values(self.agent) | {"state": self._cursor["state"].item()}
            come_back()
            try:
                self._advance_in_python(stop)
            except Exception as error:
                return f"Python raises {type(error).__name__} where compiled code does not"
            reference = self._layout.values(self.agent) | {"state": self._cursor["state"].item()}
        finally:
            come_back()
        differing = sorted((name for name in compiled if not _agree(compiled[name], reference[name])), key="q".__ne__)
        if not differing:
            return None
        is_narrow = any(dtype == np.float32 for _, dtype, _ in self._layout.arrays.values())
        remedy = ". They round float32 differently, so use float64" if is_narrow else ""
        return f"compiled code gives another {differing[0]} than Python{remedy}"

    def _bookmark(self) -> Callable[[], None]:
        """A function that takes the loop and the agent back to now."""
        attributes, values = dict(vars(self.agent)), self._layout.values(self.agent)
        step, episode, tasks = self.step, self.episode, self._task_states()

        def come_back() -> None:
            vars(self.agent).clear()
            vars(self.agent).update(attributes)
            self._layout.refill(self.agent, values)
            self.step, self.episode = step, episode
            self.episodes.keep_first(episode)
            self._load_task_states(tasks)

        return come_back

    def _arguments(self, slots: np.ndarray, stop: Stop) -> tuple[Any, ...]:
        env = self._outcomes, self._legal, self._starts, self._table.time_limit, self._env_rng
        budget = self.budget.total, self.budget.unit == "step"
        return slots, schedule_table(self.agent, self._layout), *env, self._cursor, self._log, *stop, *budget

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"tasks": self._task_states()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._load_task_states(state["tasks"])

    def _task_states(self) -> list[dict[str, Any]]:
        _, _, state, length, total, _ = self._cursor.item()
        env = {"state": state, "elapsed": length, "generator": self._env_rng.bit_generator.state}
        env |= {"score": total, "info": {"action_mask": self._legal[state]} if self._is_masked else {}}
        return [{"env": env, "state": state, "length": length}]

    def _load_task_states(self, states: list[dict[str, Any]]) -> None:
        (task,) = states
        self._cursor[0] = self.step, self.episode, task["state"], task["length"], task["env"]["score"], 0
        self._env_rng.bit_generator.state = task["env"]["generator"]


def _agree(compiled: Any, reference: Any) -> bool:
    if not isinstance(compiled, np.ndarray | float):
        return bool(compiled == reference)
    if np.shape(compiled) != np.shape(reference):
        return False
    is_equal = np.array_equal(compiled, reference)  # usual, and far quicker
    return is_equal or np.allclose(compiled, reference, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True)
