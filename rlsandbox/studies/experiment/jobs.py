"""One agent on one env: the work behind each run of an experiment or a search."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.agents.tabular import TabularAgent
from rlsandbox.core.fingerprints import digest
from rlsandbox.envs.sources import EnvSource
from rlsandbox.records.manifest import Conditions, Details, Group
from rlsandbox.runner import Job, Run
from rlsandbox.studies.experiment.stored import AgentOutputs, ValueMap
from rlsandbox.studies.recording import agent_identity, noting_shared_state, train_and_record
from rlsandbox.training.budget import Budget
from rlsandbox.training.copies import attached_copy, private_copy
from rlsandbox.training.engines import choose_engine
from rlsandbox.training.evaluation import EvaluationPlan, Evaluator
from rlsandbox.training.loop import Loop
from rlsandbox.training.starting import start_loop

_TYPICAL_EPISODE = 50
_SECONDS_PER_STEP = {"compiled": 5e-5, "reference": 2e-4, "stable-baselines3": 6e-4}


def agent_job(
    labels: tuple[str, str],
    agent: Agent,
    source: EnvSource,
    budget: Budget,
    plan: EvaluationPlan,
    engine: str,
    seeds: list[int],
    details: Details,
    *,
    search: bool = False,
) -> Job:
    """`labels` are the env's and the agent's. Raises InputError where the agent cannot use the env."""
    agent = private_copy(agent)
    env_identity = source.identity()
    chosen = choose_engine(agent, [source], budget, engine, labels[1])
    identity = agent_identity(agent, "studies/experiment/jobs.py") | {
        "env": env_identity,
        "budget": str(budget),
        "evaluation": plan._asdict(),
        "engine": chosen,
    }
    group = Group(
        problem=labels[0],
        learner=labels[1],
        identity=identity,
        protocol=Conditions(budget=str(budget), inputs={"env": digest(env_identity, plan.cap)}),
        unit=budget.unit,
        search=search,
        details=details.model_dump(),
        seeds=seeds,
    )
    steps = budget.total * (1 if budget.unit == "step" else _TYPICAL_EPISODE)
    work = _AgentRun(agent, source, budget, plan, chosen)
    if isinstance(agent, TabularAgent) and chosen == "compiled":
        seconds = 0.03 + steps * 2e-7
        return Job(group, work, weight=seconds, seconds=seconds)
    return Job(group, work, weight=steps * _SECONDS_PER_STEP[chosen])  # too rough a guess for more than the bar


@dataclass(frozen=True)
class _AgentRun:
    agent: Agent
    source: EnvSource
    budget: Budget
    plan: EvaluationPlan
    engine: str

    def __call__(self, run: Run) -> dict[str, Any]:
        evaluator = Evaluator(self.source, run.seed, self.plan.cap)

        def start(engine: str) -> Loop:
            agent = attached_copy(self.agent, [self.source], run.seed)
            return start_loop(agent, [self.source], self.budget, run.seed, engine)

        def evaluate(loop: Loop) -> dict[str, float]:
            episodes = self.plan.episodes_at(is_last=loop.position == self.budget.total)
            evaluator.speed_up = loop.speed_up
            result = evaluator(loop.agent, 0, episodes, *loop.envs)
            exact = {} if result.regret is None else {"eval/regret": result.regret}
            return {"eval/return": result.mean, "capped": result.capped, **exact}

        with noting_shared_state(run, type(self.agent), self.source.code):
            loop, outputs = train_and_record(run, start, self.engine, evaluate, self.plan.evaluations)
        own = AgentOutputs(optimum=evaluator.optimum)
        if self.source.grid and (q := _action_values(loop.agent, self.source)) is not None:
            own.value_map = ValueMap(**self.source.grid, q=q)
        return outputs | own.model_dump(exclude_unset=True)


def _action_values(agent: Any, source: EnvSource) -> np.ndarray | None:
    states = [agent.encoders[0](cell) for cell in range(source.observation_space.n)]  # type: ignore[attr-defined]
    if isinstance(agent, TabularAgent):
        return agent.q[states] if agent.q.any() else None
    return agent.values(np.array(states)) if hasattr(agent, "target_network") else None
