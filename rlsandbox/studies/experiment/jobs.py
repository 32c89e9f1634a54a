"""One agent on one env: the work behind each run of an experiment or a search."""

import contextlib
import functools
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from rlsandbox.agents.base import Agent, TaskSpaces
from rlsandbox.agents.tabular.table import TabularAgent
from rlsandbox.agents.tabular.td import TDAgent
from rlsandbox.core.errors import InputError
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.plain import concealed
from rlsandbox.envs.normalisation import statistics_of, with_normalisers
from rlsandbox.envs.seeding import Seeding
from rlsandbox.envs.sources import EnvSource
from rlsandbox.records.manifest import Conditions, Details, Group
from rlsandbox.runner import Job, Run
from rlsandbox.studies.experiment.bounds import known_bounds
from rlsandbox.studies.experiment.stored import AgentOutputs, ValueMap
from rlsandbox.studies.recording import (
    agent_identity,
    agent_parts,
    noting_shared_state,
    save_agents,
    train_and_record,
)
from rlsandbox.training.budget import Budget
from rlsandbox.training.copies import attached_copy, first_misfit, private_copy
from rlsandbox.training.engines import choose_engine
from rlsandbox.training.episodes import EvalMetrics, checked_eval_metrics
from rlsandbox.training.evaluation import EPISODE_CAP, EvaluationPlan, Evaluator
from rlsandbox.training.loop import Loop
from rlsandbox.training.starting import started_loop

Keep = Literal["last", "all"]

_TYPICAL_EPISODE = 50
_SECONDS_PER_STEP = {"compiled": 5e-5, "reference": 2e-4, "stable-baselines3": 6e-4}
_ONE_START = (
    "it was trained before, and all seeds go on from that one start. So its interval leaves out the luck of that "
    "training, and its steps leave out those that it took."
)


@dataclass(frozen=True)
class Setup:
    """All about a job that is the same for every agent."""

    source: EnvSource
    budget: Budget
    plan: EvaluationPlan
    eval_source: EnvSource | None = None
    eval_metrics: EvalMetrics | None = None
    keep: Keep = "last"

    def __post_init__(self) -> None:
        if self.keep not in get_args(Keep):
            raise InputError(f'keep must be "last" or "all", not {self.keep!r}.')
        checked_eval_metrics(self.eval_metrics)
        if self.eval_source is None:
            return
        trained_on = TaskSpaces(self.source.observation_space, self.source.action_space)
        if misfit := first_misfit(trained_on, self.eval_source):
            raise InputError(f"{self.source.name} has {misfit[0]}, but its eval_env has {misfit[1]}.")
        with contextlib.closing(self.source.make()) as env, contextlib.closing(self.eval_source.make()) as eval_env:
            with_normalisers(eval_env, statistics_of(env))

    @property
    def seeding(self) -> Seeding:
        """Of the env that the score comes from, or else of the one that is trained on."""
        scored = (self.eval_source or self.source).seeding
        return scored if scored.fault else self.source.seeding._replace(has_fixed_luck=False)

    @functools.cached_property
    def bounds(self) -> dict[str, tuple[float | None, float | None]]:
        return known_bounds(self.source, self.eval_source or self.source, self.plan.cap)


