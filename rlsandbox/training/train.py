"""Training one agent in the calling process, with nothing written."""

from collections.abc import Sequence

import gymnasium

from rlsandbox.agents.base import Agent, AgentT
from rlsandbox.core.errors import InputError, notices, whole_number
from rlsandbox.core.randomness import repeatable
from rlsandbox.envs.sources import EnvLike, EnvSource, as_source
from rlsandbox.training.budget import Budget
from rlsandbox.training.copies import attached_copy
from rlsandbox.training.engines import Engine, choose_engine
from rlsandbox.training.loop import EnginesDisagreeError, Loop
from rlsandbox.training.starting import start_loop


def train(
    agent: AgentT,
    env: EnvLike | Sequence[EnvLike],
    steps: float | None = None,
    *,
    episodes: float | None = None,
    seed: int = 0,
    engine: Engine = "auto",
) -> AgentT:
    """A trained copy of `agent`. One that is trained already goes on, with its schedules started anew.

    A list of envs trains one DQN on them all, with a head for each; `steps` then counts per env.
    """
    if not isinstance(agent, Agent):
        raise InputError(f"{agent!r} is not an agent. Pass an instance, such as QLearning().")
    given = list(env) if isinstance(env, list | tuple) else [env]
    if not given:
        raise InputError("there are no envs to train on. Give at least one.")
    if len(given) > 1 and episodes is not None:
        raise InputError("several envs take their steps together, so give a budget of steps, not episodes.")
    sources = [as_source(each) for each in given]  # type: ignore[arg-type]
    envs = [s.make() if isinstance(each, EnvSource) else s.original for each, s in zip(given, sources, strict=True)]
    if len({id(each.unwrapped) for each in envs}) < len(envs):
        raise InputError("the same env instance is given twice. Make one for each task.")
    budget = Budget.of(steps, episodes, sources[0].time_limit)
    seed = whole_number("seed", seed, least=0)
    chosen = choose_engine(agent, sources, budget, engine)

    def run_on(engine: str) -> Loop:
        with repeatable(seed):
            loop = start_loop(attached_copy(agent, sources, seed), sources, budget, seed, engine, envs=envs)
            loop.run([budget.stop_at(budget.total)])
            loop.agent.stop_training()
        return loop

    try:
        loop: Loop | None = run_on(chosen)
    except EnginesDisagreeError as error:
        notices.warning("%s starts again on the reference engine: %s.", agent.name, error)
        loop = None
    loop = loop or run_on("reference")  # outside the handler, so that a bug's traceback stands alone
    if loop.stepped_aside:
        notices.warning("%s went on with the reference engine %s.", agent.name, loop.stepped_aside)
    for each, used in zip(given, envs, strict=True):
        if not isinstance(each, gymnasium.Env):
            used.close()
    if loop.position < budget.total:
        notices.warning("%s", loop.shortfall())
    return loop.agent  # type: ignore[return-value]
