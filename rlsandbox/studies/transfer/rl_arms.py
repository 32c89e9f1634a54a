"""The arms of a transfer study on envs."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.agents.dqn import DQN
from rlsandbox.agents.schedules import Schedule
from rlsandbox.core.errors import InputError, whole_number
from rlsandbox.core.randomness import GlobalRandomness, Stream, derive_seed
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.families import EnvFamily, Role, Task
from rlsandbox.networks.pretrained import load_trunk
from rlsandbox.networks.shared_trunk import SharedTrunk
from rlsandbox.runner import Run
from rlsandbox.studies.recording import agent_identity, agent_parts, noting_shared_state, train_and_record
from rlsandbox.studies.transfer.arms import Arm, Protocol, Source
from rlsandbox.studies.transfer.results import task_tag
from rlsandbox.training.budget import Budget
from rlsandbox.training.copies import attached_copy, private_copy, working_copy
from rlsandbox.training.engines import choose_engine
from rlsandbox.training.evaluation import EvaluationPlan, Evaluator
from rlsandbox.training.loop import Loop
from rlsandbox.training.side_by_side import SideBySide
from rlsandbox.training.starting import started_loop

_COSINE_MEASUREMENTS = 20


class EnvProtocol(Protocol):
    unit = "step"

    def __init__(
        self,
        family: EnvFamily,
        agent: Any,
        settings: dict[str, Any],
        steps: float | None,
        plan: EvaluationPlan,
        engine: str,
    ) -> None:
        if agent is not None and not isinstance(agent, DQN):
            raise InputError(f"{family.name} needs an agent with a trunk: DQN() or a subclass of it, not {agent!r}.")
        if steps is None and not hasattr(family, "steps"):
            raise InputError("give the number of steps for each task, such as steps=20_000.")
        chosen = private_copy((agent or DQN()).replace(**settings))
        if agent is not None and agent.spaces:
            raise InputError("a transfer study starts from an untrained agent. Pass agent.replace().")
        self.is_standard = type(chosen) is DQN and not chosen.given_settings()
        rate = chosen.settings()["learning_rate"]
        self.own_rate = (
            None if _is_default(chosen, "learning_rate") else rate.start if isinstance(rate, Schedule) else rate
        )
        self._agent = chosen.replace(
            **{name: value for name, value in family.settings.items() if _is_default(chosen, name)}
        )
        self._family, self._plan, self._requested_engine = family, plan, engine
        self.samples = family.steps if steps is None else whole_number("steps", steps)
        self._tasks = {role: family.tasks(role, 0) for role in family.roles}
        envs = [task.env for tasks in self._tasks.values() for task in tasks]
        self.made_of = agent_parts(self._agent) | {
            "the tasks": (family.fingerprint(), [(env.code, env.arguments) for env in envs])
        }
        self.files_read = {path: digest for env in envs for path, digest in env.files_read.items()}
        with GlobalRandomness(0):
            probe = attached_copy(self._agent.replace(balance="equal"), [self._tasks["training"][0].env], seed=0)
        self._has_trunk = isinstance(probe.network, SharedTrunk)
        self._engines: dict[tuple[Role, bool], str] = {}

    def task_names(self, role: Role) -> list[str]:
        return [task.name for task in self._tasks[role]]

    def identity(self, arm: Arm, rate: float) -> dict[str, Any]:
        work = self._work(arm, rate, None)
        return agent_identity(work.agent) | {
            "budget": str(work.budget),
            "evaluation": work.plan._asdict(),
            "engine": work.engine,
        }

    def work(self, arm: Arm, rate: float, source: Source | None) -> Callable[[Run], dict[str, Any]]:
        return self._work(arm, rate, source)

    def _work(self, arm: Arm, rate: float, source: Source | None) -> "_ArmRun":
        schedule: Any = self._agent.settings()["learning_rate"]
        if self.own_rate and isinstance(schedule, Schedule):  # the user's shape, at this height
            rate = dataclasses.replace(schedule, start=rate, end=schedule.end * rate / schedule.start)
        together = arm.shared and not arm.one_task
        agent = self._agent.replace(learning_rate=rate, **{} if together else {"balance": "equal"})
        sources = [task.env for task in self._tasks[arm.role]]
        budget = Budget.of(self.samples * (len(sources) if arm.one_task else 1), None)
        if (arm.role, together) not in self._engines:
            teams = [sources] if together else [[env] for env in sources]
            for env in sources:
                env.prepare_copies()
            engines = {choose_engine(agent, team, budget, self._requested_engine).engine for team in teams}
            self._engines[arm.role, together] = "reference" if "reference" in engines else "compiled"
        if arm.source and not self._has_trunk:
            raise InputError(f"the arm {arm.name!r} reuses a trunk, and {agent.name}'s own network has none.")
        return _ArmRun(self._family, arm, agent, budget, self._plan, self._engines[arm.role, together], source)


def _is_default(agent: DQN, name: str) -> bool:
    """Whether neither the user nor their subclass has had a say about a setting."""
    declared_by = next(base for base in type(agent).__mro__ if name in vars(base))
    return name not in agent.given_settings() and declared_by in DQN.__mro__ and not agent.override_ignores(name)


@dataclass(frozen=True)
class _ArmRun:
    family: EnvFamily
    arm: Arm
    agent: DQN
    budget: Budget
    plan: EvaluationPlan
    engine: str
    source: Source | None

    def __call__(self, run: Run) -> dict[str, Any]:
        tasks = self.family.tasks(self.arm.role, run.seed)[: 1 if self.arm.one_task else None]
        evaluators = [Evaluator(task.env, run.seed, self.plan.cap, index) for index, task in enumerate(tasks)]
        cosines_at = set(
            self.budget.grid(self.plan.evaluations)[:: -max(1, self.plan.evaluations // _COSINE_MEASUREMENTS)]
        )

        def evaluate(loop: Loop) -> dict[str, float]:
            scores, players = {}, dict[int, Agent]()
            for index, (task, evaluator) in enumerate(zip(tasks, evaluators, strict=True)):
                agent, head = (loop.agent, index) if self.arm.shared else (loop.agents[index], 0)
                if task.score:
                    with GlobalRandomness(derive_seed(run.seed, Stream.EVALUATION, 2 * index + 1)):
                        player = players[id(agent)] = players.get(id(agent)) or evaluator.player(agent)
                        scores[task_tag(task.name)] = task.score(_greedy_policy(player, head))
                else:
                    evaluator.speed_up = loop.speed_up
                    low, high = task.score_range
                    played = evaluator(agent, head, self.plan.episodes or 10)
                    run.notes += played.notes
                    scores[task_tag(task.name)] = (played.mean - low) / (high - low)
            values = {"eval/return": float(np.mean(list(scores.values()))), **scores}
            if self.arm.shared and len(tasks) > 1 and loop.step and loop.step in cosines_at:
                values |= _cosines(loop.agent, run.seed, loop.step)
            return values

        start = functools.partial(self._start, run, tasks)
        with noting_shared_state(run, type(self.agent), [task.env.code for task in tasks]):
            loop, outputs = train_and_record(run, start, self.engine, evaluate, self.plan.evaluations)
        if self.arm.shared and isinstance(loop.agent, DQN) and isinstance(loop.agent.network, SharedTrunk):
            loop.agent.trunk().save(run.folder.trunk)
        return outputs | {"cosines": _mean_cosines(run, len(tasks))}

    @contextlib.contextmanager
    def _start(self, run: Run, tasks: Sequence[Task], engine: str) -> Iterator[Loop]:
        agent = self.agent
        if self.source:
            agent = agent.with_trunk(load_trunk(self.source.trunk_for(run)), frozen=self.arm.frozen)
        envs = [task.env for task in tasks]
        with contextlib.ExitStack() as stack:
            loops = []
            for index, team in enumerate([envs] if self.arm.shared else [[env] for env in envs]):
                own = attached_copy(agent, team, run.seed, index)
                loops.append(
                    stack.enter_context(started_loop(own, team, self.budget, run.seed, engine, first_task=index))
                )
            yield loops[0] if self.arm.shared else SideBySide(loops, run.seed)


def _greedy_policy(player: Any, task: int) -> Callable[[np.ndarray], np.ndarray]:
    def greedy(observations: np.ndarray) -> np.ndarray:
        if not is_stock(player, "Agent.predict", "Agent.env_action", "DQN.greedy", "DQN._legal_values"):
            return np.array([player.predict(observation, task) for observation in observations])
        player.task = task
        values = player.values(player.encoders[task].batch(observations))
        return np.asarray(values.argmax(axis=1) + player.spaces[task].actions.start)

    return greedy


def _cosines(agent: Any, seed: int, step: int) -> dict[str, float]:
    """Measured on a copy, with streams of its own, so that training goes on as if nothing had happened."""
    own_seed = derive_seed(seed, Stream.DIAGNOSTICS, step)
    with GlobalRandomness(own_seed):
        twin: Any = working_copy(agent, own_seed, "draw_batch", "_weighted_loss", "learner", "stop_training")
        twin.stop_training()
        losses = [twin._weighted_loss(twin.draw_batch(task)) for task in range(len(twin.spaces))]
        matrix = twin.learner.gradient_cosines(losses)
    pairs = {f"cosine {i} {j}": float(matrix[i, j]) for i, j in zip(*np.triu_indices(len(matrix), 1), strict=True)}
    return pairs | {"train/gradient_cosine": float(np.mean(list(pairs.values())))}


def _mean_cosines(run: Run, n_tasks: int) -> np.ndarray | None:
    """The pairs were logged as metrics so that checkpoints carried them. Only their means are kept."""
    if "cosine 0 1" not in run.metrics:
        return None
    matrix = np.eye(n_tasks)
    for i, j in zip(*np.triu_indices(n_tasks, 1), strict=True):
        matrix[i, j] = matrix[j, i] = np.mean([value for _, value in run.metrics.series.pop(f"cosine {i} {j}")])
    return matrix
