"""The Python loop with stand-ins at work in the agent. Where all is stock, the steps between audits are fused."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from rlsandbox.agents.deep.dqn import DQN
from rlsandbox.compiled.audits import AUDIT_STEPS, NotCompilableError, earliest, next_audit
from rlsandbox.compiled.deep import kernels
from rlsandbox.compiled.deep.crew import PLAYING, Crew
from rlsandbox.compiled.deep.fused_dqn import FusedDQN
from rlsandbox.compiled.deep.fused_steps import StepsOnRealEnv
from rlsandbox.compiled.deep.fusing import fuse, layout_of
from rlsandbox.compiled.deep.stand_in import STRIKES
from rlsandbox.compiled.methods.layout import Layout
from rlsandbox.compiled.steps import CompiledSteps
from rlsandbox.core.definitions import is_wholly_library
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.resumable import StoredEnv
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.loop import EnginesDisagreeError
from rlsandbox.training.python_loop import PythonLoop

_STEPS_PER_CALL = 5_000  # Ctrl-C is only noticed between calls
_STOCK_AUDITS = 8_000, 3
"""The first step, and the growth. With none of the user's code in it, an agent has no late branch to find."""


class DQNLoop(PythonLoop):
    agent: DQN
    is_compiled = True

    def __init__(self, agent: DQN, envs: Sequence[Driver], budget: Budget) -> None:
        super().__init__(agent, envs, budget)
        self._audit_steps = (STRIKES + 1) * agent.train_freq
        self._audit_ends = 0
        """Up to this step the agent's own methods run, and call the stand-ins, which audit themselves."""
        try:
            self.crew = Crew.for_training(agent)
        except NotCompilableError as error:
            self.crew, self.stepped_aside = Crew(agent), f"from the start: {error}"
        self._fused = fuse(self.crew)
        self._steps = self._fused and self._steps_for(layout_of(self._fused))
        self._is_out_of_reach = is_wholly_library(agent)
        """Whether none of the user's code can get at the agent in a pause, so that it need not be fused anew."""
        self.may_draw_globally = not (self._is_out_of_reach and isinstance(self._steps, CompiledSteps))

    def _steps_for(self, layout: Layout) -> CompiledSteps | StepsOnRealEnv | None:
        if not is_stock(self, "PythonLoop._take_step", "PythonLoop.learn_from"):
            return None
        if all(isinstance(env, StoredEnv) for env in self.envs):
            states = np.zeros((len(self.tasks), max(task.state.size for task in self.tasks)), np.float32)
            with contextlib.suppress(NotCompilableError):
                return CompiledSteps(self, layout, states)
        if len(self.tasks) == 1 and self.agent.encoders[0].float_vector:  # type: ignore[attr-defined]
            with contextlib.suppress(NotCompilableError):
                return StepsOnRealEnv(self, layout)
        return None

    def speed_up(self, player: Any) -> None:
        if not self.stepped_aside:
            Crew.for_playing(player, may_trace=bool(self.crew.why_not_kernels))

    def quick_values(self, task: int) -> Callable[[np.ndarray], np.ndarray] | None:
        fused = self._is_out_of_reach and is_stock(self.agent, *PLAYING) and self._fusion()
        return functools.partial(kernels.forward, fused.online[task]) if fused else None

    def _run_to(self, stop: Stop) -> None:
        while not self.reached(stop):
            of_envs = next_audit(self, self._audit_steps)
            of_crew = next_audit(self, self._audit_steps, *_STOCK_AUDITS) if self._steps else of_envs
            pause = earliest(stop, of_envs, of_crew)
            if self.step < self._audit_ends:
                self._run_with_crew(earliest(pause, Stop(self._audit_ends)))
            elif fused := self._fusion():
                self._run_fused(fused, pause)
            else:
                self._run_with_crew(pause)
            if self.crew.why_stepped_aside and not self.stepped_aside:
                self.stepped_aside = f"from step {self.crew.stepped_aside_at:,}: {self.crew.why_stepped_aside}"
            if self.reached(of_envs):
                self._audit_envs()
            if self.reached(of_crew):
                self.crew.call_for_audits()
                self._audit_ends = self.step + self._audit_steps

    def _fusion(self) -> FusedDQN | None:
        if not self._steps or any(env.has_masks for env in self.envs):
            return None
        if self._fused and self._is_out_of_reach:
            self._fused.catch_up(self.agent)
        else:
            self._fused = fuse(self.crew)
        return self._fused

    def _run_fused(self, fused: FusedDQN, stop: Stop) -> None:
        masked_step = None
        if isinstance(self._steps, CompiledSteps):
            self._run_compiled(self._steps, fused, earliest(stop, Stop(self.step + _STEPS_PER_CALL)))
        elif self._steps:
            masked_step = self._steps.run(self, fused, stop)
        fused.write_back(self.agent)
        self.agent.task = len(self.tasks) - 1
        if masked_step:
            with self.crew.at_work():
                self.learn_from(self.tasks[0], *masked_step)
            self.step += 1
            self.follow_progress()

    def _run_compiled(self, steps: CompiledSteps, fused: FusedDQN, stop: Stop) -> None:
        try:
            steps.run(self, fused, stop)
        except NonFiniteError:
            self.step = steps.steps_before_error
            raise
        except Exception as error:  # compiled code has no traceback, and a network has no cheap way back
            fault = f"the compiled env raises {type(error).__name__} ({error})"
            raise EnginesDisagreeError(f"at step {steps.steps_before_error + 1:,}, {fault}") from None

    def _run_with_crew(self, stop: Stop) -> None:
        self._fused = None
        with self.crew.at_work():
            super()._run_to(stop)

    def _audit_envs(self) -> None:
        for env in self._steps.envs if isinstance(self._steps, CompiledSteps) and self._fused else ():
            if difference := env.audit(AUDIT_STEPS, seed=self.step):
                raise EnginesDisagreeError(f"at step {self.step:,}, {difference}")

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"graphs": asdict(self.crew.graphs), "audit ends": self._audit_ends}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        vars(self.crew.graphs).update(state["graphs"])
        self._audit_ends, self._fused = state["audit ends"], None
        if self.stepped_aside:
            self.crew.step_aside(self.stepped_aside)
