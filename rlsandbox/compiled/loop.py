"""The compiled engine's loop. It takes compiled steps where it can and Python's where it must, and audits both."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.agents.own_code import own_code
from rlsandbox.agents.schedules import Schedule
from rlsandbox.compiled.audits import AUDIT_STEPS, TRIAL_STEPS, NotCompilableError, Together, audit, next_audit
from rlsandbox.compiled.lanes import CompiledLane, LaneForPython, PythonLane
from rlsandbox.compiled.steps import CompiledSteps
from rlsandbox.compiled.watch import KeptInventory
from rlsandbox.core.errors import EnginesDisagreeError, InputError, NonFiniteError
from rlsandbox.core.inventory import Inventory
from rlsandbox.core.snapshot import Snapshot
from rlsandbox.envs.driver import Driver, Step
from rlsandbox.training.budget import Budget, Stop, earliest
from rlsandbox.training.episode_log import EpisodeLog
from rlsandbox.training.python_loop import PythonLoop, TaskInProgress

if TYPE_CHECKING:
    from rlsandbox.compiled.tensors.calls import CompiledMethods

WORTH_A_LOOP = 5_000
"""Steps, over all tasks. In a shorter run, Python calls the programs. It is a count, so that results repeat."""

_MOST_LAYOUTS = 4
_LARGEST_AUDITED_STATE = 2**25
_STOCK_AUDITS = 20_000, 3.0
"""The first step, and the growth. With none of the user's code in it, there is no late branch to find."""
_METHOD_AUDITS = 2_000, 1.0
"""A program has no branch that the watch does not see, so it needs fewer audits than compiled steps do."""


class CompiledLoop(PythonLoop):
    """For an agent without traced methods. All its state is arrays and numbers, so a way back is cheap."""

    is_compiled = True
    methods: "CompiledMethods | None" = None
    steps_per_call = 200_000
    """Ctrl-C is only noticed between calls."""

    def __init__(self, agent: Agent, envs: Sequence[Driver], budget: Budget) -> None:
        super().__init__(agent, envs, budget)
        self._steps: CompiledSteps | None = None
        self._own_parts, self._agents_parts = KeptInventory(), KeptInventory()
        self.steps()

    def steps(self) -> CompiledSteps | None:
        """For the agent as it is now. Its layout is made anew where Python has changed what that took for granted."""
        if self._steps is None or not self._steps.holds():
            self._steps = CompiledSteps(self, self.methods)
        return self._steps

    def _run_to(self, stop: Stop) -> None:
        while not self.reached(stop):
            due = next_audit(self, AUDIT_STEPS)
            self._advance(earliest(stop, due))
            if self.reached(due):
                self.audit(AUDIT_STEPS, self._advance)

    def audit(self, steps: int, advance: Callable[[Stop], None]) -> None:
        """Take some steps with `advance` and in Python, compare where they lead, and come back."""

        def difference(stop: Stop) -> str | None:
            compiled, in_python = self._outcome_of(advance, stop), self._outcome_of(self.run_in_python, stop)
            return audit(self._snapshot, compiled, in_python)

        end = earliest(Stop(self.step + steps), self.budget.stop_at(self.budget.total))
        with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as afterwards:
            # A last bit can break a tie, and the engines then part. So only a single step's difference counts.
            while difference(end):
                if found := difference(Stop(self.step + 1)):
                    raise EnginesDisagreeError(f"at step {self.step + 1:,}, {found}")
                afterwards.callback(self._snapshot().restore)
                advance(Stop(self.step + 1))

    def advance_compiled(self, stop: Stop) -> None:
        while not self.reached(stop) and (steps := self.steps()):
            steps.run(stop)

    def run_in_python(self, stop: Stop) -> None:
        PythonLoop._run_to(self, stop)

    def _advance(self, stop: Stop) -> None:
        """Compiled code has no traceback. After an error, go back to just before it, and take that step in Python.

        There it either fails on the user's own line, or succeeds, as NumPy's 1 / 0 does, and the run goes on.
        """
        while not self.reached(stop):
            try:
                steps, before = self.steps(), self._snapshot()
                assert steps
                try:
                    steps.run(earliest(stop, Stop(self.step + self.steps_per_call)))
                except NotCompilableError:
                    raise
                except Exception:
                    before.restore()
                    self.advance_compiled(Stop(failed_at := steps.steps_before_error))
                else:
                    continue
            except NotCompilableError as error:
                raise EnginesDisagreeError(f"at step {self.step + 1:,}, {error}") from None
            self.run_in_python(Stop(failed_at + 1))

    def _outcome_of(self, advance: Callable[[Stop], None], stop: Stop) -> Callable[[], dict[str, Any]]:
        def run() -> dict[str, Any]:
            had_masks = [env.has_masks for env in self.envs]
            advance(stop)
            returns = self.episodes.since(max(0, self.episode - TRIAL_STEPS))["return"].copy()
            return {"return": returns, "action mask": had_masks == [env.has_masks for env in self.envs]}

        return run

    def _snapshot(self) -> Together:
        assert self._steps
        reads = {type(self): {"step", "episode", "episodes", "tasks"}, EpisodeLog: {"_count"}}
        reads[TaskInProgress] = {"state", "episode_length"}
        own = Snapshot(self._own_parts.of({"loop": self}, reads), draws=False)
        envs = [lane.snapshot() for lane in self._steps.lanes if isinstance(lane, CompiledLane)]
        return Together(*envs, own, self._snapshot_of_agent(self._steps))

    def _snapshot_of_agent(self, steps: CompiledSteps) -> Snapshot:
        reads = steps.agent.layout.reads()
        reads[type(self.agent)] |= {*self.agent._schedules}
        return Snapshot(self._agents_parts.of({"self": self.agent}, reads), draws=False)


