"""From an agent, envs and a seed to a loop that is ready to run."""

from collections.abc import Sequence

from rlsandbox.agents.base import Agent
from rlsandbox.core.accelerator import accelerator
from rlsandbox.core.randomness import Stream, derive_env_seed
from rlsandbox.envs.resumable import ReplayedEnv, SeededEnv, StoredEnv
from rlsandbox.envs.sources import EnvSource
from rlsandbox.envs.trust import Env
from rlsandbox.training.budget import Budget
from rlsandbox.training.loop import Loop
from rlsandbox.training.python_loop import PythonLoop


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
    agent.start_training()
    seeds = [derive_env_seed(seed, Stream.TRAINING_ENV, first_task + task) for task in range(len(sources))]

    def seeded_envs() -> list[SeededEnv]:
        return [
            (StoredEnv if source.table else SeededEnv if envs else ReplayedEnv)(
                envs[task] if envs else source.make(), seeds[task]
            )
            for task, source in enumerate(sources)
        ]

    if engine == "stable-baselines3":
        from rlsandbox.training.sb3_loop import SB3Loop

        return SB3Loop(agent, envs[0] if envs else sources[0].make(), seeds[0], budget)  # type: ignore[arg-type]
    if engine == "compiled" and (compiled := accelerator()):
        loop: Loop = compiled.start_loop(agent, sources, seeds, seeded_envs, budget)
        return loop
    return PythonLoop(agent, seeded_envs(), budget)