def agent_job(
    labels: tuple[str, str],
    agent: Agent,
    setup: Setup,
    engine: str,
    seeds: list[int],
    details: Details,
    *,
    search: bool = False,
) -> Job:
    """`labels` are the env's and the agent's. Raises InputError where the agent cannot use the env."""
    agent, source, budget = private_copy(agent), setup.source, setup.budget
    envs = {"env": source} | ({"eval_env": setup.eval_source} if setup.eval_source else {})
    shared = {f"the {name}": env.made_of for name, env in envs.items()}
    made_of = agent_parts(agent) | shared | {"eval_metrics": setup.eval_metrics, "eval_cap": setup.plan.cap}
    chosen, encoding = choose_engine(agent, [source], budget, engine, labels[1])
    identity = agent_identity(agent) | {
        **{name: env.identity() for name, env in envs.items()},
        "budget": str(budget),
        "evaluation": setup.plan.identity(),
        "engine": chosen,
        **({"keep": setup.keep} if setup.keep != "last" else {}),
    }
    inputs = {"env": digest(*(env.as_made() for env in envs.values()), setup.plan.cap or EPISODE_CAP)}
    group = Group(
        problem=labels[0],
        learner=labels[1],
        identity=identity,
        inferred=[name for name, value in (*agent.settings().items(), ("engine", engine)) if _is_auto(value)],
        protocol=Conditions(budget=str(budget), inputs=inputs),
        files_read={path: found for env in envs.values() for path, found in env.files_read.items()},
        bounds=setup.bounds,
        has_fixed_luck=setup.seeding.has_fixed_luck,
        unit=budget.unit,
        search=search,
        details=details.model_dump() | {"encoding": encoding, "evaluated_on": _title(setup.eval_source)},
        seeds=seeds,
    )
    steps = budget.total * (1 if budget.unit == "step" else _TYPICAL_EPISODE)
    work = _AgentRun(agent, setup, chosen)
    if isinstance(agent, TDAgent) and chosen == "compiled":
        weight = seconds = 0.03 + steps * 2e-7
    else:  # too rough a guess for more than the bar
        weight, seconds = steps * _SECONDS_PER_STEP[chosen], math.inf
    return Job(group, work, made_of, shared, weight, seconds)


@dataclass(frozen=True)
class _AgentRun:
    agent: Agent
    setup: Setup
    engine: str

    def __call__(self, run: Run) -> dict[str, Any]:
        source, budget, plan = self.setup.source, self.setup.budget, self.setup.plan
        evaluator = Evaluator(self.setup.eval_source or source, run.seed, plan.cap, 0, self.setup.eval_metrics)

        def start(engine: str) -> AbstractContextManager[Loop]:
            return started_loop(attached_copy(self.agent, [source], run.seed), [source], budget, run.seed, engine)

        def evaluate(loop: Loop) -> dict[str, float]:
            if self.setup.keep == "all" and loop.position < budget.total:
                save_agents(run, loop, loop.step)
            evaluator.follow(loop, 0, source)
            result = evaluator(loop.agent, 0, plan.episodes_at(is_last=loop.position == budget.total))
            run.notes += result.notes
            measures = {"return": result.mean, "regret": result.regret, **result.metrics}
            tagged = {f"eval/{name}": value for name, value in measures.items() if value is not None}
            return tagged | {"capped": result.capped}

        with noting_shared_state(run, type(self.agent), source.code):
            loop, outputs = train_and_record(run, start, self.engine, evaluate, plan.evaluations)
        if self.setup.eval_source is None:
            run.notes += [note for env in loop.envs for note in env.scoring.notes()]
        run.notes += filter(None, [self.setup.seeding.fault, _ONE_START if self.agent.spaces else ""])
        own = AgentOutputs(optimum=evaluator.optimum, cap=evaluator.cap)
        # A map would show the best of all actions, which under a mask is not the policy.
        if source.grid and not loop.met_masks and (q := _action_values(loop.agent, source)) is not None:
            own.value_map = ValueMap(**source.grid, q=q)
        return outputs | own.model_dump(exclude_unset=True)


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _title(source: EnvSource | None) -> str:
    if source is None:
        return ""
    shown = concealed(source.identity()["arguments"])
    arguments = [f"{name}={value}" for name, value in shown.items() if isinstance(value, int | float)]
    return " ".join([source.name, *arguments])


def _action_values(agent: Any, source: EnvSource) -> np.ndarray | None:
    states = [agent.encoders[0](cell) for cell in range(source.observation_space.n)]  # type: ignore[attr-defined]
    if isinstance(agent, TabularAgent):
        return agent.q[states] if agent.q.any() else None
    return agent.values(np.array(states)) if hasattr(agent, "target_network") else None
