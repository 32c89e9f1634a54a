"""How the arms of a transfer study on envs are set up."""

import dataclasses
import itertools
from typing import Any

from rlsandbox.agents.base import TaskSpaces
from rlsandbox.agents.deep.dqn import DQN
from rlsandbox.agents.own_code import own_code
from rlsandbox.agents.schedules import Schedule
from rlsandbox.core.errors import InputError, whole_number
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.randomness import GlobalRandomness, repeatable
from rlsandbox.envs.families import EnvFamily, Role
from rlsandbox.envs.sources import EnvSource
from rlsandbox.networks.pretrained import Trunk
from rlsandbox.networks.shared_trunk import SharedTrunk
from rlsandbox.networks.sharing import CannotShareError
from rlsandbox.studies.recording import agent_identity, agent_parts
from rlsandbox.studies.transfer.arms import ARMS, Arm, Protocol, Source, refuse_overlap, refuse_own_sharing
from rlsandbox.studies.transfer.rl_runs import EnvArmRun
from rlsandbox.training.budget import Budget
from rlsandbox.training.copies import attached_copy, private_copy
from rlsandbox.training.engines import choose_engine
from rlsandbox.training.evaluation import EvaluationPlan
from rlsandbox.training.rehearsal import rehearse
from rlsandbox.training.unused import unread


