"""Training one agent in the calling process, with nothing written."""

import contextlib
from collections.abc import Sequence

from rlsandbox.agents.base import Agent, AgentT
from rlsandbox.core.errors import EnginesDisagreeError, InputError, notices, require_at_most, whole_number
from rlsandbox.core.limits import LIMITS
from rlsandbox.core.randomness import repeatable
from rlsandbox.envs.sources import EnvLike, EnvSource, opened
from rlsandbox.envs.trust import Env
from rlsandbox.training.budget import Budget
from rlsandbox.training.copies import attached_copy
from rlsandbox.training.engines import Engine, choose_engine, say_slow_parts
from rlsandbox.training.starting import started_loop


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
    require_at_most("the number of envs", len(given), LIMITS["variants"])
    if len(given) > 1 and episodes is not None:
        raise InputError("several envs take their steps together, so give a budget of steps, not episodes.")
    seed = whole_number("seed", seed, least=0)
    with contextlib.ExitStack() as stack:
        sources, envs = zip(*(stack.enter_context(opened(each)) for each in given), strict=True)  # type: ignore[arg-type]
        if len({id(each.unwrapped) for each in envs}) < len(envs):
            raise InputError("the same env instance is given twice. Make one for each task.")
        budget = Budget.of(steps, episodes, sources[0].time_limit)
        chosen = choose_engine(agent, sources, budget, engine).engine
        try:
            return _trained(agent, sources, envs, budget, seed, chosen)
        except EnginesDisagreeError as error:
            notices.warning("%s starts again on the reference engine: %s.", agent.name, error)
        return _trained(agent, sources, envs, budget, seed, "reference")  # out here, a bug's traceback stands alone


def _trained(
    agent: AgentT, sources: Sequence[EnvSource], envs: Sequence[Env], budget: Budget, seed: int, engine: str
) -> AgentT:
    with repeatable(seed):
        agent = attached_copy(agent, sources, seed)
        with started_loop(agent, sources, budget, seed, engine, envs=envs) as loop:
            loop.run([budget.stop_at(budget.total)])
            loop.hand_over_statistics()
            agent.stop_training()
            notes = loop.notes()
    say_slow_parts(agent.name, sources, loop.slow_parts())
    for note in notes:
        notices.warning("%s: %s", agent.name, note)
    if loop.position < budget.total:
        notices.warning("%s", loop.shortfall())
    return agent
