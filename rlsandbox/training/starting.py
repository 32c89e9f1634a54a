"""From an agent, envs and a seed to a loop that is ready to run."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

from rlsandbox.agents.base import Agent
from rlsandbox.core.accelerator import accelerator
from rlsandbox.core.randomness import Stream, derive_env_seed
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.normalisation import go_on_from
from rlsandbox.envs.resumable import ReplayedEnv, StoredEnv
from rlsandbox.envs.simulator import Simulator
from rlsandbox.envs.sources import EnvSource
from rlsandbox.envs.trust import Env, why_no_simulator
from rlsandbox.training.budget import Budget
from rlsandbox.training.loop import Loop
from rlsandbox.training.python_loop import PythonLoop
from rlsandbox.training.same_env import doubt_about_scaling, drop_foreign_replay, noting_env_constants


@contextlib.contextmanager
def started_loop(
    agent: Agent,
    sources: Sequence[EnvSource],
    budget: Budget,
    seed: int,
    engine: str,
    *,
    first_task: int = 0,
    envs: Sequence[Env] | None = None,
) -> Iterator[Loop]:
    """A loop that trains `agent` itself. On copies of the envs it can be checkpointed; on given `envs` it cannot.

    A task's env stream depends on its number alone, so it is the same whether it is learned with others or apart.
    """
    agent.start_training()
    seeds = [derive_env_seed(seed, Stream.TRAINING_ENV, first_task + task) for task in range(len(sources))]

    if any(source.is_simulator for source in sources):
        agent.world_seeds = tuple(seeds)

    notes: list[str] = []

    def drive(task: int) -> Driver:
        source = sources[task]
        env = envs[task] if envs else afterwards.enter_context(contextlib.closing(source.make()))
        env = go_on_from(env, agent.statistics_for(task))
        notes.extend(
            filter(None, [drop_foreign_replay(agent, task, env, seeds[task]), doubt_about_scaling(agent, task, source)])
        )
        if envs:  # a study saves its agents without their replays
            afterwards.enter_context(noting_env_constants(agent, task, env, seeds[task]))
        kind: Callable[..., Driver] = Driver if envs or agent.trained_by else ReplayedEnv
        if not agent.trained_by and _is_stored(env, source, engine):
            kind = functools.partial(StoredEnv, table=source.table)
        masks = source.may_give_masks(agent.action_masks)
        return afterwards.enter_context(kind(env, seeds[task], agent.latest_by_task[task], masks=masks))

    def drivers() -> list[Driver]:
        return list(map(drive, range(len(sources))))

    with contextlib.ExitStack() as afterwards:
        for latest in agent.latest_by_task:  # or `predict` would go by the last mask of training
            afterwards.callback(latest.clear)
        if engine == "stable-baselines3":
            from rlsandbox.training.sb3_loop import SB3Loop

            loop: Loop = SB3Loop(agent, drive(0), budget)  # type: ignore[arg-type]
        elif engine == "compiled" and (compiled := accelerator()):
            loop = compiled.start_loop(agent, sources, seeds, drivers, budget)
        else:
            loop = PythonLoop(agent, drivers(), budget)
        loop.first_notes = notes
        yield loop


def _is_stored(env: Env, source: EnvSource, engine: str) -> bool:
    """The reference engine does not take a twin's word even for what the real env's state is."""
    is_twin = not (source.table or isinstance(env.unwrapped, Simulator))
    return not why_no_simulator(env) and (engine == "compiled" or not is_twin)