class EnvProtocol(Protocol):
    unit = "step"

    def __init__(
        self,
        family: EnvFamily,
        agent: Any,
        settings: dict[str, Any],
        steps: float | None,
        held_out_steps: float | None,
        plan: EvaluationPlan,
        engine: str,
    ) -> None:
        if steps is None and not hasattr(family, "steps"):
            raise InputError("give the number of steps for each task, such as steps=20_000.")
        self._family, self._agent, self._settings = family, agent, settings
        self._plan, self._requested_engine = plan, engine
        self._steps = family.steps if steps is None else whole_number("steps", steps)
        held_out_steps = family.held_out_steps if held_out_steps is None else held_out_steps
        self._held_out_steps = self._steps if held_out_steps is None else whole_number("steps", held_out_steps)
        self._tasks = {role: family.tasks(role, 0) for role in family.roles}
        for new, old in itertools.product(self._tasks.get("held-out", ()), self._tasks["training"]):
            if new.env.is_same_as(old.env):
                refuse_overlap(new.name, old.name)
        envs = [task.env for tasks in self._tasks.values() for task in tasks]
        self.the_tasks = family.fingerprint(), [(env.code, env.arguments) for env in envs]
        self.files_read = {path: read for env in envs for path, read in env.files_read.items()}
        self._engines: dict[object, str] = {}
        self._ignored_by_agent: dict[int, list[str]] = {}
        refuse_own_sharing(self._as_given(ARMS["shared"]).settings()["sharing"])

    def task_names(self, role: Role) -> list[str]:
        return [task.name for task in self._tasks[role]]

    def samples(self, role: Role) -> int:
        return self._held_out_steps if role == "held-out" else self._steps

    def why_not(self, arm: Arm, source: Arm | None) -> str:
        earlier = self._probe(source) if source else None
        if earlier and not isinstance(earlier.network, SharedTrunk):
            return f"{earlier.name}'s own network has no trunk to reuse."
        try:
            if "sharing" in arm.settings and own_code(agent := self._completed(arm)):
                spaces = [TaskSpaces(env.observation_space, env.action_space) for env in self._teams(arm)[0]]
                if "sharing" not in rehearse(agent, spaces, cues=[], steps=0):
                    return f"{agent.name} builds its own network."
            self._probe(arm, earlier.trunk() if earlier else None)
        except CannotShareError as error:
            return str(error)
        return ""

    def own_rate(self, arm: Arm) -> float | None:
        agent = self._as_given(arm)
        return None if self._is_default(arm, agent, "learning_rate") else _peak(agent.settings()["learning_rate"])

    def is_standard(self, arm: Arm) -> bool:
        agent = self._as_given(arm)
        return type(agent) is DQN and agent.given_settings().keys() <= {"sharing"}

    def made_of(self, arm: Arm) -> dict[str, object]:
        return agent_parts(self._completed(arm))

    def identity(self, arm: Arm, rate: float) -> dict[str, Any]:
        work = self.work(arm, rate, None)
        return agent_identity(work.agent) | {
            "budget": str(work.budget),
            "evaluation": work.plan.identity(),
            "engine": work.engine,
        }

    def work(self, arm: Arm, rate: float, source: Source | None) -> EnvArmRun:
        agent = self._completed(arm)
        agent = agent.replace(learning_rate=_with_peak(agent.settings()["learning_rate"], rate))
        budget = Budget.of(self.samples(arm.role) * (len(self._tasks[arm.role]) if arm.one_task else 1), None)
        # One trial serves the built-in ways of sharing, as each new program is audited in the run anyway.
        is_built_in = self.is_standard(arm) and isinstance(agent.sharing, str)
        alike = arm.role, arm.is_team, is_built_in or (id(arm.agent), digest(dict(arm.settings)))
        if alike not in self._engines:
            for task in self._tasks[arm.role]:
                task.env.prepare_copies()
            engines = {choose_engine(agent, team, budget, self._requested_engine).engine for team in self._teams(arm)}
            self._engines[alike] = "reference" if "reference" in engines else "compiled"
        return EnvArmRun(self._family, arm, agent, budget, self._plan, self._engines[alike], source)

    def _as_given(self, arm: Arm) -> DQN:
        agent = self._agent if arm.agent is None else arm.agent
        if agent is not None and not isinstance(agent, DQN):
            name = self._family.name
            raise InputError(f"{name} needs an agent with a trunk: DQN() or a subclass of it, not {agent!r}.")
        if agent is not None and agent.spaces:
            raise InputError("a transfer study starts from an untrained agent. Pass agent.replace().")
        return private_copy((agent or DQN()).replace(**self._settings | dict(arm.settings)))

    def _completed(self, arm: Arm) -> DQN:
        agent = self._as_given(arm)
        usual = {name: value for name, value in self._family.settings.items() if self._is_default(arm, agent, name)}
        return agent.replace(**usual | ({} if arm.is_team else {"balance": "equal"}))

    def _is_default(self, arm: Arm, agent: DQN, name: str) -> bool:
        """Whether neither the user nor their subclass has had a say about a setting."""
        declared_by = next(base for base in type(agent).__mro__ if name in vars(base))
        return name not in agent.given_settings() and declared_by in DQN.__mro__ and name not in self._ignored(arm)

    def _ignored(self, arm: Arm) -> list[str]:
        """The settings that the study may choose, and that the hooks of the arm's agent leave without effect."""
        if id(arm.agent) not in self._ignored_by_agent:
            agent = self._as_given(dataclasses.replace(arm, settings={}))
            envs = [task.env for task in self._tasks["training"][:2]]  # more tasks would only take longer
            with repeatable(0):
                ignored = unread(agent, envs, ["learning_rate", *self._family.settings])
            self._ignored_by_agent[id(arm.agent)] = ignored
        return self._ignored_by_agent[id(arm.agent)]

    def _teams(self, arm: Arm) -> list[list[EnvSource]]:
        envs = [task.env for task in self._tasks[arm.role]][: 1 if arm.one_task else None]
        return [envs] if arm.shared else [[env] for env in envs]

    def _probe(self, arm: Arm, trunk: Trunk | None = None) -> DQN:
        """Builds its networks, so that what does not fit is refused before any run."""
        agent = self._completed(arm).with_trunk(trunk) if trunk else self._completed(arm)
        with GlobalRandomness(0):
            first, *_ = [attached_copy(agent, team, 0) for team in self._teams(arm)]
        return first


def _peak(rate: float) -> float:
    return max(rate.start, rate.end) if isinstance(rate, Schedule) else rate


def _with_peak(rate: float, peak: float) -> float:
    """A schedule keeps its shape."""
    if not isinstance(rate, Schedule) or not _peak(rate):
        return peak
    return dataclasses.replace(rate, start=rate.start / _peak(rate) * peak, end=rate.end / _peak(rate) * peak)
