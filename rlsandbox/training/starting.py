"""From an agent, envs and a seed to a loop that is ready to run."""

import copy
from collections.abc import Sequence

import numpy as np

from rlsandbox.agents.base import Agent, TaskSpaces
from rlsandbox.agents.tabular import TabularAgent
from rlsandbox.compiled.tabular_loop import CompiledLoop
from rlsandbox.core.errors import InputError
from rlsandbox.core.randomness import Stream, derive_seed
from rlsandbox.envs.resumable import ReplayedEnv, SeededEnv, StoredEnv
from rlsandbox.envs.sources import EnvSource
from rlsandbox.envs.spaces import can_share_agent
from rlsandbox.envs.trust import Env
from rlsandbox.training.budget import Budget
from rlsandbox.training.loop import Loop
from rlsandbox.training.python_loop import PythonLoop


def attached_copy(agent: Agent, sources: Sequence[EnvSource], seed: int, first_task: int = 0) -> Agent:
    """A copy that is fitted to the envs and draws from the seed's stream. A trained one keeps what it learned."""
    agent = copy.deepcopy(agent)
    rng = np.random.default_rng(derive_seed(seed, Stream.AGENT, first_task))
    agent.progress = 0.0
    if not agent.spaces:
        agent.attach([TaskSpaces(source.observation_space, source.action_space) for source in sources], rng)
        return agent
    if len(sources) != len(agent.spaces):
        raise InputError(f"this {agent.name} was trained on {len(agent.spaces)} envs, and is given {len(sources)}.")
    for task, source in enumerate(sources):
        require_fit(agent, source, task)
    agent.rng = rng
    agent.follow_schedules()
    return agent


def require_fit(agent: Agent, source: EnvSource, task: int) -> None:
    agent.require_trained()
    if not 0 <= task < len(agent.spaces):
        raise InputError(f"no task {task}: this {agent.name} has tasks 0 to {len(agent.spaces) - 1}.")
    for known, given in zip(agent.spaces[task], (source.observation_space, source.action_space), strict=True):
        if not can_share_agent(known, given):
            raise InputError(f"this {agent.name} was trained on {known}, but {source.name} has {given}.")


def start_loop(
    agent: Agent,
    sources: Sequence[EnvSource],
    budget: Budget,
    seed: int,
    engine: str,
    *,
    first_task: int = 0,
    envs: Sequence[Env] | None = None,
) -> Loop:
    """A loop that trains `agent` itself. On copies of the envs it can be checkpointed; on given `envs` it cannot.

    A task's env stream depends on its number alone, so it is the same whether it is learned with others or apart.
    """
    agent.start_training(engine)
    seeds = [derive_seed(seed, Stream.TRAINING_ENV, first_task + task) for task in range(len(sources))]

    def python_loop(kind: type[PythonLoop] = PythonLoop) -> Loop:
        seeded = [
            (StoredEnv if source.table else SeededEnv if envs else ReplayedEnv)(
                envs[task] if envs else source.make(), seeds[task]
            )
            for task, source in enumerate(sources)
        ]
        return kind(agent, seeded, budget)

    if engine == "stable-baselines3":
        from rlsandbox.training.sb3_loop import SB3Loop

        return SB3Loop(agent, envs[0] if envs else sources[0].make(), seeds[0], budget)  # type: ignore[arg-type]
    if engine == "compiled" and isinstance(agent, TabularAgent):
        assert sources[0].table is not None
        return CompiledLoop(agent, sources[0].table, seeds[0], budget, python_loop)
    if engine == "compiled":
        from rlsandbox.compiled.fused_dqn import can_fuse
        from rlsandbox.compiled.fused_loop import FusedLoop

        return python_loop(FusedLoop if can_fuse(agent) else PythonLoop)
    return python_loop()
