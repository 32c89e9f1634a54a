"""The Python loop with stand-ins at work in the agent. Where all is stock, the steps between audits are fused."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rlsandbox.agents.dqn import DQN
from rlsandbox.compiled.audits import NotCompilableError, earliest, next_audit
from rlsandbox.compiled.deep.crew import Crew
from rlsandbox.compiled.deep.fused_steps import fused_steps
from rlsandbox.compiled.deep.stand_in import STRIKES
from rlsandbox.envs.driver import Driver
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.python_loop import PythonLoop


class DQNLoop(PythonLoop):
    agent: DQN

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
            audit = next_audit(self, self._audit_steps)
            if self.step < self._audit_ends:
                self._run_with_crew(earliest(stop, audit, Stop(self._audit_ends)))
            elif fused := fused_steps(self, self.crew):
                fused.run_to(earliest(stop, audit))
            else:
                self._run_with_crew(earliest(stop, audit))
            if self.crew.why_stepped_aside and not self.stepped_aside:
                self.stepped_aside = f"from step {self.crew.stepped_aside_at:,}: {self.crew.why_stepped_aside}"
            if self.reached(audit):
                self.crew.call_for_audits()
                self._audit_ends = self.step + self._audit_steps

    def _run_with_crew(self, stop: Stop) -> None:
        with self.crew.at_work():
            super()._run_to(stop)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"graphs": asdict(self.crew.graphs)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        vars(self.crew.graphs).update(state["graphs"])
        if self.stepped_aside:
            self.crew.step_aside(self.stepped_aside)
