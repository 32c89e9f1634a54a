"""For agents whose own methods compile. It audits compiled steps, and hands any that fails to the Python loop."""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.agents.tabular.table import TabularAgent
from rlsandbox.compiled.audits import (
    AUDIT_STEPS,
    TRIAL_STEPS,
    NotCompilableError,
    earliest,
    first_difference,
    next_audit,
    together,
)
from rlsandbox.compiled.compiled_env import driver_on_trial
from rlsandbox.compiled.methods.layout import Layout
from rlsandbox.compiled.steps import CompiledSteps
from rlsandbox.core.errors import EnginesDisagreeError
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.finite import FiniteMDP
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.python_loop import PythonLoop

_STEPS_PER_CALL = 200_000  # Ctrl-C is only noticed between calls


def put_on_trial(agent: Agent, sources: Sequence[EnvSource]) -> None:
    source = sources[0]
    if len(sources) > 1:
        raise NotCompilableError("on several envs at once, only DQN compiles")
    if source.why_no_simulator:
        raise NotCompilableError(source.why_no_simulator)
    agent.start_training()
    try:
        with driver_on_trial(agent, source) as env:
            loop = NumpyLoop(agent, env, Budget.of(TRIAL_STEPS, None))
            # Its first values show how ties and zeros are handled, and random ones show wrong arithmetic.
            loop.audit(TRIAL_STEPS, loop.advance_compiled)
            if isinstance(agent, TabularAgent):
                agent.q[...] = np.random.default_rng(0).uniform(-1, 1, agent.q.shape)
                loop.audit(TRIAL_STEPS, loop.advance_compiled)
    except (NotCompilableError, EnginesDisagreeError):
        raise
    except Exception as error:
        raise NotCompilableError(f"a compiled trial raised {type(error).__name__}: {error}") from error


class NumpyLoop(PythonLoop):
    is_compiled = True

    def __init__(self, agent: Agent, env: Driver, budget: Budget) -> None:
        super().__init__(agent, [env], budget)
        self._legal = self._masks_of(env)
        (self._task,) = self.tasks
        self._layout = Layout.of(agent, "act", "learn", "enter_episode")
        self._steps = CompiledSteps(self, self._layout, np.array([self._task.state]), self._legal)

    def _masks_of(self, env: Any) -> np.ndarray | None:
        if not env.has_masks:
            return None
        if not (isinstance(self.agent, TabularAgent) and isinstance(env.env, FiniteMDP)):
            raise NotCompilableError("action masks compile only for a tabular agent on a transition table")
        return env.env.table.legal

    def _run_to(self, stop: Stop) -> None:
        while not self.reached(stop):
            audit = next_audit(self, AUDIT_STEPS)
            self._advance(earliest(stop, audit))
            if self.reached(audit):
                self.audit(AUDIT_STEPS, self._advance)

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
            self._steps.run(self, self.agent, stop)

    def _advance(self, stop: Stop) -> None:
        """Compiled code has no traceback. After an error, go back to just before it, and take that step in Python.

        There it either fails on the user's own line, or succeeds, as NumPy's 1 / 0 does, and the run goes on.
        """
        while not self.reached(stop):
            come_back = self._bookmark()
            try:
                self.advance_compiled(earliest(stop, Stop(self.step + _STEPS_PER_CALL)))
                continue
            except NotCompilableError as error:
                raise EnginesDisagreeError(f"at step {self.step + 1:,}, {error}") from None
            except Exception:
                steps_before_error = self._steps.steps_before_error
            come_back()
            self.advance_compiled(Stop(steps_before_error))
            super()._run_to(Stop(steps_before_error + 1))

    def _difference(self, stop: Stop, advance: Callable[[Stop], None]) -> str | None:
        come_back = self._bookmark()
        try:
            advance(stop)
            compiled = self._values()
            come_back()
            try:
                super()._run_to(stop)
            except Exception as error:
                return f"Python raises {type(error).__name__} where compiled code does not"
            if self._task.env.has_masks and self._legal is None:
                return "the env gives an action mask"
            return first_difference(compiled, self._values())
        finally:
            come_back()

    def _values(self) -> dict[str, Any]:
        returns = self.episodes.since(max(0, self.episode - TRIAL_STEPS))["return"].copy()
        episode = {"state": self._task.state, "ending": (self.episode, self._task.episode_length), "return": returns}
        return self._steps.envs[0].values() | episode | self._layout.values(self.agent)

    def _bookmark(self) -> Callable[[], None]:
        """A function that takes the loop, the agent and the env back to now."""
        task, step, episode = self._task, self.step, self.episode
        state, length = copy.copy(task.state), task.episode_length

        def come_back() -> None:
            self.step, self.episode, task.state, task.episode_length = step, episode, copy.copy(state), length
            self.episodes.keep_first(episode)

        return together(come_back, self._layout.bookmark(self.agent), self._steps.envs[0].bookmark())