class LoopWithPrograms(CompiledLoop):
    """For an agent with traced methods. Those run as programs, whether compiled steps call them or Python does."""

    methods: "CompiledMethods"
    steps_per_call = 5_000

    def __init__(self, agent: Agent, envs: Sequence[Driver], budget: Budget, *, compiles_steps: bool) -> None:
        from rlsandbox.compiled.tensors.calls import CompiledMethods

        is_stock = not (own_code(agent) or _is_given_code(agent))
        self.methods, self._compiles_steps = CompiledMethods(agent, is_known=is_stock), compiles_steps
        self.why_in_python, self._layouts = "", list[str]()
        self._method_audits = _STOCK_AUDITS if is_stock else _METHOD_AUDITS
        super().__init__(agent, envs, budget)

    def steps(self) -> CompiledSteps | None:
        if self.why_in_python or not self._compiles_steps or self.methods.history.why_eager:
            return None
        try:
            steps = super().steps()
            assert steps
            self._layouts += [steps.agent.layout.key] * (steps.agent.layout.key not in self._layouts)
            if len(self._layouts) > _MOST_LAYOUTS:
                raise NotCompilableError("a global or a constant that its methods read keeps changing")
            if steps.agent.layout.has_users_code and _is_too_large(steps):
                raise NotCompilableError("its arrays are too large to copy for an audit of its own methods")
        except NotCompilableError as error:
            self.why_in_python = str(error)
            return None
        return steps

    def slow_parts(self) -> list[str]:
        eager = [f"{reason}. That method runs eagerly" for reason in self.methods.history.why_eager.values()]
        advice = "Its traced code stays compiled. For full speed, keep to NumPy, @traced and @every"
        return [*dict.fromkeys(eager), *[f"{self.why_in_python}. {advice}"] * bool(self.why_in_python)]

    def call_periodic_methods(self) -> Stop:
        with self.methods.at_work():
            return super().call_periodic_methods()

    def _run_to(self, stop: Stop) -> None:
        with self.methods.at_work():
            while not self.reached(stop):
                has_users_code = self.steps_have_users_code()
                of_methods = next_audit(self, AUDIT_STEPS, *self._method_audits)
                of_steps = next_audit(self, AUDIT_STEPS, *() if has_users_code else _STOCK_AUDITS)
                self._advance(earliest(stop, of_methods, of_steps))
                if self.reached(of_steps) and (has_users_code or self.step >= _STOCK_AUDITS[0]):
                    self.audit_steps(AUDIT_STEPS)
                if self.reached(of_methods):
                    self.methods.call_for_audits()

    def steps_have_users_code(self) -> bool:
        """Whether Numba has compiled any of the user's methods, in the agent or in an env."""
        parts = (steps.agent.layout, *steps.lanes) if (steps := self.steps()) else self._lanes_for_python.values()
        return any(each.has_users_code for each in parts)

    def audit_steps(self, count: int) -> None:
        """Both sides call the same programs, which have audits of their own."""
        if not (steps := self.steps()):
            for lane in self._lanes_for_python.values():
                lane.audit(min(count, AUDIT_STEPS), seed=self.step)
        elif not _is_too_large(steps):
            # An env that is stepped in Python has no way back.
            echoes = {
                index: _Echo(self.tasks[index])
                for index, lane in enumerate(steps.lanes)
                if isinstance(lane, PythonLane)
            }
            with self.methods.without_audits(), self._with_envs(echoes):
                self.audit(count, self._advance)

    @functools.cached_property
    def _lanes_for_python(self) -> dict[int, LaneForPython]:
        lanes = {}
        for task in self.tasks if self._compiles_steps else ():
            with contextlib.suppress(NotCompilableError):
                lanes[task.index] = LaneForPython(task)
        return lanes

    @contextlib.contextmanager
    def _with_envs(self, stand_ins: Mapping[int, Any]) -> Iterator[None]:
        real = [(self.tasks[index], self.tasks[index].env, self.tasks[index].encode) for index in stand_ins]
        for task, _, _ in real:
            task.env, task.encode = stand_ins[task.index], stand_ins[task.index].encode
        try:
            yield
        finally:
            for task, env, encode in real:
                task.env, task.encode = env, encode

    def _advance(self, stop: Stop) -> None:
        while not self.reached(stop) and (steps := self.steps()):
            try:
                steps.run(earliest(stop, Stop(self.step + self.steps_per_call)))
            except Exception as error:
                self.step = max(self.step, steps.steps_before_error)
                if isinstance(error, NotCompilableError) or not (steps.python_has_raised or _is_for_users(error)):
                    # Compiled code has no traceback, and a network has no cheap way back.
                    fault = f"compiled code raises {type(error).__name__} ({error})"
                    raise EnginesDisagreeError(f"at step {self.step + 1:,}, {fault}") from None
                raise
            if steps.env_has_changed_globals:
                self.why_in_python = "its env changes a global that its own code mentions"
        if not self.reached(stop):
            with contextlib.ExitStack() as stack:
                for lane in self._lanes_for_python.values():
                    stack.enter_context(lane.loaded())
                stack.enter_context(self._with_envs(self._lanes_for_python))
                self.run_in_python(stop)

    def _snapshot_of_agent(self, steps: CompiledSteps) -> Snapshot:
        return Snapshot(Inventory({"self": self.agent}, skipping=(*self.agent.encoders, *self.agent.latest_by_task)))

    def state_dict(self) -> dict[str, Any]:
        own = {"methods": self.methods.state_dict(), "why in python": self.why_in_python, "layouts": self._layouts}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.methods.load_state_dict(state["methods"])
        self.why_in_python, self._layouts = state["why in python"], list(state["layouts"])


def _is_given_code(agent: Agent) -> bool:
    """Whether a setting holds code, such as a class for `sharing`."""
    return any(callable(each) and not isinstance(each, Schedule) for each in agent.settings().values())


def _is_for_users(error: Exception) -> bool:
    return isinstance(error, NonFiniteError | InputError | EnginesDisagreeError)


def _is_too_large(steps: CompiledSteps) -> bool:
    return sum(array.nbytes for array in steps.agent.slots.arrays()) > _LARGEST_AUDITED_STATE


class _Echo:
    """Makes up steps from a state and the action alone, under the env's latest mask."""

    def __init__(self, task: TaskInProgress) -> None:
        self.latest, self.has_masks, self._state, self.encode = (
            task.env.latest,
            task.env.has_masks,
            task.state,
            np.array,
        )

    def step(self, action: int) -> Step:
        return np.roll(self._state, action + 1), 0.5 - action, False, action % 2 == 1

    def reset(self) -> tuple[np.ndarray, float]:
        return self._state, 0.0
