"""The Python loop with stand-ins at work in the agent. Where all is stock, the steps between audits are fused."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from rlsandbox.agents.dqn import DQN
from rlsandbox.compiled.audits import AUDIT_STEPS, NotCompilableError, earliest, next_audit
from rlsandbox.compiled.deep.crew import Crew
from rlsandbox.compiled.deep.fused_dqn import FusedDQN
from rlsandbox.compiled.deep.fused_steps import StepsOnRealEnv
from rlsandbox.compiled.deep.fusing import fuse, layout_of
from rlsandbox.compiled.deep.stand_in import STRIKES
from rlsandbox.compiled.steps import CompiledSteps
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.resumable import StoredEnv
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.loop import EnginesDisagreeError
from rlsandbox.training.python_loop import PythonLoop

_STEPS_PER_CALL = 2_000
_STOCK_AUDIT_GROWTH = 3
"""With none of the user's code in it, an agent has no late branch to find."""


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

    def speed_up(self, player: Any) -> None:
        if not self.stepped_aside:
            Crew.for_playing(player, may_trace=bool(self.crew.why_not_kernels))

    def _run_to(self, stop: Stop) -> None:
        while not self.reached(stop):
            of_envs = next_audit(self, self._audit_steps)
            of_crew = next_audit(self, self._audit_steps, _STOCK_AUDIT_GROWTH) if self._may_fuse() else of_envs
            pause = earliest(stop, of_envs, of_crew)
            if self.step < self._audit_ends:
                self._run_with_crew(earliest(pause, Stop(self._audit_ends)))
            elif self._may_fuse() and (fused := fuse(self.crew)):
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

    def _may_fuse(self) -> bool:
        is_mirrored = is_stock(self, "PythonLoop._take_step", "PythonLoop.learn_from")
        return is_mirrored and not any(env.has_masks for env in self.envs) and self._steps is not None

    @functools.cached_property
    def _steps(self) -> CompiledSteps | StepsOnRealEnv | None:
        """What a fused agent takes its steps with."""
        if self.crew.why_not_kernels or self.crew.runs_users_code():
            return None
        if all(isinstance(env, StoredEnv) for env in self.envs):
            widest = max(task.state.size for task in self.tasks)
            with contextlib.suppress(NotCompilableError):
                return CompiledSteps(self, np.zeros((len(self.tasks), widest), np.float32))
        is_one_vector = len(self.tasks) == 1 and self.agent.encoders[0].float_vector  # type: ignore[attr-defined]
        with contextlib.suppress(NotCompilableError):
            return StepsOnRealEnv(self) if is_one_vector else None
        return None

    def _run_fused(self, fused: FusedDQN, stop: Stop) -> None:
        masked_step = None
        if isinstance(self._steps, CompiledSteps):
            self._run_compiled(self._steps, fused, stop)
        elif self._steps:
            masked_step = self._steps.run(fused, stop)
        fused.write_back(self.agent)
        self.agent.task = len(self.tasks) - 1
        if masked_step:
            with self.crew.at_work():
                self.learn_from(self.tasks[0], *masked_step)
            self.step += 1
            self.follow_progress()

    def _run_compiled(self, steps: CompiledSteps, fused: FusedDQN, stop: Stop) -> None:
        try:
            while not self.reached(stop):
                steps.run(fused, layout_of(fused), stop, _STEPS_PER_CALL)
        except NonFiniteError:
            self.step = steps.steps_before_error
            raise
        except OSError:
            raise
        except Exception as error:  # compiled code has no traceback, and a network has no cheap way back
            fault = f"the compiled env raises {type(error).__name__} ({error})"
            raise EnginesDisagreeError(f"at step {steps.steps_before_error + 1:,}, {fault}") from None

    def _audit_envs(self) -> None:
        for env in self._steps.envs if isinstance(self._steps, CompiledSteps) and self._may_fuse() else ():
            if difference := env.audit(AUDIT_STEPS, seed=self.step):
                raise EnginesDisagreeError(f"at step {self.step:,}, {difference}")

    def _run_with_crew(self, stop: Stop) -> None:
        with self.crew.at_work():
            super()._run_to(stop)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"graphs": asdict(self.crew.graphs), "audit ends": self._audit_ends}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        vars(self.crew.graphs).update(state["graphs"])
        self._audit_ends = state["audit ends"]
        if self.stepped_aside:
            self.crew.step_aside(self.stepped_aside)
